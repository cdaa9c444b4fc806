"""A trial run of the score steps, to set their scale and to judge their limit."""

from dataclasses import replace

import numpy as np

from pymc_mgp.core.arrays import Array, map_eigenvalues, systematic_sample, weighted_quantiles
from pymc_mgp.core.loop import Loop
from pymc_mgp.engines.score_steps import ScoreSteps
from pymc_mgp.model.density import Density
from pymc_mgp.model.importance import Pool

_PATHS = 4000
_SMALL_SLOPES = 0.05
_LEVELS = [0.025, 0.5, 0.975]
# The loop must match the weighted points to within these, in posterior standard deviations.
_MEDIAN_ERROR, _TAIL_ERROR, _WIDTH_ERROR = 0.09, 0.3, 0.08


def _trial(steps: ScoreSteps) -> tuple[ScoreSteps, Array]:
    """Rescale the steps so that their total covariance is the posterior's; also return draws."""
    identity = np.eye(len(steps.mean))
    blocks = Loop(replace(steps, readout=identity), None, "numpy").run(
        _PATHS, np.random.default_rng(0)
    )
    v = np.vstack([block.values for block in blocks]) - steps.mean
    covariance = v.T @ v / _PATHS
    noise = (np.mean(np.square(v).sum(axis=1) ** 2) - np.square(covariance).sum()) / _PATHS
    # Correct only what stands out from the trial's own Monte Carlo error.
    excess = covariance - identity
    excess *= max(0, 1 - noise / np.square(excess).sum())
    readout = steps.readout @ map_eigenvalues(identity + excess, lambda values: values**-0.5)
    return replace(steps, readout=readout), steps.mean + v @ readout.T


def calibrated(steps: ScoreSteps) -> ScoreSteps:
    """Information that varies between paths adds variance, as the square of its slopes."""
    squared_slopes = np.square(steps.slopes).reshape(-1, len(steps.mean)).sum(axis=0).max()
    return _trial(steps)[0] if steps.has_slopes and squared_slopes > _SMALL_SLOPES else steps


def verified(steps: ScoreSteps, density: Density, pool: Pool) -> ScoreSteps | None:
    """Calibrated steps whose limit agrees with the weighted points, if there are any."""
    kept = pool.weights > 1e-12
    want = weighted_quantiles(density.constrained(pool.points[kept]), pool.weights[kept], _LEVELS)
    span = want[2] - want[0]
    varies = span > 1e-9 * np.abs(want[1])
    heights = density.value(pool.points[systematic_sample(pool.weights, 400)])
    # Large blocks overshoot on a strongly curved model, so try damping them.
    for damping in (1, 0.7):
        candidate, draws = _trial(replace(steps, reaction=np.array(damping * steps.reaction)))
        got = np.quantile(density.constrained(draws), _LEVELS, axis=0)
        low, middle, high = 3.92 * (got - want)[:, varies] / span[varies]
        # Right margins can hide a curved ridge, off which the density falls steeply.
        reached = np.maximum(density.value(draws[:400]), heights.min() - heights.std())
        if (
            np.abs(middle).max() < _MEDIAN_ERROR
            and np.abs([low, high]).max() < _TAIL_ERROR
            and np.abs(high - low).max() / 3.92 < _WIDTH_ERROR
            and heights.mean() - reached.mean() < 0.3 * heights.std()
        ):
            return candidate
    return None
