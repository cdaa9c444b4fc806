"""Light, single-pass graph edits."""

from collections.abc import Callable, Mapping, Sequence

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Variable, rewrite_graph, vectorize_graph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.shape import Shape, Shape_i

type Rule = Callable[[Apply, list[Variable]], Sequence[Variable] | None]
"""Given a node and its new inputs, return its new outputs, or None to keep its Op."""


def rebuild(
    outputs: Sequence[Variable], replace: Mapping[Variable, Variable], rule: Rule | None = None
) -> list[Variable]:
    """Copy a graph with some variables replaced, by ones of another type if need be."""
    new = dict(replace)
    for node in toposort(outputs, blockers=replace):
        inputs = [new.get(x, x) for x in node.inputs]
        results = rule(node, inputs) if rule else None
        if results is None:
            if all(a is b for a, b in zip(inputs, node.inputs)):
                continue
            results = node.op.make_node(*inputs).outputs
        for old, result in zip(node.outputs, results):
            new.setdefault(old, result)
    return [new.get(x, x) for x in outputs]


def expand(node: Apply, inputs: list[Variable], rule: Rule | None = None) -> list[Variable]:
    """The inner graph of an ``OpFromGraph`` node, applied to ``inputs``."""
    inner = node.op.fgraph.unfreeze()
    return rebuild(inner.outputs, dict(zip(inner.inputs, inputs)), rule)


def inline(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Open every ``OpFromGraph``, so that its contents can be batched."""
    return expand(node, inputs, inline) if isinstance(node.op, OpFromGraph) else None


def in_double_precision(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Keep float64 inputs from being rounded to the float32 that the node was built for."""
    op = node.op
    if isinstance(op, Elemwise) and op.scalar_op == ps.convert_to_float32:
        return [pt.cast(inputs[0], "float64")]
    widened = [
        getattr(a, "dtype", "") != getattr(b, "dtype", "") for a, b in zip(inputs, node.inputs)
    ]
    if not any(widened):
        return None
    if isinstance(op, CAReduce) and op.dtype == "float32":
        return [op.clone(dtype="float64", acc_dtype="float64")(*inputs)]
    if isinstance(op, MakeVector):
        return [pt.stack(inputs)]
    if isinstance(op, HasInnerGraph):
        narrowed = [
            pt.cast(new, old.dtype) if wide else new
            for new, old, wide in zip(inputs, node.inputs, widened)
        ]
        return op.make_node(*narrowed).outputs
    return None


def _over_batch(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
    added = [getattr(a, "ndim", 0) - getattr(b, "ndim", 0) for a, b in zip(inputs, node.inputs)]
    if not any(added):
        return None
    # PyTensor would give each path a shape of its own, and then loop wherever one is used.
    if isinstance(node.op, Shape):
        return [pt.as_tensor(tuple(inputs[0].shape)[added[0] :], dtype="int64", ndim=1)]
    if isinstance(node.op, Shape_i):
        return [inputs[0].shape[added[0] + node.op.i]]
    symbols = [x.type() if extra else x for x, extra in zip(node.inputs, added)]
    alone = node.clone_with_new_inputs(symbols)
    return vectorize_graph(alone.outputs, dict(zip(symbols, inputs)))


def batched(outputs: Sequence[Variable], replace: Mapping[Variable, Variable]) -> list[Variable]:
    """Give a leading path axis to all that depends on the replaced variables."""
    return rebuild(rebuild(outputs, {}, inline), replace, _over_batch)


def tidied(outputs: Sequence[Variable]) -> list[Variable]:
    """Canonicalise a gradient. This also keeps a branch that is not taken from leaking NaN."""
    return rewrite_graph(rebuild(outputs, {}, inline), clone=True)
