"""Weighted points of the latent effects b and u: standardised, from their prior, or as stated."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import gammaln, stdtrit

from jointrec_bayes.design.layout import Layout
from jointrec_bayes.design.quadrature import quasi_random
from jointrec_bayes.gaussian import Vector
from jointrec_bayes.likelihood.frailty import FrailtyPosterior
from jointrec_bayes.likelihood.intensity import extend
from jointrec_bayes.likelihood.markers import effects_from_prior, effects_root
from jointrec_bayes.ops import NUMPY, pick
from jointrec_bayes.posterior.state import Posterior


@dataclass(frozen=True)
class Latent:
    """Weighted joint draws: arrays of shape (points, draws, subjects), and extended parameters."""

    layout: Layout
    theta: np.ndarray
    effects: Vector
    frailties: Vector
    weights: np.ndarray

    def frailty_of(self, process: int) -> np.ndarray:
        """Give the frailty's term in one process's log intensity."""
        for frailty, u in zip(self.layout.frailties, self.frailties, strict=True):
            if process == frailty.process:
                return u
            if process in (loadings := dict(frailty.loadings)):
                return u * pick(self.theta, loadings[process])
        return np.zeros(1)


@dataclass(frozen=True)
class Scores:
    """Standardised latent points (dimensions, points, draws, 1), frailties last.

    They are mirrored quasi-random points of a heavy-tailed distribution. `log_ratio` is each
    one's log weight towards a standard normal.
    """

    values: np.ndarray
    log_ratio: np.ndarray


@cache
def latent_scores(effects: int, frailties: int, points: int, draws: int) -> Scores:
    """Give each draw its own balanced set of `points` points, a power of two."""
    if not effects + frailties:
        return Scores(np.zeros((0, 1, draws, 1)), np.zeros((0, 1, draws, 1)))
    half = points // 2
    shares = quasi_random(effects + frailties, half << (draws - 1).bit_length())[:, : half * draws]
    # Many dimensions need lighter tails each, or their weights multiply to a few points.
    freedom = np.array([4.0 + effects] * effects + [4.0] * frailties)[:, None]
    values = stdtrit(freedom, shares).reshape(-1, draws, half).transpose(0, 2, 1)
    values, freedom = np.concatenate([values, -values], axis=1)[..., None], freedom[..., None, None]
    constant = gammaln((freedom + 1) / 2) - gammaln(freedom / 2) - 0.5 * np.log(freedom / 2)
    log_t = constant - (freedom + 1) / 2 * np.log1p(values**2 / freedom)
    return Scores(values, -0.5 * values**2 - log_t)


def prior_latent(layout: Layout, theta: np.ndarray, scores: Scores, size: int) -> Latent:
    """Give weighted draws of b and u from their prior, for `size` subjects."""
    count, shape = len(layout.sds), (scores.values.shape[1], len(theta), size)
    effects = effects_from_prior(effects_root(NUMPY, layout, theta), list(scores.values[:count]))
    log_weights, frailties = scores.log_ratio.sum(axis=0), []
    for frailty, x in zip(layout.frailties, scores.values[count:], strict=True):
        prior = FrailtyPosterior.before_events(NUMPY, frailty, theta)
        u, log_ratio = frailty_points(prior, x)
        frailties.append(u)
        log_weights = log_weights + log_ratio
    effects, frailties, (weights,) = (
        [np.broadcast_to(each, shape) for each in group]
        for group in (effects, frailties, [np.exp(log_weights)])
    )
    return Latent(layout, extend(NUMPY, layout, theta), effects, frailties, weights)


def stated_latent(
    posterior: Posterior, theta: np.ndarray, subjects: np.ndarray, rows: int
) -> Latent:
    """Give the stated effects of subjects who each have that many `rows` of them."""
    layout, stated = posterior.blueprint.layout, posterior.effects
    assert stated is not None
    picks = np.searchsorted(stated.subject, subjects) + np.arange(rows)[:, None, None]
    values, count = list(np.moveaxis(stated.values[picks], -1, 0)), len(layout.sds)
    extended = extend(NUMPY, layout, theta)
    return Latent(layout, extended, values[:count], values[count:], np.ones(picks.shape))


def frailty_points(frailty: FrailtyPosterior, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Place u about its mode, and give its log integrand over the scores' normal density."""
    mode, width = frailty.locate()
    u = mode + width * scores
    return u, frailty.log_kernel(u) + frailty.log_constant() + np.log(width) + 0.5 * scores**2
