"""Leaderboards: levels by shrunken score, with the uncertainty of their ranks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data import lookup
from mixedrec.errors import MixedrecError
from mixedrec.formula.grouping import find
from mixedrec.formula.table import as_table
from mixedrec.inference.contrasts import require_level
from mixedrec.ratings.factors import (
    codes_of,
    level_means,
    record_of,
    require_count,
    rows_of,
    user_and_item,
)
from mixedrec.ratings.level_scores import LevelScores, level_profiles
from mixedrec.solver.rows import Array, Rows

_MOST_ROWS_FOR_JOINT = 200_000
# Two levels whose ranges of this many standard errors do not meet swap places under 3 times in a million.
_REACH = 4.6


def leaderboard(
    fit: Any,
    group: str | None = None,
    top: int | None = 10,
    *,
    worst: bool = False,
    labels: Any = None,
    data: Any = None,
    term: str | None = None,
    k: int | None = None,
    min_n: int = 1,
    alpha: float = 0.05,
    draws: int | None = None,
    joint: bool | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank the levels of a factor.

    Parameters
    ----------
    fit : results
        A mixed, moments, loaded or folded-in fit. Moments' effects are shrunk with their own variances.
    group : str, optional
        The factor; by default the items.
    top : int or None
        How many rows to return; None for all.
    worst : bool
        Rank from the bottom: rank 1 is the lowest score, and ``p_top`` is the chance of the bottom `k`.
    labels : str, mapping or Series, optional
        A column of `data`, such as ``"title"``, or a label for each ID.
    data : DataFrame, optional
        Holds `labels`. For a fit without rows, it also gives the raw means and the covariates.
    term : str, optional
        Rank by this slope, fixed part included, in place of the score.
    k : int, optional
        ``p_top`` is the probability of a rank of `k` or better. The default is `top`, or 10.
    min_n : int
        Levels with fewer rows do not compete.
    alpha : float
        Rank intervals are meant to miss this share of the true ranks.
    draws : int, optional
        By default 1,000, and down to 200 for very many levels.
    joint : bool, optional
        Draw all effects jointly, or each level alone. The default is joint, unless the fit has no rows, is
        by moments, or is iterative with over 200,000 rows. The result's ``attrs`` say which ran.
    seed : int

    Returns
    -------
    DataFrame
        Indexed by ID: ``n``, ``raw_mean``, ``score``, ``se``, ``rank``, ``rank_lower``, ``rank_upper`` and
        ``p_top``, after the labels if any.
    """
    record = record_of(fit, "A leaderboard")
    require_level(alpha)
    factor = record.factor_index(user_and_item(record.spec)[1] if group is None else group)
    spec = record.spec.random[factor]
    if spec.spread:
        raise MixedrecError(f"{spec.name} is not a grouping factor, so it has no levels to rank.")
    top = None if top is None else require_count(top, "top")
    k = require_count((top or 10) if k is None else k, "k")
    rows = _rows(fit, factor, data)
    scores = LevelScores.of(fit, level_profiles(record, factor, rows, term))
    competing = (record.counts[factor] >= require_count(min_n, "min_n", 0)).nonzero()[0]
    if not len(competing):
        raise MixedrecError(f"No level of {spec.name} has {min_n} rows. Lower min_n.")
    if joint and scores.mixed is None:
        raise MixedrecError("Joint draws need a mixed fit that still has its rows. Leave out joint=True.")
    if joint is None:
        joint = scores.mixed is not None and (fit.solver != "iterative" or fit.nobs <= _MOST_ROWS_FOR_JOINT)
    draws = int(np.clip(1e8 // len(spec.levels), 200, 1000)) if draws is None else draws
    sign = 1 if worst else -1
    keys = sign * scores.values[competing]
    order = keys.argsort(kind="stable")
    shown = order[:top]
    draws, rng = require_count(draws, "draws", 20), np.random.default_rng(seed)
    rivals = np.arange(len(keys)) if joint else _rivals(keys, scores.independent_se(competing), shown)
    batches = (sign * batch for batch in scores.draw(competing[rivals], draws, joint, rng))
    lower, upper, p_top = _rank_summary(batches, rivals.searchsorted(shown), draws, alpha, k)
    levels, rank = competing[shown], keys[order].searchsorted(keys[shown]) + 1
    means = np.full(len(spec.levels), np.nan)
    if rows is not None:
        if top is not None:
            rows = rows[rows_of(codes_of(rows, factor), len(means), levels)]
        means = level_means(codes_of(rows, factor), len(means), rows.y, rows.weights)
    columns = {} if labels is None else _labels(spec, labels, data, levels)
    columns |= {"n": record.counts[factor][levels], "raw_mean": means[levels]}
    columns |= {"score": scores.values[levels], "se": scores.se(levels), "rank": rank}
    columns |= {"rank_lower": np.minimum(lower, rank), "rank_upper": np.maximum(upper, rank), "p_top": p_top}
    board = pd.DataFrame(columns, index=spec.levels[levels])
    board.attrs.update(joint=bool(joint), draws=draws, k=k)
    return board


def _rows(fit: Any, factor: int, data: Any) -> Rows | None:
    try:
        return fit.design.rows
    except MixedrecError:
        spec = fit.record.spec
        if data is None or not all(column in as_table(data) for column in spec.columns):
            return None
    rows = spec.encode(data, response=True, drop=True)
    return rows[(codes_of(rows, factor) >= 0).nonzero()[0]]


def _rivals(keys: Array, se: Array, shown: np.ndarray) -> np.ndarray:
    """Return the positions that could ever come ahead of one of `shown`, whose ranks they alone decide."""
    return np.flatnonzero(keys - _REACH * se <= (keys + _REACH * se)[shown].max() + 1e-6 * np.ptp(keys))


def _rank_summary(
    batches: Iterator[Array], shown: np.ndarray, draws: int, alpha: float, k: int
) -> tuple[np.ndarray, np.ndarray, Array]:
    """Return limits for the ranks of `shown` and the share of ranks up to `k`. Only the tails are kept."""
    tail = max(int((draws + 1) * alpha / 2), 1)
    kept: list[np.ndarray] = []
    hits = np.zeros(len(shown))
    for batch in batches:
        batch = np.ascontiguousarray(batch)
        if 10 * len(shown) < batch.shape[1]:
            own = batch[:, shown]
            batch.sort(axis=1)
            ranks = np.array([row.searchsorted(v) + 1 for row, v in zip(batch, own, strict=True)], np.int32)
        else:
            ranks = np.empty(batch.shape, dtype=np.int32)
            np.put_along_axis(ranks, batch.argsort(axis=1), np.arange(1, batch.shape[1] + 1), axis=1)
            ranks = ranks[:, shown]
        hits += (ranks <= k).sum(axis=0)
        kept.append(ranks.T)
        if sum(part.shape[1] for part in kept) > 6 * tail:
            kept = [np.sort(np.hstack(kept), axis=1)[:, np.r_[:tail, -tail:0]]]
    ends = np.sort(np.hstack(kept), axis=1)
    return ends[:, tail - 1], ends[:, -tail], hits / draws


def _labels(spec: Any, labels: Any, data: Any, levels: np.ndarray) -> dict[str, Any]:
    if isinstance(labels, Mapping | pd.Series):
        given = labels if isinstance(labels, pd.Series) else pd.Series(dict(labels))
        nested = isinstance(spec.levels, pd.MultiIndex)
        codes = (
            spec.levels.get_indexer(given.index) if nested else lookup(spec.levels, given.index.to_series())
        )
    elif data is None or not isinstance(labels, str):
        raise MixedrecError("labels is a mapping from IDs, or a column name together with data=.")
    else:
        given, codes = as_table(data)[labels], find(spec.keys, spec.levels, as_table(data))
    at = rows_of(codes, len(spec.levels), levels)
    at = at[given.take(at).notna().to_numpy()][::-1]
    source = np.full(len(spec.levels), -1)
    source[codes[at]] = at
    taken = ("n", "raw_mean", "score", "se", "rank", "rank_lower", "rank_upper", "p_top", None)
    name = "label" if given.name in taken else given.name
    return {name: given.reset_index(drop=True).reindex(source[levels]).array}
