"""Comparisons with exact answers, in units of Monte Carlo error."""

import numpy as np
import pymc as pm

import pymc_mgp as mgp

LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
ERRORS = 4.5


def fit(rng, model=None, **options):
    return mgp.sample(model=model, random_seed=rng, progressbar=False, **options)


def fit_parametric(rng, model=None, **options):
    return fit(rng, model, engine=mgp.Parametric(), **options)


def fit_by_step(rng, model=None, sample=None, **options):
    settings = {"chains": 4, "cores": 1, "compute_convergence_checks": False} | (sample or {})
    step = mgp.MartingalePosterior(model=model, **options)
    return pm.sample(step=step, model=model, random_seed=rng, progressbar=False, **settings)


def flat(idata, name):
    values = idata.posterior[name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def sources(idata):
    return set(mgp.provenance(idata).source)


def independent_draws(idata):
    """Picking among weighted particles adds their error to that of the draws."""
    particles = float(idata.sample_stats.effective_particles[0, 0])
    return 1 / (1 / idata.sample_stats.horizon.size + np.nan_to_num(1 / particles))


def assert_moments(idata, name, mean, sd, slack=0.0):
    """``slack`` allows for approximation error, as a share of the standard deviation."""
    draws, count = flat(idata, name), independent_draws(idata)
    standard = (draws - draws.mean(axis=0)) / draws.std(axis=0)
    centre = np.abs(draws.mean(axis=0) - mean) / sd
    spread = np.abs(draws.std(axis=0) / sd - 1)
    assert np.all(centre < ERRORS / np.sqrt(count) + slack), centre
    assert np.all(spread < ERRORS * np.std(standard**2, axis=0) / 2 / np.sqrt(count) + slack), (
        spread
    )


def assert_cdf(idata, values, cdf, slack=0.0):
    """``slack`` is a shift in standard deviations, as it would move a normal's levels."""
    reached = cdf(np.quantile(values, LEVELS))
    error = np.sqrt(LEVELS * (1 - LEVELS) / independent_draws(idata))
    normal_density = np.array([0.058, 0.318, 0.399, 0.318, 0.058])
    assert np.all(np.abs(reached - LEVELS) < ERRORS * error + slack * normal_density), reached


def grid_cdf(grid, log_density):
    """The cdf of a density known on an even grid."""
    weights = np.exp(log_density - np.max(log_density))
    edges = np.append(grid, 2 * grid[-1] - grid[-2]) - (grid[1] - grid[0]) / 2
    return lambda values: np.interp(values, edges, np.append(0, weights.cumsum()) / weights.sum())


def assert_matches_grid(idata, axes, log_density, slack=0.0):
    """Check each margin of a posterior that is small enough to integrate on a grid."""
    log_density = log_density(*np.meshgrid(*axes.values(), indexing="ij", sparse=True))
    weights = np.exp(log_density - log_density.max())
    for axis, (name, grid) in enumerate(axes.items()):
        margin = np.moveaxis(weights, axis, 0).reshape(len(grid), -1).sum(axis=1)
        assert_cdf(idata, flat(idata, name), grid_cdf(grid, np.log(margin + 1e-300)), slack)


def sandwich(X, residuals, curvature=1.0, clusters=None, weights=1.0):
    """Standard errors of a generalised linear model's coefficients."""
    bread = np.linalg.inv((X.T * curvature * weights) @ X)
    scores = X * (residuals * weights)[:, None]
    if clusters is not None:
        scores = np.array([scores[clusters == label].sum(axis=0) for label in np.unique(clusters)])
    return np.sqrt(np.diag(bread @ scores.T @ scores @ bread))


def resample(rng, y, engine, functionals, X=None, **options):
    return mgp.resample(y, engine, functionals, X, random_seed=rng, progressbar=False, **options)
