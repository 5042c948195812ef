"""Parameter draws with the model and the cohort that they belong to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.data.table import Table
from jointrec_bayes.design.blueprint import Blueprint, ProcessDesign, draw_up
from jointrec_bayes.errors import (
    DataError,
    DataWarning,
    FormulaError,
    counted,
    listed,
    require_choice,
    warn,
)

type Parameters = Mapping[str, Mapping[str, float]]

# A standard deviation or a variance of zero is computed as this, which no result can tell apart.
_NEGLIGIBLE = 1e-30


@dataclass(frozen=True)
class StatedEffects:
    """Equally likely values (rows, latent names) of the latent effects, in order of subject."""

    subject: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Posterior:
    """Draws of shape (chains, draws, parameters)."""

    blueprint: Blueprint
    cohort: Cohort
    draws: np.ndarray
    effects: StatedEffects | None = None
    prior_only: bool = False

    @property
    def flat(self) -> np.ndarray:
        """The draws of all chains, as (draws, parameters)."""
        return self.draws.reshape(-1, self.draws.shape[-1])

    @cached_property
    def typical(self) -> np.ndarray:
        """The posterior medians."""
        return np.median(self.flat, axis=0)

    def for_subjects(self, are_new: bool) -> "Posterior":
        """Give new subjects one more random effect for each site term, in case theirs is unseen."""
        spec, learnt = self.blueprint.spec, self.blueprint.learnt
        if not (are_new and spec.sites()):
            return self
        return replace(self, blueprint=draw_up(spec, learnt, new_sites=True), effects=None)

    def thinned(self, count: int) -> np.ndarray:
        """Pick at most `count` evenly spaced draws, ready to compute with."""
        picks = np.linspace(0, len(self.flat) - 1, min(count, len(self.flat))).astype(int)
        return computable(self.blueprint, self.flat[picks])

    def processes(self, part: str | None) -> list[ProcessDesign]:
        """Find the named process; by default the recurrent ones, or else the terminal ones."""
        processes = self.blueprint.processes
        if part is None:
            return self.blueprint.recurrent or self.blueprint.causes
        require_choice("part", part, [process.part.name for process in processes])
        return [process for process in processes if process.part.name == part]

    def warn_past_data(self, times: np.ndarray, end: float | None = None) -> None:
        """Say by which rule a result continues past the last follow-up."""
        end = end or self.cohort.exit.max()
        if (latest := times.max(initial=0)) > end * (1 + 1e-9):
            warn(
                f"Time {latest:.4g} is past the last follow-up, {end:.4g}. There a spline or "
                "piecewise baseline stays level, splines in formulas continue as lines, and all "
                "other terms keep their form.",
                DataWarning,
            )


def computable(blueprint: Blueprint, theta: np.ndarray) -> np.ndarray:
    """Lift scales of zero just above it."""
    is_scale = [parameter.role == "scale" for parameter in blueprint.layout.parameters]
    return np.where(is_scale, np.maximum(theta, _NEGLIGIBLE), theta)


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
    subject = cohort.ids.get_indexer(table.ids)
    table.refuse(subject < 0, table.id, "names a subject who is not in events", "Check the ids.")
    if len(absent := cohort.ids.delete(subject)):
        raise DataError(
            f"effects has no row for {counted(len(absent), 'subject')} ({listed(absent)})."
        )
    values = np.array([table.numbers(name) for name in names]).reshape(len(names), len(subject)).T
    order = np.argsort(subject, kind="stable")
    return StatedEffects(subject[order], values[order])
