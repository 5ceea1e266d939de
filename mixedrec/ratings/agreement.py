"""Intraclass correlations for complete and incomplete designs.

A rating is one rater's mean for one target, so rows that repeat a pair are merged first: what a rater sees
in a target beyond its true score is then part of the error, which more rows from that rater cannot reduce.

With variances t (targets), r (raters) and e, every ICC is t / (t + c r + d e). For single ratings d = 1,
and for a target's mean d = 1/k, with k the harmonic mean of the raters per target. Agreement counts all of
the raters' variance. Consistency counts only what does not cancel between two targets: c is half the mean
squared distance between their vectors of rater shares, from 0 in a complete design to 1/k without overlap.

Intervals are Shrout and Fleiss' (1979) F intervals, on the mean squares k0 t + e, m0 r + e and e that the
variances imply. k0, m0 and the degrees of freedom weight each level by its information, and are the
usual ones in a complete design.

For a discrete response all variances are on the latent scale, where the family fixes e. Such a response tells
less than its latent score would, so the degrees of freedom come from the variances' standard errors.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted, Record
from mixedrec.estimators.generalized.families import choose_family
from mixedrec.estimators.kinds import as_fitted, as_tested
from mixedrec.estimators.traits import answers_behind, level_means, value_per_level
from mixedrec.inference.contrasts import require_level
from mixedrec.ratings.factors import codes_of, codes_of_ids, is_intercept, pair_counts
from mixedrec.ratings.sheet import ScoreSheet, krippendorff
from mixedrec.ratings.targets import fit_of_table, rater_codes, rater_ids, target_and_rater
from mixedrec.solver import (
    Array,
    Codes,
    Discrete,
    Factor,
    Membership,
    Problem,
    Rows,
    count_pairs,
    fit_from_nearby,
    fit_gaussian,
    fit_generalized,
    fit_moments,
)
from mixedrec.text import list_names

USUAL_RELIABILITY = 0.8
_KINDS = {"one-way": 1, "agreement": 2, "consistency": 3}
# An error variance below this share of the total is rounding. It is raised to it, to keep the odds finite.
_ROUNDING = 1e-12
_KNOWN_DF = 1e8  # The degrees of freedom of a variance that is not estimated.


@dataclass(frozen=True, eq=False)
class Reliability:
    """Named ICCs.

    Attributes
    ----------
    table : DataFrame
        Indexed by Shrout and Fleiss' names, such as ``ICC(2,k)``: ``kind`` (one-way, agreement or
        consistency), ``unit`` (single or average), ``icc``, ``lower``, ``upper`` and ``target``.
    k : float
        The harmonic mean of the number of distinct raters per target.
    overlap : float
        1 where all targets have the same raters, and 0 where no two share one.
    target, rater : str
        What is rated, and by whom. ``rater`` is None for a model without raters.
    latent : bool
        Whether the ICCs are those of the latent score behind a discrete response, not of the response.
    """

    table: pd.DataFrame
    k: float
    overlap: float
    target: str
    rater: str | None
    latent: bool
    _sheet: ScoreSheet
    _level: float

    @cached_property
    def alpha(self) -> pd.DataFrame:
        """Krippendorff's ``alpha``, ``lower`` and ``upper``, for a nominal, an ordinal and an interval scale.

        It is of the scores as they were given, without weights or covariates.
        """
        return krippendorff(self._sheet, self._level)

    @property
    def kind(self) -> str:
        """The kind that suits the model: agreement with random raters, and otherwise the only one."""
        kinds = list(self.table.kind)
        return "agreement" if "agreement" in kinds else kinds[0]

    def raters_needed(self, target: float = USUAL_RELIABILITY, kind: str | None = None) -> float:
        """Return how many raters give a mean this reliability: a whole number, or infinity if none do.

        `kind` is "agreement", "consistency" or "one-way"; by default the attribute `kind`.
        """
        single = self.table[self.table.unit == "single"].set_index("kind").icc
        kind = self.kind if kind is None else kind
        if kind not in single:
            raise MixedrecError(f"kind must be one of {list_names(single.index)}, not {kind!r}.")
        if not 0 < target < 1:
            raise MixedrecError(f"The target reliability must lie between 0 and 1, not {target!r}.")
        icc = single[kind]
        return max(ceil(target * (1 - icc) / (icc * (1 - target)) - 1e-9), 1) if icc > 1e-9 else np.inf

    def __repr__(self) -> str:
        by = "" if self.rater is None else f" as rated by {self.rater}"
        table = self.table.drop(columns="target").round(3)
        by += ", on the latent scale" * self.latent
        return f"Reliability of {self.target}{by}, with k = {self.k:.3g}\n{table}"


def reliability(
    fit: Fitted | pd.DataFrame,
    target: str | None = None,
    rater: str | None = None,
    *,
    alpha: float = 0.05,
    without: Iterable[Hashable] = (),
) -> Reliability:
    """Say how reliably ratings tell the targets apart.

    Parameters
    ----------
    fit : results or DataFrame
        A fit with random intercepts. ICCs are for ratings adjusted for its covariates. A
        further factor adds to the targets' or raters' variance if they nest in it, and else to the error.
        A table of ratings is fitted with an intercept for each target and each rater. The ICCs of a
        `mixedrec.glmm` are on its latent scale.
    target, rater : str, optional
        Needed where the names do not settle them, as ``judge`` or ``movieId`` do. Without raters only the
        one-way ICCs exist, and with raters as a fixed factor only those of consistency.
    alpha : float
        The share of the time that the intervals miss.
    without : list of IDs, optional
        Raters to leave out, such as those that `screen_raters` flags. The variances are fitted again.

    Examples
    --------
    >>> import mixedrec as mr
    >>> mr.reliability(mr.simulate()).target
    'item'
    """
    require_level(alpha)
    if isinstance(fit, pd.DataFrame):
        fit, target, rater = fit_of_table(fit, target, rater)
    record, design = as_fitted(fit, "Reliability").record, fit.design
    if record.taste:
        raise MixedrecError("An ICC counts taste as disagreement, so fit with mr.mixedlm and not mr.latent.")
    if shared := [factor.name for factor in record.spec.random if factor.sharing]:
        raise MixedrecError(f"An ICC needs one level in each row, and {shared[0]} gives a row several.")
    if sloped := [factor.name for factor in record.spec.random if not is_intercept(factor)]:
        raise MixedrecError(f"An ICC needs random intercepts only, and {sloped[0]} has a random slope.")
    target, rater = target_and_rater(design, record, target, rater)
    ratings = _Ratings(record, design.rows, record.spec.factors, target)
    if latent := isinstance(record.family, Discrete):
        ratings = _LatentRatings.of(fit, target)
    raters = None if rater is None else rater_codes(design, rater)
    random_raters = any(factor.name == rater for factor in record.spec.random)
    if left_out := [without] if isinstance(without, str | int) else list(without):
        if rater is None or raters is None:
            raise MixedrecError("without= names raters, and this model has none.")
        kept = np.flatnonzero(~np.isin(raters, _codes_to_leave_out(rater_ids(design, rater), left_out)))
        ratings, raters = ratings.only(kept), pd.factorize(raters[kept])[0]
    sheet = ScoreSheet(ratings.targets, raters, ratings.rows.y)
    if raters is not None:
        if random_raters and not left_out:  # The solver may have counted the pairs already.
            pairs = pair_counts(fit, record.factor_index(target), record.factor_index(rater))
        else:
            pairs = _count_pairs(ratings.targets, raters)
        if pairs.nnz < len(raters):
            ratings, raters = ratings.merged(raters)
            pairs = _count_pairs(ratings.targets, raters)
    if len(ratings.rows) == len(counts := np.bincount(ratings.targets)):
        raise MixedrecError(f"No {target} has a second rater, so agreement cannot be measured.")
    k, overlap = 1 / float(np.mean(1 / counts)), 0.0

    odds: dict[str, Array] = {}
    if raters is None or random_raters:
        t, _, e = ratings.targets_alone().variances(None)
        df = ratings.error_df(len(counts))
        odds["one-way"] = _odds(ratings.square(target, t, e, counts), None, 0.0, e, df, alpha)
    if raters is not None and (loads := np.bincount(raters)).max() > 1:
        t, r, e = ratings.variances(rater if random_raters else None)
        overlap, squares = (
            1 - _unshared(pairs, counts) * k,
            (ratings.square(target, t, e, counts), ratings.square(rater, r, e, loads)),
        )
        df = ratings.error_df(len(counts) + len(loads) - 1)
        shares = {"agreement": 1.0, "consistency": 1 - overlap} if random_raters else {"consistency": 0.0}
        odds |= {kind: _odds(*squares, share, e, df, alpha) for kind, share in shares.items()}
        if latent:  # A fit without the raters would have another latent scale.
            odds.pop("one-way", None)
    named = {
        f"ICC({_KINDS[kind]},{size})": (kind, unit, *(n * single / (1 + n * single)).round(11), target)
        for n, size, unit in ((1.0, "1", "single"), (k, "k", "average"))
        for kind, single in odds.items()
    }
    columns = ["kind", "unit", "icc", "lower", "upper", "target"]
    table = pd.DataFrame.from_dict(named, orient="index", columns=columns)
    return Reliability(table, k, overlap, target, rater, latent, sheet, alpha)


def _codes_to_leave_out(ids: pd.Index, given: Sequence[Hashable]) -> Codes:
    codes = codes_of_ids(ids, given, "without=")
    if len(ids) - len(set(codes)) < 2:
        raise MixedrecError("Fewer than two raters would be left, so agreement cannot be measured.")
    return codes


class _Variances(NamedTuple):
    targets: float
    raters: float
    error: float


@dataclass(frozen=True, eq=False)
class _Ratings:
    """Rows and their random factors: those of the fit in `record`, or fewer."""

    record: Record
    rows: Rows
    factors: tuple[Factor, ...]
    target: str

    def codes(self, name: str) -> Codes:
        return codes_of(self.rows, [factor.name for factor in self.factors].index(name))

    @property
    def targets(self) -> Codes:
        return self.codes(self.target)

    def square(self, factor: str | None, variance: float, e: float, counts: Codes) -> _Square:
        return _Square.of(variance, e, counts)

    def error_df(self, n_levels: int) -> float:
        return len(self.rows) - n_levels

    def agree_perfectly(self) -> bool:
        return value_per_level(self.targets, int(self.targets.max()) + 1, self.rows.y_less_offset) is not None

    def targets_alone(self) -> _Ratings:
        if len(self.factors) == 1:
            return self
        own = tuple(factor for factor in self.factors if factor.name == self.target)
        return replace(self, rows=replace(self.rows, z=(Membership(self.targets),)), factors=own)

    def only(self, kept: Codes) -> _Ratings:
        """Return some rows, with the levels that they have."""
        coded = [pd.factorize(self.codes(factor.name)[kept]) for factor in self.factors]
        factors = (replace(f, n_levels=len(used)) for f, (_, used) in zip(self.factors, coded, strict=True))
        rows = replace(self.rows[kept], z=tuple(Membership(codes) for codes, _ in coded))
        return replace(self, rows=rows, factors=tuple(factors))

    def _pairs(self, raters: Codes) -> tuple[Codes, Codes]:
        """Return each row's pair of target and rater, and one row of each pair."""
        pairs, distinct = pd.factorize(self.targets.astype(np.int64) * (int(raters.max()) + 1) + raters)
        sample = np.empty(len(distinct), dtype=np.intp)
        sample[pairs] = np.arange(len(pairs))
        return pairs, sample

    def merged(self, raters: Codes) -> tuple[_Ratings, Codes]:
        """Return one row for each pair of target and rater, and its rater.

        Covariates that vary within a pair, such as the criterion, are taken out at their fitted values.
        Factors that do so average into the pair's rating, as they do in a total.
        """
        rows = self.rows
        pairs, sample = self._pairs(raters)
        n = len(sample)
        varies = np.array([value_per_level(pairs, n, column) is None for column in rows.x.T], dtype=bool)
        y = level_means(
            pairs, n, rows.y_less_offset - rows.x @ (self.record.predictor.beta * varies), rows.weights
        )
        x = np.column_stack([np.ones(n), rows.x[sample][:, ~varies]])
        weights = None if rows.weights is None else level_means(pairs, n, rows.weights)
        factors = tuple(
            factor
            for factor in self.factors
            if (factor.n_levels < n and value_per_level(pairs, n, self.codes(factor.name)) is not None)
            or factor.name == self.target
        )
        z = tuple(Membership(self.codes(factor.name)[sample]) for factor in factors)
        return replace(self, rows=Rows(y, x, z, weights), factors=factors), raters[sample]

    def variances(self, rater: str | None) -> _Variances:
        """Pool the factors' variances. One that holds whole targets, or whole raters, counts with them."""
        rows = self.rows
        if self.agree_perfectly():
            return _Variances(1.0, 0.0, _ROUNDING**2)
        *estimates, scale = self._estimates()
        pooled = {self.target: 0.0, rater: 0.0}
        error = scale * (1.0 if rows.weights is None else float(np.mean(1 / rows.weights)))
        for factor, variance in zip(self.factors, estimates, strict=True):
            owners = [factor.name] if factor.name in pooled else self._held_by(factor, self.target, rater)
            if owners:
                pooled[owners[0]] += max(variance, 0)
            else:
                error += max(variance, 0)
        least = _ROUNDING * sum(pooled.values())
        if error < -least:
            raise MixedrecError("The residual variance by moments is negative. Fit with mr.mixedlm.")
        return _Variances(pooled[self.target], pooled[rater], max(error, least))

    def _held_by(self, factor: Factor, *names: str | None) -> list[str]:
        """Return those of the factors `names` whose levels each lie within one level of `factor`."""
        outer = self.codes(factor.name)
        inner = {name: self.codes(name) for name in names if name is not None}
        return [name for name, c in inner.items() if value_per_level(c, int(c.max()) + 1, outer) is not None]

    def _estimates(self) -> list[float]:
        """Return each factor's variance and then the residual's, by the method of the fit."""
        record = self.record
        unchanged = (len(self.rows), len(self.factors)) == (record.nobs, len(record.covariances))
        if record.method == "moments":
            if unchanged:
                return list(record.facts["raw_variances"])
            return fit_moments(Problem(self.rows, self.factors)).raw_variances.tolist()
        if unchanged:
            covariances, scale = record.covariances, record.scale
        else:
            problem = Problem(self.rows, self.factors, record.spec.response)
            reml, same_factors = record.method == "REML", len(self.factors) == len(record.covariances)
            if same_factors and all(covariance.any() for covariance in record.covariances):
                found = fit_from_nearby(problem, reml, [own / record.scale for own in record.covariances])
            else:
                found = fit_gaussian(problem, reml=reml)
            covariances, scale = found.covariances, found.scale
        return [*(float(covariance[0, 0]) for covariance in covariances), scale]


