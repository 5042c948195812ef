"""The one intensity: a predictor's arrays, evaluated at parameters and random effects."""

from dataclasses import dataclass

from jointrec_bayes.design.arrays import Exposure
from jointrec_bayes.design.layout import ONE, Layout
from jointrec_bayes.design.predictor import Block, Predictor
from jointrec_bayes.likelihood.gaussian import Vector
from jointrec_bayes.ops import Array, Ops


def extend(xp: Ops, layout: Layout, theta: Array) -> Array:
    """Append the logs of the Weibull shapes, and then 1, so that every term is a product of two."""
    logs = [xp.log(theta[..., layout.shapes])] if layout.shapes else []
    return xp.concatenate([theta, *logs, xp.ones_like(theta[..., :1])], axis=-1)


@dataclass(frozen=True)
class Linear:
    """A predictor at known parameters: a linear function of the random effects."""

    predictor: Predictor
    sums: tuple[Array, ...]

    @classmethod
    def of(cls, predictor: Predictor, theta: Array, like: Array) -> "Linear":
        """Sum each block at extended parameters. `like` has the shape (nodes, segments)."""
        return cls(predictor, tuple(_sum(block, theta, like) for block in predictor.blocks))

    def at(self, effects: Vector) -> Array:
        """Evaluate at each subject's random effects, to shape (..., nodes, segments)."""
        subject = self.predictor.subject
        on_segments = [(b if subject is None else b[..., subject])[..., None, :] for b in effects]
        return self._along_curves(
            [
                (block, total if block.effect is None else total * on_segments[block.effect])
                for block, total in zip(self.predictor.blocks, self.sums, strict=True)
            ]
        )

    def loading(self, effect: int) -> Array:
        """Give the derivative with respect to one random effect."""
        pairs = zip(self.predictor.blocks, self.sums, strict=True)
        return self._along_curves([pair for pair in pairs if pair[0].effect == effect])

    def _along_curves(self, pieces: list[tuple[Block, Array]]) -> Array:
        gathered: dict[tuple[int | None, bool], Array] = {}
        for block, piece in pieces:
            key = (block.curve, block.dense)
            gathered[key] = gathered[key] + piece if key in gathered else piece
        curves = self.predictor.curves
        terms = [each if k is None else each * curves[k] for (k, _), each in gathered.items()]
        return sum(terms[1:], terms[0]) if terms else 0.0


@dataclass(frozen=True)
class Hazard:
    """A process's intensity over its time at risk, at known parameters and without frailty."""

    xp: Ops
    log_intensity: Linear
    weights: Array
    size: int

    @classmethod
    def of(cls, xp: Ops, exposure: Exposure, theta: Array, size: int) -> "Hazard":
        """Prepare an exposure at extended parameters, for `size` subjects."""
        linear = Linear.of(exposure.log_intensity, theta, exposure.weights)
        return cls(xp, linear, exposure.weights, size)

    def masses(self, effects: Vector) -> Array:
        """Give each node's share of the cumulative intensity."""
        return self.weights * self.xp.exp(self.log_intensity.at(effects))

    def by_subject(self, masses: Array) -> Array:
        """Add up each subject's nodes."""
        totals, subject = masses.sum(axis=-2), self.log_intensity.predictor.subject
        return totals if subject is None else self.xp.sum_by(totals, subject, self.size)

    def cumulative(self, effects: Vector) -> Array:
        """Integrate the intensity over each subject's time at risk."""
        return self.by_subject(self.masses(effects))


def _sum(block: Block, theta: Array, like: Array) -> Array:
    if len(block.left) == 1:
        total = block.columns[0]
        for position in (*block.left, *block.right):
            total = total if position == ONE else total * theta[..., position, None]
    else:
        coefficients = theta[..., block.left]
        if set(block.right) != {ONE}:
            coefficients = coefficients * theta[..., block.right]
        total = coefficients @ block.columns
    return total.reshape((*total.shape[:-1], *like.shape)) if block.dense else total[..., None, :]
