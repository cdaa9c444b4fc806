"""Models in many styles, on seeded synthetic data, for comparison with NUTS.

``MODELS`` maps each name to its builder and its family.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

MODELS = {}
ordered = pm.distributions.transforms.ordered


def model(family, returns_model=False):
    """Register a function that declares a model's variables, given a random generator."""

    def register(declare):
        def build():
            rng = np.random.default_rng(sum(map(ord, declare.__name__)))
            if returns_model:
                return declare(rng)
            with pm.Model() as built:
                declare(rng)
            return built

        MODELS[declare.__name__] = (build, family)

    return register


def bernoulli(rng, logit):
    return (rng.logistic(size=np.shape(logit)) < logit).astype(int)


@model("regular")
def raw_polynomial(rng):
    year = rng.uniform(1950, 2020, 80)
    X = np.column_stack([np.ones(80), year, year**2])
    beta, sigma = pm.Flat("beta", shape=3), pm.HalfNormal("sigma", 1e5)
    pm.Normal("y", X @ beta, sigma, observed=3e2 * year + rng.normal(0, 4e3, 80))


@model("regular")
def wide_logistic(rng):
    X = rng.normal(size=(1000, 80))
    beta = pm.Normal("beta", 0, 1, shape=80)
    pm.Bernoulli("y", logit_p=X @ beta, observed=bernoulli(rng, X @ rng.normal(0, 0.15, 80)))


@model("regular")
def heavy_censoring(rng):
    x = rng.normal(size=300)
    lifetime, leave = np.exp(1 + 0.5 * x) * rng.weibull(1.5, 300), rng.uniform(0, 1.9, 300)
    a, b, k = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5), pm.LogNormal("k", 0, 1)
    upper = np.where(lifetime > leave, leave, np.inf)
    base = pm.Weibull.dist(k, pt.exp(a + b * x))
    pm.Censored("t", base, lower=None, upper=upper, observed=np.minimum(lifetime, leave))


@model("regular")
def censored_gamma(rng):
    shape, rate = pm.HalfNormal("shape", 5), pm.HalfNormal("rate", 5)
    y = np.minimum(rng.gamma(3, 1, 150), 4)
    pm.Censored("t", pm.Gamma.dist(shape, rate), lower=None, upper=4, observed=y)


@model("regular")
def truncated_regression(rng):
    x = rng.normal(size=300)
    y = 0.5 + x + rng.normal(size=300)
    a, b, sigma = pm.Normal("a", 0, 3), pm.Normal("b", 0, 3), pm.HalfNormal("sigma", 3)
    pm.TruncatedNormal("y", a + b * x[y > 0], sigma, lower=0, observed=y[y > 0])


@model("regular")
def hurdle_counts(rng):
    x = rng.normal(size=200)
    y = rng.poisson(np.exp(1 + 0.4 * x)) * (rng.random(200) < 0.7)
    a, b, psi = pm.Normal("a", 0, 2), pm.Normal("b", 0, 2), pm.Beta("psi", 1, 1)
    pm.HurdlePoisson("y", psi, pt.exp(a + b * x), observed=y)


@model("regular")
def quantile_regression(rng):
    x = rng.normal(size=200)
    a, b, rate = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5), pm.HalfNormal("rate", 5)
    pm.AsymmetricLaplace("y", mu=a + b * x, b=rate, q=0.75, observed=x + rng.laplace(size=200))


@model("regular")
def learned_tails(rng):
    x = rng.normal(size=120)
    a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5)
    nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("sigma", 3)
    pm.StudentT("y", nu=nu, mu=a + b * x, sigma=sigma, observed=x + rng.standard_t(4, 120))


@model("regular")
def compositions(rng):
    counts = rng.multinomial(30, rng.dirichlet([6, 3, 2, 1], 60))
    share, total = pm.Dirichlet("share", np.ones(4)), pm.LogNormal("total", 2, 1)
    pm.DirichletMultinomial("y", 30, share * total, observed=counts)


