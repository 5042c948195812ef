"""The frozen design of a model: its columns and parameters, ready to replay on any cohort."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jointrec_bayes.data.cohort import Cohort, Places
from jointrec_bayes.design.baseline import Baseline
from jointrec_bayes.design.bases import Spline
from jointrec_bayes.design.columns import Column, Frame, Piece, expand_terms
from jointrec_bayes.design.families import FAMILIES, Family
from jointrec_bayes.design.layout import ONE, Frailty, Layout, Parameter, Role
from jointrec_bayes.design.learning import Learnt
from jointrec_bayes.design.segments import Segments, parts_read
from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.factors import Basis, Category
from jointrec_bayes.spec.parts import Marker, Process, Recurrent, Terminal
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Name

MAX_RANDOM_EFFECTS = 16


@dataclass(frozen=True)
class Site:
    """A part's `(1 | site)`: each level's column and position, and the position of their sd.

    For new subjects, `effect` is the place in b of the effect of a site that was not seen.
    """

    name: str
    columns: tuple[Column, ...]
    positions: tuple[int, ...]
    sd: int
    reading: bool
    effect: int | None = None


@dataclass(frozen=True)
class MarkerDesign:
    """A marker's columns, with positions in the parameter vector and in b (`effects`)."""

    part: Marker
    fixed: tuple[Column, ...]
    random: tuple[Column, ...]
    beta: tuple[int, ...]
    scales: tuple[int, ...]
    effects: tuple[int, ...]
    sites: tuple[Site, ...]

    @property
    def family(self) -> Family:
        """The distribution of a measurement, whose own parameters are at `scales`."""
        return FAMILIES[self.part.family]

    @property
    def sigma(self) -> int:
        """The position of sigma, or of the constant 1 for a family that has none."""
        return self.scales[0] if "sigma" in self.family.terms else ONE


@dataclass(frozen=True)
class Stratum:
    """The positions of one stratum's baseline parameters. The level is None without strata."""

    level: str | None
    log_rate: tuple[int, ...]
    shape: int | None


@dataclass(frozen=True)
class ProcessDesign:
    """An event process's columns and baseline, with positions in the parameter vector."""

    part: Recurrent | Terminal
    columns: tuple[Column, ...]
    coefficients: tuple[int, ...]
    baseline: Baseline
    strata: tuple[Stratum, ...]
    roughness: int | None
    sites: tuple[Site, ...]

    def grading(self, theta: np.ndarray | None) -> float:
        """Choose how strongly time nodes crowd the clock's zero, given typical parameters."""
        shapes = [stratum.shape for stratum in self.strata if stratum.shape is not None]
        if theta is None or not shapes:
            return self.baseline.grading
        # With clock = x^(2 / shape), a Weibull baseline is linear in x.
        return float(np.clip(2 / theta[shapes].min(), 2, 16))


