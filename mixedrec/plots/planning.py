"""The power curve."""

from __future__ import annotations

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixedrec.errors import MixedrecError
from mixedrec.estimators.planning import Power
from mixedrec.plots import canvas


def power(result: Power, *, target: float | None = 0.8, ax: Axes | None = None) -> Figure:
    """Plot the result of `mixedrec.power` against size, with its Monte Carlo intervals.

    The factor with the most sizes is on the x axis, and each size of the others has a line. ``target``
    places a horizontal line.
    """
    if not isinstance(result, Power):
        raise MixedrecError(f"plots.power needs the result of mr.power, not {type(result).__name__}.")
    table = result.table.sort_index()
    along = max(table.index.names, key=lambda name: table.index.unique(name).size)
    others = [name for name in table.index.names if name != along]
    title = f"Power for {result.term} (alpha = {result.alpha:g})"
    ax = canvas.axes(ax, title, f"Levels of {along}", "Power, with 95% interval")
    if target is not None:
        ax.axhline(target, color=canvas.GREY, linewidth=0.8, linestyle="--")
    for position, (sizes, line) in enumerate(table.groupby(others) if others else [((), table)]):
        name = ", ".join(f"{other}: {size}" for other, size in zip(others, sizes, strict=True))
        x, style = line.index.get_level_values(along), canvas.style(name, position)
        ax.vlines(x, line["lower"], line["upper"], color=style["color"], linewidth=1.4)
        ax.plot(x, line["power"], linewidth=1.3, label=canvas.label(name), **style)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True, min_n_ticks=1))
    ax.set_ylim(-0.02, 1.02)
    if others:
        canvas.legend(ax)
    return canvas.figure_of(ax)
