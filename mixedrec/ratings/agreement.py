"""Intraclass correlations for complete and incomplete designs.

With variances t (targets), r (raters) and e, every ICC is t / (t + c r + d e). For single ratings d = 1,
and for a target's mean d = 1/k, with k the harmonic mean of the ratings per target. Agreement counts all of
the raters' variance. Consistency counts only what does not cancel between two targets: c is half the mean
squared distance between their vectors of rater shares, from 0 in a complete design to 1/k without overlap.

Intervals are Shrout and Fleiss' (1979) F intervals, on the mean squares k0 t + e, m0 r + e and e that the
variances imply. k0, m0 and the degrees of freedom weight each level by its information, and are the
usual ones in a complete design.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from mixedrec.data.roles import list_names
from mixedrec.errors import MixedrecError
from mixedrec.inference.contrasts import require_level
from mixedrec.ratings.factors import (
    codes_of,
    is_intercept,
    pair_counts,
    pick_roles,
    record_of,
    value_per_level,
)
from mixedrec.solver.fit import fit as run_solver
from mixedrec.solver.moments import fit_moments
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Codes


@dataclass(frozen=True, eq=False)
class Reliability:
    """Named ICCs.

    Attributes
    ----------
    table : DataFrame
        Indexed by Shrout and Fleiss' names, such as ``ICC(2,k)``: ``kind`` (one-way, agreement or
        consistency), ``unit`` (single or average), ``icc``, ``lower`` and ``upper``.
    k : float
        The harmonic mean of the number of ratings per target.
    overlap : float
        1 where all targets have the same raters, and 0 where no two share one.
    """

    table: pd.DataFrame
    k: float
    overlap: float
    target: str
    rater: str | None

    def raters_needed(self, target: float = 0.8, kind: str | None = None) -> float:
        """Return how many raters give a mean this reliability: a whole number, or infinity if none do.

        `kind` is "agreement" (the default with raters in the model), "consistency" or "one-way".
        """
        single = self.table[self.table.unit == "single"].set_index("kind").icc
        kind = ("agreement" if self.rater else "one-way") if kind is None else kind
        if kind not in single:
            raise MixedrecError(f"kind must be one of {list_names(single.index)}, not {kind!r}.")
        if not 0 < target < 1:
            raise MixedrecError(f"The target reliability must lie between 0 and 1, not {target!r}.")
        icc = single[kind]
        return max(ceil(target * (1 - icc) / (icc * (1 - target)) - 1e-9), 1) if icc > 1e-9 else np.inf

    def __repr__(self) -> str:
        return f"Reliability of {self.target}, with k = {self.k:.3g}\n{self.table.round(3)}"


def reliability(
    fit: Any, target: str | None = None, rater: str | None = None, *, alpha: float = 0.05
) -> Reliability:
    """Say how reliably ratings tell the targets apart.

    Parameters
    ----------
    fit : results
        A mixed or moments fit with random intercepts. ICCs are for ratings adjusted for its covariates. A
        further factor adds to the targets' or raters' variance if they nest in it, and else to the error.
    target, rater : str, optional
        By default the items and the users. With one factor, only the one-way ICCs exist.
    alpha : float
    """
    record = record_of(fit, "Reliability")
    require_level(alpha)
    rows, factors = fit.design.rows, record.spec.random
    if sloped := [factor.name for factor in factors if not is_intercept(factor)]:
        raise MixedrecError(f"An ICC needs random intercepts only, and {sloped[0]} has a random slope.")
    given = [name if name is None else factors[record.factor_index(name)].name for name in (rater, target)]
    rater, target = pick_roles([f.name for f in sorted(factors, key=lambda f: len(f.keys))], *given)
    if target is None and given[0] is None:
        rater, target = None, rater
    if target is None or target == rater:
        raise MixedrecError("target and rater must be two different factors of the model.")
    own = record.factor_index(target)
    counts, noise = record.counts[own], 1.0 if rows.weights is None else float(np.mean(1 / rows.weights))
    k = 1 / float(np.mean(1 / counts))

    if len(factors) == 1:
        t, e = record.covariances[0][0, 0], record.scale
    else:
        problem = Problem(replace(rows, z=(rows.z[own],)), [factors[own].factor], record.spec.response)
        if record.method == "moments":
            t, e = np.maximum(fit_moments(problem).raw_variances, 0)
        else:
            found = run_solver(problem, reml=record.method == "REML")
            t, e = found.covariances[0][0, 0], found.scale
    e *= noise
    odds = _odds(_Square.of(t, e, counts), None, 0.0, e, len(rows) - len(counts), alpha)
    table, overlap = {1: ("one-way", odds, odds * k)}, 0.0

    if rater is not None:
        other = record.factor_index(rater)
        t, r, shared = _pooled_variances(record, rows, own, other)
        e = shared + record.scale * noise
        whole, distinct = _rater_shares(pair_counts(fit, own, other), counts)
        squares = _Square.of(t, e, counts), _Square.of(r, e, record.counts[other])
        df = len(rows) - len(counts) - len(record.counts[other]) + 1
        averaged_error, overlap = shared * whole + (e - shared) / k, 1 - distinct / whole
        for number, kind, share in ((2, "agreement", 1.0), (3, "consistency", 1 - overlap)):
            odds = _odds(*squares, share, e, df, alpha)
            table[number] = kind, odds, odds * (share * r + e) / (share * whole * r + averaged_error)
    named = {
        f"ICC({number},{size})": (row[0], unit, *(row[column] / (1 + row[column])))
        for column, size, unit in ((1, "1", "single"), (2, "k", "average"))
        for number, row in ((number, list[Any](row)) for number, row in table.items())
    }
    frame = pd.DataFrame.from_dict(named, orient="index", columns=["kind", "unit", "icc", "lower", "upper"])
    return Reliability(frame, k, overlap, target, rater)


def _pooled_variances(record: Any, rows: Any, target: int, rater: int) -> tuple[float, float, float]:
    """Return the variances that belong to targets, to raters, and to neither."""
    pooled = [0.0, 0.0, 0.0]
    for index, covariance in enumerate(record.covariances):
        nests = [
            index == f
            if index in (target, rater)
            else value_per_level(codes_of(rows, f), len(record.counts[f]), codes_of(rows, index)) is not None
            for f in (target, rater)
        ]
        pooled[[*nests, True].index(True)] += float(covariance[0, 0])
    return pooled[0], pooled[1], pooled[2]


def _rater_shares(pairs: sparse.sparray, counts: Codes) -> tuple[float, float]:
    """Return c for the agreement and the consistency of targets' means."""
    n, totals = len(counts), (1 / counts) @ pairs
    squares = counts if pairs.nnz == counts.sum() else pairs.power(2).sum(axis=1)
    whole = float((squares / counts.astype(float) ** 2).sum())
    common = (totals @ totals - whole) / (n * (n - 1))
    return whole / n, float(np.clip(whole / n - common, 0, whole / n))


@dataclass(frozen=True)
class _Square:
    """A factor's mean square, ``size * variance + e``, with its degrees of freedom."""

    variance: float
    size: float
    df: float

    @classmethod
    def of(cls, variance: float, e: float, counts: Codes) -> _Square:
        if not e > 0:
            raise MixedrecError("The residual variance is estimated as zero, so the ICCs have no intervals.")
        information = (variance + e / counts) ** -2.0
        size = information.sum() / (information / counts).sum()
        return cls(variance, size, (variance + e / size) ** 2 * information.sum() * (1 - 1 / len(counts)))


def _odds(targets: _Square, raters: _Square | None, share: float, e: float, df: float, alpha: float) -> Any:
    """Return t / (share * r + e), and its lower and upper limits."""
    error, df = e + (0 if raters is None else share * raters.variance), max(df, 1)
    odds, between = targets.variance / error, targets.size * targets.variance + e
    if raters is not None:
        part = targets.size * odds * share * (raters.variance + e / raters.size)
        df = between**2 / (part**2 / raters.df + (between - part) ** 2 / df)
    quantiles = special.fdtri(targets.df, df, [1 - alpha / 2, alpha / 2])
    return np.array([odds, *np.maximum(between / quantiles - e, 0) / (targets.size * error)])
