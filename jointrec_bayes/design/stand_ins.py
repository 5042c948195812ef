"""Gaussian stand-ins for other measurements, matched to them at a subject's most likely trajectory.

Student-t measurements that disagree can give a subject several such modes: either group of them
may be the outliers. So the search starts again from each group, and keeps the rivals that it finds.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jointrec_bayes.design.blueprint import Blueprint, MarkerDesign
from jointrec_bayes.design.families import Normal, StudentT
from jointrec_bayes.design.measurements import Measurements
from jointrec_bayes.gaussian import Gaussian, Triangle, condition, dot, log_determinant, solve_lower
from jointrec_bayes.ops import NUMPY

RIVALS = 2
_NEWTON_STEPS, _STRIDE = 20, 0.7
_LEAST_WEIGHT = 1e-3
# A rival this much less likely, in log units, stays negligible even after the events are seen.
_NEGLIGIBLE = 12.0
_FAR_OUT = 2.5


class StandIn(NamedTuple):
    """Each measurement's Gaussian value, and its precision as a multiple of 1 / sigma^2."""

    y: np.ndarray
    weight: np.ndarray


class Modes(NamedTuple):
    """Each marker's stand-ins at the `highest` modes and at their `rivals`, and who has a rival."""

    highest: list[StandIn]
    rivals: list[list[StandIn]]
    has_rival: np.ndarray


def find_modes(
    blueprint: Blueprint, measured: list[Measurements], typical: np.ndarray, size: int
) -> Modes:
    """Match the stand-ins at parameters near `typical`. A missing rival repeats the mode."""
    pairs, layout = list(zip(blueprint.markers, measured, strict=True)), blueprint.layout
    if all(marker.part.family == "gaussian" and not seen.side.any() for marker, seen in pairs):
        return Modes([StandIn(s.y, np.ones(len(s.y))) for s in measured], [], np.zeros(size, bool))
    sds = np.maximum(typical[list(layout.sds)], 1e-30)
    root = sds[:, None] * np.linalg.cholesky(layout.correlation(typical))
    prior_root = [list(row[: k + 1]) for k, row in enumerate(root)]
    search = _Search(pairs, np.append(typical, 1), prior_root, size)
    found, first = search.climb(
        [seen.y if _is_heavy(m) else m.family.rough(seen.y, seen.subject) for m, seen in pairs]
    )
    if not (doubtful := search.is_strained(first)).any():
        return Modes(found, [], doubtful)

    rows = [doubtful[seen.subject] for seen in measured]
    few = replace(search, pairs=[(m, s.take(k)) for (m, s), k in zip(pairs, rows, strict=True)])
    near = [StandIn(each.y[k], each.weight[k]) for each, k in zip(found, rows, strict=True)]
    candidates, modes = zip((near, first), *map(few.climb, few.starts(near)), strict=True)
    ranked = _ranked(np.array([few.height(mode) for mode in modes]), modes)

    def at(choice: np.ndarray) -> list[StandIn]:
        chosen = [StandIn(each.y.copy(), each.weight.copy()) for each in found]
        for k, (_, seen) in enumerate(few.pairs):
            options = np.array([each[k] for each in candidates])
            picked = options[choice[seen.subject], :, np.arange(len(seen.y))]
            chosen[k].y[rows[k]], chosen[k].weight[rows[k]] = picked.T
        return chosen

    return Modes(at(ranked[0]), [at(k) for k in ranked[1:]], doubtful & (ranked[1] != ranked[0]))


