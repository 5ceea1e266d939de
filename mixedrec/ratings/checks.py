"""The cross-checks. Each reaches one number by two routes that share no arithmetic."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import WLS
from statsmodels.regression.mixed_linear_model import MixedLMParams, MixedLMResultsWrapper

from mixedrec.errors import MixedrecError
from mixedrec.estimators.mixed import stock
from mixedrec.estimators.mixed.model import MixedLM
from mixedrec.estimators.ols import ols
from mixedrec.formula import Design, build_design, dummy_matrix
from mixedrec.ratings.factors import codes_of, main_factors, rows_of
from mixedrec.solver import Array, Codes, Membership, Problem, fit_moments

_SAMPLED_LEVELS, _SAMPLED_ROWS = 60, 10_000
_CORNER = 6
# Items and users of the cores to try: the densest first, then wider ones for sparse or nested data.
_CORE_SHAPES = ((12, 16), (40, 25), (None, 12))
_CORE_ROWS, _ENOUGH_CORE_ROWS = 240, 100


class Check(NamedTuple):
    name: str
    kind: str
    difference: float
    tolerance: float


def check_table(found: list[Check]) -> pd.DataFrame:
    table = pd.DataFrame(found, columns=Check._fields).set_index("name").rename_axis("check")
    table["passed"] = table.difference <= table.tolerance
    return table[["difference", "tolerance", "passed", "kind"]]


class DummyChecks:
    """The identities of least squares on one factor's dummies. Dense ones use a sample of its levels."""

    def __init__(self, design: Design, factor: int, counts: Codes, seed: int) -> None:
        self.rows, self.spec, self.counts = design.rows, design.spec.random[factor], counts
        self.codes = codes_of(design.rows, factor)
        order = np.random.default_rng(seed).permutation(len(counts))[:_SAMPLED_LEVELS]
        self.sampled = np.sort(order[: max(2, counts[order].cumsum().searchsorted(_SAMPLED_ROWS, "right"))])
        self.at = rows_of(self.codes, len(counts), self.sampled)
        self.dummies = dummy_matrix({"level": self.codes[self.at]}, "level").to_numpy()
        self.gram = self.dummies.T @ self.dummies
        self.inverse = np.linalg.inv(self.gram)

    @property
    def corner(self) -> pd.DataFrame:
        """The first rows and columns of (A'A)^-1, then each level's ``n`` and ``1/n``."""
        shown = self.sampled[:_CORNER]
        labels = self.spec.levels[shown].to_flat_index()
        inverse = pd.DataFrame(self.inverse[:_CORNER, :_CORNER] + 0.0, labels, labels)
        counts = pd.DataFrame({"n": self.counts[shown], "1/n": 1 / self.counts[shown]}, labels)
        return pd.concat([inverse, counts], axis=1)

    def moment_means(self) -> Array:
        """Return mu + alpha by moments, for the model with this factor alone."""
        rows = replace(self.rows, x=np.broadcast_to(1.0, (len(self.rows), 1)), z=(Membership(self.codes),))
        found = fit_moments(Problem(rows, [replace(self.spec.factor, terms=(1,), columns=())]))
        return found.beta[0] + found.effects[0]

    def run(self, moment_means: Array) -> Iterator[Check]:
        y, weights, name = self.rows.y_less_offset, self.rows.weights, self.spec.name
        off_diagonal = self.gram - np.diag(self.gram.diagonal())
        yield Check("A'A is diagonal", "identity", abs(off_diagonal).max(), 0.0)
        gap = abs(self.inverse - np.diag(1 / self.counts[self.sampled])).max()
        yield Check("The inverse of A'A is diag(1/n)", "identity", gap, 1e-12)
        tolerance = 1e-9 * float(np.ptp(y)) + 1e-12 * abs(float(y[0]))
        table = {"y": y, "level": pd.Categorical.from_codes(self.codes, range(len(self.counts)))}
        ours = ols("y ~ level - 1", pd.DataFrame(table, copy=False), weights=weights).fit()
        # These are its params, without the time that it takes to name very many.
        gap = abs(ours.solution.beta[ours.numbering.named] - moment_means).max()
        yield Check(f"Least squares on {name} equals mu + alpha by moments", "identity", gap, tolerance)
        theirs = WLS(y[self.at], self.dummies, 1.0 if weights is None else weights[self.at]).fit().params
        gap = abs(theirs - moment_means[self.sampled]).max()
        yield Check(f"statsmodels' OLS on {name} equals mu + alpha by moments", "identity", gap, tolerance)


