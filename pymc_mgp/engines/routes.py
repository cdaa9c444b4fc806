"""Choose, by measurement, how to reach a model's posterior."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.engine import Fitted
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.core.plan import Plan
from pymc_mgp.core.record import Record, Source
from pymc_mgp.engines.particles import particles
from pymc_mgp.engines.pilot import calibrated, verified
from pymc_mgp.engines.score_steps import AroundMean, GaussianLimit, score_steps
from pymc_mgp.model.density import Density
from pymc_mgp.model.importance import Component
from pymc_mgp.model.influence import Influence
from pymc_mgp.model.information import CannotSimulateError, Information, measure_information
from pymc_mgp.model.other_modes import SeveralModesError
from pymc_mgp.model.start import GAUSSIAN, Start, draw_pool, find_start
from pymc_mgp.model.yardstick import measure_yardstick


class Route(NamedTuple):
    fitted: AroundMean
    start: Start
    information: Information | None
    """None if the rows cannot be simulated."""

    def measured(self, density: Density, covariance: Array, influence: Influence) -> Record:
        """The record, given the engine's covariance where the curvature is the identity."""
        # Simulated rows say how much the scores of single rows vary, but not those of clusters.
        own = self.information and self.information.influence is influence
        peak, information = self.start.peak, self.information if own else None
        yardstick = measure_yardstick(
            density, peak, influence, self.start.mean, covariance, information
        )
        return replace(self.fitted.record, yardstick=yardstick)

    def unchanged(self, density: Density) -> AroundMean:
        """The model's own posterior, held against the rows if they can be compared with it."""
        if self.information is None or density.data.copies is not None:
            return self.fitted
        record = self.measured(density, np.eye(density.layout.size), self.information.influence)
        return replace(self.fitted, record=record)


def no_horizon(variable: str, problem: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        variable,
        f"{problem}, so no rows can be simulated for `horizon` or `keep_paths`. Leave them out.",
    )


def _without_rows(density: Density, start: Start) -> AroundMean:
    pool = start.pool
    if pool is None and start.misfit > GAUSSIAN:
        pool = draw_pool(density, [Component(start.mean, start.root)])
    if pool is not None and pool.reliable:
        return particles(density, start, pool)
    record = Record(Source.LIMIT, pareto_k=start.pareto_k)
    return GaussianLimit(observed=density.rows, record=record, mean=start.mean, readout=start.root)


def by_particles(density: Density, require_blocks: bool = False) -> Fitted:
    # Most models never come here, and the import is a measurable part of their time.
    from pymc_mgp.engines.nested_particles import nested_particles

    return nested_particles(density, require_blocks)


def whole_or_in_blocks(density: Density) -> Route | Fitted:
    """Many parameters with few rows each defeat joint weights, but can be corrected one by one."""
    try:
        route = choose_route(density)
    except SeveralModesError:
        raise
    except UnsupportedModelError:
        if fitted := _in_blocks(density, require_blocks=False):
            return fitted
        raise
    return (route.start.doubtful and _in_blocks(density, require_blocks=True)) or route


def _in_blocks(density: Density, require_blocks: bool) -> Fitted | None:
    data, roles = density.data, density.data.roles.fallback
    if roles and roles.effects and not data.plan.steps and density.weights is None:
        with suppress(UnsupportedModelError):
            return by_particles(Density(replace(data, roles=roles)), require_blocks)
    return None


def choose_route(density: Density) -> Route:
    start, stepped = find_start(density), density.data.plan.steps > 0
    try:
        information = measure_information(density, start)
    except CannotSimulateError as error:
        if stepped:
            raise no_horizon(error.variable, error.problem) from error
        return Route(_without_rows(density, start), start, None)

    steps = score_steps(density, start, information, Plan())
    if stepped:
        planned = score_steps(density, start, information, density.data.plan)
        return Route(replace(planned, readout=calibrated(steps).readout), start, information)
    if start.pool is None:
        return Route(calibrated(steps), start, information)
    fitted = None if start.near_edge else verified(steps, density, start.pool)
    return Route(fitted or particles(density, start, start.pool), start, information)
