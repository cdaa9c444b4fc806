"""Large logistic regressions, and refitting. Run one case per process, so that memory is its own.

python benchmarks/scaling.py rows 100000 --nutpie
python benchmarks/scaling.py groups 2000 --nutpie
python benchmarks/scaling.py refit 500
"""

import argparse
import resource
import time

import numpy as np
import pymc as pm
from against_nuts import errors, least_ess, timed

import pymc_mgp as mgp

rng = np.random.default_rng(0)


def rows(count):
    X = rng.normal(size=(count, 20))
    y = rng.logistic(size=count) < X @ rng.normal(0, 0.3, 20)
    pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 2) + X @ pm.Normal("b", shape=20), observed=y)


def groups(count):
    group, x = np.arange(20 * count) // 20, rng.normal(size=20 * count)
    y = rng.logistic(size=len(x)) < x - 0.5 + rng.normal(size=count)[group]
    effect = pm.Normal("a", 0, 2) + pm.HalfNormal("tau", 1) * pm.Normal("z", shape=count)
    pm.Bernoulli("y", logit_p=effect[group] + pm.Normal("b", 0, 2) * x, observed=y)


def refit(count):
    X, y = pm.Data("X", np.zeros((1, 5))), pm.Data("y_data", np.zeros(1))
    mean = pm.Normal("a", 0, 5) + X @ pm.Normal("b", 0, 5, shape=5)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y, shape=mean.shape)
    seconds = []
    for size in count + np.arange(21):
        values = rng.normal(size=(size, 5))
        pm.set_data({"X": values, "y_data": rng.normal(values.sum(axis=1))})
        began = time.perf_counter()
        mgp.sample(progressbar=False)
        seconds.append(time.perf_counter() - began)
    print(f"first fit {seconds[0]:.3f} s, median refit {np.median(seconds[1:]):.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["rows", "groups", "refit"])
    parser.add_argument("size", type=int)
    parser.add_argument("--nutpie", action="store_true")
    args = parser.parse_args()
    with pm.Model() as model:
        {"rows": rows, "groups": groups, "refit": refit}[args.case](args.size)
    if args.case != "refit":
        ours, seconds = timed(mgp.sample, model)
        print(f"{seconds:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    if args.nutpie:
        nuts, peer = timed(pm.sample, model, nuts_sampler="nutpie", cores=2, quiet=True)
        rate = peer / seconds * least_ess(ours) / least_ess(nuts)
        print(f"nutpie {peer:.1f} s: {peer / seconds:.1f}x wall, {rate:.1f}x ESS/s")
        print(errors(ours, nuts, model))
