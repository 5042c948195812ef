"""The parts of a joint model: markers, recurrent events and terminal events."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, get_args

import numpy as np

from jointrec_bayes.errors import FormulaError, known_keywords, require_choice
from jointrec_bayes.spec.expressions import check_expression
from jointrec_bayes.spec.factors import Link, PriorEvents
from jointrec_bayes.spec.formula import Formula, Surv, read_formula, read_surv
from jointrec_bayes.spec.syntax import label, variables

MAX_KNOTS = 50


@known_keywords
@dataclass(frozen=True)
class Marker:
    r"""A biomarker's mixed-effects model.

    .. math:: y_{ij} = m_i(t_{ij}) + e_{ij}, \qquad m_i(t) = x_i(t)'\beta + z_i(t)'b_i,
              \qquad b_i \sim N(0, D)

    Parameters
    ----------
    formula : str
        Such as ``"log(bilirubin) ~ time * arm + (1 + time | id)"``. The left-hand side, as
        written, is the marker's name in links and results. A covariate that changes between
        visits is ``reading(x)`` if it shifts that measurement only, or ``carried(x)`` if it moves
        :math:`m` until the next visit.
    family : {"gaussian", "student_t", "bernoulli", "poisson", "negative_binomial"}
        The distribution of a measurement. Links read the linear predictor: the logit of a
        Bernoulli marker's chance, or the log of a count's mean. A negative binomial has variance
        :math:`\mu + \mu^2 / \text{dispersion}`.
    lower_limit, upper_limit : float or str, optional
        Detection limits on the raw column's scale: a number, or a column of `visits`. A value at
        or beyond its limit is censored there.
    censored : str, optional
        A column that marks values which are limits: ``"left"``, ``"none"`` or ``"right"``; or
        -1, 0 or 1; or True for below the limit.
    unit : str, optional
        The unit of the left-hand side, shown beside ratios.
    worse : {"high", "low"}, optional
        Which way the marker moves when a patient deteriorates. Ratios then say so.
    """

    formula: str
    _: KW_ONLY
    family: Literal["gaussian", "student_t", "bernoulli", "poisson", "negative_binomial"] = (
        "gaussian"
    )
    lower_limit: float | str | None = None
    upper_limit: float | str | None = None
    censored: str | None = None
    unit: str | None = None
    worse: Literal["high", "low"] | None = None

    def __post_init__(self) -> None:
        require_choice("family", self.family, get_args(Marker.__annotations__["family"]))
        require_choice("worse", self.worse, ["high", "low", None])
        require_text("unit", self.unit, optional=True)
        check_expression(self.parsed.response)
        if not variables(self.parsed.response):
            raise FormulaError(f"The left-hand side of {self.formula!r} must name a column.")
        for factor in self.parsed.factors:
            if isinstance(factor, Link | PriorEvents):
                raise FormulaError(f"{factor.label} belongs in an event formula, not a marker's.")
        self._settle_limits()

    def _settle_limits(self) -> None:
        require_text("censored", self.censored, optional=True)
        for option in ("lower_limit", "upper_limit"):
            if isinstance(limit := getattr(self, option), Real) and np.isfinite(float(limit)):
                object.__setattr__(self, option, float(limit))
            elif not isinstance(limit, str | None):
                raise FormulaError(
                    f"{option}={limit!r} must be a finite number or a column's name."
                )
        if self.censored and (self.lower_limit, self.upper_limit) != (None, None):
            raise FormulaError("Give either censored= or the limits, not both.")
        if self.is_censored and self.family not in ("gaussian", "student_t"):
            raise FormulaError(f"A {self.family} marker cannot have detection limits.")
        if self.is_censored and len(variables(self.parsed.response)) > 1:
            raise FormulaError(f"With detection limits, {self.name} must read one column.")

    @property
    def is_censored(self) -> bool:
        """Whether measurements may be detection limits."""
        return (self.lower_limit, self.upper_limit, self.censored) != (None, None, None)

    @property
    def column(self) -> str:
        """The column of `visits` that holds the raw measurements."""
        return variables(self.parsed.response)[0]

    @cached_property
    def parsed(self) -> Formula:
        """The formula's terms."""
        return read_formula(self.formula)

    @property
    def name(self) -> str:
        """The left-hand side, as written."""
        return label(self.parsed.response)


