"""Evaluate quantities at joint draws of (theta, b, u), subject by subject, and then average."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.posterior.batching import in_batches, over_draws
from jointrec_bayes.posterior.conditioning import EFFORTS, Conditioner, Effort
from jointrec_bayes.posterior.estimates import (
    Estimates,
    Label,
    as_dataset,
    refuse_too_large,
    tails,
    tidy,
)
from jointrec_bayes.posterior.latent import (
    Latent,
    Scores,
    latent_scores,
    prior_latent,
    stated_latent,
)
from jointrec_bayes.posterior.marginal import grade
from jointrec_bayes.posterior.state import Posterior, StatedEffects
from jointrec_bayes.posterior.subjects import Subjects
from jointrec_bayes.posterior.weighted import summarise_weighted, weighted_mean

PARAMETER_DRAWS = 256
_POINTS, _POINTS_OF_ONE_DRAW = 4096, 8192
_ROUGH_DRAWS, _ROUGH_POINTS = 4, 128
_WIDEST = 8192
_RESAMPLED = 1024
# Points of less weight than this share of the average are too far out to compute with.
_NEGLIGIBLE_WEIGHT = 1e-15

type Evaluator = Callable[[Latent], dict[Label, np.ndarray]]
"""Gives each quantity with shape (points, draws, subjects, times), or one that broadcasts to it."""


@dataclass(frozen=True)
class Weighted:
    """Some subjects' quantities (subjects, times, points), and weights (subjects, points)."""

    values: dict[Label, np.ndarray]
    weights: np.ndarray

    def means(self) -> dict[Label, np.ndarray]:
        """Average each quantity, to (subjects, times)."""
        return {label: weighted_mean(each, self.weights) for label, each in self.values.items()}


