"""Build the `events` table from a table of subjects and one of episodes."""

from numbers import Real

import numpy as np
import pandas as pd

from jointrec_bayes.data.table import AnyFrame, Table
from jointrec_bayes.errors import FormulaError, listing_keywords, require_choice
from jointrec_bayes.exports.changes import read_changes
from jointrec_bayes.exports.clock import Clock
from jointrec_bayes.exports.dates import MICROSECONDS_A_DAY, Times, read_times
from jointrec_bayes.exports.follow_up import read_follow_up
from jointrec_bayes.exports.repairs import Repairs
from jointrec_bayes.exports.rows import WRITTEN, cut_rows
from jointrec_bayes.exports.status import parse_terminal, read_terminal
from jointrec_bayes.exports.stays import count_each, merge_stays, read_stays, refuse_missing_stops
from jointrec_bayes.exports.subjects import other_columns, positions, read_subjects
from jointrec_bayes.spec.syntax import variables


@listing_keywords
def counting_process(
    subjects: AnyFrame,
    episodes: AnyFrame,
    *,
    end: str,
    start: str,
    stop: str | None = None,
    origin: str | None = None,
    entry: str | None = None,
    terminal: str | None = None,
    id: str = "id",
    unit: str | None = None,
    merge: bool = True,
    washout: float = 0,
    covariates: AnyFrame | None = None,
    date: str = "date",
) -> pd.DataFrame:
    """Turn subjects and their episodes, in dates or numbers, into start-stop rows.

    An episode is an event if it starts while the subject is at risk, after entry and up to exit.
    Any other is merged into the one before it, or left out. Time inside an episode, and the washout
    after it, stay in the table with ``at_risk`` false, so that a death in hospital is kept.

    Parameters
    ----------
    subjects : DataFrame
        One row a subject. The columns that are not named below pass into the result.
    episodes : DataFrame
        One row an episode, such as a stay in hospital.
    end : str
        The column of `subjects` at which follow-up ends. It may be blank beside a date of death.
    start, stop : str
        Columns of `episodes`. A blank stop means still inside. Without `stop`, episodes are points.
    origin : str, optional
        The column of `subjects` that is time 0. Dates need it.
    entry : str, optional
        The column of `subjects` at which follow-up begins, if later than the origin. An earlier
        episode is no event, but its stay and washout run on past entry.
    terminal : str, optional
        A column of `subjects`: the time of the terminal event, blank for those without one. For
        one at `end`: 0/1, "Y" or blank, or a condition such as ``"status == 2"``.
    id : str
        The column that identifies a subject in every table.
    unit : {"years", "months", "weeks", "days"}, optional
        The unit of the result, by default years. A year is 365.25 days and a month a twelfth of it.
        Numbers are taken to be in this unit already; beside a dated origin they count from it.
    merge : bool
        With False, every episode from entry to exit is an event, and the subject is always at
        risk. An event at entry, or at the time of another, gets a row of no length.
    washout : float
        The time after each episode in which no new one can begin, in `unit`.
    covariates : DataFrame, optional
        The id, `date` and covariates, whose values hold after that date. A column of the same name
        in `subjects` gives the value before a subject's first row.
    date : str
        The column of `covariates` that holds the dates.

    Returns
    -------
    pandas.DataFrame
        The id, ``start``, ``stop``, ``event``, ``terminal``, ``at_risk`` and the covariates. Model
        it with ``Recurrent("Surv(start, stop, event) ~ ...")``, which reads ``at_risk``.

    Warns
    -----
    DataWarning
        Once, with every repair and its count. ``result.attrs["repairs"]`` holds the counts.
    """
    require_choice("merge", merge, (True, False))
    repairs = Repairs(id)
    people = read_subjects(Table.of("subjects", subjects, id), repairs)
    records = Table.of("episodes", episodes, id)
    ends, admitted = read_times(people, end), read_times(records, start)
    origins = None if origin is None else read_times(people, origin)
    entered = None if entry is None else read_times(people, entry)
    status = None if terminal is None else parse_terminal(people, terminal)
    deaths = None if status is None else read_terminal(people, status, ends)
    discharged = None if stop is None else read_times(records, stop)
    dates = None if covariates is None else read_times(Table.of("covariates", covariates, id), date)
    columns = [entered, ends, deaths, admitted, discharged, dates]
    clock = Clock.of(origins, [each for each in columns if isinstance(each, Times)], unit, repairs)
    _check_washout(washout, merge, clock)
    used = [origin, entry, end, *(variables(status) if status else ())]
    carried = other_columns(people, used, WRITTEN)

    follow_up = read_follow_up(entered, ends, deaths, clock, repairs)
    owner = positions(records, people)
    if isinstance(deaths, Times) and deaths.is_dated and admitted.is_dated and not clock.whole_days:
        days_later = (admitted.local - deaths.local[owner]) / MICROSECONDS_A_DAY
        admitted.refuse(
            ~deaths.has_time_of_day[owner] & (days_later > 0) & (days_later < 1),
            "is on the day of a death that has no time of day",
            "Give that death a time, or use bare dates for all deaths.",
        )
    repairs.note(
        f"follow-ups shorter than the washout of {washout:g} {clock.unit}",
        people.ids,
        follow_up.exit - follow_up.entry < washout,
    )
    stays = read_stays(admitted, discharged, owner, clock, follow_up, repairs)
    if merge:
        if discharged:
            refuse_missing_stops(stays, discharged, len(people.frame))
        spells = merge_stays(stays, follow_up, float(washout), people.ids, repairs)
    else:
        spells = count_each(stays, follow_up, people.ids, repairs)
    changes = {}
    if dates:
        owner = positions(dates.table, people)
        time = clock.since_origin(dates, owner)
        for name in other_columns(dates.table, [date], WRITTEN):
            changes[name] = read_changes(dates, name, owner, time, people, follow_up.entry, repairs)

    subject, rows = cut_rows(follow_up, spells, changes)
    result = rows[WRITTEN].join(carried.take(subject).reset_index(drop=True))
    result.insert(0, id, people.column(id).array.take(subject))
    for name in changes:
        result[name] = rows[name]
    return repairs.report("events", result)


def _check_washout(washout: float, merge: bool, clock: Clock) -> None:
    if not (isinstance(washout, Real) and 0 <= float(washout) < np.inf):
        raise FormulaError(f"washout={washout!r} must be a number of {clock.unit}, 0 or more.")
    if washout and not merge:
        raise FormulaError("merge=False counts every episode, so it takes no washout.")
    if washout >= 1 and clock.is_dated and not clock.stated:
        raise FormulaError(f"washout={washout!r} would be read as years. State unit=.")
