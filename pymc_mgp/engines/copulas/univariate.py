"""The copula engine in one dimension, where many updates at once are one table product."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.data import Data
from pymc_mgp.core.engine import Fitted, State, outside_graphs
from pymc_mgp.core.plan import stages
from pymc_mgp.core.special import normal_cdf
from pymc_mgp.engines.copulas.fitting import LOWEST_RHO, absorb, tuned, tuning_orders
from pymc_mgp.engines.copulas.updates import (
    EDGE,
    conditional_cdf,
    copula_update,
    log_copula,
    node_scores,
    normal_score,
    step_size,
)
from pymc_mgp.engines.copulas.warped import Base, Warped, base_grid, reach_of
from pymc_mgp.engines.margins import Scale

_BLOCKS = 12
# Above this many rows, the fit absorbs them in batches of this share of those before.
_EXACT_ROWS, _BATCH_SHARE = 400, 0.03


@dataclass(frozen=True)
class _Table:
    """Each step's target cdf and density, for new rows at ``scores`` and cdfs at ``levels``."""

    scores: Array
    chances: Array
    levels: Array
    cdf: Array
    density: Array

    @classmethod
    def of(cls, rho: float, nodes: Array, coarseness: float = 0.7) -> "_Table":
        spacing = max(coarseness * min(np.sqrt(1 - rho**2), 0.4), 0.02)
        scores = np.linspace(-4.9, 4.9, 2 * int(4.9 / spacing) + 1)[:, None]
        chances = np.exp(-(scores[:, 0] ** 2) / 2)
        cdf = np.pad(
            conditional_cdf(nodes, scores, rho), ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1))
        )
        density = np.pad(np.exp(log_copula(nodes, scores, rho)), ((0, 0), (1, 1)), "edge")
        levels = np.concatenate([[0], normal_cdf(nodes), [1]])
        return cls(scores[:, 0], chances / chances.sum(), levels, cdf, density)


def _absorb_in_batches(
    z: Array, order: Array, rho: float, grid: Array
) -> tuple[float, Array, Array]:
    """The recursion in time linear in the rows. Returns the likelihood, cdf and density."""
    table = _Table.of(rho, np.linspace(-4.75, 4.75, 400), coarseness=0.2)
    cdf = normal_cdf(grid).clip(EDGE, 1 - EDGE)
    pdf = np.maximum(np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), EDGE)
    z, sizes = z[order], step_size(np.arange(1.0, len(order) + 1))
    total, done, count = 0.0, 0, len(table.scores)
    while done < len(z):
        batch = slice(done, done := done + 1 + int(_BATCH_SHARE * done))
        total += np.log(np.interp(z[batch], grid, pdf)).sum()
        # Each row is split between its two nearest scores in the table.
        place = np.interp(
            normal_score(np.interp(z[batch], grid, cdf)), table.scores, np.arange(count)
        )
        left, upper = place.astype(int), sizes[batch] * (place % 1)
        weights = np.bincount(left, sizes[batch] - upper, count) + np.bincount(
            left + 1, upper, count
        )
        weights *= (1 - np.prod(1 - sizes[batch])) / weights.sum()
        kept = 1 - weights.sum()
        pdf = pdf * (kept + np.interp(cdf, table.levels, weights @ table.density))
        cdf = kept * cdf + np.interp(cdf, table.levels, weights @ table.cdf)
    return total, cdf, pdf


@dataclass(frozen=True, kw_only=True, eq=False)
class _RandomMap(Fitted[Warped]):
    """The state is the map's values at the inner levels, and its slopes there."""

    base: Base = outside_graphs()
    rho: float
    levels: Array
    chances: Array
    cdf_table: Array
    density_table: Array
    shares: Array
    """For each block, the total weight of its rows."""
    concentrations: Array

    @property
    def limit_stages(self) -> int:
        return len(self.shares)

    def init(self, paths: int, rng: np.random.Generator) -> State:
        values = np.tile(self.levels[1:-1], (paths, 1))
        return values, np.ones_like(values)

    def draw(self, state: State, i: TensorVariable, rng: Any) -> TensorVariable:
        # A row from the current predictive has a standard normal score, and nothing else matters.
        return rng().normal(size=(state[0].shape[0], 1))[1]

    def update(self, state: State, row: TensorVariable, i: TensorVariable) -> State:
        return tuple(copula_update(state[:1], state[1], [row], [self.rho], step_size(i)))

    def limit(self, state: State, stage: TensorVariable, rng: Any) -> State:
        (values, slopes), share, size = state, self.shares[stage], self.levels.shape[0]
        shape = (values.shape[0], self.chances.shape[0])
        weights = rng().gamma(self.concentrations[stage] * self.chances, scale=1.0, size=shape)[1]
        weights *= share / weights.sum(axis=1, keepdims=True)
        left = pt.searchsorted(self.levels[1:-1], values.ravel()).reshape(values.shape)
        gap = (values - self.levels[left]) / (self.levels[1:] - self.levels[:-1])[left]
        left += size * pt.arange(values.shape[0])[:, None]

        def read(table: Array) -> TensorVariable:
            flat = (weights @ table).ravel()
            return flat[left] + gap * (flat[1:][left] - flat[left])

        return (1 - share) * values + read(self.cdf_table), slopes * (
            1 - share + read(self.density_table)
        )

    def population(self, state: State) -> Warped:
        return Warped(self.base, *state)


def fit_univariate(data: Data, z: Array, scale: Scale, rho: Array, orders: Array) -> Fitted:
    if len(z) <= _EXACT_ROWS:
        rows, grid = z[:, None], base_grid(z, scale, data.needs, 300)
        [rho] = tuned(
            lambda runs, each: absorb(rows, runs, each, rows[:0])[0],
            rho,
            tuning_orders(orders, rows),
            LOWEST_RHO,
        )
        fits = absorb(rows, orders, np.full((len(orders), 1), rho), grid[:, None])[1]
    else:
        cover = np.concatenate([np.linspace(-5, 5, 300), np.quantile(z, np.linspace(0, 1, 500))])
        grid = np.union1d(cover, base_grid(z, scale, data.needs, 2))

        def likelihood(runs: Array, rhos: Array) -> Array:
            return np.array(
                [_absorb_in_batches(z, x, each[0], grid)[0] for x, each in zip(runs, rhos)]
            )

        [rho] = tuned(
            likelihood, rho, tuning_orders(orders[:3], z, most=len(z)), LOWEST_RHO, scan=True
        )
        fits = list(zip(*(_absorb_in_batches(z, order, float(rho), grid)[1:] for order in orders)))

    table = _Table.of(float(rho), node_scores(float(rho), fine=True))
    # A block gives Dirichlet weights to the table's rows, with the variance and the skewness of the
    # steps that it stands for. Late blocks would need a total weight above 1, and match the first.
    blocks = stages(step_size, data.limit_from, _BLOCKS)
    shares = np.minimum(2 * blocks.spread**2 / step_size(blocks.time) + blocks.spread, 1)
    return _RandomMap(
        observed=len(z),
        base=Base(
            scale,
            grid,
            np.mean(fits[0], axis=0),
            np.mean(fits[1], axis=0),
            table.levels,
            reach_of(z),
        ),
        rho=float(rho),
        levels=table.levels,
        chances=table.chances,
        cdf_table=table.cdf,
        density_table=table.density,
        shares=shares,
        concentrations=np.maximum((shares / blocks.spread) ** 2 - 1, 0.05),
    )