@dataclass(frozen=True)
class Request:
    """Quantities of some subjects, at so many `times` each.

    `prepare` gets a few subjects' positions and their cohort, and gives their evaluator. They are
    always of one of the `kinds`, which number each subject. `width` is the size of the evaluator's
    largest array for one point of each subject, if that is large. A request that `is_rough` takes
    a few points at the least effort. `derive` makes other quantities from those evaluated.
    """

    posterior: Posterior
    who: Subjects
    prepare: Callable[[np.ndarray, Cohort], Evaluator]
    times: int
    task: str
    quantities: int = 3
    kinds: np.ndarray | int = 0
    width: np.ndarray | int = 0
    is_rough: bool = False
    derive: Callable[[Weighted], Weighted] = lambda batch: batch

    def reduced[K](self, reduce: Callable[[Weighted], dict[K, np.ndarray]]) -> dict[K, np.ndarray]:
        """Give all subjects' results. Only a few subjects' points are held at a time."""
        posterior, who, results = self.posterior, self.who, dict[K, np.ndarray]()
        if (stated := self._stated) is not None:
            levels = np.bincount(stated.subject)[who.fitted]
        elif posterior.prior_only or self.is_rough:
            levels = np.zeros(len(who.cohort), int)
        else:
            levels = grade(posterior, who.cohort)[0]
        most = np.clip(1536 // (self.times * self.quantities), 1, 128)
        if self.is_rough:
            most *= 4
        elif len(posterior.flat) == 1:
            most = min(most, 16)
        most = np.clip(_WIDEST // np.maximum(self.width, 1), 1, most)
        for subjects, found in in_batches(
            lambda _, some: reduce(self.derive(self._weighted(some, levels[some[0]]))),
            levels + (levels.max() + 1) * self.kinds,
            most,
            self.task,
        ):
            for key, values in found.items():
                if key not in results:
                    results[key] = np.empty((len(who.cohort), *values.shape[1:]))
                results[key][subjects] = values
        return results

    @property
    def _stated(self) -> StatedEffects | None:
        return self.posterior.effects if self.who.fitted is not None else None

    def _weighted(self, subjects: np.ndarray, level: int) -> Weighted:
        posterior, cohort = self.posterior, self.who.cohort.select(subjects)
        theta = posterior.thinned(_ROUGH_DRAWS if self.is_rough else PARAMETER_DRAWS)
        evaluate = self.prepare(subjects, cohort)

        def by_subject(latent: Latent) -> dict[Label | None, np.ndarray]:
            """Reorder to (subjects, times, draws, points). A constant keeps only the draws."""
            shape = (*latent.weights.shape, self.times)
            found = {
                label: np.broadcast_to(each, shape if each.ndim > 1 else (1, shape[1], 1, 1))
                for label, each in evaluate(latent).items()
            }
            return {
                k: v.transpose(2, 3, 1, 0)
                for k, v in (found | {None: latent.weights[..., None]}).items()
            }

        if self._stated is not None and self.who.fitted is not None:
            found = by_subject(stated_latent(posterior, theta, self.who.fitted[subjects], level))
        else:
            found = self._at_points(subjects, cohort, theta, EFFORTS[level], by_subject)
        weights = found.pop(None).reshape(len(subjects), -1).copy()
        weights *= weights >= _NEGLIGIBLE_WEIGHT * weights.mean(axis=-1, keepdims=True)
        weights /= weights.sum(axis=-1, keepdims=True)
        shape = (len(subjects), self.times, weights.shape[-1])
        values = {
            label: each.reshape(shape)
            if each.size == np.prod(shape)
            else np.broadcast_to(each.flat[0], shape)
            for label, each in found.items()
            if label is not None
        }
        return Weighted(values, weights)

    def _at_points[K](
        self,
        subjects: np.ndarray,
        cohort: Cohort,
        theta: np.ndarray,
        effort: Effort,
        evaluate: Callable[[Latent], dict[K, np.ndarray]],
    ) -> dict[K, np.ndarray]:
        posterior, layout = self.posterior, self.posterior.blueprint.layout
        budget = _POINTS_OF_ONE_DRAW if len(theta) == 1 else _POINTS * effort.points
        points = (_ROUGH_POINTS if self.is_rough else budget) >> (len(theta) - 1).bit_length()
        scores = latent_scores(len(layout.sds), len(layout.frailties), points, len(theta))
        conditioner = None if posterior.prior_only else Conditioner.of(posterior, cohort, effort)
        own = np.broadcast_to(self.width, len(self.who.cohort))[subjects].max()
        width = int(16 + 2 * self.times * self.quantities + own) * len(cohort)

        def latent_at(theta: np.ndarray, *scores: np.ndarray) -> Latent:
            placed = Scores(*(np.moveaxis(each, 0, 2) for each in scores))
            if conditioner:
                return conditioner.latent(theta, placed)
            return prior_latent(layout, theta, placed, len(cohort))

        by_draw = [theta, *(np.moveaxis(each, 2, 0) for each in (scores.values, scores.log_ratio))]
        if len(theta) > 1:
            cost = points * max(width, conditioner.width if conditioner else 0)
            return over_draws(lambda *some: evaluate(latent_at(*some)), by_draw, cost)
        # One draw's points are weighted together, but need not be evaluated all at once.
        latent = latent_at(*by_draw)
        count, run = len(latent.effects), min(len(latent.weights), 32)
        runs = [
            x.reshape(-1, run, len(cohort))
            for x in (latent.weights, *latent.effects, *latent.frailties)
        ]

        def work(extended: np.ndarray, *values: np.ndarray) -> dict[K, np.ndarray]:
            weights, *drawn = (np.moveaxis(each, 0, 1) for each in values)
            return evaluate(Latent(layout, extended, drawn[:count], drawn[count:], weights))

        return over_draws(work, [latent.theta.repeat(len(runs[0]), axis=0), *runs], run * width)


def report(request: Request, times: np.ndarray, prob: float, draws: bool) -> Estimates:
    """Summarise weighted draws as a table, or resample them to equally likely draws.

    `times` is (times,), or (subjects, times) where they differ between subjects.
    """
    tails(prob)
    who, cohort, count = request.who, request.who.cohort, times.shape[-1]
    refuse_too_large(3 * len(cohort) * count, _RESAMPLED if draws else 0)

    def summarise(batch: Weighted) -> dict[Label, np.ndarray]:
        if not draws:
            return {k: summarise_weighted(v, batch.weights, prob) for k, v in batch.values.items()}
        picks = _resample(batch.weights)[:, None]
        return {k: np.take_along_axis(v, picks, axis=-1) for k, v in batch.values.items()}

    results = request.reduced(summarise)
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


def _resample(weights: np.ndarray) -> np.ndarray:
    """Pick points systematically, so that draw k of every subject shares nearly one theta."""
    targets = (np.arange(_RESAMPLED) + _JITTER) / _RESAMPLED
    picks = [np.searchsorted(row.cumsum(), targets) for row in weights]
    return np.minimum(picks, weights.shape[-1] - 1)


# Even steps would fall in with the mirrored points' pattern.
_JITTER = np.random.default_rng(0).uniform(size=_RESAMPLED)
