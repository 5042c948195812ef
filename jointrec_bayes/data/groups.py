"""Group a cohort's subjects, for results by group."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.by_id import values_by_id
from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.data.covariates import MAX_LEVELS
from jointrec_bayes.data.suspects import is_flag
from jointrec_bayes.data.table import AnyFrame, as_pandas
from jointrec_bayes.errors import DataError, counted, listed

_TAKEN = ("time", "part", "quantity", "mean", "median", "lower", "upper")


def constant_columns(cohort: Cohort, *tables: AnyFrame | None) -> pd.DataFrame:
    """Collect, by subject, the columns of the user's tables that hold one value for each."""
    found = {}
    for table in (as_pandas(each) for each in tables if each is not None and len(each)):
        table = table.loc[:, ~table.columns.duplicated()]
        subject = cohort.ids.get_indexer(np.asarray(table[cohort.ids.name]))
        known, first, which = np.unique(subject, return_index=True, return_inverse=True)
        for name, column in table.items():
            # A column of lists or the like groups nobody, and the model may never read it.
            with suppress(TypeError, NotImplementedError):
                codes = pd.factorize(column, sort=True)[0]
                if np.array_equal(codes, codes[first][which]):
                    found[name] = column.iloc[first].set_axis(known).reindex(range(len(cohort)))
    return pd.DataFrame(found, index=range(len(cohort)))


def groupings(by: Any) -> list[Any]:
    """List the names and Series in a `by` argument."""
    if by is None:
        return []
    return list(by) if isinstance(by, list | tuple) else [by]


def read_groups(cohort: Cohort, others: pd.DataFrame | None, by: Any) -> pd.DataFrame:
    """Give each subject's group from column names, or from a Series indexed by id.

    A covariate of the model is read at entry. `others` are the columns that the model does not use.
    """
    groups = {}
    for each in groupings(by):
        if isinstance(each, pd.Series):
            name, values = str(each.name or "group"), values_by_id(each, cohort.ids, "by").array
        else:
            name, values = str(each), _column(cohort, others, each)
        if (unknown := pd.isna(values)).any():
            raise DataError(
                f"by: {name!r} is missing for {counted(int(unknown.sum()), 'subject')} "
                f"(id {listed(cohort.ids[unknown])}). Give everyone a group."
            )
        name = f"{name}_group" if name in _TAKEN else name
        if name in groups:
            raise DataError(f"by has two groupings named {name!r}. Give each Series its own name.")
        groups[name] = values
    table = pd.DataFrame(groups, index=range(len(cohort)))
    if groups and (count := len(table.drop_duplicates())) > MAX_LEVELS:
        raise DataError(f"by gives {count:,} groups; the limit is {MAX_LEVELS}. Use pd.qcut first.")
    return table


def group_members(groups: pd.DataFrame) -> Iterator[tuple[tuple[Any, ...], np.ndarray]]:
    """Give each group's key, and the positions of its subjects."""
    if groups.columns.empty:
        yield (), np.arange(len(groups))
        return
    for key, members in groups.reset_index(drop=True).groupby(list(groups)):
        yield key, members.index.to_numpy()


def group_name(groups: pd.DataFrame, key: tuple[Any, ...]) -> str:
    """Write "arm = B, sex = F"."""
    return ", ".join(f"{column} = {level}" for column, level in zip(groups, key, strict=True))


def _column(cohort: Cohort, others: pd.DataFrame | None, name: Any) -> Any:
    covariates = [*cohort.rows.covariates, *cohort.visits.covariates]
    known = list(dict.fromkeys([*covariates, *([] if others is None else others)]))
    if not isinstance(name, str) or name not in known:
        raise DataError(
            "by takes a Series indexed by id, or columns with one value a subject: "
            f"{listed(known, 30)}. A saved fit keeps only the columns that its model uses."
        )
    if name not in covariates and others is not None:
        column = others[name]
        if is_flag(map(str, column.dropna().unique())):
            column = column.astype(object).fillna("")
        return column.array
    places = cohort.places(np.arange(len(cohort)), cohort.entry, inclusive=True)
    values = cohort.covariate(name, places, for_marker=False)
    if name in cohort.coding.text:
        return pd.Categorical(values, cohort.coding.levels[name])
    return values.astype(int) if np.all(values % 1 == 0) else values