@model("regular")
def separated(rng):
    x = rng.normal(size=40)
    a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5)
    pm.Bernoulli("y", logit_p=a + b * x, observed=x > 0)


@model("regular")
def two_way_table(rng):
    y = rng.poisson(np.exp(2 + rng.normal(0, 0.3, (8, 1)) + rng.normal(0, 0.3, 5)))
    row, column = pm.ZeroSumNormal("row", 1, shape=8), pm.ZeroSumNormal("column", 1, shape=5)
    pm.Poisson("y", pt.exp(pm.Normal("a", 0, 3) + row[:, None] + column), observed=y)


@model("hierarchical")
def batting(rng):
    tries = np.append(rng.integers(20, 400, 30), 4)
    hits = np.append(rng.binomial(tries[:-1], rng.beta(27, 73, 30)), 0)
    mean, weight = pm.Uniform("mean", 0, 1), pt.exp(pm.Exponential("log_weight", 0.3))
    rate = pm.Beta("rate", mean * weight, (1 - mean) * weight, shape=31)
    pm.Binomial("hits", tries, rate, observed=hits)


@model("hierarchical")
def pumps(rng):
    hours = rng.uniform(1, 100, 12)
    shape, rate = pm.Exponential("shape", 1), pm.Gamma("rate", 1, 1)
    failure = pm.Gamma("failure", shape, rate, shape=12)
    pm.Poisson("y", failure * hours, observed=rng.poisson(rng.gamma(0.8, 1, 12) * hours))


@model("hierarchical")
def centred_funnel(rng):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2)
    theta = pm.Normal("theta", mu, tau, shape=12)
    pm.Normal("y", theta, 1, observed=rng.normal(1, 1.9, 12))


@model("hierarchical")
def three_levels(rng):
    pupil_class, class_school = np.arange(900) // 10, np.arange(90) // 5
    y = rng.normal(size=18)[class_school][pupil_class] + rng.normal(0, 0.5, 90)[pupil_class]
    mu, scales = pm.Normal("mu", 0, 5), pm.HalfNormal("scales", 2, shape=3)
    school = pm.Normal("school", mu, scales[0], shape=18)
    classes = pm.Normal("classes", school[class_school], scales[1], shape=90)
    pm.Normal("y", classes[pupil_class], scales[2], observed=y + rng.normal(size=900))


@model("hierarchical")
def nested_counts(rng):
    plot, site = np.arange(360) // 6, np.arange(360) // 24
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.6, 15)[site] + rng.normal(0, 0.4, 60)[plot]))
    of_site = pm.Normal("z_site", shape=15) * pm.HalfNormal("sd_site", 1)
    of_plot = pm.Normal("z_plot", shape=60) * pm.HalfNormal("sd_plot", 1)
    pm.Poisson("y", pt.exp(pm.Normal("a", 0, 3) + of_site[site] + of_plot[plot]), observed=y)


@model("hierarchical")
def correlated_logistic(rng):
    group, x = np.arange(1200) // 30, rng.normal(size=1200)
    true = rng.multivariate_normal([0, 1], [[1, 0.3], [0.3, 0.5]], 40)[group]
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
    u = pm.MvNormal("u", pm.Normal("mu", 0, 2, shape=2), chol=chol, shape=(40, 2))
    y = bernoulli(rng, true[:, 0] + true[:, 1] * x)
    pm.Bernoulli("y", logit_p=u[group, 0] + u[group, 1] * x, observed=y)


@model("hierarchical")
def three_slopes(rng):
    group, X = np.arange(600) // 20, np.column_stack([np.ones(600), rng.normal(size=(600, 2))])
    y = (X * rng.normal(1, [1, 0.5, 0.3], (30, 3))[group]).sum(axis=1) + rng.normal(size=600)
    chol, _, _ = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
    u = pm.Normal("mu", 0, 5, shape=3) + pm.Normal("z", shape=(30, 3)) @ chol.T
    pm.Normal("y", (X * u[group]).sum(axis=1), pm.HalfNormal("sigma", 2), observed=y)


