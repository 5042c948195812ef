"""Put the dates and numbers of several tables on one axis: time since each subject's origin."""

from dataclasses import dataclass

import numpy as np

from jointrec_bayes.data.reading import ROUNDING
from jointrec_bayes.errors import DataError, require_choice
from jointrec_bayes.exports.dates import DAYS, MICROSECONDS_A_DAY, Times
from jointrec_bayes.exports.repairs import Repairs
from jointrec_bayes.exports.units import (
    check_beside_dates,
    check_beside_numbers,
    check_numeric_origin,
)

_YEAR_2099 = np.datetime64("2099-01-01", "us").astype(float)


@dataclass(frozen=True)
class Clock:
    """Time since the origin, in `unit`, which the user may not have `stated`."""

    origin: Times | None
    unit: str
    stated: bool
    whole_days: bool
    has_numbers: bool

    @classmethod
    def of(
        cls, origin: Times | None, columns: list[Times], unit: str | None, repairs: Repairs
    ) -> "Clock":
        """Check that the columns can be compared with the origin and with each other."""
        stated, unit = unit is not None, "years" if unit is None else unit
        require_choice("unit", unit, DAYS)
        numbers = [each for each in columns if each.kind == "numbers"]
        dated = [each for each in (origin, *columns) if each and each.is_dated]
        if origin:
            origin.refuse(np.isnan(origin.values), "is missing", "Every subject needs an origin.")
            if not origin.is_dated:
                check_numeric_origin(origin, numbers, unit)
        for column in dated:
            if not (origin and origin.is_dated):
                raise DataError(
                    f"{column} holds dates, so origin= must name a column of subjects that holds "
                    "the date of each subject's time 0."
                )
            if column.kind != origin.kind:
                raise DataError(
                    f"{column} holds {column.kind} and {origin} holds {origin.kind}. Give both a "
                    "time zone with .dt.tz_localize(zone), or neither with .dt.tz_localize(None)."
                )
        # Against a bare date of death, an admission at noon on that day would come after death.
        whole_days = not all(column.has_time_of_day.any() for column in dated)
        for column in dated if whole_days else ():
            repair = f"times of day in {column} dropped, as other columns have none"
            repairs.note(repair, column.table.ids, column.has_time_of_day)
        return cls(origin, unit, stated, whole_days, bool(numbers))

    @property
    def is_dated(self) -> bool:
        """Tell whether the origin is a date."""
        return self.origin is not None and self.origin.is_dated

    @property
    def how_numbers_are_read(self) -> str:
        """The remedy for numbers that make no sense beside a dated origin."""
        return f"Its numbers are read as {self.unit} since the origin: give dates, or set unit=."

    def since_origin(self, column: Times, subject: np.ndarray) -> np.ndarray:
        """Convert a column. Beside a dated origin, numbers count from it already."""
        if self.origin is None or column.kind == "blanks":
            return column.values
        if not self.is_dated:
            check_beside_numbers(column, self.origin, subject)
            return column.values - self.origin.values[subject]
        if not column.is_dated:
            check_beside_dates(column, self.origin, subject, self.unit, self.stated)
            self.refuse_beyond_a_lifetime(column, column.values, subject)
            return column.values
        if self.whole_days:
            days = (
                column.local // MICROSECONDS_A_DAY
                - self.origin.local[subject] // MICROSECONDS_A_DAY
            )
        else:
            days = (column.values - self.origin.values[subject]) / MICROSECONDS_A_DAY
        return days / DAYS[self.unit]

    def refuse_beyond_a_lifetime(
        self, column: Times, times: np.ndarray, subject: np.ndarray
    ) -> None:
        """Catch placeholder dates, and numbers that are not what they were taken for."""
        if self.origin is None or not self.is_dated:
            return
        replace = "Replace placeholders such as 9999-12-31 with real dates."
        remedy = replace if column.is_dated else self.how_numbers_are_read
        days, origins = times * DAYS[self.unit], self.origin.values
        column.refuse(
            np.abs(days) > 110 * DAYS["years"], "is over 110 years from the origin", remedy
        )
        # Some databases hide identities by moving everyone's dates, origins too, past that year.
        if origins.max() < _YEAR_2099:
            future = origins[subject] + days * MICROSECONDS_A_DAY >= _YEAR_2099
            column.refuse(future, "falls in the year 2099 or later", remedy)


def exceeds(time: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Compare times, ignoring the rounding in a sum such as 3/7 + 6/7 weeks."""
    return time > other + ROUNDING * np.abs(other)


def snapped(time: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Replace each time by the other where they differ only by rounding."""
    return np.where(np.abs(time - other) <= ROUNDING * np.abs(other), other, time)
