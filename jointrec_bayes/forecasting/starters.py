"""Subjects with no history who stand for a population, and their course."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import softmax

from jointrec_bayes.data.cohort import Cohort, Rows, Visits
from jointrec_bayes.data.covariates import covariate_value
from jointrec_bayes.design.blueprint import Blueprint, ProcessDesign
from jointrec_bayes.design.families import FAMILIES
from jointrec_bayes.design.predictor import Grid, Predictor
from jointrec_bayes.errors import FormulaError, require_choice
from jointrec_bayes.forecasting.course import Course
from jointrec_bayes.forecasting.stepping import counts_with_memory
from jointrec_bayes.forecasting.window import Window
from jointrec_bayes.likelihood.intensity import Linear
from jointrec_bayes.posterior.averaging import Evaluator
from jointrec_bayes.posterior.curves import every_subject_at, on_times
from jointrec_bayes.posterior.estimates import Label
from jointrec_bayes.posterior.latent import Latent, Scores, prior_latent
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.factors import Link
from jointrec_bayes.spec.parts import Marker

# Up to this many patterns of covariates, one subject stands for each.
FEW_PATTERNS = 32
# With memory, the rate is the slope of the count across this share of the time elapsed.
_SPAN = 1 / 16
AMONG_SURVIVORS = ("value", "square", "response", "rate")


def start_time(posterior: Posterior) -> float:
    """Give the time at which everyone starts: the earliest entry, or 0 if entry is truncated."""
    return 0.0 if posterior.blueprint.spec.truncated else float(posterior.cohort.entry.min())


@dataclass(frozen=True)
class Starters:
    """The same subjects under each setting of the covariates, and the share that each stands for.

    Where they are many, neighbours have like rates, and `chances` favour those of high rates.
    """

    cohorts: list[Cohort]
    shares: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        members: np.ndarray,
        settings: Sequence[Mapping[str, Any]],
        end: float,
    ) -> "Starters":
        """Give one subject for each of a few patterns of covariates at entry, or else everyone."""
        cohorts = [_at_start(posterior, members, values) for values in settings]
        columns = [*cohorts[0].rows.covariates.values(), *cohorts[0].visits.covariates.values()]
        codes = [pd.factorize(column, sort=True)[0] for column in columns]
        patterns = np.transpose([0 * members, *codes])
        _, picks, counts = np.unique(patterns, return_index=True, return_counts=True, axis=0)
        shares = chances = counts / len(members)
        if len(picks) > FEW_PATTERNS:
            rates, values = zip(*(_profile(posterior, each, end) for each in cohorts), strict=True)
            picks = KDTree(np.hstack([*rates, *values]), leafsize=1).indices
            shares = np.full(len(picks), 1 / len(picks))
            chances = (shares + softmax(np.hstack(rates), axis=0).mean(axis=1)[picks]) / 2
        return cls([each.select(picks) for each in cohorts], shares, chances)

    def sample(self, most: int, offset: float) -> tuple[np.ndarray, np.ndarray]:
        """Give at `most` so many positions, and their shares. A high chance is repeated."""
        repeats = np.maximum(self.chances * len(self.chances) // 2, 1).astype(int)
        if repeats.sum() <= most:
            return np.arange(len(repeats)).repeat(repeats), (self.shares / repeats).repeat(repeats)
        picks = np.searchsorted(self.chances.cumsum()[:-1], (np.arange(most) + offset) / most)
        return picks, (self.shares / self.chances)[picks] / most


def _at_start(posterior: Posterior, members: np.ndarray, values: Mapping[str, Any]) -> Cohort:
    """Give subjects with the members' covariates at entry, but for those set to `values`."""
    cohort, spec = posterior.cohort, posterior.blueprint.spec
    if not isinstance(values, Mapping):
        raise FormulaError('set is a dict of covariates and their values, such as {"arm": "B"}.')
    for name in values:
        require_choice("covariate", name, spec.covariates(readings=False))
    places = cohort.places(members, cohort.entry[members], inclusive=True)
    columns = {
        (for_marker, name): np.repeat(
            covariate_value(cohort.coding, name, values[name]), len(members)
        )
        if name in values
        else cohort.covariate(name, places, for_marker)
        for for_marker in (False, True)
        for name in spec.covariates(readings=False)
    }
    subject, at_start = np.arange(len(members)), np.full(len(members), start_time(posterior))
    never = {process.name: np.zeros(len(members), bool) for process in spec.processes}
    of_events, of_markers = (
        {name: v for (m, name), v in columns.items() if m == side} for side in (False, True)
    )
    rows = Rows(subject, at_start, at_start, never, never, of_events)
    visits = Visits(subject, at_start, {}, of_markers)
    return replace(cohort, ids=cohort.ids[members], visits=visits, rows=rows)


def _profile(posterior: Posterior, starters: Cohort, end: float) -> tuple[np.ndarray, np.ndarray]:
    """Give log rates and standardised marker values (subjects, some), where b and u are 0."""
    blueprint, layout = posterior.blueprint, posterior.blueprint.layout
    zero = np.zeros((len(layout.sds) + len(layout.frailties), 1, 1, 1))
    typical = posterior.at_medians.thinned(1)
    latent = prior_latent(layout, typical, Scores(zero, zero), len(starters))
    times = np.linspace(starters.exit[0], end, 4)[1::2]

    def at_times(predictor: Predictor) -> np.ndarray:
        nodes = np.tile(times, (1, len(starters)))
        return on_times(Linear.of(predictor, latent.theta, nodes), latent, len(times))[0, 0]

    processes = [*blueprint.recurrent, *blueprint.causes]
    rates = np.hstack([at_times(_log_rate(blueprint, starters, p, times)) for p in processes])
    grid = every_subject_at(blueprint, starters, None, times)
    values = np.hstack([rates[:, :0], *(at_times(_value(grid, m)) for m in blueprint.spec.markers)])
    # Two SDs of a marker's value count for as much as 1 in a log rate.
    return rates, values / (2 * values.std(axis=0) + 1e-6 * abs(values).max(axis=0) + 1e-300)


