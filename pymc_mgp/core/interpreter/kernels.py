"""The NumPy function that stands for one graph node."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import singledispatch
from typing import Any

import numpy as np
from pytensor.graph import Apply, Op
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import ProdWithoutZeros, Sum
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from pymc_mgp.core.arrays import Array

type Kernel = Callable[..., Any]

_SHORT_AXIS = 32
_USERS_CODE = threading.RLock()


@singledispatch
def kernel(op: Op, node: Apply) -> Kernel:
    """Return a function of the node's inputs that gives its output, or a list of several."""
    return own_kernel(node)


def own_kernel(node: Apply) -> Kernel:
    """Wrap the Op's own Python implementation."""
    node.op.prepare_node(node, None, None, "py")
    # A user's function, such as an ODE solver, need not be safe to call from two threads.
    known = type(node.op).__module__.startswith(("pytensor.tensor", "pytensor.raise_op"))
    turn = nullcontext() if known else _USERS_CODE

    def perform(*inputs: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        with turn:
            node.op.perform(node, inputs, storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return perform


@kernel.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply) -> Kernel:
    order = (*op.shuffle, *op.drop)
    index = (*(None if axis == "x" else slice(None) for axis in op.new_order), *[0] * len(op.drop))
    return lambda x: np.asarray(x).transpose(order)[(*index, ...)]


@kernel.register(Sum)
def _sum(op: Sum, node: Apply) -> Kernel:
    dtype, ndim = node.outputs[0].dtype, node.inputs[0].ndim
    axes = tuple(range(ndim)) if op.axis is None else op.axis
    kept = [axis for axis in range(ndim) if axis not in axes]

    def total(x: Array) -> Array:
        # NumPy's reduction is slow when its inner loop is short; einsum's is not.
        if ndim > 1 and x.dtype == dtype and x.shape[-1] <= _SHORT_AXIS:
            return np.einsum(x, list(range(ndim)), kept)
        return np.add.reduce(x, axis=axes, dtype=dtype)

    return total


@kernel.register(ProdWithoutZeros)
def _product_without_zeros(op: ProdWithoutZeros, node: Apply) -> Kernel:
    return lambda x: np.where(x == 0, 1, x).prod(axis=op.axis) * x.any(axis=op.axis)


def _indexed_axis(op: Op, index: list[Any]) -> int | None:
    """The axis that a lone integer array indexes, if every other axis is taken whole."""
    axes = [axis for axis, entry in enumerate(op.idx_list) if entry != slice(None)]
    lone = len(axes) == 1 and isinstance(op.idx_list[axes[0]], int) and index[0].dtype != "bool"
    return axes[0] if lone else None


@kernel.register(AdvancedSubtensor)
def _gather(op: AdvancedSubtensor, node: Apply) -> Kernel:
    axis = _indexed_axis(op, node.inputs[1:])
    return own_kernel(node) if axis is None else lambda x, index: np.take(x, index, axis=axis)


@kernel.register(AdvancedIncSubtensor)
def _scatter(op: AdvancedIncSubtensor, node: Apply) -> Kernel:
    if op.set_instead_of_inc or node.outputs[0].dtype != "float64":
        return own_kernel(node)
    reader = AdvancedSubtensor(op.idx_list)
    locate = kernel(reader, reader.make_node(node.inputs[0], *node.inputs[2:]))

    def add_at(x: Array, y: Array, *index: Array) -> Array:
        places = locate(np.arange(x.size).reshape(x.shape), *index)
        added = np.bincount(places.ravel(), np.broadcast_to(y, places.shape).ravel(), x.size)
        return x + added.reshape(x.shape)

    return add_at
