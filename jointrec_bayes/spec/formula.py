"""Split a formula into its response, terms, random effects and offsets."""

from dataclasses import dataclass

import formulaic
from formulaic.errors import FormulaicError

from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.factors import (
    Basis,
    Factor,
    Link,
    PriorEvents,
    check_expression,
    columns_read,
    read_factor,
)
from jointrec_bayes.spec.syntax import Call, Constant, Node, Operation, parse, variables

MAX_TERMS = 256

type Term = tuple[Factor, ...]
"""A product of factors. The intercept is the empty product."""


@dataclass(frozen=True)
class RandomTerms:
    """One bracket such as `(1 + time | id)`."""

    terms: tuple[Term, ...]
    group: str
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A formula's left-hand side and everything on its right."""

    response: Node
    terms: tuple[Term, ...]
    random: tuple[RandomTerms, ...]
    offsets: tuple[Node, ...]

    @property
    def factors(self) -> list[Factor]:
        """Each factor of the fixed and random terms, once."""
        terms = [*self.terms, *(term for bracket in self.random for term in bracket.terms)]
        return list(dict.fromkeys(factor for term in terms for factor in term))

    @property
    def links(self) -> list[Link]:
        """The factors that read a marker's trajectory."""
        return [factor for factor in self.factors if isinstance(factor, Link)]

    @property
    def bases(self) -> list[Basis]:
        """The splines and polynomials, those of links among them."""
        bends = [link.bend for link in self.links]
        return [each for each in (*self.factors, *bends) if isinstance(each, Basis)]

    @property
    def history_cap(self) -> int:
        """The most earlier events that the formula can tell apart."""
        return max((f.cap for f in self.factors if isinstance(f, PriorEvents)), default=0)

    @property
    def columns(self) -> list[str]:
        """The names that the right-hand side reads."""
        names = [name for factor in self.factors for name in columns_read(factor)]
        return list(dict.fromkeys([*names, *variables(*self.offsets)]))


@dataclass(frozen=True)
class Surv:
    """The left-hand side of an event formula. Without a start, each row runs from time 0."""

    start: Node | None
    stop: Node
    status: Node


def read_formula(text: str) -> Formula:
    """Parse a two-sided formula and expand its terms."""
    tree = parse(text)
    if not (isinstance(tree, Operation) and tree.operator == "~"):
        raise FormulaError(f"{text!r} needs a left-hand side, '~', and a right-hand side.")
    response, right = tree.operands
    fixed, random, offsets = [], [], []
    for sign, summand in _summands(right):
        match sign, summand:
            case "+", Call("(", (Operation("|" | "||" as bar, (inner, group)),)):
                if [str(group).strip("`")] != variables(group):
                    raise FormulaError(f"{summand}: name one column after the bar.")
                terms = _expand(_summands(inner))
                random.append(RandomTerms(terms, variables(group)[0], correlated=bar == "|"))
            case "+", Call("offset", (inner,), ()):
                check_expression(inner)
                offsets.append(summand)
            case _:
                fixed.append((sign, summand))
    return Formula(response, _expand(fixed), tuple(random), tuple(offsets))


def read_surv(node: Node) -> Surv:
    """Read `Surv(start, stop, status)` or `Surv(stop, status)`, with or without R's keywords."""
    if isinstance(node, Call) and node.function == "Surv":
        named, unnamed = dict(node.keywords), iter(node.arguments)
        slots = [named.get(key) or next(unnamed, None) for key in ("time", "time2", "event")]
        arguments = [argument for argument in slots if argument]
        if len(arguments) == len(node.arguments) + len(node.keywords) >= 2:
            for argument in arguments:
                check_expression(argument)
                if not variables(argument):
                    raise FormulaError(f"{node}: each argument must name a column.")
            return Surv(arguments[0] if len(arguments) == 3 else None, *arguments[-2:])
    raise FormulaError(
        f"An event formula starts with Surv(start, stop, event) or Surv(stop, event), not {node}."
    )


def _summands(node: Node) -> list[tuple[str, Node]]:
    match node:
        case Operation("+" | "-" as sign, (left, right)):
            return [*_summands(left), (sign, right)]
        case Operation("-" | "+" as sign, (operand,)):
            return [(sign, operand)]
    return [("+", node)]


def _expand(summands: list[tuple[str, Node]]) -> tuple[Term, ...]:
    """Let formulaic do the algebra of terms, on placeholders that hold none of the user's text."""
    factors: dict[str, Factor] = {}
    pieces = [(sign, *_placeholders(node, factors)) for sign, node in summands]
    if sum(size for _, _, size in pieces) > MAX_TERMS:
        raise FormulaError(f"A formula may expand to at most {MAX_TERMS} terms.")
    by_position = list(factors.values())
    try:
        expanded = formulaic.Formula(" ".join(["1", *(f"{s} {text}" for s, text, _ in pieces)]))
    except FormulaicError as error:
        written = " ".join(f"{sign} {node}" for sign, node in summands).removeprefix("+ ")
        raise FormulaError(f"The terms {written} cannot be expanded.") from error
    return tuple(
        tuple(by_position[int(each.expr[1:])] for each in term.factors if each.expr != "1")
        for term in expanded
    )


def _placeholders(node: Node, factors: dict[str, Factor]) -> tuple[str, int]:
    """Rewrite terms over names f0, f1, ..., and bound how many they expand to."""
    match node:
        case Constant(0.0 | 1.0 as number):
            return f"{number:.0f}", 1
        case Call("(", (inner,)):
            text, size = _placeholders(inner, factors)
            return f"({text})", size
        case Operation("^" | "**", (base, Constant(float(power)))) if power in range(1, 10**6):
            text, size = _placeholders(base, factors)
            if size > 1:
                return f"{text}**{power:.0f}", min(
                    size ** int(min(power, MAX_TERMS)), MAX_TERMS + 1
                )
        case Operation("+" | "-" | "*" | ":" | "/" as symbol, (left, right)):
            if symbol in "*:/" and any(isinstance(each, Constant) for each in (left, right)):
                raise FormulaError(f"In a formula, arithmetic goes inside I(): write I({node}).")
            (first, m), (second, n) = _placeholders(left, factors), _placeholders(right, factors)
            return f"{first} {symbol} {second}", {"*": m * n + m + n, ":": m * n}.get(symbol, m + n)
        case Operation("|" | "||"):
            raise FormulaError(f"Add random effects as a term in brackets: ... + ({node}).")
    if isinstance(node, Operation):
        raise FormulaError(f"In a formula, arithmetic goes inside I(): write I({node}).")
    factor = read_factor(node)
    key = factor.bend.label if isinstance(factor, Link) and factor.bend else factor.label
    if factors.setdefault(key, factor) != factor:
        raise FormulaError(f"{factor.label} is written in two ways. Spell it the same each time.")
    return f"f{list(factors).index(key)}", 1
