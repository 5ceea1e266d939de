"""Whether to rank with each item's number of ratings as a covariate.

People choose what to rate, so much-rated items are often the better ones. Shrinking every item to one mean
then flatters the obscure. With ``log(count(item))`` in the model, an item shrinks to the mean of items that
are about as popular.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.estimators import glmm
from mixedrec.estimators.tested import Tested
from mixedrec.formula import quote
from mixedrec.ratings.factors import is_intercept
from mixedrec.solver import Gaussian, added_covariate_z

# Stricter than the usual 5%, since the term is added unasked and reorders the list.
_SIGNIFICANT = 0.01
# With this many items the term hardly moves the variances, so a z below this cannot reach that level.
_MANY_ITEMS, _HOPELESS_Z = 1000, 2.3


@dataclass(frozen=True, eq=False)
class Popularity:
    """The fit to rank with, and the sentence that says that it has the popularity term (None if not)."""

    fit: Tested
    sentence: str | None


def fit_for_ranking(
    formula: str,
    data: Any,
    item: Hashable,
    *,
    plain: Tested | None = None,
    family: Any = "gaussian",
    weights: Any = None,
    solver: str = "auto",
    seed: int = 0,
) -> Popularity:
    """Fit a formula that mixedrec chose, adding ``log(count(item))`` if the data supports it.

    It is added when its slope differs from zero at the 1% level.

    Parameters
    ----------
    formula : str
        With an intercept and a random term on the column `item`.
    plain : results, optional
        The fit of `formula`, if there is one already. It is returned when the term is not added.
    data, family, weights, solver, seed
        As in `mixedrec.glmm` and its ``fit``.
    """
    if plain is not None and _is_hopeless(plain, plain.record.factor_index(str(item))):
        return Popularity(plain, None)
    term = f"log(count({quote(item)}))"

    def fitted(text: str) -> Tested:
        return glmm(text, data, family, weights=weights, eval_env={}).fit(solver=solver, seed=seed)

    try:
        richer = fitted(f"{formula} + {term}")
    except MixedrecError:  # too few items for one more term; any other fault recurs in the plain fit
        richer = None
    if richer is not None and not richer.aliased:
        record = richer.record
        slope, se = record.beta[-1], np.sqrt(record.cov_beta[-1, -1])
        df = len(record.counts[record.factor_index(str(item))]) - len(record.beta)
        if df > 0 and 2 * special.stdtr(df, -abs(slope / se)) < _SIGNIFICANT:
            return Popularity(richer, _sentence(term, slope * np.log(2), se * np.log(2), record.family.link))
    return Popularity(fitted(formula) if plain is None else plain, None)


def _is_hopeless(plain: Tested, item: int) -> bool:
    """Test the term at the plain fit's variances, which takes one solve in place of a fit."""
    record, counts = plain.record, plain.record.counts[item]
    counts_all_rows = not record.n_dropped and plain.design.rows.weights is None
    simple = isinstance(record.family, Gaussian) and is_intercept(record.spec.random[item])
    if not (counts_all_rows and simple and len(counts) >= _MANY_ITEMS and counts.all()):
        return False
    logs = np.log(counts)
    return abs(added_covariate_z(plain.mixed_fit.posterior.point, item, logs - logs.mean())) < _HOPELESS_Z


def _sentence(term: str, per_doubling: float, se: float, link: str) -> str:
    scale = "" if link == "identity" else f" on the {link} scale"
    return (
        f"Items with more ratings are rated {'higher' if per_doubling > 0 else 'lower'}, by "
        f"{abs(per_doubling):.2g} (SE {se:.2g}){scale} for each doubling of their count, so the ranking adds "
        f"{term} to the model: an item with few ratings is pulled towards the mean of items about as popular."
    )
