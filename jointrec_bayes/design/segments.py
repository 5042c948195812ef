"""Cut follow-up into segments on which the intensity is smooth, and put time nodes on them."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from jointrec_bayes.data.cohort import Cohort, Places, expand, latest
from jointrec_bayes.errors import DataError
from jointrec_bayes.spec.calculus import Dual, evaluate
from jointrec_bayes.spec.corners import Corner
from jointrec_bayes.spec.parts import Marker, Process, Terminal
from jointrec_bayes.spec.specification import Specification

MAX_CORNERS = 5_000_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Segments(Places):
    """Intervals (start, stop] with one set of covariates, clock origin and event count each."""

    start: np.ndarray
    stop: np.ndarray
    origin: np.ndarray
    history: np.ndarray

    def cut(self, which: np.ndarray, times: np.ndarray) -> "Segments":
        """Split the segments at positions `which`, wherever their `times` fall inside them."""
        inside = (times > self.start[which]) & (times < self.stop[which])
        if not inside.any():
            return self
        starts = [np.arange(len(self)) + 1j * self.start, (which + 1j * times)[inside]]
        pieces = np.unique(np.concatenate(starts))
        parent, start = pieces.real.astype(int), pieces.imag
        is_last = np.diff(parent, append=-1) != 0
        stop = np.where(is_last, self.stop[parent], np.roll(start, -1))
        return replace(self.take(parent), start=start, stop=stop)

    def cut_subjects(self, subject: np.ndarray, times: np.ndarray) -> "Segments":
        """Split each given subject's segments at that subject's time."""
        which = latest(self.subject, self.start, subject, times, inclusive=False)
        return self.cut(which[which >= 0], times[which >= 0])

    def cut_clock(self, readings: list[float]) -> "Segments":
        """Split the segments wherever their clock shows one of the readings."""
        which, reading = expand(np.full(len(self), len(readings)))
        return self.cut(which, self.origin[which] + np.array(readings)[reading])

    def nodes(self, count: int, grading: float) -> tuple[np.ndarray, np.ndarray]:
        """Give Gauss-Legendre times and weights (nodes, segments), in x where clock = x^grading."""
        shares, weights = (each[:, None] for each in gauss_legendre(count))
        times, stretch = self.along(shares, grading)
        return times, weights * stretch

    def staggered_nodes(self, count: int, grading: float) -> tuple[np.ndarray, np.ndarray]:
        """Give times and weights whose errors cancel over a cohort instead of adding up.

        Evenly spaced points at a uniform offset are unbiased for any integrand, a spline's knots
        and all, so a larger cohort needs no more of them. Segments that end at like times get
        evenly spread offsets. A map that is flat at both ends makes each error O(count^-4).
        """
        rank = np.argsort(np.lexsort((self.start - self.origin, self.stop - self.origin)))
        even = (np.arange(count)[:, None] + (0.5 + rank * _GOLDEN_RATIO) % 1) / count
        times, stretch = self.along(even**3 * (10 - 15 * even + 6 * even**2), grading)
        return times, 30 * (even * (1 - even)) ** 2 / count * stretch

    def along(self, shares: np.ndarray, grading: float) -> tuple[np.ndarray, np.ndarray]:
        """Give the time at a share of the way through each segment in x, and its derivative."""
        low, high = ((ends - self.origin) ** (1 / grading) for ends in (self.start, self.stop))
        x = low + shares * (high - low)
        steepness = x ** (grading - 1)
        # Just after a restart of the clock, rounding must not put a node on the restart itself.
        clock = np.maximum(x * steepness, 2 * np.spacing(self.origin))
        return self.origin + clock, grading * steepness * (high - low)


@cache
def gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def moments(
    cohort: Cohort, process: Process | None, subject: np.ndarray, time: np.ndarray
) -> Segments:
    """Describe instants as zero-length segments: as a process sees them, or as a marker does."""
    places = cohort.places(subject, time, inclusive=process is None)
    return _with_history(cohort, process, places, time, time, inclusive=False)


def onward(cohort: Cohort, process: Process, stop: np.ndarray) -> Segments:
    """Give each subject one span from their last stop, with the covariates that held last."""
    places = cohort.places(np.arange(len(cohort)), cohort.exit, inclusive=True)
    places = replace(places, row=cohort.last_row)
    return _with_history(cohort, process, places, cohort.exit, stop, inclusive=True)


def event_moments(cohort: Cohort, process: Process) -> Segments:
    """Describe a process's events. Each takes the covariates of the row that it ends."""
    row = np.flatnonzero(cohort.rows.events[process.name])
    found = replace(
        moments(cohort, process, cohort.rows.subject[row], cohort.rows.stop[row]), row=row
    )
    if process.on_gap_clock:
        # Of two events at one time, the second finds the clock restarted by the first.
        return replace(
            found, origin=np.where(found.continues, np.roll(found.stop, 1), found.origin)
        )
    return found


