"""An engine of one's own: exponential rows, at the mean of the rows so far."""

from dataclasses import dataclass

import numpy as np

import pymc_mgp as mgp
from pymc_mgp import functionals as F


@dataclass(frozen=True, kw_only=True, eq=False)
class RunningMean(mgp.Fitted):
    mean: float

    def init(self, paths, rng):
        return (np.full(paths, self.mean),)

    def draw(self, state, i, rng):
        return rng().exponential(state[0])[1]

    def update(self, state, row, i):
        return (state[0] + (row - state[0]) / i,)

    def population(self, state):
        quantiles = -np.log1p(-(np.arange(500) + 0.5) / 500)
        return mgp.WeightedRows(state[0][:, None] * quantiles, np.ones((1, 500)))


class Exponential(mgp.Engine):
    has_density = False

    def fit(self, data):
        return RunningMean(observed=len(data.y), mean=data.y.mean())


waits = np.random.default_rng(1).exponential(5, 50)
idata = mgp.resample(waits, Exponential(), {"median": F.quantile(0.5)}, horizon=1000)
print(idata.posterior["median"].quantile([0.025, 0.5, 0.975]).to_numpy())
