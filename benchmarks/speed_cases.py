"""The jobs that speed.py times. Each builds its inputs, and returns the call to time."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_mgp as mgp
from pymc_mgp import functionals as F

rng = np.random.default_rng(0)
QUIET = {"progressbar": False, "random_seed": 1}
GRID = np.linspace(-2.5, 2.5, 100)


def logistic(rows, columns=5):
    X = rng.normal(size=(rows, columns))
    y = rng.logistic(size=rows) < X @ rng.normal(0, 0.3, columns)
    with pm.Model() as model:
        slopes = pm.Normal("b", shape=columns)
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 2) + X @ slopes, observed=y)
    return model


def grouped(groups):
    group, x = np.arange(20 * groups) // 20, rng.normal(size=20 * groups)
    y = rng.logistic(size=len(x)) < x - 0.5 + rng.normal(size=groups)[group]
    with pm.Model() as model:
        effect = pm.Normal("a", 0, 2) + pm.HalfNormal("tau", 1) * pm.Normal("z", shape=groups)
        pm.Bernoulli("y", logit_p=effect[group] + pm.Normal("b", 0, 2) * x, observed=y)
    return model


def on_model(build, size, engine, interface, backend="auto", **options):
    model = build(size)
    if interface == "nutpie":
        return lambda: pm.sample(model=model, chains=4, nuts_sampler="nutpie", quiet=True, **QUIET)
    ours = {"engine": MODEL_ENGINES[engine](), "backend": backend, "model": model}
    if interface == "sample":
        return lambda: mgp.sample(**ours, **options, **QUIET)
    theirs = {"chains": 4, "cores": 1, "model": model, "quiet": True}
    return lambda: pm.sample(step=mgp.MartingalePosterior(**ours), **theirs, **QUIET)


MODEL_ENGINES = {
    "Robust": lambda: mgp.Robust(),
    "Parametric": lambda: mgp.Parametric(),
    "BayesianBootstrap": lambda: mgp.BayesianBootstrap(),
    "Bagged": lambda: mgp.Bagged(mgp.Parametric(), 10),
}


def humps(rows):
    return rng.normal(rng.choice([-1, 1], rows), 0.4), None


def curve(rows):
    x = rng.uniform(-2, 2, rows)
    return np.sin(2 * x) + rng.normal(0, 0.3, rows), x


def pairs(rows):
    return np.column_stack(curve(rows)), None


def classes(rows):
    y, x = curve(rows)
    return y > 0, x


def log_scale_normal(mean, log_sd):
    return pm.Normal.dist(mean, pm.math.exp(log_sd))


def straight_line(y, X, new, rng):
    slope, intercept = np.polyfit(X[:, 0], y, 1)
    return stats.norm(intercept + slope * new[:, 0], y.std())


AT = np.linspace(-1.5, 1.5, 10)
# The engine, its data, its functional, and its small and large numbers of rows.
ROW_ENGINES = {
    "BayesianBootstrap": (lambda: mgp.BayesianBootstrap(), humps, F.quantile(0.9), (150, 10**6)),
    "ConjugateNormal": (lambda: mgp.ConjugateNormal(), humps, F.mean(), (150, 10**6)),
    "Gaussian": (lambda: mgp.Gaussian(), humps, F.quantile(0.9), (150, 10**6)),
    "PlugIn": (lambda: mgp.PlugIn(log_scale_normal, start=[0, 0]), humps, F.mean(), (150, 10**5)),
    "Kernel": (lambda: mgp.Kernel(), humps, F.density(GRID), (150, 10**5)),
    "Copula": (lambda: mgp.Copula(), humps, F.density(GRID), (150, 10**5)),
    "Copula, 2 columns": (lambda: mgp.Copula(), pairs, F.mean(), (150, 1500)),
    "CopulaRegression": (lambda: mgp.CopulaRegression(), curve, F.mean(at=AT), (150, 1500)),
    "CopulaClassifier": (lambda: mgp.CopulaClassifier(), classes, F.mean(at=AT), (150, 1500)),
    "QuantileProcess": (lambda: mgp.QuantileProcess(), humps, F.quantile(0.9), (150, 10**6)),
    "QuantileRegression": (lambda: mgp.QuantileRegression(), curve, F.mean(at=AT), (150, 30_000)),
    "Bagged(Gaussian)": (lambda: mgp.Bagged(mgp.Gaussian()), humps, F.mean(), (150, 10**5)),
    "BlackBoxCopula": (
        lambda: mgp.BlackBoxCopula(straight_line),
        curve,
        F.mean(at=AT),
        (150, 10**5),
    ),
}


def on_rows(name, rows, backend="auto", **options):
    make, simulate, functional, _ = ROW_ENGINES[name]
    (y, X), engine = simulate(rows), make()
    return lambda: mgp.resample(
        y, engine, {"f": functional}, X, backend=backend, **options, **QUIET
    )


def weighted_median(y, weights):
    return np.quantile(y, 0.5, weights=weights, method="inverted_cdf")


def least_squares(y, weights, x):
    return np.polyfit(x, y, 1, w=np.sqrt(weights))


def lift(y, weights, x):
    return np.average(y, weights=weights * (x > 0)) - np.average(y, weights=weights * (x <= 0))


# Each functional, and what a user would write for one set of weights without it.
FUNCTIONALS = {
    "mean": (F.mean(), lambda y, w, x: w @ y),
    "variance": (F.variance(), lambda y, w, x: w @ (y - w @ y) ** 2),
    "quantile": (F.quantile(0.5), lambda y, w, x: weighted_median(y, w)),
    "cdf": (F.cdf(GRID), lambda y, w, x: np.histogram(y, GRID, weights=w)[0].cumsum()),
    "probability": (F.probability(), lambda y, w, x: np.bincount(y, w)),
    "lift": (F.lift(F.mean(by="arm"), baseline=False), lift),
    "argmin": (
        F.argmin(lambda b, y, X: (y - b[0] - b[1] * X[:, 0]) ** 2, [0, 0]),
        least_squares,
    ),
    "callable": (lambda y, w: w @ np.abs(y), lambda y, w, x: w @ np.abs(y)),
}


def functional(name, rows, by_hand=False):
    (y, x), (ours, plain) = curve(rows), FUNCTIONALS[name]
    y = (y > 0).astype(int) if name == "probability" else y
    X = {"lift": pd.DataFrame({"arm": x > 0}), "argmin": x}.get(name)
    if by_hand:
        return lambda: [plain(y, rng.dirichlet(np.ones(rows)), x) for _ in range(4000)]
    return lambda: mgp.resample(y, mgp.BayesianBootstrap(), {"f": ours}, X, **QUIET)


def diagnostic(name, size, baseline=False):
    """The baselines are ArviZ's summary, or the fits that the diagnostic is about."""
    import arviz as az

    if name in ("diagnose", "compare_posteriors", "plot_comparison"):
        model = grouped(size // 20)
        first, second = (mgp.sample(model=model, progressbar=False) for _ in "12")
        both = {"a": first, "b": second}
        return {
            "diagnose": (lambda: mgp.diagnose(first), lambda: az.summary(first)),
            "compare_posteriors": (
                lambda: mgp.compare_posteriors(both),
                lambda: [az.summary(x) for x in both.values()],
            ),
            "plot_comparison": (
                lambda: mgp.plot_comparison(both, var_names=["a", "b", "tau"]),
                lambda: az.plot_dist(both, var_names=["a", "b", "tau"]),
            ),
        }[name][baseline]
    y = humps(size)[0]
    if name == "coverage":

        def fit(y, rng=None):
            return mgp.resample(y, mgp.Gaussian(), {"m": F.mean()}, chains=1, **QUIET)

        if baseline:
            return lambda: [fit(humps(size)[0]) for _ in range(50)]
        return lambda: mgp.coverage(fit, lambda rng: humps(size)[0], 0.0, datasets=50, **QUIET)
    if name == "check_engine, model":
        model = logistic(size)
        if baseline:
            return lambda: mgp.sample(model=model, horizon=1000, **QUIET)
        return lambda: mgp.check_engine(mgp.Parametric(), model=model)
    if baseline:
        return lambda: mgp.resample(y, mgp.Copula(), {"m": F.mean()}, horizon=200, **QUIET)
    return lambda: mgp.check_engine(mgp.Copula(), y)


DIAGNOSTICS = [
    "diagnose",
    "compare_posteriors",
    "plot_comparison",
    "coverage",
    "check_engine, model",
    "check_engine, rows",
]


def refit(rows):
    with pm.Model() as model:
        X, y = pm.Data("X", np.zeros((1, 5))), pm.Data("y_data", np.zeros(1))
        mean = pm.Normal("a", 0, 5) + X @ pm.Normal("b", 0, 5, shape=5)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y, shape=mean.shape)

    def run():
        values = rng.normal(size=(rows + rng.integers(20), 5))
        pm.set_data({"X": values, "y_data": rng.normal(values.sum(axis=1))}, model=model)
        return mgp.sample(model=model, **QUIET)

    return run
