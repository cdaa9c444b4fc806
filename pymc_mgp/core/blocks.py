"""Split the chains into blocks of paths, run them anywhere, and gather what is read off them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_mgp.core.arrays import Array, chunks
from pymc_mgp.core.errors import PredictorError
from pymc_mgp.core.executors import in_order
from pymc_mgp.core.numerics import in_threads, numerics
from pymc_mgp.core.problems import Caveat, Problem

type Progress = Callable[[float], None]
"""Told how many paths' worth of work has just been done."""

type Read = Callable[[Any, np.random.Generator], dict[str, Array]]
"""From a batch of populations to arrays with one entry per path."""


def silent(paths: float) -> None:
    pass


def seeded_blocks(
    paths: int, size: int, rng: np.random.Generator
) -> Iterator[tuple[slice, np.random.Generator]]:
    """Split a chain into blocks, each with a generator of its own.

    The size depends on the fit alone, so the result does not depend on where, or in which order,
    the blocks run.
    """
    blocks = list(chunks(paths, size))
    return zip(blocks, rng.spawn(len(blocks)))


class _Block(NamedTuple):
    chain: int
    draws: slice
    rng: np.random.Generator


@dataclass(frozen=True)
class Paths:
    """A loop, and what is read off its populations."""

    loop: Any
    read: Read
    threaded: bool = True
    """False if reading calls the user's Python, which threads would not speed up and may break."""

    def __call__(self, block: _Block, progress: Progress = silent) -> dict[str, Array]:
        """Arrays of shape ``(paths, readings, ...)``."""
        draws = range(block.draws.start, block.draws.stop)
        try:
            with numerics():
                populations = self.loop.block(len(draws), block.rng, progress)
                readings = [self.read(population, block.rng) for population in populations]
        except PredictorError as error:
            error.chain, error.batch = block.chain, draws
            error.path = None if error.path is None else draws[error.path]
            raise
        return {name: np.stack([x[name] for x in readings], axis=1) for name in readings[0]}

    def draw(
        self,
        draws: int,
        generators: Sequence[np.random.Generator],
        executor: Executor | None = None,
        progress: Progress = silent,
    ) -> tuple[dict[str, Array], tuple[Caveat, ...]]:
        """Arrays of shape ``(chains, draws, readings, ...)``, or their leading part on Ctrl-C."""
        size, chains = self.loop.block_size(draws), len(generators)
        # The chains advance together, so that an interrupt leaves them about equally long.
        rounds = zip(*(seeded_blocks(draws, size, generator) for generator in generators))
        blocks = [_Block(chain, *each) for turn in rounds for chain, each in enumerate(turn)]
        pays = self.threaded and self.loop.suits_threads
        here = partial(self, progress=progress)
        results = in_order(self, blocks, executor) if executor else in_threads(here, blocks, pays)
        arrays: dict[str, Array] = {}
        done = 0
        try:
            with numerics(), closing(results):
                for block, found in zip(blocks, results):
                    for name, values in found.items():
                        if name not in arrays:
                            arrays[name] = np.empty((chains, draws, *values.shape[1:]))
                        arrays[name][block.chain, block.draws] = values
                    done += 1
                    if executor:
                        progress(block.draws.stop - block.draws.start)
        except KeyboardInterrupt:
            if not done:
                raise
            return _leading(arrays, blocks[done - 1], chains, draws)
        return arrays, ()


def _leading(
    arrays: dict[str, Array], last: _Block, chains: int, draws: int
) -> tuple[dict[str, Array], tuple[Caveat, ...]]:
    """The largest rectangle of finished draws."""
    kept = max([(chains, last.draws.start), (last.chain + 1, last.draws.stop)], key=np.prod)
    text = (
        f"Sampling was interrupted: the result has {kept[0]} of {chains} chains, each with "
        f"{kept[1]} of {draws} draws."
    )
    leading = {name: x[: kept[0], : kept[1]].copy() for name, x in arrays.items()}
    return leading, (Caveat(Problem.INTERRUPTED, text),)
