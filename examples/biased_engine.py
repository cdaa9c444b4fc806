"""A Gaussian engine whose next row is off by c_t, after t rows.

From Frazier and Wang (2026), arXiv:2605.00455. The posterior mean moves by the sum of
c_t / (t + 1), so a limit can exist and still lie in the wrong place.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import pymc_mgp as mgp
from pymc_mgp import functionals as F

n, N = 100, 10_000
y = np.random.default_rng(1).normal(size=n)
biases = {
    "c = 1/t": lambda t: 1 / t,
    "c = 1/N": lambda t: 1 / N,
    "c = 1/√t": lambda t: t**-0.5,
    "c = 0.1": lambda t: 0.1,
}

# One seed gives every engine the same noise, so that only the bias differs.
options = {"chains": 1, "horizon": N - n, "keep_paths": True, "progressbar": False}
results, rows = {}, {}
for name, bias in biases.items():
    # Two of these engines are meant to draw a warning. `diagnose` gives the same verdict below.
    with warnings.catch_warnings(action="ignore", category=mgp.ReliabilityWarning):
        engine = mgp.Gaussian(mean_bias=bias)
        results[name] = mgp.resample(y, engine, {"mean": F.mean()}, random_seed=1, **options)
    draws = results[name].posterior["mean"].to_numpy()
    rows[name] = {
        "shift": draws.mean() - y.mean(),
        "error": draws.std() / np.sqrt(draws.size),
        "predicted": sum(bias(t) / (t + 1) for t in range(n, N)),
        "sd": draws.std(),
        "diagnose": mgp.diagnose(results[name]).verdict,
    }
table = pd.DataFrame.from_dict(rows, orient="index")
print(table.round(3).to_string())

layout = {"col_wrap": 4, "figure_kwargs": {"sharey": True, "figsize": (10, 2.8)}}
plots = mgp.plot_paths(results, num_samples=10, backend="matplotlib", **layout)
figure = plots.get_viz("figure")
for axes in figure.axes:
    axes.set(xscale="log", xlim=(7, N))
    axes.label_outer()
    line = axes.axhline(y.mean(), color="black", linestyle="--", linewidth=1)
figure.axes[0].legend([line], ["data's mean"], loc="upper left", frameon=False)

if __name__ == "__main__" and len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
