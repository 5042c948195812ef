"""The closed vocabulary: what each factor of a formula may be, and what its arguments mean."""

from dataclasses import dataclass, replace
from itertools import pairwise

from jointrec_bayes.errors import FormulaError, listed
from jointrec_bayes.spec.arguments import bind, items, number, numbers, whole
from jointrec_bayes.spec.expressions import check_expression, is_logical, unbracketed
from jointrec_bayes.spec.syntax import (
    TRUTH,
    Call,
    Constant,
    Name,
    Node,
    Operation,
    calls,
    label,
    rewrite,
    variables,
)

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
    "cut": ("x", "breaks", "labels", "include.lowest", "right"),
    "scale": ("x", "center", "scale"),
} | dict.fromkeys(_CATEGORIES, ("x", "ref"))


@dataclass(frozen=True)
class Plain:
    """A column or an arithmetic expression. A column of labels becomes a `Category`.

    If `numeric`, True and False are 1 and 0. A factor of the `reading` is no part of m(t).
    """

    label: str
    expression: Node
    numeric: bool = False
    reading: bool = False


@dataclass(frozen=True)
class Category:
    """A column whose values are labels."""

    label: str
    expression: Name
    reference: str | None = None
    reading: bool = False


@dataclass(frozen=True)
class Bands:
    """`cut` of an expression: a level between each two breaks, the `right` or left one included."""

    label: str
    expression: Node
    breaks: tuple[float, ...]
    levels: tuple[str, ...]
    reference: str
    right: bool = True
    includes_ends: bool = False
    reading: bool = False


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
    reading: bool = False


@dataclass(frozen=True)
class Scale:
    """`scale` of an expression, inside any factor. What is None is learnt from the data."""

    label: str
    expression: Node
    centre: float | None
    spread: float | None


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


type Covariate = Plain | Category | Bands | Basis
type Factor = Covariate | Link | PriorEvents


def read_factor(node: Node) -> Factor:
    """Check one factor against the vocabulary, and read its arguments."""
    factor = _read_unwrapped(unwrapped(node, "reading"))
    if not (readings := calls(node, "reading")):
        return factor
    if isinstance(factor, Link | PriorEvents) or {*columns_read(factor)} - {*variables(*readings)}:
        raise FormulaError(
            f"In {node}, reading() must hold all the covariates of its factor. Put it around the "
            "whole factor, or multiply with a colon, as in time:reading(x)."
        )
    return replace(factor, reading=True)


def unwrapped(node: Node, wrapper: str) -> Node:
    """Take out `reading()` or `carried()`, and leave what it held."""

    def opened(each: Node) -> Node:
        match each:
            case Call(name, (inner,), ()) if name == wrapper:
                if not isinstance(inner, Operation):
                    return inner
                # In carried(dose - 1) the 1 is a number, and not the intercept.
                is_terms = inner.operator in "+*:" and not any(
                    isinstance(side, Constant) for side in inner.operands
                )
                return Call("(" if is_terms else "I", (inner,))
            case Call(name) if name == wrapper:
                raise FormulaError(f"{each} has the wrong arguments. Write {wrapper}(x).")
        return each

    return rewrite(node, opened)


def read_scale(call: Call) -> Scale:
    """Read `scale(x, center, scale)`, whose options are each TRUE, FALSE or a number."""
    arguments = _bind(call)

    def option(keyword: str, if_false: float) -> float | None:
        match arguments.get(keyword, Constant(1.0, "TRUE")):
            case Constant(value, text) if text in (*TRUTH, "T", "F"):
                return None if value else if_false
        return number(call, keyword, arguments[keyword])

    centre, spread = option("center", 0.0), option("scale", 1.0)
    if spread is not None and spread <= 0:
        raise FormulaError(f"{call}: scale must be positive.")
    return Scale(str(call), _computed(call, arguments["x"]), centre, spread)


def columns_read(factor: Factor | Scale) -> list[str]:
    """List the table columns that a factor reads, the time among them."""
    return [] if isinstance(factor, Link | PriorEvents) else variables(factor.expression)


