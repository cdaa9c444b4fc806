"""Martingale posteriors from data and a predictive rule, with no model."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pymc.util import RandomState, get_random_generator

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.backends import Backend, check_backend
from pymc_mgp.core.data import Data, as_frame, checked, numbers
from pymc_mgp.core.engine import Engine
from pymc_mgp.core.loop import Loop, Progress, seeded_blocks
from pymc_mgp.core.numerics import numerics
from pymc_mgp.core.output import check_result_size, dataset, progress_bar, sampled_groups
from pymc_mgp.core.plan import Plan, check_count
from pymc_mgp.engines.grouped import GroupedLoop
from pymc_mgp.functionals.base import Axis
from pymc_mgp.functionals.reading import Reader, caveats, prepare


def resample(
    y: Any,
    engine: Engine,
    functionals: Mapping[str, Any],
    X: Any = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    horizon: int | None = None,
    keep_paths: bool | int = False,
    backend: Backend = "auto",
    random_seed: RandomState = None,
    progressbar: bool = True,
    var_names: Sequence[str] | None = None,
) -> xr.DataTree:
    """Draw from the posterior of functionals of the population that the data came from.

    Parameters
    ----------
    y : array-like
        One value per row, or a table with one column per variable. pandas and xarray labels are
        kept.
    engine : Engine
        What predicts future rows.
    functionals : dict
        By name, functionals from :mod:`pymc_mgp.functionals`, or callables ``f(values, weights)``
        or ``f(values, weights, X)`` of one path's arrays. All are read off the same paths.
    X : array-like, optional
        Covariates or group labels, one row for each of ``y``'s.
    draws, chains, horizon, keep_paths, backend, random_seed, progressbar
        As for :func:`sample`.
    var_names : sequence of str, optional
        The functionals to compute. The default is all of them.

    Returns
    -------
    xarray.DataTree
        With one variable per functional in ``posterior``.
    """
    began = time.perf_counter()
    draws, chains = check_count("draws", draws), check_count("chains", chains)
    check_backend(backend)
    table, X = _tables(y, X)
    values = checked(
        numbers("y", table if table.shape[1] > 1 else table.iloc[:, 0] if table.size else [])
    )
    columns = Axis(table.columns.name or "column", table.columns) if values.ndim > 1 else None
    _check_engine(engine, values, X)
    if var_names is not None:
        if not set(var_names := np.atleast_1d(var_names).tolist()) <= set(functionals):
            raise ValueError(f"`var_names` must be among {list(functionals)}, got {var_names}.")
        functionals = {name: functionals[name] for name in var_names}
    readers, needs = prepare(functionals, engine, values, X, columns)
    plan, thin = Plan.of(horizon, keep_paths, len(values)), caveats(readers, X, len(values))
    data = Data(values, X, plan, needs)

    with numerics(), progress_bar(chains * draws, progressbar) as progress:
        grouped = X is not None and engine.covariates == "groups"
        loop = (
            GroupedLoop(engine, data, backend) if grouped else Loop(engine.fit(data), plan, backend)
        )
        results: dict[str, Array] = {}
        generators = get_random_generator(random_seed).spawn(chains)
        for place, population in _populations(loop, draws, generators, progress):
            for name, reader in readers.items():
                found = _finite(name, reader(population))
                if name not in results:
                    shape = (chains, draws, len(plan.readings), *found.shape[1:])
                    held = {key: x.nbytes for key, x in results.items()}
                    check_result_size(held | {name: 8 * np.prod(shape)})
                    results[name] = np.empty(shape)
                results[name][place] = found

    record = replace(loop.record, caveats=(*loop.record.caveats, *thin))
    record.warn(stacklevel=3)
    dims, coords = _labels(readers)
    groups = sampled_groups(
        results, record.statistics(readers, plan.horizon), plan, dims, coords, began
    )
    return xr.DataTree.from_dict(groups | _data_groups(table, values, columns, X))


def _populations(
    loop: Loop[Any] | GroupedLoop,
    draws: int,
    generators: Sequence[np.random.Generator],
    progress: Progress,
) -> Iterator[tuple[tuple[int, slice, int], Any]]:
    """Each population to read, with its chain, its block of draws and its reading."""
    for chain, generator in enumerate(generators):
        for block, rng in seeded_blocks(draws, loop.block_size(draws), generator):
            populations = loop.block(block.stop - block.start, rng, progress)
            for reading, population in enumerate(populations):
                yield (chain, block, reading), population


def _tables(y: Any, X: Any) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    table = as_frame("y", y)
    if X is None:
        return table, None
    frame = as_frame("X", X)
    if len(frame) != len(table):
        raise ValueError(f"`X` has {len(frame)} rows, but `y` has {len(table)}.")
    if not frame.columns.is_unique or frame.shape[1] == 0:
        raise ValueError(f"`X` must have columns with distinct names, got {list(frame.columns)}.")
    labelled = all(isinstance(given, pd.Series | pd.DataFrame) for given in (y, X))
    if labelled and not frame.index.equals(table.index) and set(frame.index) == set(table.index):
        raise ValueError(
            "`X` and `y` have the same row labels in different orders. Align them first."
        )
    for column in frame.columns[frame.isna().any()]:
        raise ValueError(
            f"Column {column!r} of `X` has missing (NaN) values. Drop or fill those rows."
        )
    return table, frame


def _check_engine(engine: Engine, y: Array, X: pd.DataFrame | None) -> None:
    if not isinstance(engine, Engine):
        raise TypeError(f"`engine` must be an engine such as mgp.Copula(), got {engine!r}.")
    name = type(engine).__name__
    if "rows" not in engine.fits:
        raise ValueError(
            f"{name} needs a model and mgp.sample. Here, BayesianBootstrap or Copula would serve."
        )
    if y.ndim > 1 and not engine.multivariate:
        raise ValueError(
            f"{name} takes one column of `y`. For several, BayesianBootstrap or Copula would serve."
        )
    if X is None and engine.covariates == "regression":
        raise ValueError(
            f"{name} needs covariates `X`. Without any, Copula or QuantileProcess would serve."
        )


def _finite(name: str, values: Array) -> Array:
    failed = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if failed.any():
        raise ValueError(
            f"{name!r} is infinite or NaN on {failed.sum()} of {len(values)} paths. Check the "
            "functional, and that the engine's parameters stay valid."
        )
    return values


def _labels(readers: Mapping[str, Reader]) -> tuple[dict[str, list[str]], dict[str, Any]]:
    """Functionals share a dimension where its labels agree; otherwise the later one is prefixed."""
    dims: dict[str, list[str]] = {}
    coords: dict[str, Any] = {}
    for name, reader in readers.items():
        dims[name] = []
        for dim, labels in reader.axes:
            labels = np.array(list(labels))
            taken = dim in (*readers, *dims[name], "chain", "draw", "step")
            if taken or not np.array_equal(coords.get(dim, labels), labels):
                dim = f"{name}_{dim}"
            dims[name].append(dim)
            coords[dim] = labels
    return dims, coords


def _data_groups(
    table: pd.DataFrame, y: Array, columns: Axis | None, X: pd.DataFrame | None
) -> dict[str, xr.Dataset]:
    index = table.index.map(str) if isinstance(table.index, pd.MultiIndex) else table.index
    name = table.columns[0] if columns is None and isinstance(table.columns[0], str) else "y"
    covariates = (
        {}
        if X is None
        else {x if isinstance(x, str) else f"x{x}": X[x].to_numpy(copy=True) for x in X}
    )
    row = (
        index.name
        if isinstance(index.name, str) and index.name not in (name, *covariates)
        else "row"
    )
    axes = [Axis(row, index), *([columns] if columns else [])]
    coords = {axis.name: axis.labels.to_numpy() for axis in axes}
    groups = {"observed_data": dataset({name: y}, {name: list(coords)}, coords, sample_dims=())}
    if covariates:
        groups["constant_data"] = dataset(
            covariates, dict.fromkeys(covariates, (row,)), coords, sample_dims=()
        )
    return groups
