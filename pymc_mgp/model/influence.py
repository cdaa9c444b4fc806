"""How much each observed row, or cluster of rows, pulls on the parameters."""

from dataclasses import dataclass

import numpy as np

from pymc_mgp.core.arrays import Array, chunks, map_eigenvalues
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.core.optimize import curvature
from pymc_mgp.model.density import Density
from pymc_mgp.model.mode import Peak

MOST_SCORES = 2.5e8
_MOST_NUMBERS = 4_000_000
_HIGHEST_LEVERAGE = 0.75


@dataclass(frozen=True)
class Influence:
    """All in coordinates that make the posterior's curvature at its mode the identity."""

    scores: Array
    """One row per unit, centred."""
    leverage: Array
    """Each unit's share of the curvature: a row's in total, a cluster's along each axis."""
    prior: Array

    def sandwich(self, power: float) -> Array:
        """The sandwich covariance, each score divided by ``(1 - leverage) ** power``."""
        total = self.prior.copy()
        for chunk in chunks(len(self.scores), 50_000):
            corrected = self.scores[chunk] / (1 - self.leverage[chunk]) ** power
            total += corrected.T @ corrected
        return total


def prior_curvature(density: Density, point: Array, axes: Array) -> Array:
    bend = np.nan_to_num(curvature(lambda at: density.prior(at)[1], point, axes, 1e-3))
    return map_eigenvalues(bend, lambda values: np.maximum(values, 0))


def measure_influence(density: Density, peak: Peak, clusters: Array | None = None) -> Influence:
    """Differentiate each row's log likelihood along the whitened axes, by finite differences."""
    size = len(peak.point)
    units = density.rows if clusters is None else clusters.max() + 1
    if size * units > MOST_SCORES:
        raise UnsupportedModelError(
            next(iter(density.row_shapes)),
            f"has {units:,} rows for {size} parameters, and their product may not exceed "
            f"{MOST_SCORES:.1e}. Use fewer of either, or NUTS.",
        )
    scores = np.empty((size, units))
    leverage = np.zeros((1 if clusters is None else size, units))
    middle = density.row_values(peak.point[None])
    for chunk in chunks(size, max(1, _MOST_NUMBERS // (2 * density.rows))):
        axes = peak.root.T[chunk]
        # The wide step sees past kinks; the narrow one stays inside a nearby edge of the support.
        for step in (0.3, 1e-3):
            ahead, behind = np.split(
                density.row_values(peak.point + step * np.vstack([axes, -axes])), 2
            )
            if np.isfinite(ahead + behind).all():
                break
        slope, bend = (ahead - behind) / (2 * step), (2 * middle - ahead - behind) / step**2
        if clusters is None:
            scores[chunk] = slope
            leverage += bend.sum(axis=0)
        else:
            scores[chunk] = [np.bincount(clusters, each) for each in slope]
            leverage[chunk] = [np.bincount(clusters, each) for each in bend]
    # A unit with no weight is not part of the sample.
    present = scores.any(axis=0)
    scores -= scores.sum(axis=1, keepdims=True) / max(present.sum(), 1) * present
    prior = prior_curvature(density, peak.point, peak.root)
    return Influence(scores.T, np.clip(leverage.T, 0, _HIGHEST_LEVERAGE), prior)
