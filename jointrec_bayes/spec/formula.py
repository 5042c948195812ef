"""Split a formula into its response, terms, random effects and offsets."""

from dataclasses import dataclass

from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.expressions import check_expression, refuse_patsy, with_constants
from jointrec_bayes.spec.factors import (
    Basis,
    Covariate,
    Factor,
    Link,
    PriorEvents,
    Scale,
    columns_read,
    read_scale,
    unwrapped,
)
from jointrec_bayes.spec.syntax import (
    Call,
    Name,
    Node,
    Operation,
    calls,
    parse,
    rewrite,
    variables,
    walk,
)
from jointrec_bayes.spec.terms import Term, expand, summands


@dataclass(frozen=True)
class RandomTerms:
    """One bracket such as `(1 + time | id)`. Its group may be nested `within` another."""

    terms: tuple[Term, ...]
    group: str
    correlated: bool
    within: str | None = None
    reading: bool = False


@dataclass(frozen=True)
class Formula:
    """A formula's left-hand side and everything on its right.

    Of the `offsets`, `reading_offsets` are no part of m(t). `carried` names columns that are.
    """

    response: Node
    terms: tuple[Term, ...]
    random: tuple[RandomTerms, ...]
    offsets: tuple[Node, ...]
    reading_offsets: tuple[Node, ...]
    carried: tuple[str, ...]

    @property
    def all_terms(self) -> list[Term]:
        """The fixed terms, then the random ones."""
        return [*self.terms, *(term for bracket in self.random for term in bracket.terms)]

    @property
    def factors(self) -> list[Factor]:
        """Each factor of the fixed and random terms, once."""
        return list(dict.fromkeys(factor for term in self.all_terms for factor in term))

    @property
    def covariates(self) -> list[Covariate]:
        """The factors that read the tables."""
        return [factor for factor in self.factors if not isinstance(factor, Link | PriorEvents)]

    @property
    def links(self) -> list[Link]:
        """The factors that read a marker's trajectory."""
        return [factor for factor in self.factors if isinstance(factor, Link)]

    @property
    def bases(self) -> list[Scale | Basis]:
        """Each `scale`, inner ones first, then the splines and polynomials, of links too."""
        scales = [read_scale(c) for f in self.covariates for c in calls(f.expression, "scale")]
        bends = [link.bend for link in self.links]
        curves = [each for each in (*self.factors, *bends) if isinstance(each, Basis)]
        return [*dict.fromkeys(reversed(scales)), *curves]

    @property
    def history_cap(self) -> int:
        """The most earlier events that the formula can tell apart."""
        return max((f.cap for f in self.factors if isinstance(f, PriorEvents)), default=0)

    @property
    def columns(self) -> list[str]:
        """The names that the right-hand side reads."""
        names = [name for factor in self.factors for name in columns_read(factor)]
        return list(dict.fromkeys([*names, *variables(*self.offsets)]))

    @property
    def readings(self) -> list[str]:
        """The factors, offsets and groups that are in `reading()`."""
        factors = [factor.label for factor in self.covariates if factor.reading]
        groups = [bracket.group for bracket in self.random if bracket.reading]
        return [*factors, *map(str, self.reading_offsets), *groups]

    @property
    def latent_inputs(self) -> list[list[str]]:
        """The names that each term, offset and group reads outside `reading()`."""
        latent = {factor for factor in self.covariates if not factor.reading}
        return [
            *([n for f in term if f in latent for n in columns_read(f)] for term in self.all_terms),
            *(variables(each) for each in self.offsets if each not in self.reading_offsets),
            *([bracket.group] for bracket in self.random if not bracket.reading),
        ]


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
    for node in walk(tree):
        refuse_patsy(node)
    response, right = (rewrite(side, with_constants) for side in tree.operands)
    fixed, random, offsets, reading_offsets = [], [], [], []
    for sign, summand in summands(unwrapped(right, "carried")):
        match sign, summand, unwrapped(summand, "reading"):
            case "+", Call("(", (Operation("|" | "||" as bar, (inner, group)),)), _:
                random += _read_bracket(summand, expand(summands(inner)), group, bar == "|")
            case "+", _, Call("offset", (inner,), ()) as offset:
                check_expression(inner)
                offsets.append(offset)
                if readings := calls(summand, "reading"):
                    if variables(*readings) != variables(offset):
                        raise FormulaError(f"Write {summand} as two offsets, one of the reading.")
                    reading_offsets.append(offset)
            case _:
                fixed.append((sign, summand))
    carried = variables(*calls(right, "carried"))
    return Formula(
        response, expand(fixed), (*random,), (*offsets,), (*reading_offsets,), (*carried,)
    )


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


def _read_bracket(
    bracket: Node, terms: tuple[Term, ...], group: Node, correlated: bool
) -> list[RandomTerms]:
    """Give the terms to each group after the bar: `site/id` is `site`, and `id` within it."""
    match group:
        case Name(name) | Call("reading", (Name(name),), ()):
            return [RandomTerms(terms, name, correlated, reading=isinstance(group, Call))]
        case Operation("/" | ":" as symbol, (left, Name(name))):
            outer = _read_bracket(bracket, terms, left, correlated)
            inner = RandomTerms(terms, name, correlated, within=outer[-1].group)
            return [*outer, inner] if symbol == "/" else [inner]
    raise FormulaError(f"{bracket}: after the bar, name one column, or nested ones as in site/id.")