def latent_spread(
    posterior: Posterior, starters: Cohort, theta: np.ndarray, end: float
) -> np.ndarray:
    """Give for each draw how much b and u move the log rates of some subjects at the `end`."""
    blueprint, layout, times = posterior.blueprint, posterior.blueprint.layout, np.array([end])
    size = len(layout.sds) + len(layout.frailties)
    # No b or u, and then one SD of each in turn.
    scores = np.eye(size, size + 1, 1)[..., None, None]
    latent = prior_latent(layout, theta, Scores(scores, 0 * scores), len(starters))
    nodes, variance = np.tile(times, (1, len(starters))), np.zeros(len(theta))
    for process in (*blueprint.recurrent, *blueprint.causes):
        linear = Linear.of(_log_rate(blueprint, starters, process, times), latent.theta, nodes)
        logs = on_times(linear, latent, 1)[..., 0]
        logs = logs + latent.frailty_of(blueprint.processes.index(process))
        variance += np.sum((logs[1:] - logs[0]) ** 2, axis=0).mean(axis=-1)
    return np.sqrt(variance)


def _value(grid: Grid, marker: Marker) -> Predictor:
    return grid.predictor(grid.feature(Link("value", "value", marker.name)))


def _log_rate(
    blueprint: Blueprint, starters: Cohort, process: ProcessDesign, times: np.ndarray
) -> Predictor:
    grid = every_subject_at(blueprint, starters, process.part, times)
    return grid.predictor(grid.log_intensity(process))


def marker_owners(blueprint: Blueprint) -> dict[Marker, str | None]:
    """Give the part under which each marker's quantities stand: none, if no part is repeated."""
    markers = blueprint.spec.markers
    is_named = max(map(len, (markers, blueprint.recurrent, blueprint.causes))) > 1
    return {marker: marker.name if is_named else None for marker in markers}


def starters_window(
    posterior: Posterior, starters: Cohort, times: np.ndarray, for_rates: bool
) -> Window:
    """Give the window to each time and, `for_rates` with memory, to either side of it."""
    blueprint, half_span = posterior.blueprint, (times - starters.exit[0]) * _SPAN / 2
    remembers = for_rates and any(part.has_memory for part in blueprint.spec.recurrent)
    ends = np.r_[times, times - half_span, times + half_span] if remembers else times
    return Window.until(blueprint, starters, np.tile(ends, (len(starters), 1)), posterior.typical)


def counts_and_rises(window: Window, pieces: int) -> Evaluator:
    """Step each count with memory through a `starters_window`, and the rise that gives its rate."""
    counts, times = counts_with_memory(window, pieces), window.requested.shape[1] // 3

    def evaluate(latent: Latent) -> dict[Label, np.ndarray]:
        found: dict[Label, np.ndarray] = {}
        for (part, _), values in counts(latent).items():
            count, before, after = (values[..., k * times : (k + 1) * times] for k in range(3))
            # Adding twice its usual size lets a rise err three times as much as a count.
            found |= {
                (part, "count"): count,
                (f"{part} rise", "count"): after - before + 2 * _SPAN * count,
            }
        return found

    return evaluate


class StartersCourse:
    """Evaluates the course of subjects with no history.

    What is wanted `AMONG_SURVIVORS` comes times survival. A ``square`` is that of a marker's value.
    """

    def __init__(self, window: Window, times: np.ndarray, pieces: int) -> None:
        blueprint, starters, self.count = window.blueprint, window.history, len(times)
        self.span = (times - starters.exit[0]) * _SPAN
        self.course = Course(window, pieces)
        grid = every_subject_at(blueprint, starters, None, times)
        self.times, self.owners = grid.times, marker_owners(blueprint)
        self.values = {marker: _value(grid, marker) for marker in self.owners}
        self.rates = {
            p.part.name: _log_rate(blueprint, starters, p, times) for p in blueprint.recurrent
        }

    def __call__(self, latent: Latent) -> dict[Label, np.ndarray]:
        """Give each quantity as (points, draws, subjects, times)."""
        course, count = self.course(latent), self.count
        alive, names_parts = course[None, "survival"][..., :count], self.course.names_parts

        def at_times(predictor: Predictor) -> np.ndarray:
            return on_times(Linear.of(predictor, latent.theta, self.times), latent, count)

        results: dict[Label, np.ndarray] = {}
        for marker, owner in self.owners.items():
            value, family = at_times(self.values[marker]), FAMILIES[marker.family]
            results[owner, "value"] = alive * value
            results[owner, "square"] = results[owner, "value"] * value
            if family.mean_name:
                results[owner, "response"] = alive * family.mean(value)
        for k, (name, predictor) in enumerate(self.rates.items()):
            part = name if names_parts else None
            rate = alive * np.exp(
                np.minimum(at_times(predictor) + latent.frailty_of(k)[..., None], 200)
            )
            if name in self.course.recursions:
                counts = course[part, "count"]
                rise = counts[..., 2 * count :] - counts[..., count : 2 * count]
                rate = np.where(self.span > 0, rise / self.span, rate)
            results[part, "rate"] = rate
        return results | {k: v[..., :count] for k, v in course.items() if k[1] != "any_event"}
