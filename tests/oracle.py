"""Brute-force likelihoods and posterior expectations. Nothing here comes from the package.

A model is stated as plain functions of a moment `at`, which has the time `t`, the random effects
`b`, and the covariates in force as `row` (of events) and `visit`. An event process also sees its
`clock` and its number of `prior` events. Every latent variable is summed over a wide, even grid.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from scipy import special, stats

_POINTS_PER_AXIS = {0: 1, 1: 241, 2: 41, 3: 19, 4: 13}
_X, _W = special.roots_sh_legendre(24)


@dataclass(frozen=True)
class Marker:
    mean: Callable
    sigma: float
    column: str = "y"


@dataclass(frozen=True)
class Process:
    """`loadings` maps a frailty's position to its multiplier. `jumps` are clock readings."""

    log_rate: Callable
    column: str = "event"
    terminal: bool = False
    loadings: dict = field(default_factory=dict)
    gap: bool = False
    at_risk: str | None = None
    jumps: tuple = ()


@dataclass(frozen=True)
class Model:
    """`frailties` are ("lognormal", sd) or ("gamma", variance)."""

    processes: list
    markers: list = field(default_factory=list)
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    frailties: list = field(default_factory=list)
    truncated: bool = False


def covariance(sds, correlation=0.0):
    """Build a covariance matrix in which every pair has one correlation."""
    return np.outer(sds, sds) * (correlation + (1 - correlation) * np.eye(len(sds)))


def subjects(model, visits, events):
    """Give a `Subject` for each id, in sorted order."""
    seen = {} if visits is None else dict(list(visits.sort_values("time").groupby("id")))
    return [
        Subject(model, list(seen[i].itertuples()) if i in seen else [], list(rows.itertuples()))
        for i, rows in events.sort_values(["start", "stop"]).groupby("id")
    ]


def log_likelihood(model, visits, events):
    return np.array([each.log_likelihood() for each in subjects(model, visits, events)])


@dataclass(frozen=True)
class Posterior:
    """Weighted points: `b` is (effects, points, 1), each `u` is (grid,), weights (points, grid)."""

    b: np.ndarray
    u: list
    weights: np.ndarray

    def mean(self, values):
        return np.sum(self.weights * values)

    def cdf(self, values, limits):
        distinct, which = np.unique(values + 0 * self.weights, return_inverse=True)
        mass = np.bincount(which.ravel(), self.weights.ravel())
        return np.interp(limits, distinct, mass.cumsum() - mass / 2)


