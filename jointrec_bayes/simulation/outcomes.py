"""Fill a cohort's potential follow-up with simulated latent effects, events and measurements."""

from dataclasses import replace

import numpy as np
from scipy.special import gammainccinv, gammaincinv, ndtr

from jointrec_bayes.data.cohort import Cohort, Rows, Visits, expand, latest
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.design.measurements import measurements
from jointrec_bayes.design.segments import exposure
from jointrec_bayes.errors import DataError, listed
from jointrec_bayes.likelihood.intensity import extend
from jointrec_bayes.likelihood.markers import effects_from_prior, effects_root
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.posterior.latent import Latent
from jointrec_bayes.posterior.state import computable
from jointrec_bayes.simulation.arrivals import Arrivals

_MOST_TRIES_TO_ENTER = 2000


def simulate_outcomes(
    blueprint: Blueprint, theta: np.ndarray, frame: Cohort, rng: np.random.Generator
) -> tuple[Cohort, Latent]:
    """Simulate on a `frame` with no events, whose marker values are 0 wherever one is measured."""
    spec, theta = blueprint.spec, computable(blueprint, theta)
    of_events, of_measurements = rng.spawn(2)
    latent, end, cause = _entrants(blueprint, theta, frame, of_events)
    happened = {
        p.name: (np.flatnonzero(cause == k), end[cause == k]) for k, p in enumerate(spec.processes)
    }
    for process in blueprint.processes[: len(spec.processes) - len(spec.terminal)]:
        spans = exposure(spec, frame, process.part, [])
        spans = replace(spans, stop=np.minimum(spans.stop, end[spans.subject]))
        arrivals = Arrivals(blueprint, frame, process, latent, of_events)
        happened[process.part.name] = arrivals.draw(spans.take(spans.start < spans.stop), False)
    for part in spec.visit_process:
        frame = replace(frame, visits=_prompted_visits(frame, *happened.pop(part.name)))
    if spec.surv.start is None:
        # With one row a subject, follow-up ends at the first event of any kind.
        for subject, times in happened.values():
            np.minimum.at(end, subject, times)
    was_cut_short = np.where(end < frame.exit, end, np.inf)
    rows = _rows_with(frame.rows, happened, end)
    cohort = replace(frame, rows=rows, visits=_visits_until(frame.visits, was_cut_short))
    values = {}
    for marker in blueprint.markers:
        measured = measurements(blueprint, cohort, marker)
        name, eta = marker.part.name, measured.predictor(theta, latent.effects)
        values[name] = cohort.visits.values[name].copy()
        values[name][measured.places.visit] = marker.family.draw(
            of_measurements, eta, theta[list(marker.scales)]
        )
        if name in cohort.visits.lower:
            values[name] = np.clip(
                values[name], cohort.visits.lower[name], cohort.visits.upper[name]
            )
    return replace(cohort, visits=replace(cohort.visits, values=values)), latent


def _entrants(
    blueprint: Blueprint, theta: np.ndarray, frame: Cohort, rng: np.random.Generator
) -> tuple[Latent, np.ndarray, np.ndarray]:
    """Draw latent effects and terminal events, again for anyone who would not live to enter."""
    spec, layout = blueprint.spec, blueprint.layout
    root, count = effects_root(NUMPY, layout, theta), len(layout.sds)
    scores = np.zeros((count + len(layout.frailties), len(frame)))
    end, cause = frame.exit.copy(), np.full(len(frame), -1)
    causes = list(enumerate(blueprint.processes))[len(spec.processes) - len(spec.terminal) :]
    spans = {k: exposure(spec, frame, process.part, []) for k, process in causes}
    waiting = np.ones(len(frame), bool)
    for _ in range(_MOST_TRIES_TO_ENTER):
        scores[:, waiting] = rng.normal(size=(len(scores), waiting.sum()))
        pairs = zip(layout.frailties, scores[count:], strict=True)
        frailties = [_frailty_quantile(f.kind, theta[f.scale], score) for f, score in pairs]
        effects = effects_from_prior(root, list(scores[:count]))
        latent = Latent(
            layout, extend(NUMPY, layout, theta), effects, frailties, np.ones(len(frame))
        )
        end[waiting], cause[waiting] = frame.exit[waiting], -1
        for k, process in causes:
            arrivals = Arrivals(blueprint, frame, process, latent, rng)
            subject, times = arrivals.draw(
                spans[k].take(waiting[spans[k].subject]), first_only=True
            )
            sooner = times <= end[subject]
            end[subject[sooner]], cause[subject[sooner]] = times[sooner], k
        waiting = (cause >= 0) & (end <= frame.entry)
        if not waiting.any():
            return latent, end, cause
    raise DataError(
        "At these parameters almost nobody survives to enter as late as "
        f"id {listed(frame.ids[waiting])}."
    )


