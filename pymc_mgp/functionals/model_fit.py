"""A model as a functional: the parameters that fit a weighted population best."""

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.engine import Parameters, WeightedRows
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.model.density import Density
from pymc_mgp.model.mode import Peak
from pymc_mgp.model.optimize import climb

_TOLERANCE = 1e-5


class ModelFit:
    """Maximises the prior plus the weighted log likelihood, by Newton steps from ``peak``.

    The weights are scaled to sum to ``total``, so the prior counts as it does in the posterior.
    """

    def __init__(self, density: Density, peak: Peak, total: float) -> None:
        self._density, self._peak, self._total = density, peak, total

    def __call__(self, population: WeightedRows) -> Parameters:
        weights, peak = population.weights * self._total, self._peak
        points = np.tile(peak.point, (len(weights), 1))
        values, pending = np.full(len(weights), -np.inf), np.arange(len(weights))

        def objective(at: Array, paths: Array) -> tuple[Array, Array]:
            every = len(paths) == len(weights)
            return self._density.value_and_gradient(
                at, weights if every else weights[pending[paths]]
            )

        for _ in range(5):
            summit = climb(
                objective, points[pending], peak.root, iterations=40, tolerance=_TOLERANCE
            )
            # At a kink the gradient never vanishes, but a fresh climb gains nothing.
            done = summit.converged | (summit.values - values[pending] < 100 * _TOLERANCE)
            points[pending], values[pending] = summit.points, summit.values
            pending = pending[~done]
            if not len(pending):
                return Parameters(points)
        raise UnsupportedModelError(
            self._density.layout.owner(peak.farthest_coordinate(points[pending[0]] - peak.point)),
            f"has no best fit on {len(pending)} of {len(weights)} reweighted data sets. "
            "Give it a tighter prior, or use Robust().",
        )
