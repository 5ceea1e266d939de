"""Figures of estimates and of held-out errors."""

from __future__ import annotations

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import as_fitted, as_tested
from mixedrec.estimators.tested import Tested
from mixedrec.plots.basic import MOST_NAMED, curves, dot_chart
from mixedrec.ratings import CrossValidation
from mixedrec.ratings.comparison import METHOD_NAMES, Comparison
from mixedrec.ratings.factors import is_intercept
from mixedrec.ratings.spread import variance_limits


def variances(comparison: Comparison | Fitted, *, ax: Axes | None = None) -> Figure:
    """Plot the variances of a `mixedrec.compare` result, or of one fit, of random intercepts.

    ML and REML have approximate 95% intervals.
    """
    fits = comparison.fits.values() if isinstance(comparison, Comparison) else [comparison]
    parts: dict[str, pd.DataFrame] = {}
    for fit in fits:
        record = as_fitted(fit, "This plot").record
        if not all(map(is_intercept, record.spec.random)):
            raise MixedrecError("Variances of slopes have other units. See fit.variance_table() for them.")
        if record.method == "moments":
            parts["Moments"] = pd.DataFrame(
                {"variance": record.facts["raw_variances"]}, [*fit.varcorr, "Residual"]
            ).clip(lower=0)
        else:
            parts[record.method] = variance_limits(as_tested(fit, "This plot"))
    estimates, lower, upper = (
        pd.DataFrame({name: part[column] for name, part in parts.items() if column in part})
        for column in ("variance", "lower", "upper")
    )
    return dot_chart(estimates, lower, upper, title="Where the variance lies", xlabel="Variance", ax=ax)


def coefficients(fit: Tested, *, ax: Axes | None = None) -> Figure:
    """Plot the first 30 fixed effects with 95% intervals, without the intercept if it has others."""
    table = as_tested(fit, "This plot").coef_table()
    table = table.drop("Intercept", errors="ignore").head(MOST_NAMED) if len(table) > 1 else table
    frames = (table[column].to_frame("") for column in ("estimate", "lower", "upper"))
    return dot_chart(*frames, title="Fixed effects", xlabel="Estimate, 95% interval", ax=ax)


def holdout(result: CrossValidation | Comparison, *, ax: Axes | None = None) -> Figure:
    """Plot each method's RMSE above the lowest, from `mixedrec.cross_validate` or `mixedrec.compare`."""
    summary = _validation(result).summary.sort_values("rmse").rename(index=METHOD_NAMES)
    excess, half = summary["rmse_diff"], 2 * summary["rmse_diff_se"]
    frames = (values.to_frame("") for values in (excess, excess - half, excess + half))
    return dot_chart(*frames, title="Held-out error", xlabel="RMSE above the lowest ± 2 SE", ax=ax)


def error_by_count(result: CrossValidation | Comparison, group: str, *, ax: Axes | None = None) -> Figure:
    """Plot held-out RMSE by the training rows of the level of `group`. ML is left out beside REML."""
    table = _validation(result).by_count(group)
    table = table.drop(columns=["n", "ml"] if "reml" in table else "n", errors="ignore").rename(
        columns=METHOD_NAMES
    )
    labels = {"title": f"Held-out error: {group}", "xlabel": "Training rows of the level", "ylabel": "RMSE"}
    return curves(table, counts=False, ax=ax, **labels)


def _validation(result: CrossValidation | Comparison) -> CrossValidation:
    found = result.cross_validation if isinstance(result, Comparison) else result
    if not isinstance(found, CrossValidation):
        raise MixedrecError("This plots the result of mr.cross_validate or mr.compare.")
    return found
