"""A Poisson regression on real data, by NUTS and by two martingale posteriors.

The counts are overdispersed, so the model's own intervals are too narrow. `Parametric` reproduces
them; the default engine widens them to what the data support.

Data: the RAND Health Insurance Experiment, as shipped with statsmodels.
"""

import time

import pandas as pd
import pymc as pm
from statsmodels.datasets import randhie

import pymc_mgp as mgp

data = randhie.load_pandas().data.iloc[::5]
predictors = data[["lncoins", "physlm", "disea"]]

with pm.Model(coords={"predictor": predictors.columns}):
    intercept = pm.Normal("intercept", 0, 2)
    beta = pm.Normal("beta", 0, 1, dims="predictor")
    pm.Poisson("visits", pm.math.exp(intercept + predictors.to_numpy() @ beta), observed=data.mdvis)

    common = {"chains": 4, "random_seed": 1, "progressbar": False}
    samplers = {
        "NUTS": lambda: pm.sample(**common),
        "Parametric": lambda: mgp.sample(engine=mgp.Parametric(), **common),
        "Robust": lambda: pm.sample(step=mgp.MartingalePosterior(), cores=1, **common),
    }
    columns = {}
    for name, sampler in samplers.items():
        began = time.perf_counter()
        draws = sampler().posterior.beta
        print(f"{name} took {time.perf_counter() - began:.1f} s")
        columns[name, "mean"] = draws.mean(("chain", "draw")).to_series()
        columns[name, "sd"] = draws.std(("chain", "draw")).to_series()

print(pd.DataFrame(columns).round(4))
