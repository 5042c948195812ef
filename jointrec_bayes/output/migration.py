"""Restate the model of a fit saved in format 1 or 2, so that it says outright what it meant.

Labels and parameters stay as they are. A formula whose meaning has not changed keeps its text.
"""

import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import formulaic
import numpy as np

from jointrec_bayes.data.cohort import Rows, Visits
from jointrec_bayes.design.ambiguity import ambiguous_covariates
from jointrec_bayes.design.blueprint import draw_up
from jointrec_bayes.design.learning import Learnt
from jointrec_bayes.spec.expressions import is_logical
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Call, Constant, Name, Node, Operation, parse, rewrite
from jointrec_bayes.spec.terms import summands

type Record = dict[str, Any]


def migrated(record: Record, visits: Visits, rows: Rows) -> Record:
    """Give a saved fit's record with its specification in today's terms."""
    plain = deepcopy(record["specification"])
    for part in plain["recurrent"]:
        part["at_risk"] = part["at_risk"] or False
    for part in _parts(plain):
        _restate(part, _with_constants_expanded)
    _keep_logicals_numeric(plain, Learnt.from_plain(record["learnt"]), visits, rows)
    spec = Specification.from_plain(plain)
    for marker, part in zip(spec.markers, plain["markers"], strict=True):
        _restate(part, partial(_carried, ambiguous_covariates(spec, marker, visits)))
    return record | {"specification": plain}


def _parts(plain: Record) -> list[Record]:
    """List the parts in the order of `Specification.parts`."""
    return [*plain["markers"], *plain["recurrent"], *plain["visit_process"], *plain["terminal"]]


def _restate(part: Record, change: Callable[[Node], Node]) -> None:
    has_left = not part["formula"].lstrip().startswith("~")
    tree = parse(part["formula"] if has_left else f"1 {part['formula']}")
    assert isinstance(tree, Operation)
    left, right = tree.operands
    if (changed := change(right)) != right:
        part["formula"] = f"{left} ~ {changed}" if has_left else f"~ {changed}"


def _each_factor(change: Callable[[Node], Node], node: Node) -> Node:
    """Change each factor of some terms, and leave their algebra and any groups alone."""
    match node:
        case Call("(", (inner,)):
            return Call("(", (_each_factor(change, inner),))
        case Operation("|" | "||" | "^" | "**" as symbol, (terms, other)):
            return Operation(symbol, (_each_factor(change, terms), other))
        case Operation(symbol, operands):
            return Operation(symbol, tuple(_each_factor(change, each) for each in operands))
    return node if isinstance(node, Constant) else change(node)


def _with_constants_expanded(right: Node) -> Node:
    """Write out terms that have a 0 or 1 in brackets, which meant what it does in formulaic."""
    fixed, others, is_changed = [], [], False
    for sign, summand in summands(right):
        match summand:
            case Call("(", (Operation("|" | "||" as bar, (inner, group)),)):
                expanded = _with_constants_expanded(inner)
                is_changed |= expanded != inner
                others.append(f"({expanded} {bar} {group})")
            case Call("offset"):
                others.append(str(summand))
            case _:
                fixed.append((sign, summand))
    factors: dict[str, Node] = {}

    def placeholder(factor: Node) -> Node:
        return factors.setdefault(str(factor), Name(f"f{len(factors)}"))

    def digit(node: Node) -> Node:
        return replace(node, text=f"{node.value:.0f}") if isinstance(node, Constant) else node

    pieces = [f"{sign} {rewrite(_each_factor(placeholder, node), digit)}" for sign, node in fixed]
    if not (is_changed or any(re.search(r"\(.*(?<![\w^*])[01]\b", piece) for piece in pieces)):
        return right
    spelt = {str(name): text for text, name in factors.items()}
    written = [
        ":".join(spelt[each.expr] for each in term.factors if each.expr in spelt) or "1"
        for term in formulaic.Formula(" ".join(["1", *pieces]))
    ]
    return parse(" + ".join([*["0"] * ("1" not in written), *written, *others]))


def _keep_logicals_numeric(plain: Record, learnt: Learnt, visits: Visits, rows: Rows) -> None:
    """Write `as.numeric()` in each part whose columns R's coding of logicals would change."""
    # These formats kept a column of True and False as numbers, so any 0/1 column may be one.
    flags = [
        name
        for name, values in (visits.covariates | rows.covariates).items()
        if values.dtype != object and np.isin(values, (0, 1)).all()
    ]

    def numeric(factor: Node) -> Node:
        return Call("as.numeric", (factor,)) if is_logical(factor, flags) else factor

    as_numbers = deepcopy(plain)
    for part in _parts(as_numbers):
        _restate(part, partial(_each_factor, numeric))
    learnt = replace(learnt, coding=replace(learnt.coding, logical=flags))
    then, now = (draw_up(Specification.from_plain(each), learnt) for each in (as_numbers, plain))
    differing = {each.part for each in {*then.layout.parameters} ^ {*now.layout.parameters}}
    for named, part, restated in zip(
        now.spec.parts, _parts(plain), _parts(as_numbers), strict=True
    ):
        if named.name in differing:
            part["formula"] = restated["formula"]


def _carried(names: list[str], right: Node) -> Node:
    columns = [Name(name) for name in names]
    return rewrite(right, lambda node: Call("carried", (node,)) if node in columns else node)
