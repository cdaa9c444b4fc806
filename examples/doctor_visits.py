"""A Poisson regression on overdispersed counts, by NUTS and by the default engine.

The counts vary more than the model allows, so its own intervals, which NUTS gives, are too narrow.
The default engine widens them to what the data support.

Data: the RAND Health Insurance Experiment (public domain), as shipped with statsmodels.
"""

import sys

import pymc as pm
from statsmodels.datasets import randhie

import pymc_mgp as mgp

data = randhie.load_pandas().data.iloc[::5]
predictors = data[["lncoins", "physlm", "disea"]].set_axis(
    ["log coinsurance", "physical limitation", "chronic diseases"], axis="columns"
)

with pm.Model(coords={"predictor": predictors.columns}):
    intercept = pm.Normal("intercept", 0, 2)
    beta = pm.Normal("beta", 0, 1, dims="predictor")
    pm.Poisson("visits", pm.math.exp(intercept + predictors.to_numpy() @ beta), observed=data.mdvis)
    table = mgp.compare_posteriors(nuts_kwargs={"cores": 1}, random_seed=1, progressbar=False)

report = mgp.diagnose(table.source["Robust"])
print(f"{len(data):,} rows, with mean {data.mdvis.mean():.1f} and variance {data.mdvis.var():.1f}.")
print(table, report, sep="\n\n")

figure = mgp.plot_comparison(table, backend="matplotlib").get_viz("figure")

if __name__ == "__main__" and len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
