"""The contract that every predictive engine meets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.backends import Values
from pymc_mgp.core.record import Record

type State = tuple[Any, ...]
"""Arrays with one entry per path along their first axis; symbolic inside a graph."""

_ENGINE_GRAPHS: dict[Any, Any] = {}


@dataclass(frozen=True)
class Parameters:
    """A population given by a model's unconstrained parameters, one row per path."""

    values: Array


@dataclass(frozen=True)
class WeightedRows:
    """A population given by weights on the observed units. Each path's weights sum to 1."""

    weights: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitted[Population](ABC):
    """An engine that has seen the data.

    :meth:`draw`, :meth:`update` and :meth:`limit` build PyTensor graphs for a whole batch of
    paths. While they run, each field that holds a NumPy array holds a symbolic tensor instead, so
    one compiled graph serves every fit. They must read no other field that varies between fits.
    ``rng()`` gives a new symbolic generator: use each for one draw.
    """

    observed: int
    """Number of rows, or clusters, that came before the first simulated one."""
    record: Record
    """How the posterior is made, for the result."""
    data: Values = field(default_factory=dict)
    """Values of any other variables that the graphs read."""

    limit_stages: ClassVar[int] = 0
    """How many calls of :meth:`limit` reach the infinite population."""

    @property
    def block_size(self) -> int:
        """Paths that share one seed and are held in memory together."""
        return 1000

    @property
    def graphs(self) -> dict[Any, Any]:
        """Where compiled graphs are kept. Fits that return the same dictionary share them."""
        return _ENGINE_GRAPHS

    @abstractmethod
    def init(self, paths: int, rng: np.random.Generator) -> State:
        """Return the state of each path after the observed rows, as NumPy arrays."""

    def draw(self, state: State, i: TensorVariable, rng: Any) -> Any:
        """Simulate row number ``i`` (counting from 1, observed rows included) on each path."""
        raise NotImplementedError(f"{type(self).__name__} does not simulate rows.")

    def update(self, state: State, row: Any, i: TensorVariable) -> State:
        """Absorb row number ``i``."""
        raise NotImplementedError(f"{type(self).__name__} does not simulate rows.")

    def limit(self, state: State, stage: TensorVariable, rng: Any) -> State:
        """Take one stage, counting from 0, of the shortcut from the start to infinity."""
        raise NotImplementedError(f"{type(self).__name__} has no shortcut to its limit.")

    @abstractmethod
    def population(self, state: State) -> Population:
        """Read the completed population off a state of NumPy arrays."""


class Engine(ABC):
    """A rule that predicts the next row from the rows so far. It holds settings only."""

    @abstractmethod
    def fit(self, data: Any, horizon: int | None = None) -> Fitted:
        """Fit to the data, for paths of ``horizon`` future rows; raise if that cannot be done."""