@dataclass(frozen=True)
class Blueprint:
    """Everything about a model that stays the same from one cohort to the next."""

    spec: Specification
    learnt: Learnt
    markers: tuple[MarkerDesign, ...]
    processes: tuple[ProcessDesign, ...]
    layout: Layout

    def marker(self, name: str) -> MarkerDesign:
        """Find a marker by its left-hand side."""
        return next(marker for marker in self.markers if marker.part.name == name)

    @property
    def recurrent(self) -> list[ProcessDesign]:
        """The recurrent outcomes."""
        return [process for process in self.processes if process.part in self.spec.recurrent]

    @property
    def causes(self) -> list[ProcessDesign]:
        """The terminal processes."""
        return [process for process in self.processes if process.part in self.spec.terminal]

    @property
    def sites(self) -> list[Site]:
        """Every part's site terms."""
        return [
            site
            for parts in (self.markers, self.processes)
            for part in parts
            for site in part.sites
        ]

    @property
    def latent_names(self) -> list[str]:
        """Name the random effects, then the frailties. Several of a kind name their part."""
        effects = [
            column.label if len(self.markers) == 1 else f"{marker.part.name}:{column.label}"
            for marker in self.markers
            for column in marker.random
        ]
        for parts in (self.markers, self.processes):
            effects += [
                f"{p.part.name}:new {s.name}"
                for p in parts
                for s in p.sites
                if s.effect is not None
            ]
        owners = [self.processes[frailty.process].part.name for frailty in self.layout.frailties]
        return effects + ["frailty" if len(owners) == 1 else f"{name}:frailty" for name in owners]

    def cut_at_knots(self, process: ProcessDesign, spans: Segments, degree: int) -> Segments:
        """Cut spans at the knots of the splines of time, up to a degree, that a process reads."""
        for part in parts_read(self.spec, process.part):
            # A lag or a window meets each knot again, that much later.
            links = [link for link in process.part.parsed.links if link.marker == part.name]
            delays = [0.0, *(link.lag or link.window or 0.0 for link in links)]
            for knot in np.unique(np.add.outer(delays, self.time_knots(part, degree))):
                spans = spans.cut(np.arange(len(spans)), np.full(len(spans), knot))
        return spans

    def time_knots(self, part: Marker | Process, degree: int) -> list[float]:
        """List the knots of a part's splines of time, up to a degree."""
        bases = [
            self.learnt.bases[part.name][factor.label]
            for factor in part.parsed.factors
            if isinstance(factor, Basis) and factor.expression == Name(self.spec.time)
            if not factor.reading
        ]
        return [
            knot for b in bases if isinstance(b, Spline) and b.degree <= degree for knot in b.knots
        ]

    def frame(
        self, part: Marker | Process, cohort: Cohort, places: Places, times: np.ndarray
    ) -> Frame:
        """Prepare to evaluate a part's columns at times of shape (nodes, places)."""
        covariate = partial(cohort.covariate, places=places, for_marker=isinstance(part, Marker))
        history = places.history if isinstance(places, Segments) else None
        return Frame(self.spec.time, times, covariate, self.learnt.bases[part.name], history)


class _Register:
    """Hands out positions in the parameter vector."""

    def __init__(self) -> None:
        self.positions: dict[tuple[str, str], int] = {}
        self.parameters: list[Parameter] = []

    def add(self, part: str, term: str, role: Role) -> int:
        if self.positions.setdefault((part, term), len(self.parameters)) < len(self.parameters):
            raise FormulaError(
                f"{part} would have two parameters named {term!r}. Write each term once, and "
                "rename any column that has a parameter's name."
            )
        self.parameters.append(Parameter(part, term, role))
        return len(self.parameters) - 1

    def coefficients(self, part: str, columns: tuple[Column, ...]) -> tuple[int, ...]:
        return tuple(self.add(part, column.label, "coefficient") for column in columns)

    def sites(
        self, spec: Specification, learnt: Learnt, part: Marker | Process
    ) -> tuple[Site, ...]:
        sites = []
        for name in spec.sites(part):
            sd, factor = self.add(part.name, f"sd({name})", "scale"), Category(name, Name(name))
            pieces = [
                Piece(f"{name}[{level}]", factor, level) for level in learnt.coding.levels[name]
            ]
            columns = tuple(Column((piece,)) for piece in pieces)
            positions = self.coefficients(part.name, columns)
            sites.append(Site(name, columns, positions, sd, name in part.parsed.readings))
        return tuple(sites)


