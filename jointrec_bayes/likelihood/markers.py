"""The random effects before any event is seen, and the likelihood of the measurements."""

import numpy as np

from jointrec_bayes.design.arrays import CohortArrays
from jointrec_bayes.design.layout import Layout
from jointrec_bayes.likelihood.gaussian import (
    Gaussian,
    Triangle,
    Vector,
    cholesky,
    dot,
    log_determinant,
    solve_lower,
    solve_upper,
)
from jointrec_bayes.likelihood.ops import Array, Ops, pick


def effects_root(xp: Ops, layout: Layout, theta: Array) -> Triangle:
    """Factor the random effects' covariance as D = L L'."""
    stated = {(row, column): pick(theta, k) for row, column, k in layout.correlations}
    sds = [pick(theta, k) for k in layout.sds]
    correlation = [[*(stated.get((i, j), 0.0) for j in range(i)), 1.0] for i in range(len(sds))]
    return [[sd * x for x in row] for sd, row in zip(sds, cholesky(xp, correlation), strict=True)]


def effects_from_prior(root: Triangle, scores: Vector) -> Vector:
    """Map standard normal scores to N(0, D)."""
    return [dot(row, scores) for row in root]


def given_measurements(xp: Ops, arrays: CohortArrays, theta: Array) -> tuple[Gaussian, Array]:
    r"""Condition b on the measurements, and integrate it out of their likelihood.

    With :math:`r = y - X\beta` and :math:`P = D^{-1} + Z'Z/\sigma^2 = LL'`, b is
    :math:`N(P^{-1}Z'r/\sigma^2, P^{-1})`, and the log likelihood is that of r at b = 0, plus
    :math:`|L^{-1}Z'r/\sigma^2|^2/2 - \log\det L - \log\det D/2`.
    """
    prior_root = effects_root(xp, arrays.layout, theta)
    size = len(prior_root)
    inverse = [
        solve_lower([row[j:] for row in prior_root[j:]], [1.0] + [0.0] * (size - j - 1))
        for j in range(size)
    ]
    precision = [[dot(inverse[i], inverse[j][i - j :]) for j in range(i + 1)] for i in range(size)]
    pull: Vector = []
    log_likelihood = -log_determinant(xp, prior_root)
    for marker in arrays.markers:
        weights = theta[..., marker.positions] - marker.centre
        pairs = weights[..., :, None] * weights[..., None, :]
        squares = pairs.reshape((*weights.shape[:-1], -1)) @ marker.rr
        sigma = pick(theta, marker.sigma)
        sharpness = 1 / (sigma * sigma)
        constant = marker.count * (xp.log(sigma) + _LOG_ROOT_2PI)
        log_likelihood = log_likelihood - 0.5 * sharpness * squares - constant
        for i, zr, zz in zip(marker.effects, marker.zr, marker.zz, strict=True):
            pull.append(sharpness * (weights @ zr))
            for j, products in zip(marker.effects, zz, strict=False):
                precision[i][j] = precision[i][j] + sharpness * products
    root = cholesky(xp, precision)
    scores = solve_lower(root, pull)
    log_likelihood = log_likelihood + 0.5 * dot(scores, scores) - log_determinant(xp, root)
    return Gaussian(solve_upper(root, scores), precision, root), log_likelihood


_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
