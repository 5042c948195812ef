"""Tell labels from text that stands for something else: numbers, dates or missing values."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jointrec_bayes.data.labels import fold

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
CONVERT = "Convert with pd.to_numeric, or read the file with decimal=, thousands= or na_values=."
FILL_IN = "Fill in the values, or drop those subjects from both tables."
_BOUND = re.compile(r"[<>≤≥].*")
_RANGE = re.compile(r"\d+ ?(?:\+|(?:[-\u2013]|to) ?\d+)")
_MOST_SINGLE_BANDS = 4


def is_flag(labels: Iterable[str]) -> bool:
    """Tell whether the only label besides a blank says yes, as in CDISC's flags."""
    return {fold(text) for text in labels} - {""} in ({"y"}, {"yes"})


def suspect_labels(labels: np.ndarray) -> list[tuple[np.ndarray, str, str]]:
    """Mark those of a column's distinct labels that have each fault, and give it and its remedy."""
    folded = pd.Series([fold(text) for text in labels], dtype=object)
    is_number = _match(_LOOKS_NUMERIC, folded) & (not _are_bands(folded))
    blanks = _MEANS_MISSING - {"-"} if "+" in folded.values else _MEANS_MISSING
    return [
        (folded.isin(blanks).to_numpy(), "marks missing values with text", FILL_IN),
        (
            _match(_LOOKS_LIKE_A_DATE, folded),
            "holds dates stored as text",
            "Turn them into numbers, such as years since a fixed day.",
        ),
        (~is_number & (2 * is_number.sum() > len(labels)), "mixes numbers with text", CONVERT),
        (is_number, "holds numbers stored as text", CONVERT),
        (
            folded.duplicated(keep=False).to_numpy(),
            "has labels that differ only in case or spaces",
            "Spell them alike.",
        ),
    ]


def _are_bands(folded: pd.Series) -> bool:
    """Tell "<65" beside "65-80", or "0" beside "1-2", from a limit such as "<5" among results."""
    numbers = folded[_match(_LOOKS_NUMERIC, folded) & ~_match(_BOUND, folded)]
    are_few_counts = len(numbers) <= _MOST_SINGLE_BANDS and all(map(str.isdigit, numbers))
    return numbers.empty or (are_few_counts and bool(_match(_RANGE, folded).any()))


def _match(pattern: re.Pattern[str], texts: pd.Series) -> np.ndarray:
    return texts.map(pattern.fullmatch).notna().to_numpy()
