"""How finely the integrals over time, the frailty and the random effects are taken."""

import itertools
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import ndtri

_LADDERS = {
    "time": (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96),
    "frailty": (3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 95),
    "effects": (3, 5, 7, 9, 13, 19, 27),
}
MOST_GRID_DIMENSIONS = 3


@dataclass(frozen=True)
class Resolution:
    """Nodes on each time segment, over a frailty, and along each random effect.

    If `staggered`, a spline baseline's time nodes differ between subjects, so that their errors
    cancel. Gauss-Legendre nodes err less for one subject, and for a rate that soars at the end.
    """

    time: int = 12
    frailty: int = 15
    effects: int = 5
    staggered: bool = False

    def ladder(self, axis: str) -> list["Resolution"]:
        """List the resolutions that differ from this one along one axis, coarsest first."""
        return [replace(self, **{axis: n}) for n in _LADDERS[axis]]  # type: ignore[arg-type]

    def finer(self, axis: str) -> "Resolution":
        """Climb two rungs of one axis's ladder, or as many as are left."""
        ladder = self.ladder(axis)
        return ladder[min(ladder.index(self) + 2, len(ladder) - 1)]


@dataclass(frozen=True)
class NormalRule:
    """Nodes (dimensions, count) and log weights that integrate against a standard normal."""

    nodes: np.ndarray
    log_weights: np.ndarray


@cache
def normal_rule(dimensions: int, per_axis: int) -> NormalRule:
    """Give a Gauss-Hermite grid, or beyond three dimensions 8 x per_axis^2 quasi-random pairs."""
    if dimensions > MOST_GRID_DIMENSIONS:
        half = ndtri(quasi_random(dimensions, 2 ** int(np.ceil(np.log2(8 * per_axis**2)))))
        # Whitened, mirrored points are exact for cubics. They are spread wide to reach the tails.
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
        spread = 1 + 0.4 / np.sqrt(dimensions)
        nodes = np.stack([half, -half], axis=-1).reshape(dimensions, -1) * spread
        log_weights = -0.5 * (1 - spread**-2) * (nodes**2).sum(axis=0)
        return NormalRule(nodes, log_weights - np.logaddexp.reduce(log_weights))
    points, weights = np.polynomial.hermite_e.hermegauss(per_axis)
    picks = np.array(list(itertools.product(range(per_axis), repeat=dimensions)), dtype=int).T
    log_weights = np.log(weights / weights.sum())[picks].sum(axis=0)
    return NormalRule(np.ascontiguousarray(points[picks]), log_weights)


def turned_rule(direction: np.ndarray, along: int) -> tuple[np.ndarray, np.ndarray]:
    """Give nodes (dimensions, count, subjects) and log weights that are fine along one direction.

    `direction` is (dimensions, subjects). Across it the integrand should change little.
    """
    main, across = normal_rule(1, along), normal_rule(len(direction) - 1, (along + 1) // 2)
    first, second = np.indices((along, len(across.log_weights))).reshape(2, -1)
    nodes = np.vstack([main.nodes[:, first], across.nodes[:, second]])[..., None]
    # The reflection that takes the first axis to the direction, or to its opposite.
    mirror = direction / np.maximum(np.linalg.norm(direction, axis=0), 1e-300)
    mirror[0] += np.where(mirror[0] < 0, -1, 1)
    mirror = (mirror / np.linalg.norm(mirror, axis=0))[:, None]
    turned = nodes - 2 * mirror * np.sum(mirror * nodes, axis=0)
    return turned, main.log_weights[first] + across.log_weights[second]


@cache
def quasi_random(dimensions: int, count: int) -> np.ndarray:
    """Give the first `count` Sobol points (dimensions, count), a power of two, in mid-cell."""
    from scipy.stats import qmc  # A second to import, which few calls need to wait for.

    points = qmc.Sobol(dimensions, rng=0).random(count).T
    return (np.floor(points * count) + 0.5) / count
