"""A marker's measurements as the likelihood reads them.

Gaussian measurements reduce to a few sums for each subject. Any other measurement enters those sums
as a Gaussian stand-in, matched to it at the subject's most likely trajectory, and the likelihood
adds the exact ratio of the two. The stand-ins affect speed only.
"""

from dataclasses import dataclass, replace

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint, MarkerDesign
from jointrec_bayes.design.families import Normal
from jointrec_bayes.design.layout import ONE
from jointrec_bayes.design.learning import measured_places
from jointrec_bayes.design.predictor import Grid, Predictor
from jointrec_bayes.design.segments import Segments
from jointrec_bayes.errors import DataError, counted, listed
from jointrec_bayes.gaussian import condition
from jointrec_bayes.ops import NUMPY

_NEWTON_STEPS, _STRIDE = 20, 0.7
_LEAST_WEIGHT = 1e-3


@dataclass(frozen=True)
class Measurements:
    """One marker's measurements, with X and Z as (columns, measurements).

    The linear predictor is `offset` + theta[`positions`] X + b[`effects`] Z. `side` is 1 where y
    is a lower detection limit, -1 where it is an upper one, and 0 where it was measured.
    """

    places: Segments
    y: np.ndarray
    side: np.ndarray
    offset: np.ndarray
    positions: list[int]
    x: np.ndarray
    effects: list[int]
    z: np.ndarray

    @property
    def subject(self) -> np.ndarray:
        """Each measurement's subject."""
        return self.places.subject

    @property
    def time(self) -> np.ndarray:
        """Each measurement's time."""
        return self.places.stop

    def predictor(self, theta: np.ndarray, effects: list[np.ndarray]) -> np.ndarray:
        """Give the linear predictor at one parameter vector, and effects (..., subjects)."""
        random = (
            effects[k][..., self.subject] * z for k, z in zip(self.effects, self.z, strict=True)
        )
        return sum(random, self.offset + theta[self.positions] @ self.x)

    def by_subject(self, rows: np.ndarray, size: int) -> np.ndarray:
        """Sum each row of values over each subject's measurements."""
        return np.array([np.bincount(self.subject, row, size) for row in rows], dtype=float)


@dataclass(frozen=True)
class MarkerSums:
    """Each subject's weighted sums of squares and products.

    With R = (-X, y - X `centre`) and c = theta[`positions`] - `centre`, the residuals are R c.
    Working about a `centre` near the estimates keeps the sums exact for a marker near 100,000.
    """

    positions: tuple[int, ...]
    sigma: int
    effects: tuple[int, ...]
    centre: np.ndarray
    count: np.ndarray
    rr: np.ndarray
    zr: tuple[np.ndarray, ...]
    zz: tuple[tuple[np.ndarray, ...], ...]


@dataclass(frozen=True)
class Remainder:
    """Measurements that are not Gaussian, or with a `side` are censored, and their stand-ins."""

    family: str
    scales: tuple[int, ...]
    sigma: int
    eta: Predictor
    y: np.ndarray
    side: np.ndarray | None
    constant: np.ndarray
    stand_in: np.ndarray
    weight: np.ndarray


def measurements(blueprint: Blueprint, cohort: Cohort, marker: MarkerDesign) -> Measurements:
    """Evaluate a marker's columns where it was measured."""
    name, places = marker.part.name, measured_places(cohort, marker.part)
    x, z, offset = {}, {}, np.zeros(len(places))
    with np.errstate(all="ignore"):
        for each in Grid.at(blueprint, cohort, places).measurement(name):
            values = each.values((1, len(places)))[0]
            if (bad := ~np.isfinite(values)).any():
                ids = cohort.ids[np.unique(places.subject[bad])]
                raise DataError(
                    f"visits: {each.label.removeprefix('The value of ')} is not finite in "
                    f"{counted(int(bad.sum()), 'row')} ({ids.name} {listed(ids)}). Correct the "
                    "data, or shift the argument, as in log(x + 1)."
                )
            if each.effect is not None:
                z[each.effect] = values
            elif each.left != ONE:
                x[each.left] = values
            else:
                offset += values
    fixed, random = (np.reshape(list(each.values()), (len(each), len(places))) for each in (x, z))
    y, side = cohort.visits.values[name][places.visit], cohort.visits.side(name)[places.visit]
    return Measurements(places, y, side, offset, list(x), fixed, list(z), random)


