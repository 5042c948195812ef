"""The value of an expression and its exact derivative in time, by the chain rule."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.syntax import Call, Constant, Name, Node, Operation, variables


class Dual(NamedTuple):
    """A quantity and its time derivative. A slope of None is zero at all times."""

    value: Any
    slope: Any = None

    def times(self, other: "Dual") -> "Dual":
        """Multiply, by the product rule."""
        slope = _sum(_scaled(self.slope, other.value), _scaled(other.slope, self.value))
        return Dual(self.value * other.value, slope)


class Function(NamedTuple):
    """A smooth function of one number. A wave has no inverse."""

    value: Callable[[Any], Any]
    derivative: Callable[[Any], Any]
    inverse: Callable[[Any], Any] | None = None


FUNCTIONS = {
    "log": Function(np.log, lambda x: 1 / x, np.exp),
    "log2": Function(np.log2, lambda x: 1 / (x * np.log(2)), np.exp2),
    "log10": Function(np.log10, lambda x: 1 / (x * np.log(10)), lambda y: 10**y),
    "log1p": Function(np.log1p, lambda x: 1 / (1 + x), np.expm1),
    "exp": Function(np.exp, np.exp, np.log),
    "sqrt": Function(np.sqrt, lambda x: 0.5 / np.sqrt(x), lambda y: np.maximum(y, 0) ** 2),
    "sin": Function(lambda x: _wave(np.sin, x), np.cos),
    "cos": Function(lambda x: _wave(np.cos, x), lambda x: -np.sin(x)),
}
CONDITIONS: dict[str, Callable[..., Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
    "%in%": np.isin,
}

type Lookup = Callable[[str], Dual]


@np.errstate(all="ignore")
def evaluate(node: Node, lookup: Lookup) -> Dual:
    """Evaluate an expression. Callers check the result for infinities, and name the rows."""
    match node:
        case Name(name):
            return lookup(name)
        case Constant(value):
            return Dual(value if isinstance(value, str) else np.float64(value))
        case Call("(" | "I" | "as.numeric" | "offset", (inner,)):
            return evaluate(inner, lookup)
        case Call("c" | "[", items):
            return Dual(np.array([evaluate(item, lookup).value for item in items], dtype=object))
        case Call("hinge", (argument, knot)):
            return _extreme(1.0, evaluate(Operation("-", (argument, knot)), lookup), Dual(0.0))
        case Call("abs", (argument,)):
            inside = evaluate(argument, lookup)
            return _extreme(1.0, inside, Dual(-1.0).times(inside))
        case Call("pmin" | "pmax" as name, items):
            choose = partial(_extreme, 1.0 if name == "pmax" else -1.0)
            return reduce(choose, (evaluate(item, lookup) for item in items))
        case Call("ifelse", (test, first, second)):
            yes, no = evaluate(first, lookup), evaluate(second, lookup)
            holds, held = (evaluate(test, f).value for f in (lookup, partial(_just_before, lookup)))
            return Dual(np.where(holds, yes.value, no.value), _either(held, yes.slope, no.slope))
        case Call(name, (argument,)):
            x, slope = evaluate(argument, lookup)
            function = FUNCTIONS[name]
            derivative = None if slope is None else slope * function.derivative(x)
            return Dual(function.value(x), derivative)
        case Operation(symbol, operands) if symbol in CONDITIONS:
            values = [evaluate(operand, lookup).value for operand in operands]
            return Dual(np.asarray(CONDITIONS[symbol](*values), dtype=float))
        case Operation(symbol, (operand,)):
            return Dual(-1.0 if symbol == "-" else 1.0).times(evaluate(operand, lookup))
        case Operation(symbol, (left, right)):
            return _arithmetic(symbol, evaluate(left, lookup), evaluate(right, lookup))
    raise FormulaError(f"{node} is not a number.")


def solve(node: Node, result: Any) -> Any:
    """Find the values of an expression's one column at which it equals `result`."""
    match node:
        case Name():
            return result
        case Call("(" | "I", (inner,)) | Operation("+", (inner,)):
            return solve(inner, result)
        case Operation("-", (inner,)):
            return solve(inner, -result)
        case Call(name, (argument,)) if name in FUNCTIONS and (undone := FUNCTIONS[name].inverse):
            return solve(argument, undone(result))
        case Operation(symbol, (left, right)) if symbol not in CONDITIONS:
            if not variables(right):
                c = evaluate(right, Dual).value
                if symbol in ("^", "**"):
                    # Only an odd power can be negative. For any other, the nearest value is 0.
                    size = np.abs(result) if c % 2 == 1 else np.maximum(result, 0)
                    return solve(left, np.copysign(size ** (1 / c), result if c % 2 == 1 else 1))
                inverse = {"+": "-", "-": "+", "*": "/", "/": "*"}[symbol]
                return solve(left, _arithmetic(inverse, Dual(result), Dual(c)).value)
            if not variables(left) and symbol in ("+", "*"):
                return solve(Operation(symbol, (right, left)), result)
            if not variables(left) and symbol in ("-", "/"):
                return solve(right, _arithmetic(symbol, evaluate(left, Dual), Dual(result)).value)
    raise FormulaError(
        f"{node} cannot be turned back into one column of a table. "
        "Compute it as a column of its own, and name that column in the formula."
    )


def _arithmetic(symbol: str, left: Dual, right: Dual) -> Dual:
    match symbol:
        case "+":
            return Dual(left.value + right.value, _sum(left.slope, right.slope))
        case "-":
            return Dual(left.value - right.value, _sum(left.slope, _scaled(right.slope, -1.0)))
        case "*":
            return left.times(right)
        case "/":
            ratio = left.value / right.value
            return Dual(
                ratio, _scaled(_sum(left.slope, _scaled(right.slope, -ratio)), 1 / right.value)
            )
    power = left.value**right.value
    through_base = _scaled(left.slope, right.value * left.value ** (right.value - 1))
    return Dual(power, _sum(through_base, _scaled(right.slope, power * np.log(left.value))))


def _wave(function: Callable[[Any], Any], x: Any) -> Any:
    """Make sin(2 * pi * time) 0 at yearly visits, or its rounding error would be fitted."""
    value = function(x)
    return np.where(np.abs(value) < 8 * np.spacing(np.abs(x)), 0.0, value)


def _extreme(sign: float, first: Dual, second: Dual) -> Dual:
    """Take the larger, or with a `sign` of -1 the smaller, and its slope from the left."""
    lead, gain = Dual(sign).times(_arithmetic("-", first, second))
    value = sign * np.maximum(sign * first.value, sign * second.value)
    led_just_before = gain is not None and (lead > 0) | ((lead == 0) & (gain < 0))
    return Dual(value, _either(led_just_before, first.slope, second.slope))


def _just_before(lookup: Lookup, name: str) -> Dual:
    value, slope = lookup(name)
    return Dual(value if slope is None else value - slope * 1e-12 * (1 + np.abs(value)))


def _either(test: Any, first: Any, second: Any) -> Any:
    if first is None and second is None:
        return None
    return np.where(test, *(0.0 if slope is None else slope for slope in (first, second)))


def _scaled(slope: Any, factor: Any) -> Any:
    return None if slope is None else slope * factor


def _sum(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    return first + second
