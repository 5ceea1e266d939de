"""Top-N lists without a users x items matrix.

The chance that a user picks an item and likes it is the product of `Picks` and a logistic curve in the
model's score. Items are scored in order of popularity, for a chunk of users at a time, and only as far as one
of them could still enter the list.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.kinds import Fit
from mixedrec.estimators.predictor import Bounds, read_bounds
from mixedrec.formula.table import as_table
from mixedrec.memory import require_memory
from mixedrec.ratings.catalogue import Catalogue
from mixedrec.ratings.factors import require_count
from mixedrec.ratings.pair_scores import PairScores
from mixedrec.ratings.picks import Picks, highest
from mixedrec.ratings.ranking import first_labels, given_labels
from mixedrec.ratings.rating_scale import to_ratings
from mixedrec.solver import Array, Binomial, Codes

_CELLS_AT_ONCE, _FIRST_ITEMS = 2**20, 512


def recommend(
    fit: Fit,
    data: Any,
    users: Any = None,
    n: int = 10,
    *,
    by: str = "chance",
    min_n: int = 0,
    labels: Any = None,
    at: Mapping[str, Any] | None = None,
    bounds: Bounds = None,
    user: str | None = None,
    item: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the unrated items that each user is most likely to pick and to like.

    What a user would pick is learnt from who rated what in `data`, and what they would like from `fit`.

    Parameters
    ----------
    fit : results
        A mixed, generalized, latent, moments, least-squares, loaded or folded-in model.
    data : DataFrame
        Who has rated what; a row whose rating is missing does not count. A covariate that never varies
        within an item, or within a user, takes that ID's value from here.
    users : ID or list of IDs, optional
        By default all users in `data`. An unknown user gets the general list.
    n : int
        The length of each list. It is shorter for a user who has rated nearly everything.
    by : {"chance", "score", "popularity"}
        "score" ranks by the predicted rating alone, which an additive model does alike for everybody.
        "popularity" ranks by the number of ratings.
    min_n : int
        Leave out items with fewer ratings.
    labels : str, mapping or Series, optional
        A column of `data`, such as ``"title"``, or a label for each item.
    at : mapping, optional
        Values for the other covariates; by default their mean or commonest level in `data`.
    bounds : (low, high), optional
        Clip the scores, after ranking; by default to the range of the fitted ratings. ``(None, None)``
        turns clipping off.
    user, item : str, optional
        The ID columns, if their names and order do not tell.
    seed : int
        For the rows that are held out to choose how many patterns of picking to use.

    Returns
    -------
    DataFrame
        Columns ``user``, ``item``, ``rank`` and ``score``, the predicted rating, and then any labels.
        ``attrs["patterns"]`` is the number of patterns of picking that were used; 0 is popularity alone.

    Examples
    --------
    >>> import mixedrec as mr
    >>> data = mr.simulate()
    >>> fit = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", data).fit()
    >>> mr.recommend(fit, data, users=[1, "stranger"], n=3).shape
    (6, 4)
    """
    read_bounds(bounds)
    catalogue = Catalogue(fit, as_table(data), users, at or {}, user, item)
    items, titles = catalogue.items, None
    if labels is not None:
        given, codes = given_labels(labels, items.ids, data)
        titles = first_labels(given, items.codes if codes is None else codes, len(items.ids))
    lists, patterns = best_items(catalogue, n, by, min_n, seed)
    owners, ranks = np.nonzero(lists >= 0)
    owners, chosen = catalogue.wanted[owners], lists[owners, ranks]
    found = pd.DataFrame(
        {
            "user": catalogue.users.ids.take(owners),
            "item": items.ids.take(chosen),
            "rank": ranks + 1,
            "score": to_ratings(fit, catalogue.scores(owners, chosen), bounds),
        }
    )
    if titles is not None:
        found["label" if titles.name in (*found, None) else titles.name] = titles.array.take(chosen)
    found.attrs["patterns"] = patterns
    return found


def best_items(catalogue: Catalogue, n: int, by: str, min_n: int, seed: int) -> tuple[Codes, int]:
    """Return the wanted users' items (users, n), padded with -1, and the number of patterns of picking."""
    if by not in ("chance", "score", "popularity"):
        raise MixedrecError(f'by must be "chance", "score" or "popularity", not {by!r}.')
    require_count(seed, "seed", 0)
    items = np.flatnonzero(catalogue.counts >= require_count(min_n, "min_n", 0))
    if min_n and not len(items):
        raise MixedrecError(f"No item has {min_n} ratings. Lower min_n.")
    n, n_users = min(require_count(n, "n"), len(items)), len(catalogue.wanted)
    require_memory(64 * n * n_users, "These lists", "Lower n, or pass users= a part at a time.")
    if not (n and n_users):
        return np.empty((n_users, n), dtype=int), 0
    if by == "popularity":
        return _first_unrated(catalogue, _in_order(items, catalogue.counts), n), 0
    scores = PairScores(catalogue)
    if by == "chance":
        picks = Picks.learn(catalogue.picked, catalogue.counts, seed)
        return _by_chance(catalogue, scores, picks, _in_order(items, catalogue.counts), n), picks.rank
    if scores.is_personal:
        return _by_score(catalogue, scores, items, n), 0
    return _first_unrated(catalogue, _in_order(items, scores.general), n), 0


