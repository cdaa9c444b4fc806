"""Small NumPy helpers shared by every layer."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

type Array = np.ndarray[Any, Any]

SMALL_MATRIX = 12
"""Up to this size, a loop over a matrix's entries beats a LAPACK call for each of a stack."""


def chunks(total: int, size: int) -> Iterator[slice]:
    """Cover ``range(total)`` with slices of at most ``size`` items."""
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def finite_or_minus_infinity(values: Array) -> Array:
    return np.where(np.isfinite(values), values, -np.inf)


def log_sum_exp(values: Array, axis: int = 0) -> Array:
    # scipy.special has this too, but importing it costs a fifth of a small fit.
    top = np.nan_to_num(values.max(axis=axis, keepdims=True), neginf=0.0)
    return np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis)


def normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(weights: Array) -> float:
    """Kish's effective number of points."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def weighted_moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """Mean and covariance of the rows of ``points``, for weights that sum to 1."""
    mean = weights @ points
    centred = points - mean
    return mean, (centred.T * weights) @ centred


def weighted_quantiles(points: Array, weights: Array, levels: list[float]) -> Array:
    """Quantiles of each column, with shape ``(levels, columns)``."""
    return np.quantile(points, levels, axis=0, weights=weights, method="inverted_cdf")


def symmetric(matrix: Array) -> Array:
    return (matrix + matrix.mT) / 2


def map_eigenvalues(matrix: Array, function: Callable[[Array], Array]) -> Array:
    """Apply a function to a symmetric matrix, or to each of a stack of them."""
    values, vectors = np.linalg.eigh(symmetric(matrix))
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def cholesky_or_nan(matrices: Array) -> Array:
    """Lower Cholesky factors of a stack, with NaN where a matrix is not positive definite."""
    size = matrices.shape[-1]
    if size <= SMALL_MATRIX:
        factor = np.zeros_like(matrices)
        for j in range(size):
            known = np.einsum("...ik,...k->...i", factor[..., j:, :j], factor[..., j, :j])
            column = matrices[..., j:, j] - known
            factor[..., j:, j] = column / np.sqrt(column[..., :1])
        return factor
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.stack([cholesky_or_nan(matrix) for matrix in matrices])


def solve_lower(matrices: Array, right: Array) -> Array:
    """Forward substitution for broadcast stacks of small matrices, ``(k, k)`` and ``(k, q)``."""
    size = matrices.shape[-1]
    batch = np.broadcast_shapes(matrices.shape[:-2], right.shape[:-2])
    solution = np.empty((size, *batch, right.shape[-1]))
    for row in range(size):
        rest = right[..., row, :]
        for column in range(row):
            rest = rest - matrices[..., row, column, None] * solution[column]
        np.divide(rest, matrices[..., row, row, None], out=solution[row])
    return np.moveaxis(solution, 0, -2)


def systematic_sample(weights: Array, size: int) -> Array:
    """Indices that appear in proportion to their weights, as evenly as possible."""
    return np.searchsorted(np.cumsum(weights / weights.sum()), (np.arange(size) + 0.5) / size)
