"""Time every engine, functional and diagnostic, by interface and back end, beside its baseline.

python benchmarks/speed.py [section ...] [--only TEXT] [--backends numpy jax]

Each cell is a new process that has imported PyMC. It gives the seconds of a first call, with any
compilation that the disk's cache does not hold, and of a second one. Jobs draw 4 x 1,000.
"""

import argparse
import logging
import multiprocessing
import resource
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import speed_cases as cases
from threadpoolctl import threadpool_limits

import pymc_mgp as mgp
from pymc_mgp import functionals as F

LONG = 10
"""A first call of more seconds than this is not repeated."""


class Cell(NamedTuple):
    first: float
    again: float
    gigabytes: float

    def __str__(self):
        return f"{self.first:.2f}, {self.again:.2f}"


def _measure(case, args, options, threads):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    call, seconds = case(*args, **options), []
    with threadpool_limits(threads):
        while len(seconds) < 2 and sum(seconds) < LONG:
            began = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return Cell(seconds[0], seconds[-1], peak)


def apart(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *args).result()


def timed(case, *args, threads=None, **options):
    return apart(_measure, case, args, options, threads)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def ratio(slow, fast):
    return f"{slow / fast:.{0 if slow > 10 * fast else 1}f}×"


def models(wanted, backends):
    """nutpie's first call over that of mgp.sample and of pm.sample, on the default back end."""
    row("Model", "Engine", "nutpie", "`sample`", "Ratio", "`pm.sample`", "Ratio", *backends)
    for build, size in [(cases.logistic, x) for x in (300, 30_000)] + [
        (cases.grouped, x) for x in (30, 1000)
    ]:
        engines = cases.MODEL_ENGINES if build is cases.logistic else ["Robust"]
        engines = [x for x in engines if wanted(f"{build.__name__} {size} {x}")]
        peer = engines and timed(cases.on_model, build, size, None, "nutpie")
        for engine in engines:
            job = partial(timed, cases.on_model, build, size, engine)
            ours = [job(interface) for interface in ("sample", "pm.sample")]
            cells = [x for cell in ours for x in (cell, ratio(peer.first, cell.first))]
            others = (job("sample", backend) for backend in backends)
            row(f"{build.__name__}, {size:,}", engine, f"{peer.first:.1f}", *cells, *others)


def _fitted(build, size, interface):
    logging.disable(logging.WARNING)
    call, began = cases.on_model(build, size, "Robust", interface), time.perf_counter()
    idata = call()
    seconds = time.perf_counter() - began
    # Imported late, so that no timed call finds ArviZ already loaded.
    from against_nuts import least_ess, quantiles

    return seconds, least_ess(idata), quantiles(idata, sorted(idata.posterior.data_vars))


def large(wanted, backends):
    """One call of mgp.sample beside one of nutpie, with the worst errors in standard deviations."""
    from against_nuts import errors

    jobs = {
        "100,000 rows, 20 columns": (partial(cases.logistic, columns=20), 10**5),
        "2,000 groups": (cases.grouped, 2000),
    }
    row("Model", "nutpie", "`sample`", "Ratio", "Of ESS/s", "Errors")
    for name in filter(wanted, jobs):
        slow, their_ess, want = apart(_fitted, *jobs[name], "nutpie")
        fast, ess, got = apart(_fitted, *jobs[name], "sample")
        ratios = ratio(slow, fast), ratio(ess / fast, their_ess / slow)
        row(name, f"{slow:.0f}", f"{fast:.2f}", *ratios, errors(got, want))


def engines(wanted, backends):
    """Against the published algorithm: 5,000 plain steps on JAX, scaled up from 400 draws."""
    row("Engine", "Rows", "`resample`", "Plain loop", "Ratio", *backends)
    for name, (*_, sizes) in cases.ROW_ENGINES.items():
        for rows in filter(lambda x: wanted(f"{name} {x}"), sizes):
            job = partial(timed, cases.on_rows, name, rows)
            ours, baseline = job(), ["", ""]
            if rows == sizes[0] and not name.startswith("Bagged"):
                plain = job("jax", horizon=5000, draws=400, chains=1).again * 10
                baseline = [f"{plain:.1f}", ratio(plain, ours.again)]
            row(name, f"{rows:,}", ours, *baseline, *map(job, backends))


def functionals(wanted, backends):
    """Under BayesianBootstrap, against a NumPy loop over Dirichlet weights."""
    row("Functional", "Rows", "`resample`", "Loop", "Ratio")
    for name in filter(wanted, cases.FUNCTIONALS):
        for rows in (300, 30_000):
            ours, plain = (timed(cases.functional, name, rows, x) for x in (False, True))
            row(name, f"{rows:,}", ours, f"{plain.again:.2f}", ratio(plain.again, ours.again))


def diagnostics(wanted, backends):
    """Against az.summary, az.plot_dist, the bare fits of a study, or one fit with a horizon."""
    row("Diagnostic", "Rows", "Seconds", "Baseline", "Ratio")
    for name in filter(wanted, cases.DIAGNOSTICS):
        for rows in (300, 10_000):
            ours, plain = (timed(cases.diagnostic, name, rows, x) for x in (False, True))
            row(name, f"{rows:,}", ours, plain, ratio(plain.again, ours.again))


