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
from jointrec_bayes.spec.expressions import is_logical
from jointrec_bayes.spec.factors import (
    Bands,
    Basis,
    Category,
    Covariate,
    Factor,
    Link,
    Plain,
    PriorEvents,
    columns_read,
    read_scale,
)
from jointrec_bayes.spec.syntax import Constant, Name, Node, Operation, calls, rewrite
from jointrec_bayes.spec.terms import Term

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
    logical = [factor for factor in factors if _is_logical(factor, coding)]
    levelled = [f for f in factors if isinstance(f, Category | Bands) or f in logical]
    if max(sum(factor in levelled for factor in term) for term in terms) > 6:
        raise FormulaError("A term may cross at most 6 categories.")
    # Which factors lose their reference level depends on the terms alone, so two rows will do.
    stand_ins = pd.DataFrame(
        {
            f"f{k}": pd.Categorical(["a", "b"]) if factor in levelled else [0.0, 1.0]
            for k, factor in enumerate(factors)
        }
    )
    written = [":".join(f"f{factors.index(factor)}" for factor in term) or "1" for term in terms]
    matrix = formulaic.Formula(" + ".join(["0", *written])).get_model_matrix(stand_ins)

    def choices(reduced: Mapping[Factor, bool]) -> list[list[Piece]]:
        return [
            _truth_pieces(f, drops) if f in logical else _pieces(f, drops, coding, random_terms)
            for f, drops in reduced.items()
        ]

    def size(blocks: list[list[list[Piece]]]) -> int:
        return sum(math.prod(map(len, block)) for block in blocks)

    columns: list[Column] = []
    for k, term in enumerate(matrix.model_spec.structure):
        blocks = [
            choices({factors[int(each.factor.expr[1:])]: each.reduced for each in scoped.factors})
            for scoped in term.scoped_terms
        ]
        if any(factor in logical for factor in terms[k]):
            # Where R gives more columns than formulaic, they are redundant and span the same.
            blocks = min([choices(_reduced_in_r(terms[k], terms[:k], levelled))], blocks, key=size)
        if len(columns) + size(blocks) > MAX_COLUMNS:
            raise FormulaError(f"A formula may expand to at most {MAX_COLUMNS} columns.")
        columns += [Column(p[::-1]) for block in blocks for p in itertools.product(*block[::-1])]
    return tuple(columns)


def _as_category(factor: Factor, coding: Coding) -> Factor:
    match factor:
        case Plain(label, Name(name) as column, reading=reading) if name in coding.text:
            factor = Category(label, column, reading=reading)
        case Category(label, _, "0" | "1" as truth) if "True" in coding.levels[label]:
            factor = replace(factor, reference=str(truth == "1"))
    if isinstance(factor, Category) and factor.reference is None:
        return replace(factor, reference=coding.levels[factor.label][0])
    return factor


def _is_logical(factor: Factor, coding: Coding) -> bool:
    if not isinstance(factor, Plain) or factor.numeric:
        return False
    return is_logical(factor.expression, coding.logical)


def _reduced_in_r(
    term: Term, earlier: Sequence[Term], levelled: list[Factor]
) -> dict[Factor, bool]:
    """Apply R's rule: a factor loses its first level if an earlier term holds all the others.

    Without an intercept, the formula's first factor with levels keeps them all.
    """
    first = next(factor for each in (*earlier, term) for factor in each if factor in levelled)
    keeps_all = () not in earlier and not any(first in each for each in earlier)
    return {
        factor: any({*term} - {factor} <= {*each} for each in earlier)
        and not (keeps_all and factor == first)
        for factor in term
    }


def _truth_pieces(factor: Factor, reduced: bool) -> list[Piece]:
    if reduced:
        return [Piece(factor.label, factor)]
    return [Piece(f"{factor.label}[{truth}]", factor, f"{truth:d}") for truth in (False, True)]


def _pieces(
    factor: Factor, reduced: bool, coding: Coding, random_terms: Mapping[str, list[str]]
) -> list[Piece]:
    match factor:
        case Category(label, reference=reference) | Bands(label, reference=reference):
            levels = factor.levels if isinstance(factor, Bands) else coding.levels[label]
            if reference not in levels:
                raise DataError(
                    f"ref={reference!r} is not a level of {label!r}: {listed(levels, 20)}."
                )
            if not reduced:
                return [Piece(f"{label}[{level}]", factor, level) for level in levels]
            others = [level for level in levels if level != reference]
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
    """Evaluates columns at `times` (nodes, places), with covariates fixed at each place.

    Unless the places are `measured`, a factor of the reading is at 0 or its reference level.
    """

    time: str
    times: np.ndarray
    covariate: Callable[[str], np.ndarray]
    bases: Bases
    history: np.ndarray | None = None
    measured: bool = False
    _evaluated: dict[Factor, Dual] = field(default_factory=dict)

    def lookup(self, name: str) -> Dual:
        """Give a name's value and time derivative."""
        return Dual(self.times, 1.0) if name == self.time else Dual(self.covariate(name))

    def computed(self, expression: Node) -> Dual:
        """Evaluate an expression, with each `scale` as it was learnt."""
        if scales := calls(expression, "scale"):
            outer, learnt = scales[0], self.bases[str(scales[0])]
            assert isinstance(learnt, Polynomial)
            centre, spread = (Constant(each, "") for each in (learnt.centre, learnt.scale))
            moved = Operation("-", (read_scale(outer).expression, centre))
            scaled = Operation("/", (moved, spread))
            return self.computed(rewrite(expression, lambda n: scaled if n == outer else n))
        return evaluate(expression, self.lookup)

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
        if factor.reading and not self.measured:
            return Dual(self._at_reference(factor))
        x, slope = self.computed(factor.expression)
        if isinstance(factor, Bands):
            # Follow-up may start on the first break, where a row holds no time.
            return Dual(_banded(factor, x, factor.includes_ends or slope is not None))
        if not isinstance(factor, Basis):
            return Dual(x, slope)
        basis = self.bases[factor.label]
        if slope is None:
            return Dual(basis(x))
        # Just before t, a falling argument was above x: `basis` looks one step to the left.
        above = np.where(slope < 0, np.nextafter(np.nextafter(x, np.inf), np.inf), x)
        return Dual(basis(x), basis(above, derivative=True) * slope)

    def _at_reference(self, factor: Covariate) -> np.ndarray:
        if isinstance(factor, Category | Bands):
            return np.array(factor.reference, dtype=object)
        if isinstance(factor, Basis):
            return self.bases[factor.label](np.zeros(1))[:, 0]
        return np.array(0.0)


def _banded(bands: Bands, x: np.ndarray, includes_ends: bool) -> np.ndarray:
    """Give each value's level. R makes a value outside the breaks missing, and drops its row."""
    band = np.searchsorted(bands.breaks, x, "left" if bands.right else "right") - 1
    is_end = includes_ends & np.isin(x, [bands.breaks[0], bands.breaks[-1]])
    if (outside := ((band < 0) | (band >= len(bands.levels))) & ~is_end).any():
        raise DataError(
            f"{bands.label} has no band for {listed(np.unique(x[outside]).round(6).tolist())}. "
            "Extend the breaks, to -Inf and Inf if need be, or pass include.lowest=TRUE for a "
            "value on the outermost one."
        )
    return np.array(bands.levels, dtype=object)[band.clip(0, len(bands.levels) - 1)]