@dataclass(frozen=True, eq=False)
class Core:
    """A part of the data that is small enough for statsmodels' ``MixedLM``.

    Attributes
    ----------
    model : MixedLM
    levels : dict
        The number of levels of each factor.
    simplified : bool
        Whether the model has only random intercepts, because the core or statsmodels cannot take it whole.
    """

    model: MixedLM
    levels: dict[str, int]
    simplified: bool

    @property
    def n_rows(self) -> int:
        return self.model.nobs

    def __str__(self) -> str:
        levels = " and ".join(f"{count} levels of {name}" for name, count in self.levels.items())
        simpler = ", with a mean and random intercepts only" * self.simplified
        return f"{self.n_rows} rows on {levels}, chosen among the levels with most rows{simpler}"


def _busiest(codes: Codes, count: int) -> np.ndarray:
    counts = np.bincount(codes)
    return rows_of(codes, len(counts), np.argsort(-counts, kind="stable")[:count])


def _core_rows(design: Design, seed: int) -> Iterator[np.ndarray]:
    codes = [codes_of(design.rows, factor) for factor in main_factors(design.spec)]
    for n_items, n_users in _CORE_SHAPES if codes else ():
        at = _busiest(codes[1], n_items) if n_items and len(codes) > 1 else np.arange(len(design.rows))
        at = at[_busiest(codes[0][at], n_users)]
        if len(at) >= _ENOUGH_CORE_ROWS or n_items is None:
            yield np.sort(np.random.default_rng(seed).permutation(at)[:_CORE_ROWS])


def find_core(design: Design, rebuild: Callable[..., Design], seed: int) -> Core:
    """Return the first core on which both programs can fit the model, or failing that a simpler one."""
    factors = main_factors(design.spec)
    reason: object = "the model has no grouping factor"
    for at in _core_rows(design, seed):
        rows = design.rows[at]
        for kept in (None, factors, factors[:1]):
            try:
                if kept is None:
                    small = rebuild(design.table.select(list(design.table.columns), at), weights=rows.weights)
                else:
                    table = {"y": rows.y_less_offset} | {f"g{f}": codes_of(rows, f) for f in kept}
                    bars = " + ".join(f"(1 | g{f})" for f in kept)
                    small = build_design(f"y ~ 1 + {bars}", table, weights=rows.weights)
                model = MixedLM.from_design(small)
                stock.stock_model(model)
                model.fit()
            except MixedrecError as error:
                reason = error
                continue
            names = (design.spec.random[f].name for f in kept or range(len(design.spec.random)))
            sizes = (factor.n_levels for factor in small.spec.factors)
            return Core(model, dict(zip(names, sizes, strict=True)), kept is not None)
    raise MixedrecError(f"No part of the data that is small enough for statsmodels can be fitted: {reason}")


def likelihood_checks(model: MixedLM, reml: bool) -> Iterator[Check]:
    """Compare our fit of a small model with statsmodels' own likelihood and optimiser."""
    ours, theirs, label = model.fit(reml=reml), stock.stock_model(model), "REML" if reml else "ML"
    if np.isnan(ours.llf):
        raise MixedrecError("The model fits every row exactly, so the likelihood has no maximum to compare.")
    constant = stock.weights_constant(model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            optimum = theirs.fit(reml=reml, method="lbfgs", maxiter=40).params_object
        except (np.linalg.LinAlgError, ValueError, OverflowError):
            optimum = theirs.fit(reml=reml, method="nm", maxiter=200).params_object
        params, llf = ours.params_object, ours.llf
        if ours.is_singular:
            params = _off_boundary(params)
            llf = model.loglike(params, profile_fe=False)
        gap = abs(theirs.loglike(params, profile_fe=False) + constant - llf)
        shortfall = theirs.loglike(_off_boundary(optimum), profile_fe=True) + constant - ours.llf
    slack = _rounding(model, ours)
    same, no_worse = "statsmodels' log-likelihood at our estimates equals ours", "our optimum is no worse"
    yield Check(f"{label}: {same}", "identity", gap, 1e-6 + slack)
    yield Check(f"{label}: {no_worse} than statsmodels'", "agreement", max(shortfall, 0.0), 1e-5 + slack)


def _rounding(model: MixedLM, fit: MixedLMResultsWrapper) -> float:
    """Bound statsmodels' rounding error: it neither centres the response nor avoids cancelling effects."""
    rows = model.design.rows
    root = np.sqrt((1.0 if rows.weights is None else rows.weights) / fit.scale)
    marginal = root * (rows.y_less_offset - model.exog @ fit.record.beta)
    return float(100 * np.finfo(float).eps * (marginal @ marginal + abs(root * rows.y).sum()))


def _off_boundary(params: MixedLMParams) -> MixedLMParams:
    """statsmodels inverts the covariances, so it has no likelihood at a variance of exactly zero."""
    moved = copy.copy(params)
    moved.vcomp = np.maximum(params.vcomp, 1e-6)
    moved.cov_re = params.cov_re + 1e-6 * np.diag(np.maximum(np.diag(params.cov_re), 1))
    return moved
