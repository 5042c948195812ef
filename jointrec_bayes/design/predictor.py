"""Linear predictors as arrays: a marker's value or slope, and a process's log intensity.

Each is a sum of monomials: (a product of two parameters) x (a random effect, or 1) x (what is fixed
on a segment) x (a curve in time). Most models have one or two distinct curves, so collecting the
monomials by curve leaves very little to compute at each time node.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint, ProcessDesign, Stratum
from jointrec_bayes.design.columns import Column
from jointrec_bayes.design.features import Cube, Monomial, feature, measurement, site_terms
from jointrec_bayes.design.layout import ONE, Layout
from jointrec_bayes.design.segments import Segments
from jointrec_bayes.errors import DataError, counted, listed
from jointrec_bayes.spec.calculus import evaluate
from jointrec_bayes.spec.factors import Link


@dataclass(frozen=True)
class Block:
    """The monomials that share a curve and an effect.

    `columns` has a row for each, over segments, over nodes x segments if `dense`, or of length 1.
    `cube` picks one of the predictor's bends, and one of that bend's knots.
    """

    curve: int | None
    effect: int | None
    left: tuple[int, ...]
    right: tuple[int, ...]
    columns: np.ndarray
    dense: bool
    cube: tuple[int, int] | None


@dataclass(frozen=True)
class Bend:
    """A feature that enters through a natural spline, and the spline's knots."""

    feature: "Predictor"
    knots: np.ndarray


@dataclass(frozen=True)
class Predictor:
    """Blocks, their curves (nodes, segments), and each segment's subject unless one to one."""

    blocks: tuple[Block, ...]
    curves: tuple[np.ndarray, ...]
    subject: np.ndarray | None
    bends: tuple[Bend, ...]

    @property
    def effects(self) -> list[int]:
        """The random effects on which the predictor depends."""
        return sorted({block.effect for block in self.blocks if block.effect is not None})


@dataclass(frozen=True)
class Grid:
    """Times of shape (nodes, segments) on which a model's predictors are laid out."""

    blueprint: Blueprint
    cohort: Cohort
    segments: Segments
    times: np.ndarray

    @classmethod
    def at(cls, blueprint: Blueprint, cohort: Cohort, instants: Segments) -> "Grid":
        """Put one node on each instant."""
        return cls(blueprint, cohort, instants, instants.stop[None])

    def feature(self, link: Link) -> list[Monomial]:
        """Expand a link's feature, as (feature - ref) / per."""
        return feature(self.blueprint, self.cohort, self.segments, self.times, link)

    def measurement(self, marker: str) -> list[Monomial]:
        """Expand the linear predictor of a marker's measurements, at `measured_places`."""
        return measurement(
            self.blueprint, self.cohort, self.segments, self.blueprint.marker(marker)
        )

    def terms(
        self, process: ProcessDesign, columns: Iterable[tuple[Column, int]] | None = None
    ) -> Iterator[Monomial]:
        """Expand an event formula's right-hand side, or some (column, coefficient) pairs of it."""
        frame = self.blueprint.frame(process.part, self.cohort, self.segments, self.times)
        features = cache(self.feature)
        if columns is None:
            columns = zip(process.columns, process.coefficients, strict=True)
            yield from site_terms(process.sites, frame)
            for offset in process.part.parsed.offsets:
                yield Monomial(str(offset), ONE, 1.0, evaluate(offset, frame.lookup).value)
        for column, coefficient in columns:
            fixed, (curve, _) = frame.split(column)
            if column.link is None:
                yield Monomial(column.label, coefficient, fixed, curve)
                continue
            monomials = features(column.link)
            if column.link.bend and column.bend is not None:
                monomials = _bent(
                    column.link, monomials, frame.bases[column.link.bend.label], column.bend
                )
            for each in monomials:
                product = {"fixed": each.fixed * fixed, "curve": each.curve * curve}
                yield each._replace(right=coefficient, **product)

    def membership(self, process: ProcessDesign, level: str | None) -> Any:
        """Give 1 for the segments in a stratum, and 0 for the others."""
        if process.part.strata is None or level is None:
            return 1.0
        found = self.cohort.covariate(process.part.strata, self.segments, for_marker=False)
        return 1.0 * (found == (level if found.dtype == object else float(level)))

    @np.errstate(all="ignore")
    def log_intensity(self, process: ProcessDesign) -> list[Monomial]:
        """Expand a process's log intensity, all but its frailty."""
        monomials, clock = list(self.terms(process)), self.times - self.segments.origin
        for stratum in process.strata:
            member = self.membership(process, stratum.level)
            monomials += baseline_terms(self.blueprint.layout, process, stratum, clock, member)
        return monomials

    @np.errstate(all="ignore")
    def predictor(self, monomials: Iterable[Monomial]) -> Predictor:
        """Collect monomials that are evaluated at each node."""
        subject = self.segments.subject
        one_to_one = np.array_equal(subject, np.arange(len(self.cohort)))
        return collect(map(self._finite, monomials), None if one_to_one else subject)

    def totals(self, monomials: Iterable[Monomial], pooled: bool) -> Predictor:
        """Sum monomials over each subject's nodes beforehand.

        If `pooled`, what no random effect multiplies is spread evenly over subjects, which keeps
        the cohort's total and costs nothing per subject.
        """
        size, summed, monomials = len(self.cohort), [], list(monomials)
        if any(each.cube for each in monomials):
            # A nonlinear link cannot be summed beforehand.
            return collect(map(self._finite, monomials), self.segments.subject)
        for each in map(self._finite, monomials):
            values = each.values(self.times.shape).sum(axis=0)
            total = np.bincount(self.segments.subject, values, size).astype(float)
            is_pooled = pooled and each.effect is None
            summed.append(each._replace(fixed=total.mean() if is_pooled else total, curve=1.0))
        return collect(summed, None)

    def _finite(self, monomial: Monomial) -> Monomial:
        if np.isfinite(monomial.fixed).all() and np.isfinite(monomial.curve).all():
            return monomial
        with np.errstate(all="ignore"):
            bad = ~np.isfinite(monomial.values(self.times.shape))
        ids = self.cohort.ids[np.unique(self.segments.subject[bad.any(axis=0)])]
        time = self.blueprint.spec.time
        raise DataError(
            f"{monomial.label} is not finite at {time} = {self.times[bad].min():.4g} for "
            f"{counted(len(ids), 'subject')} ({ids.name} {listed(ids)}). Correct the data, or "
            f"shift the argument away from zero, as in log({time} + 1) or sqrt({time} + 0.1)."
        )


