"""Figures of a model's assumptions. Each takes a fit, or the result of `mixedrec.ratings.diagnose`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.plots import canvas
from mixedrec.ratings import Diagnostics, diagnose
from mixedrec.text import list_names

_MOST_POINTS, _MOST_QUANTILES = 600, 70


def residuals(fit: Fitted | Diagnostics, *, seed: int = 0, ax: Axes | None = None) -> Figure:
    """Plot standardised residuals against fitted values: as points, or as bands above 600 rows."""
    rows = _diagnostics(fit, seed).residuals[["fitted", "standardised"]]
    ax = canvas.axes(ax, "Residuals", "Fitted value", "Standardised residual")
    ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    if len(rows) <= _MOST_POINTS:
        ax.plot(rows["fitted"], rows["standardised"], "o", color=canvas.BLUE, markersize=2.5, alpha=0.6)
        return canvas.figure_of(ax)
    shares = np.linspace(0, 1, min(len(rows) // 100, 24) + 1)[1:-1]
    bins = np.quantile(rows["fitted"], shares).searchsorted(rows["fitted"])
    bands = rows.groupby(bins).quantile(np.array([0.025, 0.25, 0.5, 0.75, 0.975]))
    x, y = bands["fitted"].xs(0.5, level=1), bands["standardised"].unstack()
    for low, high, alpha, label in ((0.025, 0.975, 0.18, "Middle 95%"), (0.25, 0.75, 0.35, "Middle 50%")):
        width = (len(x) < 2) * 8
        ax.fill_between(x, y[low], y[high], color=canvas.BLUE, alpha=alpha, linewidth=width, label=label)
    ax.plot(x, rows["standardised"].groupby(bins).mean(), color=canvas.BLUE, label="Mean")
    for limit in (-1.96, 1.96):
        ax.axhline(limit, color=canvas.GREY, linewidth=0.8, linestyle="--")
    ax.set_ylim(top=ax.get_ylim()[1] + 0.7)
    canvas.legend(ax, "upper center", 3)
    return canvas.figure_of(ax)


def qq(
    fit: Fitted | Diagnostics, group: str | None = None, *, seed: int = 0, ax: Axes | None = None
) -> Figure:
    """Plot standardised effects against Gaussian quantiles: all factors, one `group`, or "Residual"."""
    found = _diagnostics(fit, seed)
    series: dict[str, pd.Series] = found.effects | {"Residual": found.residuals["standardised"]}
    if group is not None and group not in series:
        raise MixedrecError(f"{group!r} has no effects that vary. Choose from {list_names(series)}.")
    names = [group] if group else list(found.effects) or ["Residual"]
    title = "Q-Q plot of the " + ("residuals" if names == ["Residual"] else "effects")
    ax = canvas.axes(ax, title, "Gaussian quantile", "Standardised value")
    reach = 0.0
    for position, name in enumerate(names):
        values = np.sort(series[name].to_numpy())
        quantiles = special.ndtri((np.arange(len(values)) + 0.5) / len(values))
        # Even steps along the axis keep the tails, where departures show.
        at = np.unique(quantiles.searchsorted(np.linspace(quantiles[0], quantiles[-1], _MOST_QUANTILES)))
        at = at if len(values) > _MOST_QUANTILES else np.arange(len(values))
        style: dict[str, Any] = canvas.style("", position) | {"markersize": 3, "linestyle": "none"}
        ax.plot(quantiles[at], values[at], label=canvas.label(name), **style)
        reach = max(reach, quantiles[-1])
    ax.plot([-reach, reach], [-reach, reach], color=canvas.GREY, linewidth=0.8, zorder=1)
    canvas.legend(ax, "upper left")
    return canvas.figure_of(ax)


def observed_vs_simulated(fit: Fitted | Diagnostics, *, seed: int = 0, ax: Axes | None = None) -> Figure:
    """Plot the distribution of the response beside that of new responses simulated for the same rows."""
    found = _diagnostics(fit, seed)
    shares = 100 * found.ratings
    ax = canvas.axes(ax, "Observed and simulated", "Response", "Share of rows (%)")
    x = shares.index.to_numpy(float)
    ax.vlines(x, 0, shares["observed"], color=canvas.SKY, linewidth=min(26, 150 * _gap(x)), label="Observed")
    ax.plot(x, shares["simulated"], "s-", color=canvas.RED, markersize=3.5, linewidth=1.2, label="Simulated")
    if found.labels and found.discrete:
        names = [f"{own:g}" if isinstance(own, float) else str(own) for own in found.labels.values()]
        ax.set_xticks(list(found.labels), names, parse_math=False)
    ax.margins(x=0.08)
    ax.set_ylim(0, 1.22 * shares.to_numpy().max())
    canvas.legend(ax, "upper center", 2)
    return canvas.figure_of(ax)


def _gap(x: np.ndarray) -> float:
    return float(np.diff(x).min() / np.ptp(x)) if len(x) > 1 else 1.0


def _diagnostics(fit: Fitted | Diagnostics, seed: int) -> Diagnostics:
    return fit if isinstance(fit, Diagnostics) else diagnose(fit, seed=seed)
