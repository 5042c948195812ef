"""Build the `events` table from a table of subjects and one of episodes."""

from numbers import Real

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import latest
from jointrec_bayes.data.table import AnyFrame, Table
from jointrec_bayes.errors import FormulaError, listing_keywords
from jointrec_bayes.exports.changes import Changes, read_changes
from jointrec_bayes.exports.clock import Clock
from jointrec_bayes.exports.dates import MICROSECONDS_A_DAY, read_times
from jointrec_bayes.exports.follow_up import read_exit, read_terminal
from jointrec_bayes.exports.repairs import Repairs
from jointrec_bayes.exports.stays import Spells, merge_stays, read_stays
from jointrec_bayes.exports.subjects import other_columns, positions, read_subjects

_WRITTEN = ["start", "stop", "event", "terminal", "at_risk"]


@listing_keywords
def counting_process(
    subjects: AnyFrame,
    episodes: AnyFrame,
    *,
    end: str,
    start: str,
    stop: str | None = None,
    origin: str | None = None,
    terminal: str | None = None,
    id: str = "id",
    unit: str = "years",
    washout: float = 0,
    covariates: AnyFrame | None = None,
    date: str = "date",
) -> pd.DataFrame:
    """Turn subjects and their episodes, in dates or numbers, into start-stop rows.

    An episode is an event if it starts while the subject is at risk, after time 0 and up to exit.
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
    terminal : str, optional
        A column of `subjects`: the time of the terminal event, blank for those without one, or
        0/1 for one at `end`.
    id : str
        The column that identifies a subject in every table.
    unit : {"years", "months", "weeks", "days"}
        The unit of the result. A year is 365.25 days and a month a twelfth of it. Numbers are taken
        to be in this unit already; beside a dated origin they count from it.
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
        it with ``Recurrent("Surv(start, stop, event) ~ ...", at_risk="at_risk")``.

    Warns
    -----
    DataWarning
        Once, with every repair and its count. ``result.attrs["repairs"]`` holds the counts.
    """
    if not (isinstance(washout, Real) and 0 <= float(washout) < np.inf):
        raise FormulaError(f"washout={washout!r} must be a number of {unit}, 0 or more.")
    repairs = Repairs(id)
    people = read_subjects(Table.of("subjects", subjects, id), repairs)
    stays = Table.of("episodes", episodes, id)
    ends, admitted = read_times(people, end), read_times(stays, start)
    origins = None if origin is None else read_times(people, origin)
    deaths = None if terminal is None else read_terminal(people, terminal)
    discharged = None if stop is None else read_times(stays, stop)
    dates = None if covariates is None else read_times(Table.of("covariates", covariates, id), date)
    columns = [each for each in (ends, deaths, admitted, discharged, dates) if each]
    clock = Clock.of(origins, columns, unit, repairs)
    carried = other_columns(people, [origin, end, terminal], _WRITTEN)

    exit, ended = read_exit(ends, deaths, clock, repairs)
    owner = positions(stays, people)
    if deaths and deaths.is_dated and admitted.is_dated and not clock.whole_days:
        days_later = (admitted.local - deaths.local[owner]) / MICROSECONDS_A_DAY
        admitted.refuse(
            ~deaths.has_time_of_day[owner] & (days_later > 0) & (days_later < 1),
            "is on the day of a death that has no time of day",
            "Give that death a time, or use bare dates for all deaths.",
        )
    repairs.note(
        f"follow-ups shorter than the washout of {washout:g} {unit}", people.ids, exit < washout
    )
    times = read_stays(admitted, discharged, owner, clock, exit)
    spells = merge_stays(owner, times, exit, float(washout), people.ids, repairs)
    changes = {}
    if dates:
        owner = positions(dates.table, people)
        time = clock.since_origin(dates, owner)
        for name in other_columns(dates.table, [date], _WRITTEN):
            changes[name] = read_changes(dates, name, owner, time, people, repairs)

    subject, rows = _rows(exit, ended, spells, list(changes.values()))
    rows.insert(0, id, people.column(id).array.take(subject))
    result = rows.join(carried.take(subject).reset_index(drop=True))
    for name, each in changes.items():
        result[name] = each.after(subject, rows["start"].to_numpy())
    return repairs.report("events", result)


def _rows(
    exit: np.ndarray, ended: np.ndarray, spells: Spells, changes: list[Changes]
) -> tuple[np.ndarray, pd.DataFrame]:
    """Cut each follow-up wherever a spell starts or ends, or a covariate changes."""
    cuts = [(spells.subject, spells.start), (spells.subject, spells.until)]
    cuts += [(each.subject, each.time) for each in changes]
    inner = [(who + 1j * time)[(time > 0) & (time < exit[who])] for who, time in cuts]
    # Each list is sorted already, and a stable sort merges such runs in linear time.
    keys = np.sort(np.concatenate([*inner, np.arange(len(exit)) + 1j * exit]), kind="stable")
    keys = keys[np.diff(keys, prepend=-1) != 0]
    subject, stop = keys.real.astype(int), keys.imag
    start = np.where(np.diff(subject, prepend=-1) == 0, np.roll(stop, 1), 0)
    running = latest(spells.subject, spells.start, subject, start, inclusive=True)
    newest = latest(spells.subject, spells.start, subject, stop, inclusive=True)
    return subject, pd.DataFrame(
        {
            "start": start,
            "stop": stop,
            "event": (newest != running).astype(int),
            "terminal": (ended[subject] & (stop == exit[subject])).astype(int),
            "at_risk": np.append(spells.until, 0)[running] <= start,
        }
    )
