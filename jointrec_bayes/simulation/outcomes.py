"""Fill a cohort's potential follow-up with simulated latent effects, events and measurements."""

from dataclasses import replace

import numpy as np
from scipy.special import gammainccinv, gammaincinv, ndtr

from jointrec_bayes.data.cohort import Cohort, Rows, Visits, expand, latest
from jointrec_bayes.design.arrays import measurements
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.design.segments import exposure
from jointrec_bayes.errors import DataError, listed
from jointrec_bayes.likelihood.intensity import extend
from jointrec_bayes.likelihood.markers import effects_from_prior, effects_root
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.posterior.conditioning import Latent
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
    for process in blueprint.processes[: len(spec.recurrent)]:
        spans = exposure(spec, frame, process.part, [])
        spans = replace(spans, stop=np.minimum(spans.stop, end[spans.subject]))
        arrivals = Arrivals(blueprint, frame, process, latent, of_events)
        happened[process.part.name] = arrivals.draw(spans.take(spans.start < spans.stop), False)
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
        # The frame's values are 0, so what `measurements` gives as y is minus the offset.
        mean = theta[list(marker.beta)] @ measured.x - measured.y
        mean += sum(
            latent.effects[k][measured.subject] * z
            for k, z in zip(marker.effects, measured.z, strict=True)
        )
        column = values[marker.part.name] = cohort.visits.values[marker.part.name].copy()
        column[~np.isnan(column)] = of_measurements.normal(mean, theta[marker.sigma])
    return replace(cohort, visits=replace(cohort.visits, values=values)), latent


def _entrants(
    blueprint: Blueprint, theta: np.ndarray, frame: Cohort, rng: np.random.Generator
) -> tuple[Latent, np.ndarray, np.ndarray]:
    """Draw latent effects and terminal events, again for anyone who would not live to enter."""
    spec, layout = blueprint.spec, blueprint.layout
    root, count = effects_root(NUMPY, layout, theta), len(layout.sds)
    scores = np.zeros((count + len(layout.frailties), len(frame)))
    end, cause = frame.exit.copy(), np.full(len(frame), -1)
    causes = list(enumerate(blueprint.processes))[len(spec.recurrent) :]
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
