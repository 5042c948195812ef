"""The four baselines, each as columns of the log intensity."""

from dataclasses import dataclass

import numpy as np

from jointrec_bayes.design.bases import b_splines
from jointrec_bayes.errors import DataError, FormulaError, listed
from jointrec_bayes.spec.parts import Process

_MOST_DEFAULT_KNOTS = 5
_EVENTS_PER_KNOT = 10


@dataclass(frozen=True)
class Baseline:
    """A baseline's form. `knots` include both ends of the range in which it was fitted."""

    kind: str
    knots: list[float]

    @property
    def size(self) -> int:
        """The number of `log_rate` coefficients in each stratum."""
        return {"spline": len(self.knots) + 2, "piecewise": len(self.knots) - 1}.get(self.kind, 1)

    @property
    def jumps(self) -> list[float]:
        """The clock times at which the baseline is discontinuous."""
        return self.knots[1:-1] if self.kind == "piecewise" else []

    @property
    def corners(self) -> list[float]:
        """The clock times at which the baseline or its slope is discontinuous."""
        return [self.knots[0], self.knots[-1]] if self.kind == "spline" else self.jumps

    @property
    def grading(self) -> float:
        """The power p in clock = x^p that spreads evenly spaced x as the baseline needs."""
        if self.kind == "weibull":
            return 3.0
        if self.kind != "spline" or len(self.knots) == 2:
            return 1.0
        first_share = (self.knots[1] - self.knots[0]) / (self.knots[-1] - self.knots[0])
        # A whole power keeps the change of variable smooth at zero.
        return float(np.clip(np.round(np.log(first_share) / -np.log(len(self.knots) - 1)), 1, 5))

    def terms(self, stratum: str | None) -> list[str]:
        """Name one stratum's parameters."""
        if self.kind in ("spline", "piecewise"):
            prefix = "" if stratum is None else f"{stratum}, "
            return [f"log_rate[{prefix}{k}]" for k in range(self.size)]
        names = ["log_rate", "shape"] if self.kind == "weibull" else ["log_rate"]
        return names if stratum is None else [f"{name}[{stratum}]" for name in names]

    def columns(self, clock: np.ndarray) -> list[np.ndarray | float]:
        """Evaluate the `log_rate` columns. Beyond its knots the log baseline stays level.

        A piecewise baseline is read at each place's last node, as no place spans a jump.
        """
        if self.kind == "spline":
            inside = np.clip(clock, self.knots[0], self.knots[-1])
            return list(np.moveaxis(b_splines(self.knots, 3)(inside), -1, 0))
        if self.kind == "piecewise":
            piece = np.searchsorted(self.jumps, clock[-1], side="left")
            return [1.0 * (piece == k) for k in range(self.size)]
        return [1.0]

    def positions(self) -> np.ndarray:
        """Place the coefficients along the knots, from -1 to 1: the axis of the free trend."""
        if self.kind != "spline":
            return np.linspace(-1, 1, self.size)
        padded = np.pad(np.linspace(-1, 1, len(self.knots)), 2, mode="edge")
        return np.convolve(padded, np.full(3, 1 / 3), mode="valid")


def learn_baseline(process: Process, events: np.ndarray, lower: float, upper: float) -> Baseline:
    """Place knots at quantiles of the clock at events, within the range of the clock."""
    if process.boundary_knots is not None:
        lower, upper = process.boundary_knots
    upper = upper if upper > lower else lower + 1
    if not process.has_knots:
        return Baseline(process.baseline, [lower, upper])
    if process.knots is None or isinstance(process.knots, int):
        default = int(np.clip(len(events) // _EVENTS_PER_KNOT, 1, _MOST_DEFAULT_KNOTS))
        shares = np.linspace(0, 1, (default if process.knots is None else process.knots) + 2)[1:-1]
        inside = events[(events > lower) & (events < upper)]
        interior = np.unique(np.quantile(inside if len(inside) > 1 else [lower, upper], shares))
        if process.knots is not None and len(interior) < process.knots:
            raise DataError(
                f"{process.name}: the event times are too tied for {process.knots} distinct knots. "
                "Ask for fewer, or list them."
            )
        return Baseline(process.baseline, [lower, *interior.tolist(), upper])
    stated = list(process.knots)
    if process.baseline == "piecewise":
        return Baseline("piecewise", [min([lower, *stated]), *stated, max([upper, *stated])])
    if outside := [knot for knot in stated if not lower < knot < upper]:
        raise FormulaError(
            f"{process.name}: knots= lists interior knots, but {listed(outside)} is not between "
            f"{lower:.4g} and {upper:.4g}. Leave it out, or state boundary_knots=."
        )
    return Baseline("spline", [lower, *stated, upper])