@dataclass(frozen=True)
class Process:
    """What recurrent and terminal events have in common: a log-linear intensity."""

    formula: str
    _: KW_ONLY
    baseline: Literal["spline", "weibull", "piecewise", "constant"] = "spline"
    knots: int | Sequence[float] | None = None
    boundary_knots: Sequence[float] | None = None
    strata: str | None = None
    name: str = "process"

    def __post_init__(self) -> None:
        require_choice("baseline", self.baseline, get_args(Process.__annotations__["baseline"]))
        require_text("name", self.name)
        require_text("strata", self.strata, optional=True)
        self._settle_knots()
        read_surv(self.parsed.response)
        if readings := self.parsed.readings:
            raise FormulaError(
                f"reading({readings[0]}) shifts a measurement, so it belongs in a marker's formula."
            )
        for term in self.parsed.terms:
            if sum(isinstance(factor, Link) for factor in term) > 1:
                product = ":".join(factor.label for factor in term)
                raise FormulaError(f"{product} multiplies two links. A term may hold one.")

    def _settle_knots(self) -> None:
        if self.knots is not None and not self.has_knots:
            raise FormulaError(f"A {self.baseline} baseline has no knots.")
        if isinstance(self.knots, Integral):
            if not 0 <= int(self.knots) <= MAX_KNOTS:
                raise FormulaError(f"knots={self.knots} must be from 0 to {MAX_KNOTS}.")
            object.__setattr__(self, "knots", int(self.knots))
        elif self.knots is not None:
            object.__setattr__(self, "knots", _increasing("knots", self.knots))
        if self.boundary_knots is not None:
            ends = _increasing("boundary_knots", self.boundary_knots)
            if len(ends) != 2 or self.baseline != "spline":
                raise FormulaError("boundary_knots takes the two ends of a spline baseline.")
            object.__setattr__(self, "boundary_knots", ends)

    @cached_property
    def parsed(self) -> Formula:
        """The formula's terms."""
        return read_formula(self.formula)

    @property
    def surv(self) -> Surv:
        """The start, stop and status on the left-hand side."""
        return read_surv(self.parsed.response)

    @property
    def has_knots(self) -> bool:
        """Whether the baseline has knots, and a prior that smooths it over them."""
        return self.baseline in ("spline", "piecewise")

    @property
    def learns_knots(self) -> bool:
        """Whether the data place the baseline's interior knots."""
        return self.has_knots and not (isinstance(self.knots, tuple) or self.knots == 0)

    @property
    def on_gap_clock(self) -> bool:
        """Whether the baseline restarts at each event."""
        return False

    @property
    def has_memory(self) -> bool:
        """Whether an event changes the rate of the next."""
        return self.on_gap_clock or self.parsed.history_cap > 0


