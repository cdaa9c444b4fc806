"""Find the posterior's mode, and search for others."""

from dataclasses import dataclass

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.core.quasirandom import normal_points
from pymc_mgp.model.density import Density
from pymc_mgp.model.layout import Layout
from pymc_mgp.model.optimize import Summit, climb, curvature, inverse_root

_ROUNDS = 20
# Another mode matters if its mass is above this share of the main one's.
NEGLIGIBLE_MASS = 0.003
# Two modes are separate if the density between them dips by this much on the log scale.
_DEEP_VALLEY = 4.0
_SEARCH_COST = 3e6


@dataclass(frozen=True)
class Peak:
    """A mode, with ``root @ root.T`` the inverse of the curvature around it."""

    point: Array
    value: float
    root: Array

    @property
    def log_mass(self) -> float:
        return self.value + np.linalg.slogdet(self.root)[1]

    def distance(self, points: Array) -> Array:
        return np.linalg.norm(np.linalg.solve(self.root, (points - self.point).T), axis=0)

    def farthest_coordinate(self, move: Array) -> np.integer:
        return np.nan_to_num(np.abs(move) / np.linalg.norm(self.root, axis=1)).argmax()


def _climb(density: Density, starts: Array, root: Array, **options: object) -> Summit:
    return climb(lambda points, _: density.value_and_gradient(points), starts, root, **options)  # type: ignore[arg-type]


def _local_curvature(density: Density, point: Array, root: Array) -> Array | None:
    """Curvature along ``root``, over a span wide enough to see past kinks but inside the support."""
    for step in (0.5, 0.01, 1e-5):
        bend = curvature(density.gradient, point, root, step)
        # A span of many standard deviations says nothing about this point.
        if np.isfinite(bend).all() and (np.abs(bend).max() * step**2 < 4 or step < 0.01):
            return bend
    return None


def climb_to_peak(density: Density, start: Array, root: Array | None = None) -> Peak:
    """Alternate between measuring the curvature and climbing, until neither changes much."""
    point, layout = start, density.layout
    root = np.diag(1e-4 * (1 + np.abs(start))) if root is None else root
    value, trouble = density.value(point[None])[0], np.ones(len(start))
    for _ in range(_ROUNDS):
        bend = _local_curvature(density, point, root)
        if bend is None:
            raise _at_an_edge(layout, density.gradient(point + 1e-5 * root.T))
        values, vectors = np.linalg.eigh(bend)
        # In these units a settled curvature is the identity.
        worst = vectors[:, np.argmax(np.abs(np.log(np.maximum(values, 1e-300))))]
        trouble = root @ worst / np.linalg.norm(root, axis=1)
        settled, saddle = 0.3 < values[0] and values[-1] < 3, values[0] < 0
        root = root @ inverse_root(bend)
        if not np.isfinite(root).all() or np.abs(root).max() > 1e100:
            break
        # At a saddle the gradient can vanish by symmetry, so start beside it too.
        nudge = 0.1 * root.sum(axis=1)
        starts = np.stack([point, point + nudge]) if saddle else point[None]
        summit = _climb(density, starts, root, iterations=15, tolerance=1e-5)
        best = summit.values.argmax()
        gain, point, value = summit.values[best] - value, summit.points[best], summit.values[best]
        if settled and gain < 0.02:
            return Peak(point, value, root)
    raise no_mode(layout.owner(np.nan_to_num(np.abs(trouble)).argmax()))


def no_mode(variable: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        variable,
        "has no clear posterior mode: the density is flat, or keeps rising, along it. This is "
        "how unidentified parameters and separated data look under flat priors. Give it a "
        "proper prior, or remove the redundancy.",
    )


def _at_an_edge(layout: Layout, gradients: Array) -> UnsupportedModelError:
    return UnsupportedModelError(
        layout.owner((~np.isfinite(gradients)).sum(axis=0).argmax()),
        "has its highest density where the gradient is not finite, such as at the edge of a "
        "support that depends on it. Bound its prior so that the edge is a constraint, or use NUTS.",
    )


def scattered_starts(layout: Layout, initial: Array, peak: Peak, count: int) -> Array:
    """The mode's images under common symmetries, then points spread widely around the start."""
    mode = peak.point
    relabelled = np.concatenate([np.roll(mode[slot.span], 1) for slot in layout])
    images = [-mode, 2 * initial - mode, relabelled]
    for slot in list(layout)[: count // 2]:
        images.append(mode.copy())
        images[-1][slot.span] *= -1
    width = np.maximum(np.abs(mode - initial), 5 * np.linalg.norm(peak.root, axis=1))
    return np.vstack([*images, initial + width * normal_points(count, len(mode), stream=count)])


def _search(density: Density, peak: Peak, count: int) -> tuple[list[Peak], list[int]]:
    """The peaks reached from scattered starts, and how many starts ended at each."""
    starts = scattered_starts(density.layout, density.data.initial, peak, count)
    whiten, home = np.linalg.inv(peak.root).T, 1 + np.sqrt(len(peak.point))

    def at_home(points: Array) -> Array:
        return np.linalg.norm((points - peak.point) @ whiten, axis=1) < home

    reach = peak.distance(starts) / 2 + 1
    summit = _climb(
        density, starts, peak.root, iterations=40, tolerance=1e-3, reach=reach, abandon=at_home
    )
    peaks, hits = [peak], [1 + int(at_home(summit.points).sum())]
    away = ~at_home(summit.points) & (summit.converged | (summit.values > peak.value - 15))
    for index in sorted(np.flatnonzero(away), key=lambda i: -summit.values[i]):
        point, value = summit.points[index], summit.values[index]
        found = Peak(point, value, peak.root)
        if value > peak.value - 15 and len(peaks) < 8 and not _near(peaks, point, home):
            try:
                found = climb_to_peak(density, point, peak.root)
            except UnsupportedModelError:
                if value > peak.value:
                    raise
                continue
        if near := _near(peaks, found.point, 1 if found.value > value else home):
            hits[near[0]] += 1
        else:
            peaks.append(found)
            hits.append(1)
    return peaks, hits


def _near(peaks: list[Peak], point: Array, radius: float) -> list[int]:
    return [i for i, peak in enumerate(peaks) if peak.distance(point[None])[0] < radius]


def several_modes(variable: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        variable,
        "has a posterior with several separate modes, as with label switching or a sign "
        "ambiguity. Order the components or fix the sign, or use pm.sample_smc.",
    )


def find_peaks(density: Density) -> list[Peak]:
    """The main mode first, then any that matter and are joined to it. Separate ones are refused."""
    peak = climb_to_peak(density, density.data.initial)
    count = int(np.clip(_SEARCH_COST // density.cost, 2, 8))
    peaks, hits = _search(density, peak, count)
    if len(peaks) > 1:
        peaks, hits = _search(density, max(peaks, key=lambda each: each.log_mass), 8 * count)
    main = max(peaks, key=lambda each: each.log_mass)
    # Among many modes, one that is hardly ever found suggests better ones that never were.
    rugged = len(peaks) > 4 and hits[[each is main for each in peaks].index(True)] <= 3

    joined = [main]
    for other in peaks:
        matters = other.log_mass > main.log_mass + np.log(NEGLIGIBLE_MASS)
        if other is main or not (matters or rugged):
            continue
        between = density.value(np.linspace(main.point, other.point, 20))
        if rugged or between.min() < min(main.value, other.value) - _DEEP_VALLEY:
            culprit = main.farthest_coordinate(other.point - main.point)
            raise several_modes(density.layout.owner(culprit))
        joined.append(other)
    return joined
