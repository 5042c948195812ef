"""Read single columns of a user's table as numbers or labels, or say exactly why not."""

import difflib
import re
from dataclasses import dataclass
from typing import Any, NoReturn

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jointrec_bayes.data.labels import check_comparison, compared_labels, fold, refuse_arithmetic_on
from jointrec_bayes.errors import DataError, counted, listed
from jointrec_bayes.spec.calculus import Dual, evaluate
from jointrec_bayes.spec.factors import level_label
from jointrec_bayes.spec.syntax import Name, Node, label, variables

type AnyFrame = Any  # pandas or Polars, which is no dependency.

_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_TEXT = ("string", "mixed", "mixed-integer")
_LOOKS_NUMERIC = re.compile(
    r"[<>≤≥]?=?\s*[-+\u2212(]?[$€£]?\s*-?[.,]?\d[\d.,'\u2019\s]*(?:e[-+]?\d+)?[%$€£)]?"
)
_LOOKS_LIKE_A_DATE = re.compile(r"\d{1,4}([-/])\d{1,2}\1\d{1,4}(?:[ t][\d:.+z-]+)?")
_MEANS_MISSING = {
    "",
    ".",
    "-",
    "?",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "<na>",
    "null",
    "#value!",
    "#div/0!",
    "#ref!",
}
_CONVERT = "Convert with pd.to_numeric, or read the file with decimal=, thousands= or na_values=."
_FILL_IN = "Fill in the values, or drop those subjects from both tables."


