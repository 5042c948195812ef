"""Read R-style formula text into a tree. The text is never run."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from jointrec_bayes.errors import FormulaError

MAX_CHARACTERS = 4000
MAX_DEPTH = 100


@dataclass(frozen=True)
class Name:
    """A column, or the model's time."""

    name: str

    def __str__(self) -> str:
        return self.name if _PLAIN_NAME.fullmatch(self.name) else f"`{self.name}`"


@dataclass(frozen=True)
class Constant:
    """A number, a truth value or a quoted label, with its spelling."""

    value: float | str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Call:
    """A function and its arguments. Brackets are the functions "(" and "["."""

    function: str
    arguments: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...] = ()

    def __str__(self) -> str:
        inside = ", ".join([*map(str, self.arguments), *(f"{k}={v}" for k, v in self.keywords)])
        return {"(": f"({inside})", "[": f"[{inside}]"}.get(
            self.function, f"{self.function}({inside})"
        )


@dataclass(frozen=True)
class Operation:
    """An operator with one operand or two."""

    operator: str
    operands: tuple["Node", ...]

    def __str__(self) -> str:
        if len(self.operands) == 1:
            return f"{self.operator}{self.operands[0]}"
        joint = self.operator if self.operator in ("^", "**", ":") else f" {self.operator} "
        return joint.join(map(str, self.operands))


type Node = Name | Constant | Call | Operation

_PLAIN_NAME = re.compile(r"(?:[^\W\d]|\.(?!\d))[\w.]*")
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>{_PLAIN_NAME.pattern})|(?P<quoted>`[^`]+`)|(?P<label>"[^"]*"|'[^']*')
    |(?P<symbol>\*\*|\|\||[=!<>]=|%in%|[-+*/^:~|&!<>=(),\[\]])|(?P<other>\S)""",
    re.VERBOSE,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# R's order of operations.
_INFIX = (
    {"~": 1, "|": 2, "||": 2, "&": 3}
    | dict.fromkeys(COMPARISONS, 5)
    | {"+": 6, "-": 6, "*": 7, "/": 7, "%in%": 8, ":": 9, "^": 11, "**": 11}
)
_PREFIX = {"!": 4, "-": 10, "+": 10}
TRUTH = {"TRUE": 1.0, "True": 1.0, "FALSE": 0.0, "False": 0.0}


def parse(text: str) -> Node:
    """Turn formula text into its tree, or raise an error that points at the fault."""
    if not isinstance(text, str):
        raise FormulaError(f"A formula is a string, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise FormulaError(f"A formula may have at most {MAX_CHARACTERS:,} characters.")
    parser = _Parser(text)
    tree = parser.expression(0, depth=0)
    parser.expect("")
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in children(node)]
    if level:
        raise FormulaError(f"A formula may chain or nest at most {MAX_DEPTH} operations.")
    return tree


def children(node: Node) -> tuple[Node, ...]:
    """List the nodes directly beneath one."""
    match node:
        case Call(_, arguments, keywords):
            return (*arguments, *(value for _, value in keywords))
        case Operation(_, operands):
            return operands
    return ()


def walk(node: Node) -> Iterator[Node]:
    """Visit a node and everything beneath it."""
    yield node
    for child in children(node):
        yield from walk(child)


def rewrite(node: Node, change: Callable[[Node], Node]) -> Node:
    """Rebuild a tree with each node changed, from the leaves up."""
    match node:
        case Call(function, arguments, keywords):
            named = tuple((keyword, rewrite(each, change)) for keyword, each in keywords)
            node = Call(function, tuple(rewrite(each, change) for each in arguments), named)
        case Operation(operator, operands):
            node = Operation(operator, tuple(rewrite(each, change) for each in operands))
    return change(node)


def calls(node: Node, function: str) -> list[Call]:
    """Find the calls of one function, outer ones first."""
    return [each for each in walk(node) if isinstance(each, Call) and each.function == function]


def variables(*nodes: Node) -> list[str]:
    """List the names that the expressions read, in order of appearance."""
    found = (each.name for node in nodes for each in walk(node) if isinstance(each, Name))
    return list(dict.fromkeys(found))


def label(node: Node) -> str:
    """Spell an expression as results show it: a bare name loses its back-quotes."""
    return node.name if isinstance(node, Name) else str(node)


class _Parser:
    """Precedence climbing over the tokens of one formula."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [(m.lastgroup, m.group(), m.start()) for m in _TOKEN.finditer(text)]
        self.tokens += [(None, "", len(text))] * 2
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.position + ahead][1]

    def take(self) -> str:
        self.position += 1
        return self.peek(-1)

    def fail(self, expected: str) -> NoReturn:
        kind, token, column = self.tokens[self.position]
        found = repr(token) if token else "the end"
        line = re.sub(r"\s", " ", self.text)
        message = f"Expected {expected} but found {found}:\n  {line}\n  {' ' * column}^"
        if kind in ("name", "number") and self.tokens[self.position - 1][0] == "name":
            message += f"\nPut a name with spaces in back-quotes, as in `{self.peek(-1)} {token}`."
        raise FormulaError(message)

    def expect(self, token: str) -> None:
        if self.peek() != token:
            self.fail(repr(token) if token else "an operator such as '+'")
        self.take()

    def expression(self, floor: int, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise FormulaError(f"A formula may chain or nest at most {MAX_DEPTH} operations.")
        tree = self.operand(depth + 1)
        while (strength := _INFIX.get(self.peek(), 0)) > floor:
            operator = self.take()
            binds_rightwards = operator in ("^", "**")
            right = self.expression(strength - binds_rightwards, depth + 1)
            tree = Operation(operator, (tree, right))
        return tree

    def operand(self, depth: int) -> Node:
        kind, token, _ = self.tokens[self.position]
        if kind in (None, "other") or (kind == "symbol" and token not in (*_PREFIX, "(", "[")):
            self.fail("a name, a number or a bracket")
        self.take()
        if token in _PREFIX:
            return Operation(token, (self.expression(_PREFIX[token], depth),))
        if token == "(":
            inner = self.expression(0, depth)
            self.expect(")")
            return Call("(", (inner,))
        if token == "[":
            return self.call("[", "]", depth)
        if kind == "number" or token in TRUTH:
            return Constant(TRUTH[token] if token in TRUTH else float(token), token)
        if kind == "label":
            return Constant(token[1:-1], token)
        if kind == "name" and self.peek() == "(":
            self.take()
            return self.call(token, ")", depth)
        return Name(token.strip("`"))

    def call(self, function: str, closer: str, depth: int) -> Call:
        arguments: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        while self.peek() != closer:
            if arguments or keywords:
                if self.peek() != ",":
                    self.fail(f"',' or {closer!r}")
                self.take()
            if self.peek(1) == "=":
                keyword, _ = self.take(), self.take()
                keywords.append((keyword, self.expression(0, depth)))
            else:
                arguments.append(self.expression(0, depth))
        self.take()
        return Call(function, tuple(arguments), tuple(keywords))