@dataclass(frozen=True)
class _Search:
    pairs: list[tuple[MarkerDesign, Measurements]]
    theta: np.ndarray
    prior_root: Triangle
    size: int

    def climb(self, etas: list[np.ndarray]) -> tuple[list[StandIn], Gaussian]:
        """Take damped Newton steps from each measurement's linear predictor."""
        for _ in range(_NEWTON_STEPS):
            pairs = list(zip(self.pairs, etas, strict=True))
            stand_ins = [_matched(*pair, eta, self.theta) for pair, eta in pairs]
            mode, etas = self.given(stand_ins), []
            for (marker, seen), eta in pairs:
                # A step for Student-t errors is reweighted least squares, which cannot run away.
                reach = np.inf if _is_heavy(marker) else 2 * self.theta[marker.sigma]
                step = _STRIDE * (seen.predictor(self.theta, mode.mean) - eta)
                etas.append(eta + np.clip(step, -reach, reach))
        return stand_ins, mode

    def given(self, stand_ins: list[StandIn]) -> Gaussian:
        theta, size, pull = self.theta, self.size, {}
        precision: dict[tuple[int, int], np.ndarray] = {}
        for (marker, seen), (y, weight) in zip(self.pairs, stand_ins, strict=True):
            residuals = y - seen.offset - theta[seen.positions] @ seen.x
            for i, z in zip(seen.effects, seen.z * weight / theta[marker.sigma] ** 2, strict=True):
                sums = seen.by_subject(z * seen.z, size)
                precision |= {(i, j): each for j, each in zip(seen.effects, sums, strict=True)}
                pull[i] = np.bincount(seen.subject, z * residuals, size)
        return condition(NUMPY, self.prior_root, precision, pull)[0]

    def is_strained(self, mode: Gaussian) -> np.ndarray:
        """Find those whose mode is far from one of their Student-t measurements, or from 0."""
        strained = np.zeros(self.size, bool)
        scores = solve_lower(self.prior_root, mode.mean)
        for marker, seen in self.pairs:
            if _is_heavy(marker) and seen.effects:
                gaps = (seen.y - seen.predictor(self.theta, mode.mean)) / self.theta[marker.sigma]
                is_extreme = (dot(scores, scores) > _FAR_OUT**2)[seen.subject]
                strained[seen.subject[(abs(gaps) > _FAR_OUT) | is_extreme]] = True
        return strained

    def starts(self, stand_ins: list[StandIn]) -> list[list[np.ndarray]]:
        """Fit only the low, the high, the early or the late Student-t measurements, or none."""
        options = []
        for (marker, seen), own in zip(self.pairs, stand_ins, strict=True):
            rows = np.array([seen.y - seen.offset - self.theta[seen.positions] @ seen.x, seen.time])
            counts = np.bincount(seen.subject)[seen.subject]
            below = rows * counts <= seen.by_subject(rows, self.size)[:, seen.subject]
            masks = [*below, *~below, np.zeros(len(seen.y))]
            options.append([StandIn(seen.y, 1.0 * k) if _is_heavy(marker) else own for k in masks])
        means = (self.given(list(each)).mean for each in zip(*options, strict=True))
        return [[seen.predictor(self.theta, mean) for _, seen in self.pairs] for mean in means]

    def height(self, mode: Gaussian) -> np.ndarray:
        """Give the log of each subject's mass about a mode, by Laplace's method."""
        scores = solve_lower(self.prior_root, mode.mean)
        total = -0.5 * dot(scores, scores) - log_determinant(NUMPY, mode.root)
        for marker, seen in self.pairs:
            family, eta = marker.family, seen.predictor(self.theta, mode.mean)
            scales = self.theta[list(marker.scales), None]
            terms = family.log_density(NUMPY, seen.y, eta, scales)
            if isinstance(family, Normal) and seen.side.any():
                below = family.log_below(NUMPY, seen.side * (seen.y - eta) / scales[0], scales)
                terms = np.where(seen.side, below, terms)
            total = total + np.bincount(seen.subject, terms, self.size)
        return total


def _ranked(heights: np.ndarray, modes: tuple[Gaussian, ...]) -> list[np.ndarray]:
    """Pick each subject's highest mode, and then the highest of those that are apart from it."""
    is_same = np.array(
        [
            [m.log_density(NUMPY, m.mean) - m.log_density(NUMPY, o.mean) < 1 for o in modes]
            for m in modes
        ]
    )
    heights = np.nan_to_num(heights, nan=-np.inf)
    heights[heights < heights.max(axis=0) - _NEGLIGIBLE] = -np.inf
    ranked = [heights.argmax(axis=0)]
    for _ in range(RIVALS):
        heights[is_same[ranked[-1], :, np.arange(heights.shape[1])].T] = -np.inf
        ranked.append(np.where(heights.max(axis=0) > -np.inf, heights.argmax(axis=0), ranked[0]))
    return ranked


def _is_heavy(marker: MarkerDesign) -> bool:
    return isinstance(marker.family, StudentT)


def _matched(
    marker: MarkerDesign, seen: Measurements, eta: np.ndarray, theta: np.ndarray
) -> StandIn:
    """Give the Gaussian value and weight that have the same slope and curvature at eta."""
    family, scales, sigma = marker.family, theta[list(marker.scales)], theta[marker.sigma]
    slope, curvature = family.newton(seen.y, eta, scales)
    if isinstance(family, Normal) and seen.side.any():
        below = family.newton_below(seen.side * (seen.y - eta) / sigma, scales)
        slope = np.where(seen.side, -seen.side * below[0] / sigma, slope)
        curvature = np.where(seen.side, below[1] / sigma**2, curvature)
    weight = np.maximum(curvature * sigma**2, _LEAST_WEIGHT)
    return StandIn(eta + slope * sigma**2 / weight, weight)
