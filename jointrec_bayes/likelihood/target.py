"""Everything that the posterior density reads: its structure, and its arrays."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from jointrec_bayes.design.arrays import CohortArrays
from jointrec_bayes.design.layout import Layout
from jointrec_bayes.design.priors import PriorSet
from jointrec_bayes.likelihood.coordinates import Coordinates


@dataclass(frozen=True)
class Paged:
    """An array that differs between pages of subjects, which are the first axis of `values`."""

    values: np.ndarray
    is_index: bool = False


@dataclass(frozen=True)
class PriorFamily:
    """The quantities whose priors are of one PyMC family, and that family's arguments."""

    name: str
    positions: tuple[int, ...]
    keywords: tuple[str, ...]
    arguments: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Target:
    """A posterior, or without `arrays` a prior.

    NUTS moves in `coordinates`, and in `latent` standard normal scores for each subject. If
    `event_aware`, the scores are whitened against the events as well as the measurements.
    """

    coordinates: Coordinates
    priors: tuple[PriorFamily, ...]
    arrays: CohortArrays | None
    latent: int
    event_aware: bool

    @property
    def subjects(self) -> int:
        """The number of subjects."""
        return self.arrays.size if self.arrays else 0

    @property
    def size(self) -> int:
        """The number of dimensions in which NUTS moves."""
        return len(self.coordinates.layout) + self.latent * self.subjects

    @property
    def leaves(self) -> list[Any]:
        """The arrays, in a fixed order."""
        found: list[Any] = []
        map_arrays(self, found.append)
        return found

    @property
    def structure(self) -> str:
        """A text that two targets share if one graph serves both, whatever their arrays hold."""
        return repr(map_arrays(self, lambda array: (isinstance(array, Paged), array_type(array))))


def prior_families(priors: PriorSet) -> tuple[PriorFamily, ...]:
    """Group the priors by family. Cutting a prior to a range changes only its constant."""
    groups: dict[str, dict[int, dict[str, float]]] = {}
    for position, slot in enumerate(priors.slots):
        if slot.prior is None or slot.prior.family == "Uniform":
            continue
        family, arguments = slot.prior.family, slot.prior.parameters
        if family in ("HalfNormal", "TruncatedNormal"):
            family, arguments = (
                "Normal",
                {"mu": arguments.get("mu", 0), "sigma": arguments["sigma"]},
            )
        groups.setdefault(family, {})[position] = arguments
    families = []
    for name, members in groups.items():
        keywords = tuple(next(iter(members.values())))
        columns = [np.array([each[key] for each in members.values()], float) for key in keywords]
        families.append(PriorFamily(name, tuple(members), keywords, tuple(columns)))
    return tuple(families)


def array_type(array: np.ndarray | Paged) -> tuple[str, tuple[int | None, ...]]:
    """Give an array's dtype and its shape, with None on each axis that does not broadcast."""
    if isinstance(array, Paged):
        dtype, shape = "int64" if array.is_index else "float64", array.values.shape[1:]
    else:
        dtype, shape = array.dtype.name, array.shape
    return dtype, tuple(1 if length == 1 else None for length in shape)


def map_arrays(held: Any, convert: Callable[[Any], Any]) -> Any:
    """Replace every array in nested tuples and dataclasses, in a fixed order."""
    if isinstance(held, np.ndarray | Paged):
        return convert(held)
    if isinstance(held, tuple):
        return tuple(map_arrays(item, convert) for item in held)
    if is_dataclass(held) and not isinstance(held, type | Layout):
        return replace(
            held, **{f.name: map_arrays(getattr(held, f.name), convert) for f in fields(held)}
        )
    return held
