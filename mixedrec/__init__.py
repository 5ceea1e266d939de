"""Fast, cross-checked linear mixed models for ratings and experiments."""

from importlib import import_module
from typing import Any

# Names load on first use, so that the command line starts without statsmodels or matplotlib.
_HOMES = {
    "ConvergenceError": "errors",
    "MixedrecError": "errors",
    "MixedrecWarning": "errors",
    "example": "data",
    "read_ratings": "data",
    "simulate": "data",
    "MixedLM": "estimators",
    "glmm": "estimators",
    "latent": "estimators",
    "load": "estimators",
    "mixedlm": "estimators",
    "moments": "estimators",
    "ols": "estimators.ols",
    "pairwise": "estimators",
    "power": "estimators",
    "anova": "estimators",
    "table": "report",
    "compare": "ratings",
    "cross_validate": "ratings",
    "evaluate_recommendations": "ratings",
    "fold_in": "ratings",
    "head_to_head": "ratings",
    "leaderboard": "ratings",
    "recommend": "ratings",
    "reliability": "ratings",
    "screen_raters": "ratings",
    "similar": "ratings",
}
_MODULES = ("plots", "report", "teaching")
# Not in __all__, where they would replace a script's own variables.
_INNER_MODULES = ("data", "formula", "ratings", "sklearn")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in _MODULES + _INNER_MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