@model("hierarchical")
def crossed_logistic(rng):
    person, item = np.divmod(np.arange(60 * 25), 25)
    y = bernoulli(rng, 0.5 + rng.normal(size=60)[person] + rng.normal(0, 0.8, 25)[item])
    of_person = pm.Normal("person", 0, pm.HalfNormal("sd_person", 2), shape=60)
    of_item = pm.Normal("z_item", shape=25) * pm.HalfNormal("sd_item", 2)
    pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 2) + of_person[person] + of_item[item], observed=y)


@model("hierarchical")
def league(rng):
    home, away = np.array([(i, j) for i in range(12) for j in range(12) if i != j]).T
    skill = rng.normal(0, 0.3, (2, 12))
    attack = pm.ZeroSumNormal("attack", pm.HalfNormal("sd_attack", 1), shape=12)
    defence = pm.ZeroSumNormal("defence", pm.HalfNormal("sd_defence", 1), shape=12)
    base = pm.Normal("base", 0, 2, shape=2)
    for side, (us, them) in enumerate([(home, away), (away, home)]):
        goals = rng.poisson(np.exp(0.5 + skill[0, us] - skill[1, them]))
        pm.Poisson(f"goals{side}", pt.exp(base[side] + attack[us] - defence[them]), observed=goals)


@model("hierarchical")
def frailty(rng):
    clinic, x = np.arange(300) // 10, rng.normal(size=300)
    t = np.exp(0.5 * x + rng.normal(0, 0.5, 30)[clinic]) * rng.weibull(1.3, 300)
    u = pm.Normal("u", pm.Normal("a", 0, 3), pt.exp(pm.Normal("log_sd", -1, 1)), shape=30)
    base = pm.Weibull.dist(pm.Gamma("k", 2, 1), pt.exp(u[clinic] + pm.Normal("b", 0, 2) * x))
    pm.Censored("t", base, lower=None, upper=2, observed=np.minimum(t, 2))


@model("hierarchical")
def robust_groups(rng):
    group = np.arange(240) // 12
    y = rng.normal(size=20)[group] + rng.standard_t(4, 240)
    u = pm.StudentT("u", nu=5, mu=pm.Normal("mu", 0, 3), sigma=pm.HalfNormal("tau", 2), shape=20)
    pm.StudentT("y", nu=4, mu=u[group], sigma=pm.HalfNormal("sigma", 2), observed=y)


@model("hierarchical")
def growth_curves(rng):
    tree, age = np.arange(105) // 7, np.tile(np.linspace(0.1, 1.6, 7), 15)
    y = rng.normal(190, 30, 15)[tree] / (1 + np.exp((0.7 - age) / 0.35)) + rng.normal(0, 8, 105)
    top = pm.Normal("top", pm.Normal("mu", 200, 100), pm.HalfNormal("tau", 50), shape=15)
    mean = top[tree] * pt.sigmoid((age - pm.Normal("mid", 1, 1)) / pm.LogNormal("width", -1, 1))
    pm.Normal("y", mean, pm.HalfNormal("sigma", 20), observed=y)


@model("hierarchical")
def smoother(rng):
    x = np.sort(rng.uniform(0, 10, 150))
    covariance = pm.HalfNormal("eta", 2) ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("ell", 5, 10))
    f = pm.gp.HSGP(m=[25], c=1.8, cov_func=covariance).prior("f", x[:, None])
    pm.Normal("y", f, pm.HalfNormal("sigma", 1), observed=np.sin(x) + rng.normal(0, 0.4, 150))


