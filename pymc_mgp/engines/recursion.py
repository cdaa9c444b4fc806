"""Engines whose state takes small steps, and whose shortcut takes fewer, larger ones."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.data import Data
from pymc_mgp.core.engine import Fitted, State
from pymc_mgp.core.plan import stages

_STAGES = 100
_ROWS_PER_STAGE = 16
_CACHED_NUMBERS = 160_000


@dataclass(frozen=True)
class Run:
    """Consecutive steps taken as one. The fields are those of :class:`Stages`."""

    time: TensorVariable
    total: TensorVariable
    spread: TensorVariable

    def noise(self, increments: TensorVariable) -> TensorVariable:
        """Scale the sum of a few centred increments, along axis 1, to the run's variance."""
        return self.spread * increments.sum(axis=1) / pt.sqrt(increments.shape[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class Recursion[Population](Fitted[Population]):
    """A plain step is a run of one row, so the shortcut shares its code with the definition."""

    runs: Array
    slots: Array
    """One entry for each row that a stage of the shortcut simulates."""

    @property
    def limit_stages(self) -> int:
        return len(self.runs)

    def block_size(self, paths: int) -> int:
        # Each array is read at every step, so it pays to keep them in the processor's cache.
        return int(np.clip(_CACHED_NUMBERS // self.numbers_per_path, 1, 1000))

    @abstractmethod
    def rate(self, i: TensorVariable) -> TensorVariable:
        """The size of step ``i``."""

    @abstractmethod
    def simulate(self, state: State, time: TensorVariable, size: Any, rng: Any) -> Any:
        """Rows of shape ``size``, which is ``(paths, rows)``."""

    @abstractmethod
    def absorb(self, state: State, rows: Any, run: Run) -> State: ...

    def draw(self, state: State, i: TensorVariable, rng: Any) -> Any:
        return self.simulate(state, i.astype("float64"), (state[0].shape[0], 1), rng)

    def update(self, state: State, row: Any, i: TensorVariable) -> State:
        time = i.astype("float64")
        return self.absorb(state, row, Run(time, self.rate(time), self.rate(time)))

    def limit(self, state: State, stage: TensorVariable, rng: Any) -> State:
        run = Run(*(self.runs[stage, column] for column in range(3)))
        return self.absorb(
            state,
            self.simulate(state, run.time, (state[0].shape[0], self.slots.shape[0]), rng),
            run,
        )


def schedule(
    data: Data, rate: Callable[[Array], Array], count: int = _STAGES, longest: float = np.inf
) -> dict[str, Any]:
    """The fields that every :class:`Recursion` needs."""
    runs = stages(rate, data.limit_from, count, longest) if data.plan.to_limit else np.empty((3, 0))
    rows = np.clip(data.limit_from // count, 1, _ROWS_PER_STAGE)
    return {"observed": len(data.y), "runs": np.transpose(runs), "slots": np.empty(rows)}
