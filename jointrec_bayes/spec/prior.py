"""A prior distribution, named as PyMC names it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from jointrec_bayes.errors import FormulaError, listed, require_choice

type _Twin = tuple[str, tuple[float, ...]]

# Each family's keywords with their defaults, and the same distribution in SciPy's terms.
_FAMILIES: dict[str, tuple[dict[str, float | None], Callable[..., _Twin]]] = {
    "Normal": ({"mu": 0, "sigma": 1}, lambda mu, sigma: ("norm", (mu, sigma))),
    "StudentT": ({"nu": None, "mu": 0, "sigma": 1}, lambda nu, mu, sigma: ("t", (nu, mu, sigma))),
    "Cauchy": ({"alpha": None, "beta": None}, lambda alpha, beta: ("cauchy", (alpha, beta))),
    "Laplace": ({"mu": None, "b": None}, lambda mu, b: ("laplace", (mu, b))),
    "Logistic": ({"mu": 0, "s": 1}, lambda mu, s: ("logistic", (mu, s))),
    "HalfNormal": ({"sigma": 1}, lambda sigma: ("norm", (0, sigma))),
    "HalfStudentT": ({"nu": None, "sigma": 1}, lambda nu, sigma: ("t", (nu, 0, sigma))),
    "HalfCauchy": ({"beta": None}, lambda beta: ("cauchy", (0, beta))),
    "Exponential": ({"lam": None}, lambda lam: ("expon", (0, 1 / lam))),
    "LogNormal": ({"mu": 0, "sigma": 1}, lambda mu, sigma: ("lognorm", (sigma, 0, math.exp(mu)))),
    "Gamma": ({"alpha": None, "beta": None}, lambda alpha, beta: ("gamma", (alpha, 0, 1 / beta))),
    "InverseGamma": (
        {"alpha": None, "beta": None},
        lambda alpha, beta: ("invgamma", (alpha, 0, beta)),
    ),
    "Beta": ({"alpha": None, "beta": None}, lambda alpha, beta: ("beta", (alpha, beta))),
    "Uniform": ({"lower": 0, "upper": 1}, lambda lower, upper: ("uniform", (lower, upper - lower))),
    "TruncatedNormal": (
        {"mu": 0, "sigma": 1, "lower": -math.inf, "upper": math.inf},
        lambda mu, sigma, lower, upper: ("norm", (mu, sigma)),
    ),
}
_POSITIVE_FAMILIES = ("Half", "Exponential", "LogNormal", "Gamma", "InverseGamma")


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A prior for one parameter, in the user's units.

    A prior is cut to its parameter's range: a ``Normal`` on a standard deviation is a normal
    distribution restricted to positive values.

    Parameters
    ----------
    family : str
        ``Normal``, ``StudentT``, ``Cauchy``, ``Laplace``, ``Logistic``, ``HalfNormal``,
        ``HalfStudentT``, ``HalfCauchy``, ``Exponential``, ``LogNormal``, ``Gamma``,
        ``InverseGamma``, ``Beta``, ``Uniform`` or ``TruncatedNormal``.
    **parameters : float
        The keywords of PyMC's distribution of that name.

    Examples
    --------
    >>> Prior("Normal", mu=0, sigma=0.5)
    Normal(mu=0, sigma=0.5)
    """

    family: str
    parameters: dict[str, float]

    def __init__(self, family: str, **parameters: float) -> None:
        require_choice("Prior family", family, _FAMILIES)
        defaults = _FAMILIES[family][0]
        values: dict[str, Any] = defaults | parameters
        if values.keys() != defaults.keys() or any(value is None for value in values.values()):
            raise FormulaError(f"A {family} prior takes {listed(defaults)}; got {parameters}.")
        for keyword, value in values.items():
            signed = keyword in ("mu", "lower", "upper") or (family, keyword) == ("Cauchy", "alpha")
            if not isinstance(value, Real) or not (
                value == defaults[keyword] or (-math.inf if signed else 0) < float(value) < math.inf
            ):
                kind = "a finite" if signed else "a positive"
                raise FormulaError(f"{family} prior: {keyword}={value!r} must be {kind} number.")
        if values.get("lower", 0) >= values.get("upper", 1):
            raise FormulaError(f"{family} prior: lower must be below upper.")
        object.__setattr__(self, "family", family)
        object.__setattr__(self, "parameters", {key: float(v) for key, v in values.items()})

    def __repr__(self) -> str:
        inside = ", ".join(f"{key}={value:.4g}" for key, value in self.parameters.items())
        return f"{self.family}({inside})"

    @property
    def support(self) -> tuple[float, float]:
        """The range in which the density is positive."""
        if self.family == "Beta":
            return 0.0, 1.0
        lower = 0.0 if self.family.startswith(_POSITIVE_FAMILIES) else -math.inf
        return self.parameters.get("lower", lower), self.parameters.get("upper", math.inf)

    def uncut(self) -> Any:
        """Give the SciPy distribution that equals this prior once it is cut to `support`."""
        from scipy import stats  # A second to import, which predictions need not wait for.

        name, arguments = _FAMILIES[self.family][1](**self.parameters)
        return getattr(stats, name)(*arguments)
