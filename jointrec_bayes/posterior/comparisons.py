"""The comparisons by which `rate_ratios` shows an event formula, each in `contrast`'s terms."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.columns import Column, Piece
from jointrec_bayes.design.predictor import Grid
from jointrec_bayes.posterior.contrasts import (
    Change,
    column_inputs,
    levels_of,
    links_of,
    lone_factors,
    name_of,
    own_inputs,
)
from jointrec_bayes.posterior.spread import covariate_quartiles, feature_quartiles
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.factors import Link
from jointrec_bayes.spec.syntax import variables


@dataclass(frozen=True)
class Comparison:
    """The ratio for the first of the `steps`, with what it depends on held `at` stated values.

    Each further step makes it a ratio of such ratios. What is `idle` cancels from those.
    """

    term: str
    steps: dict[str, Change]
    at: dict[str, Any]
    idle: dict[str, Any]

    def contrasts(self) -> Iterator[tuple[int, dict[str, Change]]]:
        """Give the contrasts whose log ratios add up to this one, each with its sign."""
        (mover, step), *others = self.steps.items()
        ends = [[(1, name, each.after), (-1, name, each.before)] for name, each in others]
        for corner in product(*ends):
            held = self.idle | self.at | {name: value for _, name, value in corner}
            sign = int(np.prod([each for each, _, _ in corner]))
            yield sign, {mover: step} | {name: Change(v, v) for name, v in held.items()}


class Comparisons:
    """Chooses what to compare, so that every column of a formula shows in some ratio.

    A lone factor takes the step that its coefficient stands for. Any other variable is curved:
    its coefficients mean nothing one by one, so it is compared across its quartiles.
    """

    def __init__(
        self, posterior: Posterior, process: ProcessDesign, grid: Grid, weights: np.ndarray
    ) -> None:
        self.posterior, self.process, self.grid, self.weights = posterior, process, grid, weights
        self.time, self.links = posterior.blueprint.spec.time, links_of(process)
        self.lone = lone_factors(process, self.time)
        terms = [column_inputs(column, self.lone) for column in process.columns]
        terms += [variables(offset) for offset in process.part.parsed.offsets]
        self.terms = list(dict.fromkeys(map(tuple, terms)))
        self.spread = cache(self._spread)

    def listed(self) -> list[Comparison]:
        """Give each comparison once: the lone factors' in the formula's order, then the curves'."""
        columns = self.process.columns
        found = [each for c in columns if not self._curves(c) for each in self._of_steps(c)]
        for name in dict.fromkeys(name for column in columns for name in self._curves(column)):
            found += sorted(self._of_curve(name), key=self._place)
        keys = [(frozenset(each.steps.items()), frozenset(each.at.items())) for each in found]
        return list(dict(zip(keys, found, strict=True)).values())

    def _curves(self, column: Column) -> list[str]:
        return [n for n in column_inputs(column, self.lone) if n not in (*self.lone, self.time)]

    def _of_steps(self, column: Column) -> Iterator[Comparison]:
        pieces = [piece for piece in column.pieces if name_of(piece.factor) in self.lone]
        movers = [piece for piece in pieces if self._can_move(name_of(piece.factor))]
        if not movers:
            return
        if all(map(_is_condition, movers)):
            # With a time trend for each arm, the only ratios are between the arms.
            if (against := self._against_reference(movers[0])) is None:
                return
            pieces[pieces.index(movers[0])] = movers[0] = against
        first = min(movers, key=lambda p: (_is_condition(p), not isinstance(p.factor, Link)))
        steps = {name_of(p.factor): self._step(p) for p in (first, *pieces) if not _is_condition(p)}
        at = {name_of(p.factor): [self._level(p)] for p in pieces if _is_condition(p)}
        others = self._partners(steps)
        origins = {name: [self._origin(name)] for name in others if name in self.lone}
        yield from self._held(Column(tuple(pieces)).label, steps, origins | at)

    def _of_curve(self, name: str) -> Iterator[Comparison]:
        if not self._can_move(name):
            return
        values = self.spread(name)
        steps = {name: Change(values[0], values[-1])}
        if self.levels(name):
            steps = {f"{name}[T.{shown(each)}]": Change(values[0], each) for each in values[1:]}
        for (label, step), term in product(steps.items(), self.terms):
            if name in term:
                at = {other: self.spread(other) for other in term if other != name}
                yield from self._held(label, {name: step}, at)

    def _held(
        self, term: str, steps: dict[str, Change], at: dict[str, list[Any]]
    ) -> Iterator[Comparison]:
        """Give a comparison for each combination of `at`, with other partners at usual values."""
        at = {name: at.get(name) or self._usual(name) for name in self._partners(steps)}
        mover = next(iter(steps))
        idle = {n: self._usual(n)[0] for n in self._partners([mover]) if n not in (*steps, *at)}
        for values in product(*at.values()):
            yield Comparison(term, steps, dict(zip(at, values, strict=True)), idle)

    def _partners(self, names: Iterable[str]) -> list[str]:
        """Name the other variables of the terms that hold all of some."""
        wanted = {*names}
        found = (name for term in self.terms if wanted <= {*term} for name in term)
        return [name for name in dict.fromkeys(found) if name not in wanted]

    def _usual(self, name: str) -> list[Any]:
        """Give a variable's middle value, or all its values where no other row would show them."""
        values, levels = self.spread(name), self.levels(name)
        if name not in self.lone and (levels or name == self.time):
            return values
        return [values[0 if levels else (len(values) - 1) // 2]]

    def _origin(self, name: str) -> Any:
        """Give the value at which a lone factor's columns are 0."""
        if levels := self.levels(name):
            return levels[0]
        return self.links[name].ref if name in self.links else 0.0

    def _step(self, piece: Piece) -> Change:
        name = name_of(piece.factor)
        if piece.which is not None:
            return Change(self._origin(name), self._level(piece))
        size = self.links[name].per if name in self.links else 1.0
        return Change(self._origin(name), self._origin(name) + size)

    def _level(self, piece: Piece) -> Any:
        is_text = isinstance(self._origin(name_of(piece.factor)), str)
        return piece.which if is_text else float(str(piece.which))

    def _against_reference(self, piece: Piece) -> Piece | None:
        name = name_of(piece.factor)
        if self._level(piece) == self._origin(name):
            return None
        if self.levels(name):
            return replace(piece, label=f"{name}[T.{piece.which}]")
        return Piece(name, piece.factor)

    def _can_move(self, name: str) -> bool:
        """Tell whether a variable can differ between two states with one baseline rate."""
        reads = own_inputs(self.lone[name], self.time) if name in self.lone else [name]
        return reads not in ([self.time], [self.process.part.strata])

    def levels(self, name: str) -> list[Any]:
        """Give a variable's levels, reference first, or none if it is a number."""
        return levels_of(self.posterior.blueprint.learnt.coding, self.process, name)

    def _spread(self, name: str) -> list[Any]:
        """Give a variable's levels, or its distinct quartiles."""
        if name in self.links:
            found = feature_quartiles(self.posterior, self.grid, self.weights, self.links[name])
        else:
            found = self.levels(name) or covariate_quartiles(
                self.grid, self.weights, self.process, self.lone.get(name, name)
            )
        return list(dict.fromkeys(found))

    def _place(self, comparison: Comparison) -> list[int]:
        states = [(name, step.after) for name, step in comparison.steps.items()]
        return [self.spread(name).index(value) for name, value in (*states, *comparison.at.items())]


def shown(value: Any) -> str:
    """Write a level, or a number with all the digits that it was compared at."""
    return (value or "blank") if isinstance(value, str) else f"{value:.12g}"


def _is_condition(piece: Piece) -> bool:
    """Tell whether a piece picks out one level, rather than comparing it with the reference."""
    return isinstance(piece.which, str) and not piece.label.endswith(f"[T.{piece.which}]")
