"""How often the checks reject sound engines, and how often they catch faulty ones.

python benchmarks/size_and_power.py [--datasets 200]

Each cell is the share of data sets, of 100 rows, that a check rejects at the levels 0.05 and 0.01.
"""

import argparse
import warnings

import numpy as np
import pymc as pm
from scipy import stats

import pymc_mgp as mgp
from pymc_mgp import functionals as F

ROWS, LEVELS = 100, (0.05, 0.01)
FUNCTIONALS = {"mean": F.mean(), "quantile": F.quantile([0.5, 0.95])}


class Conjugate(mgp.predictors.Predictor):
    def __init__(self, bias):
        self.bias = bias

    def predict(self, query, rng):
        count = query.y.shape[1] + 1
        mean = query.y.sum(axis=1, keepdims=True) / count
        return stats.norm(mean + self.bias, np.sqrt(1 + 1 / count))


def normal(rng):
    return rng.normal(size=ROWS)


def gamma(rng):
    return rng.gamma(2, 0.5, ROWS)


with pm.Model() as counts:
    observed = pm.Data("counts", np.ones(ROWS))
    pm.Poisson("y", pm.Gamma("rate", 2, 0.5), observed=observed)

CASES = {
    "`Gaussian`, normal data": (mgp.Gaussian(), normal),
    "`ConjugateNormal`, normal data": (mgp.ConjugateNormal(), normal),
    "`BayesianBootstrap`, Gamma data": (mgp.BayesianBootstrap(), gamma),
    "`BlackBox`, conjugate predictor": (mgp.BlackBox(Conjugate(0)), normal),
    "`Parametric`, Poisson counts": (mgp.Parametric(), lambda rng: rng.poisson(4, ROWS)),
    "`Gaussian`, bias 0.1": (mgp.Gaussian(mean_bias=0.1), normal),
    "`Gaussian`, bias 1/√t": (mgp.Gaussian(mean_bias=lambda t: t**-0.5), normal),
    "`BlackBox`, bias 0.1": (mgp.BlackBox(Conjugate(0.1)), normal),
    "`Gaussian`, Gamma data": (mgp.Gaussian(), gamma),
    "`Parametric`, overdispersed": (
        mgp.Parametric(),
        lambda rng: rng.negative_binomial(2, 1 / 3, ROWS),
    ),
}


def trial(engine, y, rng):
    """The checks' p-values, and then whether each verdict found a problem."""
    options = {"chains": 1, "draws": 250, "random_seed": rng, "progressbar": False}
    if "rows" in engine.fits:
        report = mgp.check_engine(engine, y, random_seed=rng)
        horizon = 10 * ROWS if getattr(engine, "mean_bias", None) == 0.1 else None
        idata = mgp.resample(y, engine, FUNCTIONALS, horizon=horizon, **options)
    else:
        pm.set_data({"counts": y}, model=counts)
        report = mgp.check_engine(engine, model=counts, random_seed=rng)
        idata = mgp.sample(engine=engine, model=counts, **options)
    table = report.table
    p_values = [table.adjusted_p["martingale"], table.p_value["acid"], table.adjusted_p["fit"]]
    verdicts = ["not_acid" in report.problems, not report.ok, not mgp.diagnose(idata).ok]
    return [x.min() for x in p_values] + verdicts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=200)
    datasets = parser.parse_args().datasets
    warnings.simplefilter("ignore", mgp.ReliabilityWarning)
    print(
        "| Engine, data | Martingale | Δ_t > 0 | Fit | `not_acid` | `check_engine` | `diagnose` |"
    )
    for number, (name, (engine, simulate)) in enumerate(CASES.items()):
        generators = np.random.default_rng(number).spawn(datasets)
        found = np.array([trial(engine, simulate(rng), rng) for rng in generators]).T
        cells = [", ".join(f"{np.mean(x < level):.3f}" for level in LEVELS) for x in found[:3]]
        cells += [f"{x.mean():.3f}" for x in found[3:]]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
