"""Measure how much correction the proposals need."""

from dataclasses import dataclass

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.model.mode import Peak
from pymc_mgp.model.nested.conditional import Conditional
from pymc_mgp.model.nested.groupwise import Rule, integrate_blocks, rules, weight_variation
from pymc_mgp.model.nested.partition import Partition
from pymc_mgp.model.nested.proposal import DenseShape, Proposal, propose
from pymc_mgp.model.nested.search import Anchor, check_conditional_modes

# A proposal that weights will correct need only be fitted this near its mode.
LOOSE_FIT = 0.3
# Spread, between particles, of the error allowed in their log weights. A random rule may have
# more, since its error is unbiased and shows in the weights' evenness.
_QUADRATURE_ERROR, _RANDOM_ERROR = 0.05, 0.5
# Resampling among k candidates leaves a block about 1/k of its weights' variation as error.
_BLOCK_ERROR, _MOST_CANDIDATES = 0.05, 40
_CHEAP_CANDIDATES = 20_000


@dataclass(frozen=True)
class Correction:
    """How to weigh a proposal whose conditional posterior is not Gaussian."""

    rule: Rule
    shape: DenseShape

    def log_weights(
        self, partition: Partition, proposal: Proposal, normals: Array, rng: np.random.Generator
    ) -> Array:
        """Weights for these values of the dense normals, with the blocks integrated out."""
        bent, surprise = self.shape(normals)
        base = proposal.points + proposal.move(partition, bent)
        return integrate_blocks(partition, proposal, base, self.rule, rng) + surprise


def _is_gaussian(partition: Partition, fits: Conditional, rng: np.random.Generator) -> bool:
    dense = 1.5 * rng.standard_normal((len(fits.points), len(partition.dense)))
    blocks = 1.5 * rng.standard_normal((len(fits.points), *partition.blocks.shape))
    values, _ = partition.value_and_gradient(fits.points + fits.move(partition, dense, blocks))
    expected = fits.value - (np.square(dense).sum(1) + np.square(blocks).sum((1, 2))) / 2
    return bool(np.abs(values - expected).max() < 0.01)


def _uncorrectable(partition: Partition, variation: Array) -> UnsupportedModelError:
    return UnsupportedModelError(
        partition.density.layout.owner(partition.blocks[variation.argmax(), 0]),
        "has groups whose own posteriors are too far from Gaussian to be corrected one by one. "
        "Integrate it out, give it a lighter-tailed prior, or use NUTS.",
    )


def choose_correction(anchor: Anchor, peak: Peak) -> Correction | None:
    """Try ever finer rules on a few typical particles. None means that no correction is needed."""
    partition, rng = anchor.partition, np.random.default_rng(0)
    offsets = rng.standard_normal((4, len(peak.point)))
    offsets *= np.sqrt(len(peak.point) + 1) / np.linalg.norm(offsets, axis=1, keepdims=True)
    fits = anchor.at(peak.point + np.vstack([offsets, -offsets / 2]) @ peak.root.T, LOOSE_FIT)
    usable = np.isfinite(fits.log_marginal)
    fits = fits[usable] if usable.any() else anchor.fit
    if _is_gaussian(partition, fits, rng):
        return None

    check_conditional_modes(anchor)
    shape = DenseShape.measure(partition, anchor.fit)
    if not partition.blocks.size:
        return Correction(Rule(1, 0), shape)
    proposal = propose(partition, fits, gaussian=False)
    normals = rng.standard_normal((len(fits.points), len(partition.dense)))
    coarser, before = None, None
    for rule in rules(partition.blocks.shape[1]):
        correction = Correction(rule, shape)
        values = correction.log_weights(partition, proposal, normals, rng)
        allowed = _RANDOM_ERROR if rule.is_random else _QUADRATURE_ERROR
        if coarser is not None and np.std(values - before) < allowed:
            return coarser
        coarser, before = correction, values
    raise _uncorrectable(partition, weight_variation(partition, proposal, rng))


def candidates_per_block(partition: Partition, typical: Proposal) -> int:
    """How many candidates each draw of a block must choose among; more, where they are cheap."""
    if not partition.blocks.size:
        return 1
    variation = weight_variation(partition, typical, np.random.default_rng(0))
    needed = variation.max() / _BLOCK_ERROR
    if not needed <= _MOST_CANDIDATES:
        raise _uncorrectable(partition, variation)
    cheap = min(_CHEAP_CANDIDATES / partition.density.cost, 4 * needed, _MOST_CANDIDATES)
    return round(max(1, needed, cheap))
