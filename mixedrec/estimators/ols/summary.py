"""The printed summary of least squares, which stays short however many dummies there are."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
from statsmodels.iolib.summary import summary_params

from mixedrec.errors import MixedrecError
from mixedrec.estimators.ols.coefficients import Coefficients
from mixedrec.estimators.ols.markup import Summary

_ALL_SHOWN = 60
_SHOWN_PER_TERM = 5


def summarise(
    fit: Coefficients, notes: list[str], yname: Any, xname: Any, title: Any, alpha: float, slim: bool
) -> Summary:
    fixed = fit.design.spec.fixed
    if xname is not None and len(xname) != fixed.width:
        raise MixedrecError(f"xname should be a list of length {fixed.width}, not {len(xname)}.")
    shown: list[int] = []
    for term in fixed.terms:
        columns = range(term.columns.start, term.columns.stop)
        cut = fixed.width > _ALL_SHOWN and len(columns) > 3 * _SHOWN_PER_TERM
        shown += columns[:_SHOWN_PER_TERM] if cut else columns
        if cut:
            notes.append(f"{term.name} has {len(columns):,} coefficients; params holds those not shown.")
    centring = "" if fit.k_constant else " (uncentered)"
    with np.errstate(divide="ignore", invalid="ignore"):
        facts = [
            (
                "Dep. Variable:",
                yname or fit.model.endog_names,
                f"R-squared{centring}:",
                f"{fit.rsquared:.3f}",
            ),
            (
                "Model:",
                "OLS" if fit.design.rows.weights is None else "WLS",
                "Adj. R-squared:",
                f"{fit.rsquared_adj:.3f}",
            ),
            ("No. Observations:", fit.nobs, "F-statistic:", f"{fit.fvalue:.4g}"),
            ("Dropped rows:", fit.n_dropped, "Prob (F-statistic):", f"{fit.f_pvalue:.3g}"),
            ("Df Residuals:", fit.df_resid, "Log-Likelihood:", f"{fit.llf:.3f}"),
            ("Df Model:", fit.df_model, "AIC:", f"{fit.aic:.1f}"),
            ("Scale:", f"{fit.scale:.5g}", "BIC:", f"{fit.bic:.1f}"),
        ][: 4 if slim else None]
        picker = fit.picker(shown)
        params = np.where(fit.is_aliased[shown], np.nan, picker @ fit.solution.beta)
        variances = (picker @ fit.errors.covariances(picker)).diagonal()
        bse = np.where(np.isnan(params), np.nan, np.sqrt(fit.scale * variances))
        t = params / bse
    margin = fit.distribution.isf(alpha / 2) * bse
    names = [(fixed.names if xname is None else xname)[column] for column in shown]
    labels = {"yname": yname or fit.model.endog_names, "xname": names}
    summary = Summary()
    summary.add_table_2cols(
        fit,
        title=title or "Least Squares Results",
        gleft=[(name, [str(value)]) for name, value, _, _ in facts],
        gright=[(name, [value]) for _, _, name, value in facts],
        **labels,
    )
    interval = np.column_stack([params - margin, params + margin])
    table = (fit, params, bse, t, 2 * fit.distribution.sf(abs(t)), interval)
    summary.tables.append(summary_params(table, alpha=alpha, use_t=fit.use_t, **labels))
    summary.escape_tables()
    if notes:
        summary.add_extra_txt([textwrap.fill(note, 78) for note in notes])
    return summary
