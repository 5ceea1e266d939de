"""Figures of a factor's levels. Each draws a bounded number of marks, however many levels there are."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.estimators.kinds import Fit, as_fitted
from mixedrec.plots import canvas
from mixedrec.plots.basic import MOST_NAMED, dot_chart
from mixedrec.ratings.factors import user_and_item
from mixedrec.ratings.spread import raw_and_predicted

_MOST_MARKS = 120  # More marks than this would hide each other.
_BANDS = 16


def counts(fit: Fitted, *, ax: Axes | None = None) -> Figure:
    """Plot, for each factor, the share of its levels that have at least so many rows."""
    record = as_fitted(fit, "This plot").record
    ax = canvas.axes(ax, "How much is known of each level", "Rows per level", "Levels with at least this (%)")
    low, high = min(max(n.min(), 1) for n in record.counts), max(n.max() for n in record.counts)
    grid = np.geomspace(low, high, 120).round()
    for position, (factor, n) in enumerate(zip(record.spec.random, record.counts, strict=True)):
        at = np.union1d(grid[grid <= n.max()], n.max())
        share = 100 * (1 - np.sort(n).searchsorted(at) / len(n))
        ax.plot(
            [low / 1.25, *at, at[-1]],
            [100, *share, 0],
            drawstyle="steps-pre",
            color=canvas.style("", position)["color"],
            linestyle=["-", "--", "-.", ":"][position % 4],
            label=f"{canvas.label(factor.name)} ({len(n):,})",
        )
    canvas.count_scale(ax, low, high)
    ax.set_ylim(0, 104)
    canvas.legend(ax)
    return canvas.figure_of(ax)


def shrinkage(fit: Fitted, group: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Plot the levels' raw and predicted means against their rows, for `group` (by default the items).

    Both are on the response's scale, and for the same rows. Up to 120 levels are drawn one by one. Of more,
    bands show the middle 90% and lines the median.
    """
    group = group or _default_group(fit)
    levels, response = raw_and_predicted(fit, group), canvas.plain(fit.spec.response, 12)
    series = {
        "raw": ("Raw mean", canvas.ORANGE, "s", "--"),
        "predicted": ("Predicted", canvas.BLUE, "o", "-"),
    }
    title, n = f"Shrinkage: {group}", levels["n"]
    if n.max() < 1.5 * n.min():  # With equal counts there is no trend to show.
        ax = canvas.axes(ax, title, f"Raw mean of {response}", "Predicted mean")
        shown = levels.iloc[_spaced(levels["raw"], 300)]
        ax.plot(shown["raw"], shown["raw"], "--", color=canvas.ORANGE, label="No shrinkage")
        ax.plot(shown["raw"], shown["predicted"], "o", color=canvas.BLUE, markersize=3.5, label="Levels")
        canvas.legend(ax, "upper left")
        return canvas.figure_of(ax)
    few = len(levels) <= _MOST_MARKS
    ax = canvas.axes(ax, title, "Rows per level", f"Mean {response}" + " (middle 90%)" * (not few))
    ax.axhline(np.average(levels["raw"], weights=n), color=canvas.GREY, linewidth=0.6)
    if few:
        ax.vlines(n, levels["raw"], levels["predicted"], color=canvas.GREY, linewidth=0.6)
        for column, (label, color, marker, _) in series.items():
            ax.plot(n, levels[column], marker, color=color, markersize=3.5, label=label)
    else:
        bands = levels.groupby(_count_bins(n.to_numpy())).quantile(np.array([0.05, 0.5, 0.95]))
        low, middle, high = (bands.xs(q, level=1) for q in (0.05, 0.5, 0.95))
        n = middle["n"]
        for column, (label, color, marker, dashes) in series.items():
            ax.fill_between(n, low[column], high[column], color=color, alpha=0.28, linewidth=(len(n) < 2) * 8)
            ax.plot(n, middle[column], marker + dashes, color=color, markersize=3, label=label)
    canvas.count_scale(ax, n.min(), n.max())
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom - 0.12 * (top - bottom), top)  # Room for the legend.
    canvas.legend(ax, "lower right", 2)
    return canvas.figure_of(ax)


