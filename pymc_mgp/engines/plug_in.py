"""A parametric family at a running estimate of its parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor import TensorVariable

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.backends import Graph
from pymc_mgp.core.data import Data, numbers
from pymc_mgp.core.engine import Engine, Fitted, State, outside_graphs
from pymc_mgp.core.optimize import climb, inverse_root
from pymc_mgp.core.populations.distribution import SmoothDistribution
from pymc_mgp.core.rewriting import inline, rebuild
from pymc_mgp.core.special import normal_cdf, normal_rule
from pymc_mgp.engines.recursion import Recursion, Run, schedule
from pymc_mgp.model.derivatives import central_differences, with_gradient
from pymc_mgp.model.simplify import simplified

_MOST_ATOMS = 20_000


@dataclass(frozen=True)
class _Family:
    """Graphs of a family, for a matrix with one row of parameters per path."""

    make: Callable[..., TensorVariable]
    size: int

    def at(self, parameters: TensorVariable) -> TensorVariable:
        return self.make(*(parameters[:, j, None] for j in range(self.size)))

    def _log(self, function: Any, parameters: TensorVariable, y: TensorVariable) -> TensorVariable:
        inputs = [pt.dmatrix(), y.type()]
        [term] = simplified([function(self.at(inputs[0]), inputs[1])], checked=False)
        return rebuild([term], dict(zip(inputs, [parameters, y])), inline)[0]

    def score(self, parameters: TensorVariable, y: TensorVariable) -> list[TensorVariable]:
        """Each path's log likelihood of its rows, and its gradient."""
        at, rows = pt.tensor(dtype="float64", shape=(None, self.size)), y.type()
        total = self._log(pm.logp, at, rows).sum(axis=1)
        outputs = with_gradient([total], [at]) or [
            total,
            central_differences(lambda *x: self._log(pm.logp, *x).sum(axis=1), at, rows),
        ]
        return rebuild(outputs, {at: parameters, rows: y})

    @lru_cache(maxsize=32)  # noqa: B019 (families are few and small)
    def graph(self, kind: str) -> Graph:
        parameters, y = pt.dmatrix(), pt.dmatrix()
        if kind == "score":
            return Graph([parameters, y], self.score(parameters, y))
        return Graph([parameters, y], [pt.exp(self._log(getattr(pm, kind), parameters, y))])

    @cached_property
    def discrete(self) -> bool:
        return not self.at(pt.dmatrix()).dtype.startswith("float")


@dataclass(frozen=True)
class _Member(SmoothDistribution):
    family: _Family
    parameters: Array
    span: tuple[float, float]

    def _evaluate(self, kind: str, points: Array) -> Array:
        spread = np.broadcast_to(points, (len(self.parameters), points.shape[-1]))
        return self.family.graph(kind).bind({})(self.parameters, spread)[0]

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


@dataclass(frozen=True, kw_only=True, eq=False)
class _RunningEstimate(Recursion[_Member]):
    """The state holds the parameters or, with an estimator, the running means that give them."""

    family: _Family
    statistics: Callable[..., Any] | None
    estimator: Callable[..., Any] | None
    learning_rate: Callable[..., Any]
    start: Array
    width: int
    preconditioner: Array
    span: tuple[float, float] = outside_graphs()

    def init(self, paths: int, rng: np.random.Generator) -> State:
        return (np.tile(self.start, (paths, 1)),)

    def rate(self, i: TensorVariable) -> TensorVariable:
        return self.learning_rate(i)

    def _parameters(self, state: TensorVariable) -> TensorVariable:
        if self.estimator is None:
            return state
        return _stacked(self.estimator(*(state[:, j] for j in range(self.width))))

    def simulate(self, state: State, time: TensorVariable, size: Any, rng: Any) -> TensorVariable:
        rows = change_dist_size(self.family.at(self._parameters(state[0])), size)
        return rebuild([rows], {}, inline)[0].astype("float64")

    def absorb(self, state: State, rows: TensorVariable, run: Run) -> State:
        [now] = state
        if self.statistics is not None:
            return (now + run.noise(_stacked(self.statistics(rows)) - now[:, None]),)
        score = self.family.score(now, rows)[1] @ self.preconditioner
        return (now + run.spread * score / pt.sqrt(rows.shape[1]),)

    @cached_property
    def _read(self) -> Graph:
        state = pt.dmatrix()
        return Graph([state], [self._parameters(state)])

    def population(self, state: State) -> _Member:
        return _Member(self.family, self._read.bind({})(state[0])[0], self.span)


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def _stacked(values: Any) -> TensorVariable:
    return pt.stack(_listed(values), axis=-1).astype("float64")


