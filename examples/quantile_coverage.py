"""Coverage for quantiles of skewed data, by the published quantile engine and by the default.

Frazier and Wang (2026), arXiv:2605.00455, show that coverage fails wherever an engine's own value
of a functional is off. Fong and Yiu's engine (2025, arXiv:2406.03358) starts from a uniform law,
and is off in the upper tail. It draws reliability warnings, which `mgp.coverage` silences.
"""

import sys
from functools import partial

from scipy import stats

import pymc_mgp as mgp
from pymc_mgp import functionals as F

LEVELS = [0.5, 0.75, 0.95]
law = stats.gamma(2, scale=0.5)


def fit(engine, y, rng):
    options = {"chains": 1, "draws": 500, "random_seed": rng, "progressbar": False}
    return mgp.resample(y, engine, {"quantile": F.quantile(LEVELS)}, **options)


table = mgp.coverage(
    {
        "default": partial(fit, mgp.QuantileProcess()),
        "published": partial(fit, mgp.QuantileProcess("uniform")),
    },
    lambda rng: law.rvs(100, random_state=rng),
    law.ppf(LEVELS),
    datasets=100,
    random_seed=1,
    progressbar=False,
)
print(table)

figure = mgp.plot_coverage(table, backend="matplotlib").get_viz("figure")

if __name__ == "__main__" and len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
