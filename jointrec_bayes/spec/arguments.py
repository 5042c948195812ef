"""Read the arguments of a formula function: numbers, lists of them, and labels."""

import math

import numpy as np

from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.calculus import Dual, evaluate
from jointrec_bayes.spec.expressions import check_expression
from jointrec_bayes.spec.syntax import Call, Node, variables

_LONGEST_SEQUENCE = 1000


def bind(call: Call, signature: tuple[str, ...], required: int = 1) -> dict[str, Node]:
    """Match a call's arguments to their names."""
    usage = f"{call.function}({', '.join(signature)})"
    if len(call.arguments) > len(signature):
        raise FormulaError(f"{call} has too many arguments for {usage}.")
    bound = dict(zip(signature, call.arguments, strict=False))
    for spelling, value in call.keywords:
        keyword = spelling.replace("Boundary.knots", "boundary_knots")
        if keyword not in signature or keyword in bound:
            raise FormulaError(f"{call}: {spelling!r} is unknown or repeated. Write {usage}.")
        bound[keyword] = value
    if lacking := [keyword for keyword in signature[:required] if keyword not in bound]:
        raise FormulaError(f"{call} lacks its argument {lacking[0]}. Write {usage}.")
    return bound


def number(call: Call, keyword: str, node: Node, finite: bool = True) -> float:
    """Read one number, which may be written as arithmetic."""
    if not variables(node):
        check_expression(node)
        value = float(evaluate(node, Dual).value)
        if math.isfinite(value) or (math.isinf(value) and not finite):
            return value
    raise FormulaError(f"{call}: {keyword} must be a number, written out.")


def items(node: Node) -> tuple[Node, ...]:
    """List what `c(...)` or `[...]` holds. Anything else is one item."""
    return node.arguments if isinstance(node, Call) and node.function in ("c", "[") else (node,)


def numbers(call: Call, keyword: str, node: Node, finite: bool = True) -> list[float]:
    """Read a list of numbers, or `seq(from, to, by)`."""
    if not (isinstance(node, Call) and node.function == "seq"):
        return [number(call, keyword, item, finite) for item in items(node)]
    signature = ("from", "to", "by")
    stated = bind(node, signature, required=3)
    first, last, step = (number(node, key, stated[key]) for key in signature)
    if not (step > 0 and 0 <= last - first <= _LONGEST_SEQUENCE * step):
        raise FormulaError(f"{node} must rise, in at most {_LONGEST_SEQUENCE:,} steps.")
    # Three steps of 0.1 are meant to be 0.3.
    return np.arange(first, last + step * 1e-10, step).round(12).tolist()


def whole(call: Call, keyword: str, node: Node | None, default: int, most: int) -> int:
    """Read a whole number from 1 up."""
    value = float(default) if node is None else number(call, keyword, node)
    if not (value.is_integer() and 1 <= value <= most):
        raise FormulaError(f"{call}: {keyword} must be a whole number from 1 to {most}.")
    return int(value)
