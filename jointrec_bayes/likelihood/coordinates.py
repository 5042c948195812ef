"""The coordinates in which NUTS moves, and the exact map from them to the parameters.

The posterior is close to a standard normal in these coordinates. The map is one to one and its
Jacobian is counted, so however it is tuned, only the speed of sampling changes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jointrec_bayes.design.layout import Layout
from jointrec_bayes.design.priors import PriorSet
from jointrec_bayes.ops import Array, Ops


class Mapped(NamedTuple):
    """The parameters, the quantities that have the priors, and the log Jacobian."""

    theta: Array
    quantities: Array
    log_jacobian: Array


@dataclass(frozen=True)
class Ranges:
    """Maps free x into ranges: `origin` + `line` x + `ray` softplus(x) + `span` sigmoid(x)."""

    origin: np.ndarray
    line: np.ndarray
    ray: np.ndarray
    span: np.ndarray


@dataclass(frozen=True)
class Shrinkage:
    """Whitens the coefficients at `positions`, which are Normal(0, the quantity at `scales`).

    If the data gave them independent normal likelihoods with precision `information` and mean
    `pull` / `information`, their scores would be standard normal at any scale: there is no funnel.
    `spread` carries the coefficients into the quantities, which follow them.
    """

    positions: tuple[int, ...]
    scales: tuple[int, ...]
    information: np.ndarray
    pull: np.ndarray
    spread: np.ndarray


@dataclass(frozen=True)
class Coordinates:
    """Free numbers are `centre` + position @ `root`, and parameters are quantities @ `unmix`."""

    layout: Layout
    centre: np.ndarray
    root: np.ndarray
    ranges: Ranges
    shrinkage: Shrinkage | None
    unmix: np.ndarray

    def map(self, xp: Ops, position: Array) -> Mapped:
        """Map positions of shape (..., parameters), dropping the Jacobian's constant factors."""
        free, ranges = self.centre + position @ self.root, self.ranges
        rise = xp.sigmoid(free)
        quantities = (
            ranges.origin + ranges.line * free + ranges.ray * xp.softplus(free) + ranges.span * rise
        )
        slope = ranges.line + ranges.ray * rise + ranges.span * rise * xp.sigmoid(-free)
        log_jacobian = xp.log(abs(slope)).sum(axis=-1)
        if (shrinkage := self.shrinkage) is not None:
            scores, scale = free[..., shrinkage.positions], quantities[..., shrinkage.scales]
            variance = 1 / (shrinkage.information + 1 / (scale * scale))
            shrunk = variance * shrinkage.pull + xp.sqrt(variance) * scores
            others = ~np.isin(np.arange(len(self.layout)), shrinkage.positions)
            quantities = quantities * others + shrunk @ shrinkage.spread
            log_jacobian += 0.5 * xp.log(variance).sum(axis=-1)
        if any(column for _, column, _ in self.layout.correlations):
            quantities, stretch = self._from_partial_correlations(xp, quantities)
            log_jacobian += stretch
        return Mapped(quantities @ self.unmix, quantities, log_jacobian)

    def _from_partial_correlations(self, xp: Ops, quantities: Array) -> tuple[Array, Array]:
        """Turn partial correlations, which are free in (-1, 1), into a valid correlation matrix."""
        positions = np.tril(self.layout.correlation_positions)
        rows, columns = np.nonzero(positions)
        partial, size = quantities[..., positions] * (positions > 0), len(positions)
        # Each row of the Cholesky factor spends a share of the unit length that it has left.
        log_left = 0.5 * xp.log1p(-partial * partial) @ np.triu(np.ones((size, size)), 1)
        root = (partial + np.eye(size)) * xp.exp(log_left)
        changes = (root @ root.mT - partial)[..., rows, columns]
        log_jacobian = (log_left[..., rows, columns] + log_left[..., columns, columns]).sum(axis=-1)
        return quantities + changes @ np.eye(len(self.layout))[
            positions[rows, columns]
        ], log_jacobian


def first_coordinates(layout: Layout, priors: PriorSet) -> Coordinates:
    """Centre the coordinates on the first guess, and scale them by each slot's typical step."""
    matrix, size = priors.matrix, len(layout)
    ranges, centre, steps = np.zeros((4, size)), np.zeros(size), np.ones(size)
    # A correlation with a later column than the first is sampled as a partial correlation.
    partial = {k for _, column, k in layout.correlations if column}
    for k, (slot, guess) in enumerate(zip(priors.slots, matrix @ priors.start, strict=True)):
        lower, upper = (-1.0, 1.0) if k in partial else priors.bounds[k]
        step = slot.step
        if slot.stated and slot.prior is not None:
            low, middle, high = slot.prior.uncut().ppf([0.001, 0.5, 0.999])
            step = min(step, (high - middle) / 3)
            guess = np.clip(guess, low, high) if layout.parameters[k].role != "baseline" else guess
        if np.isfinite(upper - lower):
            share = np.clip((guess - lower) / (upper - lower), 0.05, 0.95)
            ranges[:, k] = lower, 0, 0, upper - lower
            centre[k], steps[k] = np.log(share / (1 - share)), 0.3
        elif np.isfinite(lower) or np.isfinite(upper):
            bound, sign = (lower, 1) if np.isfinite(lower) else (upper, -1)
            knee = slot.knee or step
            height = max(sign * (guess - bound), step) / knee
            ranges[:, k] = bound, 0, sign * knee, 0
            centre[k], steps[k] = (
                height + np.log(-np.expm1(-height)),
                step / knee / -np.expm1(-height),
            )
        else:
            ranges[1, k], centre[k], steps[k] = 1, guess, step
    positions = tuple(k for k, slot in enumerate(priors.slots) if slot.shrunk_by is not None)
    scales = tuple(slot.shrunk_by for slot in priors.slots if slot.shrunk_by is not None)
    nothing = np.zeros(len(positions))
    shrinkage = Shrinkage(positions, scales, nothing, nothing, np.eye(size)[list(positions)])
    unmix = np.ascontiguousarray(np.linalg.inv(matrix).T)
    return Coordinates(
        layout, centre, np.diag(steps), Ranges(*ranges), shrinkage if positions else None, unmix
    )
