"""Refuse visits and events whose times seem to differ in unit or origin."""

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.errors import DataError
from jointrec_bayes.spec.specification import Specification

ENOUGH_VISITS = 10
_ENOUGH_SUBJECTS = 6
# The closest common units, weeks and months, differ by 4.35, and a last visit precedes the exit.
_LEAST_FACTOR = 3


def check_units(spec: Specification, cohort: Cohort, training: bool) -> None:
    """Compare the reach of the visits with that of follow-up, in all and subject by subject."""
    visits, end = cohort.visits, cohort.exit.max()
    later = visits.time[visits.time > 0]
    if not len(later) or end == 0:
        return
    last = np.zeros(len(cohort))
    np.maximum.at(last, visits.subject, visits.time)
    seen = (last > 0) & (cohort.exit > 0)
    last, entry, exit = last[seen], cohort.entry[seen], cohort.exit[seen]
    is_ample, tracks_exit = len(later) >= ENOUGH_VISITS, _go_together(last, exit)

    # A few visits, or short histories for prediction, need a wider margin.
    too_late = np.median(later) > (2.5 if training else 7) * end * (1 if is_ample else 12)
    too_early = later.max() < end / (6 if tracks_exit else 10 if training else 200)
    if len(last) >= _ENOUGH_SUBJECTS:
        outlast = np.median(last / exit) > _LEAST_FACTOR and np.quantile(last, 0.9) > 1.5 * end
        too_late |= outlast and (training or tracks_exit)
        too_early |= tracks_exit and np.quantile(last / exit, 0.9) < 1 / (_LEAST_FACTOR + 1)
    if training:
        too_early |= later.max() < cohort.entry.min() / 2

    clash = (
        f"visits[{spec.time!r}] runs to {later.max():.4g}, but events[{str(spec.surv.stop)!r}] to "
        f"{end:.4g}. Both tables must use the same time unit and origin. Convert one of them."
    )
    if too_late and (training or is_ample):
        raise DataError(f"{clash} If they already do, drop the visits long after follow-up.")
    if is_ample and _count_from_entry(last, entry, exit):
        raise DataError(f"{clash} The visits seem to count from each subject's first start.")
    if too_early and is_ample:
        raise DataError(
            f"{clash} If they already do, and the marker is to be extrapolated so far, add a visit "
            "at each subject's last stop with the marker left empty."
        )


def _count_from_entry(last: np.ndarray, entry: np.ndarray, exit: np.ndarray) -> bool:
    """Tell whether last visits match the length of follow-up, and often precede its start."""
    return bool(
        _go_together(last, exit - entry)
        and np.mean(last < entry) > 0.25
        and np.mean(last <= (exit - entry) * 1.01) > 0.95
    )


@np.errstate(all="ignore")
def _go_together(first: np.ndarray, second: np.ndarray) -> bool:
    return len(first) >= _ENOUGH_SUBJECTS and bool(np.corrcoef(first, second)[0, 1] > 0.7)
