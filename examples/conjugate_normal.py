"""A normal mean, by the exact predictive and by the empirical one, against the closed form.

Resampling from the Bayesian predictive returns the Bayesian posterior. Resampling from the rows
themselves uses no prior and no likelihood, and comes close.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import pymc_mgp as mgp
from pymc_mgp import functionals as F

y = np.random.default_rng(1).normal(2, 1, 50)

# With a Normal(0, 1) prior and sigma = 1, the prior counts as one more row, at zero.
exact = stats.norm(y.sum() / (len(y) + 1), (len(y) + 1) ** -0.5)
engines = {
    "ConjugateNormal": mgp.ConjugateNormal(prior_mean=0, prior_sd=1, sigma=1),
    "BayesianBootstrap": mgp.BayesianBootstrap(),
}
results = {
    name: mgp.resample(y, engine, {"theta": F.mean()}, random_seed=1, progressbar=False)
    for name, engine in engines.items()
}

rows = {"closed form": [exact.mean(), exact.std(), *exact.interval(0.95)]}
for name, idata in results.items():
    draws = idata.posterior.theta.to_numpy()
    rows[name] = [draws.mean(), draws.std(), *np.quantile(draws, [0.025, 0.975])]
print(f"The rows have mean {y.mean():.3f} and sd {y.std():.3f}.")
print(pd.DataFrame(rows, ["mean", "sd", "2.5%", "97.5%"]).T.round(3))

plots = mgp.plot_comparison(results, backend="matplotlib")
figure, axes = plots.get_viz("figure"), plots.get_viz("plot")
grid = np.linspace(*exact.interval(0.9999), 200)
axes.fill_between(grid, exact.pdf(grid), color="0.88", zorder=0, label="closed form")
axes.legend(loc="upper left", frameon=False)

if __name__ == "__main__" and len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
