"""Small models that several test files use."""

import numpy as np
import pymc as pm


def normal_mean(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("theta", 0, 1), 1, observed=y)
    return model


def design(rng, rows):
    return np.column_stack([np.ones(rows), rng.normal(size=rows)])


def linear(X, y):
    """Its posterior is Student-t about the least-squares fit."""
    with pm.Model() as model:
        X, y = pm.Data("X", X), pm.Data("y_data", y)
        beta, sigma = pm.Flat("beta", shape=2), pm.math.exp(pm.Flat("log_sigma"))
        pm.Normal("y", X @ beta, sigma, observed=y, shape=X.shape[0])
    return model


def linear_posterior(X, y):
    """The exact mean and standard deviation of ``beta`` in :func:`linear`."""
    beta = np.linalg.lstsq(X, y)[0]
    variance = np.square(y - X @ beta).sum() / (len(y) - X.shape[1] - 2)
    return beta, np.sqrt(variance * np.diag(np.linalg.inv(X.T @ X)))


def varying_means(y, centred=True):
    """One row per group, with unit noise."""
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 3)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=len(y))
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=len(y)))
        pm.Normal("y", theta, 1, observed=y)
    return model
