"""Refuse covariates that tell how a row of `events` ends."""

import numpy as np

from jointrec_bayes.data.cohort import Rows
from jointrec_bayes.errors import DataError
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Name, Node, Operation, children, variables

_ENOUGH_STOPS = 10


def refuse_outcomes_as_covariates(spec: Specification, rows: Rows) -> None:
    """Refuse the stop column, a copy of it in any unit, or a status column, in an event formula."""
    starts = variables(spec.surv.start) if spec.surv.start else []
    stops = [name for name in _moving(spec.surv.stop) if name not in starts]
    statuses = [variables(process.surv.status) for process in spec.outcomes]
    for process in spec.processes:
        for name in spec.covariates(process):
            if [name] == stops or _repeats_the_stop(rows, name):
                raise DataError(
                    f"{process.name} uses events[{name!r}] as a covariate, but that is when the "
                    "row ends, so the outcome would predict itself. For an effect that changes "
                    f"with time, write the running time, {Name(spec.time)}, in its place."
                )
            if [name] in statuses:
                raise DataError(
                    f"{process.name} uses events[{name!r}] as a covariate, but that is how the row "
                    "ends, so the outcome would predict itself. Use only what is known when a row "
                    "starts, such as prior_events()."
                )


def _moving(node: Node) -> list[str]:
    """List the columns of a time, less any origin that is subtracted or unit that divides it."""
    if isinstance(node, Name):
        return [node.name]
    is_relative = isinstance(node, Operation) and node.operator in ("-", "/")
    return [
        name for child in children(node)[: 1 if is_relative else None] for name in _moving(child)
    ]


def _repeats_the_stop(rows: Rows, name: str) -> bool:
    values = rows.covariates.get(name)
    if values is None or values.dtype == object:
        return False
    # On a regular grid the start settles the stop, so a period's number gives nothing away.
    surprises = len(np.unique(rows.start + 1j * rows.stop)) - len(np.unique(rows.start))
    if surprises < _ENOUGH_STOPS:
        return False
    unit = values.max() / rows.stop.max()
    return bool(unit > 0 and np.allclose(values, unit * rows.stop, rtol=0, atol=values.std() / 100))