@dataclass(frozen=True)
class Subject:
    model: Model
    visits: list
    rows: list

    def at(self, t, b, process=None, inside=None):
        """Describe times `t`, with covariates and history from strictly before `inside`."""
        inside = t if inside is None else inside
        row = [self.rows[0], *(row for row in self.rows if row.start < inside)][-1]
        visit = [None, *self.visits[:1], *(v for v in self.visits if v.time < inside)][-1]
        earlier = [r.stop for r in self._events(process) if r.stop < inside] if process else []
        origin = [self.rows[0].start, *earlier][-1] if process and process.gap else 0.0
        return SimpleNamespace(
            t=t, b=b, row=row, visit=visit, origin=origin, clock=t - origin, prior=len(earlier)
        )

    def cumulative(self, process, b, lower, upper):
        """Integrate a rate without its frailty over the time at risk in (lower, upper]."""
        origins = [0.0, self.rows[0].start, *(row.stop for row in self._events(process))]
        cuts = {lower, upper, *(visit.time for visit in self.visits)}
        cuts |= {end for row in self.rows for end in (row.start, row.stop)}
        cuts |= {o + jump for o in origins[: None if process.gap else 1] for jump in process.jumps}
        total = np.zeros((b.shape[1], 1))
        for low, high in pairwise(sorted(cut for cut in cuts if lower <= cut <= upper)):
            # Nodes crowd the lower end, where a Weibull rate may be infinite.
            elapsed, weights = (high - low) * _X**5, (high - low) * 5 * _X**4 * _W
            at = self.at(low + elapsed, b, process, inside=(low + high) / 2)
            at.clock = low - at.origin + elapsed
            is_off = process.at_risk and not getattr(at.row, process.at_risk)
            if process.terminal or (high <= at.row.stop and not is_off):
                total += np.sum(np.exp(process.log_rate(at)) * weights, axis=-1, keepdims=True)
        return total

    def log_likelihood(self):
        model, entry = self.model, self.rows[0].start
        b, log_weights = self._effects(self.visits)
        total = _log_total(log_weights, self._terms(b))
        if model.truncated:
            b, log_weights = self._effects([])
            causes = [p for p in model.processes if p.terminal]
            tallies = [(p, 0, 0.0, self.cumulative(p, b, 0.0, entry)) for p in causes]
            total -= _log_total(log_weights, self._over_frailties(tallies))
        return total

    def posterior(self, points=None, frailty_points=201):
        """Weigh b and at most one frailty by all the subject's data."""
        assert len(self.model.frailties) <= 1
        b, log_weights = self._effects(self.visits, points)
        weights = special.softmax(log_weights + sum(self._terms(b, frailty_points)))
        u = [_frailty_grid(*each, frailty_points)[0] for each in self.model.frailties]
        return Posterior(b, u, weights)

    def _events(self, process):
        return [row for row in self.rows if getattr(row, process.column)]

    def _terms(self, b, frailty_points=201):
        tallies = []
        for process in self.model.processes:
            events, logs = self._events(process), 0.0
            for row in events:
                at = self.at(row.stop, b, process)
                at.row = row
                logs = logs + process.log_rate(at)
            start = 0.0 if process.terminal and self.model.truncated else self.rows[0].start
            total = self.cumulative(process, b, start, self.rows[-1].stop)
            tallies.append((process, len(events), logs, total))
        return self._over_frailties(tallies, frailty_points)

    def _over_frailties(self, tallies, points=201):
        """Give log factors (points, grid): one that no frailty touches, then one for each."""
        terms = [sum(logs - (0 if p.loadings else total) for p, _, logs, total in tallies)]
        for k, frailty in enumerate(self.model.frailties):
            u, term = _frailty_grid(*frailty, points)
            for process, count, _, total in tallies:
                if k in process.loadings:
                    shift = process.loadings[k] * u
                    term = term + count * shift - total * np.exp(shift)
            terms.append(term)
        return terms

    def _effects(self, visits, points=None):
        """Lay a grid where the measurements put b, and weigh it by p(b) p(y | b) db."""
        prior = self.model.covariance
        size = len(prior)
        if not size:
            return np.zeros((0, 1, 1)), self._measured(visits, np.zeros((0, 1, 1)))[1]
        # Standardised residuals are linear in b, so unit vectors reveal their design.
        probes = self._measured(visits, np.eye(size, size + 1)[..., None])[0]
        design = probes[-1] - probes[:-1]
        spread = np.linalg.inv(np.linalg.inv(prior) + design @ design.T)
        root, reach = np.linalg.cholesky(spread), 8 if size < 3 else 6
        axis, step = np.linspace(-reach, reach, points or _POINTS_PER_AXIS[size], retstep=True)
        scores = np.reshape(np.meshgrid(*[axis] * size), (size, -1))
        b = (spread @ design @ probes[-1])[:, None] + root @ scores
        log_prior = stats.multivariate_normal(cov=prior).logpdf(b.T) + np.log(step) * size
        log_weights = log_prior[:, None] + np.log(np.diag(root)).sum()
        return b[..., None], log_weights + self._measured(visits, b[..., None])[1]

    def _measured(self, visits, b):
        residuals, log_density = [np.zeros((b.shape[1], 0))], np.zeros((b.shape[1], 1))
        for marker in self.model.markers:
            for visit in visits:
                if not np.isnan(y := getattr(visit, marker.column)):
                    at = self.at(visit.time, b, inside=np.nextafter(visit.time, np.inf))
                    score = (y - marker.mean(at)) / marker.sigma + np.zeros_like(log_density)
                    residuals.append(score)
                    log_density -= score**2 / 2 + np.log(marker.sigma * np.sqrt(2 * np.pi))
        return np.hstack(residuals), log_density


def _frailty_grid(kind, scale, points):
    """Give values of u and their log prior masses. A gamma's long left tail needs the sinh."""
    if scale == 0:
        return np.zeros(1), np.zeros(1)
    if kind == "lognormal":
        x, step = np.linspace(-9, 9, points, retstep=True)
        return scale * x, stats.norm.logpdf(x) + np.log(step)
    x, step = np.linspace(-5, 3, points, retstep=True)
    u = np.sqrt(scale) * np.sinh(x)
    log_density = stats.gamma.logpdf(np.exp(u), 1 / scale, scale=scale) + u
    return u, log_density + np.log(np.sqrt(scale) * np.cosh(x) * step)


def _log_total(log_weights, terms):
    plain, *frail = terms
    integrated = sum(special.logsumexp(term, axis=-1, keepdims=True) for term in frail)
    return special.logsumexp(log_weights + plain + integrated)
