"""The questions people ask of ratings: compare, evaluate, rank, recommend, and how many raters."""

from mixedrec.ratings.agreement import Reliability, reliability
from mixedrec.ratings.comparison import Comparison, compare
from mixedrec.ratings.description import Description, Diagnostics, describe, diagnose
from mixedrec.ratings.evaluation import cross_validate
from mixedrec.ratings.factors import user_and_item
from mixedrec.ratings.folding import FoldedIn, fold_in
from mixedrec.ratings.matchups import head_to_head
from mixedrec.ratings.ranking import leaderboard
from mixedrec.ratings.recommendation import recommend
from mixedrec.ratings.scores import CrossValidation
from mixedrec.ratings.screening import screen_raters
from mixedrec.ratings.similarity import similar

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
    "fold_in",
    "head_to_head",
    "leaderboard",
    "recommend",
    "reliability",
    "screen_raters",
    "similar",
    "user_and_item",
]
