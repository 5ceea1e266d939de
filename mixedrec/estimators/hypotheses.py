"""statsmodels' testing interface: its ways to write a hypothesis, and its result types."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import pandas as pd
import scipy

from mixedrec import deferred
from mixedrec.errors import MixedrecError
from mixedrec.estimators.record import Record
from mixedrec.formula import linear_constraint
from mixedrec.inference.contrasts import Tester
from mixedrec.inference.estimable import FixedColumns
from mixedrec.solver import Array
from mixedrec.text import list_names


class Testable(Protocol):
    """The part of `Tested` that hypotheses rest on."""

    record: Record
    params: Array
    k_fe: int
    small_sample_ddf: str

    @property
    def param_names(self) -> list[str]: ...

    @property
    def fixed_columns(self) -> FixedColumns: ...

    def parameter_tester(self) -> Tester: ...

    def ddf_method(self, ddf: str | None = None) -> str: ...

    def tester(self, ddf: str | None = None) -> Tester: ...


def read_hypothesis(results: Testable, given: Any, variances: bool = True) -> tuple[Array, Array]:
    """Return rows with a column for each of ``params``, and their values under the hypothesis.

    ``variances`` says whether an array may involve them; in statsmodels' ``t_test`` it may not.
    """
    names, k = results.param_names, results.k_fe
    paired = isinstance(given, tuple) and len(given) == 2
    matrix = given[0] if paired else given
    if isinstance(matrix, pd.Series | pd.DataFrame):
        frame = matrix.to_frame().T if isinstance(matrix, pd.Series) else matrix
        if frame.columns.isin(names).all():
            matrix = frame.reindex(columns=names, fill_value=0)
    if not isinstance(matrix, str | dict) and not all(isinstance(row, str) for row in np.ravel(matrix)):
        matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
        if matrix.shape[1] not in (k, len(names)):
            raise MixedrecError(f"r_matrix should have {k} columns, not {matrix.shape[1]}.")
        if not variances and matrix[:, k:].any():
            raise MixedrecError(f"r_matrix should have {k} columns, or zeros in those of the variances.")
        matrix = np.pad(matrix, ((0, 0), (0, len(names) - matrix.shape[1])))
        if not np.isfinite(matrix).all():
            raise MixedrecError("r_matrix has a missing or infinite entry.")
        given = (matrix, np.broadcast_to(np.ravel(given[1]), len(matrix))) if paired else matrix
    return linear_constraint(given, names)


def parameter_tests(
    results: Testable, rows: Array, values: Array, ddf: str | None, alpha: float = 0.05
) -> dict[str, Array]:
    """Test rows on all of ``params``. Those that involve a variance are normal."""
    k = results.k_fe
    tests = results.tester(ddf).t_tests(_on_beta(results, rows), values, alpha)
    if (mixed := rows[:, k:].any(axis=1)).any():
        tester = results.parameter_tester()
        for name, column in tester.t_tests(rows[mixed], values[mixed], alpha).items():
            tests[name][mixed] = column
    return tests


def _on_beta(results: Testable, rows: Array) -> Array:
    """Carry rows on ``params`` over to ``record.beta``, of which an ordinal's intercept is not shown."""
    return np.pad(rows[:, : results.k_fe], ((0, 0), (results.record.shown.start, 0)))


def choose_ddf(results: Testable, ddf: str | None, small_sample: bool | None, option: str) -> str:
    """Reconcile ``ddf`` with statsmodels' ``use_t`` or ``use_f``."""
    if ddf is None and small_sample is not None:
        ddf = results.small_sample_ddf if small_sample else "normal"
    method = results.ddf_method(ddf)
    if small_sample is False and method != "normal":
        raise MixedrecError(f"{option}=False contradicts ddf={ddf!r}. Give one of them.")
    return method


def contrast_results(tests: dict[str, Array], method: str) -> deferred.ContrastResults:
    common = {"effect": tests["estimate"], "sd": tests["se"]}
    if method == "normal":
        return deferred.ContrastResults(statistic=tests["t"], distribution="norm", **common)
    return deferred.ContrastResults(t=tests["t"], df_denom=tests["df"].squeeze()[()], **common)