def _in_order(items: Codes, merit: Array | Codes) -> Codes:
    return items[np.argsort(-merit[items], kind="stable")]


def _first_unrated(catalogue: Catalogue, order: Codes, n: int) -> Codes:
    """Return the first n unrated items (users, n) of one order, padded with -1.

    The window on the order widens only for users who have rated most of it, so the work is linear.
    """
    n_users = len(catalogue.wanted)
    slots = np.full(len(catalogue.users.ids), -1, dtype=np.int32)
    places = np.full(len(catalogue.items.ids), len(order), dtype=np.int32)
    slots[catalogue.wanted], places[order] = np.arange(n_users), np.arange(len(order))
    owners, positions = slots[catalogue.rated[0]], places[catalogue.rated[1]]
    if not (asked := owners >= 0).all():
        owners, positions = owners[asked], positions[asked]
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


def _by_score(catalogue: Catalogue, scores: PairScores, items: Codes, n: int) -> Codes:
    lists = np.empty((len(catalogue.wanted), n), dtype=int)
    for chunk in _chunks(np.arange(len(lists)), len(items)):
        values = scores.block(catalogue.wanted[chunk], items)
        rated = catalogue.picked[catalogue.wanted[chunk]][:, items].nonzero()
        lists[chunk], _ = _best_unrated(values, rated, items, n)
    return lists


def _by_chance(catalogue: Catalogue, scores: PairScores, picks: Picks, order: Codes, n: int) -> Codes:
    """Widen the window on `order` for the users whose last item could be beaten by a pick beyond it."""
    wanted, (centre, unit) = catalogue.wanted, _liking(catalogue, scores)
    lists, settled = np.empty((len(wanted), n), dtype=int), np.zeros(len(wanted), dtype=bool)
    width = max(_FIRST_ITEMS, 4 * n)
    while not settled.all():
        items, (slope, least) = order[:width], picks.ceiling(order[width:])
        for chunk in _chunks(np.flatnonzero(~settled), len(items)):
            odds_against = scores.standardised(wanted[chunk], items, centre, -unit)
            with np.errstate(over="ignore"):
                np.exp(odds_against, out=odds_against)
            odds_against += 1
            picked = catalogue.picked[wanted[chunk]]
            profiles = picks.profiles(picked)
            chances = picks.of_items(profiles, items)
            chances /= odds_against
            lists[chunk], last = _best_unrated(chances, picked[:, items].nonzero(), items, n)
            settled[chunk] = (last >= slope * np.linalg.norm(profiles, axis=1) + least) | (
                width >= len(order)
            )
        width *= 4
    return lists


def _liking(catalogue: Catalogue, scores: PairScores) -> tuple[float, float]:
    """Return the centre and unit of the logistic curve that turns a score into the chance of liking.

    To like is to say yes, or else to rate above the average rating. The curve has the variance of the noise.
    """
    family, centre = catalogue.fit.family, 0.0
    if not isinstance(family, Binomial):
        activity = np.diff(catalogue.picked.indptr) + 1e-9
        centre = np.average(scores.general, weights=catalogue.counts + 1e-9)
        centre += np.average(np.nan_to_num(scores.offsets), weights=activity)
    variance = family.noise_variance(centre, None) + (catalogue.taste.unresolved if catalogue.taste else 0)
    # A fit without noise would make every chance 0 or 1, and lose the order of the scores.
    least = 1e-3 * scores.general.var() or 1e-12
    return centre, float(np.sqrt(3 * np.fmax(variance, least)) / np.pi)


def _chunks(users: Codes, n_items: int) -> Iterator[Codes]:
    step = max(_CELLS_AT_ONCE // n_items, 64)
    return (users[start : start + step] for start in range(0, len(users), step))


def _best_unrated(values: Array, rated: tuple[Codes, Codes], items: Codes, n: int) -> tuple[Codes, Array]:
    """Return each row's best items, padded with -1, and the value of its last place."""
    values[rated] = -np.inf
    top = highest(values, n)
    best = np.take_along_axis(values, top, 1)
    return np.where(best > -np.inf, items[top], -1), best[:, -1]
