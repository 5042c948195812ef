"""Who a prediction is for, and what is known of them at their landmark."""

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.by_id import values_by_id
from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.data.reading import has_ended, read_cohort
from jointrec_bayes.design.ambiguity import refuse_ambiguity
from jointrec_bayes.errors import DataError, DataWarning, counted, listed, warn
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.specification import Specification


@dataclass(frozen=True)
class Subjects:
    """A cohort to predict for. `fitted` has their positions in the fit, unless they are new.

    At a landmark, each subject's last row stops there, and `left_out` counts the others by reason.
    Subjects who were picked from a cohort keep the ids that they were `among`.
    """

    cohort: Cohort
    fitted: np.ndarray | None
    left_out: dict[str, int] = field(default_factory=dict)
    among: pd.Index | None = None

    def select(self, positions: np.ndarray) -> "Subjects":
        """Keep some subjects."""
        fitted = None if self.fitted is None else self.fitted[positions]
        return Subjects(self.cohort.select(positions), fitted, among=self.all_ids)

    @property
    def all_ids(self) -> pd.Index:
        """The ids of the whole cohort, which tell ids from row numbers better than a few do."""
        return self.cohort.ids if self.among is None else self.among


def find_subjects(
    posterior: Posterior, visits: Any, events: Any, ids: Any
) -> tuple[Posterior, Subjects]:
    """Take the fitted subjects or new ones, only `ids` if given, with the posterior for them."""
    blueprint = posterior.blueprint
    if events is not None:
        who = Subjects(
            read_cohort(blueprint.spec, visits, events, blueprint.learnt.coding, new_sites=True),
            None,
        )
        refuse_ambiguity(blueprint.spec, who.cohort)
        for note in who.cohort.notes:
            if "missing" in note:
                warn(f"visits: {note}.", DataWarning)
        posterior = posterior.with_new_sites()
    elif visits is None:
        who = Subjects(posterior.cohort, np.arange(len(posterior.cohort)))
    else:
        raise DataError(
            "New subjects need events= as well as visits=. A subject with no follow-up so far is "
            "one row whose start equals its stop."
        )
    return posterior, who if ids is None else _named(who, ids)


def _named(who: Subjects, ids: Any) -> Subjects:
    wanted = pd.Index(ids if pd.api.types.is_list_like(ids) else [ids]).unique()
    positions = who.cohort.ids.get_indexer(wanted)
    if not len(wanted):
        raise DataError("ids is empty. Name some subjects, or leave it out to predict for all.")
    if (positions < 0).any():
        raise DataError(
            f"ids must name subjects, but there is no {listed(wanted[positions < 0])}. "
            f"The ids are {listed(who.cohort.ids)}."
        )
    return who.select(np.sort(positions))


def at_landmark(spec: Specification, who: Subjects, landmark: Any) -> Subjects:
    """Keep those who are followed and alive at their landmark, and only their history up to it."""
    times = _read_landmark(who, landmark)
    cohort = _snapped(who.cohort, times)
    reasons = {
        "had a terminal event by the landmark": has_ended(spec, cohort) & (cohort.exit <= times),
        "had not entered by the landmark": cohort.entry > times,
    }
    left_out = {reason: int(which.sum()) for reason, which in reasons.items() if which.any()}
    account = " and ".join(
        f"{counted(count, 'subject')} who {reason} (id {listed(cohort.ids[reasons[reason]])})"
        for reason, count in left_out.items()
    )
    kept = np.flatnonzero(~np.any(list(reasons.values()), axis=0))
    if not len(kept):
        raise DataError(f"Nobody is left to predict for: there are only {account}.")
    if left_out:
        warn(f"Left out: {account}.", DataWarning)
    who = replace(who, cohort=cohort).select(kept)
    return Subjects(_history(who.cohort, times[kept]), who.fitted, left_out)


def _read_landmark(who: Subjects, landmark: Any) -> np.ndarray:
    cohort = who.cohort
    if landmark is None:
        latest = cohort.exit.copy()
        np.maximum.at(latest, cohort.visits.subject, cohort.visits.time)
        return latest
    if isinstance(landmark, Real) and np.isfinite(float(landmark)):
        return np.full(len(cohort), float(landmark))
    is_by_id = isinstance(landmark, pd.Series | dict)
    by_id = values_by_id(landmark, who.all_ids, "landmark") if is_by_id else None
    if by_id is None or by_id.dtype.kind not in "iuf":
        raise DataError("landmark must be a finite number, or a Series of numbers indexed by id.")
    times = by_id.reindex(cohort.ids).to_numpy(float, na_value=np.nan)
    if (unknown := ~np.isfinite(times)).any():
        raise DataError(
            f"landmark has no time for {counted(int(unknown.sum()), 'subject')} "
            f"(id {listed(cohort.ids[unknown])}). Index it by id, or choose subjects with ids=."
        )
    return times


def _snapped(cohort: Cohort, landmark: np.ndarray) -> Cohort:
    """Move to the landmark what misses it only by rounding, as 0.1 + 0.2 misses 0.3."""

    def snap(times: np.ndarray, subject: np.ndarray) -> np.ndarray:
        return np.where(np.isclose(times, landmark[subject], 1e-12, 0), landmark[subject], times)

    rows, visits = cohort.rows, cohort.visits
    rows = replace(rows, start=snap(rows.start, rows.subject), stop=snap(rows.stop, rows.subject))
    return replace(
        cohort, rows=rows, visits=replace(visits, time=snap(visits.time, visits.subject))
    )


def _history(cohort: Cohort, landmark: np.ndarray) -> Cohort:
    """Forget all after the landmark. Any time from the last stop to it is alive but unobserved."""
    rows, visits = cohort.rows, cohort.visits
    limit = landmark[rows.subject]
    rows = replace(
        rows,
        stop=np.minimum(rows.stop, limit),
        events={name: flags & (rows.stop <= limit) for name, flags in rows.events.items()},
    ).take((rows.start < limit) | (rows.stop <= limit) | ~rows.continues)
    rows = rows.extended(landmark, at_risk=False)
    return replace(cohort, rows=rows, visits=visits.take(visits.time <= landmark[visits.subject]))
