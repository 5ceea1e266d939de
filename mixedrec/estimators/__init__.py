"""The estimators, their results, and saved models. Least squares is in the subpackage `ols`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mixedrec.estimators.any_family import glmm
from mixedrec.estimators.latent.model import latent
from mixedrec.estimators.loaded import load
from mixedrec.estimators.moments import moments
from mixedrec.estimators.planning import power
from mixedrec.estimators.votes.model import pairwise

if TYPE_CHECKING:
    from mixedrec.estimators.comparison import anova
    from mixedrec.estimators.mixed.model import MixedLM, mixedlm

# These load on first use, since they need statsmodels, which is slow to import.
_HOMES = {"MixedLM": "mixed.model", "anova": "comparison", "mixedlm": "mixed.model"}

__all__ = ["MixedLM", "anova", "glmm", "latent", "load", "mixedlm", "moments", "pairwise", "power"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
