"""Functionals: what is read off each completed population.

Any callable ``f(values, weights)``, or ``f(values, weights, X)``, is one too.
"""

from pymc_mgp.functionals.argmin import argmin
from pymc_mgp.functionals.lift import lift
from pymc_mgp.functionals.summaries import cdf, density, mean, probability, quantile, variance

__all__ = ["argmin", "cdf", "density", "lift", "mean", "probability", "quantile", "variance"]
