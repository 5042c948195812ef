"""Merge episodes into the spells during which a subject is not at risk."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointrec_bayes.data.reading import ROUNDING
from jointrec_bayes.exports.clock import Clock
from jointrec_bayes.exports.dates import Times
from jointrec_bayes.exports.repairs import Repairs


@dataclass(frozen=True)
class Spells:
    """Disjoint spells (start, until], sorted. One that starts after time 0 starts with an event."""

    subject: np.ndarray
    start: np.ndarray
    until: np.ndarray


def read_stays(
    admitted: Times, discharged: Times | None, subject: np.ndarray, clock: Clock, exit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's start and stop, NaN where blank."""
    start = clock.since_origin(admitted, subject)
    clock.refuse_beyond_a_lifetime(admitted, start)
    if clock.is_dated and admitted.kind == "numbers":
        late = start > exit[subject]
        admitted.refuse(
            late & (late.sum() > np.isfinite(start).sum() / 2),
            "is after the end of follow-up",
            clock.how_numbers_are_read,
        )
    if discharged is None:
        return start, start
    stop = clock.since_origin(discharged, subject)
    clock.refuse_beyond_a_lifetime(discharged, stop)
    remedy = "Fill in the start, or drop those rows."
    admitted.refuse(np.isnan(start) & ~np.isnan(stop), "is missing beside a stop", remedy)
    remedy = "Correct those rows. Leave the stop blank for a stay that has not ended."
    discharged.refuse(exceeds(start, stop), f"is before {admitted.name!r}", remedy)
    return start, np.maximum(start, stop)


def merge_stays(
    subject: np.ndarray,
    stays: tuple[np.ndarray, np.ndarray],
    exit: np.ndarray,
    washout: float,
    ids: pd.Index,
    repairs: Repairs,
) -> Spells:
    """Join each stay to the spell that is still running when it starts."""
    start, stop = stays
    blank, late = np.isnan(start), exceeds(start, exit[subject])
    repairs.note("rows without an episode skipped", ids[subject], blank)
    repairs.note("episodes after exit left out", ids[subject], late)
    kept = np.flatnonzero(~blank & ~late)
    # NumPy orders complex numbers by real part and then by imaginary part: subject, then time.
    kept = kept[np.argsort(subject[kept] + 1j * start[kept], kind="stable")]
    subject, start, stop = subject[kept], start[kept], stop[kept]
    end, who, is_open = exit[subject], ids[subject], np.isnan(stop)
    start = np.where(exceeds(end, start), start, end)
    repairs.note("episodes without a stop continued to exit", who, is_open)
    repairs.note("episodes cut short at exit", who, exceeds(stop, end))

    inside_until = _running_maximum(subject, np.where(is_open, end, stop))
    is_first = np.diff(subject, prepend=-1) != 0
    overlaps = ~is_first & ~exceeds(start, np.roll(inside_until, 1))
    is_new = is_first | exceeds(start, np.roll(inside_until, 1) + washout)
    after_open = ~is_first & np.roll(_running_maximum(subject, is_open), 1)
    for repair, rows in {
        "overlapping episodes and transfers merged": overlaps & ~after_open,
        "episodes merged into an earlier one that has no stop": after_open,
        "episodes that began in a washout merged": ~is_new & ~overlaps,
        "episodes that began before entry not counted": is_new & (start < 0),
        "episodes that began at entry not counted": is_new & (start == 0),
    }.items():
        repairs.note(repair, who, rows)
    until = inside_until[np.roll(is_new, -1)] + washout
    until = np.where(exceeds(end[is_new], until), until, end[is_new])
    return Spells(subject[is_new], start[is_new], np.where(until > ROUNDING * washout, until, 0))


def exceeds(time: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Compare times, ignoring the rounding in a sum such as 3/7 + 6/7 weeks."""
    return time > other + ROUNDING * np.abs(other)


def _running_maximum(subject: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pd.Series(values).groupby(subject).cummax().to_numpy()
