"""The one loop: advance a batch of paths to the horizon, or to the limit."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from pymc_mgp.core.arrays import chunks
from pymc_mgp.core.backends import Backend, Function, Graph, choose_backend
from pymc_mgp.core.engine import Fitted, State
from pymc_mgp.core.plan import Plan
from pymc_mgp.core.record import Record, Source, Spread
from pymc_mgp.core.rewriting import untraced

type Progress = Callable[[float], None]
"""Told how many paths' worth of work has just been done."""

_MOST_GRAPHS = 64


def _symbolic(value: Any) -> pt.TensorVariable:
    return pt.tensor(dtype=str(np.asarray(value).dtype), shape=(None,) * np.ndim(value))


def _kind(value: Any) -> tuple[Any, int]:
    return np.asarray(value).dtype, np.ndim(value)


def _step_function(fitted: Fitted, example: State, to_limit: bool, backend: Backend) -> Function:
    """One plain step, or one stage of the shortcut, as a function of its number and the state."""
    read = {x.name: getattr(fitted, x.name) for x in fields(fitted) if not x.metadata}
    inputs = {name: x for name, x in read.items() if isinstance(x, np.ndarray | float)}
    inputs["observed"] = fitted.observed
    settings = tuple(_kind(x) if name in inputs else x for name, x in read.items())
    key, graphs = (type(fitted), to_limit, settings, *map(_kind, example)), fitted.graphs
    if key not in graphs:
        symbols = {name: _symbolic(value) for name, value in inputs.items()}
        state, i = tuple(map(_symbolic, example)), pt.lscalar("i")
        twin = replace(fitted, **symbols)
        with pytensor.config.change_flags(floatX="float64"), untraced():
            if to_limit:
                after = twin.limit(state, i, pt.random.rng)
            else:
                after = twin.update(state, twin.draw(state, i, pt.random.rng), i)
        if len(graphs) >= _MOST_GRAPHS:
            del graphs[next(iter(graphs))]
        graphs[key] = Graph([i, *state], after), symbols
    graph, symbols = graphs[key]
    bound = {symbols[name]: np.asarray(value) for name, value in inputs.items()}
    return graph.bind({**fitted.data, **bound}, backend)


class Loop[Population]:
    """Runs one fitted engine as the plan says."""

    def __init__(self, fitted: Fitted[Population], plan: Plan, backend: Backend) -> None:
        if plan.to_limit and fitted.limit_stages is None:
            raise ValueError(
                f"{type(fitted).__name__} has no shortcut to the infinite population, so give a "
                "finite `horizon`. Twenty times the number of rows reaches 95% of the variance."
            )
        self.fitted, self._plan = fitted, plan
        size = fitted.numbers_per_path if plan.steps else 0
        self._backend = choose_backend(backend, plan.steps, size)
        # A fit that only stands in for its blocks' own has no graphs.
        self._moves = self._moves_of(fitted) if type(fitted).for_block is Fitted.for_block else []

    @property
    def record(self) -> Record:
        """The fit's own record or, if it leaves its source open, what the plan implies."""
        record, steps, observed = self.fitted.record, self._plan.steps, self.fitted.observed
        if record.source is not None:
            return record
        staged = self._plan.to_limit and (self.fitted.limit_stages or 0) > 1
        return replace(
            record,
            source=Source.RESAMPLING if steps or staged else Source.LIMIT,
            spread=record.spread or Spread.ENGINE,
            simulated_rows=np.nan if staged else steps,
            simulated_share=1.0 if staged else steps / (observed + steps),
        )

    def block_size(self, paths: int) -> int:
        return self.fitted.block_size(paths)

    def _moves_of(self, fitted: Fitted[Population]) -> list[tuple[Function, range]]:
        first = fitted.observed + 1
        plain = range(first, first + self._plan.steps)
        shortcut = range(fitted.limit_stages or 0 if self._plan.to_limit else 0)
        example = fitted.init(1, np.random.default_rng(0)) if plain or shortcut else ()
        return [
            (_step_function(fitted, example, to_limit, self._backend), indices)
            for to_limit, indices in [(False, plain), (True, shortcut)]
            if indices
        ]

    def block(
        self, paths: int, rng: np.random.Generator, progress: Progress
    ) -> Iterator[Population]:
        """Yield one block's population after each of the plan's kept steps, and then at its end."""
        fitted = self.fitted.for_block(rng)
        moves = self._moves if fitted is self.fitted else self._moves_of(fitted)
        share, done = paths / (1 + sum(len(indices) for _, indices in moves)), 0
        state = fitted.init(paths, rng)
        for advance, indices in moves:
            for i in indices:
                if done in self._plan.kept:
                    yield fitted.population(state)
                state, done = tuple(advance(i, *state, rng=rng)), done + 1
                progress(share)
        yield fitted.population(state)
        progress(share)


def seeded_blocks(
    paths: int, size: int, rng: np.random.Generator
) -> Iterator[tuple[slice, np.random.Generator]]:
    """Split a chain into blocks, each with a generator of its own.

    The size depends on the fit alone, so the result does not depend on where, or in which order,
    the blocks run.
    """
    blocks = list(chunks(paths, size))
    return zip(blocks, rng.spawn(len(blocks)))
