"""Find when each subject's follow-up begins, and when and how it ends."""

from dataclasses import dataclass

import numpy as np

from jointrec_bayes.exports.clock import Clock, exceeds, snapped
from jointrec_bayes.exports.dates import Times
from jointrec_bayes.exports.repairs import Repairs
from jointrec_bayes.exports.units import DAY_NUMBER, check_reach

_CORRECT = "Correct those values, or drop those subjects."
_ENOUGH_DEATHS = 5


@dataclass(frozen=True)
class FollowUp:
    """Each subject's time (entry, exit], and whether it `ended` in a terminal event."""

    entry: np.ndarray
    exit: np.ndarray
    ended: np.ndarray


def read_follow_up(
    entered: Times | None,
    end: Times,
    terminal: Times | np.ndarray | None,
    clock: Clock,
    repairs: Repairs,
) -> FollowUp:
    """Follow each subject from entry to the earlier of the terminal event and censoring."""
    everyone = np.arange(len(end.values))
    entry, beginning = np.zeros(len(everyone)), str(entered or "the origin")
    if entered:
        entry = clock.since_origin(entered, everyone)
        entered.refuse(np.isnan(entry), "is missing", "Give the time at which each was first seen.")
        remedy = "Follow-up cannot begin before time 0: give those subjects their origin as entry."
        entered.refuse(entry < 0, "is before the origin", remedy)
    elif clock.origin is None:
        end.refuse(
            (end.values >= DAY_NUMBER) & ~np.any(end.values < DAY_NUMBER),
            "looks like day numbers rather than time since an origin,",
            "Give origin=, a column of each subject's time 0. If that really is 0, fill it with 0.",
        )
    exit = clock.since_origin(end, everyone)
    end.refuse(exceeds(entry, exit), f"is before {beginning}", _CORRECT)
    ended = terminal if isinstance(terminal, np.ndarray) else np.zeros(len(exit), dtype=bool)
    if isinstance(terminal, Times):
        death = clock.since_origin(terminal, everyone)
        terminal.refuse(exceeds(entry, death), f"is before {beginning}", _CORRECT)
        late = exceeds(death, exit)
        ended = ~np.isnan(death) & ~late
        terminal.refuse(
            late & (late.sum() >= _ENOUGH_DEATHS and not ended.any()),
            f"is always after {end.name!r}, so that no terminal event would count,",
            f"If {end.name!r} is the last contact alive, give the end of the search for deaths "
            "instead. If nobody died during follow-up, leave this column blank.",
        )
        repairs.note("terminal events after the end censored", end.table.ids, late)
        if not terminal.is_dated:
            check_reach(terminal, np.where(exceeds(exit, death), death, np.nan), entry, exit)
        exit = np.fmin(exit, death)
    end.refuse(np.isnan(exit), "is missing", "Give the last time at which each was followed.")
    clock.refuse_beyond_a_lifetime(end, exit, everyone)
    return FollowUp(entry, snapped(exit, entry), ended)
