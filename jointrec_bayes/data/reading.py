"""Turn the `visits` and `events` tables into a cohort, enforcing the rules on rows."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Coding, Cohort, Rows, Visits, latest
from jointrec_bayes.data.consistency import check_cohort
from jointrec_bayes.data.covariates import learn_coding, read_covariates
from jointrec_bayes.data.hindsight import refuse_outcomes_as_covariates
from jointrec_bayes.data.markers import read_marker, refuse_copies
from jointrec_bayes.data.statuses import (
    read_at_risk,
    read_events,
    refuse_absent_codes,
    refuse_censoring_flags,
    status_codes,
)
from jointrec_bayes.data.table import Table, as_pandas
from jointrec_bayes.errors import DataError, DataWarning, counted, listed, warn
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import label

# Times that were computed twice, such as one row's stop and the next row's start, differ by this.
ROUNDING = 1e-10

_FEW_SEEN_DEAD = 10


def read_cohort(
    spec: Specification,
    visits: object,
    events: object,
    coding: Coding | None = None,
    terms: Collection[str] | None = None,
    new_sites: bool = False,
) -> Cohort:
    """Check both tables and sort them by subject.

    New data are read with a fit's `coding`. `terms` names the parameters, if they are stated.
    """
    event_table, visits = Table.of("events", events, spec.id), as_pandas(visits)
    if not len(event_table.frame):
        raise DataError("events has no rows.")
    if visits is None and spec.markers and coding is None and terms is None:
        raise DataError(f"The model has the marker {spec.markers[0].name}, so it needs visits.")
    has_visits = visits is not None and not (isinstance(visits, pd.DataFrame) and visits.empty)
    visit_table = Table.of("visits", visits, spec.id) if has_visits else None
    ids = subject_ids(event_table, visit_table)

    training = coding is None
    if visit_table is not None:
        visit_table = _without_blank_visits(spec, visit_table)
    tables = [event_table] if visit_table is None else [event_table, visit_table]
    if coding is None:
        refuse_censoring_flags(spec)
        coding = learn_coding(spec, tables, terms or ())
        coding = replace(coding, statuses=status_codes(spec, event_table))
    covariates = [read_covariates(spec, table, tables, coding, new_sites) for table in tables]
    rows = _read_rows(spec, event_table, ids, covariates[0])
    refuse_absent_codes(spec, event_table, coding, training)
    if training:
        refuse_outcomes_as_covariates(spec, rows)
    measurements = _read_visits(spec, visit_table, ids, covariates[-1], coding, training)
    for part in spec.visit_process:
        rows = _with_visits_as_events(rows, measurements, part.name)
    notes = []
    for name, values in measurements.values.items():
        blank = len(visits) - len(measurements) if isinstance(visits, pd.DataFrame) else 0
        if missing := blank + int(np.isnan(values).sum()):
            notes.append(f"{counted(missing, 'missing measurement')} of {name} skipped")
    cohort = Cohort(ids, measurements, rows, coding, tuple(notes))
    check_cohort(spec, cohort, training)
    return _without_visits_after_death(spec, cohort)


def subject_ids(events: Table, visits: Table | None) -> pd.Index:
    """Sort the ids of `events`, which must include those of `visits`."""
    try:
        ids = events.ids.unique().sort_values().rename(events.id)
    except TypeError:
        raise DataError(
            f"events[{events.id!r}] mixes numbers and text. Convert it with .astype(str)."
        ) from None
    if ids.inferred_type == "string":
        twins = ids[ids.str.strip().duplicated(keep=False)]
        fault = "has ids that differ only in spaces"
        events.refuse(events.ids.isin(twins), events.id, fault, "Use .str.strip().")
    if visits is not None:
        remedy = "Every subject needs a row in events. Check that the ids are spelt alike."
        visits.positions_in(ids, "events", remedy)
    return ids


def _without_blank_visits(spec: Specification, table: Table) -> Table:
    """Skip visits with no measurement whose other cells are not all filled in either."""
    if not spec.markers:
        return table
    measured = [table.column(m.column).notna() for m in spec.markers]
    others = [
        table.column(n).notna() for n in [spec.time, *filter(table.__contains__, spec.covariates())]
    ]
    return table.where(np.any(measured, axis=0) | np.all(others, axis=0))


def _read_visits(
    spec: Specification,
    table: Table | None,
    ids: pd.Index,
    covariates: dict[str, np.ndarray],
    coding: Coding,
    training: bool,
) -> Visits:
    if table is None:
        nothing = np.empty(0)
        return Visits(nothing.astype(int), nothing, {m.name: nothing for m in spec.markers}, {})
    subject, time = ids.get_indexer(table.ids), table.numbers(spec.time)
    values, lower, upper = {}, {}, {}
    for marker in spec.markers:
        values[marker.name], limits = read_marker(marker, table, coding, training)
        refuse_copies(marker, table, time, values[marker.name], limits)
        if marker.is_censored:
            lower[marker.name], upper[marker.name] = limits.T
    order = np.lexsort((*values.values(), time, subject))
    return Visits(subject, time, values, covariates, lower, upper).take(order)


def _with_visits_as_events(rows: Rows, visits: Visits, name: str) -> Rows:
    """Split the rows at each visit that falls in one, and mark it as an event of process `name`."""
    visits = visits.take(~np.all(np.isnan(list(visits.values.values())), axis=0))
    row = latest(rows.subject, rows.start, visits.subject, visits.time, inclusive=False)
    marks = (row + 1j * visits.time)[
        (row >= 0) & (visits.time <= rows.stop[row]) & rows.at_risk[name][row]
    ]
    stops = np.union1d(np.arange(len(rows)) + 1j * rows.stop, marks)
    parent, stop = stops.real.astype(int), stops.imag
    pieces = rows.take(parent)
    start = np.where(np.diff(parent, prepend=-1) == 0, np.roll(stop, 1), pieces.start)
    events = {key: flags & (stop == pieces.stop) for key, flags in pieces.events.items()}
    return replace(pieces, start=start, stop=stop, events=events | {name: np.isin(stops, marks)})


def _read_rows(
    spec: Specification, table: Table, ids: pd.Index, covariates: dict[str, np.ndarray]
) -> Rows:
    subject, stop = ids.get_indexer(table.ids), table.expression(spec.surv.stop)
    stop_name = label(spec.surv.stop)
    if spec.surv.start is None:
        start, start_name = np.zeros_like(stop), stop_name
        remedy = "Surv(stop, event) takes one row a subject. Write Surv(start, stop, event)."
        table.refuse(table.ids.duplicated(keep=False), spec.id, "is repeated", remedy)
    else:
        start, start_name = table.expression(spec.surv.start), label(spec.surv.start)
    tolerance = ROUNDING * np.abs(stop)
    table.refuse(stop < start - tolerance, stop_name, "is before the start", "Correct those rows.")
    table.refuse(start < 0, start_name, "is negative", "Measure time from an earlier origin.")

    events = read_events(spec, table)
    at_risk = read_at_risk(spec, table, events)
    endings = np.sum([np.zeros(len(stop)), *(events[p.name] for p in spec.terminal)], axis=0)
    order = np.lexsort((endings, stop, start, subject))
    rows = Rows(subject, start, np.maximum(start, stop), events, at_risk, covariates).take(order)
    unsort = np.argsort(order)
    gap = np.where(rows.continues, rows.start - np.roll(rows.stop, 1), np.inf)
    table.refuse(
        (gap < -tolerance[order])[unsort],
        start_name,
        "overlaps the subject's previous row",
        "Each row must start at or after the last one's stop. Remove duplicated rows, and give "
        "times since the origin, not since the last event.",
    )
    for cause in spec.terminal:
        table.refuse(
            (rows.continues & np.roll(rows.events[cause.name], 1))[unsort],
            label(cause.surv.status),
            "marks a terminal event that is followed by more follow-up",
            "Mark it on the subject's last row only.",
        )
    start = np.where(np.abs(gap) <= tolerance[order], np.roll(rows.stop, 1), rows.start)
    return replace(rows, start=start, stop=np.maximum(start, rows.stop))


def has_ended(spec: Specification, cohort: Cohort) -> np.ndarray:
    """Mark the subjects whose follow-up ends in a terminal event."""
    return np.any([np.zeros(len(cohort)), *(cohort.count(p.name) for p in spec.terminal)], axis=0)


def _without_visits_after_death(spec: Specification, cohort: Cohort) -> Cohort:
    visits = cohort.visits
    end = np.where(has_ended(spec, cohort), cohort.exit * (1 + ROUNDING), np.inf)
    late = visits.time > end[visits.subject]
    if not late.any():
        return cohort
    seen_dead = len(np.unique(visits.subject[late]))
    if seen_dead > max(_FEW_SEEN_DEAD, has_ended(spec, cohort).sum() / 2):
        raise DataError(
            f"visits[{spec.time!r}] goes on after the terminal event for {seen_dead:,} subjects, "
            "most of those who had one. Both tables must use the same time unit and origin. If "
            "they already do, drop the visits after that event."
        )
    note = (
        f"{counted(int(late.sum()), 'visit')} after a terminal event left out "
        f"({spec.id} {listed(cohort.ids[np.unique(visits.subject[late])])})"
    )
    warn(f"visits[{spec.time!r}]: {note}. Check those times.", DataWarning)
    return replace(cohort, visits=visits.take(~late), notes=(*cohort.notes, note))
