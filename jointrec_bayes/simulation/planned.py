"""Simulate a study that has not been run."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.by_id import values_by_id
from jointrec_bayes.data.cohort import Coding, Cohort, Rows, Visits
from jointrec_bayes.data.covariates import learn_coding, read_covariates
from jointrec_bayes.data.markers import stated_limits, transformed_limits
from jointrec_bayes.data.reading import subject_ids
from jointrec_bayes.data.table import Table, as_pandas
from jointrec_bayes.design.ambiguity import refuse_ambiguity
from jointrec_bayes.design.bases import is_stated
from jointrec_bayes.design.blueprint import Blueprint, draw_up
from jointrec_bayes.design.learning import Learnt, learn
from jointrec_bayes.errors import DataError, FormulaError, listed, require_count
from jointrec_bayes.posterior.estimates import MAX_ROWS, read_times
from jointrec_bayes.posterior.stated import Parameters, parameter_vector, stated_terms
from jointrec_bayes.simulation.outcomes import simulate_outcomes
from jointrec_bayes.simulation.writing import as_tables
from jointrec_bayes.spec.factors import Scale
from jointrec_bayes.spec.specification import Specification


@dataclass(frozen=True)
class Plan:
    """Who takes part, and when they are seen: the arguments of `JointModel.simulate`."""

    subjects: Any
    visit_times: Any
    follow_up: Any
    entry: Any


def simulate_study(
    spec: Specification,
    parameters: Parameters,
    pilot: Learnt | None,
    plan: Plan,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame | None, pd.DataFrame, pd.DataFrame]:
    """Give `visits`, `events` and the latent effects. Each table carries the subjects' columns."""
    terms, table = stated_terms(parameters), _subject_table(spec, plan.subjects)
    require_knots(spec, pilot)
    coding = pilot.coding if pilot else learn_coding(spec, [table], terms)
    ids = subject_ids(table, None)
    order = table.ids.get_indexer(ids)
    entry = _per_subject(table, plan.entry, "entry")
    end = entry + _per_subject(table, plan.follow_up, "follow_up")
    if entry.any() and (spec.surv.start is None or (spec.terminal and spec.entry is None)):
        raise FormulaError(
            "Late entry needs Surv(start, stop, event), and entry= in a model with a terminal part."
        )
    flags = {process.name: np.zeros(len(ids), bool) for process in spec.processes}
    at_risk = {name: ~never for name, never in flags.items()}
    covariates = read_covariates(spec, table, [table], coding)
    rows = Rows(ids.get_indexer(table.ids), entry, end, flags, at_risk, covariates).take(order)
    schedule = _visits(spec, rows, plan.visit_times)
    for marker in (marker for marker in spec.markers if marker.is_censored):
        limits = transformed_limits(marker, stated_limits(marker, table, np.ones(len(ids), bool)))
        schedule.lower[marker.name], schedule.upper[marker.name] = limits[order][schedule.subject].T
    frame = Cohort(ids, schedule, rows, coding)
    refuse_ambiguity(spec, frame)

    blueprint = draw_up(spec, pilot or learn(spec, frame))
    theta = parameter_vector(blueprint, _with_sites_drawn(blueprint, parameters, rng))
    cohort, latent = simulate_outcomes(blueprint, theta, frame, rng)
    people = _coded_as(pilot.coding, table.frame, covariates) if pilot else table.frame
    if any(part.at_risk is None for part in spec.recurrent):
        # The model would read this column, but a planned study is at risk throughout.
        people = people.drop(columns="at_risk", errors="ignore")
    people = people.iloc[order].reset_index(drop=True)

    def with_people(written: pd.DataFrame, subject: np.ndarray) -> pd.DataFrame:
        return written.join(
            people.drop(columns=written.columns, errors="ignore")
            .take(subject)
            .reset_index(drop=True)
        )

    visits, events = as_tables(spec, replace(cohort, rows=replace(cohort.rows, covariates={})))
    effects = dict(zip(blueprint.latent_names, (*latent.effects, *latent.frailties), strict=True))
    return (
        None if visits is None else with_people(visits, cohort.visits.subject),
        with_people(events, cohort.rows.subject),
        pd.DataFrame({spec.id: ids} | effects),
    )