def effects(fit: Fit, group: str | None = None, term: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Plot a factor's effects in order, each with two standard errors either side.

    Up to 30 levels are named. Of more than 120, that many are taken at even steps through the order.
    """
    group = group or _default_group(fit)
    table = fit.effects(group, term)
    at = _spaced(-table["estimate"], _MOST_MARKS)
    shown, title = table.iloc[at], f"Effects: {group}" + (f", {term}" if term else "")
    values, half = shown["estimate"], 2 * shown["se"]
    label = canvas.on_link("Effect ± 2 SE", fit.family.link)
    if len(table) <= MOST_NAMED:
        frames = (
            v.set_axis(level_names(v.index)).to_frame("") for v in (values, values - half, values + half)
        )
        return dot_chart(*frames, title=title, xlabel=label, ax=ax)
    ax = canvas.axes(ax, title, f"Place among {len(table):,} levels, highest first", label)
    places = np.linspace(1, len(table), len(shown))
    ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    ax.vlines(places, values - half, values + half, color=canvas.SKY, linewidth=0.9)
    ax.plot(places, values, "o", color=canvas.BLUE, markersize=2)
    return canvas.figure_of(ax)


def leaderboard(board: pd.DataFrame, *, title: str = "Ranks", ax: Axes | None = None) -> Figure:
    """Plot the ranks and rank intervals of the first 30 rows of a `mixedrec.leaderboard`."""
    if not isinstance(board, pd.DataFrame) or "rank_lower" not in board:
        raise MixedrecError("This plots a leaderboard: mr.plots.leaderboard(mr.leaderboard(fit)).")
    board = board.head(MOST_NAMED)
    names, y = board_names(board), np.arange(len(board))
    height = max(3.1, 0.86 + 0.16 * len(board))
    ax = canvas.axes(ax, title, "Rank, with its interval", left=canvas.margin_for(names), height=height)
    ax.hlines(y, board["rank_lower"], board["rank_upper"], color=canvas.SKY, linewidth=3)
    ax.plot(board["rank"], y, "o", color=canvas.BLUE, markersize=5)
    canvas.name_ticks(ax.yaxis, names)
    ax.set_ylim(len(board) - 0.4, -0.6)
    if board["rank_upper"].max() > 60:
        canvas.count_scale(ax, board["rank_lower"].min(), board["rank_upper"].max())
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    return canvas.figure_of(ax)


def level_names(levels: pd.Index) -> list[str]:
    """Return IDs as text, with the parts of a nested one joined by colons."""
    return [":".join(map(str, level)) if isinstance(level, tuple) else str(level) for level in levels]


def board_names(board: pd.DataFrame) -> list[str]:
    """Return each row's label, or its ID where it has none."""
    ids = level_names(board.index)
    if board.columns[0] == "n":
        return ids
    return [name if pd.isna(label) else str(label) for name, label in zip(ids, board.iloc[:, 0], strict=True)]


def _default_group(fit: Fit) -> str:
    spec = as_fitted(fit, "This plot").record.spec
    user, item = user_and_item(spec)
    return item or user or spec.random[0].name


def _spaced(values: pd.Series, most: int) -> np.ndarray:
    """Return the positions of at most this many values, in order, from the least to the greatest."""
    steps = np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)
    return values.to_numpy().argsort(kind="stable")[steps]


def _count_bins(n: np.ndarray) -> np.ndarray:
    """Bin counts evenly on a log scale, joining each bin of under 20 levels to its neighbour."""
    bins = np.geomspace(n.min(), n.max(), _BANDS + 1)[1:-1].searchsorted(n, "right")
    joined, band, size = np.zeros(_BANDS, dtype=int), 0, 0
    for position, added in enumerate(np.bincount(bins, minlength=_BANDS)):
        joined[position], size = band, size + added
        if size >= 20:
            band, size = band + 1, 0
    return np.minimum(joined, band - 1)[bins]
