"""The ratio of two conditional intensities that differ in stated ways."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Coding
from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.columns import Column, Frame
from jointrec_bayes.design.layout import spelling
from jointrec_bayes.errors import DataError, FormulaError, listed
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.factors import (
    Bands,
    Basis,
    Category,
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


def own_inputs(factor: Factor, time: str) -> list[str]:
    """Name what a factor depends on besides the time, or the time if that is all."""
    return [name for name in inputs_of(factor) if name != time] or [time]


def name_of(factor: Factor) -> str:
    """Name a factor as a whole."""
    return HISTORY if isinstance(factor, PriorEvents) else factor.label


def lone_factors(process: ProcessDesign, time: str) -> dict[str, Factor]:
    """Find the factors that can change by themselves, such as `log(age)` with no other `age`."""
    factors = _factors(process)
    readers = Counter(name for factor in factors for name in inputs_of(factor))
    readers.update(variables(*process.part.parsed.offsets))
    return {
        name_of(factor): factor
        for factor in factors
        if not (isinstance(factor, Basis) or (isinstance(factor, Link) and factor.bend))
        and all(readers[name] == 1 for name in own_inputs(factor, time))
    }


def levels_of(coding: Coding, process: ProcessDesign, name: str) -> list[Any]:
    """Give the values that a category takes in a contrast, reference first. A number has none."""
    labels, reference = coding.levels[name] if name in coding.text else [], None
    for factor in _factors(process):
        if isinstance(factor, Bands) and factor.label == name:
            return sorted(factor.levels, key=lambda level: level != factor.reference)
        if isinstance(factor, Category) and factor.label == name:
            labels, reference = coding.levels[name], factor.reference
    labels = sorted(labels, key=lambda label: label != reference)
    return labels if name in coding.text else [float(label) for label in labels]


def _factors(process: ProcessDesign) -> list[Factor]:
    return list(dict.fromkeys(p.factor for column in process.columns for p in column.pieces))


def column_inputs(column: Column, wholes: Collection[str] = ()) -> list[str]:
    """Name what a column depends on, once for each factor. Some factors count as `wholes`."""
    return [name for piece in _restated(column, wholes).pieces for name in inputs_of(piece.factor)]


def _restated(column: Column, wholes: Collection[str]) -> Column:
    return Column(tuple(replace(p, factor=_as_stated(p.factor, wholes)) for p in column.pieces))


def _as_stated(factor: Factor, wholes: Collection[str]) -> Factor:
    """Make a factor whose own value is stated read that, as if it were a column."""
    name = name_of(factor)
    return Plain(name, Name(name)) if name in wholes and inputs_of(factor) != [name] else factor


def links_of(process: ProcessDesign) -> dict[str, Link]:
    """Find a process's links by their labels."""
    return {column.link.label: column.link for column in process.columns if column.link}


def process_inputs(process: ProcessDesign, wholes: Collection[str] = ()) -> list[str]:
    """Name every variable of an event formula, in which some factors count as `wholes`."""
    names = [n for f in _factors(process) for n in inputs_of(_as_stated(f, wholes))]
    return list(dict.fromkeys([*names, *variables(*process.part.parsed.offsets)]))


