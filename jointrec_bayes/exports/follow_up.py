"""Find when and how each subject's follow-up ends."""

import numpy as np

from jointrec_bayes.data.table import Table
from jointrec_bayes.errors import listed
from jointrec_bayes.exports.clock import Clock
from jointrec_bayes.exports.dates import Times, read_times
from jointrec_bayes.exports.repairs import Repairs

_CORRECT = "Correct those values, or drop those subjects."


def read_terminal(people: Table, name: str) -> Times:
    """Read a column of times or an indicator, but not a status in words."""
    if people.is_text(name):
        words = people.column(name).astype("str")
        if not words.str.contains(r"\d").any():
            people.refuse(
                words.str.contains(r"\S").to_numpy(),
                name,
                f"holds labels ({listed(words.dropna().unique())})",
                f'Give dates, or True and False, such as subjects[{name!r}] == "dead".',
            )
    return read_times(people, name)


def read_exit(
    end: Times, terminal: Times | None, clock: Clock, repairs: Repairs
) -> tuple[np.ndarray, np.ndarray]:
    """Give the earlier of the terminal event and censoring, and whether it is the former."""
    everyone = np.arange(len(end.values))
    exit, ended = clock.since_origin(end, everyone), np.zeros(len(everyone), dtype=bool)
    end.refuse(exit < 0, "is before the origin", _CORRECT)
    if terminal and _is_indicator(terminal, end):
        ended = terminal.values == 1
    elif terminal:
        death = clock.since_origin(terminal, everyone)
        terminal.refuse(death < 0, "is before the origin", _CORRECT)
        late = death > exit
        repairs.note("terminal events after the end censored", end.table.ids, late)
        exit, ended = np.fmin(exit, death), ~np.isnan(death) & ~late
    end.refuse(np.isnan(exit), "is missing", "Give the last time at which each was followed.")
    clock.refuse_beyond_a_lifetime(end, exit)
    return exit, ended


def _is_indicator(terminal: Times, end: Times) -> bool:
    """Tell 0/1 from times of death, refusing other status codes, which would pass for times."""
    if terminal.kind != "numbers":
        return False
    values, blank = terminal.values, np.isnan(terminal.values)
    other = ~blank & (values != 0) & (values != 1)
    if not other.any():
        terminal.refuse(blank, "is missing", "An indicator needs 0 or 1 for every subject.")
        return True
    codes = np.unique(values[~blank])
    look_like_codes = np.isin(codes, [*range(10), 99]).all() and not blank.any()
    if end.is_dated or (look_like_codes and len(codes) < len(values)):
        terminal.refuse(
            other,
            f"is not 0 or 1 ({listed(f'{code:g}' for code in np.unique(values[other]))})",
            f"Give True for a terminal event at {end.name!r}, or its date, blank for the others.",
        )
    return False
