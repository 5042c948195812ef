"""The priors in force: the defaults, with each stated prior on its named parameter itself."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.design.default_priors import Slot, default_slots
from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.prior import Prior

_RANGES = {"scale": (0.0, np.inf), "correlation": (-1.0, 1.0)}


@dataclass(frozen=True)
class PriorSet:
    """A slot for each parameter, and a first guess at the parameters."""

    slots: tuple[Slot, ...]
    bounds: tuple[tuple[float, float], ...]
    start: np.ndarray

    @property
    def matrix(self) -> np.ndarray:
        """The map from parameters to the quantities that have the priors."""
        return _matrix(self.slots, len(self.slots))

    def log_densities(self, draws: np.ndarray) -> np.ndarray:
        """Give each prior's log density at draws (..., parameters), up to a constant.

        A baseline's bends get 0: their prior is a layer of the model, whose own prior is that of
        `log_rate_sd`, and power scaling should leave it alone.
        """
        quantities, densities = draws @ self.matrix.T, np.zeros(draws.shape)
        for k, slot in enumerate(self.slots):
            if slot.prior is not None:
                densities[..., k] = slot.prior.uncut().logpdf(quantities[..., k])
        return densities

    def to_plain(self) -> dict[str, Any]:
        """Give the priors as values that JSON can hold."""
        return asdict(self) | {"start": self.start.tolist()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "PriorSet":
        """Rebuild the priors."""
        slots = []
        for held in plain["slots"]:
            prior = held["prior"] and Prior(held["prior"]["family"], **held["prior"]["parameters"])
            weights = {int(position): weight for position, weight in held["weights"].items()}
            slots.append(Slot(**held | {"prior": prior, "weights": weights}))
        return cls(tuple(slots), tuple(map(tuple, plain["bounds"])), np.array(plain["start"]))


def set_priors(blueprint: Blueprint, cohort: Cohort) -> PriorSet:
    """Scale the default priors to a cohort, and put the stated ones in their places."""
    layout, defaults = blueprint.layout, default_slots(blueprint, cohort)
    slots = dict(enumerate(defaults))
    start = np.linalg.solve(_matrix(defaults, len(layout)), [slot.start for slot in defaults])
    stated = layout.locate(blueprint.spec.priors)
    for position, prior in stated.items():
        own = {
            "weights": {position: 1},
            "applies_to": "itself",
            "shrunk_by": None,
            "is_floored": False,
        }
        slots[position] = replace(slots[position], prior=prior, stated=True, **own)  # type: ignore[arg-type]
    for stratum in (stratum for process in blueprint.processes for stratum in process.strata):
        _make_room(slots, defaults, stratum.log_rate)
    ordered = tuple(slots[position] for position in range(len(layout)))
    bounds = tuple(_bounds(blueprint, k, slot) for k, slot in enumerate(ordered))
    return PriorSet(ordered, bounds, start)


def _matrix(slots: Sequence[Slot], size: int) -> np.ndarray:
    matrix = np.zeros((len(slots), size))
    for row, slot in zip(matrix, slots, strict=True):
        row[list(slot.weights)] = list(slot.weights.values())
    return matrix


def _bounds(blueprint: Blueprint, position: int, slot: Slot) -> tuple[float, float]:
    parameter = blueprint.layout.parameters[position]
    natural = _RANGES.get(parameter.role, (-np.inf, np.inf))
    support = natural if slot.prior is None else slot.prior.support
    lower, upper = max(natural[0], support[0]), min(natural[1], support[1])
    if lower >= upper:
        raise FormulaError(f"The prior {slot.prior} allows no possible value of {parameter.term}.")
    is_partial = any(column and k == position for _, column, k in blueprint.layout.correlations)
    if is_partial and (lower, upper) != natural:
        raise FormulaError(
            f"The prior {slot.prior} restricts the range of {parameter.term}, which only "
            "correlations with the first random effect allow. Use a Normal prior."
        )
    return lower, upper


def _make_room(slots: dict[int, Slot], defaults: list[Slot], block: tuple[int, ...]) -> None:
    """Let priors stated on baseline coefficients displace the level first, then the trend.

    The defaults that remain take the free slots, so a slot's name says nothing of what it holds.
    """
    kept = [slots[position] for position in block if slots[position].stated]
    free = [position for position in block if not slots[position].stated]
    for position in reversed(block):
        rows = _matrix([*kept, defaults[position]], len(defaults))[:, block]
        if free and np.linalg.matrix_rank(rows) > len(kept):
            kept.append(defaults[position])
            slots[free.pop()] = defaults[position]
