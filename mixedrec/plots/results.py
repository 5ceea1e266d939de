"""Figures of estimates and of held-out errors."""

from __future__ import annotations

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import as_fitted, as_tested
from mixedrec.estimators.tested import Tested
from mixedrec.plots import canvas
from mixedrec.plots.basic import MOST_NAMED, curves, dot_chart
from mixedrec.ratings import CrossValidation
from mixedrec.ratings.comparison import METHOD_NAMES, Comparison
from mixedrec.ratings.factors import is_intercept
from mixedrec.ratings.spread import variance_limits

_FEWEST_IN_A_BIN = 20
_BY_SCALE = {"reml": "As numbers", "glmm": "As categories"}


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
    label = canvas.on_link("Variance", record.family.link)
    return dot_chart(estimates, lower, upper, title="Where the variance lies", xlabel=label, ax=ax)


def coefficients(fit: Tested, *, ax: Axes | None = None) -> Figure:
    """Plot the first 30 fixed effects with 95% intervals, without the intercept if it has others."""
    table = as_tested(fit, "This plot").coef_table()
    if table.empty:
        raise MixedrecError("The model has no fixed effects to plot. An ordinal one has fit.thresholds.")
    label = canvas.on_link("Estimate, 95% interval", fit.family.link)
    table = table.drop("Intercept", errors="ignore").head(MOST_NAMED) if len(table) > 1 else table
    frames = (table[column].to_frame("") for column in ("estimate", "lower", "upper"))
    return dot_chart(*frames, title="Fixed effects", xlabel=label, ax=ax)


def holdout(result: CrossValidation | Comparison, *, ax: Axes | None = None) -> Figure:
    """Plot each method's RMSE, or with a family its log loss, above the lowest.

    `result` is that of `mixedrec.cross_validate` or `mixedrec.compare`.
    """
    criterion = _validation(result).criterion
    summary = (
        _validation(result).summary.dropna(subset=criterion).sort_values(criterion).rename(index=METHOD_NAMES)
    )
    excess, half = summary[f"{criterion}_diff"], 2 * summary[f"{criterion}_diff_se"]
    label = f"{'RMSE' if criterion == 'rmse' else 'Log loss'} above the lowest ± 2 SE"
    frames = (values.to_frame("") for values in (excess, excess - half, excess + half))
    return dot_chart(*frames, title="Held-out error", xlabel=label, ax=ax)


def calibration(result: CrossValidation | Comparison, *, ax: Axes | None = None) -> Figure:
    """Plot what was observed in held-out rows against what each model predicted; see its ``calibration``.

    A mark's area grows with its rows. Bins of under 20 rows are left out where there are larger ones.
    """
    validation = _validation(result)
    labels = ("Predicted probability", "Observed frequency")
    if validation.categories is None:
        labels = ("Mean prediction", "Mean observed")
    ax, ends = canvas.axes(ax, "Calibration", *labels), []
    methods = list(validation.summary["log_loss"].dropna().index)
    models = [method for method in methods if method != "mean" and (method != "ml" or "reml" not in methods)]
    for position, method in enumerate(models or methods):
        table = validation.calibration(method)
        table = table[table["n"] >= min(_FEWEST_IN_A_BIN, table["n"].median())]
        name = (_BY_SCALE if {*_BY_SCALE} <= {*methods} else {}).get(method, METHOD_NAMES.get(method, method))
        style, areas = canvas.style(method, position), 6 + 40 * (table["n"] / table["n"].max()) ** 0.5
        look = {"color": style["color"], "marker": style["marker"], "alpha": 0.7, "linewidths": 0}
        ax.scatter(table["predicted"], table["observed"], areas, label=name, **look)
        ends += [table["predicted"].min(), table["predicted"].max()]
    line = [min(ends, default=0), max(ends, default=1)]
    ax.plot(line, line, color=canvas.GREY, linewidth=0.8, zorder=0)
    canvas.legend(ax, "upper left")
    return canvas.figure_of(ax)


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
