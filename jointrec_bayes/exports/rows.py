"""Cut follow-up into start-stop rows."""

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import expand, latest
from jointrec_bayes.exports.changes import Changes
from jointrec_bayes.exports.follow_up import FollowUp
from jointrec_bayes.exports.stays import Spells

WRITTEN = ["start", "stop", "event", "terminal", "at_risk"]


def cut_rows(
    follow_up: FollowUp, spells: Spells, changes: dict[str, Changes]
) -> tuple[np.ndarray, pd.DataFrame]:
    """Cut wherever a spell starts or ends, or a covariate changes. Give each row's subject too."""
    entry, exit = follow_up.entry, follow_up.exit
    cuts = [(spells.subject, spells.start), (spells.subject, spells.until)]
    cuts += [(each.subject, each.time) for each in changes.values()]
    inner = [(who + 1j * time)[(time > entry[who]) & (time < exit[who])] for who, time in cuts]
    events = (spells.subject + 1j * spells.start)[spells.is_event]
    # Each list is sorted already, and a stable sort merges such runs in linear time.
    keys = np.concatenate([*inner, events, np.arange(len(exit)) + 1j * exit])
    keys = np.sort(keys, kind="stable")
    keys = keys[np.diff(keys, prepend=-1) != 0]
    subject, stop = keys.real.astype(int), keys.imag
    start = np.where(np.diff(subject, prepend=-1) == 0, np.roll(stop, 1), entry[subject])
    running = latest(spells.subject, spells.start, subject, start, inclusive=True)
    count = np.bincount(np.searchsorted(keys, events), minlength=len(keys))

    # Further events at one time get rows of no length, with the covariates that the first had.
    row, copy = expand(np.maximum(count, 1))
    is_last = np.diff(subject[row], append=-1) != 0
    columns = {
        "start": np.where(copy > 0, stop[row], start[row]),
        "stop": stop[row],
        "event": (count[row] > 0).astype(int),
        "terminal": (follow_up.ended[subject[row]] & is_last).astype(int),
        "at_risk": (np.append(spells.until, 0)[running] <= start)[row],
    }
    held = {name: each.after(subject[row], start[row]) for name, each in changes.items()}
    return subject[row], pd.DataFrame(columns | held)
