"""Refuse covariates that tell how a row of `events` ends."""

import numpy as np

from jointrec_bayes.data.cohort import Rows
from jointrec_bayes.errors import DataError
from jointrec_bayes.spec.parts import Marker, Process
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Name, Node, Operation, children, variables

_ENOUGH_STOPS = 10


def refuse_outcomes_as_covariates(spec: Specification, rows: Rows) -> None:
    """Refuse a stop, a row's length or an exit in any unit, or a status, if it moves a rate."""
    starts = variables(spec.surv.start) if spec.surv.start else []
    stops = [name for name in _moving(spec.surv.stop) if name not in starts]
    statuses = [variables(process.surv.status) for process in spec.outcomes]
    read: list[tuple[Marker | Process, list[str]]] = [
        (p, spec.covariates(p)) for p in spec.processes
    ]
    read += [(marker, spec.unwrapped_covariates(marker)) for marker in spec.markers]
    is_last = ~np.roll(rows.continues, -1)
    own_last = np.flatnonzero(is_last)[np.cumsum(~rows.continues) - 1]
    endings = [rows.events[cause.name][own_last] for cause in spec.terminal]
    # With no terminal event, the end of follow-up is no outcome.
    tells = [rows.stop, rows.stop - rows.start, *[rows.stop[own_last]] * bool(np.any(endings))]
    for part, names in read:
        for name in names:
            if [name] == stops or any(_repeats(rows, name, times) for times in tells):
                raise DataError(
                    f"{part.name} uses events[{name!r}] as a covariate, but that tells when the "
                    "row or follow-up ends, so the outcome would predict itself. For an effect "
                    f"that changes with time, write the running time, {Name(spec.time)}, in its "
                    "place."
                )
            if [name] in statuses or any(_marks(rows, name, each) for each in endings):
                raise DataError(
                    f"{part.name} uses events[{name!r}] as a covariate, but that is how the row "
                    "or follow-up ends, so the outcome would predict itself. Use only what is "
                    "known when a row starts, such as prior_events()."
                )


def _moving(node: Node) -> list[str]:
    """List the columns of a time, less any origin that is subtracted or unit that divides it."""
    if isinstance(node, Name):
        return [node.name]
    is_relative = isinstance(node, Operation) and node.operator in ("-", "/")
    return [
        name for child in children(node)[: 1 if is_relative else None] for name in _moving(child)
    ]


def _repeats(rows: Rows, name: str, times: np.ndarray) -> bool:
    values = rows.covariates.get(name)
    if values is None or values.dtype == object:
        return False
    # On a regular grid the start settles the stop, so a period's number gives nothing away.
    surprises = len(np.unique(rows.start + 1j * rows.stop)) - len(np.unique(rows.start))
    if surprises < _ENOUGH_STOPS:
        return False
    unit = values.max() / times.max()
    return bool(unit > 0 and np.allclose(values, unit * times, rtol=0, atol=values.std() / 100))


def _marks(rows: Rows, name: str, ending: np.ndarray) -> bool:
    """Tell whether a column has one value for those who end so, and another for everyone else."""
    values, firsts = rows.covariates.get(name), ending[~rows.continues]
    if values is None or min(firsts.sum(), (~firsts).sum()) < _ENOUGH_STOPS:
        return False
    return np.array_equal(values == values[ending][0], ending)