def level_label(value: object) -> str:
    """Spell a category's level, so that 1 and 1.0 are one level."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _read_unwrapped(node: Node) -> Factor:
    match node:
        case Call("as.numeric", (inner,), ()):
            return Plain(label(inner), _computed(node, inner), numeric=True)
        case Call("ifelse") if any(isinstance(each, str) for each in _outcomes(node)):
            return _read_choice(node)
        case Call(name) if name in LINKS:
            return _read_link(node, _bind(node))
        case Call(name) if name in _BASES:
            arguments = _bind(node)
            if isinstance(inner := arguments["x"], Call) and inner.function in LINKS:
                return _read_bent_link(node, inner, arguments)
            return _read_basis(node, arguments)
        case Call(name) if name in _CATEGORIES:
            return _read_category(node, _bind(node))
        case Call("cut"):
            return _read_cut(node, bind(node, _SIGNATURES["cut"], required=2))
        case Call("prior_events"):
            cap = bind(node, _SIGNATURES["prior_events"], required=0).get("cap")
            return PriorEvents(str(node), whole(node, "cap", cap, default=3, most=100))
    return Plain(label(node), _computed(node, node))


def _bind(call: Call) -> dict[str, Node]:
    return bind(call, _SIGNATURES[call.function])


def _computed(term: Node, expression: Node) -> Node:
    """Check an expression of the data, in which `scale` may appear."""

    def unscaled(each: Node) -> Node:
        match each:
            case Call("scale"):
                return read_scale(each).expression
        return each

    check_expression(rewrite(expression, unscaled))
    if not variables(expression):
        raise FormulaError(f"The term {term} names no column.")
    return expression


def _read_category(call: Call, arguments: dict[str, Node]) -> Factor:
    reference = _level(call, arguments["ref"]) if "ref" in arguments else None
    if isinstance(column := arguments["x"], Name):
        return Category(column.name, column, reference)
    inner = _read_unwrapped(column)
    if isinstance(inner, Bands):
        if reference not in (None, *inner.levels):
            raise FormulaError(f"{call}: ref must be one of {listed(inner.levels, 20)}.")
        return replace(inner, reference=reference or inner.reference)
    if is_logical(column, ()) and reference is None:
        return inner
    raise FormulaError(f"{call}: {call.function}() takes the name of one column, or cut().")


def _read_cut(call: Call, arguments: dict[str, Node]) -> Bands:
    breaks = sorted(numbers(call, "breaks", arguments["breaks"], finite=False))
    if len(breaks) < 3 or len(set(breaks)) < len(breaks):
        raise FormulaError(
            f"{call}: list three or more distinct breaks, the ends among them, as in "
            "breaks=c(-Inf, 50, 65, Inf)."
        )
    right, includes_ends = (
        bool(number(call, key, arguments[key])) if key in arguments else default
        for key, default in (("right", True), ("include.lowest", False))
    )
    ends = [f"{each:.12g}".replace("inf", "Inf") for each in breaks]
    levels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if includes_ends:
        levels[0 if right else -1] = f"[{levels[0 if right else -1][1:-1]}]"
    if "labels" in arguments:
        stated = [_level(call, each) for each in items(arguments["labels"])]
        if not len(set(stated)) == len(stated) == len(levels):
            raise FormulaError(f"{call}: labels must list {len(levels)} different labels.")
        levels = stated
    expression = _computed(call, arguments["x"])
    return Bands(str(call), expression, (*breaks,), (*levels,), levels[0], right, includes_ends)


def _outcomes(node: Node) -> list[str | Node]:
    """List what nested `ifelse` calls can give: labels, and other expressions."""
    match unbracketed(node):
        case Call("ifelse", (_, yes, no), ()):
            return [*_outcomes(yes), *_outcomes(no)]
        case Constant(str(text)):
            return [text]
    return [node]


def _read_choice(call: Call) -> Bands:
    """Read an `ifelse` that gives labels, as bands of each label's position among them."""
    outcomes = _outcomes(call)
    levels = sorted({each for each in outcomes if isinstance(each, str)})
    if len(levels) < 2 or not all(isinstance(each, str) for each in outcomes):
        raise FormulaError(f"{call} must give either numbers, or two or more quoted labels.")

    def numbered(node: Node) -> Node:
        match unbracketed(node):
            case Call("ifelse", (test, yes, no)):
                return Call("ifelse", (test, numbered(yes), numbered(no)))
            case Constant(str(text), spelt):
                return Constant(float(levels.index(text)), spelt)
        return node

    breaks = tuple(k - 0.5 for k in range(len(levels) + 1))
    return Bands(str(call), _computed(call, numbered(call)), breaks, (*levels,), levels[0])