def draw_up(spec: Specification, learnt: Learnt, new_sites: bool = False) -> Blueprint:
    """Expand every formula to columns, and give each parameter its place."""
    register = _Register()
    markers, sds, correlations = _marker_designs(spec, learnt, register)
    random_terms = {m.part.name: [column.label for column in m.random] for m in markers}
    processes, frailties = [], []
    for k, part in enumerate(spec.processes):
        # The baseline is an event formula's intercept, whatever the formula says.
        terms = [(), *filter(None, part.parsed.terms)]
        columns = expand_terms(terms, learnt.coding, random_terms)[1:]
        coefficients = register.coefficients(part.name, columns)
        if isinstance(part, Recurrent) and part.frailty:
            term = "frailty_sd" if part.frailty == "lognormal" else "frailty_variance"
            frailties.append(Frailty(part.frailty, register.add(part.name, term, "scale"), k))
        is_frail = any(first.frailty for first in spec.recurrent[:1])
        if isinstance(part, Terminal) and part.share_frailty and is_frail:
            loading = (k, register.add(part.name, "frailty_loading", "coefficient"))
            frailties[0] = replace(frailties[0], loadings=(*frailties[0].loadings, loading))
        baseline = learnt.baselines[part.name]
        levels = learnt.coding.levels[part.strata] if part.strata else [None]
        strata = tuple(_stratum(part.name, baseline, level, register) for level in levels)
        roughness = register.add(part.name, "log_rate_sd", "scale") if part.has_knots else None
        sites = register.sites(spec, learnt, part)
        processes.append(
            ProcessDesign(part, columns, coefficients, baseline, strata, roughness, sites)
        )
    shapes = tuple(s.shape for p in processes for s in p.strata if s.shape is not None)
    layout = Layout(tuple(register.parameters), sds, correlations, tuple(frailties), shapes)
    blueprint = Blueprint(spec, learnt, markers, tuple(processes), layout)
    return _with_new_sites(blueprint) if new_sites else blueprint


def _with_new_sites(blueprint: Blueprint) -> Blueprint:
    """Append to b one independent effect for each site term, whose sd is that of the sites."""
    sds = list(blueprint.layout.sds)

    def opened[D: (MarkerDesign, ProcessDesign)](design: D) -> D:
        sites = tuple(replace(site, effect=len(sds) + k) for k, site in enumerate(design.sites))
        sds.extend(site.sd for site in sites)
        return replace(design, sites=sites)

    markers, processes = (
        tuple(opened(m) for m in blueprint.markers),
        tuple(opened(p) for p in blueprint.processes),
    )
    layout = replace(blueprint.layout, sds=tuple(sds))
    return replace(blueprint, markers=markers, processes=processes, layout=layout)


def _stratum(part: str, baseline: Baseline, level: str | None, register: _Register) -> Stratum:
    names = baseline.terms(level)
    log_rate = tuple(register.add(part, name, "baseline") for name in names[: baseline.size])
    shape = register.add(part, names[1], "scale") if baseline.kind == "weibull" else None
    return Stratum(level, log_rate, shape)


def _marker_designs(
    spec: Specification, learnt: Learnt, register: _Register
) -> tuple[tuple[MarkerDesign, ...], tuple[int, ...], tuple[tuple[int, int, int], ...]]:
    markers = []
    sds: list[int] = []
    correlations = []
    # Each marker's first correlated bracket joins the block that spans all markers.
    spanning: list[tuple[int, str]] = []
    for part in spec.markers:
        name, first_effect = part.name, len(sds)
        fixed = expand_terms(part.parsed.terms, learnt.coding, {})
        beta = register.coefficients(name, fixed)
        scales = tuple(register.add(name, term, "scale") for term in FAMILIES[part.family].terms)
        random: list[Column] = []
        blocks = []
        for bracket in (each for each in part.parsed.random if each.group == spec.id):
            columns = expand_terms(bracket.terms, learnt.coding, {})
            if bracket.correlated:
                blocks.append(list(enumerate((c.label for c in columns), start=len(sds))))
            random += columns
            sds += [register.add(name, f"sd({column.label})", "scale") for column in columns]
        if len(sds) > MAX_RANDOM_EFFECTS:
            raise FormulaError(f"A model may have at most {MAX_RANDOM_EFFECTS} random effects.")
        pairs = [pair for block in blocks for pair in itertools.combinations(block, 2)]
        for block in blocks[:1]:
            pairs += itertools.product(spanning, block)
            spanning += [(effect, f"{name}:{label}") for effect, label in block]
        correlations += [
            (row, column, register.add(name, f"corr({first}, {second})", "correlation"))
            for (column, first), (row, second) in pairs
        ]
        effects = tuple(range(first_effect, len(sds)))
        sites = register.sites(spec, learnt, part)
        markers.append(MarkerDesign(part, fixed, tuple(random), beta, scales, effects, sites))
    return tuple(markers), tuple(sds), tuple(correlations)
