"""How each variable of a result was drawn."""

import pandas as pd
import xarray as xr

from pymc_mgp.core.record import SOURCE_PREFIX, Source, Spread
from pymc_mgp.diagnostics.results import statistics


def provenance(idata: xr.DataTree) -> pd.DataFrame:
    """Say where each free variable's draws came from, and what set their width.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of :func:`sample` or of :class:`MartingalePosterior`, fresh or read from a file.

    Returns
    -------
    pandas.DataFrame
        One row per variable. ``source`` is ``"resampling"``, ``"limit"``, ``"importance sampling"``
        or ``"predictive"``. ``spread`` is ``"model"``, ``"blend"``, ``"sandwich"`` or
        ``"bootstrap"``; under :class:`Robust`, ``"model"`` means that it acted as
        :class:`Parametric`.
    """
    stats = statistics(idata)

    def label(codes: type[Source] | type[Spread], name: str) -> str:
        return codes(int(stats[name].values.flat[0])).name.lower().replace("_", " ")

    names = [str(name) for name in stats if str(name).startswith(SOURCE_PREFIX)]
    return pd.DataFrame(
        {"source": [label(Source, name) for name in names], "spread": label(Spread, "spread")},
        index=pd.Index([name.removeprefix(SOURCE_PREFIX) for name in names], name="variable"),
    ).sort_index()