@dataclass(frozen=True, eq=False)
class _LatentRatings(_Ratings):
    """The rows of a generalized fit, whose variances and their `errors` are always the fit's own."""

    errors: pd.Series

    @classmethod
    def of(cls, fit: Fitted, target: str) -> _LatentRatings:
        rows, errors = fit.design.rows, as_tested(fit, "Reliability").variance_table()["se"].droplevel("term")
        return cls(fit.record, replace(rows, weights=answers_behind(rows)), fit.spec.factors, target, errors)

    def square(self, factor: str | None, variance: float, e: float, counts: Codes) -> _Square:
        square, se = _Square.of(variance, e, counts), self.errors.get(factor, np.nan)
        return (
            replace(square, df=min(2 * ((variance + e / square.size) / se) ** 2, square.df))
            if se > 0
            else square
        )

    def error_df(self, n_levels: int) -> float:
        return _KNOWN_DF

    def agree_perfectly(self) -> bool:
        return False

    def targets_alone(self) -> _Ratings:
        return self

    def only(self, kept: np.ndarray) -> _Ratings:
        some = super().only(kept)
        rows = some.rows
        if rows.trials is not None and rows.weights is not None:  # The solver counts the trials itself.
            rows = replace(rows, weights=rows.weights / rows.trials)
        problem = Problem(rows, some.factors, self.record.spec.response, linked=True)
        found = fit_generalized(problem, choose_family(self.record.family).start(problem), quick=True)
        record = replace(self.record, covariances=found.covariances)
        return replace(some, record=record)

    def merged(self, raters: Codes) -> tuple[_Ratings, Codes]:
        """Further rows of a pair reduce its noise only if a factor of the pairs holds what they share."""
        (pairs, sample), weights = self._pairs(raters), self.rows.weights
        n, rows = len(sample), self.rows[sample]
        alike = (f for f in self.factors if f.n_levels == n)
        if any(value_per_level(pairs, n, self.codes(factor.name)) is not None for factor in alike):
            rows = replace(rows, weights=np.bincount(pairs, weights).astype(float))
        return replace(self, rows=rows), raters[sample]

    def _estimates(self) -> list[float]:
        return [*(float(covariance[0, 0]) for covariance in self.record.covariances), self.record.scale]


