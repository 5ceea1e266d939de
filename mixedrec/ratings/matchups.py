"""Differences in strength between contestants, and the chances that they give."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import as_fitted
from mixedrec.estimators.uncertainty import t_quantile
from mixedrec.ratings.factors import codes_of_ids
from mixedrec.ratings.level_scores import LevelScores
from mixedrec.solver import Array, Binomial, Categorical, Ordinal

_MOST_CONTESTANTS = 2000


def head_to_head(
    fit: Fitted, contestants: Sequence[Hashable] | None = None, *, alpha: float = 0.05
) -> pd.DataFrame:
    """Compare every two contestants of a ``vs()`` factor.

    Parameters
    ----------
    fit : results
        Fitted or loaded: of `mixedrec.pairwise`, or any model with ``(1 | vs(a, b))``.
    contestants : list, optional
        By default all, from the strongest down. At most 2,000.
    alpha : float

    Returns
    -------
    DataFrame
        Indexed by ``contestant`` and ``opponent``: the difference in overall strength (``estimate``, ``se``,
        ``lower``, ``upper``), and whether a chain of games links the two (``linked``). For votes, ``win``,
        ``tie`` and ``loss`` are the chances with each position equally likely, on a new level of any ``by``
        column, and with the covariates at zero.
    """
    record = as_fitted(fit, "head_to_head").record
    versus = [f for f, own in enumerate(record.spec.random) if own.sharing == "vs"]
    main = next((f for f in versus if len(record.spec.random[f].keys) == 1), None)
    if main is None or (traits := fit.level_traits(main)) is None or traits.components is None:
        raise MixedrecError("head_to_head needs a fit of mr.pairwise, or one with a term (1 | vs(a, b)).")
    ids, scores = record.spec.random[main].levels, LevelScores.of(fit, traits)
    levels = (-scores.values).argsort(kind="stable")
    if contestants is not None:
        levels = pd.unique(codes_of_ids(ids, contestants, "contestants="))
    if len(levels) > _MOST_CONTESTANTS:
        raise MixedrecError(f"At most {_MOST_CONTESTANTS:,} contestants can be compared. Name some of them.")
    shared, own = scores.errors.loadings(record, scores.rows[levels])
    covariance = shared @ shared.T + (own @ own.T).toarray()
    i, j = np.nonzero(~np.eye(len(levels), dtype=bool))
    variance = np.maximum(covariance[i, i] + covariance[j, j] - 2 * covariance[i, j], 0)
    first, second = levels[i], levels[j]
    estimate = scores.values[first] - scores.values[second]
    # With their variance fitted at zero, the contestants would seem to be known equal.
    se = np.sqrt(variance) if record.covariances[main][0, 0] > 0 else np.full(len(i), np.nan)
    half = t_quantile(np.inf, alpha) * se
    columns = {"estimate": estimate, "se": se, "lower": estimate - half, "upper": estimate + half}
    if isinstance(family := record.family, Binomial | Ordinal) and len(family.categories) <= 3:
        variance += 2 * sum(record.covariances[f][0, 0] for f in versus if f != main)
        intercept = record.predictor.beta[0] if "Intercept" in record.spec.fixed.names[:1] else 0.0
        columns |= _chances(family, intercept, estimate, variance)
    index = pd.MultiIndex.from_arrays([ids[first], ids[second]], names=["contestant", "opponent"])
    return pd.DataFrame(columns, index).assign(linked=traits.components[first] == traits.components[second])


def _chances(family: Categorical, intercept: float, gap: Array, variance: Array) -> dict[str, Array]:
    as_first, as_second = (family.probabilities(intercept + sign * gap, variance) for sign in (1, -1))
    both = (as_first + as_second[:, ::-1]) / 2
    return {"win": both[:, -1], "tie": both[:, 1:-1].sum(axis=1), "loss": both[:, 0]}
