"""From draws of the inferred parameters to every variable that a result holds."""

from collections.abc import Sequence
from math import prod

import numpy as np
import pytensor.tensor as pt

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.backends import Graph
from pymc_mgp.core.chunked import Chunked
from pymc_mgp.core.output import check_result_size
from pymc_mgp.model.graphs import ModelGraphs
from pymc_mgp.model.picking import Picker, runnable, unravelled
from pymc_mgp.model.reader import ModelData


def _predictive_graph(graphs: ModelGraphs) -> Graph:
    points, outputs = graphs.points(), []
    for rv in graphs.predictive:
        transform, shape = graphs.transforms[rv.name], graphs.full_layout.slots[rv.name].shape
        batch = shape[: rv.ndim - rv.owner.op.ndim_supp]
        rows = pt.broadcast_to(pt.arange(prod(batch)), (points.shape[0], prod(batch)))
        index = unravelled(rows, batch) + (None,) * (rv.ndim - len(batch))
        simulated = Picker(graphs.unpacked(points), rows)(graphs.distribution(rv), index)
        [simulated] = runnable(
            [simulated.reshape((points.shape[0], *batch, *tuple(simulated.shape)[2:]))]
        )
        draw = pt.tensor(dtype=simulated.dtype, shape=(None,) * rv.ndim)
        free = graphs.restate([transform.forward(draw, *rv.owner.inputs) if transform else draw])
        [values] = graphs.over(points, free, {draw: simulated})
        outputs.append(values.reshape((points.shape[0], prod(shape))))
    return Graph([points], outputs)


class Predictive:
    """Appends draws of the predictive variables, such as missing responses, to each point."""

    def __init__(self, data: ModelData, example: Array) -> None:
        graphs, self._simulate = data.graphs, None
        if graphs.predictive:
            if "predictive" not in graphs.cache:
                graphs.cache["predictive"] = _predictive_graph(graphs)
            self._simulate = Chunked(graphs.cache["predictive"], data.values, [example[None]])

    def __call__(self, points: Array, rng: np.random.Generator) -> Array:
        return np.hstack([points, *self._simulate(points, rng=rng)]) if self._simulate else points


class Recorder:
    """Computes named free variables and Deterministics, on their own scales, from full points."""

    def __init__(self, data: ModelData, names: Sequence[str]) -> None:
        graphs = data.graphs
        unknown = [name for name in names if name not in graphs.variables]
        if unknown or not names:
            raise ValueError(
                f"`var_names` must be among the model's free variables and Deterministics, "
                f"{list(graphs.variables)}; got {unknown}."
            )
        self._variables = variables = [graphs.variables[name] for name in names]
        graph = graphs.graph(("record", *names), lambda: graphs.restate(variables), full=True)
        example = np.pad(data.initial, (0, graphs.full_layout.size - len(data.initial)))[None]
        self._evaluate = Chunked(graph, data.values, [example])
        values = self._evaluate(example, rng=np.random.default_rng(0))
        self._nbytes = {
            name: max(x.nbytes, example.nbytes // len(names)) for name, x in zip(names, values)
        }

    def check_size(self, draws: int) -> None:
        check_result_size({name: draws * each for name, each in self._nbytes.items()})

    def __call__(self, points: Array, rng: np.random.Generator) -> dict[str, Array]:
        values = self._evaluate(points, rng=rng)
        return {x.name: v.astype(x.dtype, copy=False) for x, v in zip(self._variables, values)}
