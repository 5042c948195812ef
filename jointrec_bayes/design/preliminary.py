"""A quick mixed model of one marker alone, which says how much its latent features vary.

It sets the scale of the links' default priors, so outliers must not move it, and it need be right
only to within a fraction of that scale.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from jointrec_bayes.design.blueprint import MarkerDesign
from jointrec_bayes.design.families import untied, winsorised
from jointrec_bayes.design.features import Monomial
from jointrec_bayes.design.layout import ONE
from jointrec_bayes.design.measurements import Measurements
from jointrec_bayes.gaussian import condition, solve_upper
from jointrec_bayes.ops import NUMPY

FLOOR = 0.1
# A residual of this many sds keeps half of its weight. Ordinary ones keep nearly all.
_FAR_OUT = 3.5
_ROUNDS, _MOST_MEASUREMENTS = 30, 20_000


class FeatureScale(NamedTuple):
    """A feature's mean, its sd between subjects, and whether that sd was raised to its floor."""

    mean: float
    sd: float
    is_floored: bool


@dataclass(frozen=True)
class PreliminaryFit:
    """Estimates, and how well a typical subject's own measurements would fix b or beta.

    `root` is a square root of the covariance of b. So are `random_error` and `fixed_error`, of the
    covariances of those least-squares estimates. An sd under `resolution` times its standard error
    in one subject cannot be told from 0 in this cohort.
    """

    marker: MarkerDesign
    resolution: float
    beta: np.ndarray
    sigma: float
    root: np.ndarray
    random_error: np.ndarray
    fixed_error: np.ndarray

    def scale_of(self, feature: list[Monomial], weights: np.ndarray) -> FeatureScale:
        """Describe a feature over person-time, whose nodes have `weights`.

        A course in time that all subjects share is no part of its sd, since a baseline absorbs it.
        """
        share, marker = weights / weights.sum(), self.marker
        theta = dict(zip(marker.beta, self.beta, strict=True)) | {ONE: 1.0}
        mean, apart = 0.0, np.zeros(share.shape)
        random, fixed = (np.zeros((len(k), *share.shape)) for k in (marker.effects, marker.beta))
        for each in feature:
            if each.effect in marker.effects:
                random[marker.effects.index(each.effect)] += each.values(share.shape)
            elif each.left in theta:
                mean += theta[each.left] * np.sum(share * each.values(share.shape))
                apart += theta[each.left] * (each.fixed - np.sum(share * each.fixed)) * each.curve
                if each.left != ONE:
                    fixed[marker.beta.index(each.left)] += each.values(share.shape)

        def size(root: np.ndarray, loadings: np.ndarray) -> float:
            return float(np.sqrt(np.sum(share * np.tensordot(root.T, loadings, 1) ** 2)))

        sd = np.hypot(size(self.root, random), np.sqrt(np.sum(share * apart**2)))
        error = size(self.random_error, random) or size(self.fixed_error, fixed)
        floor = error * self.resolution
        return FeatureScale(float(mean), float(max(sd, floor)), bool(sd < floor))


def with_censored_filled(measured: Measurements) -> Measurements:
    """Move each censored value to its mean beyond the limit, so that the spread is the marker's.

    That mean is under the normal distribution which has the measured values' quartiles.
    """
    y, side = measured.y, measured.side
    if not side.any() or side.all():
        return measured
    quartiles = np.array([0.25, 0.75])
    scores = special.ndtri(np.mean(side > 0) + np.mean(side == 0) * quartiles)
    low, high = np.quantile(y[side == 0], quartiles)
    if not (sd := (high - low) / (scores[1] - scores[0])):
        return measured
    limit = (y - low) / sd + scores[0]
    inverse_mills = np.sqrt(2 / np.pi) / special.erfcx(-side * limit / np.sqrt(2))
    beyond = low - sd * (scores[0] + side * inverse_mills)
    return replace(measured, y=np.where(side == 0, y, beyond))


