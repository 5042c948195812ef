"""The baseline rate over time, and the rate ratio over a marker's feature."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jointrec_bayes.design.blueprint import MarkerDesign, ProcessDesign
from jointrec_bayes.design.layout import spelling
from jointrec_bayes.design.segments import exposure
from jointrec_bayes.errors import DataError, FormulaError, listed, listing_keywords
from jointrec_bayes.fit import Fit
from jointrec_bayes.plot import canvas
from jointrec_bayes.plot.wording import doubts, spec_of, time_label, warning_once, with_unit
from jointrec_bayes.posterior.averaging import Weighted
from jointrec_bayes.posterior.contrasts import links_of
from jointrec_bayes.posterior.curves import features
from jointrec_bayes.posterior.response import response_of
from jointrec_bayes.posterior.subjects import find_subjects
from jointrec_bayes.posterior.wording import link_unit, per_time
from jointrec_bayes.spec.factors import Link

_TIMES, _CONTRASTS = 200, 31
_RANGE_SUBJECTS, _RANGE_TIMES = 200, 9


@listing_keywords
def baseline(
    fit: Fit, *, part: str | None = None, prob: float = 0.95, ax: Axes | None = None
) -> Figure:
    """Draw the median of `Fit.baseline` for each stratum, over the clock's observed range.

    Parameters
    ----------
    fit : Fit
    part : str, optional
        The event part. By default, the first.
    prob : float
        The posterior probability of the bands.
    ax : matplotlib.axes.Axes, optional
    """
    spec, process = spec_of(fit), fit._posterior.processes(part)[0]
    name, times = process.part.name, _clock_readings(fit, process)
    table = pd.DataFrame(fit.baseline(times, part=name, prob=prob))
    ax, lines = canvas.panel(ax), {}
    for k, stratum in enumerate(process.strata):
        rows = table if stratum.level is None else table[table["stratum"] == stratum.level]
        line = canvas.band(ax, rows["time"], rows, "median", k)
        lines[f"{process.part.strata} = {stratum.level}"] = line
    if process.part.strata:
        canvas.legend(ax, lines)
    gap = with_unit("Time since the last event, or entry", spec.time_unit)
    kind = "hazard" if process.part in spec.terminal else "rate"
    clock = gap if process.part.on_gap_clock else time_label(spec)
    canvas.label(ax, clock, f"Baseline {kind} of {name}\n({per_time(spec)})")
    ax.set_ylim(bottom=0)
    canvas.caution(ax, doubts(fit))
    return canvas.figure_of(ax)


@listing_keywords
@warning_once
def association(
    fit: Fit,
    link: str,
    *,
    at: Mapping[str, Any] | None = None,
    part: str | None = None,
    reference: float | None = None,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Draw the median of `Fit.contrast` from a reference to each value of a marker's feature.

    The range is that of the posterior means of up to 200 subjects during their follow-up, which
    are marked along the axis. The formula's other terms and the frailty are held fixed. Where a
    marker has a ``response``, the top axis reads its value as that.

    Parameters
    ----------
    fit : Fit
    link : str
        Such as ``"value(y)"`` or ``"area(y, window=1)"``. Under ``ns()``, name the link inside.
    at : dict, optional
        The values of whatever the link interacts with.
    part : str, optional
        The event part. By default, the first.
    reference : float, optional
        Where the ratio is 1, in the marker's units. By default, the middle of the marked values.
    prob : float
        The posterior probability of the band.
    ax : matplotlib.axes.Axes, optional
    """
    spec, process = spec_of(fit), fit._posterior.processes(part)[0]
    name, found = process.part.name, _find_link(process, link)
    seen = _feature_values(fit, found)
    if reference is None:
        reference = _rounded(float(np.median(seen)), float(np.ptp(seen)))
    values = np.linspace(seen.min(), seen.max(), _CONTRASTS)
    table = pd.concat(
        fit.contrast({found.label: (reference, value)}, at=at, part=name, prob=prob)
        for value in values
    )
    ax = canvas.panel(ax, 5.2)
    ax.set_yscale("log")
    ax.axhline(1, color=canvas.GREY, linewidth=0.8)
    canvas.band(ax, values, table, "median")
    along = ax.get_xaxis_transform()
    ax.plot(seen, np.full(len(seen), 0.02), "|", color=canvas.GREY, alpha=0.3, transform=along)
    ax.margins(y=0.09)
    canvas.ratio_ticks(ax.yaxis)
    where = ", ".join(f"{key} = {value}" for key, value in (at or {}).items())
    unit = link_unit(spec, found)
    canvas.label(
        ax,
        with_unit(found.label, unit, "\n" if len(found.label + unit) > 50 else " ")
        + f", at {where}" * bool(where),
        f"Rate ratio of {name}\nagainst {found.label} = {reference:g}",
    )
    if found.kind in ("value", "average"):
        _mark_response(ax, fit._posterior.blueprint.marker(found.marker))
    canvas.caution(ax, doubts(fit))
    return canvas.figure_of(ax)


