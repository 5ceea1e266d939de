"""Leaderboards: levels by shrunken score, with the uncertainty of their ranks.

A level's score is x'beta + z'b at the average row, except that whatever belongs to the level keeps its own
value: a covariate that never varies within a level, and a factor in which the levels nest.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.data import lookup
from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Record
from mixedrec.estimators.intervals import normal_quantile
from mixedrec.estimators.predictor import linear_predictor
from mixedrec.formula.grouping import find
from mixedrec.formula.table import as_table
from mixedrec.ratings.factors import (
    codes_of,
    is_intercept,
    level_means,
    record_of,
    require_count,
    user_and_item,
    value_per_level,
)
from mixedrec.solver.blocks import square_root, times
from mixedrec.solver.rows import Array, Membership, Rows, entries, random_part

_BATCH_CELLS = 2**21
_MOST_ROWS_FOR_JOINT = 200_000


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
    normal_quantile(alpha)
    factor = record.factor_index(user_and_item(record.spec)[1] if group is None else group)
    spec = record.spec.random[factor]
    if spec.spread:
        raise MixedrecError(f"{spec.name} is not a grouping factor, so it has no levels to rank.")
    top = None if top is None else require_count(top, "top")
    k = require_count((top or 10) if k is None else k, "k")
    rows = _rows(fit, factor, data)
    scores = _Scores.of(fit, _profiles(record, factor, rows, term))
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
    batches = scores.draw(require_count(draws, "draws", 20), joint, np.random.default_rng(seed))
    lower, upper, p_top = _rank_summary((sign * b[:, competing] for b in batches), shown, draws, alpha, k)
    levels, rank = competing[shown], keys[order].searchsorted(keys[shown]) + 1
    means = np.full(len(spec.levels), np.nan)
    if rows is not None:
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


def _profiles(record: Record, factor: int, rows: Rows | None, term: str | None) -> Rows:
    """Return one row per level, whose prediction is its score. Factors that play no part have zeros."""
    spec, size = record.spec, len(record.spec.random[factor].levels)
    x = np.ones((size, spec.fixed.width))
    z = [Membership(np.zeros(size, dtype=np.int32), np.zeros((size, len(f.names)))) for f in spec.random]
    if term is not None:
        unit = np.eye(len(spec.random[factor].names))[record.term_index(factor, term)]
        z[factor] = Membership(np.arange(size), np.tile(unit, (size, 1)))
        return Rows(np.zeros(size), x * [name == term for name in spec.fixed.names], tuple(z))
    if rows is None:
        if not (spec.fixed.is_intercept and is_intercept(spec.random[factor])):
            raise MixedrecError("Scores need the covariates, and this model holds no rows. Pass data=.")
        z[factor] = Membership(np.arange(size), np.ones((size, 1)))
        return Rows(np.zeros(size), x, tuple(z))
    codes = codes_of(rows, factor)

    def typical(matrix: Array) -> Array:
        columns = [value_per_level(codes, size, column) for column in matrix.T]
        absent = np.bincount(codes, minlength=size) == 0
        means = [np.average(column, weights=rows.weights) for column in matrix.T]
        filled = [
            np.where(absent | (c is None), m, 0 if c is None else c)
            for c, m in zip(columns, means, strict=True)
        ]
        return np.array(filled).reshape(len(filled), size).T

    for index, other in enumerate(spec.random):
        own: Any = np.arange(size) if index == factor else None
        if not other.spread and len(other.levels) < size:
            own = value_per_level(codes, size, codes_of(rows, index) + 1)
            own = None if own is None else own - 1
        if own is not None:
            values = entries(rows.z[index])[2]
            z[index] = Membership(own, np.ones((size, 1)) if values is None else typical(values))
    return Rows(np.zeros(size), x if spec.fixed.is_intercept else typical(rows.x), tuple(z))


@dataclass(frozen=True, eq=False)
class _Scores:
    """The scores of `profiles`. `covariances` holds the levels' own, for the factors that play a part."""

    record: Record
    mixed: Any
    profiles: Rows
    values: Array
    covariances: dict[int, Array]

    @classmethod
    def of(cls, fit: Any, profiles: Rows) -> _Scores:
        record, effects = fit.record, list(fit.record.effects)
        used = [f for f, z in enumerate(profiles.z) if np.any(entries(z)[2])]
        covariances = {f: fit.level_covariances(f) for f in used}
        for f in used if record.method == "moments" else ():
            share = record.covariances[f] / np.maximum(record.covariances[f] + covariances[f], 1e-300)
            effects[f], covariances[f] = effects[f] * share[:, 0], covariances[f] * share
        try:
            mixed = getattr(fit, "mixed_fit", None)
        except MixedrecError:
            mixed = None
        return cls(
            record, mixed, profiles, linear_predictor(profiles, record.predictor.beta, effects), covariances
        )

    def se(self, levels: np.ndarray) -> Array:
        rows = self.profiles[levels]
        if self.mixed is not None:
            return np.sqrt(np.maximum(self.mixed.posterior.prediction_variance(rows), 0))
        x = rows.x[:, self.record.kept]
        variance = np.vecdot(x @ self.record.cov_beta, x)
        for f, covariance in self.covariances.items():
            _, codes, values = entries(rows.z[f])
            variance += np.einsum("na,nab,nb->n", np.asarray(values), covariance[codes], np.asarray(values))
        return np.sqrt(variance)

    def draw(self, total: int, joint: bool, rng: np.random.Generator) -> Iterator[Array]:
        """Yield plausible true scores, (draws, levels), up to a shift that all levels share."""
        record, used = self.record, list(self.covariances)
        x = self.profiles.x[:, record.kept] - self.profiles.x[0, record.kept]
        roots = [square_root(covariance) for covariance in self.covariances.values()]
        step = max(_BATCH_CELLS // len(self.values), 1)
        for start in range(0, total, step):
            count = min(step, total - start)
            if joint:
                beta, errors = self.mixed.posterior.draw(count, rng, used)
            else:
                beta = square_root(record.cov_beta) @ rng.standard_normal((len(record.kept), count))
                errors = [times(root, rng.standard_normal((*root.shape[:2], count))) for root in roots]
            drawn = (self.values - self.values[0])[:, None] + (x @ beta if x.any() else np.zeros(count))
            for f, error in zip(used, errors, strict=True):
                drawn += random_part(self.profiles.z[f], error)
            if not all(root.any() for root in roots):  # levels that cannot differ take ranks at random
                drawn += 1e-9 * np.sqrt(record.scale) * rng.standard_normal(drawn.shape)
            yield drawn.T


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
    at = (np.isin(codes, levels) & given.notna().to_numpy()).nonzero()[0][::-1]
    source = np.full(len(spec.levels), -1)
    source[codes[at]] = at
    taken = ("n", "raw_mean", "score", "se", "rank", "rank_lower", "rank_upper", "p_top", None)
    name = "label" if given.name in taken else given.name
    return {name: given.reset_index(drop=True).reindex(source[levels]).array}
