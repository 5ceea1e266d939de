"""Top-N lists without a users x items matrix.

On the link scale, a prediction splits into a[user] + b[item] + c[user's class, item's class],
where a class holds the IDs that agree on the columns of the terms involving both sides. Without such terms c
is zero, and a user's list is the start of one common order, less what they have rated.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.errors import MixedrecError
from mixedrec.estimators.kinds import Fit
from mixedrec.estimators.predictor import Bounds, read_bounds
from mixedrec.estimators.uncertainty import CELLS_AT_ONCE
from mixedrec.formula.table import as_table, find_gaps
from mixedrec.memory import require_memory
from mixedrec.ratings.catalogue import Catalogue
from mixedrec.ratings.factors import require_count
from mixedrec.ratings.rating_scale import to_ratings
from mixedrec.solver import Array, Codes


def recommend(
    fit: Fit,
    data: Any,
    users: Any = None,
    n: int = 10,
    *,
    at: Mapping[str, Any] | None = None,
    bounds: Bounds = None,
    user: str | None = None,
    item: str | None = None,
) -> pd.DataFrame:
    """Return each user's best items among those they have not rated.

    An additive model orders the items alike for everybody. Lists are personal only with terms that involve
    both sides, such as ``(1 | user:genre)`` or ``(year | user)``.

    Parameters
    ----------
    fit : results
        A mixed, moments, least-squares, loaded or folded-in model.
    data : DataFrame
        Who has rated what; a row whose rating is missing does not count. A covariate that never varies
        within an item, or within a user, takes that ID's value from here.
    users : ID or list of IDs, optional
        By default all users in `data`. An unknown user gets the general list.
    n : int
        The length of each list. It is shorter for a user who has rated nearly everything.
    at : mapping, optional
        Values for the other covariates; by default their mean or commonest level in `data`.
    bounds : (low, high), optional
        Clip the scores, after ranking; by default to the range of the fitted ratings. ``(None, None)``
        turns clipping off.
    user, item : str, optional
        The ID columns, if their names and order do not tell.

    Returns
    -------
    DataFrame
        Columns ``user``, ``item``, ``rank`` and ``score``, the predicted rating.
    """
    read_bounds(bounds)
    table = as_table(data)
    catalogue = Catalogue(fit, table, users, at or {}, user, item)
    wanted, n_items = catalogue.wanted, len(catalogue.items.ids)
    n = min(require_count(n, "n"), n_items)
    require_memory(48 * n * len(wanted), "These lists", "Lower n, or pass users= a part at a time.")
    places, chosen = np.empty((2, 0), int)
    scores: Array = np.empty(0)
    if len(wanted) and n:
        slots = np.full(len(catalogue.users.ids) + 1, -1, dtype=np.int32)
        slots[wanted] = np.arange(len(wanted))
        owners, rated = slots[catalogue.users.codes], catalogue.items.codes
        counted = (owners >= 0) & (rated >= 0)
        for gaps in find_gaps(table, [c for c in catalogue.spec.outcome.columns if c in table]).values():
            counted &= ~gaps
        if not counted.all():
            owners, rated = owners[counted], rated[counted]
        general = catalogue.grid(wanted[:1], np.arange(n_items))[0]
        offsets = catalogue.grid(wanted, np.zeros(1, dtype=int))[:, 0] - general[0]
        if not (np.isfinite(general).all() and np.isfinite(offsets).all()):
            raise MixedrecError("The model has no prediction for some pairs. Check the covariates and at=.")
        if columns := catalogue.interacting():
            lists, scores = _personal(catalogue, columns, general, owners, rated, n)
        else:
            lists = _common(general, owners, rated, len(wanted), n)
            scores = general[lists]
        places = np.flatnonzero(lists >= 0)
        chosen, scores = lists.ravel()[places], (scores + offsets[:, None]).ravel()[places]
    owners, ranks = np.divmod(places, max(n, 1))
    return pd.DataFrame(
        {
            "user": catalogue.users.ids.take(wanted[owners]),
            "item": catalogue.items.ids.take(chosen),
            "rank": ranks + 1,
            "score": to_ratings(fit, scores, bounds),
        }
    )


def _common(scores: Array, owners: Codes, rated: Codes, n_users: int, n: int) -> Codes:
    """Return the first n unrated items (users, n) of one order, padded with -1.

    The window on the order widens only for users who have rated most of it, so the work is linear.
    """
    order = np.argsort(-scores, kind="stable")
    positions = order.argsort().astype(np.int32)[rated]
    lists, pending, width = np.full((n_users, n), -1), np.arange(n_users), n
    while len(pending):
        width = min(4 * width, len(order))
        free = np.ones((len(pending), width), dtype=bool)
        inside = (positions < width).nonzero()[0]
        free[owners[inside], positions[inside]] = False
        found = free.cumsum(axis=1, dtype=np.int32)
        rows, columns = (free & (found <= n)).nonzero()
        lists[pending[rows], found[rows, columns] - 1] = order[columns]
        short = (found[:, -1] < n) & (width < len(order))
        again = short[owners]
        pending, positions, owners = pending[short], positions[again], (short.cumsum() - 1)[owners[again]]
    return lists


def _personal(
    catalogue: Catalogue, columns: set, general: Array, owners: Codes, rated: Codes, n: int
) -> tuple[Codes, Array]:
    """Score all items for a chunk of users at a time. `general` holds the first user's scores."""
    wanted = catalogue.wanted
    user_class, user_members = catalogue.users.classes(columns)
    item_class, item_members = catalogue.items.classes(columns)
    seen = sparse.csr_array((np.ones(len(rated), bool), (owners, rated)), (len(wanted), len(general)))
    lists, best = np.empty((len(wanted), n), dtype=int), np.empty((len(wanted), n))
    step = max(CELLS_AT_ONCE // len(general), 1)
    for start in range(0, len(wanted), step):
        chunk = slice(start, start + step)
        classes, own = np.unique(user_class[wanted[chunk]], return_inverse=True)
        tastes = catalogue.grid(user_members[classes], item_members) - general[item_members]
        tastes -= tastes[:, item_class[:1]]
        losses = (-tastes[own]).take(item_class, axis=1)
        losses -= general
        losses[seen[chunk].nonzero()] = np.inf
        top = np.sort(losses.argpartition(n - 1, axis=1)[:, :n], axis=1)
        top = np.take_along_axis(top, np.take_along_axis(losses, top, 1).argsort(axis=1, kind="stable"), 1)
        best[chunk] = -np.take_along_axis(losses, top, 1)
        lists[chunk] = np.where(np.isfinite(best[chunk]), top, -1)
    return lists, best
