"""Compare labels: with each other as a reader sees them, and with those quoted in a formula."""

import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from jointrec_bayes.errors import DataError, listed
from jointrec_bayes.spec.syntax import Constant, Name, Node, Operation, children, variables


def fold(text: str) -> str:
    """Reduce a label to what a reader sees in it, whatever its case and spacing."""
    spaced = " ".join(unicodedata.normalize("NFC", text).split())
    return "".join(filter(str.isprintable, spaced)).casefold()


def compared_values(node: Node) -> dict[str, list[float | str]]:
    """Find the labels and numbers with which an expression compares each column for equality."""
    if isinstance(node, Operation) and node.operator in ("==", "!=", "%in%"):
        sides = [*node.operands, *(children(node.operands[1]) if node.operator == "%in%" else ())]
        values = [side.value for side in sides if isinstance(side, Constant)]
        is_bare = any(isinstance(operand, Name) for operand in node.operands)
        if any(is_bare or isinstance(value, str) for value in values):
            return {variables(node)[0]: values}
    found: dict[str, list[float | str]] = {}
    for child in children(node):
        for name, values in compared_values(child).items():
            found.setdefault(name, []).extend(values)
    return found


def compared_labels(node: Node) -> dict[str, list[str]]:
    """Find the quoted labels with which an expression compares each column."""
    return {
        name: texts
        for name, values in compared_values(node).items()
        if (texts := [value for value in values if isinstance(value, str)])
    }


def check_comparison(name: str, wanted: list[str], values: np.ndarray, must_occur: bool) -> None:
    """Refuse a comparison with a label that can only be a slip."""
    if values.dtype != object:
        raise DataError(f"{name!r} holds numbers, so compare it with a number, not {wanted[0]!r}.")
    found = list(pd.unique(values))
    folded = {fold(text) for text in found}
    for text in wanted:
        if text not in found and (must_occur or fold(text) in folded):
            raise DataError(f"{name!r} is never {text!r}. Its labels are {listed(found, 10)}.")


def refuse_arithmetic_on(text_columns: Collection[str], node: Node) -> None:
    """Refuse an expression that treats a column of labels as a number."""
    if isinstance(node, Name) and node.name in text_columns:
        raise DataError(
            f"{node.name!r} holds labels, but the formula computes with it. Use it as a term of "
            f'its own, or compare it with a quoted label, as in {node} == "yes".'
        )
    is_comparison = isinstance(node, Operation) and node.operator in ("==", "!=", "%in%")
    if not (
        is_comparison and any(isinstance(c, Name) for c in children(node)) and compared_labels(node)
    ):
        for child in children(node):
            refuse_arithmetic_on(text_columns, child)
