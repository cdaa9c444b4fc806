"""Martingale posteriors for PyMC: predictive resampling in place of MCMC."""

import lazy_loader

from pymc_mgp._version import __version__ as __version__

# The names in __init__.pyi are imported on first use: loading them all would slow a small fit.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
