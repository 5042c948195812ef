"""Recognise fitted subjects among those to be scored, by their data."""

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort

# With fewer measurements and events, two people's records can agree by chance.
_TELLING = 3


def were_fitted(fitted: Cohort, new: Cohort) -> np.ndarray:
    """Mark the new subjects whose whole record is that of exactly one fitted subject.

    A short record must have the same id too.
    """
    known, (marks, size) = pd.Series(_fingerprints(fitted)[0]), _fingerprints(new)
    known = known.drop_duplicates(keep=False)
    match = np.append(known.index, -1)[pd.Index(known).get_indexer(marks)]
    return (match >= 0) & ((size >= _TELLING) | (fitted.ids.get_indexer(new.ids) == match))


def _fingerprints(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Hash each subject's follow-up, measurements and events, however the rows are split."""
    rows, visits = cohort.rows, cohort.visits
    marks, size = _hash(cohort.entry, cohort.exit), np.zeros(len(cohort), dtype=int)
    records = [(rows.subject[flags], [rows.stop[flags]]) for flags in rows.events.values()]
    for values in visits.values.values():
        seen = ~np.isnan(values)
        records.append((visits.subject[seen], [visits.time[seen], values[seen]]))
    for subject, columns in records:
        np.add.at(marks, subject, _hash(*columns))
        np.add.at(size, subject, 1)
    return marks, size


def _hash(*columns: np.ndarray) -> np.ndarray:
    # Single precision forgives a round trip through a text file.
    table = pd.DataFrame(np.transpose(columns).astype(np.float32))
    return pd.util.hash_pandas_object(table, index=False).to_numpy(copy=True)