def _mark_response(ax: Axes, marker: MarkerDesign) -> None:
    """Read an axis of a marker's value in the data's own units too, along the top."""
    if response := response_of(marker.part):
        ticks, (low, high) = ax.get_xticks(), ax.get_xlim()
        ticks, top = ticks[(ticks >= low) & (ticks <= high)], ax.secondary_xaxis("top")
        top.set_xticks(ticks, [f"{float(f'{each:.3g}'):g}" for each in response(ticks)])
        kind = f"{marker.family.mean_name} of " if marker.family.mean_name else ""
        top.set_xlabel(f"{kind}{response.name}", **canvas.LITERAL)


def _clock_readings(fit: Fit, process: ProcessDesign) -> np.ndarray:
    """Cover the time at risk and both sides of each jump. At 0 a rate may be infinite."""
    spans = exposure(spec_of(fit), fit._posterior.cohort, process.part, [])
    if not len(spans):
        raise DataError(f"Nobody is at risk of {process.part.name}, so its clock has no range.")
    first, last = np.min(spans.start - spans.origin), np.max(spans.stop - spans.origin)
    jumps = np.array([jump for jump in process.baseline.jumps if first < jump < last])
    evenly = np.linspace(first, last, _TIMES)[1:]
    return np.unique(np.r_[evenly, jumps * (1 - 1e-9), jumps * (1 + 1e-9)])


def _find_link(process: ProcessDesign, written: str) -> Link:
    links = links_of(process)
    for label, link in links.items():
        if spelling(str(written)) in map(spelling, (label, (link.bend or link).label)):
            return link
    raise FormulaError(
        f"{written!r} is not a link of {process.part.name}, which has "
        f"{listed(links, 50) or 'none'}. Choose another event part with part=."
    )


def _feature_values(fit: Fit, link: Link) -> np.ndarray:
    """Give some subjects' posterior means of a feature, within their follow-up."""
    cohort = fit._posterior.cohort
    picks = np.unique(np.linspace(0, len(cohort) - 1, _RANGE_SUBJECTS).astype(int))
    ids = cohort.ids[picks]
    if link.kind == "shared":
        table = fit.random_effects(ids=ids)
        names = [link.effect, f"{link.marker}:{link.effect}"]
        return table["mean"][table["quantity"].isin(names)].to_numpy()
    entry, last = cohort.entry[picks], cohort.exit[picks]
    # Where follow-up is brief, as on an age scale, even times alone could all miss it.
    middles = np.quantile((entry + last) / 2, np.linspace(0, 1, _RANGE_TIMES), method="nearest")
    times = np.union1d(middles, np.linspace(entry.min(), last.max(), _RANGE_TIMES))
    _, who = find_subjects(fit._posterior, None, None, ids)
    unscaled = replace(link, ref=0.0, per=1.0, bend=None)
    request = features(fit._posterior, who, {(None, link.kind): unscaled}, times)
    means = request.reduced(Weighted.means)[None, link.kind]
    return means[(times >= entry[:, None]) & (times <= last[:, None])]


def _rounded(value: float, span: float) -> float:
    """Round a value to a digit that shows on an axis of some span."""
    return round(value, 1 - int(np.floor(np.log10(span)))) + 0.0 if span > 0 else value
