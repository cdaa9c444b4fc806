"""A trial run of the score steps, to set their scale and to judge their limit."""

from dataclasses import replace

import numpy as np

from pymc_mgp.core.arrays import Array, map_eigenvalues, systematic_sample, weighted_quantiles
from pymc_mgp.core.blocks import seeded_blocks, silent
from pymc_mgp.core.loop import Loop
from pymc_mgp.core.plan import Plan
from pymc_mgp.engines.score_steps import ScoreSteps
from pymc_mgp.model.density import Density
from pymc_mgp.model.importance import Pool

_FEWEST_PATHS, _MOST_PATHS, _TRIAL_COST = 4000, 20_000, 600_000
_SMALL_SLOPES = 0.05
_LEVELS = [0.025, 0.25, 0.5, 0.75, 0.975]
# How far the loop may be from the weighted points, beyond the Monte Carlo error of the two: in
# posterior standard deviations for the median, quartiles and tails, and as a ratio for the width.
_ALLOWED = np.array([0.03, 0.09, 0.13, 0.035])
_STANDARD_ERRORS = np.array([1.25, 1.4, 3.5, 1.0])


def _trial(steps: ScoreSteps) -> tuple[ScoreSteps, Array]:
    """Rescale the steps so that their total covariance is the posterior's; also return draws."""
    identity = np.eye(len(steps.mean))
    paths = _TRIAL_COST // (len(identity) * (len(steps.block_slots) + 4))
    paths = int(np.clip(paths, _FEWEST_PATHS, _MOST_PATHS))
    loop, rng = Loop(replace(steps, readout=identity), Plan(), "numpy"), np.random.default_rng(0)
    blocks = [
        loop.block(x.stop - x.start, each, silent) for x, each in seeded_blocks(paths, 2000, rng)
    ]
    v = np.vstack([next(block).values for block in blocks]) - steps.mean
    covariance = v.T @ v / paths
    noise = (np.mean(np.square(v).sum(axis=1) ** 2) - np.square(covariance).sum()) / paths
    # Correct only what stands out from the trial's own Monte Carlo error.
    excess = covariance - identity
    excess *= max(0, 1 - noise / np.square(excess).sum())
    readout = steps.readout @ map_eigenvalues(identity + excess, lambda values: values**-0.5)
    return replace(steps, readout=readout), steps.mean + v @ readout.T


def calibrated(steps: ScoreSteps) -> ScoreSteps:
    """Information that varies between paths adds variance, as the square of its slopes."""
    squared_slopes = np.square(steps.slopes).reshape(-1, len(steps.mean)).sum(axis=0).max(initial=0)
    return _trial(steps)[0] if steps.has_slopes and squared_slopes > _SMALL_SLOPES else steps


def verified(steps: ScoreSteps, density: Density, pool: Pool) -> ScoreSteps | None:
    """Calibrated steps whose limit agrees with the weighted points, if there are any."""
    kept = pool.weights > 1e-12
    want = weighted_quantiles(density.constrained(pool.points[kept]), pool.weights[kept], _LEVELS)
    span = want[-1] - want[0]
    varies = span > 1e-9 * np.abs(want[2])
    heights = density.value(pool.points[systematic_sample(pool.weights, 400)])
    # On a strongly curved model, large blocks react too much or too little.
    for damping in (1, 0.7, 1.3):
        try:
            candidate, draws = _trial(replace(steps, reaction=damping * steps.reaction))
        except (ValueError, AssertionError):  # a path went where no row can be simulated
            continue
        got = np.quantile(density.constrained(draws), _LEVELS, axis=0)
        low, lower, middle, upper, high = 3.92 * (got - want)[:, varies] / span[varies]
        # Right margins can hide a curved ridge, off which the density falls steeply.
        reached = np.maximum(density.value(draws[:400]), heights.min() - heights.std())
        errors = [
            np.abs(x).max() for x in (middle, [lower, upper], [low, high], (high - low) / 3.92)
        ]
        luck = np.sqrt(2 * np.log(2 * len(middle)) * (1 / len(draws) + 0.5 / pool.effective))
        on_ridge = heights.mean() - reached.mean() < 0.3 * heights.std()
        if on_ridge and (errors < _ALLOWED + luck * _STANDARD_ERRORS).all():
            return candidate
    return None