@known_keywords
@dataclass(frozen=True, kw_only=True)
class Recurrent(Process):
    r"""An event that can happen again and again.

    .. math:: \lambda_i(t) = Y_i(t)\,\lambda_0(t)\exp\{\gamma'w_i(t) + \alpha_v m_i(t)
              + \alpha_s m_i'(t) + \kappa'b_i + u_i\}

    Parameters
    ----------
    formula : str
        Such as ``"Surv(start, stop, event) ~ arm + value(y) + slope(y)"``.
    baseline : {"spline", "weibull", "piecewise", "constant"}
        The form of :math:`\lambda_0`.
    knots : int or sequence of float, optional
        The interior knots of a spline or piecewise baseline, or how many to place at quantiles
        of the event times.
    boundary_knots : (float, float), optional
        The ends of a spline baseline. By default, the range of follow-up.
    frailty : {"lognormal", "gamma", None}
        The distribution of :math:`e^u`. A lognormal frailty has :math:`E\,u = 0`, and a gamma
        frailty has :math:`E\,e^u = 1`.
    clock : {"calendar", "gap"}
        Whether the baseline reads the study's time, or the time since the last event.
    strata : str, optional
        A column. Each of its levels has its own baseline.
    at_risk : str or False, optional
        A true/false column of `events`: :math:`Y_i(t)`. By default, the column named ``at_risk``
        if there is one. With False, every row is at risk.
    name : str
        The part's name in results.
    """

    frailty: Literal["lognormal", "gamma"] | None = "lognormal"
    clock: Literal["calendar", "gap"] = "calendar"
    at_risk: str | Literal[False] | None = None
    name: str = "recurrent"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("frailty", self.frailty, ["lognormal", "gamma", None])
        require_choice("clock", self.clock, ["calendar", "gap"])
        if self.at_risk is not False:
            require_text("at_risk", self.at_risk, optional=True)

    @property
    def on_gap_clock(self) -> bool:
        """Whether the baseline restarts at each event."""
        return self.clock == "gap"


@known_keywords
@dataclass(frozen=True, kw_only=True)
class Terminal(Process):
    r"""An event that ends follow-up, such as death. Several are competing causes.

    .. math:: h_i(t) = h_0(t)\exp\{\gamma'w_i(t) + \alpha_v m_i(t) + \alpha_s m_i'(t)
              + \kappa'b_i + \zeta u_i\}

    Parameters
    ----------
    formula : str
        Such as ``'Surv(start, stop, status == "dead") ~ arm + value(y)'``.
    baseline, knots, boundary_knots, strata
        As in `Recurrent`.
    share_frailty : bool
        Whether the hazard loads, by :math:`\zeta`, on the first recurrent part's frailty.
    name : str
        The part's name in results.
    """

    share_frailty: bool = True
    name: str = "terminal"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("share_frailty", self.share_frailty, [True, False])
        if self.parsed.history_cap:
            raise FormulaError(
                "prior_events() counts a process's own events, and a terminal event has none "
                "before it. The frailty loading ties it to the recurrent events."
            )


@known_keywords
@dataclass(frozen=True, kw_only=True)
class VisitProcess(Recurrent):
    """The visits as one more recurrent process, for visits that the marker itself prompts.

    Each time after entry, within a row of `events`, at which a marker was measured is one event.

    Parameters
    ----------
    formula : str
        A right-hand side alone, such as ``"~ value(y)"``.
    baseline, knots, boundary_knots, strata, frailty, clock
        As in `Recurrent`.
    at_risk : str, optional
        A true/false column of `events`, for the rows in which visits can happen. By default, all.
    name : str
        The part's name in results.
    """

    name: str = "visits"

    @cached_property
    def parsed(self) -> Formula:
        """The formula's terms."""
        require_text("formula", self.formula)
        left, _, right = self.formula.rpartition("~")
        if left.strip():
            raise FormulaError(f'The visits are the events, so write only "~{right}".')
        return read_formula(f"Surv(start, stop, visit) ~ {right}")


def require_text(option: str, value: object, optional: bool = False) -> None:
    """Refuse an option that should be a string."""
    if not ((isinstance(value, str) and value) or (optional and value is None)):
        raise FormulaError(f"{option}={value!r} must be a string.")


def _increasing(option: str, given: Any) -> tuple[float, ...]:
    times = np.asarray(given)
    if not (
        times.ndim == 1
        and times.dtype.kind in "iuf"
        and times.size <= MAX_KNOTS
        and np.all(np.isfinite(times) & (times >= 0))
        and np.all(np.diff(times) > 0)
    ):
        raise FormulaError(
            f"{option}={given!r} must be a list of at most {MAX_KNOTS} increasing times, from 0 up."
        )
    return tuple(times.astype(float).tolist())
