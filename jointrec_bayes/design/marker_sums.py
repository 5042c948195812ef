"""A marker's measurements as the likelihood reads them.

Gaussian measurements reduce to a few sums for each subject. Any other measurement enters those sums
as a Gaussian stand-in, matched to it at the subject's most likely trajectory, and the likelihood
adds the exact ratio of the two. The stand-ins affect speed only.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint, MarkerDesign
from jointrec_bayes.design.layout import ONE
from jointrec_bayes.design.measurements import Measurements, measurements
from jointrec_bayes.design.predictor import Grid, Predictor
from jointrec_bayes.design.stand_ins import StandIn, find_modes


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


class Rivals(NamedTuple):
    """Every marker's sums at each rival mode of the random effects, and who has such a mode."""

    sums: tuple[tuple[MarkerSums, ...], ...]
    subjects: np.ndarray


def marker_arrays(
    blueprint: Blueprint, cohort: Cohort, typical: np.ndarray, pooled: bool
) -> tuple[tuple[MarkerSums, ...], tuple[Remainder, ...], Rivals | None]:
    """Lay out every marker for parameters near `typical`. See `cohort_arrays` for `pooled`."""
    measured = [measurements(blueprint, cohort, marker) for marker in blueprint.markers]
    modes, remainders = find_modes(blueprint, measured, typical, len(cohort)), []

    def sums(stand_ins: list[StandIn]) -> tuple[MarkerSums, ...]:
        return tuple(
            _sums(marker, replace(seen, y=y), weight, typical, len(cohort), pooled)
            for marker, seen, (y, weight) in zip(
                blueprint.markers, measured, stand_ins, strict=True
            )
        )

    for marker, seen, (y, weight) in zip(blueprint.markers, measured, modes.highest, strict=True):
        is_gaussian, is_censored = marker.part.family == "gaussian", seen.side != 0
        for rows, side in ((~is_censored & (not is_gaussian), None), (is_censored, seen.side)):
            if rows.any():
                grid = Grid.at(blueprint, cohort, seen.places.take(rows))
                eta = grid.predictor(grid.measurement(marker.part.name))
                own = (seen.y[rows], None if side is None else 1.0 * side[rows])
                constant = marker.family.log_constant(seen.y[rows])
                kind = (marker.part.family, marker.scales, marker.sigma)
                remainders.append(Remainder(*kind, eta, *own, constant, y[rows], weight[rows]))
    has_rivals = modes.has_rival.any() and not pooled
    rivals = Rivals(tuple(map(sums, modes.rivals)), modes.has_rival) if has_rivals else None
    return sums(modes.highest), tuple(remainders), rivals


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
