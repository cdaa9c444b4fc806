"""A trial run of the score steps, to set their scale and to judge their limit."""

from dataclasses import replace

import numpy as np

from pymc_mgp.core.arrays import Array, map_eigenvalues, systematic_sample, weighted_quantiles
from pymc_mgp.core.loop import Loop
from pymc_mgp.engines.score_steps import ScoreSteps
from pymc_mgp.model.density import Density
from pymc_mgp.model.importance import Pool

_PATHS = 4000
# The loop must match the weighted points to within these, in posterior standard deviations.
_MEDIAN_ERROR, _TAIL_ERROR, _WIDTH_ERROR = 0.09, 0.3, 0.08


def calibrated(steps: ScoreSteps, always: bool) -> tuple[ScoreSteps, Array | None]:
    """Rescale the steps so that their total covariance is the posterior's; return the trial's draws.

    Information that varies between paths adds variance, in proportion to its squared slopes.
    """
    size = len(steps.mean)
    squared_slopes = np.square(steps.slopes).reshape(-1, size).sum(axis=0).max()
    if not always and (squared_slopes < 0.05 or not steps.has_slopes):
        return steps, None
    bare = replace(steps, mean=steps.mean, readout=np.eye(size))
    blocks = Loop(bare, None, "numpy").run(_PATHS, np.random.default_rng(0))
    v = np.vstack([block.values for block in blocks]) - steps.mean

    excess = v.T @ v / _PATHS - np.eye(size)
    noise = (np.square(v).sum(axis=1) ** 2).mean() / _PATHS - np.square(
        excess + np.eye(size)
    ).sum() / _PATHS
    # Correct only what stands out from the trial's own Monte Carlo error.
    excess *= max(0, 1 - noise / np.square(excess).sum())
    readout = steps.readout @ map_eigenvalues(np.eye(size) + excess, lambda values: values**-0.5)
    return replace(steps, readout=readout), steps.mean + v @ readout.T


def matches(density: Density, draws: Array, pool: Pool) -> bool:
    """Whether the draws agree with the weighted points, margin by margin and jointly."""
    levels, kept = [0.025, 0.5, 0.975], pool.weights > 1e-12
    got = np.quantile(density.constrained(draws), levels, axis=0)
    want = weighted_quantiles(density.constrained(pool.points[kept]), pool.weights[kept], levels)
    span = want[2] - want[0]
    varies = span > 1e-9 * np.abs(want[1])
    low, middle, high = 3.92 * (got - want)[:, varies] / span[varies]
    # Right margins can hide a curved ridge, off which the density falls steeply.
    reference = density.value(pool.points[systematic_sample(pool.weights, 400)])
    shortfall = reference.mean() - density.value(draws[:400]).mean()
    import os

    if os.environ.get("DBG"):
        print(
            "pilot",
            np.abs(middle).max(),
            np.abs([low, high]).max(),
            np.abs(high - low).max() / 3.92,
            shortfall,
            reference.std(),
        )
    return bool(
        np.abs(middle).max() < _MEDIAN_ERROR
        and np.abs([low, high]).max() < _TAIL_ERROR
        and np.abs(high - low).max() / 3.92 < _WIDTH_ERROR
        and shortfall < 0.5 * reference.std()
    )
