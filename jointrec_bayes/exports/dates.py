"""Read a column of dates or numbers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from jointrec_bayes.data.table import Table
from jointrec_bayes.errors import listed

_LOCAL = r"\d{4}[-/]\d\d?[-/]\d\d?(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)?"
_ZONE = r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
_SWAPPABLE = r"\d\d?[-/. ]\d\d?[-/. ]\d\d.*"
MICROSECONDS_A_DAY = 86_400e6
DAYS = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}


@dataclass(frozen=True)
class Times:
    """A column's numbers, or its dates as microseconds since 1970. Blanks are NaN.

    `values` counts zoned times in UTC, and `local` as the clock on the wall showed them.
    """

    table: Table
    name: str
    kind: Literal["blanks", "numbers", "naive dates", "zoned dates"]
    values: np.ndarray
    local: np.ndarray

    def __str__(self) -> str:
        return f"{self.table.name}[{self.name!r}]"

    @property
    def is_dated(self) -> bool:
        """Tell whether the column holds dates."""
        return self.kind.endswith("dates")

    @property
    def has_time_of_day(self) -> np.ndarray:
        """Mark the dates that are not at midnight."""
        return self.local % MICROSECONDS_A_DAY > 0

    def refuse(self, rows: np.ndarray, fault: str, remedy: str) -> None:
        """Raise if any row has the fault."""
        self.table.refuse(rows, self.name, fault, remedy)


def read_times(table: Table, name: str) -> Times:
    """Read numbers, dates of any type, or text that begins with the year."""
    if table.is_numeric(name):
        values = table.numbers(name, allow_missing=True)
        return Times(table, name, "blanks" if np.isnan(values).all() else "numbers", values, values)
    codes, found = pd.factorize(table.column(name))
    if isinstance(found, pd.DatetimeIndex):
        zoned, instants, local = found.tz is not None, found, found.tz_localize(None)
    else:
        zoned, instants, local = _parse(table, name, codes, found.astype(str).str.strip())
    values, wall = (np.append(_microseconds(each), np.nan)[codes] for each in (instants, local))
    if np.isnan(values).all():
        return Times(table, name, "blanks", values, wall)
    table.refuse(
        (values > 0) & (values < 10e6),
        name,
        "is in the first seconds of 1970, where pd.to_datetime puts plain numbers,",
        'Convert day numbers with pd.to_datetime(column, unit="D", origin=...).',
    )
    return Times(table, name, "zoned dates" if zoned else "naive dates", values, wall)


def _parse(
    table: Table, name: str, codes: np.ndarray, texts: pd.Index
) -> tuple[bool, pd.DatetimeIndex, pd.DatetimeIndex]:
    """Read the distinct texts of a column; `codes` says which one each row holds."""

    def refuse(wrong: np.ndarray, fault: str, remedy: str) -> None:
        if wrong.any():
            rows = np.append(wrong, False)[codes]
            table.fail(rows, name, f"{fault} ({listed(texts[wrong])})", remedy)

    refuse(
        texts.str.fullmatch(_SWAPPABLE),
        "holds text dates whose day and month could be swapped",
        'Give real dates, stating the order: pd.to_datetime(column, format="%d/%m/%Y").',
    )
    zoned, naive = texts.str.fullmatch(_LOCAL + _ZONE), texts.str.fullmatch(_LOCAL)
    readable = texts.where(zoned | naive).str.replace(r" ?UTC$", "Z", regex=True)
    instants = pd.to_datetime(readable, format="ISO8601", utc=True, errors="coerce")
    unread = instants.isna() & (texts != "")
    # One stray word turns a column of numbers into text, and it is the word that needs naming.
    words = unread & pd.to_numeric(texts, errors="coerce").isna()
    refuse(
        words if words.any() else unread,
        "holds values that are neither numbers nor year-month-day dates",
        "Give real dates, with pd.to_datetime(column, format=...), or numbers, with "
        "pd.to_numeric. Leave unknown ones blank.",
    )
    if not zoned.any():
        return False, instants, instants
    refuse(naive, "mixes zoned times with naive ones", "Give all of them a time zone, or none.")
    local = pd.to_datetime(readable.str.extract(f"^({_LOCAL})", expand=False), format="ISO8601")
    return True, instants, local


def _microseconds(dates: pd.DatetimeIndex) -> np.ndarray:
    return np.where(dates.isna(), np.nan, dates.as_unit("us").asi8)
