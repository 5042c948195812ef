"""Refuse numbers that are probably not what they would be taken for: times in the stated unit."""

import re

import numpy as np

from jointrec_bayes.exports.dates import DAYS, MICROSECONDS_A_DAY, Times

# Day numbers pass this in 1987 in SAS and Stata, in 1997 in R, and in 1927 in spreadsheets.
DAY_NUMBER = 10_000
_JULIAN_DAYS = (2_400_000, 2_500_000)
_ENOUGH = 10
_NAMES_STUDY_DAYS = re.compile(r"[A-Z0-9_]*DY|(?i:.*(?:(?:st|en)dy|study[ _.]?day)|ady)")
_GIVE_DATES = (
    'Give real dates: pd.to_datetime(column, unit="D", origin=...), with "1960-01-01" for SAS and '
    'Stata, "1899-12-30" for Excel, or "1970-01-01" for R.'
)


def check_numeric_origin(origin: Times, columns: list[Times], unit: str) -> None:
    """Refuse dates written as numbers, unless their differences are in the unit."""
    values = origin.values
    origin.refuse(
        (values >= 1900_01_01) & (values <= 2100_12_31),
        "looks like dates written as numbers, such as 20240131,",
        'Give real dates: pd.to_datetime(column, format="%Y%m%d").',
    )
    origin.refuse(
        (values >= 10 * DAY_NUMBER) & ((values < _JULIAN_DAYS[0]) | (values > _JULIAN_DAYS[1])),
        "looks like seconds, or dates written as numbers such as 202401,",
        'Give real dates: pd.to_datetime(column, unit="s", origin=...), or with format=.',
    )
    for column in (origin, *columns) if unit != "days" and values.any() else ():
        column.refuse(
            column.values >= DAY_NUMBER if column is origin else _mostly(column, DAY_NUMBER),
            f"looks like a spreadsheet's, SAS's or R's day numbers, not {unit},",
            'Give real dates, or unit="days": numbers are never converted.',
        )


def check_beside_numbers(column: Times, origin: Times, subject: np.ndarray) -> None:
    """Refuse numbers that count from the origin already, where it would be subtracted again."""
    start, given = origin.values[subject], ~np.isnan(column.values)
    near_zero = (start > 0) & (column.values < start / 2)
    # A calendar's origin is a year or a day number. An age can be small, and needs more evidence.
    on_a_calendar = np.sum(near_zero & (start >= 1900)) > given.sum() / 2
    column.refuse(
        near_zero & (on_a_calendar or near_zero.sum() >= max(_ENOUGH, 0.9 * given.sum())),
        f"looks like time since the origin, as it is far below {origin},",
        "A numeric origin is subtracted, so add it to these numbers, or give real dates.",
    )


def check_beside_dates(
    column: Times, origin: Times, subject: np.ndarray, unit: str, stated: bool
) -> None:
    """Refuse numbers that may not be the time since a dated origin, in the unit."""
    values, given = column.values, ~np.isnan(column.values)
    origin_day = origin.values[subject] / MICROSECONDS_A_DAY
    column.refuse(
        _mostly(column, np.clip(origin_day, 10 * DAYS["years"], DAY_NUMBER)),
        f"looks like day numbers rather than {unit} since the dates in {origin},",
        _GIVE_DATES,
    )
    if not values[given].any():
        return
    remedy = "Numbers are never converted: state their unit with unit=, or give real dates."
    named = [each for each in DAYS if each.removesuffix("s") in str(column.name).lower()]
    if named and unit not in named:
        column.refuse(given, f"is named for {named[0]} but would be read as {unit}", remedy)
    if (values[given] % 1).any():
        return
    skips_zero = (values < 0).any() and np.sum(values == 1) >= _ENOUGH / 2
    if not (values == 0).any() and (skips_zero or _NAMES_STUDY_DAYS.fullmatch(str(column.name))):
        column.refuse(
            given,
            f"looks like study days, which call the origin day 1, beside the dates in {origin},",
            "Give real dates, or count from 0 in a column of another name: "
            'column - (column > 0), with unit="days".',
        )
    if not stated and not named:
        column.refuse(
            given, "holds whole numbers that may be days but would be read as years", remedy
        )


def check_reach(column: Times, times: np.ndarray, entry: np.ndarray, exit: np.ndarray) -> None:
    """Refuse times far outside their subjects' follow-up, or crowded into a sliver of it."""
    given = ~np.isnan(times)
    if given.sum() < _ENOUGH:
        return
    remedy = "Give every column in one unit, or as dates. If they are,"
    late, longest = times > exit, exit.max()
    # Follow-up that is cut off at one time, such as 30 days, rightly leaves much after it.
    is_cut_off = np.mean(exit == longest) > 0.25
    far = np.median(times[given]) > longest and not is_cut_off
    column.refuse(
        late & (far or late.sum() > 0.9 * given.sum()),
        "is after the end of follow-up so often that its unit may differ,",
        f"{remedy} leave out what follows the end.",
    )
    near_zero = (entry > 0) & (times < entry / 2)
    column.refuse(
        near_zero & (near_zero.sum() > 0.9 * given.sum()),
        "is so far before entry that it may count from entry,",
        "Give times since the origin, or dates. If they are, leave out what precedes entry.",
    )
    inside = (times >= entry) & ~late
    if len(np.unique(times[inside])) >= 1.5 * _ENOUGH:
        column.refuse(
            inside & (np.ptp(times[inside]) < np.quantile((exit - entry)[inside], 0.9) / 10),
            "spans under a tenth of follow-up, as codes or another unit would,",
            f"{remedy} end follow-up where these stopped being recorded.",
        )


def _mostly(column: Times, least: np.ndarray | float) -> np.ndarray:
    """Mark the numbers that reach a size, if most of them do."""
    large = column.values >= least
    return large & (large.sum() > np.sum(~np.isnan(column.values)) / 2)
