"""The three estimators, their results, and saved models."""

from mixedrec.estimators.comparison import anova
from mixedrec.estimators.mixed.model import MixedLM, mixedlm
from mixedrec.estimators.moments import moments
from mixedrec.estimators.ols import ols
from mixedrec.estimators.saving import load

__all__ = ["MixedLM", "anova", "load", "mixedlm", "moments", "ols"]
