"""Predictors for :class:`~pymc_mgp.BlackBox`: the protocol, and adapters to other libraries."""

from pymc_mgp.predictors.language_model import LanguageModel
from pymc_mgp.predictors.protocol import Discrete, Predictor, Query
from pymc_mgp.predictors.scikit_learn import ScikitLearn
from pymc_mgp.predictors.tabpfn import TabPFN

__all__ = ["Discrete", "LanguageModel", "Predictor", "Query", "ScikitLearn", "TabPFN"]
