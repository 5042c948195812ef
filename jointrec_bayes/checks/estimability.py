"""Check, before fitting, that the data can tell each term from the others."""

from collections.abc import Iterator, Sequence

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint, ProcessDesign
from jointrec_bayes.design.columns import Column
from jointrec_bayes.design.features import Monomial
from jointrec_bayes.design.layout import ONE
from jointrec_bayes.design.measurements import measurements
from jointrec_bayes.design.predictor import Grid, baseline_terms
from jointrec_bayes.design.priors import PriorSet
from jointrec_bayes.design.segments import event_moments, exposure
from jointrec_bayes.errors import (
    DataError,
    DataWarning,
    FormulaError,
    IdentifiabilityWarning,
    listed,
    warn,
)
from jointrec_bayes.spec.factors import Category

_TOLERANCE = 1e-9


def check_estimable(blueprint: Blueprint, cohort: Cohort, priors: PriorSet) -> None:
    """Refuse terms that only their priors could separate; if those are stated, warn instead."""
    for name, levels in cohort.coding.levels.items():
        if len(levels) == 1 and name not in [p.strata for p in blueprint.spec.processes]:
            raise DataError(f"{name!r} is constant: it is always {levels[0]!r}. Leave it out.")
    for marker in blueprint.markers:
        measured, name = measurements(blueprint, cohort, marker), marker.part.name
        sds = [blueprint.layout.sds[effect] for effect in marker.effects]
        for columns, values, positions in (
            (marker.fixed, measured.x[: len(marker.fixed)], marker.beta),
            (marker.random, measured.z, sds),
        ):
            for culprit, others in _dependencies(values, np.empty((0, len(measured.y)))):
                _object(name, columns, positions, culprit, others, priors, "")
    for process in blueprint.processes:
        if not cohort.count(process.part.name).any():
            raise DataError(
                f"events: {process.part.surv.status} is never true, so {process.part.name} has no "
                "events to learn from. Check its coding."
            )
        _check_process(blueprint, cohort, process, priors)
        _warn_of_eventless_levels(blueprint, cohort, process)


def _check_process(
    blueprint: Blueprint, cohort: Cohort, process: ProcessDesign, priors: PriorSet
) -> None:
    """Evaluate each term at random times, coefficients and effects, and look for dependence."""
    rng, name = np.random.default_rng(0), process.part.name
    spans = exposure(blueprint.spec, cohort, process.part, process.baseline.jumps)
    nodes = 1 + 20 * len(blueprint.layout) // len(spans)
    times, _ = spans.along(rng.uniform(0.01, 0.99, (nodes, len(spans))), 1.0)
    grid = Grid(blueprint, cohort, spans, times)
    steps = np.array([slot.step for slot in priors.slots])
    theta = np.append(priors.start + 5 * steps * rng.normal(size=len(steps)), 1)
    effects = [priors.start[sd] * rng.normal(size=times.shape) for sd in blueprint.layout.sds]

    def total(monomials: Sequence[Monomial]) -> np.ndarray:
        found = np.zeros(times.shape)
        for each in monomials:
            latent = 1 if each.effect is None else effects[each.effect]
            if each.cube:
                latent = np.maximum(total(each.cube.feature) - each.cube.knot, 0) ** 3
            found += theta[each.left] * latent * each.values(times.shape)
        return found

    values = np.zeros((len(process.columns), *times.shape))
    for k, column in enumerate(process.columns):
        values[k] = total(list(grid.terms(process, [(column, ONE)])))
        if column.link and not any(
            m.effect is not None and m.values(times.shape).any() for m in grid.feature(column.link)
        ):
            time, id_name = blueprint.spec.time, blueprint.spec.id
            _raise_or_warn(
                f"{name}: no random effect moves {column.link.label}, so it is the same for all "
                "subjects with the same covariates, and cannot be told from them or the baseline.",
                f"Give {column.link.marker} the random effects (1 + {time} | {id_name}), or leave "
                f"{column.label} out.",
                priors.slots[process.coefficients[k]].stated,
                FormulaError,
            )
            values[k] = rng.normal(size=times.shape)
    clock = times - spans.origin
    baseline = [
        monomial.values(times.shape).ravel()
        for stratum in process.strata
        for monomial in baseline_terms(
            blueprint.layout, process, stratum, clock, grid.membership(process, stratum.level)
        )
    ]
    for culprit, others in _dependencies(
        values.reshape(len(values), times.size), np.array(baseline)
    ):
        _object(
            name, process.columns, process.coefficients, culprit, others, priors, "the baseline"
        )


def _dependencies(columns: np.ndarray, given: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Find each column that `given` and earlier columns make up, and those earlier columns."""
    columns = columns / np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    if len(given) and len(columns):
        columns = columns - np.linalg.lstsq(given.T, columns.T)[0].T @ given
    compact = np.linalg.qr(columns.T, mode="r")
    kept: list[int] = []
    for k, column in enumerate(compact.T):
        shares = np.linalg.lstsq(compact[:, kept], column)[0]
        if np.linalg.norm(column - compact[:, kept] @ shares) > _TOLERANCE:
            kept.append(k)
        else:
            sizes = np.abs(shares) * np.linalg.norm(compact[:, kept], axis=0)
            floor = max(1e-5 * np.linalg.norm(column), 10 * _TOLERANCE)
            yield k, [j for j, size in zip(kept, sizes, strict=True) if size > floor]


def _object(
    part: str,
    columns: Sequence[Column],
    positions: Sequence[int],
    culprit: int,
    others: list[int],
    priors: PriorSet,
    background: str,
) -> None:
    label = columns[culprit].label
    named = [columns[k].label for k in others if columns[k].pieces]
    if named:
        fault = f"{label} cannot be told apart from {listed(named, 20)}."
    else:
        fault = f"{label} is constant{f', or follows {background}' * bool(background)}."
    is_about_links = any(columns[k].link for k in (culprit, *others))
    _raise_or_warn(
        f"{part}: {fault}",
        f"The nearest model that can be fitted leaves out {label}.",
        any(priors.slots[positions[k]].stated for k in (culprit, *others)),
        FormulaError if is_about_links else DataError,
    )


def _raise_or_warn(fault: str, remedy: str, has_priors: bool, error: type[ValueError]) -> None:
    if not has_priors:
        raise error(f"{fault} {remedy} To fit it anyway, state priors for these terms.")
    warn(f"{fault} Only the stated priors separate them.", IdentifiabilityWarning)


def _warn_of_eventless_levels(blueprint: Blueprint, cohort: Cohort, process: ProcessDesign) -> None:
    events, part = event_moments(cohort, process.part), process.part
    names = [
        p.factor.label for c in process.columns for p in c.pieces if isinstance(p.factor, Category)
    ]
    for name in blueprint.spec.covariates(part):
        values = np.concatenate(
            [t.covariates[name] for t in (cohort.rows, cohort.visits) if name in t.covariates]
        )
        if name in blueprint.spec.sites(part):
            continue
        if name in (*names, part.strata) or (
            values.dtype != object and np.isin(values, (0, 1)).all()
        ):
            with_events = set(cohort.covariate(name, events, for_marker=False))
            if eventless := sorted(set(values) - with_events):
                warn(
                    f"{part.name} has no events where {name!r} is {listed(eventless)}. The data "
                    "say only that the rate there is low; how low comes from the prior.",
                    DataWarning,
                )
