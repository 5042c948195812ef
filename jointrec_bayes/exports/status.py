"""Read how follow-up ended, and tell times of death from status codes."""

import re

import numpy as np

from jointrec_bayes.data.statuses import names_censoring
from jointrec_bayes.data.suspects import is_flag
from jointrec_bayes.data.table import Table
from jointrec_bayes.errors import DataError, listed
from jointrec_bayes.exports.clock import exceeds
from jointrec_bayes.exports.dates import Times, read_times
from jointrec_bayes.spec.syntax import Name, Node, parse


def parse_terminal(people: Table, terminal: str) -> Node:
    """Take a column's name, or a condition such as `status == 2`."""
    is_condition = terminal not in people and re.search("[=<>%]", str(terminal))
    return parse(terminal) if is_condition else Name(terminal)


def read_terminal(people: Table, node: Node, end: Times) -> Times | np.ndarray:
    """Give the times of the terminal events, or mark the subjects who have one at the end."""
    if not isinstance(node, Name):
        return people.indicator(node)
    found = _read_column(people, node, end)
    if not isinstance(found, Times) and names_censoring(str(node.name)):
        raise DataError(
            f"subjects[{node.name!r}] is named for censoring, which studies code both ways round. "
            f"Name the terminal event's code, as in terminal='{node} == 0' for CDISC's CNSR."
        )
    return found


def _read_column(people: Table, node: Name, end: Times) -> Times | np.ndarray:
    if people.is_text(node.name):
        words = people.column(node.name).astype("str").fillna("").str.strip()
        found = set(words.unique())
        if found <= {"Y", "N"} or ("" in found and is_flag(found)):
            return (~words.isin(["N", ""])).to_numpy(bool)
        if not words.str.contains(r"\d").any():
            people.refuse(
                (words != "").to_numpy(bool),
                node.name,
                f"holds labels ({listed(words.unique())})",
                f"Give dates, or name the terminal event's label: terminal='{node} == \"...\"'.",
            )
    times = read_times(people, node.name)
    if times.kind != "numbers":
        return times
    blank = np.isnan(times.values)
    codes = np.unique(times.values[~blank])
    if np.isin(codes, (0, 1)).all():
        times.refuse(blank, "is missing", "An indicator needs 0 or 1 for every subject.")
        return times.values == 1
    if end.is_dated or _could_be_codes(times.values, end.values):
        people.fail(
            ~blank,
            node.name,
            f"is not 0 or 1, nor clearly times ({listed(f'{code:g}' for code in codes)}),",
            f"If these are codes, name the terminal event's: terminal='{node} == ...'. If they are "
            f"times, leave them blank for survivors, and make {end.name!r} equal to them for the "
            "others.",
        )
    return times


def _could_be_codes(death: np.ndarray, end: np.ndarray) -> bool:
    """Tell whether numbers differ from the end of follow-up, and are not spread as times are."""
    given = ~np.isnan(death)
    if not (exceeds(death, end) | exceeds(end, death)).any():
        return False
    zero_is_alive = np.sum((death == 0) & (end > 0)) > np.sum(~given)
    # A placeholder for the survivors, such as 9999, is censored like any other late death.
    inside = death <= np.nanmax(end)
    codes, counts = np.unique(death[inside if inside.any() else given], return_counts=True)
    numbered = 2 <= len(codes) < 10 and codes[0] in (0, 1) and (np.diff(codes) == 1).all()
    chance_of_a_tie = np.sum((counts / counts.sum()) ** 2)
    repeated = 3 * len(codes) <= 2 * counts.sum() and chance_of_a_tie > 1 / 15
    # Causes of death such as ICD-9's 410.1 need not be whole, but there are then several.
    is_code_like = (codes % 1 == 0).all() or len(codes) > 2
    return bool(zero_is_alive or (is_code_like and (numbered or repeated)))
