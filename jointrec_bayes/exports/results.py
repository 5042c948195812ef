"""Build the `visits` table from dated laboratory results."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jointrec_bayes.data.table import AnyFrame, Table
from jointrec_bayes.errors import DataError, FormulaError, listed, listing_keywords
from jointrec_bayes.exports.clock import Clock
from jointrec_bayes.exports.dates import read_times
from jointrec_bayes.exports.repairs import Repairs
from jointrec_bayes.exports.subjects import other_columns, positions, read_subjects

_SIDES = {"<": "left", "≤": "left", ">": "right", "≥": "right"}


@listing_keywords
def measurements(
    labs: AnyFrame,
    subjects: AnyFrame,
    *,
    id: str = "id",
    date: str,
    values: str | Sequence[str],
    origin: str | None = None,
    unit: str | None = None,
) -> pd.DataFrame:
    """Turn dated results into visits, reading "<5" and ">100" as censored at that row's limit.

    Parameters
    ----------
    labs : DataFrame
        One row a sample. The columns that are not named below pass into the result.
    subjects : DataFrame
        One row a subject. Only the id and `origin` are read.
    id : str
        The column that identifies a subject in both tables.
    date : str
        The column of `labs` that holds the dates, or numbers in `unit`.
    values : str or list of str
        The columns of `labs` that hold results.
    origin : str, optional
        The column of `subjects` that is time 0. Dates need it.
    unit : {"years", "months", "weeks", "days"}, optional
        The unit of the result, by default years. Give `counting_process` the same origin and unit.

    Returns
    -------
    pandas.DataFrame
        The id, ``time``, and for each value its number and ``<value>_censored``, which is "left",
        "none" or "right". Model it with ``Marker("crp ~ ...", censored="crp_censored")``.

    Warns
    -----
    DataWarning
        Once, with every repair and its count. ``result.attrs["repairs"]`` holds the counts.
    """
    names = [values] if isinstance(values, str) else list(values)
    if not names or {id, date, "time"} & set(names):
        raise FormulaError(
            f"values={values!r} must name columns of results, other than the id, date and 'time'."
        )
    repairs, table = Repairs(id), Table.of("labs", labs, id)
    people = Table.of("subjects", subjects, id)
    needed = {name: people.column(name) for name in (id, origin) if name is not None}
    people = read_subjects(Table(people.name, pd.DataFrame(needed), id), repairs)
    subject, dates = positions(table, people), read_times(table, date)
    clock = Clock.of(None if origin is None else read_times(people, origin), [dates], unit, repairs)
    time = clock.since_origin(dates, subject)

    columns = {id: people.column(id).array.take(subject), "time": time}
    for name in names:
        columns[name], columns[f"{name}_censored"] = _read_results(table, name)
        if np.isnan(columns[name]).all():
            raise DataError(f"labs[{name!r}] holds no results. Check how the table was read.")
        censored = columns[f"{name}_censored"] != "none"
        repairs.note(f"results censored at their limit, in '{name}_censored'", table.ids, censored)
    measured = ~np.all([np.isnan(columns[name]) for name in names], axis=0)
    dates.refuse(measured & np.isnan(time), "is missing", "Fill in the dates, or drop those rows.")
    clock.refuse_beyond_a_lifetime(dates, time, subject)
    repairs.note("rows without a date or a result skipped", table.ids, np.isnan(time))
    result = pd.DataFrame(columns).join(other_columns(table, [date, *names], list(columns)[1:]))
    order = np.lexsort((time, subject))
    return repairs.report(
        "visits", result.take(order[~np.isnan(time[order])]).reset_index(drop=True)
    )


def _read_results(table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Give each result's number or limit, NaN where blank, and the side on which it is censored."""
    if not table.is_text(name):
        return table.numbers(name, allow_missing=True), np.full(len(table.frame), "none")
    codes, found = pd.factorize(table.column(name))
    # The blank at the end is what a missing cell's code, -1, picks.
    texts = pd.Series([*map(str, found), ""]).str.strip()
    digits = texts.str.replace(r"^(?:[<>]=?|[≤≥])\s*", "", regex=True).str.replace("\u2212", "-")
    numbers = pd.to_numeric(digits, errors="coerce").to_numpy(float)
    unreadable = ~np.isfinite(numbers) & (texts != "").to_numpy()
    table.refuse(
        unreadable[codes],
        name,
        f"holds text that is neither a number nor a limit ({listed(texts[unreadable])})",
        'Write results as 1234.5, "<5" or ">100", with a decimal point and no unit or thousands '
        "mark, and leave missing ones blank.",
    )
    return numbers[codes], texts.str[:1].map(_SIDES).fillna("none").to_numpy(str)[codes]
