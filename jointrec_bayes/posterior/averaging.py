"""Evaluate quantities at joint draws of (theta, b, u), subject by subject, and then average."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.posterior.batching import batches, blocks
from jointrec_bayes.posterior.conditioning import EFFORTS, Conditioner
from jointrec_bayes.posterior.estimates import (
    COLUMNS,
    Estimates,
    Label,
    as_dataset,
    refuse_too_large,
    summarise_weighted,
    tails,
    tidy,
)
from jointrec_bayes.posterior.latent import Latent, latent_scores, prior_latent, stated_latent
from jointrec_bayes.posterior.marginal import grade
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.posterior.subjects import Subjects

PARAMETER_DRAWS = 256
_POINTS, _POINTS_OF_ONE_DRAW = 4096, 8192
_RESAMPLED = 1024
# Points of less weight than this share of the average are too far out to compute with.
_NEGLIGIBLE_WEIGHT = 1e-15

type Evaluator = Callable[[Latent], dict[Label, np.ndarray]]
"""Gives each quantity with shape (points, draws, subjects, times), or one that broadcasts to it."""


@dataclass(frozen=True)
class Weighted:
    """Some subjects' quantities (subjects, times, points), and weights (subjects, points)."""

    subjects: np.ndarray
    values: dict[Label, np.ndarray]
    weights: np.ndarray


def weighted_draws(
    posterior: Posterior,
    who: Subjects,
    prepare: Callable[[np.ndarray, Cohort], Evaluator],
    times: int,
    task: str,
    quantities: int = 3,
) -> Iterator[Weighted]:
    """Run an evaluator on a few subjects at a time. `prepare` gets their positions and cohort."""
    theta = posterior.thinned(PARAMETER_DRAWS)
    stated = posterior.effects if who.fitted is not None else None
    if stated is not None:
        levels = np.bincount(stated.subject)[who.fitted]
    else:
        levels = (
            np.zeros(len(who.cohort), int)
            if posterior.prior_only
            else grade(posterior, who.cohort)[0]
        )
    size = int(np.clip(1536 // (times * quantities), 1, 16 if len(theta) == 1 else 128))
    for level, subjects in batches(levels, size, task):
        cohort = who.cohort.select(subjects)
        evaluate = prepare(subjects, cohort)
        if stated is not None and who.fitted is not None:
            latents = iter([stated_latent(posterior, theta, who.fitted[subjects], level)])
        else:
            latents = _latents(posterior, cohort, theta, level, times * quantities)
        values: dict[Label, list[np.ndarray]] = {}
        weights = []
        with np.errstate(all="ignore"), threadpool_limits(1):
            for latent in latents:
                shape = (*latent.weights.shape, times)
                for label, each in evaluate(latent).items():
                    values.setdefault(label, []).append(_by_subject(np.broadcast_to(each, shape)))
                weights.append(_by_subject(latent.weights[..., None])[:, 0])
        joined = np.concatenate(weights, axis=-1)
        joined[joined < _NEGLIGIBLE_WEIGHT * joined.mean(axis=-1, keepdims=True)] = 0
        joined /= joined.sum(axis=-1, keepdims=True)
        yield Weighted(subjects, {k: np.concatenate(v, axis=-1) for k, v in values.items()}, joined)


def report(
    batches: Iterator[Weighted], who: Subjects, times: np.ndarray, prob: float, draws: bool
) -> Estimates:
    """Summarise weighted draws as a table, or resample them to equally likely draws.

    `times` is (times,), or (subjects, times) where they differ between subjects.
    """
    tails(prob)
    cohort, count = who.cohort, times.shape[-1]
    refuse_too_large(3 * len(cohort) * count, _RESAMPLED if draws else 0)
    results: dict[Label, np.ndarray] = {}
    for batch in batches:
        picks = _resample(batch.weights)[:, None] if draws else None
        for label, values in batch.values.items():
            width = _RESAMPLED if draws else len(COLUMNS)
            if label not in results:
                results[label] = np.empty((len(cohort), count, width))
            if picks is not None:
                results[label][batch.subjects] = np.take_along_axis(values, picks, axis=-1)
            else:
                results[label][batch.subjects] = summarise_weighted(values, batch.weights, prob)
    ids = cohort.ids.rename("id")
    if draws:
        coords = {
            "id": ids.to_numpy(),
            "time": times if times.ndim == 1 else (("id", "step"), times),
        }
        dims = ("draw", "id", "time" if times.ndim == 1 else "step")
        drawn = as_dataset({k: np.moveaxis(v, -1, 0) for k, v in results.items()}, dims, coords)
        return drawn.assign_attrs(who.left_out)
    every_time = np.broadcast_to(times, (len(cohort), count)).ravel()
    table = tidy({"id": ids.repeat(count), "time": every_time}, results)
    table.attrs["left_out"] = who.left_out
    return table


def _latents(
    posterior: Posterior, cohort: Cohort, theta: np.ndarray, level: int, outputs: int
) -> Iterator[Latent]:
    layout, effort = posterior.blueprint.layout, EFFORTS[level]
    budget = _POINTS_OF_ONE_DRAW if len(theta) == 1 else _POINTS * effort.points
    points = budget >> (len(theta) - 1).bit_length()
    scores = latent_scores(len(layout.sds), len(layout.frailties), points, len(theta))
    conditioner = None if posterior.prior_only else Conditioner.of(posterior, cohort, effort)
    width = max(conditioner.width if conditioner else 0, (16 + 2 * outputs) * len(cohort))
    for some in blocks(len(theta), points * width):
        if conditioner:
            yield conditioner.latent(theta[some], scores.of_draws(some))
        else:
            yield prior_latent(layout, theta[some], scores.of_draws(some), len(cohort))


def _by_subject(values: np.ndarray) -> np.ndarray:
    """Reorder (points, draws, subjects, times) to (subjects, times, draws x points)."""
    return values.transpose(2, 3, 1, 0).reshape(*values.shape[2:], -1)


def _resample(weights: np.ndarray) -> np.ndarray:
    """Pick points systematically, so that draw k of every subject shares nearly one theta."""
    targets = (np.arange(_RESAMPLED) + _JITTER) / _RESAMPLED
    picks = [np.searchsorted(row.cumsum(), targets) for row in weights]
    return np.minimum(picks, weights.shape[-1] - 1)


# Even steps would fall in with the mirrored points' pattern.
_JITTER = np.random.default_rng(0).uniform(size=_RESAMPLED)
