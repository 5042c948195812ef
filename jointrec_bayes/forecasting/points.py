"""Points for averaging over b and u, placed where a population's quantities come from.

A mean of exp(a'z) over standard normal z comes from around z = a, however far out that is. So the
points are shared between several centres, and weighted back to the standard normal.
"""

from functools import lru_cache

import numpy as np
from scipy.special import logsumexp, stdtrit

from jointrec_bayes.design.layout import Layout
from jointrec_bayes.posterior.latent import Scores

# A centre serves the quantities that come from within this distance of it.
_REACH = 1.5
_MOST_CENTRES = 24
_FREEDOM = 4.0
# Weights that sum to 1 keep a subject's share exact, but bias the mean of only a few points.
_ENOUGH_TO_STAND_ALONE = 256


def placed_scores(
    layout: Layout, centres: np.ndarray, each: int, subjects: int, seed: int
) -> Scores:
    """Give `each` subject so many scores, as (dimensions, points, 1, subjects).

    They are mirrored about the `centres` (centres, dimensions). Each `seed` scrambles them anew.
    """
    dimensions, half = centres.shape[1], each // 2
    if not dimensions:
        return Scores(np.zeros((0, 1, 1, subjects)), np.zeros((1, 1, 1, subjects)))
    freedom = np.array(
        [_FREEDOM + len(layout.sds)] * len(layout.sds) + [_FREEDOM] * len(layout.frailties)
    )
    steps, choices = _steps(tuple(freedom), half << (subjects - 1).bit_length(), seed)
    steps, choices = steps[: half * subjects], choices[: half * subjects]
    values = centres[(choices * len(centres)).astype(int)] + np.stack([steps, -steps])
    kernels = [np.log1p((values - c) ** 2 / freedom) @ (freedom + 1) / -2 for c in centres]
    # Means divide by the total weight, so the densities' constants do not matter.
    log_ratio = -0.5 * np.sum(values**2, axis=-1) - logsumexp(kernels, axis=0)

    def by_subject(flat: np.ndarray) -> np.ndarray:
        ordered = flat.reshape(2, subjects, half, -1).transpose(3, 0, 2, 1)
        return ordered.reshape(-1, each, 1, subjects)

    log_ratio = by_subject(log_ratio)
    if each >= _ENOUGH_TO_STAND_ALONE:
        log_ratio -= logsumexp(log_ratio, axis=1, keepdims=True)
    return Scores(by_subject(values), log_ratio)


@lru_cache(maxsize=16)
def _steps(freedom: tuple[float, ...], count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Give quasi-random Student-t steps from a centre, and uniform numbers that choose it."""
    from scipy.stats import qmc  # A second to import, which few calls need to wait for.

    shares = qmc.Sobol(len(freedom) + 1, rng=seed).random(count) + 2.0**-31
    return stdtrit(freedom, shares[:, :-1]), shares[:, -1]


def covering(centres: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Add the farthest of the `sources` to the centres, until all are within reach of one."""
    while len(centres) < _MOST_CENTRES and len(sources):
        distances = np.linalg.norm(sources[:, None] - centres, axis=-1).min(axis=1)
        if distances.max() <= _REACH:
            break
        centres = np.vstack([centres, sources[distances.argmax()]])
    return centres
