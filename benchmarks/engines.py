"""CPU time of the engines for rows of data, against their own plain loop on JAX.

python benchmarks/engines.py [job ...]

The baseline simulates 5,000 future rows one at a time, which is the published algorithm. Both are
timed on their second call, so compilation is left out.
"""

import resource
import sys
import time

import numpy as np

import pymc_mgp as mgp
from pymc_mgp import functionals as F

rng = np.random.default_rng(0)
grid, levels = np.linspace(-3, 3, 200), np.linspace(0.05, 0.95, 19)
plane = np.stack(np.meshgrid(grid[30:-30:6], grid[30:-30:6]), axis=-1).reshape(-1, 2)


def two_humps(rows):
    return rng.normal(rng.choice([-1, 1], rows), 0.4)


def curve(rows):
    x = rng.uniform(-2, 2, rows)
    return np.sin(2 * x) + rng.normal(0, 0.3, rows), x


y, x = curve(200)
SMALL = {
    "copula": (two_humps(82), mgp.Copula(), F.density(grid), None, 1000),
    "copula-2d": (np.column_stack([x, y])[:110], mgp.Copula(), F.density(plane), None, 100),
    "regression": (y, mgp.CopulaRegression(), F.density(grid, at=0.0), x, 1000),
    "classifier": (y > 0, mgp.CopulaClassifier(), F.mean(at=grid / 1.6), x, 1000),
    "quantiles": (two_humps(500), mgp.QuantileProcess(), F.quantile(levels), None, 5000),
    "quantile-regression": (y, mgp.QuantileRegression(), F.quantile(levels, at=1.0), x, 2000),
}
LARGE = {
    "copula-100k": lambda: (two_humps(100_000), mgp.Copula(), F.density(grid)),
    "bootstrap-mean-1m": lambda: (two_humps(10**6), mgp.BayesianBootstrap(), F.mean()),
    "bootstrap-quantile-1m": lambda: (two_humps(10**6), mgp.BayesianBootstrap(), F.quantile(0.9)),
}


def seconds(y, engine, functional, X=None, draws=4000, calls=2, **options):
    for _ in range(calls):
        began = time.process_time()
        asked = {"value": functional}
        mgp.resample(y, engine, asked, X, draws=draws, chains=1, progressbar=False, **options)
    return time.process_time() - began


if __name__ == "__main__":
    for name in sys.argv[1:] or [*LARGE, *SMALL]:
        if name in LARGE:
            took = seconds(*LARGE[name](), calls=1)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(f"{name}: {took:.2f} s, peak memory so far {peak:.2f} GB", flush=True)
        else:
            ours, plain = seconds(*SMALL[name]), seconds(*SMALL[name], horizon=5000, backend="jax")
            print(
                f"{name}: {ours:.2f} s, plain loop {plain:.1f} s, {plain / ours:.0f}x", flush=True
            )
