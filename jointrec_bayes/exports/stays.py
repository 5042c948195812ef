"""Turn episodes into events, and into the spells during which a subject is not at risk."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Records
from jointrec_bayes.data.reading import ROUNDING
from jointrec_bayes.exports.clock import Clock, exceeds, snapped
from jointrec_bayes.exports.dates import Times
from jointrec_bayes.exports.follow_up import FollowUp
from jointrec_bayes.exports.repairs import Repairs
from jointrec_bayes.exports.units import check_reach


@dataclass(frozen=True)
class Stays(Records):
    """Episodes that start by exit, sorted, with their `row` in the table. No stop is NaN."""

    row: np.ndarray
    start: np.ndarray
    stop: np.ndarray


@dataclass(frozen=True)
class Spells(Records):
    """Disjoint times out of risk (start, until], sorted, and which of them start with an event."""

    start: np.ndarray
    until: np.ndarray
    is_event: np.ndarray


def read_stays(
    admitted: Times,
    discharged: Times | None,
    subject: np.ndarray,
    clock: Clock,
    follow_up: FollowUp,
    repairs: Repairs,
) -> Stays:
    """Check the episodes, and leave out blank rows and those after exit."""
    entry, exit = follow_up.entry[subject], follow_up.exit[subject]
    start = stop = clock.since_origin(admitted, subject)
    clock.refuse_beyond_a_lifetime(admitted, start, subject)
    blank, late = np.isnan(start), exceeds(start, exit)
    if clock.is_dated and admitted.kind == "numbers":
        mostly_late = late & (late.sum() > np.sum(~blank) / 2)
        admitted.refuse(mostly_late, "is after the end of follow-up", clock.how_numbers_are_read)
    if clock.has_numbers:
        check_reach(admitted, start, entry, exit)
    if discharged:
        stop = clock.since_origin(discharged, subject)
        clock.refuse_beyond_a_lifetime(discharged, stop, subject)
        remedy = "Fill in the start, or drop those rows."
        admitted.refuse(blank & ~np.isnan(stop), "is missing beside a stop", remedy)
        remedy = "Correct those rows. Leave the stop blank for a stay that has not ended."
        discharged.refuse(exceeds(start, stop), f"is before {admitted.name!r}", remedy)
    ids = admitted.table.ids
    repairs.note("rows without an episode skipped", ids, blank)
    repairs.note("episodes after exit left out", ids, late)
    start = snapped(snapped(start, entry), exit)
    kept = np.flatnonzero(~blank & ~late)
    # NumPy orders complex numbers by real part and then by imaginary part: subject, then time.
    kept = kept[np.argsort(subject[kept] + 1j * start[kept], kind="stable")]
    return Stays(subject, np.arange(len(subject)), start, np.maximum(start, stop)).take(kept)


def refuse_missing_stops(stays: Stays, discharged: Times, subjects: int) -> None:
    """Refuse a blank stop before a later episode, which it would swallow with all that follows."""
    last_start = np.full(subjects, -np.inf)
    np.maximum.at(last_start, stays.subject, stays.start)
    followed = np.isnan(stays.stop) & exceeds(last_start[stays.subject], stays.start)
    discharged.refuse(
        np.bincount(stays.row[followed], minlength=len(discharged.values)) > 0,
        "is blank, which means still inside, though a later episode begins,",
        "Fill in the stop: the subject's exit if the episode never ended. To count every episode, "
        "give merge=False.",
    )


def count_each(stays: Stays, follow_up: FollowUp, ids: pd.Index, repairs: Repairs) -> Spells:
    """Make every episode from entry on an event, with no time out of risk."""
    early = stays.start < follow_up.entry[stays.subject]
    repairs.note("episodes that began before entry not counted", ids[stays.subject], early)
    return Spells(stays.subject, stays.start, stays.start, ~early).take(~early)


def merge_stays(
    stays: Stays, follow_up: FollowUp, washout: float, ids: pd.Index, repairs: Repairs
) -> Spells:
    """Join each stay to the spell that is still running when it starts."""
    subject, start, stop = stays.subject, stays.start, stays.stop
    entry, end = follow_up.entry[subject], follow_up.exit[subject]
    who, is_open = ids[subject], np.isnan(stop)
    inside_until = pd.Series(np.where(is_open, end, stop)).groupby(subject).cummax().to_numpy()
    overlaps = stays.continues & ~exceeds(start, np.roll(inside_until, 1))
    is_new = ~stays.continues | exceeds(start, np.roll(inside_until, 1) + washout)
    for repair, rows in {
        "episodes without a stop continued to exit": is_open,
        "episodes cut short at exit": exceeds(stop, end),
        "overlapping episodes and transfers merged": overlaps,
        "episodes that began in a washout merged": ~is_new & ~overlaps,
        "episodes that began before entry not counted": is_new & (start < entry),
        "episodes that began at entry not counted": is_new & (start == entry),
    }.items():
        repairs.note(repair, who, rows)
    subject, start, entry, end = subject[is_new], start[is_new], entry[is_new], end[is_new]
    until = inside_until[np.roll(is_new, -1)] + washout
    until = np.where(exceeds(end, until), until, end)
    until = np.where(exceeds(until, entry + ROUNDING * washout), until, entry)
    return Spells(subject, start, until, start > entry)
