"""The columns that a formula's terms expand to, and their values at given times."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import formulaic
import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Coding
from jointrec_bayes.design.bases import Polynomial, Spline
from jointrec_bayes.errors import DataError, FormulaError, listed
from jointrec_bayes.spec.calculus import Dual, evaluate
from jointrec_bayes.spec.factors import (
    Basis,
    Category,
    Factor,
    Link,
    Plain,
    PriorEvents,
    columns_read,
)
from jointrec_bayes.spec.formula import Term
from jointrec_bayes.spec.syntax import Name

MAX_COLUMNS = 500

type Bases = Mapping[str, Polynomial | Spline]


@dataclass(frozen=True)
class Piece:
    """One column of one factor: a category's level, or a basis function's position."""

    label: str
    factor: Factor
    which: str | int | None = None


@dataclass(frozen=True)
class Column:
    """A product of pieces. At most one is a link, which the trajectory supplies."""

    pieces: tuple[Piece, ...]

    @property
    def label(self) -> str:
        """The name of the column's coefficient."""
        return ":".join(piece.label for piece in self.pieces) or "Intercept"

    @property
    def link(self) -> Link | None:
        """The feature of a marker that multiplies this column, if any."""
        return next((p.factor for p in self.pieces if isinstance(p.factor, Link)), None)

    @property
    def bend(self) -> int | None:
        """Which spline column of its link's feature this is, if the link is nonlinear."""
        which = [p.which for p in self.pieces if isinstance(p.factor, Link) and p.factor.bend]
        return next((k for k in which if isinstance(k, int)), None)


def expand_terms(
    terms: Sequence[Term], coding: Coding, random_terms: Mapping[str, list[str]]
) -> tuple[Column, ...]:
    """Code categories so that the columns have full rank, and label them as formulaic does."""
    terms = [tuple(_as_category(factor, coding) for factor in term) for term in terms]
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    if not factors:
        return (Column(()),) * len(terms)
    if max(sum(isinstance(factor, Category) for factor in term) for term in terms) > 6:
        raise FormulaError("A term may cross at most 6 categories.")
    # Which factors lose their reference level depends on the terms alone, so two rows will do.
    stand_ins = pd.DataFrame(
        {
            f"f{k}": pd.Categorical(["a", "b"]) if isinstance(factor, Category) else [0.0, 1.0]
            for k, factor in enumerate(factors)
        }
    )
    written = [":".join(f"f{factors.index(factor)}" for factor in term) or "1" for term in terms]
    matrix = formulaic.Formula(" + ".join(["0", *written])).get_model_matrix(stand_ins)
    columns: list[Column] = []
    for term in matrix.model_spec.structure:
        for scoped in term.scoped_terms:
            choices = [
                _pieces(factors[int(each.factor.expr[1:])], each.reduced, coding, random_terms)
                for each in scoped.factors
            ]
            if len(columns) + math.prod(map(len, choices)) > MAX_COLUMNS:
                raise FormulaError(f"A formula may expand to at most {MAX_COLUMNS} columns.")
            columns += [Column(pieces[::-1]) for pieces in itertools.product(*choices[::-1])]
    return tuple(columns)


def _as_category(factor: Factor, coding: Coding) -> Factor:
    match factor:
        case Plain(label, Name(name) as column) if name in coding.text:
            return Category(label, column)
        case Category(label, column, "0" | "1" as truth) if "True" in coding.levels[label]:
            return Category(label, column, str(truth == "1"))
    return factor


def _pieces(
    factor: Factor, reduced: bool, coding: Coding, random_terms: Mapping[str, list[str]]
) -> list[Piece]:
    match factor:
        case Category(label, _, reference):
            levels = coding.levels[label]
            if reference is not None and reference not in levels:
                raise DataError(
                    f"ref={reference!r} is not a level of {label!r}: {listed(levels, 20)}."
                )
            if not reduced:
                return [Piece(f"{label}[{level}]", factor, level) for level in levels]
            others = [level for level in levels if level != (reference or levels[0])]
            return [Piece(f"{label}[T.{level}]", factor, level) for level in others]
        case Link(bend=Basis(label, size=size)):
            return [Piece(f"{label}[{k + 1}]", factor, k) for k in range(size)]
        case Basis(label):
            return [Piece(f"{label}[{k + 1}]", factor, k) for k in range(factor.size)]
        case Link(kind="shared", marker=marker, effect=effect):
            known = random_terms[marker]
            if not known or (effect is not None and effect not in known):
                raise FormulaError(
                    f"{factor.label} must name a random effect of {marker}, which has "
                    f"{listed(known, 20) or 'none'}."
                )
            links = [
                replace(factor, label=f"shared({marker}, {name})", effect=name)
                for name in (known if effect is None else [effect])
            ]
            return [Piece(link.label, link) for link in links]
    return [Piece(factor.label, factor)]


@dataclass(frozen=True)
class Frame:
    """Evaluates columns at `times` (nodes, places), with covariates fixed at each place."""

    time: str
    times: np.ndarray
    covariate: Callable[[str], np.ndarray]
    bases: Bases
    history: np.ndarray | None = None
    _evaluated: dict[Factor, Dual] = field(default_factory=dict)

    def lookup(self, name: str) -> Dual:
        """Give a name's value and time derivative."""
        return Dual(self.times, 1.0) if name == self.time else Dual(self.covariate(name))

    @np.errstate(all="ignore")
    def split(self, column: Column) -> tuple[np.ndarray | float, Dual]:
        """Write a column, less its link, as (what is fixed at a place) x (a curve in time)."""
        fixed: np.ndarray | float = 1.0
        curves = []
        for piece in column.pieces:
            if self.time in columns_read(piece.factor):
                curves.append(self._piece(piece))
            elif not isinstance(piece.factor, Link):
                fixed = fixed * self._piece(piece).value
        return fixed, reduce(Dual.times, curves) if curves else Dual(1.0)

    def values(self, columns: Sequence[Column]) -> np.ndarray:
        """Evaluate columns, less their links, to shape (columns, nodes, places)."""
        matrix = np.empty((len(columns), *self.times.shape))
        for k, (fixed, curve) in enumerate(map(self.split, columns)):
            matrix[k] = fixed * curve.value
        return matrix

    def _piece(self, piece: Piece) -> Dual:
        if piece.factor not in self._evaluated:
            self._evaluated[piece.factor] = self._factor(piece.factor)
        value, slope = self._evaluated[piece.factor]
        match piece.which:
            case str(level):
                return Dual(1.0 * (value == (level if value.dtype == object else float(level))))
            case int(k):
                return Dual(value[k], None if slope is None else slope[k])
        return Dual(value, slope)

    def _factor(self, factor: Factor) -> Dual:
        if isinstance(factor, PriorEvents):
            assert self.history is not None
            return Dual(np.minimum(self.history, factor.cap).astype(float))
        assert not isinstance(factor, Link)
        x, slope = evaluate(factor.expression, self.lookup)
        if not isinstance(factor, Basis):
            return Dual(x, slope)
        basis = self.bases[factor.label]
        if slope is None:
            return Dual(basis(x))
        # Just before t, a falling argument was above x: `basis` looks one step to the left.
        above = np.where(slope < 0, np.nextafter(np.nextafter(x, np.inf), np.inf), x)
        return Dual(basis(x), basis(above, derivative=True) * slope)
