"""Predicted values with confidence bands, over the data."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixedrec.errors import MixedrecError
from mixedrec.estimators.kinds import as_tested
from mixedrec.estimators.tested import Tested
from mixedrec.formula import reference_grid
from mixedrec.inference.logged import Logarithm
from mixedrec.inference.means import columns_named
from mixedrec.inference.trends import covariates
from mixedrec.plots import canvas
from mixedrec.plots.basic import MOST_NAMED

MOST_SERIES = 7
_MOST_DOTS = 1500
_POINTS = 60
_BINS = 10
_LINES = ("-", "--", "-.", ":")


def predictions(
    fit: Tested,
    x: Hashable,
    by: Hashable | None = None,
    *,
    at: Mapping[Any, Any] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Figure:
    """Plot the marginal means along `x`, on the response's scale, with confidence bands over the data.

    Parameters
    ----------
    fit : results of `mixedrec.mixedlm` or `mixedrec.glmm`
    x : str
        A column of the fixed part. A covariate gives curves, and a factor gives points with bars.
    by : str, optional
        A column with a series for each level. A covariate is shown at its mean and one SD to either side.
    at, alpha
        As in ``marginal_means``. The limits hold point by point.
    """
    fit, at = as_tested(fit, "This plot"), dict(at or {})
    design, values = fit.design, reference_grid(fit.design, at).values
    names = columns_named([x, by], design, list(values))
    if len(names) != 1 + (by is not None):
        raise MixedrecError("Give one column for x, and at most one for by=.")
    x, by = names[0], None if by is None else names[1]
    numeric = [name for name in covariates(design) if name in names and design.table[name].nunique() > 2]
    if x in numeric and x not in at:
        at[x] = np.linspace(float(design.table[x].min()), float(design.table[x].max()), _POINTS)
    if by in numeric and by not in at:
        column = design.table[by].astype(float)
        steps = (column.mean() + column.std() * np.array([-1, 0, 1])).clip(column.min(), column.max())
        at[by] = steps.round(1 - int(np.floor(np.log10(column.std()))))
    log = Logarithm.of(design.spec)
    scale = "response" if log or fit.family.name != "gaussian" else "link"
    means = fit.marginal_means(x, by, at, alpha=alpha, scale=scale).table
    if means.index.nlevels > len(names):
        raise MixedrecError(f"The labels of {x} repeat within {means.index.names[-1]}. Give that as by=.")
    series = [("", means)] if by is None else list(means.groupby(level=1, sort=False))
    levels = means.index.unique(0)
    if len(series) > MOST_SERIES or (x not in numeric and len(levels) > MOST_NAMED):
        raise MixedrecError(
            f"A figure holds {MOST_SERIES} series and {MOST_NAMED} levels of a factor. Choose some with at=."
        )
    title = f"Predicted values with {100 * (1 - alpha):g}% intervals"
    ax = canvas.axes(ax, title, str(x), _response_label(fit, log))
    data = pd.DataFrame({"y": _observed(fit, log)})
    data["x"] = design.table[x].to_numpy(float) if x in numeric else levels.get_indexer(design.table[x])
    data = data if x in numeric else data[data["x"] >= 0]
    if by in numeric:
        _draw_data(ax, fit, data, canvas.GREY, 0, len(data))
    for position, (level, own) in enumerate(series):
        style = canvas.style("", position)
        label = canvas.label(f"{level:z.10g}" if by in numeric else level)
        shift = 0 if x in numeric else 0.5 * ((position + 0.5) / len(series) - 0.5)
        if by not in numeric:
            rows = data if by is None else data[(design.table[by] == level).to_numpy()[data.index]]
            jitter = 0 if x in numeric else 0.15 / len(series)
            _draw_data(ax, fit, rows.assign(x=rows["x"] + shift), style["color"], jitter, len(data))
        points = own.index.get_level_values(0)
        if x in numeric:
            ax.fill_between(points, own["lower"], own["upper"], color=style["color"], alpha=0.2, linewidth=0)
            line = _LINES[position % len(_LINES)]
            ax.plot(points, own["estimate"], line, color=style["color"], linewidth=1.6, label=label)
        else:
            places = levels.get_indexer(points) + shift
            ax.vlines(places, own["lower"], own["upper"], color=style["color"], linewidth=1.8, zorder=3)
            line = "none" if by is None else _LINES[position % len(_LINES)]
            look: dict[str, Any] = {
                "linestyle": line,
                "linewidth": 1,
                "markeredgecolor": canvas.INK,
                "zorder": 4,
            }
            ax.plot(places, own["estimate"], label=label, **style, **look)
    if x not in numeric:
        canvas.name_ticks(ax.xaxis, list(levels), max(52 // len(levels), 8))
        ax.tick_params("x", labelrotation=30 * (len(levels) > 7), labelsize=6.5 if len(levels) > 7 else 8)
        ax.set_xlim(-0.5, len(levels) - 0.5)
    if by is not None:
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + (high - low) * (0.25 + 0.1 * ((len(series) - 1) // 4)))  # room for the legend
        canvas.legend(ax, "upper center", min(len(series), 4))
        legend: Any = ax.get_legend()
        legend.set_title(canvas.plain(by, 40), {"size": 8})
        legend.get_title().update(canvas.TEXT)
    return canvas.figure_of(ax)


def _response_label(fit: Tested, log: Logarithm | None) -> str:
    coding, response = fit.spec.response_coding, fit.spec.response
    if fit.spec.response_coding.kind == "binomial":
        return f"P({response} = {coding.event})" if coding.labels else "Probability"
    return log.column if log else f"Mean {response}" if fit.family.name == "ordinal" else response


def _observed(fit: Tested, log: Logarithm | None) -> np.ndarray:
    """Return the response as it would be at the mean offset, where the predictions are made."""
    y, offset = fit.design.rows.y, fit.design.rows.offset
    if offset is not None and fit.family.link in ("identity", "log"):
        y = y * np.exp(offset.mean() - offset) if fit.family.link == "log" else y + offset.mean() - offset
    return log.inverse(y) if log else y


def _draw_data(ax: Axes, fit: Tested, rows: pd.DataFrame, color: str, jitter: float, total: int) -> None:
    """Draw a sample of the rows. Categories would only form stripes, so they are averaged in bins of x."""
    size, opacity, rng = 7, 0.3, np.random.default_rng(0)
    if fit.spec.response_coding.kind in ("binomial", "ordinal") and fit.design.rows.trials is None:
        few = jitter or rows["x"].nunique() <= _BINS
        bins = rows["x"] if few else rows["x"].rank() * _BINS // (len(rows) + 1)
        rows, size, opacity, jitter = rows.groupby(bins.to_numpy()).mean(), 16, 0.5, 0
    elif total > _MOST_DOTS:
        rows = rows.sample(frac=_MOST_DOTS / total, random_state=rng)
    places = rows["x"] + rng.uniform(-jitter, jitter, len(rows))
    ax.scatter(places, rows["y"], size, color=color, alpha=opacity, linewidths=0, zorder=1)