def preliminary_fit(marker: MarkerDesign, measured: Measurements) -> PreliminaryFit:
    """Fit b = L u, with u standard normal and outliers weighted down, by parameter-expanded EM.

    Each round takes beta by generalised least squares, and L by regressing the residuals on Z x u,
    which converges quickly even where a variance is 0. A count or a 0/1 value
    enters as the working response of one Newton step.
    """
    rank = np.unique(measured.subject, return_inverse=True)[1]
    seen = measured.take(rank % -(-len(rank) // _MOST_MEASUREMENTS) == 0)
    subject = np.unique(seen.subject, return_inverse=True)[1]
    firsts, family = np.flatnonzero(np.diff(subject, prepend=-1)), marker.family
    y, weights = winsorised(seen.y), np.ones(len(subject))
    if family.is_discrete:
        eta = family.rough(seen.y, subject)
        slope, weights = family.newton(seen.y, eta, np.full(len(marker.scales), 3.0))
        y = eta + slope / weights
    (x, to_beta), (z, to_b) = _orthonormal(seen.x[: len(marker.beta)]), _orthonormal(seen.z)
    columns, count, typical = np.vstack([x, y - seen.offset]), len(z), np.std(y) or 1.0
    sigma, root = 1.0 if family.is_discrete else typical / 2, np.eye(count) * typical / 2
    # Weighting would end by fitting the tied values alone, with no variance left.
    is_mostly_tied = len(untied(seen.y)) < len(seen.y)

    def by_subject(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * (weights / sigma**2), firsts, axis=-1)

    for _ in range(_ROUNDS):
        zz, zc = by_subject(z[:, None] * z), by_subject(z[:, None] * columns)
        precision = np.einsum("ia,ijs,jb->abs", root, zz, root, optimize=count > 3)
        given, _ = condition(
            NUMPY,
            [[0.0] * k + [1.0] for k in range(count)],
            {pair: precision[pair] for pair in np.ndindex(count, count)},
            dict(enumerate(np.tensordot(root.T, zc, 1))),
        )
        # Each column's own best predictor of u, and what it leaves unexplained.
        means, loadings = np.reshape(given.mean, zc.shape), root.T @ z
        left = columns - np.einsum("an,acn->cn", loadings, means[..., subject])
        normal = (x * weights) @ left.T
        contrast = np.append(-np.linalg.lstsq(normal[:, :-1], normal[:, -1])[0], 1)

        spread = np.reshape([solve_upper(given.root, list(k)) for k in np.eye(count)], zz.shape)
        u = contrast @ means
        second = u[:, None] * u + np.einsum("kas,kbs->abs", spread, spread)
        moments = np.tensordot(zz, second, (2, 2)).swapaxes(1, 2).reshape(count**2, count**2)
        expansion = np.linalg.lstsq(moments, ((contrast @ zc) @ u.T).ravel())[0]
        root = expansion.reshape(count, count) @ np.linalg.cholesky(second.mean(axis=-1))
        if not family.is_discrete:
            doubt = np.einsum("an,kan->kn", loadings, spread[..., subject])
            squares = (contrast @ left) ** 2 + np.sum(doubt**2, axis=0)
            sigma = max(np.sqrt(np.average(squares, weights=weights)), 1e-6 * typical)
            if not is_mostly_tied:
                weights = 1 / (1 + (squares / (_FAR_OUT * sigma) ** 2) ** 3)
    error = sigma * np.sqrt(len(firsts) / weights.sum())
    beta = -to_beta @ contrast[:-1]
    # The variance of b is that of the subjects' own estimates less that of their errors, and each
    # of those two is known to a relative standard error of sqrt(2 / its degrees of freedom).
    spare = np.maximum(np.bincount(subject) - count, 0).sum()
    resolution = float(np.clip((2 / len(firsts) + 2 / max(spare, 1)) ** 0.25, FLOOR, 1))
    return PreliminaryFit(
        marker, resolution, beta, float(sigma), to_b @ root, error * to_b, error * to_beta
    )


def _orthonormal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give uncorrelated rows of mean square 1, and the map from their coefficients to the rows'."""
    sizes = np.sqrt(np.mean(rows**2, axis=1, keepdims=True))
    sizes[sizes == 0] = 1
    axes, lengths, _ = np.linalg.svd(rows / sizes / np.sqrt(rows.shape[1]), full_matrices=False)
    back = axes[:, lengths > 1e-9] / lengths[lengths > 1e-9] / sizes
    return back.T @ rows, back
