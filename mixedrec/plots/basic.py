"""Figures of small tables: a column is a series."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixedrec.plots import canvas

MOST_NAMED = 30  # The rows of a chart whose names can still be read.


def dot_chart(
    estimates: pd.DataFrame,
    lower: pd.DataFrame | None = None,
    upper: pd.DataFrame | None = None,
    *,
    title: str = "",
    xlabel: str = "",
    reference: float | None = 0,
    ax: Axes | None = None,
) -> Figure:
    """Plot a row of dots for each row of ``estimates``, with intervals where the limits are not NaN.

    ``reference`` places a vertical line.
    """
    n, k = estimates.shape
    height = max(3.1, 1.2 + n * (0.12 + 0.07 * k))
    ax = canvas.axes(ax, title, xlabel, left=canvas.margin_for(list(estimates.index)), height=height)
    if reference is not None:
        ax.axvline(reference, color=canvas.GREY, linewidth=0.8)
    for position, name in enumerate(estimates):
        y = np.arange(n) + 0.18 * (position - (k - 1) / 2)
        style = canvas.style(str(name), position)
        if lower is not None and upper is not None and name in lower:
            ax.hlines(y, lower[name], upper[name], color=style["color"], linewidth=1.4)
        ax.plot(estimates[name], y, linestyle="none", label=canvas.label(name), **style)
    canvas.name_ticks(ax.yaxis, list(estimates.index))
    ax.set_ylim(n - 0.5, -0.5 - (k > 1) * 0.4 * n / (height - 0.86))
    if k > 1:
        canvas.legend(ax, "upper center", k)
    return canvas.figure_of(ax)


def curves(
    values: pd.DataFrame,
    *,
    title: str = "",
    xlabel: str = "",
    ylabel: str = "",
    counts: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Plot a line for each column against the index: names, numbers or, with ``counts``, a log scale."""
    ax = canvas.axes(ax, title, xlabel, ylabel)
    named = not pd.api.types.is_numeric_dtype(values.index)
    x = np.arange(len(values)) if named else values.index.to_numpy(float)
    for position, name in enumerate(values):
        ax.plot(x, values[name], linewidth=1.3, label=canvas.label(name), **canvas.style(name, position))
    if named:
        canvas.name_ticks(ax.xaxis, list(values.index), 12)
        ax.tick_params("x", labelsize=6.5 if len(values) > 7 else 8)
    elif counts:
        canvas.count_scale(ax, x.min(), x.max())
    canvas.legend(ax)
    return canvas.figure_of(ax)


def likelihood(
    values: pd.Series, marks: Mapping[str, float] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Plot a likelihood over the whole numbers in its index, with a vertical line at each of ``marks``."""
    ax = canvas.axes(ax, "The likelihood", str(values.index.name or ""), "Relative to the peak")
    heights = values / values.max()
    ax.vlines(values.index, 0, heights, color=canvas.GREY, linewidth=1)
    ax.plot(values.index, heights, "o", color=canvas.INK, markersize=5 if len(values) < 40 else 2)
    for position, (name, value) in enumerate((marks or {}).items()):
        color, dashes = canvas.style(name, position)["color"], ["--", ":", "-."][position % 3]
        ax.axvline(value, color=color, linestyle=dashes, linewidth=1.8, label=canvas.label(name))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True, min_n_ticks=1))
    ax.set_ylim(0, 1.08)
    if marks:
        canvas.legend(ax, "upper left")
    return canvas.figure_of(ax)
