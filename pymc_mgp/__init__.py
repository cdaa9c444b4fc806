"""Martingale posteriors for PyMC: predictive resampling in place of MCMC."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pymc_mgp._version import __version__

if TYPE_CHECKING:
    from pymc_mgp import functionals
    from pymc_mgp.core.data import Data
    from pymc_mgp.core.engine import Engine, Fitted
    from pymc_mgp.core.errors import ReliabilityWarning, UnsupportedModelError
    from pymc_mgp.core.populations.distribution import WeightedRows
    from pymc_mgp.core.populations.normal import normal_population
    from pymc_mgp.diagnostics.provenance import provenance
    from pymc_mgp.engines.bagged import Bagged
    from pymc_mgp.engines.bayesian_bootstrap import BayesianBootstrap
    from pymc_mgp.engines.conjugate_normal import ConjugateNormal
    from pymc_mgp.engines.copulas.density import Copula
    from pymc_mgp.engines.copulas.regression import CopulaClassifier, CopulaRegression
    from pymc_mgp.engines.gaussian import Gaussian
    from pymc_mgp.engines.kernel import Kernel
    from pymc_mgp.engines.parametric import Parametric
    from pymc_mgp.engines.plug_in import PlugIn
    from pymc_mgp.engines.quantiles.engines import QuantileProcess, QuantileRegression
    from pymc_mgp.engines.robust import Robust
    from pymc_mgp.resampling import resample
    from pymc_mgp.sampling import sample
    from pymc_mgp.step import MartingalePosterior

# Names are imported on first use: loading every engine would add a fifth to a small fit.
_MODULES = {
    "Bagged": "engines.bagged",
    "BayesianBootstrap": "engines.bayesian_bootstrap",
    "ConjugateNormal": "engines.conjugate_normal",
    "Copula": "engines.copulas.density",
    "CopulaClassifier": "engines.copulas.regression",
    "CopulaRegression": "engines.copulas.regression",
    "Data": "core.data",
    "Engine": "core.engine",
    "Fitted": "core.engine",
    "Gaussian": "engines.gaussian",
    "Kernel": "engines.kernel",
    "MartingalePosterior": "step",
    "Parametric": "engines.parametric",
    "PlugIn": "engines.plug_in",
    "QuantileProcess": "engines.quantiles.engines",
    "QuantileRegression": "engines.quantiles.engines",
    "ReliabilityWarning": "core.errors",
    "Robust": "engines.robust",
    "UnsupportedModelError": "core.errors",
    "WeightedRows": "core.populations.distribution",
    "normal_population": "core.populations.normal",
    "provenance": "diagnostics.provenance",
    "resample": "resampling",
    "sample": "sampling",
}

__all__ = [
    "Bagged",
    "BayesianBootstrap",
    "ConjugateNormal",
    "Copula",
    "CopulaClassifier",
    "CopulaRegression",
    "Data",
    "Engine",
    "Fitted",
    "Gaussian",
    "Kernel",
    "MartingalePosterior",
    "Parametric",
    "PlugIn",
    "QuantileProcess",
    "QuantileRegression",
    "ReliabilityWarning",
    "Robust",
    "UnsupportedModelError",
    "WeightedRows",
    "__version__",
    "functionals",
    "normal_population",
    "provenance",
    "resample",
    "sample",
]


def __getattr__(name: str) -> Any:
    if name == "functionals":
        return import_module("pymc_mgp.functionals")
    if name not in _MODULES:
        raise AttributeError(f"module 'pymc_mgp' has no attribute {name!r}")
    return getattr(import_module(f"pymc_mgp.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
