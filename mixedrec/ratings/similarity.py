"""Items that the same users like, and users who like the same items."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data import lookup
from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import as_fitted
from mixedrec.ratings.factors import require_count, user_and_item
from mixedrec.ratings.ranking import level_labels


def similar(
    fit: Fitted,
    item: Any,
    n: int = 10,
    *,
    group: str | None = None,
    labels: Any = None,
    data: Any = None,
    min_n: int = 1,
) -> pd.DataFrame:
    """Return the items whose appeal is most like that of `item`.

    The similarity is the correlation, over users, of their taste for the two items. It allows for what is
    unknown about both, so an item with few ratings is not very similar to any.

    Parameters
    ----------
    fit : results
        Of `mixedrec.latent`: fitted, loaded or folded in.
    item : ID
    n : int
    group : str, optional
        By default the items; "user" finds users with like tastes.
    labels, data, min_n
        As in `mixedrec.leaderboard`.

    Returns
    -------
    DataFrame
        Indexed by ID: any labels, the number of rows ``n``, and the ``similarity``.

    Examples
    --------
    >>> import mixedrec as mr
    >>> data = mr.simulate()
    >>> fit = mr.latent("rating ~ 1 + (1 | user) + (1 | item)", data, rank=3).fit()
    >>> mr.similar(fit, data["item"][0], n=5).shape
    (5, 2)
    """
    record = as_fitted(fit, "similar").record
    if (taste := record.taste) is None:
        raise MixedrecError("similar needs a fit by mr.latent; in any other, all users have the same taste.")
    factor = record.factor_index(user_and_item(record.spec)[1] if group is None else group)
    spec, counts = record.spec.random[factor], record.counts[factor]
    own = _position(spec.levels, item)
    if own < 0:
        raise MixedrecError(
            f"The model has no {spec.name} {item!r}. Pass one ID from effects({spec.name!r})."
        )
    theirs = taste.means[1 - factor][:-1]
    spread = theirs.T @ theirs + np.diag(taste.variances[1 - factor][:-1].sum(axis=0))
    means, variances = taste.means[factor][:-1], taste.variances[factor][:-1]
    turned = means @ spread
    sizes = np.sqrt(np.vecdot(turned, means) + variances @ spread.diagonal())
    similarity = turned @ means[own] / (sizes * sizes[own])
    order = np.argsort(-similarity, kind="stable")
    competing = (order != own) & (counts[order] >= require_count(min_n, "min_n", 0))
    levels = order[competing][: require_count(n, "n")]
    columns = {} if labels is None else level_labels(spec, labels, data, levels)
    return pd.DataFrame(
        columns | {"n": counts[levels], "similarity": similarity[levels]}, spec.levels[levels]
    )


def _position(levels: pd.Index, given: Any) -> int:
    if isinstance(levels, pd.MultiIndex):
        return int(levels.get_indexer([given])[0]) if isinstance(given, tuple) else -1
    return int(lookup(levels, pd.Series([given]))[0]) if pd.api.types.is_scalar(given) else -1
