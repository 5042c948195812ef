"""Check that visits are timed without regard to the marker and to the events."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from jointrec_bayes.checks.findings import Finding
from jointrec_bayes.checks.score_test import Discrepancy
from jointrec_bayes.data.cohort import Cohort, Visits, latest
from jointrec_bayes.design.segments import event_moments
from jointrec_bayes.spec.parts import Process

_PERIODS = 20
_NEAR = 0.02
_LEAST_EXCESS = 0.1


def waits_by_marker(cohort: Cohort, marker: str) -> Iterator[Discrepancy]:
    """Correlate each measurement with the wait for the next, among those made at like times.

    Waits are capped, and count only if follow-up outlasts the cap. Otherwise a marker that
    predicts death would seem to shorten them.
    """
    visits = _one_at_each_time(cohort.visits.take(~np.isnan(cohort.visits.values[marker])))
    waits = _waits(visits)
    if np.isinf(waits).all():
        return
    cap = np.quantile(waits[np.isfinite(waits)], 0.75)
    capped = np.round(np.minimum(waits / cap, 1), 6)
    table = pd.DataFrame({"value": visits.values[marker], "wait": capped})
    since = visits.time - cohort.entry[visits.subject]
    period = np.searchsorted(np.quantile(since, np.arange(1, _PERIODS) / _PERIODS), since)
    kept = visits.time + cap <= cohort.exit[visits.subject]
    centred = table[kept] - table[kept].groupby(period[kept]).transform("mean")
    if centred["wait"].std() > 1e-6 and centred["value"].std() > 0:
        products = np.bincount(visits.subject[kept], centred.prod(axis=1), len(cohort))
        correlation = centred["value"].corr(centred["wait"])
        yield Discrepancy("correlation with the wait for the next visit", correlation, 0, products)


def events_at_visits(cohort: Cohort, process: Process) -> Iterator[Finding]:
    """Compare the share of events that are next to a visit with that share of the follow-up."""
    visits, events = _one_at_each_time(cohort.visits), event_moments(cohort, process)
    waits = _waits(visits)
    if np.isinf(waits).all() or not len(events):
        return
    reach = _NEAR * np.median(waits[np.isfinite(waits)])
    # A rate may well peak at entry, where nearly everyone has a visit.
    visits = visits.take(visits.time > cohort.entry[visits.subject])
    last = latest(visits.subject, visits.time, events.subject, events.stop + reach, inclusive=True)
    near = int(np.sum(np.append(visits.time, -np.inf)[last] >= events.stop - reach))
    covered = np.clip(cohort.exit[visits.subject] - visits.time + reach, 0, 2 * reach).sum()
    seen, expected = near / len(events), min(1, covered / np.sum(cohort.exit - cohort.entry))
    # Rates and visits both vary over time, so a small excess is no evidence.
    p = bdtrc(near - 1, len(events), min(1, expected + _LEAST_EXCESS))
    advice = (
        "Events seem to be found at visits, or to prompt them. If found there, each happened "
        "earlier: read the rate as one of detection, and refit with events moved to mid-interval. "
        "If they prompt visits, refit on the scheduled visits alone."
    )
    measure = f"share of events within {reach:.2g} of a visit (p is for {_LEAST_EXCESS} more)"
    yield Finding("events at visits", process.name, measure, seen, expected, advice, p)


def _one_at_each_time(visits: Visits) -> Visits:
    return visits.take(~visits.continues | visits.changes(visits.time))


def _waits(visits: Visits) -> np.ndarray:
    return np.where(np.roll(visits.continues, -1), np.roll(visits.time, -1) - visits.time, np.inf)
