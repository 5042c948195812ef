"""Integrate a frailty out. It needs only each subject's event counts and cumulative intensities."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jointrec_bayes.design.layout import Frailty
from jointrec_bayes.design.quadrature import NormalRule
from jointrec_bayes.ops import Array, Ops, pick

# A gradient divides by its square.
TINY = 1e-150


class Tally(NamedTuple):
    """A process's events and cumulative intensity for each subject, and its frailty loading."""

    count: Array
    total: Array
    loading: Array = 1.0


@dataclass(frozen=True)
class FrailtyPosterior:
    r"""The density of u, in proportion to :math:`p(u) \prod \exp(N \zeta u - H e^{\zeta u})`.

    `scale` is a lognormal frailty's sd, or a gamma frailty's variance.
    """

    xp: Ops
    kind: str
    scale: Array
    own: Tally
    shared: tuple[Tally, ...]

    @classmethod
    def of(
        cls, xp: Ops, frailty: Frailty, theta: Array, tallies: list[Tally]
    ) -> "FrailtyPosterior":
        """Gather the processes that one frailty multiplies."""
        shared = tuple(tallies[p]._replace(loading=pick(theta, k)) for p, k in frailty.loadings)
        return cls(xp, frailty.kind, pick(theta, frailty.scale), tallies[frailty.process], shared)

    @classmethod
    def before_events(cls, xp: Ops, frailty: Frailty, theta: Array) -> "FrailtyPosterior":
        """Give the prior, which is the same for all subjects."""
        scale = pick(theta, frailty.scale)
        return cls(xp, frailty.kind, scale, Tally(0 * scale, 0 * scale), ())

    def log_integral(self, rule: NormalRule) -> Array:
        """Give the log of the integral over u: in closed form, or by adaptive Gauss-Hermite."""
        xp, (count, total, _) = self.xp, self.own
        if self.kind == "gamma" and not self.shared:
            shape = 1 / self.scale
            # log Gamma(shape + N) - log Gamma(shape) - N log(shape), which holds as shape grows.
            rising = (shape + count - 0.5) * xp.log1p(count * self.scale) - count
            rising += _stirling_error(xp, shape + count) - _stirling_error(xp, shape)
            return rising - (shape + count) * xp.log1p(self.scale * total)
        _, terms, log_scale = self.quadrature(rule)
        return log_scale + xp.log(terms.sum(axis=-2))

    def quadrature(self, rule: NormalRule) -> tuple[Array, Array, Array]:
        """Give nodes (..., nodes, subjects), their terms of the integral, and its log scale."""
        xp = self.xp
        mode, width = (xp.held(each) for each in self.locate())
        peak = xp.held(self.log_kernel(mode))
        scores = rule.nodes[0][:, None]
        nodes = mode[..., None, :] + width[..., None, :] * scores
        lift = rule.log_weights[:, None] + 0.5 * scores * scores
        terms = xp.exp(self._over_nodes().log_kernel(nodes) - peak[..., None, :] + lift)
        return nodes, terms, peak + xp.log(width) + self.log_constant()

    def log_kernel(self, u: Array) -> Array:
        """Give the part of the log integrand that depends on u."""
        rate = self.xp.exp(u)
        if self.kind == "gamma":
            # The series keeps e^u - 1 - u exact when a tiny variance confines u near zero.
            excess = self.xp.where(u * u < 1e-8, u * u * (0.5 + u / 6), rate - 1 - u)
            log_density = -excess / self.scale
        else:
            log_density = u * u * (-0.5 / (self.scale * self.scale))
        log_density = log_density + self.own.count * u - self.own.total * rate
        for count, total, loading in self.shared:
            log_density = log_density + count * loading * u - total * self.xp.exp(loading * u)
        return log_density

    def log_constant(self) -> Array:
        """Give the rest of the log prior, less the constant of a standard normal."""
        if self.kind == "gamma":
            return -0.5 * self.xp.log(self.scale) - _stirling_error(self.xp, 1 / self.scale)
        return -self.xp.log(self.scale)

    def locate(self) -> tuple[Array, Array]:
        """Find the mode of u, and the width that its curvature implies."""
        xp, (count, total, _) = self.xp, self.own
        if self.kind == "gamma":
            mode = xp.log((1 + self.scale * count) / (1 + self.scale * total))
            variance = self.scale / (1 + self.scale * count)
        else:
            mode, variance = _absorb(xp, 0.0, self.scale * self.scale, self.own)
        for tally in self.shared:
            mode, variance = _absorb(xp, mode, variance, tally)
        for _ in range(2 if self.shared else 0):
            rate = xp.exp(mode)
            if self.kind == "gamma":
                slope, curvature = (1 - rate) / self.scale, rate / self.scale
            else:
                curvature = 1 / (self.scale * self.scale)
                slope = -mode * curvature
            slope, curvature = slope + count - total * rate, curvature + total * rate
            for events, exposure, loading in self.shared:
                expected = exposure * xp.exp(loading * mode)
                slope = slope + loading * (events - expected)
                curvature = curvature + loading * loading * expected
            mode, variance = mode + xp.clip(slope / curvature, -0.5, 0.5), 1 / curvature
        return mode, xp.sqrt(variance)

    def _over_nodes(self) -> "FrailtyPosterior":
        def widen(each: Array) -> Array:
            return each if isinstance(each, float) else each[..., None, :]

        own, *shared = (Tally(*map(widen, tally)) for tally in (self.own, *self.shared))
        return FrailtyPosterior(self.xp, self.kind, widen(self.scale), own, tuple(shared))


def expected_at_mode(xp: Ops, mean: Array, variance: Array, count: Array, total: Array) -> Array:
    """Give H e^d at the mode of d, where d ~ N(mean, variance) and N ~ Poisson(H e^d).

    The mode solves w + log w = y for w = variance H e^d. Winitzki's formula gives w to 2 %.
    """
    rough = xp.softplus(xp.log(variance * total + TINY) + mean + variance * count)
    return rough * (1 - xp.log(1 + rough) / (2 + rough)) / (variance + TINY)


def _absorb(xp: Ops, mean: Array, variance: Array, tally: Tally) -> tuple[Array, Array]:
    """Update a normal distribution for u by one process's events, as a Laplace approximation."""
    count, total, loading = tally
    spread = loading * loading * variance
    expected = expected_at_mode(xp, loading * mean, spread, count, total)
    return mean + variance * loading * (count - expected), variance / (1 + spread * expected)


def _stirling_error(xp: Ops, x: Array) -> Array:
    """Give log Gamma(x) less Stirling's formula, without the cancellation at large x."""
    small = xp.clip(x, 0, 1000)
    exact = xp.gammaln(small) - (small - 0.5) * xp.log(small) + small - 0.5 * np.log(2 * np.pi)
    return xp.where(x < 1000, exact, 1 / (12 * x))
