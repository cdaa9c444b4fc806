"""Martingale posteriors for PyMC: predictive resampling in place of MCMC."""

from pymc_mgp import functionals
from pymc_mgp._version import __version__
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
