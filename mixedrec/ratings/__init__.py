"""The questions people ask of ratings: compare, evaluate, rank, recommend, and how many raters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mixedrec.ratings.agreement import Reliability, reliability
from mixedrec.ratings.description import Description, Diagnostics, describe, diagnose
from mixedrec.ratings.evaluation import cross_validate
from mixedrec.ratings.factors import user_and_item
from mixedrec.ratings.folding import FoldedIn, fold_in
from mixedrec.ratings.list_quality import evaluate_recommendations
from mixedrec.ratings.matchups import head_to_head
from mixedrec.ratings.ranking import leaderboard
from mixedrec.ratings.recommendation import recommend
from mixedrec.ratings.scores import CrossValidation
from mixedrec.ratings.screening import screen_raters
from mixedrec.ratings.similarity import similar

if TYPE_CHECKING:
    from mixedrec.ratings.comparison import Comparison, compare

__all__ = [
    "Comparison",
    "CrossValidation",
    "Description",
    "Diagnostics",
    "FoldedIn",
    "Reliability",
    "compare",
    "cross_validate",
    "describe",
    "diagnose",
    "evaluate_recommendations",
    "fold_in",
    "head_to_head",
    "leaderboard",
    "recommend",
    "reliability",
    "screen_raters",
    "similar",
    "user_and_item",
]


def __getattr__(name: str) -> Any:
    if name in ("Comparison", "compare"):  # these need statsmodels, which is slow to import
        return getattr(import_module("mixedrec.ratings.comparison"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
