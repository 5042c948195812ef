"""Where each parameter sits in the parameter vector, and what it is called."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from jointrec_bayes.errors import FormulaError, listed, require_choice

ONE = -1
"""The position of the constant 1 that ends the extended parameter vector."""

_TAKEN_NAMES = ("chain", "draw", "row", "coordinates", "priors", "measurements", "events")

type Role = Literal["coefficient", "baseline", "scale", "correlation"]


@dataclass(frozen=True)
class Parameter:
    """A named parameter. Scales are positive, and correlations lie between -1 and 1."""

    # A density's graph is looked up by its structure's repr, which names do not affect.
    part: str = field(repr=False)
    term: str = field(repr=False)
    role: Role


@dataclass(frozen=True)
class Frailty:
    """A recurrent process's frailty, and the (process, loading) pairs that share it."""

    kind: str
    scale: int
    process: int
    loadings: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Group:
    """One part's parameters, as one variable of a PyMC model or an ArviZ tree."""

    part: str
    variable: str
    terms: list[str]
    positions: list[int]

    @property
    def dimension(self) -> str:
        """The dimension whose coordinates are the terms."""
        return f"{self.variable}_term"


@dataclass(frozen=True)
class Layout:
    """Positions in the parameter vector.

    The extended vector appends the logs of the Weibull `shapes`, and then 1. `correlations` holds
    (row, column, position) below the diagonal of the random effects' correlation matrix.
    """

    parameters: tuple[Parameter, ...]
    sds: tuple[int, ...]
    correlations: tuple[tuple[int, int, int], ...]
    frailties: tuple[Frailty, ...]
    shapes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.parameters)

    def log_of(self, shape: int) -> int:
        """Find a Weibull shape's log in the extended vector."""
        return len(self) + self.shapes.index(shape)

    @property
    def correlation_positions(self) -> np.ndarray:
        """The position of each entry of the correlation matrix; 0, which none has, where fixed."""
        positions = np.zeros((len(self.sds),) * 2, dtype=int)
        for row, column, k in self.correlations:
            positions[row, column] = positions[column, row] = k
        return positions

    def correlation(self, theta: np.ndarray) -> np.ndarray:
        """Fill in the random effects' correlation matrix."""
        positions = self.correlation_positions
        return theta[positions] * (positions > 0) + np.eye(len(positions))

    def positions(self, part: str) -> list[int]:
        """List one part's parameters."""
        return [k for k, parameter in enumerate(self.parameters) if parameter.part == part]

    @property
    def groups(self) -> list[Group]:
        """Each part's variable, under the part's name as far as xarray and PyMC allow it."""
        groups = []
        for part in dict.fromkeys(parameter.part for parameter in self.parameters):
            is_taken = part in _TAKEN_NAMES or part in [f"{p.part}_term" for p in self.parameters]
            variable = part.replace("/", "\N{DIVISION SLASH}") + "_" * is_taken
            positions = self.positions(part)
            groups.append(
                Group(part, variable, [self.parameters[k].term for k in positions], positions)
            )
        return groups

    def locate[T](self, nested: Mapping[str, Mapping[str, T]]) -> dict[int, T]:
        """Key a {part: {term: value}} dict by position, refusing unknown names."""
        parts = {spelling(p.part): p.part for p in self.parameters}
        found: dict[int, T] = {}
        for written, terms in nested.items():
            part = parts.get(spelling(written), written)
            require_choice("part", part, parts.values())
            if not isinstance(terms, Mapping):
                raise FormulaError(f"{part!r} takes a dict from term to value, not {terms!r}.")
            exact = {self.parameters[k].term: k for k in self.positions(part)}
            loose = {spelling(term): k for term, k in exact.items()}
            for term, value in terms.items():
                position = exact.get(term, loose.get(spelling(term)))
                if position is None or position in found:
                    raise FormulaError(
                        f"{term!r} is repeated, or is not a parameter of {part!r}. "
                        f"Its parameters are {listed(exact, 200)}."
                    )
                found[position] = value
        return found


def spelling(name: object) -> str:
    """Reduce a name to what matters when matching it: spaces and back-quotes do not."""
    return re.sub(r"[\s`]", "", str(name))
