"""The three estimators, their results, and saved models."""

from mixedrec.estimators.mixed.model import MixedLM, mixedlm
from mixedrec.estimators.moments import moments

__all__ = ["MixedLM", "mixedlm", "moments"]
