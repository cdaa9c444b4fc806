"""One fit of one engine to one model: what both entry points draw from."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.backends import choose_backend
from pymc_mgp.core.engine import Engine
from pymc_mgp.core.errors import ReliabilityWarning, UnsupportedModelError
from pymc_mgp.core.loop import Loop, check_count
from pymc_mgp.core.record import Source
from pymc_mgp.core.rewriting import untraced
from pymc_mgp.engines.robust import Robust
from pymc_mgp.model.completion import Predictive
from pymc_mgp.model.reader import ModelData


class Job:
    """Fits, judges and warns when built, so that all that can fail does so before any draw."""

    def __init__(self, data: ModelData, engine: Engine | None, horizon: int | None) -> None:
        engine = Robust() if engine is None else engine
        if not isinstance(engine, Engine):
            raise TypeError(f"`engine` must be an engine such as mgp.Parametric(), got {engine!r}.")
        horizon = None if horizon is None else check_count("horizon", horizon)
        self.data = data

        # Trial points overflow as a matter of course; every result is checked instead.
        with np.errstate(all="ignore"), untraced():
            fitted = engine.fit(data, horizon)
            self._loop = Loop(fitted, horizon, choose_backend(data.backend, horizon or 0))
        self._predictive = Predictive(data, data.initial)

        predictive = {rv.name: Source.PREDICTIVE for rv in data.graphs.predictive}
        record = replace(fitted.record, overrides={**fitted.record.overrides, **predictive})
        self.statistics = record.statistics(data.graphs.full_layout.slots, horizon)
        if record.caveats:
            warnings.warn(" ".join(record.caveats), ReliabilityWarning, stacklevel=3)

    def draw(
        self,
        paths: int,
        rng: np.random.Generator,
        progress: Callable[[float], None] = lambda paths: None,
        out: Array | None = None,
    ) -> Array:
        """One chain of flat, unconstrained points, predictive variables included."""
        layout = self.data.graphs.full_layout
        out = np.empty((paths, layout.size)) if out is None else out
        for_loop, for_predictive = rng.spawn(2)
        filled = 0
        with np.errstate(all="ignore"):
            for population in self._loop.run(paths, for_loop, progress):
                points = population.values
                if not np.isfinite(points).all():
                    raise UnsupportedModelError(
                        layout.owner((~np.isfinite(points)).sum(axis=0).argmax()),
                        f"became infinite or NaN on {(~np.isfinite(points)).any(axis=1).sum()} of "
                        f"{len(points)} paths. Give it a tighter prior, or use NUTS.",
                    )
                out[filled : filled + len(points)] = self._predictive(points, for_predictive)
                filled += len(points)
        return out
