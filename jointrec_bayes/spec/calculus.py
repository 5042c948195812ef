"""The value of an expression and its exact derivative in time, by the chain rule."""

import operator
from collections.abc import Callable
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
    """A smooth function of one number."""

    value: Callable[[Any], Any]
    derivative: Callable[[Any], Any]
    inverse: Callable[[Any], Any]


FUNCTIONS = {
    "log": Function(np.log, lambda x: 1 / x, np.exp),
    "log2": Function(np.log2, lambda x: 1 / (x * np.log(2)), np.exp2),
    "log10": Function(np.log10, lambda x: 1 / (x * np.log(10)), lambda y: 10**y),
    "log1p": Function(np.log1p, lambda x: 1 / (1 + x), np.expm1),
    "exp": Function(np.exp, np.exp, np.log),
    "sqrt": Function(np.sqrt, lambda x: 0.5 / np.sqrt(x), lambda y: np.maximum(y, 0) ** 2),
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
        case Call("(" | "I" | "offset", (inner,)):
            return evaluate(inner, lookup)
        case Call("c" | "[", items):
            return Dual(np.array([evaluate(item, lookup).value for item in items], dtype=object))
        case Call("hinge", (argument, knot)):
            x, slope = evaluate(Operation("-", (argument, knot)), lookup)
            if slope is None:
                return Dual(np.maximum(x, 0))
            was_positive_just_before = (x > 0) | ((x == 0) & (slope < 0))
            return Dual(np.maximum(x, 0), np.where(was_positive_just_before, slope, 0.0))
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
        case Call(name, (argument,)) if name in FUNCTIONS:
            return solve(argument, FUNCTIONS[name].inverse(result))
        case Operation(symbol, (left, right)) if symbol not in CONDITIONS:
            if not variables(right):
                c = evaluate(right, Dual).value
                undo = {"+": ("-", c), "-": ("+", c), "*": ("/", c), "/": ("*", c)}
                inverse, operand = undo.get(symbol) or ("^", 1 / c)
                return solve(left, _arithmetic(inverse, Dual(result), Dual(operand)).value)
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


def _scaled(slope: Any, factor: Any) -> Any:
    return None if slope is None else slope * factor


def _sum(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    return first + second
