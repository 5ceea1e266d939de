"""Several fits side by side."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.report import words, writers
from mixedrec.report.content import Table


class TableText(str):
    """A table's source, which a notebook shows as the table."""

    html = ""

    def _repr_html_(self) -> str:
        return self.html


def table(
    fits: Any,
    format: str = "markdown",
    *,
    names: Iterable[str] | None = None,
    digits: int = 3,
    p_values: bool = False,
    caption: str = "",
) -> str:
    """Set models side by side: fixed effects with standard errors, variances, sizes and likelihoods.

    Parameters
    ----------
    fits : results, list of results, or dict of them by name
        From `mixedlm`, `moments`, `ols` or `load`.
    format : {"markdown", "latex", "html"}
        The LaTeX needs the booktabs package.
    names : list of str, optional
        The column headings; by default "Model 1", "Model 2" and so on.
    digits : int
        Decimals. A number too small for them gets two significant digits.
    p_values : bool
        Add each fixed effect's p-value, the one in the fit's summary.
    caption : str

    Examples
    --------
    >>> import mixedrec as mr
    >>> fit = mr.mixedlm("rating ~ 1 + (1 | user)", mr.simulate()).fit()
    >>> mr.table({"Users": fit}).splitlines()[0]
    '|  | Users |'
    """
    if isinstance(fits, Mapping):
        names, fits = list(fits) if names is None else names, list(fits.values())
    fits = list(fits) if isinstance(fits, Iterable) else [fits]
    if not fits or not all(hasattr(fit, "fe_params") or hasattr(fit, "params") for fit in fits):
        raise MixedrecError("mr.table takes a list of fitted models, such as [mr.mixedlm(F, data).fit()].")
    names = [f"Model {i + 1}" for i in range(len(fits))] if names is None else names
    header = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(header) != len(fits):
        raise MixedrecError(f"There are {len(fits)} models but {len(header)} names. Give one name for each.")
    if not isinstance(digits, Integral) or not 0 <= digits <= 15:
        raise MixedrecError(f"digits must be a whole number from 0 to 15, not {digits!r}.")
    rows: list[list[str]] = []
    rules = []
    for part in (
        [_fixed(fit, digits, p_values) for fit in fits],
        [_variances(fit, digits) for fit in fits],
        [_sizes(fit) for fit in fits],
        [_criteria(fit) for fit in fits],
    ):
        labels = sorted(dict.fromkeys(itertools.chain(*part)), key=lambda label: label == "Residual variance")
        rules += [len(rows)] * bool(rows and labels)
        rows += [[label, *(cells.get(label, "") for cells in part)] for label in labels]
    content = Table(caption, ["", *header], rows, "l" + "r" * len(fits), rules=rules)
    text = TableText(writers.table_text(content, format))
    text.html = writers.table_text(content, "html")
    return text


def _decimals(value: float, digits: int) -> str:
    return f"{value:z.{digits}f}" if abs(value) >= 10.0**-digits or value == 0 else words.number(value, 2)


def _fixed(fit: Any, digits: int, p_values: bool) -> dict[str, str]:
    if hasattr(fit, "record"):
        names, values, errors = fit.record.fixed_names, fit.record.beta, fit.record.cov_beta.diagonal() ** 0.5
    else:
        values, errors = (fit.fe_params, fit.bse_fe) if hasattr(fit, "fe_params") else (fit.params, fit.bse)
        names = values.index if hasattr(values, "index") else fit.model.exog_names[: len(values)]
    cells = [
        f"{_decimals(b, digits)} ({_decimals(se, digits)})" for b, se in zip(values, errors, strict=True)
    ]
    if p_values and hasattr(fit, "pvalues"):
        tests = map(words.p_relation, np.asarray(fit.pvalues))
        cells = [f"{cell}, p {p}" for cell, p in zip(cells, tests, strict=False)]
    return dict(zip(names, cells, strict=True))


def _variances(fit: Any, digits: int) -> dict[str, str]:
    cells = {}
    factors = fit.record.spec.factors if hasattr(fit, "record") else ()
    for factor in factors:
        matrix, term = fit.varcorr[factor.name], np.repeat(range(len(factor.terms)), factor.terms)
        variances = matrix.to_numpy().diagonal()
        for name, variance in zip(matrix.index, variances, strict=True):
            cells[f"Variance, {factor.name}: {name}"] = _decimals(variance, digits)
        for i, j in itertools.combinations(range(len(matrix)), 2):
            if term[i] == term[j]:
                size = np.sqrt(variances[i]) * np.sqrt(variances[j])
                label = f"Correlation, {factor.name}: {matrix.index[i]}, {matrix.index[j]}"
                cells[label] = f"{matrix.iloc[i, j] / size:z.{digits}f}" if size else words.MISSING
    return cells | {"Residual variance": _decimals(fit.scale, digits)}


def _sizes(fit: Any) -> dict[str, str]:
    factors = fit.record.spec.factors if hasattr(fit, "record") else ()
    return {"Observations": words.count(fit.nobs)} | {
        f"Levels, {factor.name}": words.count(factor.n_levels) for factor in factors
    }


def _criteria(fit: Any) -> dict[str, str]:
    cells = {"Method": words.method(str(getattr(fit, "method", "ols")))}
    for name, label in {"llf": "Log-likelihood", "aic": "AIC", "bic": "BIC"}.items():
        if hasattr(fit, name):
            cells[label] = f"{getattr(fit, name):z.1f}"
    if getattr(fit, "llf_se", 0):
        cells["SE of the log-likelihood"] = words.number(fit.llf_se, 2)
    if getattr(fit, "is_singular", False):
        cells["Singular"] = "yes"
    if not getattr(fit, "converged", True):
        cells["Converged"] = "no"
    return cells
