"""Several fits side by side."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.markup import TextTable
from mixedrec.report import words

_MOST_DECIMALS = 6  # A number that needs more is easier to read with an exponent.


class TableSource(str):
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

    REML likelihoods compare only with others on the same fixed part. In any other table they are replaced by
    those of refits by ML.

    Parameters
    ----------
    fits : results, list of results, or dict of them by name
        From `mixedlm`, `moments`, `ols` or `load`.
    format : {"markdown", "latex", "html"}
        The LaTeX needs the booktabs package.
    names : list of str, optional
        The column headings; by default "Model 1", "Model 2" and so on.
    digits : int
        Decimals. More are shown where a number would otherwise have under two significant digits, and an
        estimate has at least as many as its standard error.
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
    rules, by_ml = [], not _comparable(fits)
    for part in (
        [_fixed(fit, digits, p_values) for fit in fits],
        [_variances(fit, digits) for fit in fits],
        [_sizes(fit) for fit in fits],
        [_criteria(fit, by_ml) for fit in fits],
    ):
        labels = sorted(dict.fromkeys(itertools.chain(*part)), key=lambda label: label == "Residual variance")
        rules += [len(rows)] * bool(rows and labels)
        rows += [[label, *(cells.get(label, "") for cells in part)] for label in labels]
    content = TextTable(caption, ["", *header], rows, "l" + "r" * len(fits), rules=rules)
    text = TableSource(content.markup(format))
    text.html = content.markup("html")
    return text


def _decimals(value: float, digits: int, error: float = np.nan) -> str:
    """Write `value` with enough decimals to give it, and its standard `error`, two significant digits."""
    powers = [
        math.floor(math.log10(abs(float(f"{x:.1e}")))) for x in (value, error) if x and math.isfinite(x)
    ]
    if not math.isfinite(value):
        return words.MISSING
    decimals = max([digits, *(1 - power for power in powers)])
    if decimals <= max(digits, _MOST_DECIMALS) or value == 0:
        return f"{value:z.{decimals}f}"
    return f"{value:.{min(powers[0] - min(powers) + 1, 15)}e}"


def _fixed(fit: Any, digits: int, p_values: bool) -> dict[str, str]:
    if hasattr(fit, "record"):
        names, values, errors = fit.record.fixed_names, fit.record.beta, fit.record.cov_beta.diagonal() ** 0.5
    else:
        values, errors = (fit.fe_params, fit.bse_fe) if hasattr(fit, "fe_params") else (fit.params, fit.bse)
        names = values.index if hasattr(values, "index") else fit.model.exog_names[: len(values)]
    cells = [
        f"{_decimals(b, digits, se)} ({_decimals(se, digits)})" for b, se in zip(values, errors, strict=True)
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


def _is_reml(fit: Any) -> bool:
    return getattr(fit, "method", None) == "REML"


def _comparable(fits: list[Any]) -> bool:
    """Tell whether the fits' own likelihoods may stand side by side."""
    fits = [fit for fit in fits if hasattr(fit, "llf")]
    if not any(map(_is_reml, fits)):
        return True
    return all(_is_reml(fit) and _same_fixed_part(fit, fits[0]) for fit in fits)


def _same_fixed_part(a: Any, b: Any) -> bool:
    names = [list(pd.Series(fit.fe_params).index) for fit in (a, b)]
    if set(names[0]) != set(names[1]):
        return False
    try:
        first, second = (fit.design.rows.x[:, fit.record.kept] for fit in (a, b))
    except (MixedrecError, AttributeError):  # Without rows, the names are all there is to go by.
        return True
    # A covariate in other units shifts the REML likelihood, although its name is the same.
    sizes = [np.sort(np.linalg.norm(x, axis=0)) for x in (first, second)]
    return len(first) != len(second) or np.allclose(sizes[0], sizes[1], rtol=1e-9, atol=0)


def _likelihoods(fit: Any, by_ml: bool) -> dict[str, float]:
    """Return the log-likelihood, AIC and BIC. By ML they are NaN for a REML fit that has no rows to refit."""
    llf, error = fit.llf, getattr(fit, "llf_se", 0)
    if by_ml and _is_reml(fit):
        try:
            refit = fit.free_fit("A refit").by_ml.estimates
            llf, error = refit.llf, refit.llf_se
        except (MixedrecError, AttributeError):
            llf, error = np.nan, 0
    gain = 2 * (llf - fit.llf)
    return {"Log-likelihood": llf, "AIC": fit.aic - gain, "BIC": fit.bic - gain, "error": error}


def _criteria(fit: Any, by_ml: bool) -> dict[str, str]:
    cells = {"Method": words.method(str(getattr(fit, "method", "ols")))}
    if hasattr(fit, "llf"):
        values = _likelihoods(fit, by_ml)
        error = values.pop("error")
        for name, value in values.items():
            cells[name + " (ML)" * by_ml] = words.MISSING if np.isnan(value) else f"{value:z.1f}"
        if error:
            cells["SE of the log-likelihood"] = words.number(error, 2)
    if getattr(fit, "is_singular", False):
        cells["Singular"] = "yes"
    if not getattr(fit, "converged", True):
        cells["Converged"] = "no"
    return cells
