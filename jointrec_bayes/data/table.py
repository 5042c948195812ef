"""Read single columns of a user's table as numbers or labels, or say exactly why not."""

import difflib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NoReturn

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jointrec_bayes.data.decoding import decoded
from jointrec_bayes.data.labels import check_comparison, compared_labels, fold, refuse_arithmetic_on
from jointrec_bayes.data.suspects import CONVERT, FILL_IN, is_flag, suspect_labels
from jointrec_bayes.errors import DataError, counted, listed
from jointrec_bayes.spec.calculus import Dual, evaluate
from jointrec_bayes.spec.factors import level_label
from jointrec_bayes.spec.syntax import Name, Node, label, variables

type AnyFrame = Any  # pandas or Polars, which is no dependency.

_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_TEXT = ("string", "mixed", "mixed-integer", "bytes")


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
        blanks = [each for each in ids.unique() if isinstance(each, str) and not each.strip()]
        if (missing := ids.isna() | ids.astype(object).isin(blanks)).any():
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
            self._refuse_text(name, "numbers", CONVERT)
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
            self.refuse(np.isnan(values), name, "is missing", FILL_IN)
        return values

    def labels(self, name: str, declared: bool, expected: Collection[str] = ()) -> np.ndarray:
        """Read a column of labels. Unless they are declared, suspect numbers and misspellings.

        An empty cell is the label "" if these and the `expected` labels are a flag's.
        """
        codes, found = pd.factorize(self.column(name))
        self.refuse(
            np.array([*(isinstance(value, bytes) for value in found), False])[codes],
            name,
            "holds bytes that could not be decoded as UTF-8",
            'Read the file with its encoding, such as encoding="latin-1".',
        )
        spelt = np.array([level_label(value) for value in found.tolist()], dtype=object)
        may_be_blank = is_flag([*spelt, *expected])
        if may_be_blank:
            spelt = np.array([*(text if fold(text) else "" for text in spelt), ""], dtype=object)
        else:
            self.refuse(codes < 0, name, "is missing", FILL_IN)
        if not (declared or self.is_categorical(name)):
            declare = f"If these really are labels, write C({Name(name)}) or use a Categorical."
            for suspects, fault, remedy in suspect_labels(spelt):
                suspects = suspects & ~(may_be_blank & (spelt == ""))
                shown = f"{fault} ({listed(spelt[suspects])})"
                self.refuse(suspects[codes], name, shown, f"{remedy} {declare}")
        return spelt[codes]

    def indicator(self, node: Node, remedy: str | None = None) -> np.ndarray:
        """Read a 0/1 column, or a condition such as `status == "dead"`."""
        if isinstance(node, Name) and self.is_text(node.name):
            advice = f'Convert it, or in Surv() name the event\'s label: {node} == "...".'
            self._refuse_text(node.name, "0/1 or True/False", remedy or advice)
        values = self.expression(node)
        if (other := (values != 0) & (values != 1)).any():
            codes, sizes = np.unique(values, return_counts=True)
            spelt = np.array([level_label(code) for code in codes.tolist()])
            tally = ", ".join(f"{c} in {n:,}" for c, n in zip(spelt[:8], sizes, strict=False))
            advice = (
                f"Its codes, with their numbers of rows, are {tally}{', ...' * (len(codes) > 8)}. "
                f"Recode it, or in Surv() say which mean the event, as {node} == code or "
                f"{node} %in% c(...). If it counts events, give each its own row."
            )
            fault = f"is not 0 or 1 ({listed(spelt[(codes != 0) & (codes != 1)])})"
            self.fail(other, label(node), fault, remedy or advice)
        return values == 1

    def expression(self, node: Node, allow_missing: bool = False) -> np.ndarray:
        """Evaluate an expression of this table's columns, to finite numbers."""
        compared = compared_labels(node)
        columns = {
            name: self.labels(name, declared=False, expected=compared[name])
            if name in compared and self._kind(name) in (*_TEXT, "empty")
            else self.numbers(name, allow_missing)
            for name in variables(node)
        }
        for name, wanted in compared.items():
            check_comparison(name, wanted, columns[name], must_occur=False)
        text = [name for name, values in columns.items() if values.dtype == object]
        refuse_arithmetic_on(text, node)
        values = np.asarray(evaluate(node, lambda name: Dual(columns[name])).value, dtype=float)
        missing = allow_missing & np.any([self.column(name).isna() for name in columns], axis=0)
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
    """Give any library's table as pandas, with its values decoded. Leave anything else as it is."""
    if not isinstance(given, pd.DataFrame):  # narwhals would refuse repeated names, even if unused.
        frame = nw.from_native(given, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            return given
        given = frame.to_pandas()
        # Unlike an Enum, a Polars Categorical lists its labels in the order in which they came.
        for name in (name for name, kind in frame.schema.items() if kind == nw.Categorical):
            if not (labels := given[name].cat).ordered:
                given[name] = labels.reorder_categories(labels.categories.sort_values())
    table = given.copy(deep=False)
    for position, (_, column) in enumerate(given.items()):
        if (mended := decoded(column)) is not column:
            table.isetitem(position, mended.array)
    return table
