"""One subject's measurements, events, rate and forecast, on one time axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.data.reading import has_ended
from jointrec_bayes.design.blueprint import MarkerDesign
from jointrec_bayes.design.segments import exposure
from jointrec_bayes.errors import DataError, listing_keywords
from jointrec_bayes.fit import Fit
from jointrec_bayes.plot import canvas
from jointrec_bayes.plot.wording import doubts, spec_of, time_label, warning_once, with_unit
from jointrec_bayes.posterior.estimates import read_times
from jointrec_bayes.posterior.response import response_of
from jointrec_bayes.posterior.subjects import at_landmark, find_subjects
from jointrec_bayes.posterior.wording import per_time
from jointrec_bayes.spec.specification import Specification

_POINTS, _FORECAST_POINTS = 120, 25

type Panel = tuple[float, Callable[[Axes], None]]
"""A height in inches, and what draws it."""


@listing_keywords
@warning_once
def patient(
    fit: Fit,
    id: Any,
    *,
    visits: pd.DataFrame | None = None,
    events: pd.DataFrame | None = None,
    landmark: float | pd.Series | None = None,
    horizon: float | None = None,
    prob: float = 0.95,
) -> Figure:
    """Draw one subject's measurements, latent value and slope, events, rate and forecast.

    The lines are the posterior means of `Fit.trajectory`, `Fit.intensity` and `Fit.forecast`.
    Where a marker has a ``response``, its median is drawn, and the measurements in the same units.
    A censored measurement is a triangle at its limit, which points to where the value lies.

    Parameters
    ----------
    fit : Fit
    id
        The subject.
    visits, events : pandas.DataFrame, optional
        Tables that hold a new subject. By default, the fitted ones.
    landmark : float or pandas.Series, optional
        The curves read nothing later; later measurements and events are drawn hollow. With only
        a `horizon`, it is the later of the subject's last stop and last visit.
    horizon : float, optional
        How far past the landmark to forecast. With only a `landmark`, the forecast runs to the
        fitted cohort's last follow-up. With neither, there is no forecast.
    prob : float
        The posterior probability of the bands.
    """
    spec = spec_of(fit)
    if id is None or pd.api.types.is_list_like(id):
        raise DataError("patient draws one subject. Give one id.")
    _, who = find_subjects(fit._posterior, visits, events, id)
    own, cut = who.cohort, np.inf
    start, end = own.entry[0], own.visits.time.max(initial=own.exit[0])
    asked = {"visits": visits, "events": events, "ids": id, "prob": prob}
    forecasts: list[Panel] = []
    if landmark is not None or horizon is not None:
        cut = asked["landmark"] = float(at_landmark(spec, who, landmark).cohort.exit[0])
        end = _forecast_end(fit, cut, horizon)
        table = fit.forecast(np.linspace(cut, end, _FORECAST_POINTS), **asked)
        forecasts = [(1.15, partial(_counts, spec, table))] * bool(spec.recurrent)
        forecasts.append((1.15, partial(_chances, spec, table)))
    if end <= start:
        raise DataError(f"Subject {id} has no follow-up to draw. Give horizon= for a forecast.")

    times, panels = _times(own, start, end), list[Panel]()
    for marker in spec.markers:
        since_first = np.union1d(times, own.visits.time[own.visits.time <= end])
        table = fit.trajectory(since_first, part=marker.name, **asked)
        design = fit._posterior.blueprint.marker(marker.name)
        panels.append((1.6, partial(_value, design, own, cut, table, prob)))
        panels.append((1.15, partial(_slope, spec, design, table)))
    panels.append((0.45 + 0.2 * len(spec.processes), partial(_events, spec, own, cut)))
    # A Weibull rate can be infinite where its clock starts.
    later = times[times > start]
    kinds = {
        "Event rate": spec.recurrent,
        "Visit rate": spec.visit_process,
        "Hazard": spec.terminal,
    }
    for kind, parts in kinds.items():
        if rates := {p.name: fit.intensity(later, part=p.name, **asked) for p in parts}:
            panels.append((1.15, partial(_rates, f"{kind}\n({per_time(spec)})", rates)))

    heights, painters = zip(*panels, *forecasts, strict=True)
    figure = canvas.sheet(7, sum(heights) + 0.8)
    axes = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for ax, paint in zip(axes, painters, strict=True):
        paint(ax)
        if forecasts:
            ax.axvline(cut, color=canvas.GREY, linestyle=":", linewidth=1)
    title = f"{spec.id} {id}" + f", landmark at {cut:.4g}" * bool(forecasts)
    axes[0].set_title(title, loc="left", fontsize="medium", **canvas.LITERAL)
    axes[-1].set_xlabel(time_label(spec), **canvas.LITERAL)
    canvas.caution(axes[0], doubts(fit))
    figure.align_ylabels()
    return figure


def _forecast_end(fit: Fit, landmark: float, horizon: float | None) -> float:
    if horizon is None:
        if (end := float(fit._posterior.cohort.exit.max())) <= landmark:
            raise DataError(f"Follow-up ends at {end:.4g}, by the landmark. Give horizon= too.")
        return end
    lengths = read_times(horizon, "horizon")
    if len(lengths) > 1 or lengths[0] <= 0:
        raise DataError("horizon must be one positive number.")
    return landmark + float(lengths[0])


def _times(own: Cohort, start: float, end: float) -> np.ndarray:
    """Space times evenly, and on both sides of each row's stop, where a rate can jump."""
    stops = own.rows.stop[(own.rows.stop > start) & (own.rows.stop < end)]
    after = np.minimum(stops + (end - start) / (4 * _POINTS), end)
    return np.unique(np.r_[np.linspace(start, end, _POINTS), stops, after])


