"""Cluster labels and sampling weights, as one value for each row of the model's likelihoods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.backends import Graph
from pymc_mgp.core.errors import UnsupportedModelError
from pymc_mgp.core.rewriting import rebuild
from pymc_mgp.model.density import Density

type PerRow = Any
"""An array-like, the name of a ``pm.Data``, or a dict of either by observed variable."""

FEWEST_CLUSTERS, ENOUGH_CLUSTERS = 10, 50


@dataclass(frozen=True)
class Units:
    """The independent units of a sample: its rows, or its clusters."""

    count: int
    clusters: Array | None
    """For each row, its cluster's number."""
    weights: Array | None
    """For each row, its sampling weight. The positive ones average 1."""

    def spread_over_rows(self, values: Array) -> Array:
        """Multiply each row's sampling weight by its unit's value, for a batch of values."""
        if self.clusters is not None:
            values = values[:, self.clusters]
        elif self.weights is not None:
            values = values[:, np.cumsum(self.weights > 0) - 1]
        return values if self.weights is None else values * self.weights

    def caveats(self, parameters: int, rows_per_parameter: int = 2) -> tuple[str, ...]:
        if self.clusters is not None and self.count < ENOUGH_CLUSTERS:
            return (
                f"There are only {self.count} clusters; with fewer than {ENOUGH_CLUSTERS}, "
                "intervals tend to be too narrow.",
            )
        if self.count < max(10, rows_per_parameter * parameters):
            return (
                f"{self.count} rows are too few to measure the spread of {parameters} parameters "
                "without relying on the model, so intervals may be too narrow.",
            )
        return ()


def _observed_mask(density: Density, name: str) -> Array | None:
    """Which of the user's rows remain in a variable that had missing values."""
    graphs, stem = density.graphs, name.removesuffix("_observed")
    if stem == name or stem not in graphs.variables:
        return None
    observed, missing = graphs.likelihoods[name], graphs.variables[f"{stem}_unobserved"]
    marks = {observed: pt.ones((), observed.dtype), missing: pt.zeros((), missing.dtype)}
    return Graph([], rebuild([graphs.variables[stem]], marks)).bind(density.data.values)()[0] > 0


def _aligned(values: Array, density: Density, name: str) -> Array | None:
    """Values for one likelihood's rows, from values for its leading axes."""
    for mask in (np.ones(density.row_shapes[name], dtype=bool), _observed_mask(density, name)):
        if mask is not None and values.ndim and values.shape == mask.shape[: values.ndim]:
            padded = values.reshape(values.shape + (1,) * (mask.ndim - values.ndim))
            return np.broadcast_to(padded, mask.shape)[mask]
    return None


def _per_row(
    argument: str, given: PerRow, density: Density, convert: Callable[..., Array]
) -> Array:
    def read(item: Any) -> Array:
        named = density.data.named
        item = item.name if isinstance(item, pt.TensorVariable) else item
        if isinstance(item, str) and item not in named:
            raise ValueError(f"`{argument}` names {item!r}, which is not a pm.Data of the model.")
        return convert(named[item] if isinstance(item, str) else item)

    shapes = density.row_shapes
    if isinstance(given, Mapping):
        stems = {name: name if name in given else name.removesuffix("_observed") for name in shapes}
        if set(given) != set(stems.values()):
            raise ValueError(f"`{argument}` must have exactly the keys {list(stems.values())}.")
        arrays = {name: read(given[stem]) for name, stem in stems.items()}
    else:
        whole = read(given)
        if whole.shape == (density.rows,):
            return whole
        arrays = dict.fromkeys(shapes, whole)
    parts = []
    for name, values in arrays.items():
        if (part := _aligned(values, density, name)) is None:
            raise ValueError(
                f"`{argument}` has shape {values.shape}, but {name!r} has {prod(shapes[name])} "
                "rows. Give one value per row, or a dict with an array for each observed variable."
            )
        parts.append(part)
    return np.concatenate(parts)


def _labels(given: Any) -> Array:
    labels = np.asarray(given, dtype=None if hasattr(given, "dtype") else object)
    if pd.isna(labels).any() or np.ma.is_masked(given):
        raise ValueError("`clusters` has missing labels. Every row must belong to a cluster.")
    return labels


def _weights(given: Any) -> Array:
    try:
        weights = np.asarray(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`weights` must be numbers: {error}") from error
    if not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
        raise ValueError("`weights` must be finite and not negative, and not all zero.")
    return weights


def require_rows(density: Density, purpose: str) -> None:
    """Refuse unless the likelihood is a sum over exchangeable rows, given few parameters."""
    graphs, latent = density.graphs, density.data.roles.latent
    if latent:
        raise UnsupportedModelError(
            latent[0],
            f"is a group effect or other latent value, so the rows are not exchangeable, as "
            f"{purpose} needs. Use Parametric(), or drop it and pass its groups as `clusters`.",
        )
    if graphs.potentials:
        raise UnsupportedModelError(
            graphs.potentials[0],
            f"is a Potential, which cannot be split into rows, as {purpose} needs. Write it as an "
            "observed variable, for instance with pm.CustomDist, or use Parametric().",
        )
    if density.rows < 2:
        raise UnsupportedModelError(
            next(iter(graphs.likelihoods), next(iter(density.layout)).name),
            f"does not come with several independent observed rows, as {purpose} needs. "
            "Use Parametric().",
        )


def read_units(density: Density, clusters: PerRow, weights: PerRow) -> Units:
    present = np.ones(density.rows, dtype=bool)
    if weights is not None:
        weights = _per_row("weights", weights, density, _weights)
        weights = weights / weights.max()
        present = weights > 0
        weights /= weights[present].mean()
    if clusters is None:
        return Units(int(present.sum()), None, weights)

    codes = np.zeros(density.rows, dtype=int)
    codes[present], labels = pd.factorize(_per_row("clusters", clusters, density, _labels)[present])
    count, parameters = len(labels), density.layout.size
    if count < FEWEST_CLUSTERS or count <= parameters:
        raise UnsupportedModelError(
            next(iter(density.row_shapes)),
            f"has {count} clusters, too few to measure the uncertainty of {parameters} parameters: "
            f"at least {max(FEWEST_CLUSTERS, parameters + 1)} are needed. Use finer clusters, or "
            "model them as group effects.",
        )
    return Units(count, codes, weights)
