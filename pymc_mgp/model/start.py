"""The posterior's mean and covariance, where the paths start.

A martingale stays centred on its start, so the mode would not do. Near a Gaussian, Stein's
identities give the moments from a few gradients; farther from one, importance sampling does.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_mgp.core.arrays import (
    Array,
    effective_size,
    map_eigenvalues,
    normalised,
    symmetric,
    weighted_moments,
)
from pymc_mgp.core.quasirandom import balanced_normal_points
from pymc_mgp.model.density import Density
from pymc_mgp.model.importance import (
    TAIL_ERROR_ALLOWED,
    Component,
    Pool,
    importance_sample,
    pareto_k,
    student_points,
    uneven_weights,
)
from pymc_mgp.model.mode import Peak, check_tails
from pymc_mgp.model.other_modes import find_peaks

# Limits on the misfit: the largest variance, in any direction, of the difference between the
# whitened gradient and a Gaussian's. A skewness of s gives a misfit of about s² / 2.
GAUSSIAN, NEARLY_GAUSSIAN, ROUGHLY_GAUSSIAN = 0.02, 0.12, 0.3

_REACH = 5.5
_POOL_TARGET = 4000
_POOL_COST = 6e8


@dataclass(frozen=True)
class Start:
    """The posterior's moments, with ``root @ root.T`` its covariance."""

    mean: Array
    root: Array
    peak: Peak
    misfit: float
    pareto_k: float = np.nan
    pool: Pool | None = None
    """The weighted points behind the moments, if the posterior was far enough from Gaussian."""
    near_edge: bool = False
    """Whether the support ends within reach of a Gaussian's draws."""

    @property
    def doubtful(self) -> bool:
        """Whether weights were needed to vouch for the moments, and could barely do so."""
        if self.pool is None:
            return self.misfit > GAUSSIAN and np.isnan(self.pareto_k)
        return self.pool.effective < 0.1 * len(self.pool.points) and len(self.mean) > 10


class _Step(NamedTuple):
    mean: Array
    root: Array
    misfit: float
    moved: float


def _stein_step(mean: Array, root: Array, points: Array, gradients: Array, weights: Array) -> _Step:
    """Correct the moments by the identities E[g] = 0 and E[g uᵀ] = -1.

    With equal weights on Gaussian ``points`` this is a step towards the best Gaussian fit.
    """
    residuals = points + gradients @ root
    shift = weights @ residuals
    coupling = symmetric(((residuals - shift).T * weights) @ points)
    rest = residuals - shift - (points - weights @ points) @ coupling
    if not np.isfinite(rest).all():
        return _Step(mean, root, np.inf, np.inf)
    change = map_eigenvalues(coupling, lambda values: np.clip(1 - values, 0.25, 1e4) ** -0.5)
    shift = change @ change @ shift
    misfit = np.linalg.eigvalsh(change @ (rest.T * weights) @ rest @ change)[-1]
    moved = max(np.abs(shift).max(), np.abs(coupling).max())
    return _Step(mean + root @ shift, root @ change, misfit, moved)


def _gaussian_fit(density: Density, peak: Peak) -> _Step:
    """Fit a Gaussian to the gradients. The misfit is infinite if they miss jumps in the values."""
    points = balanced_normal_points(max(64, 4 * len(peak.point)), len(peak.point))
    weights = np.full(len(points), 1 / len(points))
    step = _Step(peak.point, peak.root, np.inf, np.inf)
    for _ in range(8):
        values, gradients = density.value_and_gradient(step.mean + points @ step.root.T)
        # By Poincaré's inequality, smooth log weights vary less than their gradients do.
        bound = ((points + gradients @ step.root) ** 2).sum(axis=1).mean()
        smooth = np.var(values + (points**2).sum(axis=1) / 2) < 2 * bound + 1e-3
        previous, step = step, _stein_step(step.mean, step.root, points, gradients, weights)
        if not smooth or step.misfit > max(2, previous.misfit):
            return _Step(previous.mean, previous.root, np.inf, np.inf)
        # What the next step would change is of the order of this product.
        if step.moved * (step.moved + np.sqrt(step.misfit)) < 0.03:
            return step
    return step._replace(misfit=max(step.misfit, step.moved))


