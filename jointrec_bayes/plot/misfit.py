"""The residuals of each part of a model."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jointrec_bayes.errors import listing_keywords, require_choice
from jointrec_bayes.fit import Fit
from jointrec_bayes.plot import canvas
from jointrec_bayes.plot.wording import doubts, spec_of, time_label, with_unit
from jointrec_bayes.spec.parts import Marker, Process
from jointrec_bayes.validation.mean_count import mean_count

# Beyond this many points, a vector file holds them as an image, to stay small.
_MOST_VECTOR_POINTS = 5000


@listing_keywords
def residuals(fit: Fit, *, part: str | None = None) -> Figure:
    """Draw `Fit.residuals`, with a row for each part.

    A marker has its residuals over time and over fitted values. An event part has its martingale
    residuals by subject and summed over time. A recurrent part also has the Nelson-Aalen
    cumulative hazard of its rescaled gaps, which should follow the diagonal.

    Parameters
    ----------
    fit : Fit
    part : str, optional
        One marker or event part. By default, all of them.
    """
    spec = spec_of(fit)
    require_choice("part", part, [*(each.name for each in spec.parts), None])
    parts = [each for each in spec.parts if part in (None, each.name)]
    figure = canvas.sheet(9, 2.8 * len(parts))
    grid = figure.add_gridspec(len(parts), 6)
    for row, each in enumerate(parts):
        painters: list[Callable[[Fit, Any, Axes], None]] = [_by_subject, _over_time]
        painters += [_gaps] * (each in (*spec.recurrent, *spec.visit_process))
        width = 6 // len(painters)
        axes = [figure.add_subplot(grid[row, k : k + width]) for k in range(0, 6, width)]
        if isinstance(each, Marker):
            _marker(fit, each, *axes)
        else:
            for ax, paint in zip(axes, painters, strict=True):
                paint(fit, each, ax)
        axes[0].set_title(each.name, loc="left", fontsize="medium", **canvas.LITERAL)
        canvas.caution(axes[-1], doubts(fit) if row == 0 else "")
    return figure


def _marker(fit: Fit, marker: Marker, by_time: Axes, by_value: Axes) -> None:
    table = fit.residuals("marker", part=marker.name)
    is_plain = marker.family == "gaussian" and not marker.is_censored
    name = "Standardised residual" if is_plain else "Quantile residual"
    _scatter(by_time, table, "time")
    canvas.label(by_time, time_label(spec_of(fit)), name)
    _scatter(by_value, table, "fitted")
    fitted = f"Fitted {'chance of ' * (marker.family == 'bernoulli')}{marker.name}"
    canvas.label(by_value, with_unit(fitted, marker.unit), name)


def _by_subject(fit: Fit, process: Process, ax: Axes) -> None:
    _scatter(ax, fit.residuals("martingale", part=process.name), "expected")
    canvas.label(ax, "A subject's expected events", "Observed less expected")


def _over_time(fit: Fit, process: Process, ax: Axes) -> None:
    table = fit.residuals("martingale_over_time", part=process.name)
    ax.plot(table["time"].to_numpy(), table["residual"].to_numpy(), **canvas.stroke(0))
    ax.axhline(0, color=canvas.GREY, linewidth=0.8)
    canvas.label(ax, time_label(spec_of(fit)), "Observed less expected\nevents so far")


def _gaps(fit: Fit, process: Process, ax: Axes) -> None:
    table = fit.residuals("gaps", part=process.name)
    gaps = pd.DataFrame(
        {"id": range(len(table)), "gap": table["residual"].array, "ended": ~table["censored"].array}
    )
    hazard = mean_count("Surv(gap, ended) ~ 1", gaps)
    held = hazard.loc[hazard.index.repeat(2)]
    canvas.band(ax, held["time"].to_numpy()[1:], held.iloc[:-1], "median")
    ax.axline((0, 0), slope=1, color=canvas.GREY, linewidth=0.8, linestyle="--")
    canvas.label(ax, "Rescaled gap", "Cumulative hazard of gaps")


def _scatter(ax: Axes, table: pd.DataFrame, x: str) -> None:
    style: dict[str, Any] = canvas.dot(0) | {"markersize": 3, "markeredgewidth": 0, "alpha": 0.45}
    is_many = len(table) > _MOST_VECTOR_POINTS
    ax.plot(table[x].to_numpy(), table["residual"].to_numpy(), rasterized=is_many, **style)
    ax.axhline(0, color=canvas.GREY, linewidth=0.8)