@dataclass(frozen=True)
class Table:
    """A user's table, under the name by which errors call it."""

    name: str
    frame: pd.DataFrame
    id: str

    @classmethod
    def of(cls, name: str, frame: object, id: str) -> "Table":
        """Wrap a table after checking its ids."""
        frame = as_pandas(frame)
        if not isinstance(frame, pd.DataFrame):
            raise DataError(
                f"{name} must be a pandas or Polars DataFrame, not {type(frame).__name__}."
            )
        table = cls(name, frame, id)
        ids = table.column(id)
        if (missing := ids.isna() | (ids.astype(str).str.strip() == "")).any():
            raise DataError(
                f"{name}[{id!r}] is missing in {counted(missing.sum(), 'row')} (index "
                f"{listed(frame.index[missing])}). Fill in the ids, or drop empty rows."
            )
        return table

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def where(self, keep: np.ndarray) -> "Table":
        """Keep some rows."""
        return Table(self.name, self.frame[keep], self.id)

    @property
    def ids(self) -> pd.Index:
        """Each row's id, in a plain type."""
        return pd.Index(np.asarray(self.column(self.id))).infer_objects()

    def positions_in(self, ids: pd.Index, holder: str, remedy: str) -> np.ndarray:
        """Find each row's subject among the `ids` of the table named `holder`."""
        own = self.ids
        if pd.api.types.is_numeric_dtype(ids) != pd.api.types.is_numeric_dtype(own):
            remedy = f"The ids are {own.dtype} there and {ids.dtype} in {holder}: use one type."
        subject = ids.get_indexer(own)
        self.refuse(subject < 0, self.id, f"names a subject who is not in {holder}", remedy)
        return subject

    def column(self, name: str) -> pd.Series:
        """Find a column, or say what the table holds instead."""
        if name not in self:
            raise DataError(f"{self.name} has no column {name!r}. {self.instead_of(name)}")
        if (self.frame.columns == name).sum() > 1:
            raise DataError(f"{self.name} has several columns named {name!r}. Keep one.")
        return self.frame[name]

    def instead_of(self, name: str) -> str:
        """Suggest what an absent column may be called here."""
        names = [str(column) for column in self.frame.columns]
        by_folded = {fold(column): column for column in names}
        if name in self.frame.index.names:
            return f"It is the index of {self.name}: use .reset_index()."
        if sum(not column.startswith("Unnamed: ") for column in names) == 1:
            return f"Its header is {listed(names)}: does reading the file need sep= or skiprows=?"
        if close := difflib.get_close_matches(fold(name), by_folded, n=1, cutoff=0.75):
            return f"Did you mean {by_folded[close[0]]!r}?"
        return f"The columns of {self.name} are {listed(names, 15)}."

    def refuse(self, rows: np.ndarray, column: str, fault: str, remedy: str) -> None:
        """Raise if any row has the fault."""
        if rows.any():
            self.fail(rows, column, fault, remedy)

    def fail(self, rows: np.ndarray, column: str, fault: str, remedy: str) -> NoReturn:
        """Raise the error that names the table, the column, the rows and the remedy."""
        raise DataError(
            f"{self.name}[{column!r}] {fault} in {counted(int(rows.sum()), 'row')} "
            f"({self.id} {listed(self.ids[rows].unique())}). {remedy}"
        )

    def is_text(self, name: str) -> bool:
        """Tell whether a column holds text rather than numbers."""
        return self._kind(name) in _TEXT

    def is_numeric(self, name: str) -> bool:
        """Tell whether a column holds numbers, True and False, or nothing."""
        return self._kind(name) in _NUMERIC

    def is_boolean(self, name: str) -> bool:
        """Tell whether a column holds True and False."""
        return self._kind(name) == "boolean"

    def is_categorical(self, name: str) -> bool:
        """Tell whether a column's type declares it to be labels."""
        return isinstance(self.column(name).dtype, pd.CategoricalDtype)

    def numbers(self, name: str, allow_missing: bool = False) -> np.ndarray:
        """Read a column of finite numbers."""
        column = self.column(name)
        if self.is_text(name):
            self._refuse_text(name, "numbers", _CONVERT)
        if not self.is_numeric(name):
            raise DataError(
                f"{self.name}[{name!r}] holds {self._kind(name)} values, not numbers. Give times "
                "as numbers since each subject's origin, such as (date - origin).dt.days / 365.25. "
                "jr.counting_process and jr.measurements do this."
            )
        if not pd.api.types.is_numeric_dtype(column):
            column = column.astype(object).where(column.notna(), np.nan)
        values = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
        self.refuse(np.isinf(values), name, "is infinite", "Correct those values.")
        if not allow_missing:
            self.refuse(np.isnan(values), name, "is missing", _FILL_IN)
        return values

    def labels(self, name: str, declared: bool) -> np.ndarray:
        """Read a column of labels. Unless they are declared, suspect numbers and misspellings."""
        codes, found = pd.factorize(self.column(name))
        self.refuse(codes < 0, name, "is missing", _FILL_IN)
        spelt = np.array([level_label(value) for value in found.tolist()], dtype=object)
        if declared or self.is_categorical(name):
            return spelt[codes]
        declare = f"If these really are labels, write C({Name(name)}) or use a Categorical."
        folded = pd.Series([fold(text) for text in spelt], dtype=object)
        is_number = folded.map(_LOOKS_NUMERIC.fullmatch).notna()
        blanks = _MEANS_MISSING - {"-"} if "+" in folded.values else _MEANS_MISSING
        for suspects, fault, remedy in (
            (folded.isin(blanks), "marks missing values with text", _FILL_IN),
            (
                folded.map(_LOOKS_LIKE_A_DATE.fullmatch).notna(),
                "holds dates stored as text",
                "Turn them into numbers, such as years since a fixed day.",
            ),
            (~is_number & (is_number.mean() > 0.5), "mixes numbers with text", _CONVERT),
            (is_number, "holds numbers stored as text", _CONVERT),
            (
                folded.duplicated(keep=False),
                "has labels that differ only in case or spaces",
                "Spell them alike.",
            ),
        ):
            shown = f"{fault} ({listed(spelt[suspects.to_numpy()])})"
            self.refuse(suspects.to_numpy()[codes], name, shown, f"{remedy} {declare}")
        return spelt[codes]

    def indicator(self, node: Node) -> np.ndarray:
        """Read a 0/1 column, or a condition such as `status == "dead"`."""
        if isinstance(node, Name) and self.is_text(node.name):
            remedy = f'Convert it, or in Surv() name the event\'s label: {node} == "...".'
            self._refuse_text(node.name, "0/1 or True/False", remedy)
        values = self.expression(node)
        if (other := (values != 0) & (values != 1)).any():
            codes = [level_label(code) for code in np.unique(values[other]).tolist()]
            remedy = f"Recode it, or in Surv() write {node} == {codes[-1]}."
            self.fail(other, label(node), f"is not 0 or 1 ({listed(codes)})", remedy)
        return values == 1

    def expression(self, node: Node, allow_missing: bool = False) -> np.ndarray:
        """Evaluate an expression of this table's columns, to finite numbers."""
        compared = compared_labels(node)
        columns = {
            name: self.labels(name, declared=False)
            if name in compared and (self.is_text(name) or not len(self.frame))
            else self.numbers(name, allow_missing)
            for name in variables(node)
        }
        for name, wanted in compared.items():
            check_comparison(name, wanted, columns[name], must_occur=False)
        text = [name for name, values in columns.items() if values.dtype == object]
        refuse_arithmetic_on(text, node)
        values = np.asarray(evaluate(node, lambda name: Dual(columns[name])).value, dtype=float)
        missing = np.any([pd.isna(column) for column in columns.values()], axis=0)
        remedy = "The log of zero is a common cause: correct those values or change the formula."
        self.refuse(~np.isfinite(values) & ~missing, label(node), "is not finite", remedy)
        return np.where(missing, np.nan, values)

    def _kind(self, name: str) -> str:
        column = self.column(name)
        if not column.notna().any():
            return "empty"
        kind = infer_dtype(column.cat.categories if self.is_categorical(name) else column)
        return "string" if kind == "unknown-array" else kind

    def _refuse_text(self, name: str, wanted: str, remedy: str) -> NoReturn:
        column = self.column(name).astype(object)
        unreadable = (pd.to_numeric(column, errors="coerce").isna() & column.notna()).to_numpy()
        rows = unreadable if unreadable.any() else column.notna().to_numpy()
        fault = f"must hold {wanted}, but holds text ({listed(column[rows].unique())})"
        self.fail(rows, name, fault, remedy)


def as_pandas(given: Any) -> Any:
    """Convert another library's table to pandas, and leave anything else as it is."""
    if isinstance(given, pd.DataFrame):  # narwhals would refuse repeated names, even unused ones.
        return given
    frame = nw.from_native(given, eager_only=True, pass_through=True)
    return frame.to_pandas() if isinstance(frame, nw.DataFrame) else given