def _reweighted(density: Density, fit: _Step, peak: Peak) -> Start | None:
    """Refine a Gaussian fit with one round of importance weights, if they are even enough."""
    size = len(fit.mean)
    half = student_points(max(256, 2 * size), size, stream=0)
    points = np.vstack([half, -half])
    values, gradients = density.value_and_gradient(fit.mean + points @ fit.root.T)
    weights = normalised(values - Component(np.zeros(size), np.eye(size)).log_density(points))
    if effective_size(weights) < len(points) / 4 or weights.max() > 8 / len(points):
        return None
    gradients[weights < 1e-12] = 0
    step = _stein_step(fit.mean, fit.root, points, gradients, weights)
    if step.misfit > NEARLY_GAUSSIAN:
        return None
    return Start(step.mean, step.root, peak, step.misfit, pareto_k(weights))


def _tail_error(density: Density, pool: Pool) -> float:
    kept = pool.weights > 0
    part = Pool(pool.points[kept], pool.member_weights[kept], pool.log_proposal[kept])
    return part.tail_error(density.constrained(part.points)).max()


def draw_pool(density: Density, proposal: list[Component]) -> Pool:
    size = density.layout.size
    return importance_sample(
        lambda points: density.value(points)[:, None],
        proposal,
        first=max(1024, 16 * size),
        tail_error=partial(_tail_error, density),
        target=np.clip(_POOL_COST / 4 / density.cost, 1000, _POOL_TARGET),
        budget=np.clip(_POOL_COST / density.cost, 4000, 4e6 / max(size, 40)),
    )


def _from_pool(density: Density, pool: Pool, fit: _Step, peak: Peak) -> Start:
    mean, covariance = weighted_moments(pool.points, pool.weights)
    root = np.linalg.cholesky(covariance)
    if fit.misfit < ROUGHLY_GAUSSIAN:
        # Here gradients give the moments with less noise than the points alone do.
        heavy = np.flatnonzero(pool.weights > 1e-12)[-2048:]
        points, weights = pool.points[heavy], pool.weights[heavy]
        whitened = np.linalg.solve(root, (points - mean).T).T
        step = _stein_step(mean, root, whitened, density.gradient(points), weights / weights.sum())
        if step.misfit < ROUGHLY_GAUSSIAN:
            mean, root = step.mean, step.root
    return Start(mean, root, peak, fit.misfit, pool.pareto_k, pool)


def _near_edge(density: Density, fit: _Step) -> bool:
    moves = Peak(fit.mean, np.nan, fit.root).principal_moves(most=len(fit.mean))
    return bool(np.isinf(density.value(fit.mean + _REACH * moves)).any())


def find_start(density: Density) -> Start:
    peak, *others = peaks = find_peaks(density)
    fit = _gaussian_fit(density, peak)
    check_tails(density, density.value, peak, np.arange(len(peak.point)))
    near_edge = _near_edge(density, fit)
    if not (others or near_edge):
        if fit.misfit < GAUSSIAN:
            return Start(fit.mean, fit.root, peak, fit.misfit)
        if fit.misfit < NEARLY_GAUSSIAN and (start := _reweighted(density, fit, peak)):
            return start

    rough = fit.misfit < ROUGHLY_GAUSSIAN and not others
    around_peaks = [Component(each.point, each.root) for each in peaks]
    pool = draw_pool(density, [Component(fit.mean, fit.root)] if rough else around_peaks)
    if pool.reliable and _tail_error(density, pool) < TAIL_ERROR_ALLOWED:
        return replace(_from_pool(density, pool, fit, peak), near_edge=near_edge)
    # Joint weights degenerate with many parameters, even when every direction is near Gaussian.
    if rough and not near_edge and density.layout.size > 30:
        return Start(fit.mean, fit.root, peak, fit.misfit)
    raise uneven_weights(density.layout.owner(pool.culprit()), pool)
