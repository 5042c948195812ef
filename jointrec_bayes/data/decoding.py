"""Undo what `pandas.read_sas` leaves in a column: text as bytes, and zeros that are not quite 0."""

from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype

# A transport file holds IBM floating point, whose zero pandas reads as this, the smallest number.
_SAS_ZERO = 16.0**-65


def decoded(column: pd.Series) -> pd.Series:
    """Give the values that were stored. Bytes that are not UTF-8 stay, as they may go unused."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = pd.Series(column.cat.categories)
        if (mended := decoded(labels)) is not labels:
            return column.cat.rename_categories(list(mended))
    elif is_float_dtype(column):
        if (zeros := column.to_numpy(float, na_value=np.nan) == _SAS_ZERO).any():
            return column.mask(zeros, 0.0)
    elif column.dtype.kind in "OS" and infer_dtype(column) == "bytes":
        with suppress(UnicodeDecodeError):
            return column.astype(object).map(bytes.decode, na_action="ignore")
    return column
