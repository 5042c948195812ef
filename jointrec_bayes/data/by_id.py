"""Match a user's values, one for each subject, to the subjects' ids."""

from typing import Any

import pandas as pd
from pandas.api.types import is_integer_dtype

from jointrec_bayes.data.decoding import decoded
from jointrec_bayes.errors import DataError, listed


def values_by_id(values: pd.Series | dict[Any, Any], ids: pd.Index, what: str) -> pd.Series:
    """Give the values in the order of `ids`, missing where absent. Errors call them `what`.

    Pass all of the cohort's ids, even if only some are wanted: they tell ids from row numbers.
    """
    series, id = pd.Series(values), ids.name or "id"
    if isinstance(values, pd.Series) and may_be_row_numbers(series, ids):
        raise DataError(
            f"{what}: the Series seems to be indexed by row number ({listed(series.index, 3)}), "
            f"not by {id}. Take it from table.groupby({id!r})[column].first(). If its index does "
            f"hold ids, say so with .rename_axis({id!r})."
        )
    if len(repeated := series.index[series.index.duplicated()].unique()):
        raise DataError(
            f"{what}: the Series repeats an id ({listed(repeated)}). "
            "Give one value for each subject."
        )
    return decoded(series).set_axis(decoded(series.index.to_series()).array).reindex(ids)


def may_be_row_numbers(series: pd.Series, ids: pd.Index) -> bool:
    """Suspect whole numbers not named as the id, since `groupby` and `set_index` give that name."""
    index = series.index
    if index.name in (ids.name or "id", "id") or index.empty or not is_integer_dtype(index):
        return False
    if isinstance(index, pd.RangeIndex) and index.name is None and index.start == 0:
        return True
    # Written out by hand, a Series has no name, and may hold an id too many. Nor has one
    # computed from two columns, whose row numbers may have gaps but seldom lack 0.
    starts_as_rows = 0 in index and 0 not in ids
    if series.name is None and not starts_as_rows and sorted(index) != list(range(len(index))):
        return False
    # In a table of subjects, the row numbers may all be ids too.
    is_column = series.name is not None and index.name is None
    return not index.isin(ids).all() or (is_column and index.max() < len(ids))