@model("hierarchical", returns_model=True)
def formula(rng):
    import bambi

    frame = pd.DataFrame({"g": np.arange(400) // 16, "x": rng.normal(3, 1, 400)})
    slopes = rng.normal(0.3, 0.15, 25)[frame.g]
    frame["y"] = rng.poisson(np.exp(rng.normal(0, 0.4, 25)[frame.g] + slopes * frame.x))
    outer = bambi.Model("y ~ x + (x | g)", frame, family="poisson")
    outer.build()
    return outer.backend.model


@model("dependent")
def garch(rng):
    y, variance = np.zeros(500), 1.0
    for t in range(1, 500):
        variance = 0.1 + 0.2 * y[t - 1] ** 2 + 0.7 * variance
        y[t] = np.sqrt(variance) * rng.normal()
    alpha = pm.Uniform("alpha", 0, 1)
    beta = pm.Uniform("beta", 0, 1 - alpha)
    pm.GARCH11("y", pm.HalfNormal("omega", 1), alpha, beta, initial_vol=1.0, observed=y)


@model("dependent")
def moving_average(rng):
    shocks = rng.normal(size=201)
    y, weight, mu = 1 + shocks[1:] + 0.6 * shocks[:-1], pm.Uniform("w", -1, 1), pm.Normal("mu")
    errors = pytensor.scan(
        lambda now, error, weight, mu: now - mu - weight * error,
        sequences=pt.as_tensor(y),
        outputs_info=pt.zeros(()),
        non_sequences=[weight, mu],
        return_updates=False,
    )
    pm.Potential("fit", pm.logp(pm.Normal.dist(0, pm.HalfNormal("sigma", 2)), errors).sum())


@model("dependent")
def local_level(rng):
    y = np.cumsum(rng.normal(0, 0.5, 80)) + rng.normal(size=80)
    start = pm.Normal.dist(0, 5)
    level = pm.GaussianRandomWalk("level", 0, pm.HalfNormal("drift", 1), init_dist=start, shape=80)
    pm.Normal("y", level, pm.HalfNormal("sigma", 2), observed=y)


@model("hard")
def three_components(rng):
    y = rng.normal(np.array([-3, 0, 4])[rng.choice(3, 300, p=[0.3, 0.5, 0.2])], 0.9)
    mu = pm.Normal("mu", 0, 5, shape=3, transform=ordered, initval=[-1, 0, 1])
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), mu, pm.HalfNormal("sigma", 2), observed=y)


@model("hard")
def horseshoe(rng):
    X = rng.normal(size=(60, 8))
    scale = pm.HalfCauchy("tau", 0.3) * pm.HalfCauchy("local", 1, shape=8)
    mean = X @ (pm.Normal("z", shape=8) * scale)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=2 * X[:, 0] + rng.normal(size=60))


@model("hard")
def measurement_error(rng):
    true = rng.normal(size=50)
    x = pm.Normal("x", pm.Normal("mu_x", 0, 2), pm.HalfNormal("sd_x", 2), shape=50)
    pm.Normal("measured", x, 0.5, observed=rng.normal(true, 0.5))
    mean = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x
    pm.Normal("y", mean, pm.LogNormal("sigma", 0, 0.5), observed=rng.normal(1 + true, 0.8))


@model("hard")
def broken_stick(rng):
    x = rng.uniform(0, 10, 100)
    knot, slopes = pm.Uniform("knot", 1, 9), pm.Normal("slopes", 0, 3, shape=3)
    mean = slopes[0] + slopes[1] * x + slopes[2] * pt.maximum(x - knot, 0)
    y = np.maximum(x - 6, 0) + rng.normal(0, 0.5, 100)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)


@model("hard")
def volatility(rng):
    y = rng.normal(size=150) * np.exp(np.cumsum(rng.normal(0, 0.15, 150)))
    log_sd = pm.Normal("start") + pm.HalfNormal("step", 0.3) * pm.Normal("z", shape=150).cumsum()
    pm.Normal("y", 0, pt.exp(log_sd), observed=y)
