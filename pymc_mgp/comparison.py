"""Run NUTS and a martingale posterior on one model, and set them side by side."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pymc as pm
import xarray as xr
from pymc.util import RandomState, get_random_generator

from pymc_mgp.core.engine import Engine
from pymc_mgp.diagnostics.report import Table
from pymc_mgp.diagnostics.side_by_side import side_by_side
from pymc_mgp.sampling import sample


def compare_posteriors(
    results: Mapping[str, xr.DataTree] | None = None,
    *,
    reference: str | None = None,
    var_names: Sequence[str] | None = None,
    engine: Engine | None = None,
    draws: int = 1000,
    chains: int = 4,
    nuts_kwargs: Mapping[str, Any] | None = None,
    random_seed: RandomState = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> Table:
    """Say how posteriors differ, why, and which intervals to believe.

    Parameters
    ----------
    results : dict of xarray.DataTree, optional
        Two or more results by name. The default is to run NUTS and :func:`sample` on the model.
    reference : str, optional
        The result that the others are measured from. The default is the first that is not a
        martingale posterior, or else the first.
    var_names : sequence of str, optional
        The default is the free variables, or the functionals, that all the results have.
    engine, draws, chains, random_seed, progressbar, model
        As for :func:`sample`, if no ``results`` are given.
    nuts_kwargs : dict, optional
        Passed to ``pm.sample``.

    Returns
    -------
    Table
        A DataFrame by method and parameter, with each posterior's ``mean`` and ``sd``; its
        ``shift`` from the reference in the reference's standard deviations; the ``width_ratio`` of
        their 95% intervals; the Kolmogorov ``distance``; the method's wall time in ``seconds``, and
        its smallest ESS over them; and a ``verdict`` of ``"noise"``, ``"approximation"``,
        ``"misfit"``, ``"possible misfit"`` or ``"weights"``. ``.source`` holds the results.
    """
    if results is not None:
        if engine is not None or model is not None or nuts_kwargs:
            raise ValueError("Give `results`, or a `model`, `engine` and `nuts_kwargs`; not both.")
        return side_by_side(results, reference, var_names)

    ours, theirs = get_random_generator(random_seed).spawn(2)
    common = {"draws": draws, "chains": chains, "model": pm.modelcontext(model)}
    nuts = {"random_seed": theirs, "progressbar": progressbar, "quiet": not progressbar}
    name = "Robust" if engine is None else type(engine).__name__
    if reference not in (None, "NUTS", name):
        raise ValueError(f"`reference` must be among {['NUTS', name]}, got {reference!r}.")
    # Ours runs first, so that a model that it refuses costs no NUTS run.
    samplers = {
        name: partial(sample, engine=engine, random_seed=ours, progressbar=progressbar, **common),
        "NUTS": partial(pm.sample, **(common | nuts | dict(nuts_kwargs or {}))),
    }
    found, seconds = {}, {}
    for method, sampler in samplers.items():
        began = time.perf_counter()
        found[method] = sampler()
        seconds[method] = time.perf_counter() - began
    return side_by_side(dict(reversed(found.items())), reference, var_names, seconds)
