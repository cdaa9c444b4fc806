"""Find a mode of the posterior, or refuse one that has none."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pymc.distributions.continuous import FlatRV, HalfFlatRV

from pymc_mgp.core.arrays import Array, symmetric
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.core.optimize import Objective, climb, curvature, inverse_root
from pymc_mgp.core.quasirandom import balanced_normal_points
from pymc_mgp.model.density import Density
from pymc_mgp.model.layout import Layout

_ROUNDS = 20


@dataclass(frozen=True)
class Peak:
    """A mode, with ``root @ root.T`` the inverse of the curvature around it."""

    point: Array
    value: float
    root: Array

    @property
    def log_mass(self) -> float:
        return self.value + np.linalg.slogdet(self.root)[1]

    @property
    def radius(self) -> float:
        """The distance within which a point belongs to this peak."""
        return 1 + np.sqrt(len(self.point))

    def distance(self, points: Array) -> Array:
        return np.linalg.norm(np.linalg.solve(self.root, (points - self.point).T), axis=0)

    def principal_moves(self, most: int = 8) -> Array:
        """Moves of one standard deviation up and down in each coordinate, the others following."""
        moves = self.root @ self.root.T / np.linalg.norm(self.root, axis=1, keepdims=True)
        return np.vstack([moves[:most], -moves[:most]])

    def farthest_coordinate(self, move: Array) -> np.integer:
        return np.nan_to_num(np.abs(move) / np.linalg.norm(self.root, axis=1)).argmax()


def objective_of(density: Density) -> Objective:
    return lambda points, paths: density.value_and_gradient(points)


def _local_curvature(density: Density, point: Array, root: Array, smoothed: bool) -> Array | None:
    """Curvature along ``root``, over the widest span that is local and inside the support."""
    size = len(point)
    if smoothed:
        # Differences along the axes jump about at a kink; an average over a Gaussian does not.
        offsets = balanced_normal_points(max(128, 8 * size), size)
        bend = -symmetric(offsets.T @ density.gradient(point + 0.7 * offsets @ root.T) @ root)
        if np.isfinite(bend).all():
            return bend / (0.7 * len(offsets))
    for step in (0.5, 0.01, 1e-5):
        bend = curvature(density.gradient, point, root, step)
        if np.isfinite(bend).all() and (np.abs(bend).max() * step**2 < 4 or step < 0.01):
            return bend
    return None


def climb_to_peak(density: Density, start: Array, root: Array | None = None) -> Peak:
    """Alternate between measuring the curvature and climbing, until neither changes much."""
    point, layout = start, density.layout
    root = np.diag(1e-4 * (1 + np.abs(start))) if root is None else root
    value = density.value(point[None])[0]
    stalls = 0
    for _ in range(_ROUNDS):
        bend = _local_curvature(density, point, root, smoothed=stalls > 2)
        if bend is None:
            raise _at_an_edge(layout, density.gradient(point + 1e-5 * root.T))
        values = np.linalg.eigvalsh(bend)
        # In these units a settled curvature is the identity.
        settled, saddle = values[0] > 0.3 and values[-1] < 3, values[0] < 0
        root = root @ inverse_root(bend)
        if not np.isfinite(root).all() or np.abs(root).max() > 1e100:
            break
        # At a saddle the gradient can vanish by symmetry, so start beside it too.
        nudge = 0.1 * root.sum(axis=1)
        starts = np.stack([point, point + nudge]) if saddle else point[None]
        summit = climb(objective_of(density), starts, root, iterations=15, tolerance=1e-5)
        best = summit.values.argmax()
        gain, point, value = summit.values[best] - value, summit.points[best], summit.values[best]
        if settled and gain < 0.02:
            return Peak(point, value, root)
        stalls += gain < 0.02
    spread = np.nan_to_num(np.abs(root), nan=np.inf).max(axis=1)
    raise no_mode(layout.owner((spread / (1 + np.abs(start))).argmax()))


def no_mode(variable: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        variable,
        "has no clear posterior mode: the density is flat, or keeps rising, along it. This is "
        "how unidentified parameters and separated data look under flat priors. Give it a "
        "proper prior, or remove the redundancy.",
    )


def check_tails(
    density: Density, log_density: Callable[[Array], Array], peak: Peak, coordinates: Array
) -> None:
    """Refuse a posterior that levels off beyond its mode, along a variable with a flat prior."""
    layout, variables = density.layout, density.graphs.variables
    flat = [x.name for x in layout if isinstance(variables[x.name].owner.op, FlatRV | HalfFlatRV)]
    axes = np.flatnonzero(np.isin(coordinates, layout.coordinates(flat)))
    if len(axes):
        moves = np.diag(np.maximum(6, 8 * np.linalg.norm(peak.root, axis=1)))[axes]
        moves = np.vstack([moves, -moves])
        far, farther = np.split(log_density(peak.point + np.vstack([moves, 1.4 * moves])), 2)
        levels_off = (far > peak.value - 15) & (farther > far - 0.3)
        # A plateau ends where its exponential overflows, and that can pass for a wide mode.
        overflows = np.isinf(farther) & (np.abs(moves).max(axis=1) > 100)
        for index in np.flatnonzero(levels_off | overflows):
            raise no_mode(layout.owner(coordinates[axes[index % len(axes)]]))


def _at_an_edge(layout: Layout, gradients: Array) -> UnsupportedModelError:
    return UnsupportedModelError(
        layout.owner((~np.isfinite(gradients)).sum(axis=0).argmax()),
        "has its highest density where the gradient is not finite, such as at the edge of a "
        "support that depends on it. Make that edge a bound of its prior, or use NUTS.",
    )