def _one_over(i: Any) -> Any:
    return 1 / i


@dataclass(frozen=True, eq=False)
class PlugIn(Engine):
    """Each row comes from a parametric family, at the current estimate of its parameters.

    Give ``statistics`` and ``estimator`` to refit after each row, or ``start`` to step along each
    row's score (Holmes and Walker 2023; Fong and Yiu 2024, arXiv:2410.17692). All the functions
    are called with symbolic arguments.

    Parameters
    ----------
    family : callable
        From the parameters, one per argument, to a PyMC distribution made by ``.dist``.
    statistics : callable, optional
        From rows to the statistic, or list of them, whose running means the estimator needs.
    estimator : callable, optional
        From those means to the parameters. The family's own means of the statistics must then
        equal the running ones, as with maximum likelihood in an exponential family, or the method
        of moments.
    start : sequence of float, optional
        A first guess at the parameters, from which their maximum likelihood estimate is found.
        Every real value should be valid: pass the logarithm of a scale.
    learning_rate : callable, optional
        From the row number ``i`` to the size of its score step. The default is ``1 / i``.
    precondition : bool
        Whether to divide each score by the Fisher information at the estimate. Without that, the
        learning rate sets the posterior's scale.

    Examples
    --------
    >>> refit = PlugIn(pm.Poisson.dist, statistics=lambda y: y, estimator=lambda mean: mean)
    >>> step = PlugIn(lambda mu, s: pm.Normal.dist(mu, pm.math.exp(s)), start=[0, 0])
    """

    family: Callable[..., Any]
    statistics: Callable[..., Any] | None = None
    estimator: Callable[..., Any] | None = None
    start: Sequence[float] | None = None
    learning_rate: Callable[..., Any] | None = None
    precondition: bool = True

    def __post_init__(self) -> None:
        given = [x is not None for x in (self.statistics, self.estimator, self.start)]
        if given != [False, False, True] and (given != [True, True, False] or self.learning_rate):
            raise ValueError(
                "PlugIn needs either `statistics` and `estimator`, to refit, or `start` and "
                "perhaps `learning_rate`, to step along the score."
            )

    def fit(self, data: Data) -> Fitted:
        y, rate = data.y, self.learning_rate or _one_over
        if self.statistics is not None and self.estimator is not None:
            means = _stacked(self.statistics(pt.as_tensor(y))).mean(axis=0)
            [start] = Graph([], [means]).bind({})()
            family = _Family(self.family, len(_listed(self.estimator(*pt.as_tensor(start)))))
            preconditioner = np.empty((0, 0))
        else:
            guess = numbers("start", self.start).ravel()
            family = _Family(self.family, len(guess))
            start, inverse_information = _maximum_likelihood(family, y, guess)
            preconditioner = inverse_information if self.precondition else np.eye(len(start))
        times = pt.dvector()
        rates = Graph([times], [pt.as_tensor(rate(times))]).bind({})
        fitted = _RunningEstimate(
            **schedule(data, lambda at: rates(at)[0]),
            family=family,
            statistics=self.statistics,
            estimator=self.estimator,
            learning_rate=rate,
            start=start,
            width=len(start),
            preconditioner=preconditioner,
            span=(y.min(), y.max()),
        )
        member = fitted.population((start[None],))
        if (
            not np.isfinite(member.density(y)).all()
            or (family.discrete and (y % 1).any())
            or not member.cdf(y).all()
        ):
            raise ValueError("Some values of `y` are impossible under `family` at its estimate.")
        return fitted


def _maximum_likelihood(family: _Family, y: Array, start: Array) -> tuple[Array, Array]:
    """The estimate, and the inverse of the family's Fisher information per row there."""
    score = family.graph("score").bind({})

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
            values, weights = _Member(family, start[None], (y.min(), y.max())).atoms()
            return start, np.linalg.inv(information(start, values[0], weights[0]))
    raise ValueError(
        "No maximum likelihood estimate was found from `start`. Check that `y` is possible under "
        "`family` there, and that every real value of its parameters is valid."
    )
