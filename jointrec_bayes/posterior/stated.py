"""Read the parameters and latent effects that a user states."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.data.table import Table
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.errors import (
    DataError,
    FormulaError,
    counted,
    listed,
)
from jointrec_bayes.posterior.state import StatedEffects

type Parameters = Mapping[str, Mapping[str, float]]


def stated_terms(parameters: object) -> list[str]:
    """List the terms of a `parameters` dict, checking its form."""
    if isinstance(parameters, Mapping) and all(isinstance(t, Mapping) for t in parameters.values()):
        return [str(term) for terms in parameters.values() for term in terms]
    raise FormulaError('parameters is a dict of dicts: {"recurrent": {"value(y)": 0.3, ...}, ...}.')


def parameter_vector(blueprint: Blueprint, parameters: Parameters) -> np.ndarray:
    """Read a complete `parameters` dict. A baseline's `log_rate_sd` may be left out."""
    layout = blueprint.layout
    values: dict[int, Any] = layout.locate(parameters)
    # The roughness belongs to the prior alone, so no result reads it.
    values = {p.roughness: 0.0 for p in blueprint.processes if p.roughness is not None} | values
    if missing := [(p.part, p.term) for k, p in enumerate(layout.parameters) if k not in values]:
        raise FormulaError(f"parameters lacks a value for {listed(missing, 200)}.")
    for k, parameter in enumerate(layout.parameters):
        value, name = values[k], f"{parameter.part}: {parameter.term}"
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise FormulaError(f"{name} must be a finite number, not {value!r}.")
        if parameter.role == "scale" and (value < 0 or (value == 0 and k in layout.shapes)):
            raise FormulaError(f"{name} must be positive, not {value}.")
    theta = np.array([values[k] for k in range(len(layout))], dtype=float)
    if np.any(np.linalg.eigvalsh(layout.correlation(theta)) < 1e-12):
        raise FormulaError("The correlations must lie inside (-1, 1) and form a valid matrix.")
    return theta


def read_effects(blueprint: Blueprint, cohort: Cohort, effects: object) -> StatedEffects:
    """Read a table of latent effects, with at least one row for every subject."""
    id_name = blueprint.spec.id
    table = Table.of(
        "effects", effects, id_name if id_name in getattr(effects, "columns", []) else "id"
    )
    names = blueprint.latent_names
    if unknown := [column for column in table.frame.columns if column not in (table.id, *names)]:
        raise DataError(
            f"effects has the unknown column {listed(unknown)}. It takes {listed(names, 30)}."
        )
    subject = table.positions_in(cohort.ids, "events", "Check the ids.")
    if len(absent := cohort.ids.delete(subject)):
        raise DataError(
            f"effects has no row for {counted(len(absent), 'subject')} ({listed(absent)})."
        )
    values = np.array([table.numbers(name) for name in names]).reshape(len(names), len(subject)).T
    order = np.argsort(subject, kind="stable")
    return StatedEffects(subject[order], values[order])
