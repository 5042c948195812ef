"""Write a simulated cohort as the tables that its model reads."""

from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort, Rows, Visits
from jointrec_bayes.errors import DataWarning, FormulaError, counted, warn
from jointrec_bayes.spec.calculus import Dual, evaluate, solve
from jointrec_bayes.spec.parts import Marker
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Constant, Name, Node, variables, walk


def as_tables(spec: Specification, cohort: Cohort) -> tuple[pd.DataFrame | None, pd.DataFrame]:
    """Give `(visits, events)`, undoing any transformation on a formula's left-hand side."""
    rows, visits = cohort.rows, cohort.visits
    events: dict[str, Any] = {spec.id: cohort.ids[rows.subject]}
    for node, times in ((spec.surv.start, rows.start), (spec.surv.stop, rows.stop)):
        events |= {} if node is None else {variables(node)[0]: solve(node, times)}
    by_column: dict[str, list[tuple[Node, np.ndarray]]] = {}
    for process in spec.outcomes:
        status = process.surv.status
        by_column.setdefault(variables(status)[0], []).append((status, rows.events[process.name]))
    events |= {name: _status(name, conditions) for name, conditions in by_column.items()}
    events |= {
        part.at_risk or "at_risk": rows.at_risk[part.name]
        for part in (*spec.recurrent, *spec.visit_process)
        if part.at_risk or not rows.at_risk[part.name].all()
    }
    event_table = pd.DataFrame(events | _covariates(cohort, rows))
    if not (spec.markers or visits.covariates):
        return None, event_table
    measured: dict[str, Any] = {spec.id: cohort.ids[visits.subject], spec.time: visits.time}
    for marker in spec.markers:
        measured |= _marker_columns(marker, cohort)
    return pd.DataFrame(measured | _covariates(cohort, visits)), event_table


@np.errstate(all="ignore")
def _marker_columns(marker: Marker, cohort: Cohort) -> dict[str, Any]:
    """Write one marker's raw values, and any columns that its detection limits name."""
    response, visits = marker.parsed.response, cohort.visits
    values, sides = visits.values[marker.name], visits.side(marker.name)
    if marker.family == "bernoulli" and marker.column in cohort.coding.text:
        codes = np.nan_to_num(values, nan=-1).astype(int)
        return {
            marker.column: pd.Categorical.from_codes(codes, cohort.coding.levels[marker.column])
        }
    if marker.family == "bernoulli" and not isinstance(response, Name):
        written = pd.Series(_status(marker.column, [(response, values == 1)]))
        return {marker.column: written.where(~np.isnan(values))}
    raw = solve(response, values)
    read_back, slope = evaluate(response, lambda _: Dual(raw, 1.0))
    if impossible := int(np.sum(~np.isclose(read_back, values, equal_nan=True))):
        warn(
            f"{counted(impossible, 'simulated value')} of {marker.name} fell outside its "
            "possible range and could not be written exactly.",
            DataWarning,
        )
    columns: dict[str, Any] = {}
    order = -1 if np.any(slope < 0) else 1
    if marker.censored:
        columns[marker.censored] = np.array(["none", "left", "right"])[order * sides]
    bounds = (visits.lower.get(marker.name), visits.upper.get(marker.name))[::order]
    for limit, bound, side in zip(
        (marker.lower_limit, marker.upper_limit), bounds, (order, -order), strict=True
    ):
        if isinstance(limit, str) and bound is not None:
            columns[limit] = np.where(np.isfinite(bound), solve(response, bound), np.nan)
        elif limit is not None:
            # Undoing the transformation may miss the limit in the last digit.
            raw = np.where(sides == side, limit, raw)
    return {marker.column: raw} | columns


def _covariates(cohort: Cohort, records: Rows | Visits) -> dict[str, Any]:
    coding, written = cohort.coding, dict[str, Any](records.covariates)
    for name, values in records.covariates.items():
        if name in coding.text:
            written[name] = pd.Categorical(values, coding.levels[name])
        elif name in coding.logical:
            written[name] = values.astype(bool)
    return written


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
