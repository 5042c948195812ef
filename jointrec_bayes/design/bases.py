"""Polynomial and spline bases, each with its exact derivative."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline

from jointrec_bayes.errors import DataError, FormulaError
from jointrec_bayes.spec.factors import Basis, Scale


@dataclass(frozen=True)
class Polynomial:
    """Powers 1 to d of (x - centre) / scale, mixed by `weights` of shape (d + 1, d)."""

    centre: float
    scale: float
    weights: list[list[float]]

    def __call__(self, x: np.ndarray, derivative: bool = False) -> np.ndarray:
        """Evaluate the columns or their derivatives, along a new first axis."""
        series = np.polynomial.polynomial
        weights = series.polyder(self.weights) / self.scale if derivative else self.weights
        return series.polyval((x - self.centre) / self.scale, weights)


@dataclass(frozen=True)
class Spline:
    """R's `bs` or `ns` without an intercept, continued as a line beyond its boundary knots."""

    knots: list[float]
    degree: int
    natural: bool

    @cached_property
    def _curves(self) -> BSpline:
        every = b_splines(self.knots, self.degree)
        weights = every.c[:, 1:]
        if self.natural:
            bends = every([self.knots[0], self.knots[-1]], nu=2)[:, 1:]
            weights = weights @ np.linalg.qr(bends.T, mode="complete").Q[:, 2:]
        return BSpline(every.t, weights, self.degree)

    def __call__(self, x: np.ndarray, derivative: bool = False) -> np.ndarray:
        """Evaluate the columns or their derivatives (from the left), along a new first axis."""
        lower, upper = self.knots[0], self.knots[-1]
        inside = np.clip(x, lower, upper)
        if derivative:
            columns = self._curves(np.nextafter(inside, lower), nu=1)
        else:
            columns, beyond = self._curves(inside), x != inside
            columns[beyond] += self._curves(inside[beyond], nu=1) * (x - inside)[beyond, None]
        return np.ascontiguousarray(np.moveaxis(columns, -1, 0))

    def as_cubes(self) -> tuple[np.ndarray, np.ndarray]:
        """Write a natural spline as slope (x - first knot) + the sum of jumps (x - knot)_+^3.

        The slopes have one entry a column, and the jumps are (knots, columns).
        """
        middles = np.convolve(self.knots, [0.5, 0.5], mode="valid")
        third = np.pad(self._curves(middles, nu=3), ((1, 1), (0, 0)))
        return self._curves(self.knots[0], nu=1), np.diff(third, axis=0) / 6


def b_splines(knots: list[float], degree: int) -> BSpline:
    """Build every B-spline on knots that include the two boundaries."""
    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(knots) + degree - 1), degree)


def is_stated(basis: Basis | Scale) -> bool:
    """Tell whether the formula fixes a basis, so that it needs no data."""
    if isinstance(basis, Scale):
        return None not in (basis.centre, basis.spread)
    if basis.kind == "poly":
        return basis.raw
    return None not in basis.boundary and (basis.knots is not None or not _interior_knots(basis))


def learn_basis(basis: Basis | Scale, sample: np.ndarray, reach: np.ndarray) -> Polynomial | Spline:
    """Place knots at quantiles of `sample`, and the boundaries at the range of `reach`."""
    if isinstance(basis, Scale):
        return _learn_scale(basis, sample)
    if basis.kind == "poly":
        return _learn_polynomial(basis, sample)
    lower, upper = basis.boundary
    if not (len(reach) or is_stated(basis)):
        raise DataError(f"{basis.label} has no data from which to place its knots. State them.")
    lower = float(reach.min()) if lower is None else lower
    upper = float(reach.max()) if upper is None else upper
    interior, inside = basis.knots, sample[(sample >= lower) & (sample <= upper)]
    if interior is None:
        shares = np.linspace(0, 1, _interior_knots(basis) + 2)[1:-1]
        interior = tuple(np.quantile(inside if len(inside) else [lower, upper], shares).tolist())
    knots = [lower, *interior, upper]
    if np.any(np.diff(knots) <= 0):
        error = DataError if basis.knots is None else FormulaError
        raise error(
            f"{basis.label} needs distinct knots between its boundaries, but they fall at "
            f"{', '.join(f'{knot:.4g}' for knot in knots)}. Lower df, or state knots=c(...) and "
            "boundary_knots=c(...)."
        )
    return Spline(knots, basis.degree, natural=basis.kind == "ns")


def _interior_knots(basis: Basis) -> int:
    return basis.size - (1 if basis.kind == "ns" else basis.degree)


def _learn_scale(scale: Scale, sample: np.ndarray) -> Polynomial:
    if not is_stated(scale) and len(np.unique(sample)) < 2:
        raise DataError(
            f"{scale.label} needs two or more distinct values. Leave it out, or state numbers for "
            "center= and scale=."
        )
    centre = float(sample.mean()) if scale.centre is None else scale.centre
    spread = scale.spread or float(np.sqrt(np.sum((sample - centre) ** 2) / (len(sample) - 1)))
    return Polynomial(centre, spread, [[0.0], [1.0]])


def _learn_polynomial(basis: Basis, sample: np.ndarray) -> Polynomial:
    if basis.raw:
        return Polynomial(0.0, 1.0, np.eye(basis.degree + 1)[:, 1:].tolist())
    if (distinct := len(np.unique(sample))) <= basis.degree:
        raise DataError(
            f"{basis.label} needs more than {basis.degree} distinct values, but has {distinct}. "
            "Lower the degree, or pass raw=TRUE."
        )
    centre, scale = float(sample.mean()), float(sample.std())
    powers = np.vander((sample - centre) / scale, basis.degree + 1, increasing=True)
    triangle = np.linalg.qr(powers, mode="r")
    orthonormal = np.linalg.inv(triangle) * np.sign(np.diag(triangle))
    return Polynomial(centre, scale, orthonormal[:, 1:].tolist())
