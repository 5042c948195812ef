"""What happened in the window after a landmark, weighted for censoring."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.data.reading import has_ended
from jointrec_bayes.errors import DataError, DataWarning, counted, warn
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.validation.outcomes import opens_span

# A landmark plus a horizon can miss the same time in a table by this share.
_ROUNDING = 1e-12


class Observed:
    """One outcome, known at `time` unless `censored` there. At a tie, censoring comes second.

    `weights` is 1 / G(time-), with G the Kaplan-Meier curve of censoring, and 0 if censored.
    """

    def __init__(self, values: np.ndarray, time: np.ndarray, censored: np.ndarray) -> None:
        self.values, self._censored = values.astype(float), censored
        _, self._step, tied = np.unique(time, return_inverse=True, return_counts=True)
        lost, beyond = np.bincount(self._step, censored), len(time) - np.cumsum(tied)
        self.is_estimable = not lost[-1]
        self._beyond = np.maximum(beyond, 1)
        self._hazard = lost / (self._beyond + lost)
        uncensored = np.cumulative_prod(1 - self._hazard[:-1], include_initial=True)
        self.weights = ~censored / uncensored[self._step]

    def influence(self, gradient: np.ndarray) -> np.ndarray:
        """Turn a statistic's derivative by each weight into an influence, G's own share added."""
        direct = self.weights * gradient
        later = (direct.sum() - np.cumsum(np.bincount(self._step, direct))) / self._beyond
        exposure = np.cumulative_sum(later * self._hazard, include_initial=True)
        return direct + self._censored * later[self._step] - exposure[self._step + self._censored]


@dataclass(frozen=True)
class FollowUp:
    """The positions of those at risk at a landmark, their outcomes, and an account of everyone."""

    subjects: np.ndarray
    outcomes: dict[str, Observed]
    counts: dict[str, int]


def follow(spec: Specification, cohort: Cohort, landmark: float, horizon: float) -> FollowUp:
    """Follow those at risk just after a landmark through (landmark, landmark + horizon]."""
    early, late = ((landmark + horizon) * (1 + sign * _ROUNDING) for sign in (-1, 1))
    ended, gone = has_ended(spec, cohort), cohort.exit <= landmark
    followed = (cohort.entry <= landmark) & ~gone
    process = spec.processes[0].name
    rows = cohort.rows.take(cohort.rows.at_risk[process] & (cohort.rows.stop > landmark))
    first_span = np.cumsum(opens_span(rows))
    first_span = first_span == first_span[np.searchsorted(rows.subject, rows.subject)]
    is_at_risk = np.bincount(rows.subject, rows.start <= landmark, len(cohort)) > 0
    kept = np.flatnonzero(is_at_risk if spec.recurrent else followed)
    if not len(kept):
        raise DataError(
            f"Nobody is at risk at landmark {landmark:g}. Follow-up runs from "
            f"{cohort.entry.min():.4g} to {cohort.exit.max():.4g}: choose a landmark inside it."
        )
    died, leaves = (ended & (cohort.exit <= late))[kept], cohort.exit[kept]
    censored, until = ~died & (leaves < early), np.minimum(leaves, late)
    outcomes = {}
    counts: dict[str, Any] = {"at_risk": len(kept)}

    if spec.recurrent:
        happened = rows.take(rows.events[process] & (rows.stop <= late))
        count = np.bincount(happened.subject, minlength=len(cohort))[kept]
        first, unbroken = np.full(len(cohort), np.inf), np.zeros(len(cohort))
        np.minimum.at(first, happened.subject, happened.stop)
        np.maximum.at(unbroken, rows.subject[first_span], rows.stop[first_span])
        first, unbroken = first[kept], unbroken[kept]
        has_gap = unbroken < np.minimum(leaves, early)
        # A gap can hide a first event, so it censors that outcome.
        has_event = first <= unbroken
        known = np.minimum(np.minimum(first, unbroken), late)
        outcomes["count"] = Observed(count, until, censored)
        outcomes["any_event"] = Observed(has_event, known, ~has_event & (censored | has_gap))
        counts |= {
            "events": count.sum(),
            "with_event": np.sum(count > 0),
            "with_gap": has_gap.sum(),
        }
        if has_gap.any():
            lengths = np.minimum(rows.stop, late) - np.clip(rows.start, landmark, late)
            exposure = np.bincount(rows.subject, lengths, len(cohort))[kept].sum()
            warn(
                f"After landmark {landmark:g}, gaps in risk of "
                f"{counted(int(has_gap.sum()), 'subject')} take "
                f"{1 - exposure / np.sum(until - landmark):.1%} of the time in the window. "
                "Forecasts assume no gaps, so observed counts fall short by about that share.",
                DataWarning,
            )
    if spec.terminal:
        outcomes["death"] = Observed(died, until, censored)
        counts["died"] = died.sum()
    if unknown := [name for name, outcome in outcomes.items() if not outcome.is_estimable]:
        raise DataError(
            f"Of those at risk at landmark {landmark:g}, nobody is followed to time {late:.4g} for "
            f"{' or '.join(unknown)}, so censoring cannot be weighted for. Choose a shorter "
            "horizon or an earlier landmark."
        )
    counts |= {
        "censored": censored.sum(),
        "left_out": len(cohort) - len(kept),
        "died_before": np.sum(gone & ended),
        "censored_before": np.sum(gone & ~ended),
        "not_entered": np.sum(cohort.entry > landmark),
        "in_gap": followed.sum() - len(kept),
    }
    return FollowUp(kept, outcomes, counts)
