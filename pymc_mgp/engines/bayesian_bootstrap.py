"""The Pólya urn: each future row is a copy of an earlier one."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_mgp.core.engine import Engine, Fitted, Parameters, State, WeightedRows
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.core.record import Record, Source, Spread
from pymc_mgp.functionals.model_fit import ModelFit
from pymc_mgp.model.density import Density
from pymc_mgp.model.influence import Influence, measure_influence
from pymc_mgp.model.mode import Peak, find_peaks
from pymc_mgp.model.reader import ModelData
from pymc_mgp.model.units import PerRow, Units, read_units, require_rows

_NUMBERS_PER_BLOCK = 4_000_000
# Reweighting misses the uncertainty that the prior alone bounds, and that equal rows hide.
_LARGEST_PRIOR_SHARE = 0.25


@dataclass(frozen=True, kw_only=True, eq=False)
class Urn(Fitted[Parameters]):
    """The state counts the copies of each unit."""

    units: Units
    functional: ModelFit
    numbers_per_path: int

    limit_stages: ClassVar[int] = 1

    @property
    def block_size(self) -> int:
        return int(np.clip(_NUMBERS_PER_BLOCK // self.numbers_per_path, 1, 1000))

    def init(self, paths: int, rng: np.random.Generator) -> State:
        return (np.ones((paths, self.observed)),)

    def draw(self, state: State, i: TensorVariable, rng: Any) -> TensorVariable:
        [counts] = state
        ball = (i - 1) * rng().uniform(size=(counts.shape[0], 1))[1]
        below = pt.cumsum(counts, axis=1)
        return (below > ball) & (below - counts <= ball)

    def update(self, state: State, row: TensorVariable, i: TensorVariable) -> State:
        return (state[0] + row,)

    def limit(self, state: State, stage: TensorVariable, rng: Any) -> State:
        # The proportions tend to a flat Dirichlet, which is normalised exponentials.
        return (rng().exponential(size=tuple(state[0].shape))[1],)

    def population(self, state: State) -> Parameters:
        weights = self.units.spread_over_rows(state[0])
        return self.functional(WeightedRows(weights / weights.sum(axis=1, keepdims=True)))


@dataclass(frozen=True, kw_only=True, eq=False)
class BayesianBootstrap(Engine):
    """Future rows are copies of earlier ones, and the model is refitted to each path.

    The model serves only as a loss, so the intervals do not rely on it being right. They need many
    rows per parameter. See Rubin (1981), and Fong, Lyddon and Holmes (2019, arXiv:1902.03175).

    Parameters
    ----------
    clusters, weights : array-like, str or dict, optional
        As for :class:`Robust`. With ``clusters``, ``horizon`` counts future clusters.
    """

    clusters: PerRow = None
    weights: PerRow = None

    def fit(self, data: ModelData, horizon: int | None = None) -> Fitted:
        density = Density(data)
        density.check_initial_point()
        require_rows(density, "the Bayesian bootstrap")
        units = read_units(density, self.clusters, self.weights)
        weights = np.ones(density.rows) if units.weights is None else units.weights
        density = Density(data, weights)
        [peak, *_], size = find_peaks(density), density.layout.size
        _refuse_uninformed(density, peak, measure_influence(density, peak))
        record = Record(
            Source.RESAMPLING if horizon else Source.LIMIT,
            Spread.BOOTSTRAP,
            simulated_rows=horizon or 0,
            simulated_share=horizon / (units.count + horizon) if horizon else 0.0,
            caveats=units.caveats(size, rows_per_parameter=10),
        )
        return Urn(
            observed=units.count,
            record=record,
            units=units,
            functional=ModelFit(density, peak, total=weights.sum()),
            numbers_per_path=density.rows + size**2,
        )


def _refuse_uninformed(density: Density, peak: Peak, influence: Influence) -> None:
    scores = influence.scores
    variances, directions = np.linalg.eigh(scores.T @ scores)
    prior_shares = np.einsum("ij,ik,kj->j", directions, influence.prior, directions)
    along = np.abs(scores @ directions)
    # One row alone fits its own parameter exactly, under any weights.
    alone = (variances < 1e-3) & (influence.leverage.max() > 0.5) | (along.max(axis=0) < 1e-6)
    uninformed = alone | (
        prior_shares > _LARGEST_PRIOR_SHARE / (1 - _LARGEST_PRIOR_SHARE) * variances
    )
    if uninformed.any():
        direction = peak.root @ directions[:, uninformed.argmax()]
        raise UnsupportedModelError(
            density.layout.owner(peak.farthest_coordinate(direction)),
            "is held in place by its prior, or by rows that are all alike, so reweighting the "
            "rows would give it far too little spread. Use Robust().",
        )
