"""The one intensity: a predictor's arrays, evaluated at parameters and random effects."""

from dataclasses import dataclass

from jointrec_bayes.design.arrays import Exposure
from jointrec_bayes.design.layout import ONE, Layout
from jointrec_bayes.design.predictor import Block, Predictor
from jointrec_bayes.gaussian import Vector
from jointrec_bayes.ops import Array, Ops


def extend(xp: Ops, layout: Layout, theta: Array) -> Array:
    """Append the logs of the Weibull shapes, and then 1, so that every term is a product of two."""
    logs = [xp.log(theta[..., layout.shapes])] if layout.shapes else []
    return xp.concatenate([theta, *logs, xp.ones_like(theta[..., :1])], axis=-1)


@dataclass(frozen=True)
class Linear:
    """A predictor at known parameters: linear in the random effects, but for its bends."""

    predictor: Predictor
    sums: tuple[Array, ...]
    features: tuple["Linear", ...]

    @classmethod
    def of(cls, predictor: Predictor, theta: Array, like: Array) -> "Linear":
        """Sum blocks at extended parameters. `like` is (nodes, segments), or None for 1 node."""
        features = tuple(cls.of(bend.feature, theta, like) for bend in predictor.bends)
        return cls(
            predictor, tuple(_sum(block, theta, like) for block in predictor.blocks), features
        )

    def at(self, effects: Vector) -> Array:
        """Evaluate at each subject's random effects, to shape (..., nodes, segments)."""
        subject, pieces = self.predictor.subject, []
        on_segments = {
            k: (effects[k] if subject is None else effects[k][..., subject])[..., None, :]
            for k in (self.predictor.effects if effects else [])
        }
        features = [feature.at(effects) for feature in self.features]
        for block, total in zip(self.predictor.blocks, self.sums, strict=True):
            if block.cube:
                beyond = self._beyond_knot(block.cube, features)
                total = total * beyond * beyond * beyond
            pieces.append(
                (block, total if block.effect is None else total * on_segments[block.effect])
            )
        return self._along_curves(pieces)

    def loading(self, effect: int, effects: Vector) -> Array:
        """Give the derivative with respect to one random effect, at `effects`."""
        features, pieces = [feature.at(effects) for feature in self.features], []
        for block, total in zip(self.predictor.blocks, self.sums, strict=True):
            if block.cube:
                inner = self.features[block.cube[0]].loading(effect, effects)
                pieces.append(
                    (block, 3 * total * self._beyond_knot(block.cube, features) ** 2 * inner)
                )
            elif block.effect == effect:
                pieces.append((block, total))
        return self._along_curves(pieces)

    def by_subject(self, xp: Ops, values: Array, size: int) -> Array:
        """Add up values (..., nodes, segments) over each subject's nodes."""
        totals, subject = values.sum(axis=-2), self.predictor.subject
        return totals if subject is None else xp.sum_by(totals, subject, size)

    def _beyond_knot(self, cube: tuple[int, int], features: Vector) -> Array:
        gap = features[cube[0]] - self.predictor.bends[cube[0]].knots[cube[1]]
        return (gap + abs(gap)) / 2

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
        return self.log_intensity.by_subject(self.xp, masses, self.size)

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
    return (
        total.reshape((*total.shape[:-1], *like.shape))
        if block.dense and like is not None
        else total[..., None, :]
    )
