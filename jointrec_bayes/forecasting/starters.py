"""Subjects with no history who stand for a population, and their course."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort, Rows, Visits
from jointrec_bayes.data.covariates import covariate_value
from jointrec_bayes.design.predictor import Predictor
from jointrec_bayes.errors import FormulaError, require_choice
from jointrec_bayes.forecasting.course import Course
from jointrec_bayes.forecasting.window import Window
from jointrec_bayes.likelihood.intensity import Linear
from jointrec_bayes.posterior.curves import every_subject_at, on_times
from jointrec_bayes.posterior.estimates import Label
from jointrec_bayes.posterior.latent import Latent
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.factors import Link

# Up to this many patterns of covariates, one subject stands for each.
FEW_PATTERNS = 32
# With memory, the rate is the slope of the count across this share of the time elapsed.
_SPAN = 1 / 16


def start_time(posterior: Posterior) -> float:
    """Give the time at which everyone starts: the earliest entry, or 0 if entry is truncated."""
    return 0.0 if posterior.blueprint.spec.truncated else float(posterior.cohort.entry.min())


def choose_starters(
    posterior: Posterior, members: np.ndarray, values: Mapping[str, Any], start: float, most: int
) -> tuple[Cohort, np.ndarray]:
    """Give subjects who stand for the members' covariates at entry, and the share of each."""
    cohort, spec = posterior.cohort, posterior.blueprint.spec
    if not isinstance(values, Mapping):
        raise FormulaError('set is a dict of covariates and their values, such as {"arm": "B"}.')
    for name in values:
        require_choice("covariate", name, spec.covariates())
    places = cohort.places(members, cohort.entry[members], inclusive=True)
    columns = {
        (for_marker, name): np.repeat(
            covariate_value(cohort.coding, name, values[name]), len(members)
        )
        if name in values
        else cohort.covariate(name, places, for_marker)
        for for_marker in (False, True)
        for name in spec.covariates()
    }
    codes = [pd.factorize(column, sort=True)[0] for column in columns.values()]
    patterns = np.transpose([0 * members, *codes])
    _, picks, which, counts = np.unique(patterns, True, True, True, axis=0)
    if len(picks) > FEW_PATTERNS:
        # Subjects in order of their covariates; of a great many, evenly spaced ones.
        size = min(len(members), most)
        picks = np.argsort(which, kind="stable")[
            ((np.arange(size) + 0.5) * len(members) / size).astype(int)
        ]
        counts = np.ones(size, int)
    subject, at_start = np.arange(len(picks)), np.full(len(picks), start)
    never = {process.name: np.zeros(len(picks), bool) for process in spec.processes}
    of_events, of_markers = (
        {name: v[picks] for (m, name), v in columns.items() if m == side} for side in (False, True)
    )
    rows = Rows(subject, at_start, at_start, never, never, of_events)
    visits = Visits(subject, at_start, {}, of_markers)
    starters = replace(cohort, ids=cohort.ids[members[picks]], visits=visits, rows=rows)
    return starters, counts / counts.sum()


def starters_window(posterior: Posterior, starters: Cohort, times: np.ndarray) -> Window:
    """Give the window to each time and, where a process has memory, to either side of it."""
    blueprint, half_span = posterior.blueprint, (times - starters.exit[0]) * _SPAN / 2
    remembers = any(part.has_memory for part in blueprint.spec.recurrent)
    ends = np.r_[times, times - half_span, times + half_span] if remembers else times
    return Window.until(blueprint, starters, np.tile(ends, (len(starters), 1)), posterior.typical)


class StartersCourse:
    """Evaluates the course of subjects with no history. Values and rates come times survival."""

    def __init__(
        self, posterior: Posterior, starters: Cohort, times: np.ndarray, pieces: int
    ) -> None:
        blueprint, self.count = posterior.blueprint, len(times)
        spec = blueprint.spec
        self.span = (times - starters.exit[0]) * _SPAN
        self.course = Course(starters_window(posterior, starters, times), pieces)
        grid = every_subject_at(blueprint, starters, None, times)
        self.times, self.values = grid.times, {}
        for marker in spec.markers:
            feature = grid.feature(Link("value", "value", marker.name))
            self.values[marker.name] = grid.predictor(feature)
        self.rates: dict[str, Predictor] = {}
        for process in blueprint.recurrent:
            grid = every_subject_at(blueprint, starters, process.part, times)
            self.rates[process.part.name] = grid.predictor(grid.log_intensity(process))

    def __call__(self, latent: Latent) -> dict[Label, np.ndarray]:
        """Give each quantity as (points, draws, subjects, times)."""
        course, count = self.course(latent), self.count
        alive, names_parts = course[None, "survival"][..., :count], self.course.names_parts

        def at_times(predictor: Predictor) -> np.ndarray:
            return on_times(Linear.of(predictor, latent.theta, self.times), latent, count)

        results: dict[Label, np.ndarray] = {
            (name if names_parts or len(self.values) > 1 else None, "value"): alive
            * at_times(predictor)
            for name, predictor in self.values.items()
        }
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
