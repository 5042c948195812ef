"""Refuse visits and events whose times seem to differ in unit or origin."""

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.errors import DataError, DataWarning, warn
from jointrec_bayes.spec.specification import Specification

ENOUGH_VISITS = 10
_ENOUGH_SUBJECTS = 6
# The closest common units, weeks and months, differ by 4.35, and a last visit precedes the exit.
_LEAST_FACTOR = 3


def check_units(spec: Specification, cohort: Cohort, training: bool) -> None:
    """Compare the reach of the visits with that of follow-up, in all and subject by subject."""
    visits, end = cohort.visits, cohort.exit.max()
    later = visits.time[visits.time > 0]
    last = np.zeros(len(cohort))
    np.maximum.at(last, visits.subject, visits.time)
    seen = (last > 0) & (cohort.exit > 0)
    if not seen.any():
        return
    last, entry, exit = last[seen], cohort.entry[seen], cohort.exit[seen]
    is_ample = len(later) >= ENOUGH_VISITS
    too_late = _run_too_late(later, last, exit, end, training) and (training or is_ample)
    too_early = _end_too_early(last, exit, training) or (training and later.max() < entry.min() / 2)
    clash = (
        f"visits[{spec.time!r}] runs to {later.max():.4g}, but events[{str(spec.surv.stop)!r}] to "
        f"{end:.4g}. Both tables must use the same time unit and origin. Convert one of them."
    )
    if too_late:
        raise DataError(f"{clash} If they already do, drop the visits long after follow-up.")
    if is_ample and _count_from_entry(last, entry, exit):
        raise DataError(f"{clash} The visits seem to count from each subject's first start.")
    if too_early and is_ample:
        raise DataError(
            f"{clash} If they already do, and the marker is to be extrapolated so far, add a visit "
            "at each subject's last stop with the marker left empty."
        )
    if training and is_ample and later.max() < end / 10:
        warn(
            f"visits[{spec.time!r}] ends at {later.max():.4g} and follow-up at {end:.4g}, so the "
            "marker's trajectory is extrapolated far.",
            DataWarning,
        )


def _run_too_late(
    times: np.ndarray, last: np.ndarray, exit: np.ndarray, end: float, training: bool
) -> bool:
    """Tell whether visits outlast follow-up by more than visits after censoring explain."""
    # A few visits, or short histories for prediction, need a wider margin.
    margin = (2.5 if training else 7) * (1 if len(times) >= ENOUGH_VISITS else 12)
    is_telling = len(last) >= _ENOUGH_SUBJECTS and (training or _go_together(last, exit))
    outlast = np.median(last / exit) > _LEAST_FACTOR and np.quantile(last, 0.9) > 1.5 * end
    return bool(np.median(times) > margin * end or (is_telling and outlast))


def _end_too_early(last: np.ndarray, exit: np.ndarray, training: bool) -> bool:
    """Tell whether visits cover only the beginning of everyone's follow-up, long or short."""
    covered = last / exit
    # In one unit, the visits of those who leave early run up to their exit and stop there.
    if np.mean(covered > 0.5) > 0.05 and np.mean(covered > 1.01) < 0.01:
        return False
    if _go_together(last, exit):
        return bool(np.quantile(covered, 0.9) < 0.25 or last.max() < exit.max() / 6)
    return bool(last.max() < exit.max() / (10 if training else 200))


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
