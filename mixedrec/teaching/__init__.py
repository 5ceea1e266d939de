"""Short lessons. Each returns a `Document`, which a notebook shows and ``.write(path)`` saves.

Every lesson takes ``seed=``. The code in a lesson is run to make it, so its output is never out of date.
"""

from collections.abc import Callable

from mixedrec.report import Document
from mixedrec.teaching.coin_tosses import coin
from mixedrec.teaching.dummy_coding import dummies
from mixedrec.teaching.estimator_trials import moments_vs_likelihood
from mixedrec.teaching.repeated_measures import pseudoreplication
from mixedrec.teaching.shrinking import shrinkage
from mixedrec.teaching.star_scales import stars

LESSONS: dict[str, Callable[..., Document]] = {
    "coin": coin,
    "dummies": dummies,
    "shrinkage": shrinkage,
    "moments": moments_vs_likelihood,
    "stars": stars,
    "pseudoreplication": pseudoreplication,
}

__all__ = ["LESSONS", "coin", "dummies", "moments_vs_likelihood", "pseudoreplication", "shrinkage", "stars"]
