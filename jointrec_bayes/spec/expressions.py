"""What may be computed inside one factor of a formula."""

import math
from collections.abc import Collection
from dataclasses import replace

from jointrec_bayes.errors import FormulaError, listed
from jointrec_bayes.spec.calculus import CONDITIONS, FUNCTIONS
from jointrec_bayes.spec.syntax import TRUTH, Call, Constant, Name, Node, Operation, rewrite

_ARGUMENTS = dict.fromkeys(("I", *FUNCTIONS, "abs", "as.numeric"), ("x",)) | {
    "hinge": ("x", "knot"),
    "pmin": ("a", "b"),
    "pmax": ("a", "b"),
    "ifelse": ("test", "yes", "no"),
}
_WHOLE_TERMS = (
    *("offset", "poly", "bs", "ns", "cut", "C", "factor", "as.factor", "prior_events"),
    *("value", "slope", "shared", "area", "average"),
)
_RIGHT_HAND_SIDE_ONLY = ("scale", "reading", "carried")
_HABITS = {
    "strata": 'Pass strata="column" to jr.Recurrent or jr.Terminal.',
    "relevel": 'Write C(x, ref="label").',
    "cluster": "Leave it out: a recurrent part's frailty ties a subject's events together.",
    "frailty": 'Leave it out, and pass frailty="lognormal" or "gamma" to jr.Recurrent.',
    "center": "Write scale(x, scale=FALSE).",
    "standardize": "Write scale(x).",
    "cr": "Write ns(x, df).",
}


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
        case Call("(", inner) | Call("pmin" | "pmax", (_, _, *_) as inner, ()):
            pass
        case Call(name, inner, keywords) if name in _ARGUMENTS:
            if keywords or len(inner) != len(_ARGUMENTS[name]):
                usage = f"{name}({', '.join(_ARGUMENTS[name])})"
                raise FormulaError(f"{node} has the wrong arguments. Write {usage}.")
        case Call(name) if name in _WHOLE_TERMS:
            raise FormulaError(f"{node} must be a term of its own, not part of an expression.")
        case Call(name) if name in _RIGHT_HAND_SIDE_ONLY:
            raise FormulaError(
                f"{name}() belongs in a term on the right-hand side. Here, name a column or write "
                "out the arithmetic."
            )
        case Call(name) if name not in ("c", "["):
            known = [*_ARGUMENTS, *_RIGHT_HAND_SIDE_ONLY, *_WHOLE_TERMS]
            advice = _HABITS.get(name, f"They are {listed(known, 50)}.")
            raise FormulaError(f"{name}() is not a formula function. {advice}")
        case _:
            raise FormulaError(f"{node} cannot be used as a number.")
    for each in inner:
        check_expression(each)


def refuse_patsy(node: Node) -> None:
    """Point patsy's spellings to ours."""
    match node:
        case Call("Q", (Constant(str(name)),)):
            raise FormulaError(f"Q() is patsy's. Put the name in back-quotes: `{name}`.")
        case Call("C", (column, contrast, *_)) | Call("C", (column,), (("contrast", contrast),)):
            match contrast:
                case Name("Treatment") | Call("Treatment", (), ()):
                    raise FormulaError(
                        f'Treatment is patsy\'s. Write C({column}), or C({column}, ref="label").'
                    )
                case Call("Treatment", (level,)) | Call("Treatment", (), ((_, level),)):
                    raise FormulaError(f"Treatment() is patsy's. Write C({column}, ref={level}).")


def with_constants(node: Node) -> Node:
    """Read R's `pi`, `Inf`, `T` and `F` where they are meant. Elsewhere they may be columns."""

    def number(each: Node, values: dict[str, float]) -> Node:
        return rewrite(
            each,
            lambda n: (
                Constant(values[n.name], n.name) if isinstance(n, Name) and n.name in values else n
            ),
        )

    match node:
        case Call("sin" | "cos"):
            return number(node, {"pi": math.pi})
        case Call("cut" | "scale", (first, *others), keywords):
            values = {"Inf": math.inf, "T": 1.0, "F": 0.0}
            return replace(
                node,
                arguments=(first, *(number(each, values) for each in others)),
                keywords=tuple((key, number(each, values)) for key, each in keywords),
            )
    return node


def unbracketed(node: Node) -> Node:
    """Take off any brackets and `I()` around an expression."""
    match node:
        case Call("(" | "I", (inner,), ()):
            return unbracketed(inner)
    return node


def is_logical(node: Node, logical_columns: Collection[str]) -> bool:
    """Tell whether R would hold an expression's values as TRUE and FALSE."""
    match unbracketed(node):
        case Name(name):
            return name in logical_columns
        case Constant(_, text):
            return text in TRUTH
        case Operation(symbol):
            return symbol in CONDITIONS
        case Call("ifelse", (_, *branches)):
            return all(is_logical(branch, logical_columns) for branch in branches)
    return False
