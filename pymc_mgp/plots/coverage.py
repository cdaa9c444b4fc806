"""Actual against nominal coverage, at every level."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection
from scipy.stats import binom

from pymc_mgp.diagnostics.arguments import Names, chosen, probability
from pymc_mgp.diagnostics.report import Table
from pymc_mgp.plots import inputs, marks
from pymc_mgp.plots.canvas import GREY, Canvas, Visuals

# Not 1: an interval that spans the draws can still miss, which a rank of 0 or 1 stands for.
_LEVELS = np.arange(200) / 200


def plot_coverage(
    table: Table,
    *,
    var_names: Names = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float = 0.95,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot how often each method's equal-tailed intervals held the truth, against their level.

    A curve below the diagonal's band belongs to intervals that are too narrow or misplaced.

    Parameters
    ----------
    table : Table
        From :func:`coverage`.
    var_names : str or sequence of str, optional
        The default is every variable. Each element has its own panel.
    coords : dict, optional
        The labels to keep of ``method`` and ``parameter``, as in the table, or a slice of
        ``level``.
    ci_prob : float
        The chance that a calibrated method lies within the band at one level. If methods refused
        data sets, the band is for the method with the fewest.
    plot_collection, backend, labeller, **pc_kwargs
        As for :func:`plot_paths`.
    visuals : dict, optional
        As for :func:`plot_paths`, with the keys ``coverage``, ``band`` and ``diagonal`` besides
        those for text.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    ci_prob = probability("ci_prob", ci_prob)
    if not isinstance(table, Table) or not isinstance(table.source, pd.DataFrame):
        raise TypeError(
            "`table` must be what mgp.coverage returned, unchanged. To show a part of it, use "
            "`var_names` or `coords`."
        )
    ranks = table.source["rank"]
    order = {dim: ranks.index.unique(dim).to_numpy() for dim in ("method", "parameter")}
    variables = [label.partition("[")[0] for label in order["parameter"]]
    names = chosen(list(dict.fromkeys(variables)), var_names)
    order["parameter"] = np.concatenate([order["parameter"][np.equal(variables, x)] for x in names])
    needed = abs(2 * ranks.to_xarray().sel(order) - 1)
    levels = xr.DataArray(_LEVELS, {"level": _LEVELS})
    # The margin keeps rounding from deciding a rank that lies at an interval's end.
    held = (needed <= levels + 1e-12).where(needed.notnull())
    data = xr.Dataset({"coverage": held.mean("dataset"), "datasets": needed.count("dataset")})
    data = inputs.select(data, None, coords)
    actual, fewest = data[["coverage"]], data.datasets.where(data.datasets > 0).min("method")
    low, high = (
        (xr.apply_ufunc(binom.ppf, tail, fewest, data.level) / fewest).to_dataset(name="coverage")
        for tail in ((1 - ci_prob) / 2, (1 + ci_prob) / 2)
    )

    canvas = Canvas(
        actual,
        ["parameter"],
        names=["coverage", "band", "diagonal"],
        overlay="method",
        panel=(310, 310),
        plot_collection=plot_collection,
        backend=backend,
        labeller=labeller,
        visuals=visuals,
        pc_kwargs=pc_kwargs,
    )
    diagonal, thin = xr.zeros_like(low) + data.level, {"color": GREY, "width": 0.8}
    shade, key = {"color": GREY, "alpha": 0.2}, f"Monte Carlo\nerror ({inputs.percent(ci_prob)})"
    canvas.draw("band", marks.band, low, shade, aes=(), key=key, high=high, along="level")
    canvas.draw("diagonal", marks.curve, diagonal, thin, aes=(), along="level")
    canvas.draw("coverage", marks.curve, actual, {"width": 2}, aes=marks.LINES, along="level")
    canvas.label(
        title=lambda _, sel, isel: canvas.labeller.sel_to_str(sel, isel),
        xlabel="nominal coverage",
        ylabel="actual coverage",
    )
    return canvas.finish()
