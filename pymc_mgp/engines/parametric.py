"""The engine that believes the model."""

from dataclasses import dataclass
from typing import ClassVar

from pymc_mgp.core.engine import Engine, Fitted
from pymc_mgp.engines.routes import Route, by_particles, no_horizon, whole_or_in_blocks
from pymc_mgp.model.density import Density
from pymc_mgp.model.reader import ModelData
from pymc_mgp.model.units import require_rows


@dataclass(frozen=True)
class Parametric(Engine):
    """Future rows come from the model itself. The posterior agrees with NUTS's.

    Each path simulates a row at its current parameters and steps along that row's score (Fong and
    Yiu 2024, arXiv:2410.17692). Group effects, discrete parameters, and posteriors that those steps
    measurably miss are handled by importance sampling instead; :func:`provenance` says which.
    """

    fits: ClassVar = ("model",)

    def fit(self, data: ModelData) -> Fitted:
        density = Density(data)
        density.check_initial_point()
        if data.copies is not None:
            require_rows(density, "Bagged")
            density = Density(data, data.copies.astype(float))
        if data.roles.latent:
            if data.plan.steps:
                raise no_horizon(data.roles.latent[0], "is a group effect or other latent value")
            return by_particles(density)
        route = whole_or_in_blocks(density)
        return route.unchanged(density) if isinstance(route, Route) else route
