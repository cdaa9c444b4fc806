"""Build the weighted particles, and refuse if they cannot be trusted."""

from dataclasses import dataclass

import numpy as np

from pymc_mgp.core.arrays import Array, chunks, normalised, systematic_sample
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.core.quasirandom import normal_points
from pymc_mgp.model.density import Density
from pymc_mgp.model.importance import (
    DEGREES_OF_FREEDOM,
    TAIL_ERROR_ALLOWED,
    TAIL_ERROR_SOUGHT,
    Component,
    Pool,
    UnevenWeightsError,
    importance_sample,
    uneven_weights,
)
from pymc_mgp.model.mode import Peak, check_tails
from pymc_mgp.model.nested.conditional import fit_conditionals
from pymc_mgp.model.nested.correction import (
    LOOSE_FIT,
    Correction,
    candidates_per_block,
    choose_correction,
)
from pymc_mgp.model.nested.discrete import Index, combinations
from pymc_mgp.model.nested.partition import Partition, find_partition
from pymc_mgp.model.nested.proposal import Proposal, propose
from pymc_mgp.model.nested.search import (
    Anchor,
    check_anchor,
    climb_marginal,
    extrapolated,
    marginal_peaks,
)

MOST_STIFF, MOST_DENSE = 24, 500
MOST_STATE_BYTES = 2 * 2**30
_FEWEST_PARTICLES, _TARGET_PARTICLES = 320, 2500
_FEW_DENSE = 8
_POOL_COST = 1.5e9
_NUMBERS_PER_CHUNK = 2_000_000


@dataclass(frozen=True)
class NestedPool:
    partition: Partition
    correction: Correction | None
    candidates: int
    pool: Pool
    proposals: Proposal
    dense_normals: Array
    """Each particle's two members have these values, and their opposites."""
    plain_weights: Array
    """Weights much like the pool's, but which do not depend on the dense normals."""


