"""The look that all figures share, and their bytes. Nothing here touches pyplot."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from mixedrec.text import one_line

# Okabe and Ito's palette. Series differ in marker or line as well, so that they survive a grey printer.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
GREY, INK = "#737B85", "#1C2430"
_SERIES = [(BLUE, "o"), (ORANGE, "s"), (GREEN, "^"), (PURPLE, "D"), (GREY, "v"), (SKY, "P"), (RED, "X")]
_METHODS = {"reml": 0, "moments": 1, "least squares": 2, "ols": 2, "ml": 3, "mean": 4, "mean only": 4}
_METHODS["glmm"] = 6
_WIDTH = 4.5

# Users' text is never mathtext or TeX.
TEXT: dict[str, Any] = {"parse_math": False, "usetex": False, "color": INK}
_RENDERING: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mixedrec",
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
}
_METADATA: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": dict.fromkeys(["CreationDate", "Creator", "Producer"]),
    "png": {"Software": None},
}


class NotebookFigure(Figure):
    """A figure that a notebook shows, although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        return _saved(self, "png")


def axes(
    ax: Axes | None, title: str, x: str = "", y: str = "", *, left: float = 0.72, height: float = 3.1
) -> Axes:
    """Label ``ax``, or new axes with fixed margins in inches: a layout engine would draw them twice."""
    if ax is None:
        figure = NotebookFigure(figsize=(_WIDTH, height))
        figure.set_layout_engine("none")
        bottom, top = 0.52 / height, 0.34 / height
        ax = figure.add_axes((left / _WIDTH, bottom, 1 - (left + 0.16) / _WIDTH, 1 - bottom - top))
        ax.set_title(plain(title, 50), x=0, y=1, ha="left", fontsize=10, fontweight="bold", **TEXT)
        ax.title.set_x((0.06 - left) / (_WIDTH - left - 0.16))
        ax.xaxis.set_label_coords(0.5, -0.3 / (height - 0.86))
        ax.yaxis.set_label_coords((0.2 - left) / (_WIDTH - left - 0.16), 0.5)
    else:
        ax.set_title(plain(title, 50), fontsize=10, fontweight="bold", **TEXT)
    ax.set_xlabel(plain(x, 52), fontsize=9, **TEXT)
    ax.set_ylabel(plain(y, 38), fontsize=9, **TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(labelsize=8, color=GREY, labelcolor=INK, length=3)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    return ax


def plain(text: object, most: int) -> str:
    """Return one printable line of at most this many characters."""
    line = one_line(text)
    return line if len(line) <= most else line[: most - 1].rstrip() + "…"


def label(name: object) -> str:
    """Return a name for the legend, which would leave out one that starts with an underscore."""
    return re.sub("^_", " _", plain(name, 24))


def style(name: str, position: int) -> dict[str, Any]:
    """Return a series' colour and marker. An estimator has the same ones in every figure."""
    color, marker = _SERIES[_METHODS.get(name.lower(), position) % len(_SERIES)]
    return {"color": color, "marker": marker, "markersize": 4.5}


def legend(ax: Axes, loc: Any = "best", columns: int = 1) -> None:
    box = ax.legend(fontsize=8, loc=loc, ncols=columns, edgecolor="0.85", framealpha=0.9, handlelength=1.6)
    for line in box.get_lines():
        line.set_linewidth(min(line.get_linewidth(), 6))
    for text in box.get_texts():
        text.update(TEXT)


def on_link(text: str, link: str) -> str:
    """Add the scale to the label of an axis, unless it is the response's own."""
    return text if link == "identity" else f"{text} ({link} scale)"


def name_ticks(axis: Axis, names: Sequence[object], most: int = 26) -> None:
    axis.set_ticks(range(len(names)), [plain(name, most) for name in names], **TEXT)


def margin_for(names: Sequence[object], most: int = 26) -> float:
    """Return the inches that these tick labels need."""
    return 0.25 + 0.068 * max(len(plain(name, most)) for name in names)


def count_scale(ax: Axes, low: float, high: float) -> None:
    """Make x a logarithmic scale of counts, with plain numbers for ticks."""
    ax.set_xscale("log")
    low, high = low / 1.25, high * 1.25
    steps = (1,) if high > 300 * low else (1, 3) if high > 60 * low else (1, 2, 5)
    ticks = [step * 10**power for power in range(10) for step in steps if low <= step * 10**power <= high]
    ticks = ticks if len(ticks) > 1 else sorted({round(low * 1.25), round(high / 1.25)})
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_xticks(ticks, [f"{t // 10**6}M" if t >= 10**6 and t % 10**6 == 0 else f"{t:,}" for t in ticks])
    ax.set_xlim(low, high)


def figure_of(ax: Axes) -> Figure:
    figure: Any = ax.figure
    return figure.figure  # The top one, where ax is in a subfigure.


def render(draw: Callable[[], Figure], format: str) -> bytes:
    """Draw a figure as "svg", "pdf" or "png": the same bytes whatever the user's matplotlib settings."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_RENDERING)
        # A browser finds its own font for other scripts, and the table beside a figure has the names.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        return _saved(draw(), format)


def _saved(figure: Figure, format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=110, metadata=_METADATA[format])
    return buffer.getvalue()
