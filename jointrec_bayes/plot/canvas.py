"""Figures, panels and marks in one style, set on each artist and never in rcParams."""

import io
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from jointrec_bayes.errors import FormulaError

# Okabe and Ito's colours, with light and dark in turn. Dashes and shapes tell them apart in grey.
COLOURS = ("#0072B2", "#E69F00", "#000000", "#56B4E9", "#D55E00", "#009E73", "#CC79A7")
GREY = "#666666"
_DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (9, 2)))
_SHAPES = "osD^vP"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
SMALL: dict[str, Any] = LITERAL | {"fontsize": "small"}


class Sheet(Figure):
    """A figure that pyplot does not hold, so that a notebook shows it only as a cell's result."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def sheet(width: float, height: float) -> Figure:
    """Start a figure, with its size in inches."""
    return Sheet((width, height), layout="constrained")


def panel(ax: Axes | None, width: float = 6.5, height: float = 3.6) -> Axes:
    """Take the user's axes, or make a figure of one panel."""
    if ax is None:
        return sheet(width, height).subplots()
    if not isinstance(ax, Axes):
        raise FormulaError(f"ax must be one Matplotlib Axes, not a {type(ax).__name__}.")
    return ax


def figure_of(ax: Axes) -> Figure:
    """Find the whole figure, even from inside a subfigure."""
    return cast(Figure, ax.get_figure(root=True))


def label(ax: Axes, x: str, y: str) -> None:
    """Name the axes, and drop the frame's idle sides."""
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)


def stroke(series: int) -> dict[str, Any]:
    """Give a series' colour and dashes."""
    return {"color": COLOURS[series % len(COLOURS)], "linestyle": _DASHES[series % len(_DASHES)]}


def dot(series: int) -> dict[str, Any]:
    """Give a series' colour and shape."""
    shape = _SHAPES[series % len(_SHAPES)]
    return {"color": stroke(series)["color"], "marker": shape, "markersize": 5, "linestyle": ""}


def band(ax: Axes, x: Any, table: pd.DataFrame, centre: str, series: int = 0) -> Line2D:
    """Draw one column of a table of estimates, over its interval."""
    style = stroke(series)
    ax.fill_between(x, table["lower"], table["upper"], color=style["color"], alpha=0.18, lw=0)
    return ax.plot(x, table[centre].to_numpy(), **style)[0]


def legend(ax: Axes, entries: Mapping[str, Any], **placing: Any) -> None:
    """Name the marks: beside the panel, or inside it in a figure that the user laid out."""
    if not placing and isinstance(figure_of(ax), Sheet):
        placing = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    # Matplotlib reads a label's dollars as mathematics, and may drop one that starts with "_".
    box = ax.legend(
        list(entries.values()), [" "] * len(entries), frameon=False, fontsize="small", **placing
    )
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set(text=name, **LITERAL)


def caution(ax: Axes, words: str) -> None:
    """Put a warning above a panel."""
    if words:
        ax.set_title(words, loc="right", color="#B03000", fontweight="bold", **SMALL)


def ratio_ticks(axis: Axis) -> None:
    """Mark a log axis, once its data are drawn, with plain numbers that do not crowd."""
    decades = np.ptp(np.log10(axis.get_view_interval()))
    steps = (1, 1.5, 2, 3, 5, 7) if decades < 0.9 else (1, 2, 5) if decades < 2.2 else (1,)
    axis.set_major_locator(
        MaxNLocator(5, steps=[1, 2, 5, 10]) if decades < 0.4 else LogLocator(10, steps, numticks=6)
    )
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
