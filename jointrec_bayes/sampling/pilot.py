"""Find the two-stage estimate, and tune the coordinates to the posterior's shape there.

With every latent score at zero, each subject sits on the trajectory fitted to the measurements,
so maximising the density is the two-stage analysis. Chains that start there stay out of the false
modes that reverse the association's sign.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from jointrec_bayes.errors import DataError
from jointrec_bayes.likelihood.coordinates import Coordinates
from jointrec_bayes.likelihood.target import Target
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.sampling.density import Density

_NEWTON_STEPS = 60
_PROBE = 1e-4
# One long step could take a correlation so near 1 that rounding hides the way back.
_LONGEST_LOGIT_STEP = 2.0
# The posterior sd, roughly, of the log of a baseline's roughness.
_ROUGHNESS_STEP = 0.7


def climb(target: Target, *stages: list[int]) -> Target:
    """Centre each set of coordinates in turn on their mode, and whiten them there."""
    density, coordinates = Density(target), target.coordinates
    shift, basis = np.zeros(len(coordinates.layout)), np.eye(len(coordinates.layout))
    to_logits = coordinates.root[:, coordinates.ranges.span != 0]
    for free in filter(None, stages):
        shift, basis[free] = _newton(density, shift, basis[free], to_logits)
    centre, root = coordinates.centre + shift @ coordinates.root, basis @ coordinates.root
    return replace(target, coordinates=replace(coordinates, centre=centre, root=root))


def _newton(
    density: Density, point: np.ndarray, basis: np.ndarray, to_logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Climb from a point along the rows of `basis`. Give the mode, and a basis that whitens it."""
    scores = np.zeros(density.size - len(point))

    @np.errstate(invalid="ignore", over="ignore")
    def at(position: np.ndarray) -> tuple[float, np.ndarray]:
        height, gradient = density(np.append(position, scores))
        return height, basis @ gradient[: len(point)]

    for _ in range(_NEWTON_STEPS):
        height, gradient = at(point)
        if not np.isfinite(height):
            raise DataError(
                "The model's density is not finite at its starting values. Look for extreme "
                "covariates or offsets, and for priors that rule out the data."
            )
        slopes = [at(point + _PROBE * direction)[1] for direction in basis]
        curvature = (gradient - np.nan_to_num(slopes)) / _PROBE
        sharpness, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        whiten = axes / np.sqrt(np.maximum(np.abs(sharpness), 0.05)) @ axes.T
        step = whiten @ whiten @ gradient
        has_arrived = step @ gradient < 1e-3 and np.abs(sharpness).min() > 0.05
        step /= max(1, np.abs(step @ basis @ to_logits).max(initial=0) / _LONGEST_LOGIT_STEP)
        for _ in range(40):
            if at(point + step @ basis)[0] >= height:
                break
            step = step / 2
        point, basis = point + step @ basis, whiten @ basis
        if has_arrived:
            break
    return point, basis


def two_stage_start(target: Target, marker_parameters: list[int]) -> Target:
    """Fit the markers with the links at zero, then everything but the baselines' roughness."""
    return climb(target, marker_parameters, _without_roughness(target.coordinates))


def tuned(target: Target) -> Target:
    """Turn the coordinates that `climb` left into the ones to sample in.

    The normal approximation is factored as p(shrunk) p(rest | shrunk). Along the principal `axes`
    of the first, a precision is the prior's 1 plus the data's information, which lets `Shrinkage`
    whiten at any roughness. The rest `follow` the shrunk coefficients by regression, and are
    whitened by the covariance `remaining` after that.
    """
    coordinates = target.coordinates
    if (shrinkage := coordinates.shrinkage) is None:
        return target
    size, shrunk, scales = (
        len(coordinates.layout),
        list(shrinkage.positions),
        list(shrinkage.scales),
    )
    rest = [k for k in _without_roughness(coordinates) if k not in shrunk]
    whitened = coordinates.root[_without_roughness(coordinates)]
    covariance = whitened.T @ whitened
    # So far each shrunk coefficient is its score times a fixed scale.
    scale = coordinates.map(NUMPY, np.zeros(size)).quantities[scales]
    score_precision = np.linalg.inv(covariance[np.ix_(shrunk, shrunk)])
    groups = [np.equal(scales, each) for each in dict.fromkeys(scales)]
    spectra = [np.linalg.eigh(score_precision[np.ix_(group, group)]) for group in groups]
    precision = np.maximum(np.concatenate([values for values, _ in spectra]), 1)
    axes = block_diag(*(vectors for _, vectors in spectra))
    scores = coordinates.centre[shrunk] @ axes

    follow = score_precision @ covariance[np.ix_(shrunk, rest)] * coordinates.ranges.line[rest]
    spread = np.zeros((len(shrunk), size))
    spread[:, shrunk], spread[:, rest] = axes.T, axes.T @ follow / scale[:, None]
    centre, root = coordinates.centre.copy(), np.eye(size)
    centre[rest] -= centre[shrunk] @ follow
    centre[shrunk] = 0
    residual = np.vstack([-follow, np.eye(len(rest))])
    remaining = residual.T @ covariance[np.ix_(shrunk + rest, shrunk + rest)] @ residual
    root[np.ix_(rest, rest)] = np.linalg.cholesky(remaining).T
    root[scales, scales] = _ROUGHNESS_STEP
    learnt = {"information": (precision - 1) / scale**2, "pull": precision * scores / scale}
    shrinkage = replace(shrinkage, spread=spread, **learnt)
    return replace(
        target, coordinates=replace(coordinates, centre=centre, root=root, shrinkage=shrinkage)
    )


def retuned(target: Target, positions: np.ndarray) -> Target:
    """Whiten the coordinates against draws (count, parameters) from an earlier run."""
    coordinates, (count, size) = target.coordinates, positions.shape
    covariance = np.atleast_2d(np.cov(positions.T))
    damping = min(1.0, 5 * size / count)
    covariance += damping * (np.diag(np.diag(covariance) + 0.01) - covariance)
    centre = coordinates.centre + np.median(positions, axis=0) @ coordinates.root
    root = np.linalg.cholesky(covariance).T @ coordinates.root
    return replace(target, coordinates=replace(coordinates, centre=centre, root=root))


def _without_roughness(coordinates: Coordinates) -> list[int]:
    fixed = coordinates.shrinkage.scales if coordinates.shrinkage else ()
    return [k for k in range(len(coordinates.layout)) if k not in fixed]
