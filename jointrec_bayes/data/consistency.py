"""Checks that need both tables, or a covariate's whole course."""

from collections.abc import Callable

import numpy as np

from jointrec_bayes.data.cohort import Cohort, Visits
from jointrec_bayes.data.units import ENOUGH_VISITS, check_units
from jointrec_bayes.errors import DataError, DataWarning, counted, listed, warn
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Name

_CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "{t}": lambda t: t,
    "I({t}^2)": np.square,
    "I({t}^3)": lambda t: t**3,
    "sqrt({t})": np.sqrt,
    "log({t} + 1)": np.log1p,
    "log({t})": np.log,
}
_SINGLE_PRECISION = 2e-7


def check_cohort(spec: Specification, cohort: Cohort, training: bool) -> None:
    """Refuse tables that contradict each other or the model."""
    if spec.terminal and spec.entry is None and (late := cohort.entry > 0).any():
        raise DataError(
            f"events: the first {spec.surv.start} is after time 0 for {_who(cohort, late)}. The "
            'model has a terminal part, so say what that means. With entry="as_observed", risk '
            "starts there and the latent distribution describes those who entered (right for age "
            'as the time scale). With entry="truncated", it describes everyone at time 0, and '
            "the likelihood allows for those who died before they could enter."
        )
    if training and spec.truncated and cohort.entry.min() > cohort.exit.max() / 2:
        warn(
            f'With entry="truncated" the hazard runs from time 0, but nobody is observed before '
            f"{cohort.entry.min():.4g}. It is then mostly extrapolation, and the fit may not "
            'converge. With age as the time scale, use entry="as_observed".',
            DataWarning,
        )
    check_units(spec, cohort, training)
    for name, values in cohort.visits.covariates.items():
        varies = np.bincount(cohort.visits.subject, cohort.visits.changes(values), len(cohort)) > 0
        if name in cohort.rows.covariates:
            _check_agreement(name, cohort, varies, training)
        elif name in spec.covariates(*spec.processes):
            _refuse_looking_ahead(name, cohort, varies)
        is_number = name not in cohort.coding.levels
        is_carried = name in spec.covariates(*spec.markers, readings=False)
        if training and is_number and varies.any() and is_carried:
            _refuse_function_of_time(name, spec.time, cohort.visits)


def _who(cohort: Cohort, which: np.ndarray) -> str:
    return f"{counted(int(which.sum()), 'subject')} ({cohort.ids.name} {listed(cohort.ids[which])})"


def _check_agreement(name: str, cohort: Cohort, in_visits: np.ndarray, training: bool) -> None:
    """Compare a covariate's two copies. `in_visits` marks the subjects for whom it varies there."""
    visits, rows = cohort.visits, cohort.rows
    in_events = np.bincount(rows.subject, rows.changes(rows.covariates[name]), len(cohort)) > 0
    if (varies := in_visits | in_events).any():
        if training and in_visits.any() != in_events.any():
            warn(
                f"{name!r} changes within {_who(cohort, varies)} in "
                f"{'visits' if in_visits.any() else 'events'} but not in the other table. Marker "
                "formulas read it from visits, and event formulas from events. Keep it in one "
                "table to use it in both.",
                DataWarning,
            )
        return
    here, there = visits.covariates[name], rows.covariates[name][cohort.first_row[visits.subject]]
    is_label = name in cohort.coding.levels
    differs = here != there if is_label else ~np.isclose(here, there, _SINGLE_PRECISION, atol=0)
    if differs.any():
        which = np.bincount(visits.subject, differs, len(cohort)) > 0
        raise DataError(
            f"{name!r} differs between visits and events in {counted(int(differs.sum()), 'row')} "
            f"of visits, for {_who(cohort, which)}. Correct it, or keep it in one table only."
        )


def _refuse_looking_ahead(name: str, cohort: Cohort, varies: np.ndarray) -> None:
    first_visit = np.full(len(cohort), np.inf)
    np.minimum.at(first_visit, cohort.visits.subject, cohort.visits.time)
    if (unknown := varies & (first_visit > cohort.entry)).any():
        raise DataError(
            f"visits[{name!r}] changes over time, and is missing between the start of follow-up "
            f"and the first visit for {_who(cohort, unknown)}. Add a visit row at the start, with "
            "the marker left empty, or put the column in events."
        )


@np.errstate(all="ignore")
def _refuse_function_of_time(name: str, time: str, visits: Visits) -> None:
    """Refuse a column computed from time, which would be carried forward with slope 0."""
    values = visits.covariates[name]
    moves = visits.changes(visits.time)
    who = visits.subject[moves]
    if len(np.unique(values)) <= 2 or np.sum(np.diff(who) == 0) < 3:
        return
    rises = (values - np.roll(values, 1))[moves]
    for form, curve in _CURVES.items():
        steps = (curve(visits.time) - curve(np.roll(visits.time, 1)))[moves]
        rate = (np.bincount(who, rises * steps) / np.bincount(who, steps**2))[who]
        # Only subjects who change twice or more count: a single switch fits any curve.
        informative = np.bincount(who, rises != 0)[who] > 1
        misfit = np.sum((rises - rate * steps) ** 2) / np.sum(rises[informative] ** 2)
        if informative.sum() >= 4 and misfit < 1e-3:
            term = form.format(t=Name(time))
            advice = f"Write {term} in the formula instead, with any constant part as a covariate."
            break
    else:
        order = np.argsort(visits.time, kind="stable")
        jumps, waits = np.diff(values[order]), np.diff(visits.time[order])
        turns = np.sum(np.diff(np.sign(jumps[jumps != 0])) != 0)
        is_rare = np.sum(values != np.median(values)) < ENOUGH_VISITS
        if is_rare or len(jumps) < 2 * ENOUGH_VISITS or turns > 4 or jumps[waits == 0].any():
            return
        advice = (
            f"Write it in the formula instead, as hinge({Name(time)}, knot) or ns({Name(time)}, 3)."
            f" If it marks phases, write C({Name(name)})."
        )
    raise DataError(
        f"visits[{name!r}] is a function of {time!r}. As a column it would be carried forward "
        f"between visits, with slope 0. {advice}"
    )
