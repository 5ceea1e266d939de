"""Printable summaries of fits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mixedrec.errors import MixedrecError
from mixedrec.estimators.noise import noise_table
from mixedrec.estimators.record import Record
from mixedrec.inference.variances import shares_on_own_rows, variance_table
from mixedrec.solver import Taste

if TYPE_CHECKING:
    from mixedrec.estimators.printed import Summary

_TESTS = {"satterthwaite": "Satterthwaite", "kenward-roger": "Kenward-Roger", "normal": "normal"}

APPROXIMATIONS = {"quadrature": "adaptive quadrature", "ep": "expectation propagation"}


def _number(value: float, error: float = np.nan) -> str:
    """Show four significant digits, and more where that is too coarse for the standard error."""
    if not np.isfinite(value):
        return ""
    if value == 0:
        return "0"
    size = int(np.floor(np.log10(abs(value))))
    digits = min(max(4, size - int(np.floor(np.log10(error))) + 2), 15) if error > 0 else 4
    return f"{value:.{max(digits - 1 - size, 0)}f}" if -5 < size < 9 else f"{value:.{digits - 1}e}"


def _numbers(values: Iterable[float], errors: Iterable[float] = ()) -> list[str]:
    return [_number(value, error) for value, error in zip_longest(values, errors, fillvalue=np.nan)]


def _styled(values: Iterable[float], style: str) -> list[str]:
    return [format(value, style) if np.isfinite(value) else "" for value in values]


def _p_values(values: Iterable[float]) -> list[str]:
    return ["<0.0001" if p < 1e-4 else _styled([p], ".4f")[0] for p in values]


def renamed(given: Sequence[str] | None, names: list[str], option: str) -> list[str]:
    if given is not None and len(given) != len(names):
        raise MixedrecError(f"{option} should be a list of length {len(names)}, not {len(given)}.")
    return names if given is None else list(given)


def _facts(record: Record, response: str | None, extra: dict[str, str]) -> np.ndarray:
    facts = record.facts
    left = {"Response": response or record.spec.response, "Rows": f"{record.nobs:,}", "Method": record.method}
    right = {}
    if "approximation" in facts:
        left |= {"Family": f"{record.family.name.replace('_', ' ')} ({record.family.link})"}
        left |= {"Method": f"ML, by {APPROXIMATIONS[facts['approximation']]}"}
    if "llf" in facts:
        error = f" (SE {facts['llf_se']:.2g})" if facts["llf_se"] else ""
        left |= {"Solver": facts["solver"]}
        right = {"Log-likelihood": f"{facts['llf']:.3f}{error}"}
        right |= {"AIC": f"{facts['aic']:.2f}", "BIC": f"{facts['bic']:.2f}"}
        right = dict.fromkeys(right, "none") if np.isnan(facts["llf"]) else right
        right |= {"Converged": "Yes" if facts["converged"] else "No"}
    sides = ([(f"{key}:", value) for key, value in side.items()] for side in (left | extra, right))
    table = np.array([[*a, *b] for a, b in zip_longest(*sides, fillvalue=("", ""))])
    return table if right else table[:, :2]


def _random_table(record: Record, variances: pd.DataFrame) -> pd.DataFrame:
    variances, sizes = shares_on_own_rows(variances), {f.name: len(f.levels) for f in record.spec.random}
    names = variances.index.get_level_values("group")[:-1]
    groups = list(names.where(~names.duplicated(), ""))
    levels = [f"{sizes[name]:,}" if name in sizes else "" for name in groups]
    columns = {
        "Levels": [*levels, ""],
        "Effect": list(variances.index.get_level_values("term")),
        "Variance": _numbers(variances["variance"]),
        "Untruncated": _numbers(record.facts.get("raw_variances", ())),
        "Std.Err.": _numbers(variances["se"]),
        "SD": _numbers(variances["sd"]),
        "Share": _styled(variances["share"], ".1%"),
    }
    columns |= {f"C{name[1:]}": _styled(variances[name], ".3f") for name in variances.columns[4:]}
    return pd.DataFrame({name: cells for name, cells in columns.items() if any(cells)}, [*groups, "Residual"])


def _noise_table(record: Record) -> pd.DataFrame:
    table = noise_table(record, 0.05)
    slopes = np.exp(table["estimate"].where(table["p"].notna()))
    columns = {"Log noise SD": _numbers(table["estimate"], table["se"]), "Std.Err.": _numbers(table["se"])}
    columns |= {"SD ratio": _numbers(slopes), "P>|z|": _p_values(table["p"])}
    return pd.DataFrame({name: cells for name, cells in columns.items() if any(cells)}, table.index)


def _assemble(
    record: Record,
    notes: list[str],
    title: str,
    facts: np.ndarray,
    fixed: pd.DataFrame,
    variances: pd.DataFrame,
) -> Summary:
    from mixedrec.estimators.printed import Summary  # loads statsmodels

    summary, formula = Summary(), record.spec.formula
    summary.add_title(title)
    summary.add_array(facts, align="l")
    if len(fixed) or "approximation" not in record.facts:
        summary.add_df(fixed)
    if len(own := record.family_params):
        errors = record.facts["family_se"]
        heading = "Threshold" if record.family.name == "ordinal" else "Estimate"
        summary.add_df(
            pd.DataFrame({heading: _numbers(own, errors), "Std.Err.": _numbers(errors)}, own.index)
        )
    summary.add_df(_random_table(record, variances))
    if record.noise is not None:
        summary.add_df(_noise_table(record))
    if "latent_variance" in record.facts:
        notes = [*notes, "Variances are on the link scale, where the family implies the residual's."]
    for text in [f"Formula: {formula}"] * (formula is not None) + notes:
        summary.add_text(text)
    return summary


def tested_summary(
    record: Record,
    notes: list[str],
    title: str,
    response: str | None,
    tests: pd.DataFrame,
    variances: pd.DataFrame,
    method: str,
    alpha: float,
) -> Summary:
    """`tests` is a ``coef_table``; a row with only an estimate and an se is shown without a test."""
    letter, se = "z" if method == "normal" else "t", tests["se"]
    columns: dict[str, Any] = {
        "Coef.": _numbers(tests["estimate"], se.where(tests["t"].notna())),
        "Std.Err.": _numbers(se),
    }
    if method != "normal":
        columns["df"] = _styled(tests["df"], ".1f")
    columns[letter] = _styled(tests["t"], ".3f")
    columns[f"P>|{letter}|"] = _p_values(tests["p"])
    columns[f"[{alpha / 2:g}"] = _numbers(tests["lower"], se)
    columns[f"{1 - alpha / 2:g}]"] = _numbers(tests["upper"], se)
    facts = _facts(record, response, {"Tests": _TESTS[method]})
    return _assemble(record, notes, title, facts, pd.DataFrame(columns, list(tests.index)), variances)


def plain_summary(record: Record, notes: list[str]) -> Summary:
    """Summarise a fit by moments or with latent factors, or a loaded model, from its estimates alone."""
    se = np.sqrt(np.maximum(record.cov_beta.diagonal(), 0))
    fixed = pd.DataFrame({"Coef.": _numbers(record.beta, se), "Std.Err.": _numbers(se)}, record.fixed_names)
    fixed = fixed.iloc[record.shown]
    variances = variance_table(record.spec, record.covariances, record.scale, None, None)
    if taste := record.taste:
        variances = _with_taste(variances, taste)
    # With slopes or weights, the shares depend on the rows.
    intercepts = all(factor.names == ("Intercept",) and not factor.is_sparse for factor in record.spec.random)
    if intercepts and record.spec.weights is None:
        variances["share"] = variances["variance"] / variances["variance"].sum()
    title = "Method of Moments" if record.method == "moments" else "Mixed Linear Model Regression"
    title = "Generalized Linear Mixed Model" if "approximation" in record.facts else title
    extra = {}
    if taste:
        title, notes = "Mixed Model with Latent Factors", [_taste_note(variances), *notes]
        extra = {"Rank": str(taste.rank), "Sweeps": f"{record.facts['sweeps']:,}"}
    return _assemble(record, notes, f"{title} Results", _facts(record, None, extra), fixed, variances)


def _with_taste(variances: pd.DataFrame, taste: Taste) -> pd.DataFrame:
    index = pd.MultiIndex.from_product([["Taste"], ["explained", "unresolved"]], names=variances.index.names)
    own = pd.DataFrame({"variance": [taste.explained, taste.unresolved]}, index)
    return pd.concat([variances.iloc[:-1], own.assign(sd=own["variance"] ** 0.5), variances.iloc[-1:]])


def _taste_note(variances: pd.DataFrame) -> str:
    explained, unresolved, _ = variances["variance"].iloc[-3:] / variances["variance"].sum()
    at = "" if variances["share"].notna().any() else " at weight 1"
    return (
        f"Taste explains {explained:.1%} of the variance{at} that the fixed part leaves. The unresolved "
        f"{unresolved:.1%} may be taste too, but these ratings cannot predict it, and can hardly tell "
        "it from noise."
    )
