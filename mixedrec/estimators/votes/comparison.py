"""Likelihood-ratio tests between models of the same votes.

Each model merges the votes that its own columns cannot tell apart. Tests need the same rows, so all are
fitted again on votes merged by the columns of all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.votes.model import Pairwise, PairwiseResults
from mixedrec.estimators.votes.tally import count_votes
from mixedrec.formula.table import as_table
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.likelihood_ratio import compare_fits

_POSITION = "(first position)"


def compare_votes(fits: Sequence[PairwiseResults], names: Sequence[str]) -> pd.DataFrame:
    """Return the table of `mixedrec.anova`."""
    models = [fit.votes_model for fit in fits]
    if len({(len(as_table(model.data)), model.tally.votes.sum()) for model in models}) > 1:
        raise MixedrecError(
            "These models use different votes. Fit all to the same: drop those with a missing value in any "
            "model first."
        )
    columns = {name: as_table(model.data)[name].array for model in models for name in model.recipe.others}
    mirrored, softened = not all(m.has_advantage for m in models), any(m.softened for m in models)
    refits = [_refitted(replace(m, softened=softened), columns, mirrored) for m in models]
    table = compare_fits(refits, names, None)
    table["npar"] -= mirrored  # The intercept of mirrored votes is zero.
    table["aic"], table["bic"] = models[0].tally.criteria(table["npar"], table["llf"])
    return table


def _refitted(model: Pairwise, columns: dict, mirrored: bool) -> MixedFit:
    recipe, table = model.recipe, as_table(model.data)
    winners = [recipe.winner] if isinstance(recipe.winner, str) else recipe.winner
    own = [*recipe.sides, *winners, *recipe.others, *filter(None, [recipe.weights])]
    both = as_table(pd.DataFrame(columns | {name: table[name].array for name in own}))
    tally = count_votes(both, recipe.sides, recipe.winner, list(columns), recipe.weights, recipe.outcomes)[0]
    if mirrored and model.has_advantage:  # It becomes a covariate, whose sign turns with the sides.
        tally = replace(tally, others=tally.others.assign(**{_POSITION: 1.0}))
        recipe = replace(recipe, covariates=[*recipe.covariates, _POSITION])
    return replace(model, recipe=recipe, tally=tally, has_advantage=not mirrored).merged.fit().mixed_fit
