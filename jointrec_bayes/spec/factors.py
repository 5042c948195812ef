"""The closed vocabulary: what each factor of a formula may be, and what its arguments mean."""

import math
from dataclasses import dataclass, replace

from jointrec_bayes.errors import FormulaError, listed
from jointrec_bayes.spec.calculus import CONDITIONS, FUNCTIONS, Dual, evaluate
from jointrec_bayes.spec.syntax import Call, Constant, Name, Node, Operation, label, variables, walk

MAX_BASIS_COLUMNS = 30
LINKS = ("value", "slope", "shared", "area", "average")
_BASES = ("poly", "bs", "ns")
_CATEGORIES = ("C", "factor", "as.factor")
_SIGNATURES = {
    "poly": ("x", "degree", "raw"),
    "bs": ("x", "df", "knots", "degree", "boundary_knots", "lower_bound", "upper_bound"),
    "ns": ("x", "df", "knots", "boundary_knots", "lower_bound", "upper_bound"),
    "value": ("marker", "ref", "per", "lag"),
    "area": ("marker", "window", "per"),
    "average": ("marker", "window", "ref", "per"),
    "slope": ("marker", "per"),
    "shared": ("marker", "effect"),
    "prior_events": ("cap",),
} | dict.fromkeys(_CATEGORIES, ("x", "ref"))
_R_HABITS = {
    "strata": 'Pass strata="column" to jr.Recurrent or jr.Terminal.',
    "relevel": 'Write C(x, ref="label").',
    "cluster": "Leave it out: a recurrent part's frailty ties a subject's events together.",
    "frailty": 'Leave it out, and pass frailty="lognormal" or "gamma" to jr.Recurrent.',
}


@dataclass(frozen=True)
class Plain:
    """A column or an arithmetic expression. A column of labels becomes a `Category`."""

    label: str
    expression: Node


@dataclass(frozen=True)
class Category:
    """A column whose values are labels."""

    label: str
    expression: Name
    reference: str | None = None


@dataclass(frozen=True)
class Basis:
    """`poly`, `bs` or `ns` of an expression. What is not stated is learnt from the data."""

    label: str
    expression: Node
    kind: str
    size: int
    degree: int
    knots: tuple[float, ...] | None
    boundary: tuple[float | None, float | None]
    raw: bool


@dataclass(frozen=True)
class Link:
    """A feature of a marker's latent trajectory, as a factor of an event formula.

    With a `bend` the factor is a natural spline of the feature, which `label` still names.
    """

    label: str
    kind: str
    marker: str
    ref: float = 0.0
    per: float = 1.0
    effect: str | None = None
    lag: float = 0.0
    window: float | None = None
    bend: Basis | None = None


@dataclass(frozen=True)
class PriorEvents:
    """The number of a process's earlier events, capped."""

    label: str
    cap: int


type Factor = Plain | Category | Basis | Link | PriorEvents


def read_factor(node: Node) -> Factor:
    """Check one factor against the vocabulary, and read its arguments."""
    if not (isinstance(node, Call) and node.function in _SIGNATURES):
        check_expression(node)
        if not variables(node):
            raise FormulaError(f"The term {node} names no column.")
        return Plain(label(node), node)
    arguments = _bind(node)
    if node.function in LINKS:
        return _read_link(node, arguments)
    if node.function in _BASES:
        if isinstance(inner := arguments["x"], Call) and inner.function in LINKS:
            return _read_bent_link(node, inner, arguments)
        return _read_basis(node, arguments)
    if node.function == "prior_events":
        cap = _whole(node, "cap", arguments.get("cap"), default=3, most=100)
        return PriorEvents(str(node), cap)
    column = arguments["x"]
    if not isinstance(column, Name):
        raise FormulaError(f"{node}: {node.function}() takes the name of one column.")
    reference = arguments.get("ref")
    return Category(column.name, column, None if reference is None else _level(node, reference))


def columns_read(factor: Factor) -> list[str]:
    """List the table columns that a factor reads, the time among them."""
    return [] if isinstance(factor, Link | PriorEvents) else variables(factor.expression)


def check_expression(node: Node) -> None:
    """Refuse anything but arithmetic, conditions and the known functions."""
    match node:
        case Name("."):
            raise FormulaError("'.' is not supported in a formula. Name each column.")
        case Name() | Constant(float()):
            return
        case Operation("==" | "!=", (Name(), Constant()) | (Constant(), Name())):
            return
        case Operation("%in%", (Name(), Call("c" | "[", items, ()))) if items and all(
            isinstance(item, Constant) for item in items
        ):
            return
        case Operation(symbol, inner) if symbol not in ("~", "||", ":", "%in%"):
            pass
        case Call("hinge", (_, _) as inner, ()):
            pass
        case Call(name, (_,) as inner, ()) if name in ("(", "I", *FUNCTIONS):
            pass
        case Call(name) if name in ("hinge", "I", *FUNCTIONS):
            usage = "hinge(x, knot)" if name == "hinge" else f"{name}(x)"
            raise FormulaError(f"{node} has the wrong arguments. Write {usage}.")
        case Call(name) if name in (*_SIGNATURES, "offset"):
            raise FormulaError(f"{node} must be a term of its own, not part of an expression.")
        case Call(name) if name not in ("c", "["):
            known = ["I", *FUNCTIONS, "hinge", "offset", *_SIGNATURES]
            advice = _R_HABITS.get(name, f"They are {listed(known, 50)}.")
            raise FormulaError(f"{name}() is not a formula function. {advice}")
        case _:
            raise FormulaError(f"{node} cannot be used as a number.")
    for each in inner:
        check_expression(each)


