"""The one loop: advance a batch of paths to the horizon, or to the limit."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from pymc_mgp.core.arrays import Array, chunks
from pymc_mgp.core.backends import Backend, Function, Graph
from pymc_mgp.core.engine import Fitted, State


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}, got {value!r}.")
    return int(value)


def _symbolic(value: Array) -> pt.TensorVariable:
    return pt.tensor(dtype=str(value.dtype), shape=(None,) * value.ndim)


class Loop[Population]:
    """Runs one fitted engine for ``horizon`` future rows, or to its limit if that is None."""

    def __init__(self, fitted: Fitted[Population], horizon: int | None, backend: Backend) -> None:
        self._fitted = fitted
        first = fitted.observed + 1
        self._indices = range(first, first + horizon) if horizon else range(fitted.limit_stages)
        if self._indices:
            self._advance = self._bind(to_limit=horizon is None, backend=backend)

    def _bind(self, to_limit: bool, backend: Backend) -> Function:
        fitted = self._fitted
        values = {each.name: getattr(fitted, each.name) for each in fields(fitted)}
        arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray)}
        key = (type(fitted), to_limit)
        if key not in fitted.graphs:
            symbols = {name: _symbolic(value) for name, value in arrays.items()}
            twin = replace(fitted, **symbols)
            state = tuple(map(_symbolic, fitted.init(1, np.random.default_rng(0))))
            i = pt.lscalar("i")
            with pytensor.config.change_flags(floatX="float64"):
                if to_limit:
                    after = twin.limit(state, i, pt.random.rng)
                else:
                    after = twin.update(state, twin.draw(state, i, pt.random.rng), i)
            fitted.graphs[key] = Graph([i, *state], after), symbols
        graph, symbols = fitted.graphs[key]
        bound = {symbols[name]: value for name, value in arrays.items()}
        return graph.bind({**fitted.data, **bound}, backend)

    def run(
        self,
        paths: int,
        rng: np.random.Generator,
        progress: Callable[[float], None] = lambda paths: None,
    ) -> Iterator[Population]:
        """Yield the completed populations of ``paths`` paths, one block at a time.

        Each block has a generator of its own, and its size depends on the fit alone, so the
        result does not depend on where or in which order the blocks run.
        """
        blocks = list(chunks(paths, self._fitted.block_size))
        for block, generator in zip(blocks, rng.spawn(len(blocks))):
            size = block.stop - block.start
            share = size / (len(self._indices) + 1)
            state: State = self._fitted.init(size, generator)
            for i in self._indices:
                state = tuple(self._advance(i, *state, rng=generator))
                progress(share)
            yield self._fitted.population(state)
            progress(share)
