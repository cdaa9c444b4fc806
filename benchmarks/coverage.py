"""Coverage of a slope's 95% interval over repeated data sets, on right and wrong models.

python benchmarks/coverage.py [--datasets 2000]
"""

import argparse
import warnings

import numpy as np
import pymc as pm

import pymc_mgp as mgp

SLOPE = 0.5


def normal(mean, y):
    pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y, shape=mean.shape)


def poisson(mean, y):
    pm.Poisson("y", pm.math.exp(mean), observed=y, shape=mean.shape)


def overdispersed(rng, mean, x):
    return rng.negative_binomial(1, 1 / (1 + np.exp(mean)))


CASES = {
    "Normal, right": (normal, lambda rng, mean, x: rng.normal(mean)),
    "Poisson, right": (poisson, lambda rng, mean, x: rng.poisson(np.exp(mean))),
    "Normal, heteroscedastic": (normal, lambda rng, mean, x: rng.normal(mean, np.abs(x))),
    "Poisson, overdispersed": (poisson, overdispersed),
}


def study(likelihood, simulate, rows, datasets, rng):
    """Coverage under each engine, and the median ratio of their widths."""
    with pm.Model() as model:
        x, y = pm.Data("x", np.zeros(rows)), pm.Data("y_data", np.zeros(rows))
        likelihood(pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, y)
    ends = np.empty((datasets, 2, 2))
    for pair in ends:
        x = rng.normal(size=rows)
        y = simulate(rng, 1 + SLOPE * x, x).astype(float)
        pm.set_data({"x": x, "y_data": y}, model=model)
        for interval, engine in zip(pair, (mgp.Parametric(), mgp.Robust())):
            options = {"engine": engine, "random_seed": rng.integers(2**32), "progressbar": False}
            idata = mgp.sample(2000, chains=1, model=model, **options)
            interval[:] = np.quantile(idata.posterior.b, [0.025, 0.975])
    widths = np.diff(ends)[..., 0]
    covered = (ends[..., 0] < SLOPE) & (ends[..., 1] > SLOPE)
    return *covered.mean(axis=0), np.median(widths[:, 1] / widths[:, 0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=2000)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    args = parser.parse_args()
    warnings.simplefilter("ignore", mgp.ReliabilityWarning)
    print("| Model and truth | Rows | Parametric | Robust | Width ratio |")
    for name, case in CASES.items():
        for rows in (30, 100, 500) if args.only in name else ():
            figures = study(*case, rows, args.datasets, np.random.default_rng(rows))
            print(
                f"| {name} | {rows} | {{:.3f}} | {{:.3f}} | {{:.2f}} |".format(*figures), flush=True
            )