def _coded_as(
    coding: Coding, people: pd.DataFrame, covariates: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Give covariates the types with which a new fit has a pilot's columns and references."""
    typed: dict[str, Any] = {}
    for name, values in covariates.items():
        if name in coding.text:
            spelt = dict(zip(values, people[name], strict=True))
            levels = pd.Categorical(values, coding.levels[name])
            typed[name] = levels.rename_categories(spelt)
        elif name in coding.logical:
            typed[name] = values.astype(bool)
        elif people[name].dtype.kind not in "iuf":
            typed[name] = values
    return people.assign(**typed)


def _with_sites_drawn(
    blueprint: Blueprint, parameters: Parameters, rng: np.random.Generator
) -> Parameters:
    """Draw the effect of each site that `parameters` leaves out."""
    stated, filled = (
        blueprint.layout.locate(parameters),
        {part: dict(t) for part, t in parameters.items()},
    )
    for site in blueprint.sites:
        for k in site.positions:
            if k not in stated and isinstance(sd := stated.get(site.sd), Real):
                parameter = blueprint.layout.parameters[k]
                filled.setdefault(parameter.part, {})[parameter.term] = float(sd) * rng.normal()
    return filled


def _subject_table(spec: Specification, subjects: Any) -> Table:
    subjects = as_pandas(subjects)
    if not isinstance(subjects, pd.DataFrame):
        require_count("subjects", subjects)
        if covariates := [name for name in spec.covariates() if name != spec.id]:
            raise DataError(
                f"subjects is a count, but the model reads {listed(covariates)}. Give a table with "
                "one row of covariates for each subject."
            )
        subjects = pd.DataFrame(index=range(subjects))
    if spec.id not in subjects and spec.id in subjects.index.names:
        subjects = subjects.reset_index(spec.id)
    if spec.id not in subjects:
        subjects = subjects.assign(**{spec.id: np.arange(len(subjects))})
    table = Table.of("subjects", subjects, spec.id)
    if not len(subjects):
        raise DataError("subjects has no rows.")
    table.refuse(
        table.ids.duplicated(keep=False), spec.id, "is repeated", "Give one row a subject."
    )
    return table


def _per_subject(table: Table, given: Any, name: str) -> np.ndarray:
    if isinstance(given, pd.Series | dict):
        given = _in_order_of_rows(table, given, name)
    values = table.numbers(given) if isinstance(given, str) else read_times(given, name)
    if len(values) not in (1, len(table.frame)) or values.min() < 0:
        raise DataError(f"{name} must not be negative, and is one number or one for each subject.")
    return values + np.zeros(len(table.frame))


def _in_order_of_rows(table: Table, given: pd.Series | dict[Any, Any], name: str) -> pd.Series:
    """Match values to the subjects by id, unless they have the row labels of the table itself."""
    ids = table.ids.rename(table.id)
    by_row = isinstance(given, pd.Series) and given.index.equals(table.frame.index)
    if isinstance(given, pd.Series) and by_row and given.index.name != table.id:
        is_own = given.name in table and given.equals(table.frame[given.name])
        if is_own or given.index.equals(ids) or not ids.isin(given.index).all():
            return given
        raise DataError(
            f"{name}: the index of this Series could be the rows of subjects or their ids, which "
            f"are in another order. Pass .to_numpy() for rows, or .rename_axis({table.id!r})."
        )
    found = values_by_id(given, ids, name)
    if len(absent := ids[found.isna()]):
        raise DataError(f"{name} has no value for {table.id} {listed(absent)}. Give everyone one.")
    return found


def _visits(spec: Specification, rows: Rows, visit_times: Any) -> Visits:
    if spec.visit_process:
        visit_times = 0 if visit_times is None else visit_times
        if read_times(visit_times, "visit_times").max() > 0:
            raise DataError(
                "The visit process makes the visits after entry. Leave visit_times out."
            )
    schedule = np.sort(read_times(visit_times, "visit_times")) if spec.markers else np.empty(0)
    if len(rows) * len(schedule) > MAX_ROWS:
        raise DataError(f"The study would have more than {MAX_ROWS:,} visits.")
    times = rows.start[:, None] + schedule
    subject, visit = np.nonzero(times <= rows.stop[:, None])
    values = {marker.name: np.zeros(len(subject)) for marker in spec.markers}
    return Visits(subject, times[subject, visit], values, {})


def require_knots(spec: Specification, pilot: Learnt | None) -> None:
    """Refuse a basis whose meaning would depend on data that do not exist yet."""
    advice = "or pass a pilot fit of this model as the parameters."
    for part in spec.parts:
        for basis in part.parsed.bases:
            if basis.label not in pilot.bases.get(part.name, {}) if pilot else not is_stated(basis):
                if isinstance(basis, Scale):
                    needed = "numbers for center= and scale="
                else:
                    needed = "raw=TRUE" if basis.kind == "poly" else "knots= and boundary_knots="
                raise FormulaError(f"To use {basis.label}, state {needed} in it, {advice}")
    for process in spec.processes:
        if pilot:
            is_known = (
                process.name in pilot.baselines
                and pilot.baselines[process.name].kind == process.baseline
            )
        else:
            is_known = not process.learns_knots
        if not is_known:
            raise FormulaError(
                f"To use the {process.baseline} baseline of {process.name}, list its knots=, "
                f'choose baseline="weibull" or "constant", {advice}'
            )
