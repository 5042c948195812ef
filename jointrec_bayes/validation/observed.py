"""What happened in the window after a landmark, and to whom."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Cohort, Rows
from jointrec_bayes.data.reading import has_ended
from jointrec_bayes.data.ties import tie_times
from jointrec_bayes.errors import DataError
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.validation.censoring import Binary, Censoring, Count
from jointrec_bayes.validation.outcomes import opens_span, through_stays


@dataclass(frozen=True)
class FollowUp:
    """The positions of those followed at a landmark, their outcomes, and an account of everyone."""

    subjects: np.ndarray
    outcomes: dict[str, Binary | Count]
    counts: dict[str, int]


def follow(spec: Specification, cohort: Cohort, landmark: float, horizon: float) -> FollowUp:
    """Follow those observed just after a landmark through (landmark, landmark + horizon]."""
    cohort, (landmark, end) = tie_times(cohort, np.array([landmark, landmark + horizon]))
    ended, gone = has_ended(spec, cohort), cohort.exit <= landmark
    followed = (cohort.entry <= landmark) & ~gone
    process = spec.processes[0].name
    rows = through_stays(cohort, process).rows
    rows = rows.take(rows.at_risk[process] & (rows.stop > landmark))
    is_observed = np.bincount(rows.subject, rows.start <= landmark, len(cohort)) > 0
    kept = np.flatnonzero(is_observed if spec.recurrent else followed)
    if not len(kept):
        raise DataError(
            f"Nobody is at risk at landmark {landmark:g}. Follow-up runs from "
            f"{cohort.entry.min():.4g} to {cohort.exit.max():.4g}: choose a landmark inside it."
        )
    died, until = (ended & (cohort.exit <= end))[kept], np.minimum(cohort.exit[kept], end)
    censored = ~died & (until < end)
    outcomes: dict[str, Binary | Count] = {}
    counts: dict[str, Any] = {"at_risk": len(kept)}

    if spec.recurrent:
        rows = _first_spans(rows.of_subjects(kept))
        happened = rows.take(rows.events[process] & (rows.stop <= end))
        first, seen = np.full(len(kept), np.inf), np.zeros(len(kept))
        np.minimum.at(first, happened.subject, happened.stop)
        np.maximum.at(seen, rows.subject, np.minimum(rows.stop, end))
        has_event, has_gap = first <= end, seen < until
        # A gap can hide events, so it censors them.
        lost = censored | has_gap
        outcomes["count"] = Count(happened.subject, happened.stop, Censoring(seen, lost))
        outcomes["any_event"] = Binary(
            has_event, Censoring(np.minimum(first, seen), lost & ~has_event)
        )
        counts |= {
            "events": len(happened),
            "with_event": has_event.sum(),
            "with_gap": has_gap.sum(),
        }
    if spec.terminal:
        outcomes["death"] = Binary(died, Censoring(until, censored))
        counts["died"] = died.sum()
    counts |= {
        "censored": censored.sum(),
        "left_out": len(cohort) - len(kept),
        "died_before": np.sum(gone & ended),
        "censored_before": np.sum(gone & ~ended),
        "not_entered": np.sum(cohort.entry > landmark),
        "in_gap": followed.sum() - len(kept),
    }
    return FollowUp(kept, outcomes, counts)


def _first_spans(rows: Rows) -> Rows:
    """Keep each subject's rows up to their first gap."""
    span = np.cumsum(opens_span(rows))
    return rows.take(span == span[np.searchsorted(rows.subject, rows.subject)])
