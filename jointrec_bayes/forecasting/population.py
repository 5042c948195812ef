"""The population's course: b and u integrated within each draw, over the cohort's covariates."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.data.groups import group_members
from jointrec_bayes.errors import DataError, FormulaError, require_choice
from jointrec_bayes.forecasting.individual import MAX_TIMES
from jointrec_bayes.forecasting.starters import (
    FEW_PATTERNS,
    StartersCourse,
    choose_starters,
    start_time,
    starters_window,
)
from jointrec_bayes.forecasting.stepping import (
    COUNT_TOLERANCE,
    counts_with_memory,
    halving,
    needed_pieces,
    relative_change,
)
from jointrec_bayes.posterior.averaging import Evaluator
from jointrec_bayes.posterior.batching import IN_CACHE, blocks, in_threads, over_draws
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
    remembers = any(part.has_memory for part in spec.recurrent)
    saving = 4 if remembers else 1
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
    window, pieces = starters_window(posterior, starters.select(np.arange(1)), times), 1
    nodes = 5 * window.edges.shape[1]

    def change(pieces: int, _: np.ndarray) -> np.ndarray:
        def prepare(some: Cohort) -> Evaluator:
            return halving(counts_with_memory)(starters_window(posterior, some, times), pieces)

        return relative_change(
            _means(
                posterior, posterior.at_medians.thinned(1), starters, shares, scores, prepare, nodes
            )
        ).max(keepdims=True)

    if remembers:
        (pieces,) = needed_pieces(window, change, COUNT_TOLERANCE)
    means = _means(
        posterior,
        theta,
        starters,
        shares,
        scores,
        lambda some: StartersCourse(posterior, some, times, pieces),
        nodes,
    )
    shape = (len(theta), len(times))
    alive = means[None, "survival"]
    return {
        k: np.broadcast_to(v / alive if k[1] in ("value", "rate") else v, shape)
        for k, v in means.items()
    }


def _means(
    posterior: Posterior,
    theta: np.ndarray,
    starters: Cohort,
    shares: np.ndarray,
    scores: Scores,
    prepare: Callable[[Cohort], Evaluator],
    nodes: int,
) -> Curves:
    """Average over starters and their points within each draw, in runs that fit the cache."""
    points = scores.values.shape[1]
    # The runs do not follow the number of cores, so that neither does the rounding.
    budget = min(4 * IN_CACHE, max(nodes * points * len(starters) // 4, IN_CACHE))
    runs = blocks(points, nodes, budget)
    groups = blocks(len(starters), nodes * runs[0].stop, budget)

    def totals(task: tuple[slice, slice]) -> dict[Label | None, np.ndarray]:
        run, group = task
        some = starters.select(np.arange(len(starters))[group])
        own = Scores(scores.values[:, run, :, group], scores.log_ratio[:, run, :, group])
        evaluate = prepare(some)

        def work(theta: np.ndarray) -> dict[Label | None, np.ndarray]:
            latent = prior_latent(posterior.blueprint.layout, theta, own, len(some))
            weights = (latent.weights * shares[group])[..., None]
            found = evaluate(latent) | {None: np.ones(1)}
            return {label: (weights * each).sum(axis=(0, 2)) for label, each in found.items()}

        return over_draws(work, [theta], nodes * len(some) * own.values.shape[1])

    found = list(in_threads(totals, list(product(runs, groups)), "population"))
    weight = np.sum([each[None] for each in found], axis=0)
    return {k: sum(each[k] for each in found) / weight for k in found[0] if k is not None}
