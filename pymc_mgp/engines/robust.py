"""The default engine: the model's own uncertainty, except where the rows contradict it."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.engine import Engine, Fitted
from pymc_mgp.core.record import Spread
from pymc_mgp.core.units import Units
from pymc_mgp.engines.parametric import Parametric
from pymc_mgp.engines.routes import Route, choose_route, whole_or_in_blocks
from pymc_mgp.model.density import Density
from pymc_mgp.model.influence import Influence, measure_influence
from pymc_mgp.model.information import Information
from pymc_mgp.model.reader import ModelData
from pymc_mgp.model.units import PerRow, read_units, refuse_bagging, require_rows

# The data count for half when they are this many standard errors from the model.
_EVEN_ODDS = 1.5
# Narrowing is the riskier move: it counts for half with this many rows per parameter.
_ROWS_TO_NARROW = 50


@dataclass(frozen=True, eq=False)
class Robust(Engine):
    """The model's steps, rescaled to the observed rows' scores as far as the evidence asks.

    The limit has the sandwich covariance (White 1982) in directions where the rows contradict the
    model, and the model's own in the others. That repairs an interval's width, never its centre.
    Where rows are not exchangeable or cannot be simulated, this is :class:`Parametric`.

    Parameters
    ----------
    clusters : array-like, str or dict, optional
        One label per row. Clusters are independent; rows within one need not be.
    weights : array-like, str or dict, optional
        One sampling weight per row. Rescaling them all changes nothing.

    Notes
    -----
    Either argument may name a ``pm.Data``, or be a dict with an entry for each observed variable.
    With either, the sandwich covariance is used in full.
    """

    clusters: PerRow = None
    weights: PerRow = None

    fits: ClassVar = ("model",)

    def fit(self, data: ModelData) -> Fitted:
        refuse_bagging(data, self)
        designed = self.clusters is not None or self.weights is not None
        if not designed and data.roles.latent:
            return Parametric().fit(data)
        density = Density(data)
        density.check_initial_point()
        if designed:
            require_rows(density, "`clusters` or `weights`")
        units = read_units(density, self.clusters, self.weights)
        if units.weights is not None:
            density = Density(data, units.weights)

        route = choose_route(density) if designed else whole_or_in_blocks(density)
        if not isinstance(route, Route):
            return route
        fitted, start, information = route
        if not designed and information is None:
            return fitted
        root = start.peak.root
        if information is None or units.clustered:
            influence = measure_influence(density, start.peak, units.clusters)
        else:
            influence = information.influence
        if information is None or designed:
            spread, (ratios, directions) = Spread.SANDWICH, _sandwich(influence, units)
        else:
            spread, (ratios, directions) = Spread.BLEND, _blend(influence, information, root)
        stretch = root @ (directions * np.sqrt(ratios)) @ directions.T @ np.linalg.inv(root)
        record = route.measured(density, (directions * ratios) @ directions.T, influence)
        record = replace(
            record,
            weighted=units.weights is not None,
            spread=spread,
            caveats=units.caveats(2 * len(root)),
        )
        return fitted.stretched(stretch, record)


def _blend(influence: Influence, information: Information, root: Array) -> tuple[Array, Array]:
    """Variance ratios between 1 and the sandwich's, along its principal directions."""
    rows, size = influence.scores.shape
    ratios, directions = np.linalg.eigh(influence.sandwich(power=1))
    ratios = np.maximum(ratios, 1e-12)
    noise = 2 * np.square(influence.leverage).sum() / size

    def trust(gap: Array, variance: Array | float) -> Array:
        return gap**4 / (gap**4 + _EVEN_ODDS**4 * variance**2 + 1e-300)

    widened = ratios ** trust(np.log(ratios), noise)
    # A direction that few rows or events inform has small scores by luck, so ask the model.
    expected, variance = information.squared_scores(root @ directions)
    noise = np.maximum(noise, variance / np.clip(expected, 1e-6, 1) ** 2)
    informative = np.minimum(rows / size, 3 / noise)
    gap = np.minimum(1 - ratios, expected)
    belief = trust(gap, noise) * informative / (informative + _ROWS_TO_NARROW)
    return np.where(ratios > 1, widened, np.maximum(ratios**belief, 1 - belief)), directions


def _sandwich(influence: Influence, units: Units) -> tuple[Array, Array]:
    """The sandwich with the leverage correction of Bell and McCaffrey (2002)."""
    ratios, directions = np.linalg.eigh(influence.sandwich(power=0.5))
    # Student's t quantile over the normal's, to first order: the sandwich is itself an estimate.
    return np.maximum(ratios, 0) * (1 + 1.3 / (units.count - 1)) ** 2, directions
