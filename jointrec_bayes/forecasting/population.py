"""The population's course: b and u integrated within each draw, over the cohort's covariates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from jointrec_bayes.data.cohort import Cohort, Rows, Visits
from jointrec_bayes.data.covariates import covariate_value
from jointrec_bayes.data.groups import group_members
from jointrec_bayes.design.predictor import Predictor
from jointrec_bayes.errors import DataError, FormulaError, require_choice
from jointrec_bayes.forecasting.course import Course
from jointrec_bayes.forecasting.individual import MAX_TIMES
from jointrec_bayes.forecasting.window import Window
from jointrec_bayes.likelihood.intensity import Linear
from jointrec_bayes.posterior.batching import blocks, in_threads
from jointrec_bayes.posterior.curves import every_subject_at, on_times
from jointrec_bayes.posterior.estimates import Estimates, Label, as_dataset, summarise, tails, tidy
from jointrec_bayes.posterior.latent import Latent, Scores, latent_scores, prior_latent
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.factors import Link

_DRAWS = 400
_POINTS, _POINTS_OF_ONE_DRAW = 2048, 65536
# Beyond a few covariate patterns each gets only a few points, so more are needed in all.
_FEW_PATTERNS, _POINTS_OF_MANY_PATTERNS = 32, 8192
# With memory, the rate is the slope of the count across this share of the time elapsed.
_SPAN = 1 / 16

type Curves = dict[Label, np.ndarray]
"""Each quantity as (draws, times)."""


def population(
    posterior: Posterior,
    times: np.ndarray,
    groups: pd.DataFrame,
    values: Mapping[str, Any],
    prob: float,
    draws: bool,
) -> Estimates:
    """Summarise each group's course, with some covariates set to `values`."""
    tails(prob)
    posterior.warn_past_data(times)
    curves = {
        key: _curves(posterior, members, values, times) for key, members in group_members(groups)
    }
    return _report(curves, list(groups), times, prob, draws)


def effect(
    posterior: Posterior,
    changes: Mapping[str, Any],
    times: np.ndarray,
    groups: pd.DataFrame,
    scale: str,
    prob: float,
    draws: bool,
) -> Estimates:
    """Compare the course with everyone's covariates at their second values to that at the first."""
    require_choice("scale", scale, ["ratio", "difference"])
    tails(prob)
    pairs = changes.values() if isinstance(changes, Mapping) else []
    if not (pairs and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs)):
        raise FormulaError('An effect is a dict of (from, to) pairs, such as {"arm": ("A", "B")}.')
    posterior.warn_past_data(times)
    compare, curves = np.divide if scale == "ratio" else np.subtract, {}
    for key, members in group_members(groups):
        before, after = (
            _curves(posterior, members, {name: pair[k] for name, pair in changes.items()}, times)
            for k in (0, 1)
        )
        with np.errstate(all="ignore"):
            curves[key] = {label: compare(after[label], before[label]) for label in before}
    return _report(curves, list(groups), times, prob, draws)


def _report(
    curves: dict[tuple[Any, ...], Curves],
    by: list[str],
    times: np.ndarray,
    prob: float,
    draws: bool,
) -> Estimates:
    keys = {name: np.repeat([key[k] for key in curves], len(times)) for k, name in enumerate(by)}
    keys["time"] = np.tile(times, len(curves))
    joined = {
        label: np.hstack([each[label] for each in curves.values()])
        for label in next(iter(curves.values()))
    }
    if draws:
        dimension = "point" if by else "time"
        return as_dataset(joined, ("draw", dimension), {k: (dimension, v) for k, v in keys.items()})
    return tidy(keys, {label: summarise(values, prob) for label, values in joined.items()})


def _curves(
    posterior: Posterior, members: np.ndarray, values: Mapping[str, Any], times: np.ndarray
) -> Curves:
    blueprint, theta = posterior.blueprint, posterior.thinned(_DRAWS)
    layout, spec = blueprint.layout, blueprint.spec
    budget = _POINTS_OF_ONE_DRAW if len(theta) == 1 else _POINTS
    saving = 4 if any(part.has_memory for part in spec.recurrent) else 1
    start = 0.0 if spec.truncated else float(posterior.cohort.entry.min())
    if times.min() < start or len(times) > MAX_TIMES:
        raise DataError(
            f"Give at most {MAX_TIMES} times, from the earliest entry on, at {start:.4g}."
        )
    starters, shares = _starters(posterior, members, values, start, 2 * budget // saving)
    if (size := len(starters)) > _FEW_PATTERNS:
        budget = max(budget, _POINTS_OF_MANY_PATTERNS)
    each = max(2, (budget // saving) >> (size - 1).bit_length())
    scores = latent_scores(len(layout.sds), len(layout.frailties), each, size)
    scores = Scores(scores.values.swapaxes(2, 3), scores.log_ratio.swapaxes(2, 3))
    evaluate = _Starters(posterior, starters, times)
    runs = blocks(len(theta), each * size * evaluate.width)

    def average(some: slice) -> Curves:
        latent = prior_latent(layout, theta[some], scores, size)
        weights = latent.weights * shares
        weights /= weights.sum(axis=(0, 2), keepdims=True)
        shape = (*weights.shape, len(times))
        means = {
            label: np.einsum("mdst,mds->dt", np.broadcast_to(found, shape), weights)
            for label, found in evaluate(latent).items()
        }
        alive = means[None, "survival"]
        return {k: v / alive if k[1] in ("value", "rate") else v for k, v in means.items()}

    pieces = list(
        in_threads(average, tqdm(runs, "population", delay=3, mininterval=0.5, leave=False))
    )
    return {label: np.concatenate([each[label] for each in pieces]) for label in pieces[0]}


class _Starters:
    """Evaluates the course of subjects with no history. Values and rates come times survival."""

    def __init__(self, posterior: Posterior, starters: Cohort, times: np.ndarray) -> None:
        blueprint, self.count = posterior.blueprint, len(times)
        spec = blueprint.spec
        self.half_span = (times - starters.exit[0]) * _SPAN / 2
        remembers = any(part.has_memory for part in spec.recurrent)
        ends = np.r_[times, times - self.half_span, times + self.half_span] if remembers else times
        window = Window.until(
            blueprint, starters, np.tile(ends, (len(starters), 1)), posterior.typical
        )
        self.course, self.width = Course(window), 4 * window.edges.shape[1]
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
                _, before, after = np.split(course[part, "count"], 3, axis=-1)
                rate = np.where(self.half_span > 0, (after - before) / (2 * self.half_span), rate)
            results[part, "rate"] = rate
        return results | {k: v[..., :count] for k, v in course.items() if k[1] != "any_event"}


def _starters(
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
    if len(picks) > _FEW_PATTERNS:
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
    return replace(
        cohort, ids=cohort.ids[members[picks]], visits=visits, rows=rows
    ), counts / counts.sum()
