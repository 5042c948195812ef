"""Draws, weighted or not, as the one tidy table in which every estimate is reported."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jointrec_bayes.errors import DataError, FormulaError

COLUMNS = ("mean", "median", "lower", "upper")
MAX_ROWS = 20_000_000
MAX_DRAWN_VALUES = 250_000_000

type Estimates = pd.DataFrame | xr.Dataset


def tails(prob: float) -> list[float]:
    """Give the quantiles of the median and of an equal-tailed interval."""
    if not (isinstance(prob, Real) and 0 < prob < 1):
        raise FormulaError(f"prob={prob!r} must lie between 0 and 1, such as 0.95.")
    return [0.5, (1 - prob) / 2, (1 + prob) / 2]


def read_times(times: object, name: str = "times") -> np.ndarray:
    """Read one time or several, keeping their order."""
    is_flat = not isinstance(times, list | tuple) or all(np.ndim(each) == 0 for each in times)
    values = np.atleast_1d(np.asarray(times if is_flat else None))
    if (
        values.ndim != 1
        or not values.size
        or values.dtype.kind not in "iuf"
        or not np.isfinite(values).all()
    ):
        raise DataError(
            f"{name} must be a finite number or a list of them, in the model's time unit."
        )
    return values.astype(float)


def refuse_too_large(rows: int, draws_of_each: int) -> None:
    """Refuse a result that would not fit in memory."""
    if rows > MAX_ROWS or rows * draws_of_each > MAX_DRAWN_VALUES:
        asked = f"{rows:,} estimates" + (
            f" of {draws_of_each:,} draws each" if draws_of_each else ""
        )
        raise DataError(
            f"The result would hold {asked}; the limits are {MAX_ROWS:,} estimates and "
            f"{MAX_DRAWN_VALUES:,} drawn values. Ask for fewer times or subjects at once."
        )


def summarise(draws: np.ndarray, prob: float) -> np.ndarray:
    """Reduce equally likely draws along the first axis to a last axis of `COLUMNS`."""
    with np.errstate(invalid="ignore"):
        return np.stack([draws.mean(axis=0), *np.quantile(draws, tails(prob), axis=0)], axis=-1)


type Label = tuple[str | None, str]
"""A quantity, and the part that it belongs to where several parts have one of that name."""


def tidy(keys: Mapping[str, Any], summaries: Mapping[Label, np.ndarray]) -> pd.DataFrame:
    """Build the table from each key's values, and each quantity's summaries in the same order."""
    count = len(summaries)
    rows = pd.DataFrame(keys)
    table = rows.take(np.repeat(np.arange(len(rows)), count)).reset_index(drop=True)
    parts, quantities = (pd.array(each, dtype="str") for each in zip(*summaries, strict=True))
    within = np.tile(np.arange(count), len(rows))
    if any(part for part, _ in summaries):
        table["part"] = parts.take(within)
    table["quantity"] = quantities.take(within)
    values = np.stack([each.reshape(-1, len(COLUMNS)) for each in summaries.values()], axis=1)
    table[list(COLUMNS)] = values.reshape(-1, len(COLUMNS))
    return table


def as_dataset(
    draws: Mapping[Label, np.ndarray], dims: tuple[str, ...], coords: Mapping[str, Any]
) -> xr.Dataset:
    """Label draws. A quantity that belongs to one of several parts is named `part:quantity`."""
    names = [quantity if part is None else f"{part}:{quantity}" for part, quantity in draws]
    return xr.Dataset({n: (dims, v) for n, v in zip(names, draws.values(), strict=True)}, coords)
