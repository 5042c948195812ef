"""The random effects before any event is seen, and the likelihood of the measurements."""

from typing import NamedTuple

from jointrec_bayes.design.arrays import CohortArrays
from jointrec_bayes.design.families import FAMILIES, LOG_ROOT_2PI, Normal
from jointrec_bayes.design.layout import Layout
from jointrec_bayes.design.marker_sums import Remainder
from jointrec_bayes.gaussian import (
    Gaussian,
    Triangle,
    Vector,
    cholesky,
    condition,
    dot,
)
from jointrec_bayes.ops import Array, Ops, pick


class Evidence(NamedTuple):
    """The measurements' log likelihood as `at_zero` + `pull`'b - b'`precision` b / 2."""

    at_zero: Array
    pull: dict[int, Array]
    precision: dict[tuple[int, int], Array]


def effects_root(xp: Ops, layout: Layout, theta: Array) -> Triangle:
    """Factor the random effects' covariance as D = L L', shaped to broadcast over subjects."""
    size = len(layout.sds)
    stated = {(row, column): pick(theta, k) for row, column, k in layout.correlations}
    sds = [pick(theta, k) for k in layout.sds]
    correlation = [[*(stated.get((i, j), 0.0) for j in range(i)), 1.0] for i in range(size)]
    return [[sd * x for x in row] for sd, row in zip(sds, cholesky(xp, correlation), strict=True)]


def effects_from_prior(root: Triangle, scores: Vector) -> Vector:
    """Map standard normal scores to N(0, D)."""
    return [dot(row, scores) for row in root]


def evidence(xp: Ops, arrays: CohortArrays, theta: Array) -> Evidence:
    """Weigh each marker's sums by 1 / sigma^2. With r = y - X beta, the pull is Z'r."""
    at_zero, pull = 0.0, {}
    precision: dict[tuple[int, int], Array] = {}
    for marker in arrays.markers:
        weights = theta[..., marker.positions] - marker.centre
        pairs = weights[..., :, None] * weights[..., None, :]
        squares = pairs.reshape((*weights.shape[:-1], -1)) @ marker.rr
        sigma = pick(theta, marker.sigma)
        sharpness = 1 / (sigma * sigma)
        constant = marker.count * (xp.log(sigma) + LOG_ROOT_2PI)
        at_zero = at_zero - 0.5 * sharpness * squares - constant
        for i, zr, zz in zip(marker.effects, marker.zr, marker.zz, strict=True):
            pull[i] = sharpness * (weights @ zr)
            precision |= {
                (i, j): sharpness * each for j, each in zip(marker.effects, zz, strict=False)
            }
    return Evidence(at_zero, pull, precision)


def given_measurements(xp: Ops, arrays: CohortArrays, theta: Array) -> tuple[Gaussian, Array]:
    r"""Condition b on the measurements, and integrate it out of their likelihood.

    With :math:`r = y - X\beta` and :math:`P = D^{-1} + Z'Z/\sigma^2 = LL'`, b is
    :math:`N(P^{-1}Z'r/\sigma^2, P^{-1})`, and the log likelihood is that of r at b = 0, plus
    :math:`|L^{-1}Z'r/\sigma^2|^2/2 - \log\det L - \log\det D/2`.
    """
    prior_root, seen = effects_root(xp, arrays.layout, theta), evidence(xp, arrays, theta)
    effects, log_integral = condition(xp, prior_root, seen.precision, seen.pull)
    return effects, seen.at_zero + log_integral


def exact_over_stand_in(xp: Ops, remainder: Remainder, theta: Array, eta: Array) -> Array:
    """Give each measurement's exact log density at `eta`, less that of its Gaussian stand-in."""
    family, sigma = FAMILIES[remainder.family], pick(theta, remainder.sigma)
    scales = [pick(theta, position) for position in remainder.scales]
    if isinstance(family, Normal) and remainder.side is not None:
        exact = family.log_below(xp, remainder.side * (remainder.y - eta) / sigma, scales)
    else:
        exact = family.log_density(xp, remainder.y, eta, scales) + remainder.constant
    gap = (remainder.stand_in - eta) * (1 / sigma)
    return exact + 0.5 * remainder.weight * gap * gap + (xp.log(sigma) + LOG_ROOT_2PI)
