"""Where an expression of the running time turns a corner or jumps."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.calculus import CONDITIONS, Dual, evaluate
from jointrec_bayes.spec.expressions import unbracketed
from jointrec_bayes.spec.syntax import Call, Constant, Node, Operation, children, variables, walk

_INEQUALITIES = ("<", "<=", ">", ">=")
_PIECEWISE_LINEAR = ("(", "I", "abs", "hinge", "pmin", "pmax", "ifelse")


class Corner(NamedTuple):
    """An expression that passes 0 at a corner or, if `periodic`, a whole number at each."""

    expression: Node
    periodic: bool = False

    def band(self, values: np.ndarray) -> np.ndarray:
        """Number the stretches between corners, given the expression's values."""
        return np.floor(np.nan_to_num(values, posinf=0, neginf=0)) if self.periodic else values > 0


def corners(node: Node, time: str, breaks: tuple[float, ...] = ()) -> list[Corner]:
    """List an expression's corners, and its passing of `breaks`.

    Inner ones come first, and each moves one way between those before it, so none is missed.
    A wave is cut at its crests and troughs, which also keeps it easy to integrate.
    """
    if time not in variables(node):
        return []
    found = [corner for child in children(node) for corner in corners(child, time)]
    passes = [Corner(_less(node, _number(each))) for each in breaks if math.isfinite(each)]
    for corner in (*_own_corners(node), *passes):
        if time in variables(corner.expression):
            _require_one_way(corner.expression, node, time)
            found += [*_turns(corner.expression, time), corner]
    return list(dict.fromkeys(found))


def refuse_steps(node: Node, time: str, needs_slope: bool) -> None:
    """Refuse a condition on the running time, unless it is the test of a suitable `ifelse`."""
    if time not in variables(node):
        return
    inner = children(node)
    match node:
        case Operation(symbol) if symbol in CONDITIONS:
            raise step_error(node, time, needs_slope)
        case Call("ifelse", (test, yes, no)) if time in variables(test):
            if not _is_interval(test, time):
                raise FormulaError(f"In {node}, compare {time} with <, <=, > or >=.")
            if needs_slope and not _meet(test, yes, no, time):
                raise step_error(node, time, needs_slope)
            inner = (yes, no)
    for each in inner:
        refuse_steps(each, time, needs_slope)


def step_error(term: object, time: str, needs_slope: bool) -> FormulaError:
    """Say how to write a change in time."""
    step = (
        "For a step in the measurements alone, put the term in reading(); for one in the marker "
        "itself, add a 0/1 column and put that in carried()."
        if needs_slope
        else f"For a step in the rate, write cut({time}, c(0, knot, Inf))."
    )
    return FormulaError(
        f"{term} makes a step in time, which has no derivative. Use hinge({time}, knot) for a "
        f"change of slope. {step}"
    )


def _own_corners(node: Node) -> list[Corner]:
    match node:
        case Call("abs", (inner,)):
            return [Corner(inner)]
        case Call("hinge" | "pmin" | "pmax", sides) | Operation("<" | "<=" | ">" | ">=", sides):
            return [Corner(_less(*pair)) for pair in itertools.combinations(sides, 2)]
        case Call("sin" | "cos" as wave, (inner,)):
            half_turns = Operation("/", (inner, _number(math.pi)))
            return [Corner(_less(half_turns, _number(0.5 * (wave == "sin"))), periodic=True)]
    return []


def _turns(node: Node, time: str) -> Iterator[Corner]:
    """Find where powers, such as (time - 2)^2, change direction."""
    for each in reversed(list(walk(node))):
        match each:
            case Operation("^" | "**", (base, _)) if time in variables(base):
                yield Corner(base)


def _require_one_way(node: Node, term: Node, time: str) -> None:
    if isinstance(node, Call) and node.function == "scale":
        raise FormulaError(f"In {term}, write out the centre and scale of {node} as arithmetic.")
    if not _is_linear(node, time):
        timed = [child for child in children(node) if time in variables(child)]
        # A hinge does not jump, so missing one costs only accuracy, which a fit checks.
        if len(timed) > 1 and not (isinstance(term, Call) and term.function == "hinge"):
            raise FormulaError(
                f"The times at which {term} turns cannot all be found. Write what it compares so "
                f"that it is linear in {time}, or holds {time} once."
            )
        for child in timed:
            _require_one_way(child, term, time)


def _is_linear(node: Node, time: str) -> bool:
    """Tell whether an expression is a straight line in time between its corners."""
    timed = [child for child in children(node) if time in variables(child)]
    match node:
        case _ if not timed:
            return True
        case Operation("*"):
            keeps_lines = len(timed) == 1
        case Operation("/", (_, divisor)):
            keeps_lines = divisor not in timed
        case Operation(symbol):
            keeps_lines = symbol in ("+", "-", *CONDITIONS)
        case _:
            keeps_lines = isinstance(node, Call) and node.function in _PIECEWISE_LINEAR
    return keeps_lines and all(_is_linear(child, time) for child in timed)


def _is_interval(test: Node, time: str) -> bool:
    match unbracketed(test):
        case Operation("&" | "|" | "!", operands):
            return all(_is_interval(each, time) for each in operands)
        case Operation(symbol) if symbol in _INEQUALITIES:
            return True
    return time not in variables(test)


def _meet(test: Node, yes: Node, no: Node, time: str) -> bool:
    """Tell whether two branches are equal where the test switches, at arbitrary covariates."""
    test = unbracketed(test)
    if not (isinstance(test, Operation) and test.operator in _INEQUALITIES):
        return False
    # Arbitrary numbers would never try the other side of a condition on a covariate.
    for each in (*walk(yes), *walk(no)):
        match each:
            case Operation(symbol) if symbol in CONDITIONS and time not in variables(each):
                return False
    gap, rng = _less(*test.operands), np.random.default_rng(0)
    values = {name: Dual(rng.uniform(1, 2, 8)) for name in variables(test, yes, no)}
    values[time] = Dual(values[time].value, 1.0)
    with np.errstate(all="ignore"):
        for _ in range(50):
            distance, slope = evaluate(gap, values.__getitem__)
            values[time] = Dual(values[time].value - distance / slope, 1.0)
    distance, first, second = (evaluate(e, values.__getitem__).value for e in (gap, yes, no))
    return np.allclose(distance, 0) and np.allclose(first, second, rtol=1e-9, atol=1e-9)


def _less(left: Node, right: Node) -> Node:
    return Operation("-", (left, right))


def _number(value: float) -> Constant:
    return Constant(value, str(value))
