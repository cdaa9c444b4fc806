"""A PyMC distribution as a family with parameters per path, and the populations that it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.backends import Function, Graph
from pymc_mgp.core.optimize import climb, inverse_root
from pymc_mgp.core.populations.distribution import SmoothDistribution
from pymc_mgp.core.rewriting import inline, rebuild
from pymc_mgp.core.special import normal_cdf, normal_rule
from pymc_mgp.model.derivatives import central_differences, with_gradient
from pymc_mgp.model.simplify import simplified

_MOST_ATOMS = 20_000


@dataclass(frozen=True)
class Family:
    """Graphs of a family, for a matrix with one row of parameters per path."""

    make: Callable[..., TensorVariable]
    size: int

    def at(self, parameters: TensorVariable) -> TensorVariable:
        return self.make(*(parameters[:, j, None] for j in range(self.size)))

    def log(self, function: Any, parameters: TensorVariable, y: TensorVariable) -> TensorVariable:
        inputs = [pt.dmatrix(), y.type()]
        [term] = simplified([function(self.at(inputs[0]), inputs[1])], checked=False)
        return rebuild([term], dict(zip(inputs, [parameters, y])), inline)[0]

    def score(self, parameters: TensorVariable, y: TensorVariable) -> list[TensorVariable]:
        """Each path's log likelihood of its rows, and its gradient."""
        at, rows = pt.tensor(dtype="float64", shape=(None, self.size)), y.type()
        total = self.log(pm.logp, at, rows).sum(axis=1)
        outputs = with_gradient([total], [at]) or [
            total,
            central_differences(lambda *x: self.log(pm.logp, *x).sum(axis=1), at, rows),
        ]
        return rebuild(outputs, {at: parameters, rows: y})

    def evaluate(self, kind: str, parameters: Array, y: Array) -> list[Array]:
        """The ``"score"``, or the exponential of ``"logp"`` or ``"logcdf"``."""
        return _function(self, kind)(parameters, y)

    @cached_property
    def discrete(self) -> bool:
        return not self.at(pt.dmatrix()).dtype.startswith("float")


@lru_cache(maxsize=32)
def _function(family: Family, kind: str) -> Function:
    parameters, y = pt.dmatrix(), pt.dmatrix()
    if kind == "score":
        return Graph([parameters, y], family.score(parameters, y)).bind({})
    return Graph([parameters, y], [pt.exp(family.log(getattr(pm, kind), parameters, y))]).bind({})


@dataclass(frozen=True)
class Member(SmoothDistribution):
    family: Family
    parameters: Array
    span: tuple[float, float]

    def _evaluate(self, kind: str, points: Array) -> Array:
        spread = np.broadcast_to(points, (len(self.parameters), points.shape[-1]))
        return self.family.evaluate(kind, self.parameters, spread)[0]

    def cdf(self, points: Array) -> Array:
        return self._evaluate("logcdf", np.floor(points) if self.family.discrete else points)

    def density(self, points: Array) -> Array:
        return self._evaluate("logp", points)

    def bracket(self) -> tuple[float, float]:
        return self.span

    def quantile(self, levels: Array) -> Array:
        values = super().quantile(levels)
        return values.round() if self.family.discrete else values

    def atoms(self) -> tuple[Array, Array]:
        if not self.family.discrete:
            nodes, weights = normal_rule(25)
            return self.quantile(normal_cdf(nodes)), weights[None]
        ends = self.quantile(np.array([1e-9, 1 - 1e-9]))
        if np.ptp(ends) > _MOST_ATOMS:
            raise ValueError(f"The family spreads over more than {_MOST_ATOMS:,} whole numbers.")
        values = np.arange(ends.min(), ends.max() + 1)
        weights = self.density(values)
        return values[None], weights / weights.sum(axis=1, keepdims=True)


def maximum_likelihood(family: Family, y: Array, start: Array) -> tuple[Array, Array]:
    """The estimate, and the inverse of the family's Fisher information per row there."""
    score = partial(family.evaluate, "score")

    def objective(points: Array, paths: Array) -> tuple[Array, Array]:
        values, gradients = score(points, np.broadcast_to(y, (len(points), len(y))))
        return np.nan_to_num(values, nan=-np.inf, neginf=-np.inf), gradients

    def information(point: Array, rows: Array, weights: Array) -> Array:
        scores = score(np.tile(point, (len(rows), 1)), rows[:, None])[1]
        return (scores.T * weights) @ scores

    for _ in range(30):
        root = inverse_root(np.nan_to_num(information(start, y, np.ones(len(y)))))
        summit = climb(objective, start[None], root, iterations=30)
        moved, start = (
            np.linalg.norm(np.linalg.solve(root, summit.points[0] - start)),
            summit.points[0],
        )
        if moved < 1e-3 and np.isfinite(summit.values[0]):
            values, weights = Member(family, start[None], (y.min(), y.max())).atoms()
            return start, np.linalg.inv(information(start, values[0], weights[0]))
    raise ValueError(
        "No maximum likelihood estimate was found from `start`. Check that `y` is possible under "
        "`family` there, and that every real value of its parameters is valid."
    )
