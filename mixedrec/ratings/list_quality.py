"""How many of the items that users went on to like were on their lists."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.data import encode, lookup
from mixedrec.errors import MixedrecError
from mixedrec.estimators.kinds import Fit, as_fit
from mixedrec.formula import Spec
from mixedrec.formula.table import Table, as_table, complete_rows
from mixedrec.ratings.catalogue import Catalogue, join_ids, response_columns, roles_of
from mixedrec.ratings.picks import ndcg
from mixedrec.ratings.recommendation import best_items
from mixedrec.solver import Array, Codes
from mixedrec.text import list_names


def evaluate_recommendations(
    fit: Fit,
    train: Any,
    test: Any,
    n: int = 10,
    *,
    liked: Any = None,
    by: str = "chance",
    min_n: int = 0,
    at: Mapping[str, Any] | None = None,
    user: str | None = None,
    item: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Score the lists of `mixedrec.recommend`, and those of the most rated items, on held-out ratings.

    Parameters
    ----------
    fit : results
        Fitted without the rows of `test`.
    train, test : DataFrame
        The lists come from `train`. A user counts if `test` has an item that they liked and had not rated.
    liked : number or category, optional
        The lowest rating that counts as liking. By default it is any above the mean of `train`.
    n, by, min_n, at, user, item, seed
        As in `mixedrec.recommend`.

    Returns
    -------
    DataFrame
        The rows ``model`` and ``popularity``. ``precision``, ``recall`` and ``ndcg`` are means over the
        ``users``, each with its ``_se``. ``coverage`` is the share of the items that are on some list.
        ``attrs["liked"]`` is the lowest rating that counted.

    Examples
    --------
    >>> import mixedrec as mr
    >>> data = mr.simulate()
    >>> test = data.sample(frac=0.2, random_state=0)
    >>> train = data.drop(test.index)
    >>> fit = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", train).fit()
    >>> list(mr.evaluate_recommendations(fit, train, test).index)
    ['model', 'popularity']
    """
    model, train, test = as_fit(fit, "evaluate_recommendations"), as_table(train), as_table(test)
    spec = model.spec
    if model.nobs > len(train):
        raise MixedrecError(
            f"The fit has {model.nobs:,.0f} rows and train only {len(train):,}, so it may have seen those of "
            "test, which would flatter its lists. Fit it to train."
        )
    user, item = roles_of(spec, train, user, item)
    test, ratings = _rated(spec, test, user, item)
    if liked is None:
        likes = ratings > _rated(spec, train, user, item)[1].mean()
    else:
        likes = ratings >= _lowest_liked(spec, liked)
    if not likes.any():
        raise MixedrecError("No rating in test is high enough to count as liked. Lower liked=.")
    users, items = test[user][likes], test[item][likes]
    catalogue = Catalogue(fit, train, encode(users)[1], at or {}, user, item)
    relevant = _relevant(catalogue, users, items)
    if not relevant.nnz:
        raise MixedrecError("Every liked pair of test is also in train. Pass rows that the fit has not seen.")
    n_relevant = np.diff(relevant.indptr)
    counted = n_relevant.nonzero()[0]
    catalogue.wanted, relevant = catalogue.wanted[counted], relevant[counted]
    rows = {
        name: _quality(best_items(catalogue, n, order, min_n, seed)[0], relevant, n, len(catalogue.items.ids))
        for name, order in (("model", by), ("popularity", "popularity"))
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    table.attrs["liked"] = float(ratings[likes].min())
    return table


def _rated(spec: Spec, table: Table, user: Any, item: Any) -> tuple[Table, Array]:
    """Return the rows with a user, an item and a rating, and those ratings as numbers."""
    names = [user, item, *response_columns(spec)]
    table = table.select(names, complete_rows(table, names))
    ratings = spec.response_coding.encode(spec.outcome, table)[0]
    if not (finite := np.flatnonzero(np.isfinite(ratings))).size:
        raise MixedrecError("train and test each need a row with a user, an item and a rating.")
    return table.select(names, finite), ratings[finite]


def _lowest_liked(spec: Spec, liked: Any) -> float:
    labels, values = spec.response_coding.labels, spec.response_coding.values
    if liked in labels:
        return values[labels.index(liked)]
    if not isinstance(liked, Real) or (labels and not min(values) <= float(liked) <= max(values)):
        kind = f"one of {list_names(labels)}" if labels else "a number"
        raise MixedrecError(f"liked must be {kind}, not {liked!r}.")
    return float(liked)


def _relevant(catalogue: Catalogue, users: pd.Series, items: pd.Series) -> sparse.csr_array:
    """Mark the wanted users' liked items that they had not rated. Those new to the catalogue count too."""
    ids = join_ids(catalogue.items.ids, encode(items)[1])
    pairs = lookup(catalogue.users.ids[catalogue.wanted], users), lookup(ids, items)
    liked = sparse.csr_array((np.ones(len(users), bool), pairs), (len(catalogue.wanted), len(ids)))
    seen = catalogue.picked[catalogue.wanted].astype(bool)
    seen.resize(liked.shape)
    return liked > seen


def _quality(lists: Codes, relevant: sparse.csr_array, n: int, n_items: int) -> dict[str, float]:
    hits, filled = np.zeros(lists.shape, dtype=bool), np.nonzero(lists >= 0)
    if len(filled[0]):
        hits[filled] = relevant[filled[0], lists[filled]]
    n_relevant, found = np.diff(relevant.indptr), hits.sum(axis=1)
    hits = np.pad(hits, [(0, 0), (0, max(min(n, n_relevant.max()) - lists.shape[1], 0))])
    each = pd.DataFrame(
        {"precision": found / n, "recall": found / n_relevant, "ndcg": ndcg(hits, n_relevant)}
    )
    coverage = len(np.unique(lists[filled])) / n_items
    return {**each.mean(), "coverage": coverage, **each.sem().add_suffix("_se"), "users": len(each)}
