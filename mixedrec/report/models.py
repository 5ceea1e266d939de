"""Several fits side by side."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.base.model import Results
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.regression.mixed_linear_model import MixedLMResults
from statsmodels.tools.tools import maybe_unwrap_results

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.generalized.means import RATIOS
from mixedrec.estimators.kinds import Fit, as_tested, unwrapped
from mixedrec.estimators.loaded import LoadedOLS
from mixedrec.estimators.ols import OLSResults
from mixedrec.estimators.tested import Tested
from mixedrec.markup import TextTable
from mixedrec.report import words
from mixedrec.solver import Factor

_NOT_FITS = "mr.table takes a list of fitted models, such as [mr.mixedlm(F, data).fit()]."
_MOST_DECIMALS = 6  # A number that needs more is easier to read with an exponent.


class TableSource(str):
    """A table's source, which a notebook shows as the table."""

    html = ""

    def _repr_html_(self) -> str:
        return self.html


def table(
    fits: Fit | Iterable[Fit] | Mapping[str, Fit],
    format: str = "markdown",
    *,
    names: Iterable[str] | None = None,
    digits: int = 3,
    p_values: bool = False,
    ratios: bool = False,
    caption: str = "",
) -> str:
    """Set models side by side: fixed effects with standard errors, variances, sizes and likelihoods.

    REML likelihoods compare only with others on the same fixed part. In any other table they are replaced by
    those of refits by ML.

    Parameters
    ----------
    fits : results, list of results, or dict of them by name
        From `mixedlm`, `glmm`, `moments`, `ols` or `load`.
    format : {"markdown", "latex", "html"}
        The LaTeX needs the booktabs package.
    names : list of str, optional
        The column headings; by default "Model 1", "Model 2" and so on.
    digits : int
        Decimals. More are shown where a number would otherwise have under two significant digits, and an
        estimate has at least as many as its standard error.
    p_values : bool
        Add each fixed effect's p-value, the one in the fit's summary.
    ratios : bool
        Give the fixed effects of `glmm` fits as odds, rate or hazard ratios, with 95% intervals.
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
    models = list(map(_model, fits)) if isinstance(fits, Iterable) else [_model(fits)]
    if not models:
        raise MixedrecError(_NOT_FITS)
    names = [f"Model {i + 1}" for i in range(len(models))] if names is None else names
    header = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(header) != len(models):
        raise MixedrecError(
            f"There are {len(models)} models but {len(header)} names. Give one name for each."
        )
    if not isinstance(digits, Integral) or not 0 <= digits <= 15:
        raise MixedrecError(f"digits must be a whole number from 0 to 15, not {digits!r}.")
    rows: list[list[str]] = []
    rules, by_ml = [], not _comparable(models)
    for part in (
        [{"Shown as": _ratio_name(model)} if ratios else {} for model in models],
        [_fixed(model, digits, p_values, ratios) for model in models],
        [_family_params(model, digits) for model in models],
        [_variances(model, digits) for model in models],
        [_noise(model, digits) for model in models],
        [_sizes(model) for model in models],
        [_criteria(model, by_ml) for model in models],
    ):
        labels = sorted(dict.fromkeys(itertools.chain(*part)), key=lambda label: label == "Residual variance")
        rules += [len(rows)] * bool(rows and labels)
        rows += [[label, *(cells.get(label, "") for cells in part)] for label in labels]
    content = TextTable(caption, ["", *header], rows, "l" + "r" * len(models), rules=rules)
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


@dataclass(frozen=True, eq=False)
class _Model:
    """What the table shows of a fit. `fixed` has a row per coefficient: estimate, se and, if tested, p."""

    method: str
    fixed: pd.DataFrame
    scale: float
    nobs: int
    facts: Mapping[str, Any]
    fitted: Fitted | None = None

    @property
    def factors(self) -> tuple[Factor, ...]:
        return () if self.fitted is None else self.fitted.spec.factors


def _model(given: object) -> _Model:
    fit = unwrapped(given)
    if isinstance(fit, Fitted):
        columns = {"estimate": fit.record.beta, "se": fit.record.cov_beta.diagonal() ** 0.5}
        fixed = pd.DataFrame(columns, fit.record.fixed_names).iloc[fit.record.shown]
        return _Model(fit.method, fixed, fit.scale, fit.nobs, fit.facts, fit)
    if isinstance(fit, OLSResults | LoadedOLS):
        tests = {"p": fit.pvalues} if isinstance(fit, OLSResults) else {}
        fixed = pd.DataFrame({"estimate": fit.params, "se": fit.bse} | tests)
        return _Model("ols", fixed, fit.scale, fit.nobs, fit.facts)
    if not isinstance(fit, Results | ResultsWrapper):
        raise MixedrecError(_NOT_FITS)
    stock, columns = maybe_unwrap_results(fit), {"estimate": fit.params, "se": fit.bse, "p": fit.pvalues}
    mixed, facts = isinstance(stock, MixedLMResults), {"llf": fit.llf, "aic": fit.aic, "bic": fit.bic}
    fixed = pd.DataFrame(columns)[: stock.k_fe if mixed else None]
    fixed.index = pd.Index(fit.model.exog_names[: len(fixed)])
    facts |= {"converged": stock.converged} if mixed else {}
    return _Model(stock.method if mixed else "ols", fixed, fit.scale, fit.nobs, facts)


def _ratio_name(model: _Model) -> str:
    if model.fitted is None or not (ratio := RATIOS.get(model.fitted.family.link)):
        raise MixedrecError("ratios=True needs glmm fits with a logit, log or cloglog link. Leave it out.")
    return f"{ratio.replace('_', ' ')} (95% interval)"


def _ratio(b: float, se: float, digits: int) -> str:
    with np.errstate(over="ignore"):
        values = np.exp(b + se * special.ndtri([0.5, 0.025, 0.975]))
    # A ratio near 1, as for a year of age, needs the decimals that its logarithm's error has.
    return "{} ({} to {})".format(*(_decimals(value, digits, values[0] * se) for value in values))


def _fixed(model: _Model, digits: int, p_values: bool, ratios: bool) -> dict[str, str]:
    fixed = model.fixed
    if p_values and isinstance(model.fitted, Tested):
        fixed = model.fitted.coef_table()
    cells = {
        str(name): _ratio(b, se, digits)
        if ratios
        else f"{_decimals(b, digits, se)} ({_decimals(se, digits)})"
        for name, b, se in fixed[["estimate", "se"]].itertuples()
    }
    if p_values and "p" in fixed:
        return {name: f"{cells[name]}, p {words.p_relation(fixed['p'][name])}" for name in cells}
    return cells


def _family_params(model: _Model, digits: int) -> dict[str, str]:
    if model.fitted is None or "family_se" not in model.facts:
        return {}
    pairs = zip(model.fitted.record.family_params.items(), model.facts["family_se"], strict=True)
    return {
        "Dispersion" if name == "dispersion" else f"Threshold {name}": (
            f"{_decimals(value, digits, se)} ({_decimals(se, digits)})"
        )
        for (name, value), se in pairs
    }


def _variances(model: _Model, digits: int) -> dict[str, str]:
    cells, varcorr = {}, {} if model.fitted is None else model.fitted.varcorr
    for factor in model.factors:
        matrix, term = varcorr[factor.name], np.repeat(range(len(factor.terms)), factor.terms)
        variances = matrix.to_numpy().diagonal()
        for name, variance in zip(matrix.index, variances, strict=True):
            cells[f"Variance, {factor.name}: {name}"] = _decimals(variance, digits)
        for i, j in itertools.combinations(range(len(matrix)), 2):
            if term[i] == term[j]:
                size = np.sqrt(variances[i]) * np.sqrt(variances[j])
                label = f"Correlation, {factor.name}: {matrix.index[i]}, {matrix.index[j]}"
                cells[label] = f"{matrix.iloc[i, j] / size:z.{digits}f}" if size else words.MISSING
    if model.fitted is not None and (taste := model.fitted.record.taste):
        cells["Variance, taste: explained"] = _decimals(taste.explained, digits)
        cells["Variance, taste: unresolved"] = _decimals(taste.unresolved, digits)
    # A generalized model's residual variance follows from its family, and is no estimate.
    return (
        cells
        if "approximation" in model.facts
        else cells | {"Residual variance": _decimals(model.scale, digits)}
    )


def _noise(model: _Model, digits: int) -> dict[str, str]:
    if model.fitted is None or model.fitted.record.noise is None:
        return {}
    return {
        f"Log noise SD, {name}": f"{_decimals(value, digits, se)} ({_decimals(se, digits)})"
        for name, value, se in model.fitted.noise_table()[["estimate", "se"]].itertuples()
    }


def _sizes(model: _Model) -> dict[str, str]:
    return {"Observations": words.count(model.nobs)} | {
        f"Levels, {factor.name}": words.count(factor.n_levels) for factor in model.factors
    }


def _comparable(models: list[_Model]) -> bool:
    """Tell whether the fits' own likelihoods may stand side by side."""
    models = [model for model in models if "llf" in model.facts]
    if all(model.method != "REML" for model in models):
        return True
    return all(model.method == "REML" and _same_fixed_part(model, models[0]) for model in models)