def _bent(link: Link, monomials: list[Monomial], spline: Any, column: int) -> list[Monomial]:
    """Expand one column of a natural spline of a feature, into a line and cubes."""
    slopes, jumps = spline.as_cubes()
    line = [*monomials, Monomial(link.label, ONE, -spline.knots[0])]
    return [each._replace(fixed=each.fixed * slopes[column]) for each in line] + [
        Monomial(link.label, ONE, jump, cube=Cube(link, tuple(monomials), knot))
        for knot, jump in zip(spline.knots, jumps[:, column], strict=True)
    ]


def baseline_terms(
    layout: Layout, process: ProcessDesign, stratum: Stratum, clock: np.ndarray, member: Any
) -> Iterator[Monomial]:
    """Expand one stratum's log baseline. A Weibull adds log(shape) + (shape - 1) log(clock)."""
    for position, column in zip(stratum.log_rate, process.baseline.columns(clock), strict=True):
        yield Monomial("The baseline", position, member * column)
    if stratum.shape is not None:
        log_clock = np.log(np.maximum(clock, 1e-150))
        yield Monomial("The baseline", layout.log_of(stratum.shape), member)
        yield Monomial("The baseline", stratum.shape, member, log_clock)
        yield Monomial("The baseline", ONE, -member, log_clock)


def collect(monomials: Iterable[Monomial], subject: np.ndarray | None) -> Predictor:
    """Group monomials by their curve and their effect."""
    curves: list[np.ndarray] = []
    groups: dict[tuple[Any, ...], dict[tuple[int, int], Any]] = {}
    bends: dict[Link, tuple[Predictor, list[float]]] = {}
    for _, left, fixed, curve, effect, right, cube in monomials:
        which = place = None
        if cube:
            if cube.link not in bends:
                bends[cube.link] = (collect(cube.feature, subject), [])
            knots = bends[cube.link][1]
            knots += [cube.knot] * (cube.knot not in knots)
            place = (list(bends).index(cube.link), knots.index(cube.knot))
        if np.ndim(curve) < 2:
            fixed = fixed * curve
        else:
            same = (k for k, known in enumerate(curves) if np.array_equal(known, curve))
            if (which := next(same, len(curves))) == len(curves):
                curves.append(np.ascontiguousarray(curve, dtype=float))
        group = groups.setdefault((which, effect, np.ndim(fixed) == 2, place), {})
        group[left, right] = group.get((left, right), 0.0) + fixed
    blocks = []
    for (which, effect, dense, place), group in groups.items():
        lefts, rights = zip(*group, strict=True)
        columns = np.stack([column.ravel() for column in np.broadcast_arrays(*group.values())])
        blocks.append(Block(which, effect, lefts, rights, columns, dense, place))
    bent = tuple(Bend(inner, np.array(knots)) for inner, knots in bends.values())
    return Predictor(tuple(blocks), tuple(curves), subject, bent)
