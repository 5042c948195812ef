"""Write a simulated cohort as the tables that its model reads."""

from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort, Rows, Visits
from jointrec_bayes.errors import DataWarning, FormulaError, counted, warn
from jointrec_bayes.spec.calculus import Dual, evaluate, solve
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Constant, Node, variables, walk


def as_tables(spec: Specification, cohort: Cohort) -> tuple[pd.DataFrame | None, pd.DataFrame]:
    """Give `(visits, events)`, undoing any transformation on a formula's left-hand side."""
    rows, visits = cohort.rows, cohort.visits
    events: dict[str, Any] = {spec.id: cohort.ids[rows.subject]}
    for node, times in ((spec.surv.start, rows.start), (spec.surv.stop, rows.stop)):
        events |= {} if node is None else {variables(node)[0]: solve(node, times)}
    by_column: dict[str, list[tuple[Node, np.ndarray]]] = {}
    for process in spec.processes:
        status = process.surv.status
        by_column.setdefault(variables(status)[0], []).append((status, rows.events[process.name]))
    events |= {name: _status(name, conditions) for name, conditions in by_column.items()}
    events |= {part.at_risk: rows.at_risk[part.name] for part in spec.recurrent if part.at_risk}
    event_table = pd.DataFrame(events | _covariates(cohort, rows))
    if not (spec.markers or visits.covariates):
        return None, event_table
    measured: dict[str, Any] = {spec.id: cohort.ids[visits.subject], spec.time: visits.time}
    for marker in spec.markers:
        response, values = marker.parsed.response, visits.values[marker.name]
        with np.errstate(all="ignore"):
            raw = measured[variables(response)[0]] = solve(response, values)
        read_back = evaluate(response, lambda _, raw=raw: Dual(raw)).value  # type: ignore[misc]
        if impossible := int(np.sum(~np.isclose(read_back, values, equal_nan=True))):
            warn(
                f"{counted(impossible, 'simulated value')} of {marker.name} fell outside its "
                "possible range and could not be written exactly.",
                DataWarning,
            )
    return pd.DataFrame(measured | _covariates(cohort, visits)), event_table


def _covariates(cohort: Cohort, records: Rows | Visits) -> dict[str, Any]:
    coding = cohort.coding
    return {
        name: pd.Categorical(values, coding.levels[name]) if name in coding.text else values
        for name, values in records.covariates.items()
    }


def _status(column: str, conditions: list[tuple[Node, np.ndarray]]) -> np.ndarray:
    """Choose codes for one column, so that each process's condition is true on its events alone."""
    constants = [n.value for node, _ in conditions for n in walk(node) if isinstance(n, Constant)]
    if any(isinstance(constant, str) for constant in constants):
        codes = np.array([*constants, "censored", "event"], dtype=object)
    else:
        codes = np.array([0, 1, *(float(c) + step for step in (0, 1, -1) for c in constants)])
        codes = codes.astype(int) if np.all(codes % 1 == 0) else codes
    if all(variables(node) == [column] for node, _ in conditions):
        meanings = np.array([evaluate(node, lambda _: Dual(codes)).value for node, _ in conditions])
        wanted = np.array([flags for _, flags in conditions])
        matches = np.all(meanings[:, :, None] == wanted[:, None], axis=0)
        if matches.any(axis=0).all():
            return codes[matches.argmax(axis=0)]
    raise FormulaError(
        f"{conditions[0][0]} cannot be turned back into one column of a table. Give each event "
        "part a 0/1 column, or its own code in a shared column."
    )