def _read_link(call: Call, arguments: dict[str, Node]) -> Link:
    marker = label(arguments.pop("marker"))
    if call.function == "shared":
        effect = arguments.get("effect")
        name = None if effect is None else _level(call, effect)
        name = "Intercept" if name in ("1", "(Intercept)") else name
        shown = f"shared({marker})" if name is None else f"shared({marker}, {name})"
        return Link(shown, "shared", marker, effect=name)
    stated = {key: number(call, key, value) for key, value in arguments.items()}
    if min(stated.get("per", 1), stated.get("window", 1)) <= 0 or stated.get("lag", 0) < 0:
        raise FormulaError(f"{call}: per and window must be positive, and lag not negative.")
    timing = "".join(f", {key}={arguments[key]}" for key in ("lag", "window") if stated.get(key))
    ref, per = stated.get("ref", 0.0), stated.get("per", 1.0)
    shown, lag, window = (
        f"{call.function}({marker}{timing})",
        stated.get("lag", 0.0),
        stated.get("window"),
    )
    return Link(shown, call.function, marker, ref, per, lag=lag, window=window)


def _read_bent_link(call: Call, inner: Call, arguments: dict[str, Node]) -> Link:
    link = _read_link(inner, _bind(inner))
    if call.function != "ns" or link.kind not in ("value", "average"):
        raise FormulaError(f"{call}: a nonlinear link is ns() of value() or average().")
    basis = _read_basis(call, arguments | {"x": Name(link.label)})
    return replace(link, bend=replace(basis, label=basis.label.replace(str(inner), link.label, 1)))


def _read_basis(call: Call, arguments: dict[str, Node]) -> Basis:
    kind, expression = call.function, _computed(call, arguments["x"])
    degree = whole(call, "degree", arguments.get("degree"), 1 if kind == "poly" else 3, most=10)
    without_knots = 1 if kind == "ns" else degree
    size = whole(call, "df", arguments.get("df"), without_knots, MAX_BASIS_COLUMNS)
    knots = None
    if "knots" in arguments:
        knots = tuple(sorted(numbers(call, "knots", arguments["knots"])))
        implied = without_knots + len(knots)
        if len(set(knots)) < len(knots) or implied > MAX_BASIS_COLUMNS:
            raise FormulaError(f"{call}: give distinct knots, for at most {MAX_BASIS_COLUMNS} df.")
        if "df" in arguments and size != implied:
            raise FormulaError(f"{call}: these knots give {implied} columns. Leave df out.")
        size = implied
    if size < without_knots:
        raise FormulaError(f"{call}: df must be at least the degree, {degree}.")
    lower, upper = (
        number(call, key, arguments[key]) if key in arguments else None
        for key in ("lower_bound", "upper_bound")
    )
    if "boundary_knots" in arguments:
        ends = numbers(call, "boundary_knots", arguments["boundary_knots"])
        if len(ends) != 2:
            raise FormulaError(f"{call}: boundary_knots takes two numbers, as in c(0, 5).")
        lower, upper = ends
    flag = arguments.get("raw", Name("F"))
    raw = flag == Name("T") or (flag != Name("F") and bool(number(call, "raw", flag)))
    return Basis(str(call), expression, kind, size, degree, knots, (lower, upper), raw)


def _level(call: Call, node: Node) -> str:
    if isinstance(node, Constant):
        return level_label(node.value)
    if isinstance(node, Call) and call.function != "shared":
        raise FormulaError(f"{call}: ref takes one label.")
    return label(node)
