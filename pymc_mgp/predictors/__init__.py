"""Predictors for :class:`~pymc_mgp.BlackBox`: the protocol, and adapters to other libraries."""

from pymc_mgp.predictors.protocol import Discrete, Predictor, Query

__all__ = ["Discrete", "Predictor", "Query"]
