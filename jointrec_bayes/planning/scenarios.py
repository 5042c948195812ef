"""The designs and true values from which a study's cohorts are simulated."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.design.blueprint import draw_up
from jointrec_bayes.design.layout import spelling
from jointrec_bayes.design.learning import Learnt
from jointrec_bayes.errors import FormulaError, listed
from jointrec_bayes.planning.truths import without_pilots_knots
from jointrec_bayes.posterior.stated import Parameters, stated_terms
from jointrec_bayes.simulation.planned import Plan, simulate_study
from jointrec_bayes.spec.specification import Specification


@dataclass(frozen=True)
class Trial:
    """One simulated cohort, the values behind it, and the seed with which it is fitted."""

    visits: pd.DataFrame | None
    events: pd.DataFrame
    truth: Parameters
    seed: int


@dataclass(frozen=True)
class Scenario:
    """A plan, and `parameters` with `changes` laid over them.

    The parameters and each part of the plan may be a function of a random generator.
    """

    spec: Specification
    pilot: Learnt | None
    parameters: Any
    changes: Any
    plan: Plan

    def varied(self, name: str, differences: object) -> "Scenario":
        """Read one entry of the user's `scenarios`."""
        known = ["parameters", *(field.name for field in fields(Plan))]
        if not isinstance(differences, Mapping) or not set(differences) <= set(known):
            raise FormulaError(f"Scenario {name!r} must be a dict with keys among {listed(known)}.")
        plan = dict(differences)
        return replace(self, changes=plan.pop("parameters", {}), plan=replace(self.plan, **plan))

    def trial(self, seed: int, replicate: int) -> Trial:
        """Simulate a replicate. Its random numbers are the same in every scenario."""
        parts = [self.parameters, self.changes, *vars(self.plan).values()]
        outcomes, fitting, *streams = np.random.default_rng([seed, replicate]).spawn(len(parts) + 2)
        values, changes, *plan = (
            part(rng) if callable(part) else part for part, rng in zip(parts, streams, strict=True)
        )
        truth = _overlaid(values, changes)
        visits, events, _ = simulate_study(self.spec, truth, self.pilot, Plan(*plan), outcomes)
        if self.pilot:
            truth = without_pilots_knots(draw_up(self.spec, self.pilot), truth)
        return Trial(visits, events, truth, int(fitting.integers(2**32)))


def _overlaid(values: Parameters, changes: Parameters) -> Parameters:
    parts: dict[str, tuple[str, dict[str, tuple[str, float]]]] = {}
    for layer in (values, changes):
        stated_terms(layer)  # Checks the form.
        for part, terms in layer.items():
            held = parts.setdefault(spelling(part), (part, {}))[1]
            held |= {spelling(term): (term, value) for term, value in terms.items()}
    return {part: dict(held.values()) for part, held in parts.values()}
