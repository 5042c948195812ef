"""A checked cohort: measurements and start-stop rows as sorted arrays."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jointrec_bayes.errors import DataError, counted, listed


@dataclass(frozen=True)
class Records:
    """Parallel arrays, or dicts of them, with one entry a record, in order of subject."""

    subject: np.ndarray

    def __len__(self) -> int:
        return len(self.subject)

    def take(self, which: np.ndarray | slice) -> Self:
        """Pick records by position or by mask."""
        picked: dict[str, Any] = {}
        for each in fields(self):
            held = getattr(self, each.name)
            is_dict = isinstance(held, dict)
            picked[each.name] = {k: v[which] for k, v in held.items()} if is_dict else held[which]
        return type(self)(**picked)

    def of_subjects(self, subjects: np.ndarray) -> Self:
        """Pick some subjects' records, and number those subjects from 0."""
        first = np.searchsorted(self.subject, subjects)
        owner, offset = expand(np.searchsorted(self.subject, subjects, side="right") - first)
        return replace(self.take(first[owner] + offset), subject=owner)

    @property
    def continues(self) -> np.ndarray:
        """Whether each record belongs to the same subject as the one before it."""
        return np.diff(self.subject, prepend=-1) == 0

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Mark the records at which a subject's value differs from the one before."""
        return self.continues & (values != np.roll(values, 1))


@dataclass(frozen=True)
class Visits(Records):
    """Measurement times. `values` has each marker's left-hand side, NaN where it is missing.

    A marker with detection limits has them in `lower` and `upper`, on the same scale.
    """

    time: np.ndarray
    values: dict[str, np.ndarray]
    covariates: dict[str, np.ndarray]
    lower: dict[str, np.ndarray] = field(default_factory=dict)
    upper: dict[str, np.ndarray] = field(default_factory=dict)

    def side(self, marker: str) -> np.ndarray:
        """Give 1 where a value is at its lower limit, -1 at its upper, and otherwise 0."""
        values = self.values[marker]
        below, above = (
            values <= self.lower.get(marker, -np.inf),
            values >= self.upper.get(marker, np.inf),
        )
        return below.astype(int) - above


@dataclass(frozen=True)
class Rows(Records):
    """Intervals (start, stop], with each process's event at the stop and its at-risk flag."""

    start: np.ndarray
    stop: np.ndarray
    events: dict[str, np.ndarray]
    at_risk: dict[str, np.ndarray]
    covariates: dict[str, np.ndarray]

    def extended(self, end: np.ndarray, at_risk: bool) -> Self:
        """Add a row with no event from each subject's last stop to any later `end`."""
        is_last = ~np.roll(self.continues, -1)
        source, copy = expand(1 + (is_last & (self.stop < end[self.subject])))
        rows, added = self.take(source), copy > 0
        return replace(
            rows,
            start=np.where(added, rows.stop, rows.start),
            stop=np.where(added, end[rows.subject], rows.stop),
            events={name: flags & ~added for name, flags in rows.events.items()},
            at_risk={name: np.where(added, at_risk, flags) for name, flags in rows.at_risk.items()},
        )


@dataclass(frozen=True)
class Places(Records):
    """The row and the visit whose covariates hold at some moments. No visit is -1."""

    row: np.ndarray
    visit: np.ndarray


@dataclass(frozen=True)
class Coding:
    """The levels of each category, reference first, and which columns hold text or bools.

    `statuses` has the codes that were seen in each column that `Surv` compares with a code.
    """

    levels: dict[str, list[str]]
    text: list[str]
    logical: list[str] = field(default_factory=list)
    statuses: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Cohort:
    """Subjects in order of id, each with at least one row. `notes` say what was left out."""

    ids: pd.Index
    visits: Visits
    rows: Rows
    coding: Coding
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def first_row(self) -> np.ndarray:
        """The position of each subject's first row."""
        return np.flatnonzero(~self.rows.continues)

    @cached_property
    def last_row(self) -> np.ndarray:
        """The position of each subject's last row."""
        return np.append(self.first_row[1:], len(self.rows)) - 1

    @property
    def entry(self) -> np.ndarray:
        """Each subject's first start."""
        return self.rows.start[self.first_row]

    @property
    def exit(self) -> np.ndarray:
        """Each subject's last stop."""
        return self.rows.stop[self.last_row]

    def count(self, process: str) -> np.ndarray:
        """Count each subject's events of one process."""
        return np.bincount(self.rows.subject[self.rows.events[process]], minlength=len(self))

    def select(self, subjects: np.ndarray) -> "Cohort":
        """Keep the subjects at some positions, in that order."""
        visits, rows = self.visits.of_subjects(subjects), self.rows.of_subjects(subjects)
        return Cohort(self.ids[subjects], visits, rows, self.coding)

    def places(self, subject: np.ndarray, time: np.ndarray, inclusive: bool) -> Places:
        """Find the row that covers each time, and the last visit before it (or at it).

        Outside a subject's records the nearest one is used, so covariates are carried forward.
        """
        row = latest(self.rows.subject, self.rows.start, subject, time, inclusive=False)
        visit = latest(self.visits.subject, self.visits.time, subject, time, inclusive)
        first = np.searchsorted(self.visits.subject, subject)
        first[np.append(self.visits.subject, -1)[first] != subject] = -1
        return Places(subject, np.maximum(row, self.first_row[subject]), np.maximum(visit, first))

    def reads_visits(self, name: str, for_marker: bool) -> bool:
        """Tell whether a covariate comes from `visits`. Each part prefers its own table."""
        return name in self.visits.covariates and (for_marker or name not in self.rows.covariates)

    def covariate(self, name: str, places: Places, for_marker: bool) -> np.ndarray:
        """Look up a covariate at some places."""
        if not self.reads_visits(name, for_marker):
            return self.rows.covariates[name][places.row]
        seen = places.visit >= 0
        if seen.all():
            return self.visits.covariates[name][places.visit]
        if name not in self.rows.covariates:
            unseen = self.ids[np.unique(places.subject[~seen])]
            raise DataError(
                f"{name!r} is a column of visits only, so it is unknown for "
                f"{counted(len(unseen), 'subject')} with no visit (id {listed(unseen)}). "
                "Add the column to events."
            )
        values = self.rows.covariates[name][places.row]
        values[seen] = self.visits.covariates[name][places.visit[seen]]
        return values


def latest(
    subjects: np.ndarray, times: np.ndarray, subject: np.ndarray, time: np.ndarray, inclusive: bool
) -> np.ndarray:
    """Find each subject's last sorted record before (or at) a time, or -1 if there is none."""
    # NumPy orders complex numbers by real part and then by imaginary part: subject, then time.
    found = np.searchsorted(
        subjects + 1j * times, subject + 1j * time, "right" if inclusive else "left"
    )
    return np.where(np.append(subjects, -1)[found - 1] == subject, found - 1, -1)


def expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Repeat each position `counts` times, and number the copies of each from 0."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
