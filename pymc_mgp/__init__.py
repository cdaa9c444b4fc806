"""Martingale posteriors for PyMC: predictive resampling in place of MCMC."""

from pymc_mgp._version import __version__
from pymc_mgp.core.engine import Engine, Fitted
from pymc_mgp.core.errors import ReliabilityWarning, UnsupportedModelError
from pymc_mgp.diagnostics.provenance import provenance
from pymc_mgp.engines.bayesian_bootstrap import BayesianBootstrap
from pymc_mgp.engines.parametric import Parametric
from pymc_mgp.engines.robust import Robust
from pymc_mgp.sampling import sample
from pymc_mgp.step import MartingalePosterior

__all__ = [
    "BayesianBootstrap",
    "Engine",
    "Fitted",
    "MartingalePosterior",
    "Parametric",
    "ReliabilityWarning",
    "Robust",
    "UnsupportedModelError",
    "__version__",
    "provenance",
    "sample",
]
