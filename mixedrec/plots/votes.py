"""Figures of votes."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixedrec.errors import MixedrecError
from mixedrec.estimators.fitted import Fitted
from mixedrec.plots.canvas import INK, TEXT, axes, figure_of, margin_for, name_ticks
from mixedrec.ratings import head_to_head, leaderboard


def win_probabilities(fit: Fitted, top: int = 12, ax: Axes | None = None) -> Figure:
    """Show the chance that each of the `top` contestants beats each other one. A tie counts as half.

    A cell is empty where no chain of games links the two.
    """
    names = list(leaderboard(fit, top=top, draws=20).index)
    table, n = head_to_head(fit, names), len(names)
    if "win" not in table:
        raise MixedrecError("Win probabilities need a model of votes, such as mr.pairwise(...).fit().")
    chances = np.full((n, n), np.nan)
    chances[~np.eye(n, dtype=bool)] = (table["win"] + table["tie"] / 2).where(table["linked"])
    labels = [f"{place}. {name}" for place, name in enumerate(names, 1)]
    title = "Percent chance of winning, with a tie as half"
    ax = axes(ax, title, "Opponent, by its number", left=margin_for(labels), height=1.5 + 0.18 * n)
    ax.pcolormesh(*[np.arange(n + 1) - 0.5] * 2, chances, cmap="RdBu", vmin=-0.1, vmax=1.1)
    ax.invert_yaxis()
    name_ticks(ax.yaxis, labels)
    name_ticks(ax.xaxis, range(1, n + 1))
    for row, column in np.argwhere(~np.isnan(chances)) if n <= 15 else ():
        chance = chances[row, column]
        style: dict[str, Any] = TEXT | {"color": "white" if abs(chance - 0.5) > 0.35 else INK}
        ax.text(column, row, f"{100 * chance:.0f}", ha="center", va="center", fontsize=7, **style)
    return figure_of(ax)