def _prompted_visits(frame: Cohort, subject: np.ndarray, times: np.ndarray) -> Visits:
    """Replace the visits after entry by these. One that changes a covariate stays, unmeasured."""
    old = frame.visits
    if not len(old):
        return old
    places = frame.places(subject, times, inclusive=True)
    covariates = {name: frame.covariate(name, places, for_marker=True) for name in old.covariates}
    is_early = old.time <= frame.entry[old.subject]
    informs = np.any(
        [~old.continues & bool(covariates), *map(old.changes, old.covariates.values())], axis=0
    )
    kept = np.flatnonzero(is_early | informs)
    every = old.take(np.r_[kept, np.maximum(places.visit, 0)])
    every = replace(
        every,
        subject=np.r_[old.subject[kept], subject],
        time=np.r_[old.time[kept], times],
        values={
            k: np.r_[np.where(is_early, v, np.nan)[kept], 0 * times] for k, v in old.values.items()
        },
        covariates={k: np.r_[old.covariates[k][kept], v] for k, v in covariates.items()},
    )
    return every.take(np.lexsort((every.time, every.subject)))


def _visits_until(visits: Visits, end: np.ndarray) -> Visits:
    """Drop later visits. A first visit that holds covariates moves to the end, unmeasured."""
    last = end[visits.subject]
    is_late = visits.time > last
    values = {name: np.where(is_late, np.nan, each) for name, each in visits.values.items()}
    moved = replace(visits, time=np.minimum(visits.time, last), values=values)
    return moved.take(~is_late | (~visits.continues & bool(visits.covariates)))


def _frailty_quantile(kind: str, scale: float, score: np.ndarray) -> np.ndarray:
    """Map standard normal scores to the prior of u."""
    if kind == "lognormal":
        return scale * score
    shape, tail = 1 / max(scale, 1e-12), ndtr(-np.abs(score))
    rate = np.where(score < 0, gammaincinv(shape, tail), gammainccinv(shape, tail)) / shape
    return np.log(np.maximum(rate, 1e-300))


def _rows_with(
    rows: Rows, happened: dict[str, tuple[np.ndarray, np.ndarray]], end: np.ndarray
) -> Rows:
    """Cut rows at their events and at the end of follow-up, and join those that nothing parts."""
    rows = rows.take((rows.start < end[rows.subject]) & (rows.start < rows.stop) | ~rows.continues)
    marks = [subject + 1j * times for subject, times in happened.values()]
    marks = [mark[mark.imag <= end[mark.real.astype(int)]] for mark in marks]
    cuts = np.concatenate(marks)
    owner = latest(rows.subject, rows.start, cuts.real.astype(int), cuts.imag, inclusive=False)
    last_stops = np.minimum(rows.stop, end[rows.subject])
    stops = np.unique(
        np.concatenate([np.arange(len(rows)) + 1j * last_stops, owner + 1j * cuts.imag])
    )
    parent, stop = stops.real.astype(int), stops.imag
    _, position = expand(np.bincount(parent, minlength=len(rows)))
    pieces = rows.take(parent)
    start = np.where(position == 0, pieces.start, np.roll(stop, 1))
    pieces = replace(
        pieces,
        # A death in a gap between rows gets a row of no length, which adds no recurrent risk.
        start=np.where(stop > pieces.stop, stop, start),
        stop=stop,
        events={
            name: np.isin(pieces.subject + 1j * stop, mark)
            for name, mark in zip(happened, marks, strict=True)
        },
    )
    differs = ~pieces.continues | (pieces.start != np.roll(pieces.stop, 1))
    differs |= np.roll(np.any(list(pieces.events.values()), axis=0), 1)
    for values in (*pieces.covariates.values(), *pieces.at_risk.values()):
        differs |= pieces.changes(values)
    return replace(pieces.take(np.roll(differs, -1)), start=pieces.start[differs])
