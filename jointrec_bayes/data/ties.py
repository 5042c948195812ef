"""Make times equal that differ only by rounding, for estimators that depend on their order."""

from dataclasses import replace

import numpy as np

from jointrec_bayes.data.cohort import Cohort

# A share of the mean follow-up, not of each time: the error of a difference, such as age at exit
# less age at entry, does not shrink with that difference.
_CLOSE = 1e-8


def tie_times(cohort: Cohort, times: np.ndarray) -> tuple[Cohort, np.ndarray]:
    """Give each run of nearly equal times one value, both in a cohort and in the `times` asked for.

    That value is a time asked for if the run has one, and otherwise the earliest.
    """
    rows, visits = cohort.rows, cohort.visits
    columns = [times, rows.start, rows.stop, visits.time]
    distinct, position = np.unique(np.concatenate(columns), return_inverse=True)
    # Stata and Parquet files often hold 0.3 in single precision, which is 0.30000001.
    single = distinct.astype(np.float32)
    is_copy = (single[1:] == distinct[:-1]) | (single[:-1] == distinct[1:])
    is_close = np.diff(distinct) <= _CLOSE * np.mean(cohort.exit - cohort.entry)
    opens = np.r_[True, ~(is_close | is_copy)]
    run, values = np.cumsum(opens)[position] - 1, distinct[opens]
    values[run[: len(times)]] = times
    times, start, stop, seen = np.split(values[run], np.cumsum([len(c) for c in columns[:-1]]))
    rows, visits = replace(rows, start=start, stop=stop), replace(visits, time=seen)
    return replace(cohort, rows=rows, visits=visits), times