def marker_arrays(
    blueprint: Blueprint, cohort: Cohort, typical: np.ndarray, pooled: bool
) -> tuple[tuple[MarkerSums, ...], tuple[Remainder, ...]]:
    """Lay out every marker for parameters near `typical`. See `cohort_arrays` for `pooled`."""
    measured = [measurements(blueprint, cohort, marker) for marker in blueprint.markers]
    sums, remainders = [], []
    stand_ins = _stand_ins(blueprint, measured, typical, len(cohort))
    for marker, seen, (y, weight) in zip(blueprint.markers, measured, stand_ins, strict=True):
        sums.append(_sums(marker, replace(seen, y=y), weight, typical, len(cohort), pooled))
        is_gaussian, is_censored = marker.part.family == "gaussian", seen.side != 0
        for rows, side in ((~is_censored & (not is_gaussian), None), (is_censored, seen.side)):
            if rows.any():
                grid = Grid.at(blueprint, cohort, seen.places.take(rows))
                eta = grid.predictor(grid.measurement(marker.part.name))
                own = (seen.y[rows], None if side is None else 1.0 * side[rows])
                constant = marker.family.log_constant(seen.y[rows])
                kind = (marker.part.family, marker.scales, marker.sigma)
                remainders.append(Remainder(*kind, eta, *own, constant, y[rows], weight[rows]))
    return tuple(sums), tuple(remainders)


def _stand_ins(
    blueprint: Blueprint, measured: list[Measurements], typical: np.ndarray, size: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Find each subject's mode by damped Newton steps, and match the stand-ins there."""
    pairs, layout = list(zip(blueprint.markers, measured, strict=True)), blueprint.layout
    etas = [marker.family.rough(seen.y, seen.subject) for marker, seen in pairs]
    if all(marker.part.family == "gaussian" and not seen.side.any() for marker, seen in pairs):
        return [(seen.y, np.ones(len(seen.y))) for seen in measured]
    theta, sds = np.append(typical, 1), np.maximum(typical[list(layout.sds)], 1e-30)
    root = sds[:, None] * np.linalg.cholesky(layout.correlation(typical))
    prior_root = [list(row[: k + 1]) for k, row in enumerate(root)]
    no_effects = [np.zeros(size)] * len(sds)
    for _ in range(_NEWTON_STEPS):
        stand_ins = [_matched(*pair, eta, theta) for pair, eta in zip(pairs, etas, strict=True)]
        precision, pull = {}, {}
        for (marker, seen), (y, weight) in zip(pairs, stand_ins, strict=True):
            residuals = y - seen.predictor(theta, no_effects)
            for i, z in zip(seen.effects, seen.z * weight / theta[marker.sigma] ** 2, strict=True):
                sums = seen.by_subject(z * seen.z, size)
                precision |= {(i, j): each for j, each in zip(seen.effects, sums, strict=True)}
                pull[i] = np.bincount(seen.subject, z * residuals, size)
        mode = condition(NUMPY, prior_root, precision, pull)[0].mean
        for k, (marker, seen) in enumerate(pairs):
            reach = 2 * theta[marker.sigma]
            etas[k] = etas[k] + np.clip(
                _STRIDE * (seen.predictor(theta, mode) - etas[k]), -reach, reach
            )
    return stand_ins


def _matched(
    marker: MarkerDesign, seen: Measurements, eta: np.ndarray, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the Gaussian value and weight that have the same slope and curvature at eta."""
    family, scales, sigma = marker.family, theta[list(marker.scales)], theta[marker.sigma]
    slope, curvature = family.newton(seen.y, eta, scales)
    if isinstance(family, Normal) and seen.side.any():
        below = family.newton_below(seen.side * (seen.y - eta) / sigma, scales)
        slope = np.where(seen.side, -seen.side * below[0] / sigma, slope)
        curvature = np.where(seen.side, below[1] / sigma**2, curvature)
    weight = np.maximum(curvature * sigma**2, _LEAST_WEIGHT)
    return eta + slope * sigma**2 / weight, weight


def _sums(
    marker: MarkerDesign,
    seen: Measurements,
    weight: np.ndarray,
    typical: np.ndarray,
    size: int,
    pooled: bool,
) -> MarkerSums:
    centre = typical[seen.positions]
    r = np.vstack([-seen.x, seen.y - seen.offset - centre @ seen.x])
    if pooled:
        count, rr = np.array([r.shape[1] / size]), (r * weight @ r.T).reshape(-1, 1) / size
    else:
        count = 1.0 * np.bincount(seen.subject, minlength=size)
        rr = np.vstack([seen.by_subject(row * r, size) for row in r * weight])
    zr = tuple(seen.by_subject(z * r, size) for z in seen.z * weight)
    zz = tuple(
        tuple(seen.by_subject(z * seen.z[: j + 1], size)) for j, z in enumerate(seen.z * weight)
    )
    positions, centre = (*seen.positions, ONE), np.append(centre, 0)
    return MarkerSums(positions, marker.sigma, tuple(seen.effects), centre, count, rr, zr, zz)
