"""Light, single-pass graph edits."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Variable, vectorize_graph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorConstant
from pytensor.tensor.basic import Alloc, AllocEmpty, ARange, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i

type Rule = Callable[[Apply, list[Variable]], Sequence[Variable] | None]
"""Given a node and its new inputs, return its new outputs, or None to keep its Op."""


def untraced() -> Any:
    """A context in which PyTensor does not record a stack trace for each new variable."""
    return pytensor.config.change_flags(traceback__limit=0)


@contextmanager
def uncollected() -> Iterator[None]:
    """Building graphs sets off a full garbage collection, which is a fifth of a small fit."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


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
            # Where the types allow it, a copy saves inferring the outputs' shapes again.
            alike = all(a.type == b.type for a, b in zip(inputs, node.inputs))
            copy = Apply(node.op, inputs, [x.type() for x in node.outputs]) if alike else None
            results = (copy or node.op.make_node(*inputs)).outputs
        for old, result in zip(node.outputs, results):
            new.setdefault(old, result)
    return [new.get(x, x) for x in outputs]


def expand(node: Apply, inputs: list[Variable], rule: Rule | None = None) -> list[Variable]:
    """The inner graph of an ``OpFromGraph`` node, applied to ``inputs``."""
    inner = node.op.fgraph.unfreeze()
    return rebuild(inner.outputs, dict(zip(inner.inputs, inputs)), rule)


def inline(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Remove what could only be batched by a loop: inner graphs, renamings, per-path shapes."""
    op = node.op
    if isinstance(op, ViewOp):
        return inputs
    if isinstance(op, OpFromGraph):
        return expand(node, inputs, inline)
    if not isinstance(op, Blockwise):
        return None
    ndim = op.batch_ndim(node)
    if isinstance(op.core_op, OpFromGraph):
        inner = op.core_op.fgraph.unfreeze()
        return batched(inner.outputs, dict(zip(inner.inputs, inputs)))
    if isinstance(op.core_op, ARange | AllocEmpty | Alloc):
        values = inputs[: isinstance(op.core_op, Alloc)]
        if all(all(x.type.broadcastable) for x in inputs[len(values) :]):
            return None
        shapes = [pt.shape_padleft(x[(0,) * ndim], ndim) for x in inputs[len(values) :]]
        return op.make_node(*values, *shapes).outputs
    return None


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
    if not any(added) or isinstance(node.op, Elemwise):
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


def made_by(variable: Variable, scalar_op: Any) -> bool:
    """Whether the variable is the elementwise result of this kind of scalar Op."""
    op = variable.owner.op if variable.owner else None
    return isinstance(op, Elemwise) and isinstance(op.scalar_op, scalar_op)


def constant_value(variable: Variable) -> float | None:
    """The one value that fills the variable, if that is plain to see."""
    while made_by(variable, ps.Second | ps.Cast) or isinstance(
        variable.owner and variable.owner.op, DimShuffle
    ):
        variable = variable.owner.inputs[-1]
    return variable.unique_value if isinstance(variable, TensorConstant) else None
