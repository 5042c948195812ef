"""Each subject's latent effects given their data, at the posterior medians."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.posterior.batching import in_batches
from jointrec_bayes.posterior.conditioning import EFFORTS, Conditioner
from jointrec_bayes.posterior.latent import Latent, Scores, latent_scores, stated_latent
from jointrec_bayes.posterior.marginal import grade
from jointrec_bayes.posterior.state import Posterior

_POINT_SETS = 64
_POINTS_AT_ONCE = 32_768


@dataclass(frozen=True)
class Conditioned:
    """Some subjects, their positions in the fit, and weighted points (points, 1, subjects)."""

    blueprint: Blueprint
    cohort: Cohort
    positions: np.ndarray
    latent: Latent
    chances: np.ndarray

    @property
    def theta(self) -> np.ndarray:
        """The parameter vector."""
        return self.latent.theta[0, : len(self.blueprint.layout)]

    def average(self, values: np.ndarray, subject: np.ndarray) -> np.ndarray:
        """Average values (points, 1, records) over the points of each record's subject."""
        weights = self.latent.weights[..., subject]
        return np.sum(np.where(weights > 0, values, 0) * weights, axis=(0, 1))

    def one_draw(self) -> "Conditioned":
        """Put all of each subject's weight on one point, picked by their uniform `chances`."""
        weights = self.latent.weights
        passed = weights.cumsum(axis=0) >= self.chances
        picked = 1.0 * (np.arange(len(weights))[:, None, None] == passed.argmax(axis=0))
        return replace(self, latent=replace(self.latent, weights=picked))


def conditioned[R](
    posterior: Posterior, points: int, rng: np.random.Generator, use: Callable[[Conditioned], R]
) -> list[R]:
    """Condition a few subjects at a time, on `points` points each or on their stated effects."""
    posterior = posterior.at_medians
    theta, layout, stated = posterior.thinned(1), posterior.blueprint.layout, posterior.effects
    levels = np.bincount(stated.subject) if stated else grade(posterior, posterior.cohort)[0]
    pool = latent_scores(len(layout.sds), len(layout.frailties), points, _POINT_SETS)
    # With one set of points for all, its small error would add up over subjects.
    sets, chances = rng.integers(_POINT_SETS, size=len(levels)), rng.uniform(size=len(levels))

    def work(level: int, subjects: np.ndarray) -> R:
        cohort = posterior.cohort.select(subjects)
        if stated:
            latent = stated_latent(posterior, theta, subjects, level)
        else:
            own = (
                each[:, :, sets[subjects]].swapaxes(2, 3) for each in (pool.values, pool.log_ratio)
            )
            latent = Conditioner.of(posterior, cohort, EFFORTS[level]).latent(theta, Scores(*own))
        latent = replace(latent, weights=latent.weights / latent.weights.sum(axis=0))
        return use(Conditioned(posterior.blueprint, cohort, subjects, latent, chances[subjects]))

    return [each for _, each in in_batches(work, levels, _POINTS_AT_ONCE // points, "residuals")]