def growth(wanted, backends):
    """Each job at a size and at ten times it: seconds, the first calls' ratio, and peak memory."""
    wide = partial(cases.logistic, columns=20)
    jobs = {
        "logistic, 100,000 rows": lambda k: (cases.on_model, wide, k * 10**5, "Robust", "sample"),
        "2,000 groups": lambda k: (cases.on_model, cases.grouped, k * 2000, "Robust", "sample"),
        "refit, 500 rows": lambda k: (cases.refit, k * 500),
        **{
            f"{name}, {large // 10:,} rows": lambda k, job=name, rows=large: (
                cases.on_rows,
                job,
                k * rows // 10,
            )
            for name, (*_, (_, large)) in cases.ROW_ENGINES.items()
        },
    }
    for name, job in [
        ("Robust", partial(cases.on_model, cases.logistic, 300, "Robust", "sample")),
        ("Copula", partial(cases.on_rows, "Copula", 150)),
    ]:
        jobs[f"{name}, 40,000 draws"] = lambda k, job=job: (partial(job, draws=k * 10_000),)
    row("Job", "Seconds", "At ten times", "Growth", "GB", "At ten times")
    for name in filter(wanted, jobs):
        small, big = (timed(*jobs[name](k)) for k in (1, 10))
        seconds = (small, big, ratio(big.first, small.first))
        row(name, *seconds, f"{small.gigabytes:.1f}", f"{big.gigabytes:.1f}")


def horizons(wanted, backends):
    """The plain loop on each back end, from which the thresholds of "auto" are set."""
    row("Engine", "Horizon", "numpy", *backends, "auto")
    jobs = {"Parametric": partial(cases.on_model, cases.logistic, 300, "Parametric", "sample")}
    jobs |= {
        name: partial(cases.on_rows, name, 150)
        for name in ("Gaussian", "BayesianBootstrap", "Copula", "CopulaRegression")
    }
    for name in filter(wanted, jobs):
        for horizon in (100, 1000):
            each = (timed(jobs[name], x, horizon=horizon) for x in ("numpy", *backends, "auto"))
            row(name, f"{horizon:,}", *each)


def cores(wanted, backends):
    """With one thread, and with all that BLAS is allowed."""
    jobs = {
        "Robust, 300,000 rows": (cases.on_model, cases.logistic, 300_000, "Robust", "sample"),
        "Robust, 1,000 groups": (cases.on_model, cases.grouped, 1000, "Robust", "sample"),
        "BayesianBootstrap, 3,000 rows": (
            partial(cases.on_model, cases.logistic, 3000, "BayesianBootstrap", "sample"),
        ),
        **{name: (cases.on_rows, name, 150) for name in cases.ROW_ENGINES if "opula" in name},
    }
    row("Job", "One thread", "All", "Ratio")
    for name in filter(wanted, jobs):
        one, every = (timed(*jobs[name], threads=x).again for x in (1, None))
        row(name, f"{one:.2f}", f"{every:.2f}", ratio(one, every))


def _overhead(name, as_frame):
    """The share of a call that is spent outside the estimator's own fit and predict."""
    import pandas as pd
    from sklearn import ensemble, linear_model

    warnings.simplefilter("ignore")
    kind, inside = getattr(linear_model, name, None) or getattr(ensemble, name), [0.0]

    def clocked(method):
        def run(*args, **kwargs):
            began = time.perf_counter()
            answer = method(*args, **kwargs)
            inside[0] += time.perf_counter() - began
            return answer

        return run

    classifies = hasattr(kind, "predict_proba")
    for method in ("fit", "predict_proba" if classifies else "predict"):
        setattr(kind, method, clocked(getattr(kind, method)))
    X = cases.rng.normal(size=(100, 4))
    y, X = cases.rng.normal(X.sum(axis=1)), pd.DataFrame(X, columns=[*"abcd"]) if as_frame else X
    estimator = kind(n_estimators=10) if "Forest" in name else kind()
    asked = {"m": F.mean(at=X[:3]), "all": F.mean()}
    for draws, horizon in [(1, 2), (50, None if "Forest" not in name else 30)]:
        inside[0], began = 0.0, time.perf_counter()
        options = {"draws": draws, "chains": 1, "horizon": horizon, "progressbar": False}
        mgp.resample(y > 0 if classifies else y, mgp.BlackBox(estimator), asked, X, **options)
    return inside[0], time.perf_counter() - began


def black_boxes(wanted, backends):
    """Our own time as a share of the predictor's, for 50 paths from 100 rows."""
    row("Estimator", "`X`", "Its seconds", "Our share")
    names = ["LinearRegression", "BayesianRidge", "LogisticRegression", "RandomForestClassifier"]
    for name in filter(wanted, names):
        for as_frame in (False, True):
            own, whole = apart(_overhead, name, as_frame)
            row(name, "DataFrame" if as_frame else "array", f"{own:.1f}", f"{whole / own - 1:.1%}")


def imports(wanted, backends):
    """After `import pymc`: the median of five."""
    row("Statement", "Seconds")
    for statement in (
        "import pymc_mgp",
        "from pymc_mgp import sample",
        "from pymc_mgp import resample",
    ):
        code = f"import pymc, time; t = time.time(); {statement}; print(time.time() - t)"
        runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
        row(f"`{statement}`", f"{np.median(runs):.3f}")


SECTIONS = [
    models,
    large,
    engines,
    functionals,
    diagnostics,
    growth,
    horizons,
    cores,
    black_boxes,
    imports,
]

if __name__ == "__main__":
    by_name = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(by_name)}; all by default")
    parser.add_argument("--only", default="", help="the jobs whose name contains this")
    parser.add_argument("--backends", nargs="*", default=["c", "numba", "jax"])
    args = parser.parse_args()
    multiprocessing.set_forkserver_preload(["pymc", "scipy.stats"])
    for name in args.sections or by_name:
        print(f"\n{name}: {by_name[name].__doc__}")
        by_name[name](lambda job: args.only in job, args.backends)
