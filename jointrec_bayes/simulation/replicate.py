"""Simulate the fitted study again."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort, Rows, Visits, expand
from jointrec_bayes.data.reading import has_ended
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.simulation.outcomes import simulate_outcomes
from jointrec_bayes.simulation.writing import as_tables


def _replicate(posterior: Posterior, theta: np.ndarray, rng: np.random.Generator) -> Cohort:
    """Simulate new outcomes over the follow-up that each subject would have had."""
    cohort, spec = posterior.cohort, posterior.blueprint.spec
    ended = has_ended(spec, cohort)
    if spec.surv.start is None:
        ended = np.any([cohort.count(part.name) for part in spec.outcomes], axis=0)
    end = np.maximum(cohort.entry + _censoring(cohort.exit - cohort.entry, ended, rng), cohort.exit)
    end = np.where(ended, end, cohort.exit)
    frame = replace(
        cohort, rows=_longer_rows(cohort, end), visits=_more_visits(cohort, end), notes=()
    )
    return simulate_outcomes(posterior.blueprint, theta, frame, rng)[0]


def replicate_tables(
    posterior: Posterior, rng: np.random.Generator
) -> tuple[pd.DataFrame | None, pd.DataFrame]:
    """Give one replicate at one random parameter draw, as `(visits, events)`."""
    return as_tables(
        posterior.blueprint.spec, _replicate(posterior, rng.choice(posterior.flat), rng)
    )


def _censoring(duration: np.ndarray, ended: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw censoring times from the reverse Kaplan-Meier curve, beyond each observed duration."""
    times, censored = np.unique(duration[~ended], return_counts=True)
    at_risk = len(duration) - np.searchsorted(np.sort(duration), times)
    uncensored = np.cumprod(1 - censored / at_risk)
    reached = np.append(1, uncensored)[np.searchsorted(times, duration)]
    drawn = np.searchsorted(-uncensored, -reached * rng.uniform(size=len(duration)))
    return np.append(times, duration.max())[drawn]


def _longer_rows(cohort: Cohort, end: np.ndarray) -> Rows:
    """Clear the events, and add an at-risk row from each death to its censoring time."""
    rows = cohort.rows.extended(end, at_risk=True)
    return replace(rows, events={name: np.zeros(len(rows), bool) for name in rows.events})


def _more_visits(cohort: Cohort, end: np.ndarray) -> Visits:
    """Zero the measurements, and continue each marker past a death at its median spacing.

    The schedule ends, to the nearest visit, with the latest that anyone had after entry.
    """
    visits = cohort.visits
    names = list(visits.values)
    sources, times, owners = [np.arange(len(visits))], [visits.time], [np.full(len(visits), -1)]
    for k, name in enumerate(names):
        positions = np.flatnonzero(~np.isnan(visits.values[name]))
        seen = visits.take(positions)
        waits = (seen.time - np.roll(seen.time, 1))[seen.changes(seen.time)]
        if not len(waits):
            continue
        spacing, last = np.median(waits), positions[~np.roll(seen.continues, -1)]
        subject = visits.subject[last]
        longest = np.max(seen.time - cohort.entry[seen.subject])
        until = np.minimum(end, cohort.entry + longest + spacing / 2)
        before, after = (
            (edge[subject] - visits.time[last]) // spacing for edge in (cohort.exit, until)
        )
        which, step = expand((after - np.maximum(before, 0)).clip(0).astype(int))
        # A new visit repeats the covariates of the subject's last one.
        sources.append(np.searchsorted(visits.subject, subject[which], side="right") - 1)
        times.append(visits.time[last][which] + (np.maximum(before, 0)[which] + step + 1) * spacing)
        owners.append(np.full(len(which), k))
    every, owner = visits.take(np.concatenate(sources)), np.concatenate(owners)
    values = {
        name: np.where(owner < 0, 0 * every.values[name], np.where(owner == k, 0.0, np.nan))
        for k, name in enumerate(names)
    }
    every = replace(every, time=np.concatenate(times), values=values)
    return every.take(np.lexsort((every.time, every.subject)))
