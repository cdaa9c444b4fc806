"""Build the weighted particles, and refuse if they cannot be trusted."""

from dataclasses import dataclass

import numpy as np

from pymc_mgp.core.arrays import Array, chunks, normalised
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.core.quasirandom import normal_points
from pymc_mgp.model.density import Density
from pymc_mgp.model.importance import DEGREES_OF_FREEDOM, Component, Pool, importance_sample
from pymc_mgp.model.mode import Peak
from pymc_mgp.model.nested.conditional import fit_conditionals
from pymc_mgp.model.nested.discrete import combinations
from pymc_mgp.model.nested.groupwise import Rule, integrate_blocks, rules, weight_variation
from pymc_mgp.model.nested.partition import Partition, find_partition
from pymc_mgp.model.nested.proposal import DenseShape, Proposal, propose
from pymc_mgp.model.nested.search import (
    Anchor,
    check_anchor,
    check_conditional_modes,
    climb_marginal,
    extrapolated,
    marginal_peaks,
)
from pymc_mgp.model.start import uneven_weights

MOST_STIFF, MOST_DENSE = 24, 500
MOST_STATE_BYTES = 2 * 2**30
_FEWEST_PARTICLES, _TARGET_PARTICLES = 320, 1500
_POOL_COST = 1.5e9
_NUMBERS_PER_CHUNK = 2_000_000
# Spread, between particles, of the error allowed in their log weights.
_QUADRATURE_ERROR = 0.05
# Resampling among k candidates leaves a block about 1/k of its weights' variation as error.
_BLOCK_ERROR, _MOST_CANDIDATES = 0.05, 40
_LOGISTIC_SCALE = 0.6


@dataclass(frozen=True)
class Correction:
    """What it takes to make the proposals exact. ``rule`` is None where they already are."""

    rule: Rule | None
    shape: DenseShape
    candidates: int


@dataclass(frozen=True)
class NestedPool:
    partition: Partition
    correction: Correction
    pool: Pool
    proposals: Proposal
    dense_normals: Array
    """Each particle's two members have these values, and their opposites."""


def _log_weights(
    partition: Partition,
    proposal: Proposal,
    normals: Array,
    shape: DenseShape,
    rule: Rule,
    rng: np.random.Generator,
) -> Array:
    bent, surprise = shape(normals)
    base = proposal.points + proposal.move(partition, bent)
    return integrate_blocks(partition, proposal, base, rule, rng) + surprise


def _choose_correction(anchor: Anchor, peak: Peak) -> Correction:
    """Try ever finer corrections on a few typical particles, until they stop changing."""
    partition, rng = anchor.partition, np.random.default_rng(0)
    offsets = rng.standard_normal((4, len(peak.point)))
    offsets *= np.sqrt(len(peak.point) + 1) / np.linalg.norm(offsets, axis=1, keepdims=True)
    fits = anchor.at(peak.point + np.vstack([offsets, -offsets / 2]) @ peak.root.T)
    fits = (
        fits[np.isfinite(fits.log_marginal)] if np.isfinite(fits.log_marginal).any() else anchor.fit
    )
    normals = 1.5 * rng.standard_normal((len(fits.points), len(partition.dense)))
    for_blocks = 1.5 * rng.standard_normal((len(fits.points), *partition.blocks.shape))
    expected = fits.value - (np.square(normals).sum(1) + np.square(for_blocks).sum((1, 2))) / 2
    actual = partition.value_and_gradient(fits.points + fits.move(partition, normals, for_blocks))[
        0
    ]
    if np.abs(actual - expected).max() < 0.01:
        return Correction(None, DenseShape(*np.zeros((2, len(partition.dense)))), 1)

    check_conditional_modes(anchor)
    shape, proposal = (
        DenseShape.measure(partition, anchor.fit),
        propose(partition, fits, gaussian=False),
    )
    if not partition.blocks.size:
        return Correction(Rule(1, 0), shape, 1)
    variation = weight_variation(partition, proposal, rng)
    candidates = max(1, np.round(variation.max() / _BLOCK_ERROR))
    previous, ladder = None, rules(partition.blocks.shape[1])
    for coarser, rule in zip([ladder[0], *ladder], ladder):
        values = _log_weights(partition, proposal, normals / 1.5, shape, rule, rng)
        # A random rule's noise is unbiased, and shows in the weights' evenness.
        allowed = 0.5 if rule.is_random else _QUADRATURE_ERROR
        if (
            previous is not None
            and np.std(values - previous) < allowed
            and candidates <= _MOST_CANDIDATES
        ):
            return Correction(coarser, shape, int(candidates))
        previous = values
    raise UnsupportedModelError(
        partition.density.layout.owner(partition.blocks[variation.argmax(), 0]),
        "has groups whose own posteriors are too far from Gaussian to be corrected one by one. "
        "Integrate it out, give it a lighter-tailed prior, or use NUTS.",
    )


