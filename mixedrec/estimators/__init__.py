"""The estimators, their results, and saved models."""

from mixedrec.estimators.any_family import glmm
from mixedrec.estimators.comparison import anova
from mixedrec.estimators.latent.model import latent
from mixedrec.estimators.loaded import load
from mixedrec.estimators.mixed.model import MixedLM, mixedlm
from mixedrec.estimators.moments import moments
from mixedrec.estimators.ols import ols
from mixedrec.estimators.planning import power
from mixedrec.estimators.votes.model import pairwise

__all__ = ["MixedLM", "anova", "glmm", "latent", "load", "mixedlm", "moments", "ols", "pairwise", "power"]
