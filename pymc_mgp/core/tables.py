"""Read a user's ``y`` and ``X``, and check that an engine can take them."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pymc_mgp.core.arrays import Array
from pymc_mgp.core.data import Data, as_frame, checked, numbers
from pymc_mgp.core.engine import Engine, not_an_engine


def read_rows(y: Any, X: Any, engine: Engine) -> tuple[Data, pd.DataFrame]:
    """The checked data, and ``y`` as a table with its labels."""
    if not isinstance(engine, Engine):
        raise not_an_engine(engine)
    table = as_frame("y", y)
    frame = None if X is None else _covariates(X, table)
    settings = {name: getattr(engine, name, None) for name in ("clusters", "weights")}
    _check_aligned({"y": y, "X": X, **settings})
    column = table if table.shape[1] > 1 else table.iloc[:, 0] if table.size else []
    codes, labels = _coded(column) if engine.takes_labels else (column, None)
    data = Data(checked(numbers("y", codes)), frame, labels=labels)
    _check_engine(engine, data)
    return data, table


def _coded(column: Any) -> tuple[Any, Array | None]:
    """Text as codes and their labels; anything else as it is."""
    if not isinstance(column, pd.Series) or pd.api.types.is_numeric_dtype(column):
        return column, None
    # A categorical column keeps the labels that no row has.
    coded = pd.Categorical(column)
    if coded.categories.inferred_type != "string":
        return column, None
    return np.where(coded.codes < 0, np.nan, coded.codes), coded.categories.to_numpy(dtype=object)


def _check_aligned(given: dict[str, Any]) -> None:
    """Rows are matched by position, which is a slip if their labels say otherwise."""
    labelled = {k: x.index for k, x in given.items() if isinstance(x, pd.Series | pd.DataFrame)}
    for (first, a), (second, b) in pairwise(labelled.items()):
        if len(a) == len(b) and not a.equals(b) and set(a) == set(b):
            raise ValueError(
                f"`{second}` and `{first}` have the same row labels in different orders. Align "
                "them first."
            )


def _covariates(X: Any, table: pd.DataFrame) -> pd.DataFrame:
    frame = as_frame("X", X)
    if len(frame) != len(table):
        raise ValueError(f"`X` has {len(frame)} rows, but `y` has {len(table)}.")
    if not frame.columns.is_unique or frame.shape[1] == 0:
        raise ValueError(f"`X` must have columns with distinct names, got {list(frame.columns)}.")
    for column in frame.columns[frame.isna().any()]:
        raise ValueError(
            f"Column {column!r} of `X` has missing (NaN) values. Drop or fill those rows."
        )
    return frame


def _check_engine(engine: Engine, data: Data) -> None:
    name = type(engine).__name__
    if "rows" not in engine.fits:
        raise ValueError(
            f"{name} needs a model and mgp.sample. Here, BayesianBootstrap or Copula would serve."
        )
    if data.y.ndim > 1 and not engine.multivariate:
        raise ValueError(
            f"{name} takes one column of `y`. For several, BayesianBootstrap or Copula would serve."
        )
    if data.X is None and engine.covariates == "regression":
        raise ValueError(
            f"{name} needs covariates `X`. Without any, Copula or QuantileProcess would serve."
        )
