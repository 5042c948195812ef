"""Everything that the posterior density reads, split into its structure and its arrays.

Two targets of the same structure share one compiled density, whatever their arrays hold.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np

from jointrec_bayes.design.arrays import CohortArrays, Exposure, LateEntry
from jointrec_bayes.design.predictor import Block
from jointrec_bayes.design.priors import PriorSet
from jointrec_bayes.likelihood.coordinates import Coordinates

type Shape = tuple[int | None, ...]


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
    `event_aware`, the scores are whitened against the events as well as the measurements. A target
    for a `share` of the subjects takes that share of the log prior.
    """

    coordinates: Coordinates
    priors: tuple[PriorFamily, ...]
    arrays: CohortArrays | None
    latent: int
    event_aware: bool
    share: np.ndarray = field(default_factory=lambda: np.ones(1))

    @property
    def subjects(self) -> int:
        """The number of subjects."""
        return self.arrays.size if self.arrays else 0

    @property
    def size(self) -> int:
        """The number of dimensions in which NUTS moves."""
        return len(self.coordinates.layout) + self.latent * self.subjects

    def flatten(self) -> tuple[str, list[np.ndarray]]:
        """Describe the structure in words, and list the arrays."""
        arrays: list[np.ndarray] = []

        def describe(array: np.ndarray, shape: Shape) -> tuple[str, Shape]:
            arrays.append(np.ascontiguousarray(array))
            return array.dtype.name, shape

        return repr(map_arrays(self, describe)), arrays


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


def map_arrays(held: Any, convert: Callable[[np.ndarray, Shape], Any], loose: int = 0) -> Any:
    """Replace every array in nested tuples and dataclasses, in a fixed order.

    `convert` also gets the shape to compile for. Its last `loose` axes count subjects, segments or
    nodes, and are None unless they broadcast.
    """
    if isinstance(held, np.ndarray):
        lengths = enumerate(held.shape, start=-held.ndim)
        return convert(held, tuple(n if axis < -loose or n == 1 else None for axis, n in lengths))
    if isinstance(held, tuple):
        return tuple(map_arrays(item, convert, loose) for item in held)
    if is_dataclass(held) and not isinstance(held, type):
        loose = {CohortArrays: 1, Exposure: 2, LateEntry: 2, Block: 1}.get(type(held), loose)
        mapped = {f.name: map_arrays(getattr(held, f.name), convert, loose) for f in fields(held)}
        return replace(held, **mapped)
    return held
