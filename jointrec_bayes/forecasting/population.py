"""The population's course: b and u integrated within each draw, over the cohort's covariates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from jointrec_bayes.data.groups import group_members
from jointrec_bayes.errors import DataError, FormulaError, require_choice
from jointrec_bayes.forecasting.individual import MAX_TIMES
from jointrec_bayes.forecasting.starters import (
    FEW_PATTERNS,
    StartersCourse,
    choose_starters,
    start_time,
)
from jointrec_bayes.posterior.batching import blocks, in_threads
from jointrec_bayes.posterior.estimates import Estimates, Label, as_dataset, summarise, tails, tidy
from jointrec_bayes.posterior.latent import Scores, latent_scores, prior_latent
from jointrec_bayes.posterior.state import Posterior

_DRAWS = 400
_POINTS, _POINTS_OF_ONE_DRAW = 2048, 65536
# Beyond a few covariate patterns each gets only a few points, so more are needed in all.
_POINTS_OF_MANY_PATTERNS = 8192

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
    start = start_time(posterior)
    if times.min() < start or len(times) > MAX_TIMES:
        raise DataError(
            f"Give at most {MAX_TIMES} times, from the earliest entry on, at {start:.4g}."
        )
    starters, shares = choose_starters(posterior, members, values, start, 2 * budget // saving)
    if (size := len(starters)) > FEW_PATTERNS:
        budget = max(budget, _POINTS_OF_MANY_PATTERNS)
    each = max(2, (budget // saving) >> (size - 1).bit_length())
    scores = latent_scores(len(layout.sds), len(layout.frailties), each, size)
    scores = Scores(scores.values.swapaxes(2, 3), scores.log_ratio.swapaxes(2, 3))
    evaluate = StartersCourse(posterior, starters, times)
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
