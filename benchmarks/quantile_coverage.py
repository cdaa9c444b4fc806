"""Coverage of the quantile engines' 95% intervals, by default and with the paper's settings.

python benchmarks/quantile_coverage.py [--datasets 1000]
"""

import argparse

import numpy as np
from scipy import stats

import pymc_mgp as mgp
from pymc_mgp import functionals as F

LEVELS = [0.5, 0.75, 0.95]
LAWS = {"Normal": stats.norm(), "Gamma(2, 2)": stats.gamma(2, scale=0.5)}


def coverage(engine, law, rows, datasets, rng):
    """With a regression engine, y = x + (1 + x) e for x on (0, 1), read at x = 0.8."""
    hits = []
    for _ in range(datasets):
        y, truth, X, at = law.rvs(rows, random_state=rng), law.ppf(LEVELS), None, None
        if engine.covariates == "regression":
            X, at = rng.random(rows), 0.8
            y, truth = X + (1 + X) * y, at + (1 + at) * truth
        options = {"chains": 1, "random_seed": rng.integers(2**32), "progressbar": False}
        draws = mgp.resample(y, engine, {"q": F.quantile(LEVELS, at=at)}, X, **options).posterior.q
        low, high = np.quantile(draws[0], [0.025, 0.975], axis=0)
        hits.append((low < truth) & (truth < high))
    return np.mean(hits, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    datasets = parser.parse_args().datasets
    engines = {
        "QuantileProcess()": (mgp.QuantileProcess(), datasets),
        "QuantileRegression()": (mgp.QuantileRegression(), datasets // 2),
        'QuantileProcess("uniform")': (mgp.QuantileProcess("uniform"), datasets // 20),
    }
    print(f"| Engine | Data | Rows | Data sets | {' | '.join(map(str, LEVELS))} |")
    for label, (engine, count) in engines.items():
        for name, law in LAWS.items():
            for rows in (100, 500):
                found = coverage(engine, law, rows, count, np.random.default_rng(rows))
                figures = " | ".join(f"{x:.3f}" for x in found)
                print(f"| `{label}` | {name} | {rows} | {count} | {figures} |", flush=True)
