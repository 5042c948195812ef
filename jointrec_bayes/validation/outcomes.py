"""Name the outcomes in `events`, with no model for them, and find who is at risk when."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from jointrec_bayes.data.cohort import Cohort, Rows
from jointrec_bayes.errors import FormulaError, listed, require_choice
from jointrec_bayes.spec.parts import Recurrent, Terminal, require_text
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Name

type AtRisk = str | Literal[False] | None


def stated_outcomes(formula: str, id: str, at_risk: AtRisk) -> Specification:
    """Take the recurrent event from a formula's left-hand side."""
    require_text("formula", formula)
    return _bare([Recurrent(formula, at_risk=at_risk)], [], id)


def modelled_outcomes(
    specs: Sequence[Specification], part: str | None, at_risk: AtRisk
) -> Specification:
    """Take one recurrent event, and the terminal ones, from models that must agree on them.

    Unless `at_risk` is given, it is the column that any of the models reads.
    """
    if part is not None:
        require_choice("part", part, dict.fromkeys(p.name for s in specs for p in s.recurrent))
    recurrent = [each for spec in specs if (each := recurrent_part(spec, part))]
    terminal = [spec.terminal for spec in specs if spec.terminal]
    if at_risk is not None:
        recurrent = [replace(each, at_risk=at_risk) for each in recurrent]
    stated = {each.at_risk for each in recurrent}
    columns = {each for each in stated if each}
    for what, found in {
        "id": {spec.id for spec in specs},
        "recurrent event": {str(p.parsed.response) for p in recurrent},
        "at_risk column": columns,
        "terminal events": {
            ", ".join(sorted(str(p.parsed.response) for p in causes)) for causes in terminal
        },
    }.items():
        if len(found) > 1:
            raise FormulaError(
                f"The models differ in their {what}: {listed(sorted(found))}. Score them apart, "
                "or name the outcomes with formula=, terminal=, id= and at_risk=."
            )
    at_risk = next(iter(columns), False if stated == {False} else None)
    first = [replace(each, at_risk=at_risk) for each in recurrent[:1]]
    return _bare(first, terminal[0] if terminal else [], specs[0].id)


def recurrent_part(spec: Specification, part: str | None) -> Recurrent | None:
    """Find the named recurrent part, or by default the first."""
    return next((each for each in spec.recurrent if part in (None, each.name)), None)


def with_terminal(spec: Specification, terminal: str | None, events: object) -> Specification:
    """Set the terminal event to a column of `events` or a condition, if one is given."""
    require_text("terminal", terminal, optional=True)
    if terminal is None:
        return spec
    status = Name(terminal) if terminal in getattr(events, "columns", []) else terminal
    arguments = [str(each) for each in (spec.surv.start, spec.surv.stop, status) if each]
    return _bare(spec.recurrent, [Terminal(f"Surv({', '.join(arguments)}) ~ 1")], spec.id)


def _bare(recurrent: Sequence[Recurrent], terminal: Sequence[Terminal], id: str) -> Specification:
    events = tuple(Recurrent(f"{p.parsed.response} ~ 1", at_risk=p.at_risk) for p in recurrent)
    causes = tuple(
        Terminal(f"{p.parsed.response} ~ 1", name=f"cause {k}") for k, p in enumerate(terminal)
    )
    return Specification((), events, causes, id, "time", None, "as_observed", {})


def through_stays(cohort: Cohort, process: str) -> Cohort:
    """Count stays as observed time, in which no event happened.

    A stay is a gap, or a spell not at risk, that begins at an event or at entry. The rest of the
    time out of risk is unobserved.
    """
    rows = cohort.rows
    at_risk = rows.at_risk[process]
    previous = np.maximum.accumulate(np.r_[-1, np.where(at_risk, np.arange(len(rows)), -1)[:-1]])
    in_stay = (previous < cohort.first_row[rows.subject]) | rows.events[process][previous]
    start = np.where(in_stay & rows.continues, np.roll(rows.stop, 1), rows.start)
    observed = rows.at_risk | {process: at_risk | in_stay}
    return replace(cohort, rows=replace(rows, start=start, at_risk=observed))


def opens_span(rows: Rows) -> np.ndarray:
    """Mark the rows that do not carry on from the one before, without a break."""
    return ~rows.continues | (rows.start > np.roll(rows.stop, 1))
