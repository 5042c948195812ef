"""How a measurement is distributed around its linear predictor: one class for each family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from jointrec_bayes.ops import Array, Ops

type Scales = Sequence[Array] | np.ndarray
"""The values of a family's own parameters, in the order of its `terms`."""

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


class Family(ABC):
    """A distribution for y given the linear predictor `eta`.

    `terms` names its own parameters. Unless `eta` is in the measurement's units, `scale` says what
    it is, and `mean_name` what its inverse link is.
    """

    terms: ClassVar[tuple[str, ...]] = ()
    wording: ClassVar[str]
    is_discrete: ClassVar[bool] = False
    scale: ClassVar[str | None] = None
    mean_name: ClassVar[str | None] = None

    @abstractmethod
    def log_density(self, xp: Ops, y: Array, eta: Array, scales: Scales) -> Array:
        """Give the log density, less `log_constant`."""

    @abstractmethod
    def newton(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> tuple[Array, Array]:
        """Give the log density's slope in `eta`, and a positive curvature. They place proposals."""

    @abstractmethod
    def cdf(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> np.ndarray:
        """Give the chance of a value of at most y."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, eta: np.ndarray, scales: Scales) -> np.ndarray:
        """Simulate measurements."""

    def log_constant(self, y: np.ndarray) -> np.ndarray:
        """Give the part of the log density that no parameter affects."""
        return 0 * y

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """Give the expected measurement: the inverse link."""
        return eta

    def rough(self, y: np.ndarray, subject: np.ndarray) -> np.ndarray:
        """Guess each measurement's linear predictor, for starting values, scales and knots."""
        return y


class Normal(Family):
    """y = eta + sigma e, with e standard normal."""

    terms: ClassVar[tuple[str, ...]] = ("sigma",)
    wording = "normal errors"

    def log_density(self, xp: Ops, y: Array, eta: Array, scales: Scales) -> Array:
        return -0.5 * ((y - eta) / scales[0]) ** 2 - xp.log(scales[0]) - LOG_ROOT_2PI

    def log_below(self, xp: Ops, x: Array, scales: Scales) -> Array:
        """Give the log chance that e is at most x."""
        distance = xp.where(x < 0, -x, x) * 0.5**0.5
        return _either_tail(xp, x, xp.log(0.5 * xp.erfcx(distance)) - distance * distance)

    def newton(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> tuple[Array, Array]:
        return (y - eta) / scales[0] ** 2, 0 * y + 1 / scales[0] ** 2

    def newton_below(self, x: np.ndarray, scales: Scales) -> tuple[Array, Array]:
        """Give the slope and curvature of `log_below` in x."""
        slope = np.exp(-0.5 * x * x - LOG_ROOT_2PI - special.log_ndtr(x))
        return slope, np.clip(slope * (x + slope), 0, 1)

    def cdf(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> np.ndarray:
        return special.ndtr((y - eta) / scales[0])

    def draw(self, rng: np.random.Generator, eta: np.ndarray, scales: Scales) -> np.ndarray:
        return rng.normal(eta, scales[0])


class StudentT(Normal):
    """y = eta + sigma e, with e from Student's t on `nu` degrees of freedom."""

    terms = ("sigma", "nu")
    wording = "Student-t errors"

    def log_density(self, xp: Ops, y: Array, eta: Array, scales: Scales) -> Array:
        sigma, nu = scales
        x = (y - eta) * (1 / sigma)
        constant = -_log_beta(xp, nu / 2) - xp.log(sigma * xp.sqrt(nu))
        return constant - (nu + 1) / 2 * xp.log(1 + x * x * (1 / nu))

    def log_below(self, xp: Ops, x: Array, scales: Scales) -> Array:
        """Use the tail I_w(a, 1/2) / 2, with a = nu / 2 and w = nu / (nu + x^2).

        The incomplete beta function is w^a / (a B(a, 1/2)) times the integral over (0, 1) of
        (1 - w v^(1/a))^(-1/2), which a tanh-sinh rule takes with a gradient in nu.
        """
        half, share = scales[1] / 2, x * x / (scales[1] + x * x)
        gaps = -xp.expm1(_LOG_NODES / half[..., None, :])
        area = (_WEIGHTS / xp.sqrt(share[..., None, :] * (1 - gaps) + gaps)).sum(axis=-2)
        log_tail = (
            xp.log(area / (2 * half)) - half * xp.log1p(x * x / scales[1]) - _log_beta(xp, half)
        )
        return _either_tail(xp, x, log_tail)

    def newton(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> tuple[Array, Array]:
        sigma, nu = scales
        weight = (nu + 1) / (nu * sigma**2 + (y - eta) ** 2)
        return weight * (y - eta), weight * (nu + 1) / (nu + 3)

    def newton_below(self, x: np.ndarray, scales: Scales) -> tuple[Array, Array]:
        weight = 1 / (1 + np.minimum(x, 0) ** 2 / scales[1])
        slope, curvature = super().newton_below(x, scales)
        return weight * slope, weight * curvature

    def cdf(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> np.ndarray:
        return special.stdtr(scales[1], (y - eta) / scales[0])

    def draw(self, rng: np.random.Generator, eta: np.ndarray, scales: Scales) -> np.ndarray:
        return eta + scales[0] * rng.standard_t(scales[1], eta.shape)

    def rough(self, y: np.ndarray, subject: np.ndarray) -> np.ndarray:
        return winsorised(y)


class Bernoulli(Family):
    """y is 1 with chance 1 / (1 + e^-eta)."""

    wording = "a Bernoulli distribution with a logit link"
    scale, mean_name, is_discrete = "log odds", "chance", True

    def log_density(self, xp: Ops, y: Array, eta: Array, scales: Scales) -> Array:
        return y * eta - xp.softplus(eta)

    def newton(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> tuple[Array, Array]:
        return y - self.mean(eta), self.mean(eta) * self.mean(-eta)

    def cdf(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> np.ndarray:
        return np.where(y == 0, self.mean(-eta), y > 0)

    def draw(self, rng: np.random.Generator, eta: np.ndarray, scales: Scales) -> np.ndarray:
        return 1.0 * (rng.uniform(size=eta.shape) < self.mean(eta))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.expit(eta)

    def rough(self, y: np.ndarray, subject: np.ndarray) -> np.ndarray:
        return special.logit((np.bincount(subject, y) + 0.5) / (np.bincount(subject) + 1))[subject]


class Poisson(Family):
    """y is a count with mean e^eta."""

    wording = "a Poisson distribution with a log link"
    scale, mean_name, is_discrete = "log mean", "mean", True

    def log_density(self, xp: Ops, y: Array, eta: Array, scales: Scales) -> Array:
        return y * eta - xp.exp(eta)

    def log_constant(self, y: np.ndarray) -> np.ndarray:
        return -special.gammaln(y + 1)

    def newton(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> tuple[Array, Array]:
        return y - self.mean(eta), self.mean(eta)

    def cdf(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> np.ndarray:
        return np.where(y < 0, 0, special.pdtr(np.maximum(y, 0), self.mean(eta)))

    def draw(self, rng: np.random.Generator, eta: np.ndarray, scales: Scales) -> np.ndarray:
        return 1.0 * rng.poisson(self.mean(eta))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        # NumPy cannot draw counts with a mean much above e^40.
        return np.exp(np.minimum(eta, 40))

    def rough(self, y: np.ndarray, subject: np.ndarray) -> np.ndarray:
        return np.log(y + 0.5)


class NegativeBinomial(Poisson):
    """y is a count with mean m = e^eta and variance m + m^2 / dispersion."""

    terms = ("dispersion",)
    wording = "a negative binomial distribution with a log link"

    def log_density(self, xp: Ops, y: Array, eta: Array, scales: Scales) -> Array:
        size = scales[0]
        odds = eta - xp.log(size)
        return xp.gammaln(y + size) - xp.gammaln(size) + y * odds - (y + size) * xp.softplus(odds)

    def newton(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> tuple[Array, Array]:
        share = special.expit(eta - np.log(scales[0]))
        return y - (y + scales[0]) * share, (y + scales[0]) * share * (1 - share)

    def cdf(self, y: np.ndarray, eta: np.ndarray, scales: Scales) -> np.ndarray:
        share = special.expit(np.log(scales[0]) - eta)
        return np.where(y < 0, 0, special.betainc(scales[0], np.maximum(y, 0) + 1, share))

    def draw(self, rng: np.random.Generator, eta: np.ndarray, scales: Scales) -> np.ndarray:
        spread = rng.gamma(scales[0], 1 / scales[0], eta.shape)
        return super().draw(rng, eta + np.log(spread + 1e-300), scales)


FAMILIES: dict[str, Family] = {
    "gaussian": Normal(),
    "student_t": StudentT(),
    "bernoulli": Bernoulli(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
}


def winsorised(y: np.ndarray) -> np.ndarray:
    """Pull outliers in to the width of the central 80 % of the values beyond either end of it."""
    if not len(y):
        return y
    low, high = np.quantile(untied(y), [0.1, 0.9])
    low, high = min(low, np.median(y)), max(high, np.median(y))
    return np.clip(y, 2 * low - high, 2 * high - low) if high > low else y


def untied(y: np.ndarray) -> np.ndarray:
    """Count once a value that most of the data share, or all the rest would look like outliers."""
    is_usual = y == (middle := np.median(y))
    return np.append(y[~is_usual], middle) if is_usual.mean() > 0.5 else y


def _either_tail(xp: Ops, x: Array, log_tail: Array) -> Array:
    """Give the log chance below x of a symmetric distribution, from that beyond x."""
    return xp.where(x < 0, log_tail, xp.log1p(-xp.exp(log_tail)))


def _log_beta(xp: Ops, a: Array) -> Array:
    """Give log B(a, 1/2)."""
    return xp.gammaln(a) - xp.gammaln(a + 0.5) + 0.5 * np.log(np.pi)


_STEPS = np.arange(-9, 12)[:, None] * 0.28
_LOG_NODES = special.log_expit(np.pi * np.sinh(_STEPS))
_WEIGHTS = 0.28 * np.pi * np.cosh(_STEPS) * np.exp(_LOG_NODES) * -np.expm1(_LOG_NODES)
