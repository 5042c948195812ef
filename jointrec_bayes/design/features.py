"""A marker's value, slope, area and shared effects, each as a sum of monomials."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jointrec_bayes.data.cohort import Cohort, latest
from jointrec_bayes.design.blueprint import Blueprint, MarkerDesign, Site
from jointrec_bayes.design.columns import Frame
from jointrec_bayes.design.layout import ONE
from jointrec_bayes.design.segments import Segments, marker_pieces
from jointrec_bayes.spec.calculus import evaluate
from jointrec_bayes.spec.factors import Link

# Exact for a polynomial or a spline of time, even on nodes that crowd time 0.
_AREA_NODES, _AREA_GRADING = 12, 2.0


class Cube(NamedTuple):
    """max(feature - knot, 0)^3, the piece of which a natural spline of a feature is made."""

    link: Link
    feature: tuple["Monomial", ...]
    knot: float


class Monomial(NamedTuple):
    """theta[left] * theta[right] * (b[effect], or cube) * fixed * curve. `label` is for errors."""

    label: str
    left: int
    fixed: Any
    curve: Any = 1.0
    effect: int | None = None
    right: int = ONE
    cube: Cube | None = None

    def values(self, shape: tuple[int, ...]) -> np.ndarray:
        """Give fixed x curve on a grid of shape (nodes, segments)."""
        return np.broadcast_to(self.fixed * self.curve, shape)


def feature(
    blueprint: Blueprint, cohort: Cohort, segments: Segments, times: np.ndarray, link: Link
) -> list[Monomial]:
    """Expand a link's feature at times (nodes, segments), as (feature - ref) / per."""
    marker = blueprint.marker(link.marker)
    if link.kind == "shared":
        position = [column.label for column in marker.random].index(str(link.effect))
        return [Monomial(link.label, ONE, 1.0, effect=marker.effects[position])]
    if link.kind in ("area", "average"):
        upper = np.maximum(times, 1e-12)
        lower = np.maximum(upper - (link.window or np.inf), 0)
        found = _areas(blueprint, cohort, marker, segments.subject, lower, upper)
        if link.kind == "average":
            found = [each._replace(curve=each.curve / (upper - lower)) for each in found]
    else:
        if link.lag:
            earlier = np.maximum((segments.start + segments.stop) / 2 - link.lag, 1e-300)
            segments = replace(segments, **vars(cohort.places(segments.subject, earlier, False)))
            times = np.maximum(times - link.lag, 0)
        found = list(
            _columns(marker, blueprint.frame(marker.part, cohort, segments, times), link.kind)
        )
    scaled = [each._replace(fixed=each.fixed / link.per) for each in found]
    return scaled + ([Monomial(link.label, ONE, -link.ref / link.per)] if link.ref else [])


def measurement(
    blueprint: Blueprint, cohort: Cohort, places: Segments, marker: MarkerDesign
) -> list[Monomial]:
    """Expand the linear predictor of measurements: m(t), shifted by the terms of the reading."""
    frame = blueprint.frame(marker.part, cohort, places, places.stop[None])
    # New subjects with no visits have no columns for the reading either.
    return list(_columns(marker, replace(frame, measured=len(places) > 0), "value"))


def site_terms(sites: tuple[Site, ...], frame: Frame) -> Iterator[Monomial]:
    """Expand each site's effect. A site that was not seen has a random effect instead."""
    for site in sites:
        members = [frame.split(column)[0] for column in site.columns]
        for column, position, member in zip(site.columns, site.positions, members, strict=True):
            yield Monomial(column.label, position, member)
        if site.effect is not None:
            yield Monomial(site.name, ONE, 1 - sum(members), effect=site.effect)


def _columns(marker: MarkerDesign, frame: Frame, kind: str) -> Iterator[Monomial]:
    owners = [(beta, None) for beta in marker.beta] + [(ONE, b) for b in marker.effects]
    parts = [(column.label, *frame.split(column)) for column in (*marker.fixed, *marker.random)]
    for offset in marker.part.parsed.offsets:
        if frame.measured or offset not in marker.part.parsed.reading_offsets:
            owners.append((ONE, None))
            parts.append((str(offset), 1.0, evaluate(offset, frame.lookup)))
    for (left, effect), (label, fixed, (value, slope)) in zip(owners, parts, strict=True):
        if (curve := slope if kind == "slope" else value) is not None:
            yield Monomial(f"The {kind} of {label}", left, fixed, curve, effect)
    if kind == "value":
        sites = tuple(site for site in marker.sites if frame.measured or not site.reading)
        yield from site_terms(sites, frame)


def _areas(
    blueprint: Blueprint,
    cohort: Cohort,
    marker: MarkerDesign,
    subject: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> list[Monomial]:
    """Integrate each column from `lower` to `upper`, over the pieces on which it is smooth."""
    pieces = marker_pieces(blueprint.spec, cohort, marker.part, upper.max(initial=1.0))
    for knot in blueprint.time_knots(marker.part, degree=10):
        pieces = pieces.cut_clock([knot])

    def over(spans: Segments) -> list[Monomial]:
        times, weights = spans.nodes(_AREA_NODES, _AREA_GRADING)
        columns = _columns(marker, blueprint.frame(marker.part, cohort, spans, times), "value")
        return [each._replace(curve=np.sum(weights * each.curve, axis=0)) for each in columns]

    def from_zero(ends: np.ndarray) -> Iterator[np.ndarray]:
        owner = np.tile(subject, len(ends))
        piece = latest(pieces.subject, pieces.start, owner, ends.ravel(), inclusive=True)
        partial = over(replace(pieces.take(piece), stop=ends.ravel()))
        for each, last, scale in zip(whole, partial, scales, strict=True):
            totals = np.cumulative_sum(each.curve * scale, include_initial=True)
            before = np.where(piece > first[owner], totals[piece] - totals[first[owner]], 0)
            yield (before + last.curve * scale[piece]).reshape(ends.shape)

    whole, first = over(pieces), np.flatnonzero(~pieces.continues)
    # A covariate that never changes stays outside the integral, so columns still share curves.
    fixeds = [each.fixed + np.zeros(len(pieces)) for each in whole]
    changing = [pieces.changes(fixed).any() for fixed in fixeds]
    scales = [
        fixed if moves else np.ones(len(pieces))
        for fixed, moves in zip(fixeds, changing, strict=True)
    ]
    areas = list(from_zero(upper))
    if lower.any():
        areas = [
            area - np.where(lower > 0, less, 0)
            for area, less in zip(areas, from_zero(lower), strict=True)
        ]
    return [
        each._replace(
            fixed=1.0
            if moves
            else each.fixed[first[subject]]
            if np.ndim(each.fixed)
            else each.fixed,
            curve=area,
        )
        for each, moves, area in zip(whole, changing, areas, strict=True)
    ]