def _value(
    design: MarkerDesign, own: Cohort, cut: float, table: pd.DataFrame, prob: float, ax: Axes
) -> None:
    marker, response = design.part, response_of(design.part)
    rows = table[table["quantity"] == "value"]
    if response:
        # Quantiles pass through the inverse; a mean would not.
        rows = rows.assign(
            **{k: response(rows[k].to_numpy()) for k in ("median", "lower", "upper")}
        )
    line = canvas.band(ax, rows["time"], rows, "median" if response else "mean")
    entries = {f"Latent {design.family.mean_name or 'value'},\n{100 * prob:g} % band": line}
    times, values = own.visits.time, own.visits.values[marker.name]
    sides, title = own.visits.side(marker.name), with_unit(marker.name, marker.unit, "\n")
    if response and response.transform:
        # The marker's unit is that of the left-hand side, which may also have swapped the limits.
        sides = sides * response.direction
        values, title = response(values), response.name
    for side, name, shape, size in (
        (0, "Measured", "ko", 4),
        (1, "Below the limit", "kv", 6),
        (-1, "Above the limit", "k^", 6),
    ):
        for is_later, face in ((False, "black"), (True, "white")):
            if (shown := ((times > cut) == is_later) & (sides == side) & ~np.isnan(values)).any():
                marks = ax.plot(times[shown], values[shown], shape, ms=size, mfc=face)[0]
                entries.setdefault(name + " later" * (is_later and not side), marks)
    if marker.family == "bernoulli":
        ax.set_yticks([0, 1], own.coding.levels.get(marker.name, ["0", "1"]), **canvas.LITERAL)
        ax.set_ylim(-0.08, 1.08)
    canvas.label(ax, "", title)
    canvas.legend(ax, entries)


def _slope(spec: Specification, design: MarkerDesign, table: pd.DataFrame, ax: Axes) -> None:
    marker, rows = design.part, table[table["quantity"] == "slope"]
    ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    line = canvas.band(ax, rows["time"], rows, "mean")
    scale = design.family.scale or marker.unit
    unit = "\n".join(filter(None, [scale, per_time(spec)]))
    canvas.label(ax, "", with_unit("Slope", unit, " " if scale else "\n"))
    canvas.legend(ax, {f"Latent slope\nof {marker.name}": line})


def _events(spec: Specification, own: Cohort, cut: float, ax: Axes) -> None:
    entries: dict[str, Any] = {}
    for row, part in enumerate(spec.processes):
        spans = exposure(spec, own, part, [])
        starts = np.maximum(spans.start, own.entry[0])
        seen = spans.stop > starts
        ax.hlines(np.full(seen.sum(), row), starts[seen], spans.stop[seen], "#BBBBBB", lw=3)
        times = own.rows.stop[own.rows.events[part.name]]
        shape, name = ("D", "Event") if part in spec.recurrent else ("X", "Terminal event")
        if part in spec.visit_process:
            shape, name = "o", "Visit"
        for which, face in ((times <= cut, "black"), (times > cut, "white")):
            if which.any():
                rows = np.full(which.sum(), row)
                line = ax.plot(times[which], rows, f"k{shape}", ms=5 + 3 * (shape == "X"), mfc=face)
                entries.setdefault(name, line[0])
    if not has_ended(spec, own)[0]:
        rows = np.arange(len(spec.processes))
        entries["Last seen"] = ax.plot(own.exit.repeat(len(rows)), rows, "k|", ms=9)[0]
    names = [part.name for part in spec.processes]
    ax.set_yticks(range(len(names)), names, **canvas.SMALL)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    canvas.label(ax, "", "")
    canvas.legend(ax, {"At risk": ax.collections[0], **entries})


def _rates(name: str, tables: dict[str, pd.DataFrame], ax: Axes) -> None:
    curves = {part: table[table["quantity"] == "averaged"] for part, table in tables.items()}
    _curves(ax, name, {f"{part},\nif at risk": rows for part, rows in curves.items()})


def _counts(spec: Specification, table: pd.DataFrame, ax: Axes) -> None:
    curves = _by_part(table, "count", spec.recurrent[0].name)
    _curves(ax, "Expected\nnew events", curves)


def _chances(spec: Specification, table: pd.DataFrame, ax: Axes) -> None:
    curves: dict[str, pd.DataFrame] = {}
    if spec.recurrent:
        found = _by_part(table, "any_event", spec.recurrent[0].name)
        curves |= {f"Any {part}": rows for part, rows in found.items()}
    if spec.terminal:
        curves["Survival"] = table[table["quantity"] == "survival"]
        curves |= _by_part(table, "incidence", spec.terminal[0].name)
    _curves(ax, "Probability", curves)
    ax.set_ylim(0, 1.02)


def _by_part(table: pd.DataFrame, quantity: str, only: str) -> dict[str, pd.DataFrame]:
    """Split a quantity by part. A table names no part where there is only one."""
    rows = table[table["quantity"] == quantity]
    parts = rows["part"].fillna(only) if "part" in rows else np.full(len(rows), only)
    return {str(part): each for part, each in rows.groupby(parts, sort=False)}


def _curves(ax: Axes, name: str, curves: dict[str, pd.DataFrame]) -> None:
    lines = {
        key: canvas.band(ax, rows["time"], rows, "mean", k)
        for k, (key, rows) in enumerate(curves.items())
    }
    ax.set_ylim(bottom=0)
    canvas.label(ax, "", name)
    canvas.legend(ax, lines)
