"""Covariates that change on known dates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import latest
from jointrec_bayes.data.suspects import is_flag
from jointrec_bayes.data.table import Table
from jointrec_bayes.exports.clock import snapped
from jointrec_bayes.exports.dates import Times
from jointrec_bayes.exports.repairs import Repairs


@dataclass(frozen=True)
class Changes:
    """One covariate's values, each in force after its time, sorted by subject and time."""

    subject: np.ndarray
    time: np.ndarray
    values: pd.Series

    def after(self, subject: np.ndarray, time: np.ndarray) -> pd.Series:
        """Look up the values in force just after some times."""
        found = latest(self.subject, self.time, subject, time, inclusive=True)
        return self.values.iloc[found].reset_index(drop=True)


def read_changes(
    dates: Times,
    name: str,
    subject: np.ndarray,
    time: np.ndarray,
    people: Table,
    entry: np.ndarray,
    repairs: Repairs,
) -> Changes:
    """Read one column of `covariates`. A column of that name in `subjects` gives the start."""
    table, column = dates.table, dates.table.column(name)
    known, time = _is_filled(column), snapped(time, entry[subject])
    dates.refuse(known & np.isnan(time), "is missing", "Fill in the dates, or drop those rows.")
    first = people.column(name) if name in people else pd.Series(None, range(len(entry)), object)
    labels = [str(each) for each in (*column[known].unique(), *first.dropna().unique())]
    if known.any() and is_flag(labels):
        # A flag's blank is its "no", so everyone has a value to start from.
        raised = np.where(_is_filled(first), -np.inf, np.inf)
        first = pd.Series(np.where(raised < 0, labels[0], ""))
        np.minimum.at(raised, subject[known], time[known])
        fault = 'is blank after a "Y", which may mean no or no change,'
        table.refuse(~known & (time > raised[subject]), name, fault, 'Write "N" or "Y" there.')
    repairs.note(f"blanks in covariates[{name!r}] skipped", table.ids, ~known)
    records = pd.DataFrame({"subject": subject, "time": time, "value": column.array})[known]
    distinct = records.drop_duplicates()
    clashes = np.isin(
        np.arange(len(known)), distinct.index[distinct.duplicated(["subject", "time"])]
    )
    table.refuse(clashes, name, "has a second value at one time", "Keep one.")
    if len(first := first.dropna()):
        baseline = pd.DataFrame({"subject": first.index, "time": -np.inf, "value": first.array})
        distinct = pd.concat([baseline, distinct]) if len(distinct) else baseline
    by_entry = distinct["time"] <= entry[distinct["subject"]]
    people.refuse(
        ~np.isin(np.arange(len(entry)), distinct["subject"][by_entry]),
        people.id,
        f"names a subject with no value of covariates[{name!r}] at entry",
        f"Add a row at or before entry, or give subjects a column {name!r} to start from.",
    )
    ordered = distinct.sort_values(["subject", "time"])
    owner, codes = ordered["subject"].to_numpy(), pd.factorize(ordered["value"])[0]
    changed = ordered[(np.diff(owner, prepend=-1) != 0) | (np.diff(codes, prepend=-1) != 0)]
    # Complex keys cannot hold an infinite time, and all times before the origin are alike.
    times = np.maximum(changed["time"].to_numpy(), 0)
    return Changes(changed["subject"].to_numpy(), times, changed["value"])


def _is_filled(column: pd.Series) -> np.ndarray:
    return (column.notna() & column.astype("str").str.strip().ne("")).to_numpy(bool)
