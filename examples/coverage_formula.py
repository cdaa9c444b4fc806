"""What an engine with the wrong variance does to coverage.

From Frazier and Wang (2026), arXiv:2605.00455. A 95% interval for the mean covers with probability
2 Phi(1.96 sqrt(ratio)) - 1, where the ratio is the engine's variance over the data's. For a
quantile the same engine is biased too, and more rows only make it surer of the wrong value.

The engines draw reliability warnings on purpose, which `mgp.coverage` silences.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import norm

import pymc_mgp as mgp
from pymc_mgp import functionals as F

RATIOS, SIZES, z = [0.5, 1, 2], [25, 100, 400, 1600], norm.ppf(0.975)


def formula(ratio):
    return 2 * norm.cdf(z * np.sqrt(ratio)) - 1


def study(ratio, functional, truth, n, datasets):
    """One row of `mgp.coverage`'s table, for standard normal data that every study shares."""
    engine = mgp.ConjugateNormal(prior_sd=100, sigma=np.sqrt(ratio))

    def fit(y, rng):
        return mgp.resample(
            y, engine, {"x": functional}, chains=1, random_seed=rng, progressbar=False
        )

    options = {"datasets": datasets, "random_seed": 1, "progressbar": False}
    return mgp.coverage(fit, lambda rng: rng.normal(size=n), truth, **options).loc["x"]


means = pd.DataFrame([study(ratio, F.mean(), 0, 100, 400) for ratio in RATIOS], RATIOS)
means["formula"] = formula(RATIOS)
print("The mean, from 100 rows, by variance ratio:")
print(means[["formula", "coverage", "coverage_low", "coverage_high"]].round(3))

tails = pd.DataFrame([study(0.5, F.quantile(0.95), norm.ppf(0.95), n, 100) for n in SIZES], SIZES)
# A draw less the truth has three parts: the draw less its posterior's mean, that mean less its
# average over data sets, and that average less the truth.
split = pd.DataFrame(
    {
        "simulation": tails.width / (2 * z),
        "estimation": tails.bias_error * np.sqrt(tails.datasets),
        "engine bias": tails.bias.abs(),
    }
)
print("The error of the 0.95 quantile at ratio 1/2, by the number of rows:")
print(split.assign(coverage=tails.coverage).round(3))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
grid = np.geomspace(0.3, 3.3)
bars = [means.coverage - means.coverage_low, means.coverage_high - means.coverage]
left.plot(grid, formula(grid), color="0.4", label="formula")
left.errorbar(
    RATIOS, means.coverage, bars, fmt="o", color="#0072b2", label="simulated, with 95% error"
)
left.set(xscale="log", xlabel="engine's variance / data's", ylabel="coverage of 95% intervals")
left.set_title("The mean")
split.plot(ax=right, style=["o-", "s--", "^-."], color=["#0072b2", "#009e73", "#d55e00"])
right.set(xscale="log", yscale="log", xlabel="rows", ylabel="size of the error")
right.set_title("The 0.95 quantile, at ratio 1/2")
right.set_yticks(ticks := [0.02, 0.05, 0.1, 0.2, 0.5], ticks)
for axes, ticks in [(left, RATIOS), (right, SIZES)]:
    axes.set_xticks(ticks, ticks)
    axes.minorticks_off()
    axes.legend(frameon=False)

if __name__ == "__main__" and len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
