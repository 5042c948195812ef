"""The model's mean count over the nonparametric one, with the numbers at risk."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jointrec_bayes.data.groups import group_members, group_name, read_groups
from jointrec_bayes.data.reading import has_ended
from jointrec_bayes.errors import FormulaError, listing_keywords, require_choice
from jointrec_bayes.fit import Fit
from jointrec_bayes.forecasting.population import population
from jointrec_bayes.forecasting.starters import start_time
from jointrec_bayes.plot import canvas
from jointrec_bayes.plot.wording import doubts, spec_of, time_label
from jointrec_bayes.validation.ghosh_lin import ghosh_lin, step_times

_TIMES = 25
_FIRST_ROW, _ROW = 40, 12
"""Points from the axis down to the table of numbers at risk, and between its rows."""


@listing_keywords
def mean_count(
    fit: Fit,
    *,
    by: Any = None,
    part: str | None = None,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Draw the median ``count`` of `Fit.population` over the steps of `jointrec_bayes.mean_count`.

    Parameters
    ----------
    fit : Fit
    by : str, list of str or pandas.Series, optional
        Columns that group the subjects, or a Series of groups indexed by id.
    part : str, optional
        The recurrent part. By default, the first.
    prob : float
        The posterior probability of the model's bands.
    ax : matplotlib.axes.Axes, optional
    """
    spec, cohort = spec_of(fit), fit._posterior.cohort
    if not spec.recurrent:
        raise FormulaError("The model has no recurrent part, so it has no events to count.")
    part = spec.recurrent[0].name if part is None else part
    require_choice("part", part, [each.name for each in spec.recurrent])
    groups = read_groups(cohort, fit._result.others, by)
    first, last = start_time(fit._posterior), cohort.exit.max()
    grid = np.linspace(first, last, _TIMES)
    table = pd.DataFrame(
        population(fit._posterior, grid, groups, {}, prob, False, counts_only=True)
    )
    if "part" in table:
        table = table[table["part"].fillna(part) == part]
    ticks = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(first, last))
    ticks = ticks[(ticks >= first) & (ticks <= last)]

    members, died = dict(group_members(groups)), has_ended(spec, cohort)
    ax = canvas.panel(ax, 7, 3.8 + 0.17 * len(members))
    entries, at_risk = {}, {}
    for k, (key, subjects) in enumerate(members.items()):
        name = group_name(groups, key)
        group, rows = cohort.select(subjects), table.iloc[k * _TIMES : (k + 1) * _TIMES]
        times = np.union1d(step_times(group, part), ticks)
        observed = ghosh_lin(group, part, died[subjects], times)
        ax.step(times, observed.count, where="post", linewidth=0.8, **canvas.stroke(k))
        line = canvas.band(ax, rows["time"], rows, "median", k)
        entries[f"Model: {name}" if name else "Model"] = line
        line.set_linewidth(2)
        at_risk[name or "All"] = observed.at_risk[np.searchsorted(times, ticks)]
    entries["Nonparametric"] = Line2D([], [], color=canvas.GREY, linewidth=0.8)
    ax.set_xticks(ticks)
    ax.set_ylim(bottom=0)
    canvas.label(ax, time_label(spec), f"Mean count of {part}\n(events per subject)")
    canvas.legend(ax, entries)
    _numbers_at_risk(ax, ticks, at_risk)
    canvas.caution(ax, doubts(fit))
    return canvas.figure_of(ax)


def _numbers_at_risk(ax: Axes, times: np.ndarray, numbers: dict[str, np.ndarray]) -> None:
    style: dict[str, Any] = canvas.SMALL | {
        "textcoords": "offset points",
        "va": "top",
        "annotation_clip": False,
    }
    names: dict[str, Any] = style | {"xycoords": "axes fraction", "ha": "right"}
    ax.annotate("At risk", (0, 0), (-12, -_FIRST_ROW), fontweight="bold", **names)
    for row, (name, counts) in enumerate(numbers.items(), start=1):
        down = -_FIRST_ROW - _ROW * row
        ax.annotate(name, (0, 0), (-12, down), **names)
        for time, count in zip(times, counts, strict=True):
            along = ax.get_xaxis_transform()
            ax.annotate(f"{count:,}", (time, 0), (0, down), along, ha="center", **style)
