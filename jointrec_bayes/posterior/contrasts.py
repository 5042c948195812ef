"""The ratio of two conditional intensities that differ in stated ways."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.columns import Column, Frame
from jointrec_bayes.design.layout import spelling
from jointrec_bayes.errors import DataError, FormulaError, listed
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.calculus import evaluate
from jointrec_bayes.spec.factors import (
    Factor,
    Link,
    Plain,
    PriorEvents,
    columns_read,
    level_label,
)
from jointrec_bayes.spec.syntax import Name, variables

HISTORY = "prior_events"


@dataclass(frozen=True)
class Change:
    """A variable's value in two states. If `relative`, only their difference was stated."""

    before: Any
    after: Any
    relative: bool = False


def inputs_of(factor: Factor) -> list[str]:
    """Name what a factor depends on, as a contrast names it."""
    if isinstance(factor, Link):
        return [factor.label]
    return [HISTORY] if isinstance(factor, PriorEvents) else columns_read(factor)


def column_inputs(column: Column) -> list[str]:
    """Name what a column depends on, once for each factor that reads it."""
    return [name for piece in column.pieces for name in inputs_of(piece.factor)]


def links_of(process: ProcessDesign) -> dict[str, Link]:
    """Find a process's links by their labels."""
    return {column.link.label: column.link for column in process.columns if column.link}


def process_inputs(process: ProcessDesign) -> list[str]:
    """Name every variable of an event formula."""
    names = [name for column in process.columns for name in column_inputs(column)]
    return list(dict.fromkeys([*names, *variables(*process.part.parsed.offsets)]))


def read_changes(
    posterior: Posterior, process: ProcessDesign, changes: Mapping[str, Any], at: Mapping[str, Any]
) -> dict[str, Change]:
    """Match the user's names to the formula's variables, and check the values."""
    if not (isinstance(changes, Mapping) and changes and isinstance(at, Mapping)):
        raise FormulaError('A contrast is a dict, such as {"value(y)": 10, "arm": ("A", "B")}.')
    names = process_inputs(process)
    known = {spelling(name): name for name in (*names, process.part.strata) if name}
    known |= {
        spelling(f.label): HISTORY
        for f in process.part.parsed.factors
        if isinstance(f, PriorEvents)
    }
    coding, found = posterior.blueprint.learnt.coding, {}
    for written, given in (*changes.items(), *((name, (v, v)) for name, v in at.items())):
        name = known.get(spelling(str(written)))
        if name is None or name in found:
            raise FormulaError(
                f"{written!r} is repeated, or is not in the formula of {process.part.name}, "
                f"which has {listed(names, 50)}."
            )
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        values: list[Any] = list(given) if is_pair else [0.0, given]
        if name in coding.levels:
            labels = [level_label(value) for value in values]
            if not is_pair or not {*labels} <= {*coding.levels[name]}:
                raise DataError(
                    f"{name!r} takes a pair (from, to) of its levels, "
                    f"{listed(coding.levels[name], 20)}, not {given!r}."
                )
            values = labels if name in coding.text else [float(each) for each in labels]
        elif not all(isinstance(value, Real) and np.isfinite(float(value)) for value in values):
            raise DataError(
                f"{name!r} takes a number or a pair (from, to) of numbers, not {given!r}."
            )
        if name == HISTORY:
            _check_history(process, values, is_pair)
        found[name] = Change(values[0], values[1], relative=not is_pair)
    time = found.get(posterior.blueprint.spec.time)
    if time and time.before != time.after:
        raise FormulaError("A rate ratio compares two states at one time. State the time with at=.")
    return found


def _check_history(process: ProcessDesign, counts: list[float], is_pair: bool) -> None:
    cap = process.part.parsed.history_cap
    if is_pair and min(counts) < 0:
        raise DataError(f"{HISTORY} is a count, so it cannot be {min(counts)}.")
    if not is_pair and abs(counts[1]) > cap:
        raise FormulaError(
            f"{HISTORY} is capped at {cap}, so it cannot change by {counts[1]}. "
            "Give a pair (from, to)."
        )


def log_ratio(
    posterior: Posterior, process: ProcessDesign, changes: dict[str, Change]
) -> np.ndarray:
    """Give the log of the ratio, after over before, at each parameter draw."""
    blueprint, name = posterior.blueprint, process.part.name
    moved = {key for key, change in changes.items() if change.before != change.after}
    if process.part.strata in moved:
        raise FormulaError(
            f"Each level of {process.part.strata!r} has its own baseline: see baseline()."
        )

    def states(variable: str) -> np.ndarray:
        pair = changes.get(variable, Change(0.0, 0.0))
        return np.array(
            [pair.before, pair.after], dtype=object if isinstance(pair.after, str) else float
        )

    time = blueprint.spec.time
    frame = Frame(time, states(time)[None], states, blueprint.learnt.bases[name], states(HISTORY))
    total = np.zeros(len(posterior.flat))
    for column, position in zip(process.columns, process.coefficients, strict=True):
        needs = column_inputs(column)
        if moved & {*needs}:
            _require_known(
                column.label,
                needs,
                changes,
                _linear_in(column) if len(moved & {*needs}) == 1 else [],
            )
            values = frame.values([column])[0, 0]
            if link := column.link:
                feature = (states(link.label) - link.ref) / link.per
                values = values * (
                    frame.bases[link.bend.label](feature)[column.bend] if link.bend else feature
                )
            total += (values[1] - values[0]) * posterior.flat[:, position]
    for offset in process.part.parsed.offsets:
        if moved & {*variables(offset)}:
            _require_known(str(offset), variables(offset), changes, [])
            total += np.diff(np.ravel(evaluate(offset, frame.lookup).value))
    if not np.isfinite(total).all():
        raise DataError(f"The terms of {name} are not finite at the values of this contrast.")
    return total


def _linear_in(column: Column) -> list[str]:
    """Name the variables in which a column is linear, so that an increment is enough."""
    needs = column_inputs(column)
    return [
        inputs_of(factor)[0]
        for factor in (piece.factor for piece in column.pieces)
        if (
            isinstance(factor, Link | PriorEvents)
            or (isinstance(factor, Plain) and isinstance(factor.expression, Name))
        )
        and not (isinstance(factor, Link) and factor.bend)
        and needs.count(inputs_of(factor)[0]) == 1
    ]


def _require_known(
    term: str, needs: list[str], changes: dict[str, Change], linear: list[str]
) -> None:
    for name in needs:
        if name not in changes:
            raise FormulaError(
                f"Because of the term {term}, this ratio depends on {name}. "
                f"State it with at={{{name!r}: ...}}."
            )
        if changes[name].relative and name not in linear:
            raise FormulaError(
                f"Because of the term {term}, this ratio depends on where {name} starts. "
                "Give a pair (from, to)."
            )