def _count_pairs(targets: Codes, raters: Codes) -> sparse.sparray:
    shape = int(targets.max()) + 1, int(raters.max()) + 1
    return count_pairs(targets, raters, shape)


def _unshared(pairs: sparse.sparray, counts: Codes) -> float:
    """Return c for the consistency of targets' means, given who rated what and the raters per target."""
    n, totals, whole = len(counts), (1 / counts) @ pairs, float((1 / counts).sum())
    common = (totals @ totals - whole) / (n * (n - 1))
    return float(np.clip(whole / n - common, 0, whole / n))


@dataclass(frozen=True)
class _Square:
    """A factor's mean square, ``size * variance + e``, with its degrees of freedom."""

    variance: float
    size: float
    df: float

    @classmethod
    def of(cls, variance: float, e: float, counts: Codes) -> _Square:
        information = (variance + e / counts) ** -2.0
        size = information.sum() / (information / counts).sum()
        return cls(variance, size, (variance + e / size) ** 2 * information.sum() * (1 - 1 / len(counts)))


def _odds(targets: _Square, raters: _Square | None, share: float, e: float, df: float, alpha: float) -> Array:
    """Return t / (share * r + e), and its lower and upper limits."""
    error, df = e + (0 if raters is None else share * raters.variance), max(df, 1)
    odds, between = targets.variance / error, targets.size * targets.variance + e
    if raters is not None:
        part = targets.size * odds * share * (raters.variance + e / raters.size)
        df = between**2 / (part**2 / raters.df + (between - part) ** 2 / df)
    quantiles = special.fdtri(targets.df, df, [1 - alpha / 2, alpha / 2])
    return np.array([odds, *np.maximum(between / quantiles - e, 0) / (targets.size * error)])