def read_changes(
    posterior: Posterior, process: ProcessDesign, changes: Mapping[str, Any], at: Mapping[str, Any]
) -> dict[str, Change]:
    """Match the user's names to the formula's variables, and check the values."""
    if not (isinstance(changes, Mapping) and changes and isinstance(at, Mapping)):
        raise FormulaError('A contrast is a dict, such as {"value(y)": 10, "arm": ("A", "B")}.')
    names, time = process_inputs(process), posterior.blueprint.spec.time
    lone = lone_factors(process, time)
    known = {spelling(name): name for name in (*names, *lone, process.part.strata) if name}
    known |= {
        spelling(f.label): HISTORY
        for f in process.part.parsed.factors
        if isinstance(f, PriorEvents)
    }
    coding, found, taken = posterior.blueprint.learnt.coding, {}, set[str]()
    for written, given in (*changes.items(), *((name, (v, v)) for name, v in at.items())):
        name = known.get(spelling(str(written)), "")
        reads = own_inputs(lone[name], time) if name in lone else [name]
        if not name or taken & {*reads}:
            raise FormulaError(
                f"{written!r} is repeated, or is not in the formula of {process.part.name}, "
                f"which has {listed(names, 50)}."
            )
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        values: list[Any] = list(given) if is_pair else [0.0, given]
        is_banded = isinstance(lone.get(name), Bands)
        if levels := levels_of(coding, process, name) if is_banded else coding.levels.get(name):
            labels = [level_label(value) for value in values]
            if not is_pair or not {*labels} <= {*levels}:
                raise DataError(
                    f"{name!r} takes a pair (from, to) of its levels, "
                    f"{listed(levels, 20)}, not {given!r}."
                )
            values = (
                labels if is_banded or name in coding.text else [float(each) for each in labels]
            )
        elif not all(isinstance(value, Real) and np.isfinite(float(value)) for value in values):
            raise DataError(
                f"{name!r} takes a number or a pair (from, to) of numbers, not {given!r}."
            )
        if name == HISTORY:
            _check_history(process, values, is_pair)
        if values[0] != values[1] and reads == [time]:
            raise FormulaError(
                "A rate ratio compares two states at one time. State the time with at=."
            )
        if values[0] != values[1] and reads == [process.part.strata]:
            raise FormulaError(
                f"Each level of {process.part.strata!r} has its own baseline: see baseline()."
            )
        found[name] = Change(values[0], values[1], relative=not is_pair)
        taken.update(reads)
    _require_settled(process, found)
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


def log_ratios(
    posterior: Posterior, process: ProcessDesign, contrasts: list[dict[str, Change]]
) -> np.ndarray:
    """Give the log of each ratio, after over before, as (contrasts, parameter draws)."""
    blueprint, name = posterior.blueprint, process.part.name
    stated = {key: change for changes in contrasts for key, change in changes.items()}
    moved = [moving(changes) for changes in contrasts]

    def states(variable: str) -> np.ndarray:
        # A contrast leaves out only what it does not depend on, for which any value will do.
        spare = stated.get(variable, Change(0.0, 0.0))
        pairs = [changes.get(variable, spare) for changes in contrasts]
        kind = object if isinstance(spare.after, str) else float
        return np.array([(pair.before, pair.after) for pair in pairs], dtype=kind).ravel()

    @np.errstate(invalid="ignore")
    def rises(values: np.ndarray, needs: list[str]) -> np.ndarray:
        is_moved = [not each.isdisjoint(needs) for each in moved]
        return np.where(is_moved, values[1::2] - values[::2], 0)

    time, any_moved = blueprint.spec.time, set().union(*moved)
    frame = Frame(time, states(time)[None], states, blueprint.learnt.bases[name], states(HISTORY))
    design, offsets = np.zeros((len(contrasts), len(process.columns))), np.zeros(len(contrasts))
    for k, column in enumerate(_restated(each, stated) for each in process.columns):
        if any_moved & {*(needs := column_inputs(column))}:
            values = frame.values([column])[0, 0]
            if link := column.link:
                feature = (states(link.label) - link.ref) / link.per
                values = values * (
                    frame.bases[link.bend.label](feature)[column.bend] if link.bend else feature
                )
            design[:, k] = rises(values, needs)
    for offset in process.part.parsed.offsets:
        if any_moved & {*(needs := variables(offset))}:
            offsets += rises(np.ravel(frame.computed(offset).value), needs)
    if not (np.isfinite(design).all() and np.isfinite(offsets).all()):
        raise DataError(f"The terms of {name} are not finite at the values of this contrast.")
    return design @ posterior.flat[:, list(process.coefficients)].T + offsets[:, None]


def moving(changes: dict[str, Change]) -> set[str]:
    """Name the variables that differ between the two states."""
    return {name for name, change in changes.items() if change.before != change.after}


def _require_settled(process: ProcessDesign, changes: dict[str, Change]) -> None:
    """Refuse a contrast whose ratio depends on something that it does not state."""
    moved = moving(changes)
    for column in (_restated(each, changes) for each in process.columns):
        needs = column_inputs(column)
        if count := len(moved & {*needs}):
            _require_known(column.label, needs, changes, _linear_in(column) if count == 1 else [])
    for offset in process.part.parsed.offsets:
        if moved & {*variables(offset)}:
            _require_known(str(offset), variables(offset), changes, [])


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
