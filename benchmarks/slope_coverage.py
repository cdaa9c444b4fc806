"""Coverage of a slope's 95% interval over repeated data sets, on right and wrong models.

python benchmarks/slope_coverage.py [--datasets 2000]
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
    """Coverage under each engine, and the median ratio of their widths.

    Parametric is there for comparison, so it fits only the first fifth of the data sets.
    """
    with pm.Model() as model:
        x, y = pm.Data("x", np.zeros(rows)), pm.Data("y_data", np.zeros(rows))
        likelihood(pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, y)

    def interval(engine):
        options = {"engine": engine, "random_seed": rng.integers(2**32), "progressbar": False}
        idata = mgp.sample(2000, chains=1, model=model, **options)
        return np.quantile(idata.posterior.b, [0.025, 0.975])

    own, robust = [], []
    for index in range(datasets):
        x = rng.normal(size=rows)
        y = simulate(rng, 1 + SLOPE * x, x).astype(float)
        pm.set_data({"x": x, "y_data": y}, model=model)
        robust.append(interval(mgp.Robust()))
        if index < datasets / 5:
            own.append(interval(mgp.Parametric()))
    covered = [np.mean([low < SLOPE < high for low, high in ends]) for ends in (own, robust)]
    return *covered, np.median(np.diff(robust[: len(own)]) / np.diff(own))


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
