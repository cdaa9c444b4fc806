"""The README's example: a line whose noise grows with x, which the model does not allow for."""

import sys

import numpy as np
import pymc as pm

import pymc_mgp as mgp

rng = np.random.default_rng(1)
x = rng.normal(size=300)
y = rng.normal(2 * x, np.abs(x))

with pm.Model():
    pm.Normal("y", pm.Normal("slope", 0, 10) * x, pm.HalfNormal("sigma", 5), observed=y)
    idata = pm.sample(step=mgp.MartingalePosterior())  # or mgp.sample(), which is quicker
    table = mgp.compare_posteriors()  # beside NUTS

figure = mgp.plot_comparison(table)

print(mgp.diagnose(idata), table, sep="\n\n")
if __name__ == "__main__" and sys.argv[1:]:
    figure.savefig(sys.argv[1])
