"""A whole model as the user stated it, with the checks that span its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from jointrec_bayes.errors import FormulaError, listed, require_choice
from jointrec_bayes.spec.corners import Corner, corners, refuse_steps, step_error
from jointrec_bayes.spec.factors import Bands, Category, Plain
from jointrec_bayes.spec.formula import Surv
from jointrec_bayes.spec.parts import (
    Marker,
    Process,
    Recurrent,
    Terminal,
    VisitProcess,
    require_text,
)
from jointrec_bayes.spec.prior import Prior
from jointrec_bayes.spec.syntax import Call, Node, variables


@dataclass(frozen=True)
class Specification:
    """The parts, the names of the id and time columns, and the stated priors."""

    markers: tuple[Marker, ...]
    recurrent: tuple[Recurrent, ...]
    terminal: tuple[Terminal, ...]
    id: str
    time: str
    time_unit: str | None
    entry: str | None
    priors: dict[str, dict[str, Prior]]
    visit_process: tuple[VisitProcess, ...] = ()

    def __post_init__(self) -> None:
        require_text("id", self.id)
        require_text("time", self.time)
        require_text("time_unit", self.time_unit, optional=True)
        require_choice("entry", self.entry, ["as_observed", "truncated", None])
        if len(self.visit_process) > bool(self.markers):
            raise FormulaError("A model may have one visit_process, and only with a marker.")
        if not (self.recurrent or self.terminal):
            raise FormulaError("A joint model needs a recurrent or a terminal part.")
        names = [part.name for part in self.parts]
        if len(set(names)) < len(names):
            raise FormulaError(f"Each part needs its own name=, but they are {listed(names, 20)}.")
        for part in self.parts:
            self._check_time(part)
            self._check_groups(part)
        for process in self.processes:
            self._check_process(process)
        for part_name in self.priors:
            require_choice("priors: part", part_name, names)

    @property
    def processes(self) -> tuple[Recurrent | Terminal, ...]:
        """The event parts, terminal ones last."""
        return (*self.recurrent, *self.visit_process, *self.terminal)

    @property
    def outcomes(self) -> tuple[Recurrent | Terminal, ...]:
        """The event parts that `events` records."""
        return (*self.recurrent, *self.terminal)

    def sites(self, *parts: Marker | Process) -> list[str]:
        """List the columns besides the id that group some parts' random intercepts."""
        groups = [bracket.group for part in parts or self.parts for bracket in part.parsed.random]
        return [group for group in dict.fromkeys(groups) if group != self.id]

    @property
    def parts(self) -> tuple[Marker | Recurrent | Terminal, ...]:
        """The markers, then the event parts."""
        return (*self.markers, *self.processes)

    @property
    def surv(self) -> Surv:
        """The first event part's left-hand side, whose start and stop all parts share."""
        return self.outcomes[0].surv

    @property
    def truncated(self) -> bool:
        """Whether the likelihood conditions on survival to entry."""
        return self.entry == "truncated" and bool(self.terminal)

    def covariates(self, *parts: Marker | Process, readings: bool = True) -> list[str]:
        """List the columns besides time and outcomes that some parts read; by default, all.

        Without `readings`, those that only shift a measurement are left out.
        """
        parts = parts or self.parts
        strata = [part.strata for part in parts if isinstance(part, Process) and part.strata]
        names = [*(name for part in parts for name in part.parsed.columns), *strata]
        names += self.sites(*parts)
        if not readings:
            latent = {name for part in parts for each in part.parsed.latent_inputs for name in each}
            names = [name for name in names if name in latent or name in strata]
        return [name for name in dict.fromkeys(names) if name != self.time]

    def unwrapped_covariates(self, marker: Marker) -> list[str]:
        """List the columns that move a linked feature of a marker, and are not said to."""
        links = [link for process in self.processes for link in process.parsed.links]
        kinds = {link.kind for link in links if link.marker == marker.name} - {"shared"}
        moving = {
            name
            for names in marker.parsed.latent_inputs
            if kinds - {"slope"} or (kinds and self.time in names)
            for name in names
        }
        return [n for n in self.covariates(marker) if n in moving - {*marker.parsed.carried}]

    def corners(self, part: Marker | Process) -> list[Corner]:
        """List where a part's trajectory or log intensity is not smooth in time."""
        found = [
            corner
            for expression, breaks in _latent_expressions(part)
            for corner in corners(expression, self.time, breaks)
        ]
        return list(dict.fromkeys(found))

    @property
    def expressions(self) -> list[Node]:
        """Every right-hand expression that is evaluated on the data. A name may hold labels."""
        factors = [factor for part in self.parts for factor in part.parsed.covariates]
        return [
            *(
                f.expression
                if isinstance(f, Plain) and not f.numeric
                else Call("I", (f.expression,))
                for f in factors
                if not isinstance(f, Category)
            ),
            *(offset for part in self.parts for offset in part.parsed.offsets),
        ]

    @property
    def declared_labels(self) -> set[str]:
        """The columns that the model itself declares to be categories."""
        factors = [factor for part in self.parts for factor in part.parsed.factors]
        strata = {process.strata for process in self.processes if process.strata}
        return {*strata, *self.sites(), *(f.label for f in factors if isinstance(f, Category))}

    def to_plain(self) -> dict[str, Any]:
        """Give the specification as values that JSON can hold."""
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Specification":
        """Rebuild a specification, checking every formula afresh."""
        parts: dict[str, Any] = {
            key: tuple(kind(**options) for options in plain[key])
            for key, kind in (
                ("markers", Marker),
                ("recurrent", Recurrent),
                ("terminal", Terminal),
                ("visit_process", VisitProcess),
            )
        }
        priors = {
            part: {term: Prior(p["family"], **p["parameters"]) for term, p in terms.items()}
            for part, terms in plain["priors"].items()
        }
        parts["priors"] = priors
        return cls(**plain | parts)

    def _check_time(self, part: Marker | Process) -> None:
        needs_slope = isinstance(part, Marker)
        for factor in part.parsed.covariates:
            if isinstance(factor, Category) and factor.label == self.time:
                raise FormulaError(f"C({self.time}) has no derivative. Use ns({self.time}, 3).")
            is_step = isinstance(factor, Bands) and self.time in variables(factor.expression)
            if is_step and needs_slope and not factor.reading:
                raise step_error(factor.label, self.time, needs_slope)
        for expression, _ in _latent_expressions(part):
            refuse_steps(expression, self.time, needs_slope)
        self.corners(part)

    def _check_groups(self, part: Marker | Process) -> None:
        for bracket in part.parsed.random:
            if bracket.within == self.id or (bracket.reading and bracket.group == self.id):
                raise FormulaError(
                    f"{part.name}: {self.id} stands alone after the bar, or last, as in "
                    f"(1 | site/{self.id})."
                )
            if bracket.within not in (None, *self.sites(part)):
                raise FormulaError(
                    f"{part.name}: write {bracket.within}/{bracket.group} after the bar, or "
                    f"{bracket.group} alone if its labels differ in each {bracket.within}."
                )
            if isinstance(part, Process) and bracket.group == self.id:
                raise FormulaError(
                    f"{part.name}: an event part's random effect is its frailty, so leave out "
                    f"(... | {bracket.group})."
                )
            if bracket.group != self.id and (bracket.terms != ((),) or bracket.group == self.time):
                raise FormulaError(
                    f"{part.name}: only an intercept may vary by {bracket.group!r}, as the model's "
                    f"id is {self.id!r}. Write (1 | {bracket.group}) as a bracket of its own, or "
                    f"if it identifies subjects, pass id={bracket.group!r}."
                )
        for marker in self.markers:
            if set(variables(marker.parsed.response)[:1]) & set(self.covariates(part)):
                advice = (
                    f"Write value({marker.name}) for its latent value."
                    if isinstance(part, Process)
                    else "Markers are tied to each other through their random effects."
                )
                raise FormulaError(f"{part.name} uses the marker {marker.name} as a term. {advice}")

    def _check_process(self, process: Process) -> None:
        markers = [marker.name for marker in self.markers]
        scalings = {(link.label, link.ref, link.per) for link in process.parsed.links}
        if len(scalings) > len({label for label, _, _ in scalings}):
            raise FormulaError(
                f"{process.name}: write each link with the same ref and per each time."
            )
        for link in process.parsed.links:
            if link.marker not in markers:
                known = f"The markers are {listed(markers, 20)}" if markers else "There is none"
                raise FormulaError(
                    f"{link.label} must name a marker by its whole left-hand side. {known}."
                )
        times = (process.surv.start, process.surv.stop)
        if process in self.outcomes and times != (self.surv.start, self.surv.stop):
            raise FormulaError(
                f"{process.parsed.response} and {self.outcomes[0].parsed.response} must use the "
                "same start and stop, because all event parts read the same rows."
            )


