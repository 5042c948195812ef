"""Read which rows end in each event and which are at risk, and refuse codes that are in doubt."""

import re

import numpy as np

from jointrec_bayes.data.cohort import Coding
from jointrec_bayes.data.labels import compared_values, fold
from jointrec_bayes.data.table import Table
from jointrec_bayes.errors import DataError, listed
from jointrec_bayes.spec.factors import level_label
from jointrec_bayes.spec.parts import Recurrent, VisitProcess
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Name, label

_NAMES_CENSORING = re.compile(
    r"cnsr|(?<!un)(?<!non)(?<!no[nt][_. ])censor|^(is_?)?(alive|survived)$"
)
_MEANS_NO_EVENT = re.compile(r".*censor.*|alive.*|not? .*|no?|none|0|")


def read_events(spec: Specification, table: Table) -> dict[str, np.ndarray]:
    """Mark the rows that end in each part's event. A visit process has none until rows are cut."""
    events = {p.name: np.zeros(len(table.frame), dtype=bool) for p in spec.visit_process}
    events |= {p.name: table.indicator(p.surv.status) for p in spec.outcomes}
    endings = np.sum([events[p.name] for p in spec.terminal], axis=0)
    for cause in spec.terminal:
        both = events[cause.name] & (endings > 1)
        fault = "marks a second terminal event"
        table.refuse(both, label(cause.surv.status), fault, "Competing causes exclude each other.")
    return events


def read_at_risk(
    spec: Specification, table: Table, events: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Mark the rows on which each part is at risk."""
    at_risk = {p.name: np.ones(len(table.frame), dtype=bool) for p in spec.processes}
    for process in (*spec.recurrent, *spec.visit_process):
        if name := _at_risk_column(process, table):
            ignore = f"If the column does not apply to {process.name}, give it at_risk=False."
            at_risk[process.name] = table.indicator(Name(name), f"Recode it. {ignore}")
            table.refuse(
                events[process.name] & ~at_risk[process.name],
                name,
                "is false though the row ends in an event",
                f"An event belongs to the at-risk row that it ends. {ignore}",
            )
    return at_risk


def _at_risk_column(process: Recurrent, table: Table) -> str | None:
    """A stay rules out the next event but not a visit, so only events take the default."""
    if process.at_risk is not None or isinstance(process, VisitProcess):
        return process.at_risk or None
    if "at_risk" in table:
        return "at_risk"
    for name in map(str, table.frame.columns):
        if re.sub(r"[\W_]", "", fold(name)) == "atrisk":
            raise DataError(
                f"{table.name} has a column {name!r}, but only one named 'at_risk' is used by "
                f"default. Rename it, or give {process.name} at_risk={name!r} or at_risk=False."
            )
    return None


def names_censoring(name: str) -> bool:
    """Tell whether a column's name says that it marks censoring, and so perhaps not the event."""
    return bool(_NAMES_CENSORING.search(fold(name)))


def refuse_censoring_flags(spec: Specification) -> None:
    """Refuse a column named for censoring as the event: studies code those both ways round."""
    for status in (process.surv.status for process in spec.outcomes):
        if isinstance(status, Name) and names_censoring(status.name):
            raise DataError(
                f"events[{status.name!r}] is named for censoring, but Surv() takes 1 as the event. "
                f"Write {status} == 0 if 0 marks the event, as in CDISC's CNSR, or {status} == 1 "
                "if 1 does."
            )


def status_codes(spec: Specification, table: Table) -> dict[str, list[str]]:
    """List the codes in each column that a status compares with a label or a number."""
    return {name: _codes(table, name) for name in _compared(spec)}


def refuse_absent_codes(spec: Specification, table: Table, coding: Coding, training: bool) -> None:
    """Refuse a code that never occurs, if one that does may be another spelling of it.

    A few subjects may rightly lack an event, so a code that is only absent is no fault.
    """
    for name, wanted in _compared(spec).items():
        if not training and name not in coding.statuses:
            continue
        found = _codes(table, name)
        known = [] if training else coding.statuses[name]
        others = [code for code in found if code not in (*wanted, *known)]
        # Some code must stand for no event, and neither numbers nor one subject can say which.
        is_only_censoring = len(others) == 1 and (
            not table.is_text(name) or table.ids.nunique() == 1
        )
        suspects = [code for code in others if not _MEANS_NO_EVENT.fullmatch(fold(code))]
        # Of several codes for one event some may be missing, if just one is left to mean no event.
        conditions = (compared_values(p.surv.status).get(name, []) for p in spec.outcomes)
        absent = [
            code
            for codes in ([*map(level_label, each)] for each in conditions)
            for code in codes
            if code and code not in found and (len(others) > 1 or not {*codes} & {*found})
        ]
        if absent and suspects and not (training and is_only_censoring):
            unseen = "" if training else ", which the fitted table did not"
            raise DataError(
                f"{table.name}[{name!r}] is never {absent[0]!r}, but it holds "
                f"{listed(suspects, 10)}{unseen}. Spell the formula and the table alike. If nobody "
                f"has {absent[0]!r}, leave it out, or make the column a Categorical that lists it."
            )


def _compared(spec: Specification) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for process in spec.outcomes:
        for name, values in compared_values(process.surv.status).items():
            found.setdefault(name, []).extend(map(level_label, values))
    return found


def _codes(table: Table, name: str) -> list[str]:
    column = table.column(name)
    if table.is_categorical(name):
        return [level_label(code) for code in column.cat.categories.tolist()]
    codes = column.dropna() if table.is_text(name) else column.dropna().astype(float)
    return sorted(level_label(code) for code in codes.unique().tolist())