def refuse_steps(node: Node, time: str) -> None:
    """Refuse a condition on the running time, which has no derivative where it switches."""
    for each in walk(node):
        if isinstance(each, Operation) and each.operator in CONDITIONS and time in variables(each):
            raise FormulaError(
                f"{each} is a step in time, which has no derivative. Use hinge({time}, knot) for "
                "a change of slope, or split the rows there and add a 0/1 column."
            )


def level_label(value: object) -> str:
    """Spell a category's level, so that 1 and 1.0 are one level."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _bind(call: Call) -> dict[str, Node]:
    signature = _SIGNATURES[call.function]
    usage = f"{call.function}({', '.join(signature)})"
    if len(call.arguments) > len(signature):
        raise FormulaError(f"{call} has too many arguments for {usage}.")
    bound = dict(zip(signature, call.arguments, strict=False))
    for spelling, value in call.keywords:
        keyword = spelling.replace("Boundary.knots", "boundary_knots")
        if keyword not in signature or keyword in bound:
            raise FormulaError(f"{call}: {spelling!r} is unknown or repeated. Write {usage}.")
        bound[keyword] = value
    if signature[0] not in bound and call.function != "prior_events":
        raise FormulaError(f"{call} lacks its first argument. Write {usage}.")
    return bound


def _read_link(call: Call, arguments: dict[str, Node]) -> Link:
    marker = label(arguments.pop("marker"))
    if call.function == "shared":
        effect = arguments.get("effect")
        name = None if effect is None else _level(call, effect)
        name = "Intercept" if name in ("1", "(Intercept)") else name
        shown = f"shared({marker})" if name is None else f"shared({marker}, {name})"
        return Link(shown, "shared", marker, effect=name)
    numbers = {key: _number(call, key, value) for key, value in arguments.items()}
    if min(numbers.get("per", 1), numbers.get("window", 1)) <= 0 or numbers.get("lag", 0) < 0:
        raise FormulaError(f"{call}: per and window must be positive, and lag not negative.")
    timing = "".join(f", {key}={arguments[key]}" for key in ("lag", "window") if numbers.get(key))
    ref, per = numbers.get("ref", 0.0), numbers.get("per", 1.0)
    shown, lag, window = (
        f"{call.function}({marker}{timing})",
        numbers.get("lag", 0.0),
        numbers.get("window"),
    )
    return Link(shown, call.function, marker, ref, per, lag=lag, window=window)


def _read_bent_link(call: Call, inner: Call, arguments: dict[str, Node]) -> Link:
    link = _read_link(inner, _bind(inner))
    if call.function != "ns" or link.kind not in ("value", "average"):
        raise FormulaError(f"{call}: a nonlinear link is ns() of value() or average().")
    basis = _read_basis(call, arguments | {"x": Name(link.label)})
    return replace(link, bend=replace(basis, label=basis.label.replace(str(inner), link.label, 1)))


def _read_basis(call: Call, arguments: dict[str, Node]) -> Basis:
    kind, expression = call.function, arguments["x"]
    check_expression(expression)
    if not variables(expression):
        raise FormulaError(f"The term {call} names no column.")
    degree = _whole(call, "degree", arguments.get("degree"), 1 if kind == "poly" else 3, most=10)
    without_knots = 1 if kind == "ns" else degree
    size = _whole(call, "df", arguments.get("df"), without_knots, MAX_BASIS_COLUMNS)
    knots = None
    if "knots" in arguments:
        knots = tuple(sorted(_numbers(call, "knots", arguments["knots"])))
        implied = without_knots + len(knots)
        if len(set(knots)) < len(knots) or implied > MAX_BASIS_COLUMNS:
            raise FormulaError(f"{call}: give distinct knots, for at most {MAX_BASIS_COLUMNS} df.")
        if "df" in arguments and size != implied:
            raise FormulaError(f"{call}: these knots give {implied} columns. Leave df out.")
        size = implied
    if size < without_knots:
        raise FormulaError(f"{call}: df must be at least the degree, {degree}.")
    lower, upper = (
        _number(call, key, arguments[key]) if key in arguments else None
        for key in ("lower_bound", "upper_bound")
    )
    if "boundary_knots" in arguments:
        ends = _numbers(call, "boundary_knots", arguments["boundary_knots"])
        if len(ends) != 2:
            raise FormulaError(f"{call}: boundary_knots takes two numbers, as in c(0, 5).")
        lower, upper = ends
    flag = arguments.get("raw", Name("F"))
    raw = flag == Name("T") or (flag != Name("F") and bool(_number(call, "raw", flag)))
    return Basis(str(call), expression, kind, size, degree, knots, (lower, upper), raw)


def _level(call: Call, node: Node) -> str:
    if isinstance(node, Constant):
        return level_label(node.value)
    if isinstance(node, Call) and call.function != "shared":
        raise FormulaError(f"{call}: ref takes one label.")
    return label(node)


def _number(call: Call, keyword: str, node: Node) -> float:
    if not variables(node):
        check_expression(node)
        if math.isfinite(value := float(evaluate(node, Dual).value)):
            return value
    raise FormulaError(f"{call}: {keyword} must be a number, written out.")


def _numbers(call: Call, keyword: str, node: Node) -> list[float]:
    is_list = isinstance(node, Call) and node.function in ("c", "[")
    items = node.arguments if isinstance(node, Call) and is_list else (node,)
    return [_number(call, keyword, item) for item in items]


def _whole(call: Call, keyword: str, node: Node | None, default: int, most: int) -> int:
    value = float(default) if node is None else _number(call, keyword, node)
    if not (value.is_integer() and 1 <= value <= most):
        raise FormulaError(f"{call}: {keyword} must be a whole number from 1 to {most}.")
    return int(value)
