"""Rate ratios of one fit or several, as a forest."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from jointrec_bayes.errors import FormulaError, listing_keywords, require_choice
from jointrec_bayes.fit import Fit
from jointrec_bayes.plot import canvas
from jointrec_bayes.plot.wording import doubts

# The sentences of a ratio's note that say where it holds, without which it would be misread.
_CONDITION = re.compile(r"(?:^|(?<=\. ))(An interaction|At .*?(?=\.(?: With |$))|With .*(?=\.$))")


@listing_keywords
def rate_ratios(
    fits: Fit | Mapping[str, Fit],
    *,
    per_sd: bool = False,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Draw the medians and intervals of `Fit.rate_ratios` on a log axis, with their increments.

    Parameters
    ----------
    fits : Fit, or dict of Fit
        Several fits, by name, are drawn side by side within each term.
    per_sd : bool
        Whether to give a link's ratio for one SD of its feature, where it has one.
    prob : float
        The posterior probability of the intervals.
    ax : matplotlib.axes.Axes, optional
    """
    require_choice("per_sd", per_sd, [True, False])
    named = _named(fits)
    table = pd.concat(
        [_ratios(fit, per_sd, prob).assign(series=k) for k, fit in enumerate(named.values())],
        ignore_index=True,
    )
    if table.empty:
        raise FormulaError("The event formulas have no terms, so there are no rate ratios.")
    table, ticks = _stacked(table)
    words = [_words(row) for row in table.itertuples()]
    columns = max(map(len, words)) + max(len(name) for _, name, _ in ticks)
    depth = table["y"].max() + 1
    ax = canvas.panel(ax, 3.6 + 0.068 * columns, 0.9 + 0.22 * (depth + len(named)))
    ax.set_xscale("log")
    ax.axvline(1, color=canvas.GREY, linewidth=0.8)
    entries = {}
    for k, name in enumerate(named):
        rows, style = table[table["series"] == k], canvas.dot(k)
        ax.hlines(rows["y"], rows["lower"], rows["upper"], style["color"])
        entries[name] = ax.plot(rows["median"].to_numpy(), rows["y"].to_numpy(), **style)[0]
    beside = ax.get_yaxis_transform()
    for y, text in zip(table["y"], words, strict=True):
        ax.annotate(text, (1, y), (8, 0), beside, "offset points", va="center", **canvas.SMALL)
    positions, names, headings = zip(*ticks, strict=True)
    ax.set_yticks(positions, names, **canvas.LITERAL)
    for tick, is_heading in zip(ax.get_yticklabels(), headings, strict=True):
        tick.set_fontweight("bold" if is_heading else "normal")
    ax.set_ylim(depth - 0.2, -0.7)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    canvas.ratio_ticks(ax.xaxis)
    canvas.label(ax, f"Rate ratio (median, {100 * prob:g} % interval)", "")
    if len(named) > 1:
        # The numbers take the right side, so the key goes under the axis's label.
        below = ax.transAxes + ScaledTranslation(0, -0.47, canvas.figure_of(ax).dpi_scale_trans)
        canvas.legend(
            ax, entries, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below
        )
    canvas.caution(ax, doubts(named))
    return canvas.figure_of(ax)


def _named(fits: object) -> dict[str, Fit]:
    named = {"fit": fits} if isinstance(fits, Fit) else fits
    if isinstance(named, Mapping) and named and all(isinstance(f, Fit) for f in named.values()):
        return {str(name): fit for name, fit in named.items()}
    raise FormulaError('rate_ratios takes a fit, or a dict of fits: {"value": fit, ...}.')


def _ratios(fit: Fit, per_sd: bool, prob: float) -> pd.DataFrame:
    table = pd.DataFrame(fit.rate_ratios(prob=prob))
    is_per_sd = table["quantity"] == "rate_ratio_per_sd"
    keys = pd.MultiIndex.from_frame(table[["part", "term"]])
    return table[is_per_sd | ~keys.isin(keys[is_per_sd]) if per_sd else ~is_per_sd]


def _stacked(table: pd.DataFrame) -> tuple[pd.DataFrame, list[tuple[float, str, bool]]]:
    """Give each ratio its height, and list the heights of the parts' headings and of the terms."""
    ticks, placed, y = [], [], 0.0
    for part, terms in table.groupby("part", sort=False):
        ticks.append((y, str(part), True))
        y += 1.2
        for term, rows in terms.groupby("term", sort=False):
            placed.append(rows.assign(y=[y + k for k in range(len(rows))]))
            ticks.append((y + (len(rows) - 1) / 2, str(term), False))
            y += len(rows) + 0.5
    return pd.concat(placed), ticks


def _words(row: Any) -> str:
    if row.quantity == "rate_ratio_per_sd":
        step = f"per SD, {row.increment:.3g} {row.unit}"
    elif " against " in row.unit or row.unit.startswith(f"{row.term} from "):
        step = row.unit
    elif row.increment == 1 and row.unit.startswith("units of "):
        step = f"per {row.unit.replace('units of ', 'unit of ')}"
    else:
        step = f"per {row.increment:g} {row.unit}"
    conditions = [f"; {each[0].lower()}{each[1:]}" for each in _CONDITION.findall(row.note)]
    median, lower, upper = (
        f"{x:#.3g}".removesuffix(".") for x in (row.median, row.lower, row.upper)
    )
    return f"{median} ({lower} to {upper})  {step}{''.join(conditions)}"
