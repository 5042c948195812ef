"""Choose the quadrature nodes by their effect on the posterior."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from jointrec_bayes.design.arrays import CohortArrays
from jointrec_bayes.design.quadrature import Resolution
from jointrec_bayes.likelihood.target import Target
from jointrec_bayes.sampling.density import Density

type Layer = Callable[[Resolution], CohortArrays]

PROBES = 48


class ErrorGauge:
    """Compares the density on different nodes, at a few plausible parameter values.

    An error in the log density matters only as far as it varies over the posterior, so the
    measure is its sd, which bounds the shift of any posterior mean in posterior sds.
    """

    def __init__(
        self, target: Target, lay_out: Layer, positions: np.ndarray, may_stagger: bool
    ) -> None:
        self.target, self.lay_out, self.may_stagger = target, lay_out, may_stagger
        scores = np.random.default_rng(0).normal(size=target.size - positions.shape[1])
        picks = np.linspace(0, len(positions) - 1, min(PROBES, len(positions))).astype(int)
        self.points = [np.concatenate([position, scores]) for position in positions[picks]]
        self.known: dict[Resolution, np.ndarray] = {}

    @property
    def axes(self) -> list[str]:
        """The integrals that this model takes numerically."""
        arrays = self.target.arrays
        assert arrays is not None
        axes = ["time"]
        if any(f.kind != "gamma" or f.loadings for f in arrays.layout.frailties):
            axes.append("frailty")
        if arrays.late_entry is not None and arrays.late_entry.scores:
            axes.append("effects")
        return axes

    def error(self, resolution: Resolution, axis: str) -> float:
        """Measure one integral's error against a rule two steps finer (at the top, one coarser)."""
        other = resolution.finer(axis)
        other = resolution.ladder(axis)[-2] if other == resolution else other
        used, finer = self._densities(resolution), self._densities(other)
        possible = np.isfinite(used)
        if not possible.any() or not np.isfinite(finer[possible]).all():
            return np.inf
        return float(np.std(finer[possible] - used[possible]))

    def coarsest(self, floor: Resolution, tolerance: float) -> Resolution:
        """Find the fewest nodes, no fewer than `floor`, at which each error is tolerable."""
        chosen = floor
        for axis in self.axes:
            rungs = [r for r in chosen.ladder(axis) if asdict(r)[axis] >= asdict(floor)[axis]]
            if axis == "time" and self.may_stagger:
                rungs = [replace(r, staggered=each) for r in rungs for each in (False, True)]
            error = partial(self.error, axis=axis)
            chosen = next((r for r in rungs if error(r) < tolerance), None) or min(
                rungs[-2:], key=error
            )
        return chosen

    def _densities(self, resolution: Resolution) -> np.ndarray:
        if resolution not in self.known:
            density = Density(
                replace(self.target, arrays=self.lay_out(resolution)), with_gradient=False
            )
            self.known[resolution] = np.array([density(point)[0] for point in self.points])
        return self.known[resolution]