def exposure(spec: Specification, cohort: Cohort, process: Process, jumps: list[float]) -> Segments:
    """Find the time at risk, in as few smooth segments as possible."""
    rows = cohort.rows
    start, stop = rows.start.copy(), rows.stop
    if isinstance(process, Terminal):
        stop = np.where(np.roll(rows.continues, -1), np.roll(start, -1), stop)
        if spec.truncated:
            start[cohort.first_row] = 0
    row = np.flatnonzero(rows.at_risk[process.name] & (stop > start))
    places = replace(cohort.places(rows.subject[row], start[row], inclusive=True), row=row)
    spans = _with_history(cohort, process, places, start[row], stop[row], inclusive=True)

    differs = ~spans.continues | (spans.start != np.roll(spans.stop, 1))
    differs |= spans.changes(spans.origin) | spans.changes(spans.history)
    for name, for_marker in _covariates_read(spec, process):
        if name in rows.covariates:
            is_read = (spans.visit < 0) | (not cohort.reads_visits(name, for_marker))
            differs |= is_read & spans.changes(rows.covariates[name][row])
    merged = replace(spans.take(differs), stop=spans.stop[np.roll(differs, -1)])
    return smoothed(spec, cohort, process, merged).cut_clock(jumps)


def smoothed(spec: Specification, cohort: Cohort, process: Process, spans: Segments) -> Segments:
    """Cut spans wherever a term of the process, or of a trajectory that it reads, is not smooth."""
    for part in parts_read(spec, process):
        spans = _smoothed_for(spec, cohort, part, spans)
        for link in process.parsed.links:
            if link.marker == part.name and (delay := link.lag or link.window) and len(spans):
                pieces = marker_pieces(spec, cohort, part, float(spans.stop.max()))
                spans = spans.cut_subjects(pieces.subject, pieces.start + delay)
    return spans


def marker_pieces(
    spec: Specification, cohort: Cohort, marker: Marker | Process, stop: float
) -> Segments:
    """Cut each subject's time from 0 to `stop` into the pieces on which a trajectory is smooth."""
    everyone, rows = np.arange(len(cohort)), cohort.rows
    pieces = replace(
        moments(cohort, None, everyone, 0.0 * everyone), stop=np.full(len(cohort), stop)
    )
    for name in filter(rows.covariates.__contains__, spec.covariates(marker, readings=False)):
        changed = rows.changes(rows.covariates[name])
        pieces = pieces.cut_subjects(rows.subject[changed], rows.start[changed])
    pieces = replace(pieces, row=cohort.places(pieces.subject, pieces.stop, inclusive=False).row)
    return _smoothed_for(spec, cohort, marker, pieces)


def _smoothed_for(
    spec: Specification, cohort: Cohort, part: Marker | Process, spans: Segments
) -> Segments:
    """Cut spans where a visit changes one of a part's covariates, or a term has a corner."""
    visits, for_marker = cohort.visits, isinstance(part, Marker)
    for name in spec.covariates(part, readings=False):
        if cohort.reads_visits(name, for_marker):
            changed = visits.changes(visits.covariates[name])
            spans = spans.cut_subjects(visits.subject[changed], visits.time[changed])
    spans = replace(spans, visit=cohort.places(spans.subject, spans.start, inclusive=True).visit)
    for corner in spec.corners(part):
        spans = _cut_at(corner, spans, spec.time, cohort, for_marker)
    return spans


def parts_read(spec: Specification, process: Process) -> list[Marker | Process]:
    """List a process and the markers whose trajectory it reads."""
    names = {link.marker for link in process.parsed.links if link.kind != "shared"}
    return [process, *(marker for marker in spec.markers if marker.name in names)]


def _with_history(
    cohort: Cohort,
    process: Process | None,
    places: Places,
    start: np.ndarray,
    stop: np.ndarray,
    inclusive: bool,
) -> Segments:
    subject = places.subject
    origin, history = np.zeros(len(subject)), np.zeros(len(subject), dtype=int)
    if process is not None and process.has_memory:
        happened = cohort.rows.events[process.name]
        who, when = cohort.rows.subject[happened], cohort.rows.stop[happened]
        last = latest(who, when, subject, start, inclusive)
        count = np.where(last < 0, 0, last + 1 - np.searchsorted(who, subject))
        history = np.minimum(count, process.parsed.history_cap)
        if process.on_gap_clock:
            origin = np.where(last < 0, cohort.entry[subject], np.append(when, 0)[last])
    return Segments(subject, places.row, places.visit, start, stop, origin, history)


def _covariates_read(spec: Specification, process: Process) -> list[tuple[str, bool]]:
    return [
        (name, isinstance(part, Marker))
        for part in parts_read(spec, process)
        for name in spec.covariates(part, readings=False)
    ]


def _cut_at(
    corner: Corner, spans: Segments, time: str, cohort: Cohort, for_marker: bool
) -> Segments:
    """Cut spans at each passing of a corner, which is found by bisection."""

    def band(places: Places, times: np.ndarray) -> np.ndarray:
        def lookup(name: str) -> Dual:
            return Dual(times if name == time else cohort.covariate(name, places, for_marker))

        return 1.0 * corner.band(evaluate(corner.expression, lookup).value)

    # An end may itself be a corner or a jump, so look from just inside it.
    margin = 1e-9 * (spans.stop - spans.start)
    first, last = band(spans, spans.start + margin), band(spans, spans.stop - margin)
    if np.abs(last - first).sum() > MAX_CORNERS:
        raise DataError(
            f"The waves in {time} turn more than {MAX_CORNERS:,} times over the follow-up. Check "
            "their period, or put them in reading() if they only shift measurements."
        )
    which, step = expand(np.abs(last - first).astype(int))
    crossed, level = spans.take(which), np.minimum(first, last)[which] + step
    low, high = crossed.start, crossed.stop
    for _ in range(50):
        middle = (low + high) / 2
        before = (band(crossed, middle) > level) == (first[which] > level)
        low, high = np.where(before, middle, low), np.where(before, high, middle)
    return spans.cut(which, high)
