"""Read a marker's measurements: their family's values, and their detection limits."""

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Coding
from jointrec_bayes.data.table import Table
from jointrec_bayes.errors import DataError, DataWarning, listed, warn
from jointrec_bayes.spec.calculus import Dual, evaluate
from jointrec_bayes.spec.parts import Marker
from jointrec_bayes.spec.syntax import Name

_SIDES = {"left": -1, "<": -1, "none": 0, "": 0, "right": 1, ">": 1}
_MOST_COPIES = 0.25
_ENOUGH_MEASURED = 3


def has_labels(marker: Marker, table: Table) -> bool:
    """Tell whether a Bernoulli marker is given as two labels."""
    is_bare = marker.family == "bernoulli" and isinstance(marker.parsed.response, Name)
    return is_bare and table.is_text(marker.column)


def read_marker(
    marker: Marker, table: Table, coding: Coding, training: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give the values, NaN where missing, and their lower and upper limits (visits, 2).

    Both are on the scale of the left-hand side. A censored value is its limit.
    """
    name, limits = marker.column, np.tile([-np.inf, np.inf], (len(table.frame), 1))
    if name in coding.text and marker.family == "bernoulli":
        seen, levels = table.column(name).notna().to_numpy(), coding.levels[name]
        values = np.full(len(seen), np.nan)
        values[seen] = pd.Index(levels).get_indexer(table.where(seen).labels(name, declared=True))
        table.refuse(values < 0, name, "has an unknown label", f"The model knows {listed(levels)}.")
        return values, limits
    if marker.is_censored:
        raw = table.numbers(name, allow_missing=True)
        raw_limits = _raw_limits(marker, table, raw, training)
        table = Table(
            table.name, table.frame.assign(**{name: np.clip(raw, *raw_limits.T)}), table.id
        )
        limits = transformed_limits(marker, raw_limits)
    values = table.expression(marker.parsed.response, allow_missing=True)
    if marker.family == "bernoulli":
        wrong = ~np.isin(values, (0, 1)) & ~np.isnan(values)
        table.refuse(wrong, marker.name, "is not 0 or 1", "Recode it, or give two labels.")
    if marker.family in ("poisson", "negative_binomial"):
        wrong = (values < 0) | (values % 1 > 0)
        table.refuse(wrong, marker.name, "is not a count", "Use whole numbers, or another family.")
    return values, limits


def refuse_copies(
    marker: Marker, table: Table, time: np.ndarray, values: np.ndarray, limits: np.ndarray
) -> None:
    """Refuse measurements that a merge has multiplied. Counts and limits may rightly repeat."""
    if marker.family not in ("gaussian", "student_t"):
        return
    measured = (values > limits[:, 0]) & (values < limits[:, 1])
    copies = measured & pd.DataFrame({0: table.ids, 1: time, 2: values}).duplicated().to_numpy()
    if copies.sum() > _MOST_COPIES * measured.sum():
        table.fail(
            copies,
            marker.column,
            "is an exact copy of another row's subject, time and value",
            "Each would count as a new measurement. A merge with a table of several rows a "
            "subject is the usual cause: mend the merge, or use drop_duplicates().",
        )


def stated_limits(marker: Marker, table: Table, needed: np.ndarray) -> np.ndarray:
    """Give `lower_limit` and `upper_limit` on the raw scale. An empty cell is no limit."""
    limits = np.tile([-np.inf, np.inf], (len(table.frame), 1))
    for k, limit in enumerate((marker.lower_limit, marker.upper_limit)):
        if limit is not None:
            given = table.numbers(limit, allow_missing=True) if isinstance(limit, str) else limit
            limits[:, k] = np.where(np.isnan(given), limits[:, k], given)
    crossed = needed & (limits[:, 0] >= limits[:, 1])
    table.refuse(crossed, marker.column, "has its lower limit above its upper", "Correct them.")
    return limits


def transformed_limits(marker: Marker, raw: np.ndarray) -> np.ndarray:
    """Put limits on the scale of the left-hand side, which may reverse their order."""
    response, finite = marker.parsed.response, np.isfinite(raw)
    value, slope = evaluate(response, lambda _: Dual(raw[finite], 1.0))
    if not np.isfinite(value).all() or (np.any(slope > 0) and np.any(slope < 0)):
        raise DataError(f"{response} must be finite and monotone at its detection limits.")
    limits = raw * (-1 if np.any(slope < 0) else 1)
    limits[finite] = value
    return limits[:, ::-1] if np.any(slope < 0) else limits


def _raw_limits(marker: Marker, table: Table, raw: np.ndarray, training: bool) -> np.ndarray:
    limits = stated_limits(marker, table, ~np.isnan(raw))
    for option, limit, caught in (
        ("lower_limit", marker.lower_limit, raw <= limits[:, 0]),
        ("upper_limit", marker.upper_limit, raw >= limits[:, 1]),
    ):
        if training and limit is not None and not caught.any():
            warn(
                f"{option}={limit!r} catches no value of visits[{marker.column!r}]. A limit is on "
                "the scale of the raw column.",
                DataWarning,
            )
    if marker.censored:
        sides = _sides(table, marker.censored, raw, training)
        for k, sign in enumerate((-1, 1)):
            if (caught := sides == sign).any():
                # A measured value's limit is unknown. Replicates take the usual one, if it fits.
                usual = np.median(raw[caught])
                limits[sign * raw < sign * usual, k] = usual
                limits[caught, k] = raw[caught]
                limits[caught, 1 - k] = -sign * np.inf
    return limits


def _sides(table: Table, name: str, raw: np.ndarray, training: bool) -> np.ndarray:
    """Read -1 below a limit and 1 above, from those numbers, from words, or from True for below."""
    needed = ~np.isnan(raw)
    if table.is_text(name):
        words = table.column(name).astype(object).fillna("").astype(str).str.strip().str.casefold()
        sides = words.map(_SIDES).to_numpy(float, na_value=np.nan)
    else:
        sides = table.numbers(name, allow_missing=True) * (-1 if table.is_boolean(name) else 1)
    remedy = 'Use "left", "none" and "right"; or -1, 0 and 1; or True for below the limit.'
    table.refuse(needed & ~np.isin(sides, (-1, 0, 1)), name, "is not a kind of censoring", remedy)
    sides = np.where(needed, sides, 0)
    if not table.is_text(name) and sides.any():
        _refuse_doubtful_side(table, name, raw, sides, training)
    return sides


def _refuse_doubtful_side(
    table: Table, name: str, raw: np.ndarray, sides: np.ndarray, training: bool
) -> None:
    """Hold a flag against the values that it marks, since files store True and 1 alike."""
    flagged, measured = raw[sides != 0], raw[(sides == 0) & ~np.isnan(raw)]
    are_high = len(measured) >= _ENOUGH_MEASURED and flagged.min() > np.median(measured)
    if sides.min() >= 0 and not (are_high and len(set(flagged)) < len(set(measured))):
        fault = "is 1, which could mean below the limit or above it,"
    elif sides.max() <= 0 and are_high and training:
        fault = "marks high values as below the limit"
    else:
        return
    remedy = f'Say which with words, as in np.where(visits[{name!r}], "left", "none"), or "right".'
    table.fail(sides != 0, name, fault, remedy)