def wald_test(
    results: Testable, given: Any, use_f: bool | None, ddf: str | None, scalar: bool, **own: Any
) -> deferred.ContrastResults:
    """``own`` holds statsmodels' ``cov_p``, ``invcov`` and ``df_constraints``."""
    rows, values = read_hypothesis(results, given)
    custom = [name for name, value in own.items() if value is not None]
    about_variances = rows[:, results.k_fe :].any()
    if (custom or about_variances) and results.ddf_method(ddf or "normal") != "normal":
        cause = f"{custom[0]}=" if custom else "a hypothesis about variances"
        raise MixedrecError(f"ddf={ddf!r} cannot be combined with {cause}. Leave ddf out.")
    if custom:
        return deferred.LikelihoodModelResults.wald_test(
            results, (rows, values), use_f=bool(use_f), scalar=scalar, **own
        )
    if about_variances:
        method, test = "normal", results.parameter_tester().f_test(rows, values)
    else:
        method = choose_ddf(results, ddf, False if use_f is False else None, "use_f")
        rows = _on_beta(results, rows)
        units = results.fixed_columns.row_units(rows)
        test = results.tester(method).f_test(rows * units[:, None], values * units)
    shape = np.float64 if scalar else np.atleast_2d
    if method == "normal" and not use_f:
        chi2, q = shape(test.F * test.df_num), test.df_num
        return deferred.ContrastResults(statistic=chi2, df_denom=q, distribution="chi2", dist_args=(q,))
    found = deferred.ContrastResults(F=shape(test.F), df_num=test.df_num, df_denom=test.df_den)
    found.pvalue = np.float64(test.p)
    if method == "normal":  # SciPy's F does not take infinite degrees of freedom
        found.dist, found.dist_args = scipy.stats.chi2, (test.df_num, 0, 1 / max(test.df_num, 1))
    return found


def wald_test_terms(
    results: Testable, skip_single: bool, extra: Any, combine: Any, scalar: bool, ddf: str | None
) -> deferred.WaldTestResults:
    record, method = results.record, results.ddf_method(ddf)
    identity = np.eye(record.spec.fixed.width)[:, record.kept[record.shown]]
    terms = {name: identity[span] for name, span in record.spec.fixed.term_slices.items()}
    terms = {name: rows[rows.any(axis=1)] for name, rows in terms.items() if rows.any()}
    named = [(name, rows) for name, rows in terms.items() if len(rows) > 1 or not skip_single]
    for part in combine or ():
        if not (matching := [rows for name, rows in terms.items() if part in name]):
            raise MixedrecError(f"No term contains {part!r}. The terms are {list_names(list(terms))}.")
        named.append((part, np.vstack(matching)))
    named += extra or []
    table = []
    for _, rows in named:
        test = wald_test(results, rows, method != "normal", ddf, scalar)
        sizes = [test.df_denom] if method == "normal" else [test.df_num, test.df_denom]
        table.append([test.statistic, float(test.pvalue), *sizes])
    columns = ["statistic", "pvalue", "df_constraint", "df_denom"][: 3 if method == "normal" else 4]
    frame = pd.DataFrame(table, index=[name for name, _ in named], columns=columns)
    return deferred.WaldTestResults(None, "chi2" if method == "normal" else "F", None, table=frame)


def t_test_pairwise(
    results: Testable, term_name: str, method: Any, alpha: float, labels: Any, ddf: str | None
) -> deferred.MultiCompResult:
    fixed, ddf = results.record.spec.fixed, results.ddf_method(ddf)
    factors = {term.name: term for term in fixed.terms if term.categorical == (True,)}
    if term_name not in factors:
        has = f"The model has {list_names(list(factors))}." if factors else "The model has none."
        raise MixedrecError(f"{term_name!r} is not the main effect of a fixed factor. {has}")
    term = factors[term_name]
    levels = fixed.variables[term_name].levels
    assert levels is not None
    labels = list(levels if labels is None else labels)
    if len(labels) != len(levels):
        raise MixedrecError(f"factor_labels has the wrong length, should be {len(levels)}.")
    values = {
        name: np.zeros((len(levels), v.width)) if v.levels is None else np.zeros(len(levels), dtype=np.intp)
        for name, v in fixed.variables.items()
    }
    coding = fixed.fill(values | {term_name: np.arange(len(levels))}, len(levels))[:, term.columns]
    first, second = np.triu_indices(len(levels), 1)
    rows: Array = np.zeros((len(first), fixed.width))
    rows[:, term.columns] = coding[second] - coding[first]
    rows = results.fixed_columns.estimable(rows)
    names = [f"{labels[j]}-{labels[i]}" for i, j in zip(first, second, strict=True)]
    tests = results.tester(ddf).t_tests(rows)
    frame = contrast_results(tests, ddf).summary_frame(xname=names, alpha=alpha)
    known = ~np.isnan(tests["p"])
    for name in method if isinstance(method, list) else [method]:
        reject, p = np.zeros(len(known), dtype=bool), np.full(len(known), np.nan)
        if known.any():
            reject[known], p[known] = deferred.multipletests(tests["p"][known], alpha, name)[:2]
        frame[f"pvalue-{name}"], frame[f"reject-{name}"] = p, reject
    contrasts = np.pad(rows[:, results.record.shown], ((0, 0), (0, len(results.params) - results.k_fe)))
    return deferred.MultiCompResult(frame, contrasts, term, names, coding)
