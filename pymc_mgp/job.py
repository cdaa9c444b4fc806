"""One fit of one engine to one model: what both entry points for models draw from."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.engine import Engine
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.core.loop import Loop, Progress, seeded_blocks
from pymc_mgp.core.numerics import numerics
from pymc_mgp.core.plan import Plan
from pymc_mgp.core.record import Source
from pymc_mgp.core.rewriting import untraced
from pymc_mgp.engines.robust import Robust
from pymc_mgp.model.completion import Predictive
from pymc_mgp.model.density import Density
from pymc_mgp.model.reader import ModelData


class Job:
    """Fits, judges and warns when built, so that all that can fail does so before any draw."""

    def __init__(
        self,
        data: ModelData,
        engine: Engine | None,
        horizon: int | None,
        keep_paths: bool | int = False,
    ) -> None:
        engine = Robust() if engine is None else engine
        if not isinstance(engine, Engine):
            raise TypeError(f"`engine` must be an engine such as mgp.Parametric(), got {engine!r}.")
        with numerics(), untraced():
            self.plan = Plan.of(horizon, keep_paths, Density(data).rows if keep_paths else 0)
            self.data = data = replace(data, plan=self.plan)
            self._functional = None
            if "model" not in engine.fits:
                from pymc_mgp.functionals.model_fit import PopulationFit

                self._functional = PopulationFit(Density(data), engine)
            fitted = engine.fit(self._functional.data if self._functional else data)
            self._loop: Loop[Any] = Loop(fitted, self.plan, data.backend)
            if self._functional:
                self._functional(fitted.population(fitted.init(1, np.random.default_rng(0))))
        self._predictive = Predictive(data, data.initial)

        predictive = {rv.name: Source.PREDICTIVE for rv in data.graphs.predictive}
        record = replace(self._loop.record, overrides=predictive)
        self.statistics = record.statistics(data.graphs.full_layout.slots, horizon)
        record.warn(stacklevel=4)

    def draw(
        self,
        paths: int,
        rng: np.random.Generator,
        progress: Progress = lambda paths: None,
        out: Array | None = None,
    ) -> Array:
        """One chain of flat, unconstrained points, with shape ``(paths, readings, size)``."""
        layout = self.data.graphs.full_layout
        out = np.empty((paths, len(self.plan.readings), layout.size)) if out is None else out
        with numerics():
            for block, generator in seeded_blocks(paths, self._loop.block_size(paths), rng):
                populations = self._loop.block(block.stop - block.start, generator, progress)
                for reading, population in enumerate(populations):
                    fit = self._functional(population) if self._functional else population
                    points = fit.values
                    if (failed := ~np.isfinite(points)).any():
                        raise UnsupportedModelError(
                            layout.owner(failed.sum(axis=0).argmax()),
                            f"became infinite or NaN on {failed.any(axis=1).sum()} of "
                            f"{len(points)} paths. Give it a tighter prior, or use NUTS.",
                        )
                    out[block, reading] = self._predictive(points, generator)
        return out