def _latent_expressions(part: Marker | Process) -> list[tuple[Node, tuple[float, ...]]]:
    """List what a part computes outside `reading()`, with the breaks at which it is cut."""
    formula = part.parsed
    return [
        *(
            (factor.expression, factor.breaks if isinstance(factor, Bands) else ())
            for factor in formula.covariates
            if not factor.reading
        ),
        *((each, ()) for each in formula.offsets if each not in formula.reading_offsets),
    ]


def as_parts[P: (Marker, Recurrent, Terminal, VisitProcess)](
    given: Any, kind: type[P]
) -> tuple[P, ...]:
    """Read nothing, a formula, a part, or a list of these."""
    if given is None:
        return ()
    items = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not all(isinstance(item, str | kind) for item in items):
        name = kind.__name__
        raise FormulaError(f"Expected a formula, a jr.{name}, or a list of them.")
    return tuple(kind(item) if isinstance(item, str) else item for item in items)


def as_priors(given: object) -> dict[str, dict[str, Prior]]:
    """Copy the nested dict of priors, checking its form."""
    if given is None:
        return {}
    if isinstance(given, Mapping) and all(
        isinstance(terms, Mapping) and all(isinstance(prior, Prior) for prior in terms.values())
        for terms in given.values()
    ):
        return {part: dict(terms) for part, terms in given.items()}
    raise FormulaError(
        'priors is a dict of dicts: {"recurrent": {"value(y)": jr.Prior("Normal", sigma=0.5)}}.'
    )