class _Weigher:
    """The log density for importance sampling. It keeps every particle's state."""

    def __init__(
        self, anchor: Anchor, peak: Peak, correction: Correction | None, index: Index | None
    ) -> None:
        self._partition, self._correction, self._index = anchor.partition, correction, index
        self._whiten = np.linalg.inv(peak.root).T
        self._known = propose(anchor.partition, anchor.fit, gaussian=True)
        self._known_at = self._place(np.pad(anchor.stiff, (0, int(index is not None)))[None])
        self._rng = np.random.default_rng(0)
        self._laplace: list[Array] = []
        self.proposals: list[Proposal] = []
        self.normals: list[Array] = []

    def __call__(self, points: Array) -> Array:
        partition, size = self._partition, len(self._partition.dense)
        # Skip the Halton bases that the points themselves use.
        skip = 2 * (points.shape[1] // 2 + DEGREES_OF_FREEDOM // 2)
        normals = normal_points(len(points), skip + size, stream=len(self.normals))[:, skip:]
        self.normals.append(normals)
        step = max(1, _NUMBERS_PER_CHUNK // (partition.width * (size + 1)))
        return np.vstack([self._weigh(points[c], normals[c]) for c in chunks(len(points), step)])

    def _place(self, points: Array) -> Array:
        size = len(self._whiten)
        return np.hstack([points[:, :size] @ self._whiten, points[:, size:]])

    def _weigh(self, points: Array, normals: Array) -> Array:
        partition, correction, places = self._partition, self._correction, self._place(points)
        distances = np.square(self._known_at).sum(axis=1) - 2 * places @ self._known_at.T
        nearest = self._known[distances.argmin(axis=1)]
        stiff = points[:, : len(partition.stiff)]
        starts = extrapolated(partition, nearest.points, nearest.tangents, stiff)
        within = np.zeros(len(points))
        if self._index is not None:
            pieces, within = self._index(points[:, -1])
            starts[:, partition.discrete] = self._index.values[pieces]
        tolerance = LOOSE_FIT if correction else 1e-3
        fits = fit_conditionals(partition, starts, nearest.scale, tolerance, rounds=15)

        # The first particles lend the rest their starts, and their tangents for smoothing.
        first = len(self._known_at) == 1
        proposal = propose(partition, fits, not correction, None if first else nearest.tangents)
        if first and fits.converged.any():
            self._known, self._known_at = proposal[fits.converged], places[fits.converged]
            self._known.points[:] = fits.points[fits.converged]
        self.proposals.append(proposal)
        self._laplace.append(fits.log_marginal + within)
        if correction is None:
            return np.where(fits.converged, self._laplace[-1], -np.inf)[:, None]
        pair = [
            correction.log_weights(partition, proposal, x, self._rng) for x in (normals, -normals)
        ]
        return np.transpose(pair) + within[:, None]

    def tail_errors(self, pool: Pool) -> dict[str, float]:
        density, stiff = self._partition.density, self._partition.stiff
        errors = {}
        for name in dict.fromkeys(map(density.layout.owner, stiff)):
            values = [
                density.constrained(x.points[:, : density.layout.size], [name])
                for x in self.proposals
            ]
            errors[name] = pool.tail_error(np.vstack(values)).max()
        return errors

    def plain_weights(self, pool: Pool) -> Array:
        """Laplace's weights, corrected by the part of their error that the particle explains."""
        weights = pool.weights
        kept = weights > 1e-3 / len(weights)
        laplace = (np.concatenate(self._laplace) - pool.log_proposal)[kept]
        features = np.column_stack([np.ones(kept.sum()), pool.points[kept] - weights @ pool.points])
        explained = features @ np.linalg.lstsq(features, np.log(weights[kept]) - laplace)[0]
        plain = np.zeros(len(kept))
        plain[kept] = normalised(laplace + explained)
        return plain


def _bytes_per_particle(partition: Partition) -> float:
    """Also refuses a model that is past a size limit."""
    layout, dense, stiff = partition.density.layout, len(partition.dense), len(partition.stiff)
    local = partition.blocks.size * (dense + partition.blocks.shape[1] + 1)
    nbytes = 8 * (local + dense**2 + partition.width * (2 + stiff / 2))

    def too_large(coordinates: Array, problem: str) -> UnsupportedModelError:
        largest = max(layout, key=lambda x: np.isin(coordinates, range(x.start, x.span.stop)).sum())
        return UnsupportedModelError(largest.name, f"{problem}. Use NUTS.")

    if stiff > MOST_STIFF:
        problem = f"makes {stiff} scales and other stiff parameters, as a horseshoe does"
        raise too_large(partition.stiff, f"{problem}; the limit is {MOST_STIFF}")
    if dense > MOST_DENSE:
        problem = f"makes {dense} parameters that do not split into independent groups"
        raise too_large(partition.dense, f"{problem}; the limit is {MOST_DENSE}")
    if nbytes * _FEWEST_PARTICLES > MOST_STATE_BYTES:
        problem = f"has so many groups that the particles would pass {MOST_STATE_BYTES >> 30} GiB"
        raise too_large(partition.blocks, problem)
    return nbytes


def _locate(partition: Partition, values: Array | None) -> tuple[Anchor, list[Peak], Index | None]:
    anchor, index = Anchor.cold(partition, partition.density.data.initial), None
    if values is not None:
        index = Index(anchor, values)
        anchor = Anchor.cold(partition, index.best())
    check_anchor(anchor)
    anchor, peaks = marginal_peaks(*climb_marginal(anchor))
    check_anchor(anchor)
    check_tails(partition.density, lambda x: anchor.at(x).log_marginal, peaks[0], partition.stiff)
    if values is not None and len(partition.stiff):
        index = Index(anchor, values)
    return anchor, peaks, index


def _around(peak: Peak, dimension: int) -> Component:
    size, root = len(peak.point), np.eye(dimension)
    root[:size, :size] = peak.root
    return Component(np.pad(peak.point, (0, dimension - size)), root)


def _lost_particles(pool: Pool, proposals: Proposal) -> bool:
    """Whether fits failed inside the posterior's bulk, where a zero weight would be a bias."""
    heavy = pool.points[pool.weights > 0.05 / pool.effective]
    inside = ((pool.points > heavy.min(axis=0)) & (pool.points < heavy.max(axis=0))).all(axis=1)
    failed = np.isfinite(proposals.value) & ~proposals.converged & (pool.weights == 0)
    return bool(failed[inside].sum() > 0.01 * inside.sum())


def weigh_particles(density: Density, require_blocks: bool) -> NestedPool:
    roles, layout = density.data.roles, density.layout
    support, stiff = combinations(density), roles.stiff if roles.effects else ()
    partition = find_partition(density, stiff, support[0])
    if require_blocks and partition.blocks.size < len(partition.dense):
        raise UnsupportedModelError(roles.effects[0], "does not split into independent groups.")
    try:
        return _weighed(partition, *support)
    except UnevenWeightsError:
        if not 0 < len(partition.dense) <= _FEW_DENSE:
            raise
    # Very sparse groups bias Laplace's fit of the shared coefficients, so let particles carry them.
    stiff += tuple(dict.fromkeys(map(layout.owner, partition.dense)))
    return _weighed(find_partition(density, stiff, support[0]), *support)


def _weighed(partition: Partition, values: Array, at_cut: Array) -> NestedPool:
    density, roles = partition.density, partition.density.data.roles
    dense, stiff = len(partition.dense), len(partition.stiff)
    nbytes = _bytes_per_particle(partition)
    # With neither kind of coordinate, an index of one value gives the particles somewhere to be.
    anchor, peaks, index = _locate(partition, values if roles.discrete or not stiff else None)
    correction = choose_correction(anchor, peaks[0])

    gradients = dense + 3 * partition.blocks.shape[1] + 4
    cost = density.cost * (2.5 * gradients + (2 * correction.rule.size if correction else 0))
    affordable = _POOL_COST / (cost + dense**3 / 10)
    target = np.clip(affordable / 2, _FEWEST_PARTICLES, _TARGET_PARTICLES)
    weigher = _Weigher(anchor, peaks[0], correction, index)
    # Where even the fewest particles pass the budget, stop at an error that is safely allowed.
    relief = (
        1.0 if affordable > _FEWEST_PARTICLES else TAIL_ERROR_SOUGHT / (0.8 * TAIL_ERROR_ALLOWED)
    )
    pool = importance_sample(
        weigher,
        [_around(peak, stiff + (index is not None)) for peak in peaks],
        first=int(np.clip(target / 3, 128, 400)),
        target=target,
        budget=min(np.clip(affordable, 5000, 16_000), MOST_STATE_BYTES / nbytes),
        tail_error=lambda pool: relief * max(weigher.tail_errors(pool).values(), default=0),
    )
    proposals = Proposal.join(weigher.proposals)

    if not pool.reliable or _lost_particles(pool, proposals):
        names = [*map(density.layout.owner, partition.stiff), (roles.discrete + roles.effects)[0]]
        raise uneven_weights(names[pool.culprit()], pool)
    for name, error in weigher.tail_errors(pool).items():
        # The worst of many elements is worse than its standard error suggests.
        if not error < TAIL_ERROR_ALLOWED * (0.8 if density.layout.slots[name].size > 6 else 1):
            raise UnsupportedModelError(
                name,
                "has posterior tails too heavy for importance sampling to place, as a horseshoe's "
                "scales have. Give it a lighter-tailed prior, or use NUTS.",
            )
    if index is not None and pool.weights @ at_cut[index(pool.points[:, -1])[0]] > 1e-3:
        raise UnsupportedModelError(
            roles.discrete[0],
            "has posterior mass where its prior has almost none, so its values cannot be listed. "
            "Give it a bounded prior that covers them.",
        )
    typical = proposals[systematic_sample(pool.weights, 8)]
    candidates = candidates_per_block(partition, typical) if correction else 1

    normals = np.vstack(weigher.normals)
    return NestedPool(
        partition, correction, candidates, pool, proposals, normals, weigher.plain_weights(pool)
    )
