"""Leaderboards: levels by shrunken score, with the uncertainty of their ranks."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data import lookup, titles_in
from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import as_fitted, unwrapped
from mixedrec.estimators.predictor import Bounds, read_bounds
from mixedrec.estimators.tested import Tested
from mixedrec.estimators.traits import LevelTraits, level_traits
from mixedrec.formula import RandomSpec, Spec
from mixedrec.formula.columns.grouping import find
from mixedrec.formula.table import as_table
from mixedrec.inference.contrasts import require_level
from mixedrec.ratings.crowd import Crowd
from mixedrec.ratings.factors import (
    codes_of,
    codes_of_ids,
    is_intercept,
    require_count,
    rows_of,
    user_and_item,
)
from mixedrec.ratings.level_scores import LevelScores, slope_traits
from mixedrec.ratings.rating_scale import rating_errors, to_ratings, variance_of_others
from mixedrec.solver import Array, Codes, Membership, Posterior

_COLUMNS = ("n", "raw_mean", "score", "se", "rank", "rank_lower", "rank_upper", "p_top", "top_k")
# With more levels than this, those that cannot reach the rows shown are left out of the draws.
_MOST_ALWAYS_DRAWN = 1000
# Two levels whose ranges of this many standard errors do not meet swap places under 3 times in a million.
_REACH = 4.6
# Of very many rivals, this many are drawn one by one. The rest are counted as a `Crowd`.
_NEAREST = 2000


def leaderboard(
    fit: Fitted,
    group: str | None = None,
    top: int | None = 10,
    *,
    worst: bool = False,
    labels: Any = None,
    data: Any = None,
    term: str | None = None,
    k: int | None = None,
    min_n: int = 1,
    without: Sequence[Hashable] | pd.Index = (),
    alpha: float = 0.05,
    draws: int | None = None,
    joint: bool | None = None,
    bounds: Bounds = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank the levels of a factor.

    Parameters
    ----------
    fit : results
        A mixed, moments, loaded or folded-in fit. Moments' effects are shrunk with their own variances.
        With a family, levels are ranked on the link scale, and ``score`` and ``se`` are for the expected
        rating, probability or count, averaged over the other factors' random intercepts.
    group : str, optional
        The factor; by default the contestants of ``vs``, or else the items. A contestant's score is its
        strength on the link scale, above that of the average one.
    top : int or None
        How many rows to return; None for all.
    worst : bool
        Rank from the bottom: rank 1 is the lowest score, and ``p_top`` is the chance of the bottom `k`.
    labels : str, mapping, Series or DataFrame, optional
        A column of `data`, such as ``"title"``, a label for each ID, or a table of IDs and titles.
    data : DataFrame, optional
        Holds `labels`. For a fit on Dask or saved in format 1, it also gives raw means and covariates.
    term : str, optional
        Rank by this slope, fixed part included, in place of the score.
    k : int, optional
        ``p_top`` is the probability of a rank of `k` or better. The default is `top`, or 10.
    min_n : int
        Levels with fewer rows do not compete.
    without : list of IDs, optional
        Levels that do not compete. Their rows still count in the fit.
    alpha : float
        Rank intervals are meant to miss this share of the true ranks.
    draws : int, optional
        By default 1,000, and down to 200 where very many levels must be drawn.
    joint : bool, optional
        True draws from the exact joint distribution of all effects, which on large crossed designs is slow
        and needs the rows. The default leaves out their weakest covariances there, as a saved model must,
        and takes the rivals beyond the nearest 2,000 as independent but for the error that they all share.
        ``attrs["joint"]`` says whether the draws were exact.
    bounds : (low, high), optional
        Clip the scores, after ranking; by default to the range of the fitted ratings. Slopes are never
        clipped, and ``(None, None)`` turns clipping off.
    seed : int

    Returns
    -------
    DataFrame
        Indexed by ID: ``n``, ``raw_mean``, ``score``, ``se``, ``rank``, ``rank_lower``, ``rank_upper``,
        ``p_top`` and the ``top_k`` to which it refers, after the labels if any. Where no chain of games
        links some contestants, ``component`` numbers the sets that are linked.
    """
    record = as_fitted(fit, "A leaderboard").record
    require_level(alpha)
    read_bounds(bounds)
    factor = record.factor_index(_default_group(record.spec) if group is None else group)
    spec = record.spec.random[factor]
    if not (spec.has_ids or spec.sharing):
        raise MixedrecError(f"{spec.name} is not a grouping factor, so it has no levels to rank.")
    top = None if top is None else require_count(top, "top")
    k = require_count((top or 10) if k is None else k, "k")
    traits = _traits(fit, factor, data, term)
    scores = LevelScores.of(fit, traits)
    competes = record.counts[factor] >= require_count(min_n, "min_n", 0)
    if len(without):
        competes[codes_of_ids(spec.levels, without, "without=")] = False
    if not len(competing := competes.nonzero()[0]):
        raise MixedrecError(f"No level of {spec.name} has {min_n} rows and competes. Lower min_n.")
    posterior = _posterior(fit) if joint and not scores.errors.exact else None
    sign = 1 if worst else -1
    keys = sign * scores.values[competing]
    shown = _lowest(keys, top)
    everyone = posterior is not None or len(keys) <= _MOST_ALWAYS_DRAWN
    rivals = np.arange(len(keys)) if everyone else _rivals(keys, scores.se(competing), shown)
    crowd, common = None, None
    if not joint and len(rivals) > 2 * _NEAREST and len(shown) <= _NEAREST // 4:
        rivals, crowd, common = _split_off_crowd(scores, competing, keys, rivals, shown)
    drawn = len(rivals if posterior is None else spec.levels)
    draws = int(np.clip(1e8 // drawn, 200, 1000)) if draws is None else require_count(draws, "draws", 20)
    rng = np.random.default_rng(seed)
    batches = (sign * batch for batch in scores.draw(competing[rivals], draws, posterior, rng, common))
    ranked = (_ranks(batch, rivals.searchsorted(shown), crowd, rng) for batch in batches)
    lower, upper, p_top = _rank_summary(ranked, draws, alpha, k)
    levels, rank = competing[shown], keys[shown].searchsorted(keys[shown]) + 1
    score, se = scores.values[levels], scores.se(levels)
    if term is None and spec.sharing != "vs":
        others = variance_of_others(record, scores.factors)
        score, se = to_ratings(fit, score, bounds, others), rating_errors(record.family, score, se, others)
    values = record.counts[factor][levels], traits.raw_means[levels], score, se
    ranks = rank, np.minimum(lower, rank), np.maximum(upper, rank), p_top, k
    columns = {} if labels is None else level_labels(spec, labels, data, levels)
    board = pd.DataFrame(columns | dict(zip(_COLUMNS, values + ranks, strict=True)), spec.levels[levels])
    if traits.components is not None and traits.components.max() > 1:
        board["component"] = traits.components[levels]
    board.attrs.update(joint=bool(joint or (scores.errors.exact and crowd is None)), draws=draws, k=k)
    return board


def _default_group(spec: Spec) -> str | None:
    shared = {factor.sharing: factor.name for factor in spec.random[::-1] if len(factor.keys) == 1}
    return shared.get("vs") or user_and_item(spec)[1] or shared.get("mm")


def _posterior(fit: Fitted) -> Posterior:
    if not isinstance(tested := unwrapped(fit), Tested):
        raise MixedrecError("Joint draws need a mixed fit that still has its rows. Leave out joint=True.")
    return tested.mixed_fit.posterior


def _traits(fit: Fitted, factor: int, data: Any, term: str | None) -> LevelTraits:
    spec, traits = fit.spec, fit.level_traits(factor)
    if traits is None and data is not None and all(column in as_table(data) for column in spec.columns):
        rows = spec.encode(data, response=True, drop=True)
        traits = level_traits(spec, factor, rows[(codes_of(rows, factor) >= 0).nonzero()[0]])
    size = len(spec.random[factor].levels)
    raw_means = np.full(size, np.nan) if traits is None else traits.raw_means
    if term is not None:
        return slope_traits(fit.record, factor, term, raw_means)
    if traits is not None:
        return traits
    if not (spec.fixed.is_intercept and is_intercept(spec.random[factor])):
        raise MixedrecError("Scores need the covariates, and this model holds no rows. Pass data=.")
    ones = np.ones((size, 1))
    return LevelTraits(raw_means, ones[:, 0], ones, {factor: Membership(np.arange(size), ones)})


def _lowest(keys: Array, top: int | None) -> np.ndarray:
    """Return the positions of the lowest keys in order, with ties in the order given."""
    last = min(top or len(keys), len(keys)) - 1
    at = np.flatnonzero(~(keys > np.partition(keys, last)[last]))
    return at[keys[at].argsort(kind="stable")][:top]


def _rivals(keys: Array, se: Array, shown: np.ndarray) -> np.ndarray:
    """Return the positions that could ever come ahead of one of `shown`, whose ranks they alone decide."""
    return np.flatnonzero(keys - _REACH * se <= (keys + _REACH * se)[shown].max() + 1e-6 * np.ptp(keys))


def _split_off_crowd(
    scores: LevelScores, competing: np.ndarray, keys: Array, rivals: np.ndarray, shown: np.ndarray
) -> tuple[np.ndarray, Crowd, Array]:
    """Return `shown` with the rivals likeliest to pass them, the others, and the error common to all."""
    common, sd = scores.spread(competing[rivals])
    distance = (keys[rivals] - keys[shown].max()) / sd
    near = np.isin(rivals, shown)
    near[distance.argpartition(_NEAREST)[:_NEAREST]] = True
    # Draws are measured from the value of the first level drawn.
    return rivals[near], Crowd(keys[rivals[~near]] - keys[rivals[near][0]], sd[~near]), common


def _ranks(batch: Array, shown: np.ndarray, crowd: Crowd | None, rng: np.random.Generator) -> np.ndarray:
    """Return the ranks of the columns `shown` in each row of drawn keys."""
    batch = np.ascontiguousarray(batch)
    passed = 0 if crowd is None else crowd.ahead_of(batch[:, shown], rng)
    if 10 * len(shown) < batch.shape[1]:
        own = batch[:, shown]
        batch.sort(axis=1)
        return np.array([row.searchsorted(v) + 1 for row, v in zip(batch, own, strict=True)]) + passed
    ranks = np.empty(batch.shape, dtype=np.int32)
    np.put_along_axis(ranks, batch.argsort(axis=1), np.arange(1, batch.shape[1] + 1), axis=1)
    return ranks[:, shown] + passed


def _rank_summary(
    batches: Iterator[np.ndarray], draws: int, alpha: float, k: int
) -> tuple[np.ndarray, np.ndarray, Array]:
    """Return limits for each column of ranks, and its share of ranks up to `k`. Only the tails are kept."""
    tail = max(int((draws + 1) * alpha / 2), 1)
    kept: list[np.ndarray] = []
    hits = np.zeros(1)
    for ranks in batches:
        hits = hits + (ranks <= k).sum(axis=0)
        kept.append(ranks.T)
        if sum(part.shape[1] for part in kept) > 6 * tail:
            kept = [np.sort(np.hstack(kept), axis=1)[:, np.r_[:tail, -tail:0]]]
    ends = np.sort(np.hstack(kept), axis=1)
    return ends[:, tail - 1], ends[:, -tail], hits / draws


def level_labels(spec: RandomSpec, labels: Any, data: Any, levels: np.ndarray) -> dict[str, Any]:
    """Return the column, by its name, that labels the `levels`. See `leaderboard` for the arguments."""
    if spec.sharing and not isinstance(labels, Mapping | pd.Series | pd.DataFrame):
        raise MixedrecError(f"A row of {spec.name} has several IDs, so give labels as a mapping from IDs.")
    given, codes = given_labels(labels, spec.levels, data)
    codes = find(spec.keys, spec.levels, as_table(data)) if codes is None else codes
    at = rows_of(codes, len(spec.levels), levels)
    name = "label" if given.name in (*_COLUMNS, None) else given.name
    return {name: first_labels(given.take(at), codes[at], len(spec.levels)).array.take(levels)}


def given_labels(labels: Any, ids: pd.Index, data: Any) -> tuple[pd.Series, Codes | None]:
    """Return the labels and, unless they are a column of `data`, the position of each one's ID."""
    labels = titles_in(labels) if isinstance(labels, pd.DataFrame) else labels
    if isinstance(labels, Mapping | pd.Series):
        given = labels if isinstance(labels, pd.Series) else pd.Series(dict(labels))
        nested = isinstance(ids, pd.MultiIndex)
        return given, ids.get_indexer(given.index) if nested else lookup(ids, given.index.to_series())
    if data is None or not isinstance(labels, str):
        raise MixedrecError(
            "labels is a mapping from IDs, a table of IDs and titles, or a column name together with data=."
        )
    return as_table(data)[labels], None


def first_labels(given: pd.Series, codes: Codes, n_levels: int) -> pd.Series:
    """Return each level's first label that is not missing."""
    at = np.flatnonzero((codes >= 0) & given.notna().to_numpy())[::-1]
    source = np.full(n_levels, -1)
    source[codes[at]] = at
    return given.reset_index(drop=True).reindex(source)
