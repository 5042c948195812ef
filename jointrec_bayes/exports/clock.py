"""Put the dates and numbers of several tables on one axis: time since each subject's origin."""

from dataclasses import dataclass

import numpy as np

from jointrec_bayes.errors import DataError, require_choice
from jointrec_bayes.exports.dates import MICROSECONDS_A_DAY, Times
from jointrec_bayes.exports.repairs import Repairs

DAYS = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}


@dataclass(frozen=True)
class Clock:
    """Time since the origin, in `unit`."""

    origin: Times | None
    unit: str
    whole_days: bool

    @classmethod
    def of(cls, origin: Times | None, columns: list[Times], unit: str, repairs: Repairs) -> "Clock":
        """Check that the columns can be compared with the origin and with each other."""
        require_choice("unit", unit, DAYS)
        dated = [each for each in (origin, *columns) if each and each.is_dated]
        if origin:
            origin.refuse(np.isnan(origin.values), "is missing", "Every subject needs an origin.")
            if not origin.is_dated:
                _refuse_dates_as_numbers(origin, unit)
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
        return cls(origin, unit, whole_days)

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
        if self.origin is None or column.is_dated != self.is_dated:
            times = column.values
        elif not column.is_dated:
            times = column.values - self.origin.values[subject]
        elif self.whole_days:
            days = (
                column.local // MICROSECONDS_A_DAY
                - self.origin.local[subject] // MICROSECONDS_A_DAY
            )
            times = days / DAYS[self.unit]
        else:
            days = (column.values - self.origin.values[subject]) / MICROSECONDS_A_DAY
            times = days / DAYS[self.unit]
        if not column.is_dated:
            self.refuse_beyond_a_lifetime(column, times)
        return times

    def refuse_beyond_a_lifetime(self, column: Times, times: np.ndarray) -> None:
        """Catch placeholder dates, and numbers that are not what they were taken for."""
        if self.is_dated:
            remedy = (
                "Replace placeholders such as 9999-12-31 with real dates."
                if column.is_dated
                else self.how_numbers_are_read
            )
            absurd = np.abs(times) * DAYS[self.unit] > 110 * DAYS["years"]
            column.refuse(absurd, "is over 110 years from the origin", remedy)


def _refuse_dates_as_numbers(origin: Times, unit: str) -> None:
    origin.refuse(
        (origin.values >= 1900_01_01) & (origin.values <= 2100_12_31),
        "looks like dates written as numbers, such as 20240131,",
        'Give real dates: pd.to_datetime(column, format="%Y%m%d").',
    )
    origin.refuse(
        (origin.values >= 10_000) & (unit != "days"),
        f"looks like a spreadsheet's or R's day numbers, not {unit},",
        'Give real dates, or unit="days": numbers are never converted.',
    )
