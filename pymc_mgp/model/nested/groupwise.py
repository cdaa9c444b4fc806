"""Correct the proposal one block at a time.

A weight on all blocks together degenerates as they multiply. Given the other coordinates they are
independent, so each can be integrated out, and later drawn, on its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.model.nested.partition import Partition
from pymc_mgp.model.nested.proposal import Proposal

_MOST_NODES = 130
_LARGEST_PRODUCT_RULE = 3


@dataclass(frozen=True)
class Rule:
    """Integrates against a normal: by Gauss-Hermite of this order, or this many random pairs."""

    order: int
    dimension: int

    @property
    def is_random(self) -> bool:
        return self.dimension > _LARGEST_PRODUCT_RULE

    @property
    def size(self) -> int:
        return 2 * self.order if self.is_random else self.order**self.dimension

    def nodes(
        self, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Iterator[tuple[Array, float]]:
        if self.is_random:
            for _ in range(self.order):
                normal = rng.standard_normal(shape)
                yield from ((normal, 1 / self.size), (-normal, 1 / self.size))
            return
        nodes, weights = np.polynomial.hermite_e.hermegauss(self.order)
        for index in map(list, product(range(self.order), repeat=self.dimension)):
            yield nodes[index][None, None], float(np.prod(weights[index] / weights.sum()))


def rules(dimension: int) -> list[Rule]:
    """Ever finer rules."""
    random = Rule(1, dimension).is_random
    orders = (2, 4, 8, 16, 32, 64) if random else (2, 3, 4, 5, 7, 10, 15, 23, 35)
    return [rule for order in orders if (rule := Rule(order, dimension)).size <= _MOST_NODES]


def block_weights(
    partition: Partition, proposal: Proposal, base: Array, normal: Array
) -> tuple[Array, Array, Array]:
    """The points for these normals, each block's log weight, and the rest of the log density."""
    points, surprise = proposal.with_blocks(partition, base, normal)
    values = partition.value_by_block(points)
    return (
        points,
        np.nan_to_num(values[:, :-1] + surprise, nan=-np.inf, neginf=-np.inf),
        values[:, -1],
    )


def integrate_blocks(
    partition: Partition, proposal: Proposal, base: Array, rule: Rule, rng: np.random.Generator
) -> Array:
    """The log density of everything but the blocks, plus the proposal's log volume."""
    totals = np.full(proposal.block_skewness.shape[:2], -np.inf)
    for normal, weight in rule.nodes(proposal.block_skewness.shape, rng):
        _, log_weights, rest = block_weights(partition, proposal, base, normal)
        totals = np.logaddexp(totals, log_weights + np.log(weight))
    total = totals.sum(axis=1) + rest + proposal.log_volume
    return np.where(np.isfinite(total), total, -np.inf)


def weight_variation(partition: Partition, proposal: Proposal, rng: np.random.Generator) -> Array:
    """Each block's coefficient of variation of its weights, averaged over the given particles."""
    count, size = len(proposal.points), partition.blocks.shape[1]
    repeats = max(12, 96 // count)
    many = proposal[np.tile(np.arange(count), repeats)]
    # Wider normals reach the tails, where proposals fail; `share` undoes the widening.
    widening = 1 + 1.5 / size
    normal = rng.standard_normal(many.block_skewness.shape)
    log_weights = block_weights(partition, many, many.points, np.sqrt(widening) * normal)[1]
    share = np.exp((1 - widening) / 2 * np.square(normal).sum(axis=2)).reshape(repeats, count, -1)
    share /= share.sum(axis=0)
    weights = np.exp(log_weights.reshape(share.shape) - log_weights.reshape(share.shape).max(0))
    relative = weights / (share * weights).sum(axis=0)
    variance = (share * np.square(relative - 1)).sum(axis=0)
    return np.sqrt(np.nan_to_num(variance, nan=np.inf).mean(axis=0))


def draw_blocks(
    partition: Partition, proposal: Proposal, base: Array, candidates: int, rng: np.random.Generator
) -> Array:
    """For each block, pick one of several candidates in proportion to its weight."""
    shape = tuple(map(int, proposal.block_skewness.shape))
    if candidates == 1:
        return proposal.with_blocks(partition, base, rng.standard_normal(shape))[0]
    chosen, best = np.full(shape, np.nan), np.full(shape[:2], -np.inf)
    for _ in range(candidates):
        points, log_weights, _ = block_weights(
            partition, proposal, base, rng.standard_normal(shape)
        )
        keys = log_weights - np.log(rng.standard_exponential(best.shape))
        chosen = np.where((keys > best)[..., None], points[:, partition.blocks], chosen)
        best = np.maximum(keys, best)
    points[:, partition.blocks] = chosen
    return points
