"""Accuracy against long nutpie runs, on the models in models.py.

python benchmarks/against_nuts.py [name or family ...]

Errors are the worst over all parameters, in posterior standard deviations. They include the
Monte Carlo error of both samplers.
"""

import sys
import time

import arviz as az
import numpy as np
import pymc as pm
from models import MODELS

import pymc_mgp as mgp


def quantiles(idata, names):
    draws = [idata.posterior[name].to_numpy() for name in names]
    flat = np.hstack([x.reshape(x.shape[0] * x.shape[1], -1) for x in draws])
    return np.quantile(flat, [0.025, 0.5, 0.975], axis=0)


def errors(got, want):
    span = want[2] - want[0]
    gaps, widths = np.abs(3.92 * (got - want) / span), (got[2] - got[0]) / span
    return (
        f"median {np.nanmax(gaps[1]):.2f}  tails {np.nanmax(gaps[[0, 2]]):.2f}  "
        f"widths {np.nanmin(widths):.2f}-{np.nanmax(widths):.2f}"
    )


def timed(sampler, model, **options):
    began = time.perf_counter()
    idata = sampler(model=model, chains=4, random_seed=1, progressbar=False, **options)
    return idata, time.perf_counter() - began


def least_ess(idata):
    return min(float(x.min()) for x in az.ess(idata.posterior).data_vars.values())


if __name__ == "__main__":
    for name, (build, family) in MODELS.items():
        if sys.argv[1:] and not {name, family} & set(sys.argv[1:]):
            continue
        model = build()
        try:
            ours, seconds = timed(mgp.sample, model, engine=mgp.Parametric())
        except mgp.UnsupportedModelError as error:
            print(f"{name:22}refused: {error}")
            continue
        long_run = {"draws": 3000, "target_accept": 0.95, "quiet": True}
        nuts, _ = timed(pm.sample, model, nuts_sampler="nutpie", **long_run)
        gaps = errors(*(quantiles(x, [rv.name for rv in model.free_RVs]) for x in (ours, nuts)))
        print(f"{name:22}{gaps}  {seconds:.1f} s  NUTS ESS {least_ess(nuts):.0f}", flush=True)
