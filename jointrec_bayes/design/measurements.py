"""A marker's measurements, and its columns where it was measured."""

from dataclasses import dataclass, replace

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint, MarkerDesign
from jointrec_bayes.design.layout import ONE
from jointrec_bayes.design.learning import measured_places
from jointrec_bayes.design.predictor import Grid
from jointrec_bayes.design.segments import Segments
from jointrec_bayes.errors import DataError, counted, listed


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

    def take(self, rows: np.ndarray) -> "Measurements":
        """Keep some measurements."""
        kept = {name: getattr(self, name)[..., rows] for name in ("y", "side", "offset", "x", "z")}
        return replace(self, places=self.places.take(rows), **kept)

    def predictor(self, theta: np.ndarray, effects: list[np.ndarray]) -> np.ndarray:
        """Give the linear predictor at one parameter vector, and effects (..., subjects)."""
        random = (
            effects[k][..., self.subject] * z for k, z in zip(self.effects, self.z, strict=True)
        )
        return sum(random, self.offset + theta[self.positions] @ self.x)

    def by_subject(self, rows: np.ndarray, size: int) -> np.ndarray:
        """Sum each row of values over each subject's measurements."""
        return np.array([np.bincount(self.subject, row, size) for row in rows], dtype=float)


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
