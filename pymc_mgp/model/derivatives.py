"""Gradients of log densities, as graphs."""

from collections.abc import Callable, Sequence

import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.traversal import applys_between
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.op import Scan
from pytensor.tensor import TensorVariable

from pymc_mgp.core.rewriting import tidied

_RELATIVE_STEP = 1e-6


def _loops(outputs: Sequence[TensorVariable]) -> bool:
    ops = [getattr(node.op, "scalar_op", node.op) for node in applys_between([], outputs)]
    return any(isinstance(op, ScalarLoop | Scan) for op in ops)


def with_gradient(
    outputs: list[TensorVariable], wrt: list[TensorVariable]
) -> list[TensorVariable] | None:
    """Append the gradients of the first output's sum, if they exist and can be batched.

    Derivatives of a scan, or of an incomplete gamma or beta function, would be computed one
    element at a time; finite differences are many times quicker.
    """
    if _loops(outputs):
        return None
    try:
        gradients = pt.grad(outputs[0].sum(), wrt, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError):
        return None
    return None if _loops(gradients) else tidied([*outputs, *gradients])


def central_differences(
    function: Callable[..., TensorVariable], points: TensorVariable, *per_path: TensorVariable
) -> TensorVariable:
    """Gradient of ``function(points, *per_path)``, which gives one number per path."""
    size = points.type.shape[1]
    steps = _RELATIVE_STEP * (1 + abs(points))
    moves = pt.concatenate([pt.eye(size), -pt.eye(size)])
    moved = (points[:, None, :] + moves * steps[:, None, :]).reshape((-1, size))
    values = function(moved, *(pt.repeat(x, 2 * size, axis=0) for x in per_path))
    values = values.reshape((-1, 2, size))
    return (values[:, 0] - values[:, 1]) / (2 * steps)