def _same_fixed_part(a: _Model, b: _Model) -> bool:
    terms = [{*m.fixed.index, *(m.fitted.spec.offsets.names if m.fitted else ())} for m in (a, b)]
    if terms[0] != terms[1]:
        return False
    xs = [rows.x[:, m.fitted.record.kept] for m in (a, b) if m.fitted and (rows := m.fitted.local_rows)]
    if len(xs) < 2:  # Without rows, the names are all there is to go by.
        return True
    # A covariate in other units shifts the REML likelihood, although its name is the same.
    sizes = [np.sort(np.linalg.norm(x, axis=0)) for x in xs]
    return len(xs[0]) != len(xs[1]) or np.allclose(sizes[0], sizes[1], rtol=1e-9, atol=0)


def _likelihood(model: _Model, by_ml: bool) -> tuple[float, float]:
    """Return the log-likelihood and its error. By ML it is NaN for a REML fit that has no rows to refit."""
    if not (by_ml and model.method == "REML"):
        return model.facts["llf"], model.facts.get("llf_se", 0)
    try:
        refit = as_tested(model.fitted, "A refit").free_fit("A refit").by_ml.estimates
    except MixedrecError:
        return np.nan, 0
    return refit.llf, refit.llf_se


def _criteria(model: _Model, by_ml: bool) -> dict[str, str]:
    cells, facts = {"Method": words.method(model.method)}, model.facts
    if model.fitted is not None and "approximation" in facts:
        family = model.fitted.family
        cells["Family"] = f"{family.name.replace('_', ' ')} ({family.link})"
        cells["Approximation"] = facts["approximation"].replace("ep", "EP")
    if "llf" in facts:
        llf, error = _likelihood(model, by_ml)
        gain = 2 * (llf - facts["llf"])
        for name, value in {
            "Log-likelihood": llf,
            "AIC": facts["aic"] - gain,
            "BIC": facts["bic"] - gain,
        }.items():
            cells[name + " (ML)" * by_ml] = words.MISSING if np.isnan(value) else f"{value:z.1f}"
        if error:
            cells["SE of the log-likelihood"] = words.number(error, 2)
    if facts.get("is_singular"):
        cells["Singular"] = "yes"
    if not facts.get("converged", True):
        cells["Converged"] = "no"
    return cells
