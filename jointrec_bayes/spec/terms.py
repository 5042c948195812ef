"""The algebra of terms: `a * b`, `a / b`, `(a + b)^2`, and R's rule for the intercept."""

from dataclasses import dataclass, field

import formulaic
from formulaic.errors import FormulaicError

from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.factors import Factor, Link, read_factor
from jointrec_bayes.spec.syntax import COMPARISONS, Call, Constant, Node, Operation

MAX_TERMS = 256

type Term = tuple[Factor, ...]
"""A product of factors. The intercept is the empty product."""


def summands(node: Node) -> list[tuple[str, Node]]:
    """Split a sum into its signs and operands."""
    match node:
        case Operation("+" | "-" as sign, (left, right)):
            return [*summands(left), (sign, right)]
        case Operation("-" | "+" as sign, (operand,)):
            return [(sign, operand)]
    return [("+", node)]


def expand(signed: list[tuple[str, Node]]) -> tuple[Term, ...]:
    """Let formulaic do the algebra of terms, on placeholders that hold none of the user's text."""
    writer = _Placeholders()
    text, size = writer.sum(signed, removes=False)
    if size > MAX_TERMS:
        raise FormulaError(f"A formula may expand to at most {MAX_TERMS} terms.")
    by_position = list(writer.factors.values())
    try:
        expanded = formulaic.Formula(f"{writer.intercept:d} + {text or int(writer.intercept)}")
    except FormulaicError as error:
        written = " ".join(f"{sign} {node}" for sign, node in signed).removeprefix("+ ")
        raise FormulaError(f"The terms {written} cannot be expanded.") from error
    return tuple(
        tuple(by_position[int(each.expr[1:])] for each in term.factors if each.expr != "1")
        for term in expanded
    )


@dataclass
class _Placeholders:
    """Rewrites terms over names f0, f1, ..., and bounds how many they expand to.

    As in R, a 0 or 1 is no term. However deep in brackets, the last one settles the intercept.
    """

    factors: dict[str, Factor] = field(default_factory=dict)
    intercept: bool = True

    def sum(self, signed: list[tuple[str, Node]], removes: bool) -> tuple[str, int]:
        written, total = "", 0
        for sign, node in signed:
            text, size = self.terms(node, removes != (sign == "-"))
            if text and (written or sign == "+"):
                written = f"{written} {sign} {text}" if written else text
            total += size
        return written, total

    def terms(self, node: Node, removes: bool) -> tuple[str, int]:
        match node:
            case Constant(0.0 | 1.0 as number):
                self.intercept = bool(number) != removes
                return "", 0
            case Call("(", (Operation(symbol) as test,)) if symbol in (*COMPARISONS, "&", "!"):
                return self.factor(test)
            case Call("(", (inner,)):
                return self.terms(inner, removes)
            case Call("reading", (Operation("+" | "*" | ":" as symbol, (left, right)),), ()):
                wrapped = (Call("reading", (left,)), Call("reading", (right,)))
                return self.terms(Operation(symbol, wrapped), removes)
            case Operation("+" | "-"):
                text, size = self.sum(summands(node), removes)
                return text and f"({text})", size
            case Operation("^" | "**", (base, Constant(float(power)))) if power in range(1, 10**6):
                text, size = self.terms(base, removes)
                if size > 1:
                    most = min(size ** int(min(power, MAX_TERMS)), MAX_TERMS + 1)
                    return f"({text}**{power:.0f})", most
            case Operation("*" | ":" | "/" as symbol, (left, right)):
                if not any(isinstance(each, Constant) for each in (left, right)):
                    (first, m), (second, n) = (self.terms(each, removes) for each in (left, right))
                    if first and second:
                        size = {"*": m * n + m + n, ":": m * n, "/": m + n}[symbol]
                        return f"({first} {symbol} {second})", size
            case Operation("|" | "||"):
                raise FormulaError(f"Add random effects as a term in brackets: ... + ({node}).")
        if isinstance(node, Operation):
            raise FormulaError(f"In a formula, arithmetic goes inside I(): write I({node}).")
        return self.factor(node)

    def factor(self, node: Node) -> tuple[str, int]:
        factor = read_factor(node)
        key = factor.bend.label if isinstance(factor, Link) and factor.bend else factor.label
        if self.factors.setdefault(key, factor) != factor:
            raise FormulaError(
                f"{factor.label} is written in two ways. Spell it the same each time, with the "
                "same arguments and inside the same functions."
            )
        return f"f{list(self.factors).index(key)}", 1