class _Index:
    """Stands for the discrete parameters by one logistic coordinate, cut into a piece for each."""

    def __init__(self, anchor: Anchor, values: Array) -> None:
        partition, self.values = anchor.partition, values
        self._anchor, self.log_marginal = anchor, np.empty(len(values))
        for chunk in chunks(len(values), max(1, _NUMBERS_PER_CHUNK // partition.width // 50)):
            starts = np.repeat(anchor.fit.points, len(values[chunk]), axis=0)
            starts[:, partition.discrete] = values[chunk]
            self.log_marginal[chunk] = fit_conditionals(
                partition, starts, anchor.fit.scale, 0.1
            ).log_marginal
        # Laplace's approximation can be poor where the data are few, so hedge.
        sharp, broad = (normalised(power * self.log_marginal) for power in (1, 0.3))
        self._chance = 0.8 * sharp + 0.2 * broad

    def best(self) -> Array:
        point = self._anchor.fit.points[0].copy()
        point[self._anchor.partition.discrete] = self.values[self._chance.argmax()]
        return point

    def __call__(self, coordinate: Array) -> tuple[Array, Array]:
        """The piece that each value falls in, and the log density of the value within it."""
        level = 1 / (1 + np.exp(-coordinate / _LOGISTIC_SCALE))
        piece = np.minimum(np.searchsorted(np.cumsum(self._chance), level), len(self.values) - 1)
        return piece, np.log(level * (1 - level) / np.maximum(self._chance[piece], 1e-300))


class _Weigher:
    """The log density for importance sampling. It keeps every particle's state."""

    def __init__(
        self, anchor: Anchor, peak: Peak, correction: Correction, index: _Index | None
    ) -> None:
        self._partition, self._correction, self._index = anchor.partition, correction, index
        self._whiten = np.linalg.inv(peak.root).T
        self._known = propose(anchor.partition, anchor.fit, gaussian=True)
        self._known_at = np.zeros((1, len(peak.point) + (index is not None)))
        self._known_at[0, : len(peak.point)] = anchor.stiff @ self._whiten
        self._rng = np.random.default_rng(0)
        self.proposals: list[Proposal] = []
        self.normals: list[Array] = []

    def __call__(self, points: Array) -> Array:
        partition, size = self._partition, len(self._partition.dense)
        # Skip the Halton bases that the points themselves use.
        skip = 2 * (points.shape[1] // 2 + DEGREES_OF_FREEDOM // 2)
        self.normals.append(
            normals := normal_points(len(points), skip + size, len(self.normals))[:, skip:]
        )
        step = max(1, _NUMBERS_PER_CHUNK // (partition.width * (size + 1)))
        first = len(self.proposals)
        values = np.vstack([self._weigh(points[c], normals[c]) for c in chunks(len(points), step)])
        if len(self._known_at) == 1:
            # Later particles start from their nearest neighbour among the first few.
            near = self.proposals[first].converged
            if near.any():
                self._known = self.proposals[first][near]
                self._known_at = self._place(points[: len(near)][near])
        return values

    def _place(self, points: Array) -> Array:
        size = len(self._whiten)
        return np.hstack([points[:, :size] @ self._whiten, points[:, size:]])

    def _weigh(self, points: Array, normals: Array) -> Array:
        partition, rule = self._partition, self._correction.rule
        distances = (
            np.square(self._known_at).sum(axis=1) - 2 * self._place(points) @ self._known_at.T
        )
        nearest = self._known[distances.argmin(axis=1)]
        starts = extrapolated(
            partition, nearest.points, nearest.tangents, points[:, : len(partition.stiff)]
        )
        within = np.zeros(len(points))
        if self._index is not None:
            pieces, within = self._index(points[:, -1])
            starts[:, partition.discrete] = self._index.values[pieces]
        fits = fit_conditionals(
            partition, starts, nearest.scale, tolerance=0.3 if rule else 1e-3, rounds=15
        )
        self.proposals.append(proposal := propose(partition, fits, gaussian=rule is None))
        if rule is None:
            return (np.where(fits.converged, fits.log_marginal, -np.inf) + within)[:, None]
        members = [
            _log_weights(
                partition, proposal, sign * normals, self._correction.shape, rule, self._rng
            )
            for sign in (1, -1)
        ]
        return np.transpose(members) + within[:, None]


def _check_size(partition: Partition) -> float:
    """Refuse a model that is too large; return the bytes that one particle takes."""
    layout, dense, stiff = partition.density.layout, len(partition.dense), len(partition.stiff)
    local = partition.blocks.size * (dense + partition.blocks.shape[1] + 1)
    nbytes = 8 * (local + dense**2 + partition.width * (2 + stiff / 2))
    for coordinates, is_too_many, problem in (
        (
            partition.stiff,
            stiff > MOST_STIFF,
            f"makes {stiff} scales and other stiff parameters, as a horseshoe does; the limit is {MOST_STIFF}",
        ),
        (
            partition.dense,
            dense > MOST_DENSE,
            f"makes {dense} parameters that do not split into independent groups; the limit is {MOST_DENSE}",
        ),
        (
            partition.blocks[:, :1].ravel(),
            nbytes * _FEWEST_PARTICLES > MOST_STATE_BYTES,
            f"has so many groups that the particles would take over {MOST_STATE_BYTES // 2**30} GiB",
        ),
    ):
        if is_too_many:
            owners = [layout.owner(coordinate) for coordinate in coordinates[:2000]]
            raise UnsupportedModelError(max(owners, key=owners.count), f"{problem}. Use NUTS.")
    return nbytes


def _locate(partition: Partition, values: Array | None) -> tuple[Anchor, list[Peak], _Index | None]:
    anchor, index = Anchor.cold(partition, partition.density.data.initial), None
    if values is not None:
        index = _Index(anchor, values)
        anchor = Anchor.cold(partition, index.best())
    check_anchor(anchor)
    anchor, peaks = marginal_peaks(*climb_marginal(anchor))
    check_anchor(anchor)
    if values is not None and len(partition.stiff):
        index = _Index(anchor, values)
    return anchor, peaks, index


def weigh_particles(density: Density) -> NestedPool:
    roles, layout = density.data.roles, density.layout
    partition = find_partition(density, roles.stiff if roles.effects or not roles.discrete else ())
    nbytes = _check_size(partition)
    values, at_cut = combinations(density)
    # With neither kind of coordinate, an index of one value gives the particles somewhere to be.
    anchor, peaks, index = _locate(
        partition, values if roles.discrete or not len(partition.stiff) else None
    )
    correction = _choose_correction(anchor, peaks[0])

    proposal = []
    for peak in peaks:
        size = len(peak.point)
        root = np.eye(size + (index is not None))
        root[:size, :size] = peak.root
        proposal.append(Component(np.pad(peak.point, (0, len(root) - size)), root))
    gradients = len(partition.dense) + len(partition.stiff) + 3 * partition.blocks.shape[1] + 4
    cost = density.cost * (2.5 * gradients + 2 * (correction.rule.size if correction.rule else 0))
    affordable = _POOL_COST / (cost + len(partition.dense) ** 3 / 10)
    target = np.clip(affordable / 2, _FEWEST_PARTICLES, _TARGET_PARTICLES)
    weigher = _Weigher(anchor, peaks[0], correction, index)
    pool = importance_sample(
        weigher,
        proposal,
        first=int(np.clip(target / 3, 128, 400)),
        target=target,
        budget=min(np.clip(affordable, 2500, 12_000), MOST_STATE_BYTES / nbytes),
    )
    proposals = Proposal.join(weigher.proposals)
    if not pool.reliable or _lost_particles(pool, proposals):
        named = np.concatenate(
            [partition.stiff, partition.discrete[:1], layout.coordinates(roles.effects)[:1], [0]]
        )
        raise uneven_weights(layout.owner(named[pool.culprit()]), pool)
    if index is not None and pool.weights @ at_cut[index(pool.points[:, -1])[0]] > 1e-3:
        raise UnsupportedModelError(
            roles.discrete[0],
            "has posterior mass where its prior has almost none, so its values cannot be listed. "
            "Give it a bounded prior that covers them.",
        )
    return NestedPool(partition, correction, pool, proposals, np.vstack(weigher.normals))


def _lost_particles(pool: Pool, proposals: Proposal) -> bool:
    """Whether fits failed inside the posterior's bulk, where a zero weight would be a bias."""
    heavy = pool.points[pool.weights > 0.05 / pool.effective]
    inside = ((pool.points > heavy.min(axis=0)) & (pool.points < heavy.max(axis=0))).all(axis=1)
    failed = np.isfinite(proposals.value) & ~proposals.converged & (pool.weights == 0)
    return bool(failed[inside].sum() > 0.01 * inside.sum())
