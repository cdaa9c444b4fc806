"""Draws from weighted particles, for posteriors that the score steps cannot reach.

Predictive resampling would settle on each particle with probability equal to its weight (Doob
1949), so it is picked directly. This is importance sampling, and results say so.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.engine import State
from pymc_mgp.core.record import Record, Source
from pymc_mgp.engines.score_steps import AroundMean
from pymc_mgp.model.density import Density
from pymc_mgp.model.importance import Pool
from pymc_mgp.model.start import Start


def smoothed(standardised: Array, bandwidth: float | Array, noise: Array) -> Array:
    """Spread particles by a kernel that keeps their mean and covariance (Liu and West 2001)."""
    return np.sqrt(1 - np.square(bandwidth)) * standardised + bandwidth * noise


def widest_bandwidth(
    log_density_at: Callable[[float], Array], widest: float, slack: float
) -> float:
    """The widest kernel that lowers the particles' mean log density by less than ``slack``."""
    unsmoothed = log_density_at(0.0).mean()
    for bandwidth in widest / 3.0 ** np.arange(8):
        if log_density_at(bandwidth).mean() > unsmoothed - slack:
            break
    return float(bandwidth)


def pool_record(pool: Pool) -> Record:
    return Record(
        Source.IMPORTANCE_SAMPLING, pareto_k=pool.pareto_k, effective_particles=pool.effective
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Particles(AroundMean):
    standardised: Array
    weights: Array
    bandwidth: float
    inside: Callable[[Array], Array] | None
    """Tests standardised points against the support, if it has an edge near the particles."""

    @property
    def limit_stages(self) -> int:
        return 0

    def init(self, paths: int, rng: np.random.Generator) -> State:
        picked = self.standardised[rng.choice(len(self.weights), paths, p=self.weights)]
        noise, bandwidth = rng.standard_normal(picked.shape), np.full((paths, 1), self.bandwidth)
        points = smoothed(picked, bandwidth, noise)
        # Next to an edge, the kernel narrows until it fits.
        while self.inside and not (inside := self.inside(points)).all():
            bandwidth[~inside] /= 4
            points = smoothed(picked, bandwidth, noise)
        return (points,)


def particles(density: Density, start: Start, pool: Pool) -> Particles:
    kept = pool.weights > 1e-14
    weights = pool.weights[kept] / pool.weights[kept].sum()
    standardised = np.linalg.solve(start.root, (pool.points[kept] - start.mean).T).T

    def value(points: Array) -> Array:
        return density.value(start.mean + points @ start.root.T)

    rng = np.random.default_rng(0)
    trial = np.tile(standardised[rng.choice(len(weights), 100, p=weights)], (2, 1))
    noise = np.vstack([half := rng.standard_normal((100, len(start.mean))), -half])
    bandwidth = widest_bandwidth(lambda h: value(smoothed(trial, h, noise)), 0.1, slack=0.02)
    has_edge = (pool.weights == 0).any()
    return Particles(
        observed=density.rows,
        record=pool_record(pool),
        mean=start.mean,
        readout=start.root,
        standardised=standardised,
        weights=weights,
        bandwidth=bandwidth,
        inside=(lambda points: np.isfinite(value(points))) if has_edge else None,
    )
