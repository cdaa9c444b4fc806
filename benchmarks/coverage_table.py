"""Coverage of a slope's 95% interval by NUTS and three engines, on right and wrong models.

python benchmarks/coverage_table.py [--datasets 500]
"""

import argparse
from functools import partial

import numpy as np
import nutpie
import pymc as pm

import pymc_mgp as mgp

SLOPE = 0.5
ENGINES = [mgp.Parametric(), mgp.BayesianBootstrap(), mgp.Robust()]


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


def methods(likelihood):
    with pm.Model() as model:
        x, y = pm.Data("x", np.zeros(2)), pm.Data("y_data", np.zeros(2))
        likelihood(pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, y)
    compiled = nutpie.compile_pymc_model(model)

    def nuts(data, rng):
        options = {"chains": 1, "draws": 2000, "seed": int(rng.integers(2**31))}
        return nutpie.sample(compiled.with_data(**data), progress_bar=False, **options)

    def ours(engine, data, rng):
        pm.set_data(data, model=model)
        options = {"engine": engine, "random_seed": rng, "progressbar": False}
        return mgp.sample(2000, chains=1, model=model, **options)

    return {"NUTS": nuts} | {type(x).__name__: partial(ours, x) for x in ENGINES}


def simulate(response, rows, rng):
    x = rng.normal(size=rows)
    return {"x": x, "y_data": response(rng, 1 + SLOPE * x, x).astype(float)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=500)
    options = {"datasets": parser.parse_args().datasets, "progressbar": False}
    print("| Model and truth | Rows | NUTS | `Parametric` | `BayesianBootstrap` | `Robust` |")
    for name, (likelihood, response) in CASES.items():
        fits = methods(likelihood)
        for rows in (30, 100, 500):
            data = partial(simulate, response, rows)
            table = mgp.coverage(fits, data, {"b": SLOPE}, random_seed=rows, **options)
            widths = table.width / table.width.iloc[0]
            cells = (f"{share:.3f} ({width:.2f})" for share, width in zip(table.coverage, widths))
            print(f"| {name} | {rows} | {' | '.join(cells)} |", *table.notes, flush=True)
