"""Maximise one objective per path, from a start that is near them all."""

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.optimize import Objective, climb


def refit(
    objective: Objective, start: Array, root: Array, paths: int, tolerance: float
) -> tuple[Array, Array]:
    """Returns each path's maximiser, and the paths on which none was found."""
    points = np.tile(start, (paths, 1))
    values, pending = np.full(paths, -np.inf), np.arange(paths)

    def of_pending(at: Array, which: Array) -> tuple[Array, Array]:
        return objective(at, pending[which])

    for _ in range(6):
        summit = climb(of_pending, points[pending], root, iterations=25, tolerance=tolerance)
        # At a kink the gradient never vanishes, but a fresh climb gains nothing.
        done = summit.converged | (summit.values - values[pending] < max(10 * tolerance, 1e-3))
        points[pending], values[pending] = summit.points, summit.values
        if not len(pending := pending[~done]):
            break
    return points, pending
