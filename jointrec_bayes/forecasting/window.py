"""The time from each subject's last stop to the requested times, as a table of cells."""

from dataclasses import dataclass, replace

import numpy as np

from jointrec_bayes.data.cohort import Cohort, expand
from jointrec_bayes.design.blueprint import Blueprint, ProcessDesign
from jointrec_bayes.design.predictor import Grid, Predictor
from jointrec_bayes.design.segments import Segments, onward, smoothed
from jointrec_bayes.likelihood.intensity import Linear
from jointrec_bayes.posterior.latent import Latent

_QUARTERS = (0.25, 0.5, 0.75)
_NEAR_ZERO = (1 / 256, 1 / 64, 1 / 16)
_LARGEST_LOG_RATE = 200.0


@dataclass(frozen=True)
class Window:
    """Cell `edges` (subjects, cells + 1), and which edges are the requested times.

    No intensity jumps inside a cell. Subjects who need fewer cells end in cells of no length.
    """

    blueprint: Blueprint
    history: Cohort
    edges: np.ndarray
    requested: np.ndarray
    typical: np.ndarray

    @classmethod
    def until(
        cls, blueprint: Blueprint, history: Cohort, times: np.ndarray, typical: np.ndarray
    ) -> "Window":
        """Cut the time up to `times` (subjects, times), with covariates frozen at the last stop."""
        start, stop = history.exit, times.max(axis=1)
        length, subject = (stop - start)[:, None], np.arange(len(history))[:, None]
        is_steep = any(process.grading(typical) > 1 for process in blueprint.processes)
        near_zero = np.multiply(_NEAR_ZERO, is_steep & (start[:, None] < length / 16))
        cuts = [start[:, None] + length * shares for shares in (0, _QUARTERS, near_zero)]
        marks = [(subject + 1j * each).ravel() for each in (*cuts, times)]
        for process in blueprint.processes:
            spans = smoothed(
                blueprint.spec, history, process.part, onward(history, process.part, stop)
            )
            spans = blueprint.cut_at_knots(process, spans.cut_clock(process.baseline.corners), 1)
            marks.append(spans.subject + 1j * spans.start)
        every = np.unique(np.concatenate(marks))
        counts = np.bincount(every.real.astype(int))
        edges = np.repeat(stop[:, None], max(int(counts.max()), 2), axis=1)
        owner, position = expand(counts)
        edges[owner, position] = every.imag
        requested = position[np.searchsorted(every, subject + 1j * times)]
        return cls(blueprint, history, edges, requested, typical)

    def split(self, pieces: int) -> "Window":
        """Divide each cell evenly."""
        steps = np.diff(self.edges)[..., None] * np.arange(pieces) / pieces
        starts = (self.edges[:, :-1, None] + steps).reshape(len(self.edges), -1)
        edges = np.hstack([starts, self.edges[:, -1:]])
        return replace(self, edges=edges, requested=self.requested * pieces)

    def cells(self, process: ProcessDesign) -> Segments:
        """List the cells as a process sees them until its next event."""
        spans = onward(self.history, process.part, self.edges[:, -1])
        cells = spans.take(np.repeat(spans.subject, self.edges.shape[1] - 1))
        return replace(cells, start=self.edges[:, :-1].ravel(), stop=self.edges[:, 1:].ravel())

    def rates(self, processes: list[ProcessDesign], nodes: int) -> list["Rate"]:
        """Lay processes out on the same nodes, which crowd the zero of the first one's clock."""
        grading = max(process.grading(self.typical) for process in processes)
        times, weights = self.cells(processes[0]).nodes(nodes, grading)
        grids = [Grid(self.blueprint, self.history, self.cells(p), times) for p in processes]
        return [
            Rate(grid.predictor(grid.log_intensity(p)), weights, self.blueprint.processes.index(p))
            for grid, p in zip(grids, processes, strict=True)
        ]

    def accumulate(self, by_cell: np.ndarray) -> np.ndarray:
        """Add up (..., subjects, cells) to each requested time."""
        totals = np.cumulative_sum(by_cell, axis=-1, include_initial=True)
        if np.all(self.requested == self.requested[0]):
            return totals[..., self.requested[0]]
        return totals[..., np.arange(len(self.edges))[:, None], self.requested]


@dataclass(frozen=True)
class Rate:
    """One process's log intensity on a window's nodes, and the nodes' weights."""

    log_intensity: Predictor
    weights: np.ndarray
    process: int

    def masses(self, latent: Latent) -> np.ndarray:
        """Give weight x intensity, frailty included, as (points, draws, nodes, subjects, cells)."""
        *leading, size = latent.weights.shape
        logs = Linear.of(self.log_intensity, latent.theta, self.weights).at(latent.effects)
        if (frailty := latent.frailty_of(self.process)).ndim > 1:
            owner = np.arange(size).repeat(self.weights.shape[-1] // size)
            logs = logs + np.broadcast_to(frailty, latent.weights.shape)[..., owner][..., None, :]
        masses = np.exp(np.minimum(logs, _LARGEST_LOG_RATE)) * self.weights
        masses = np.broadcast_to(masses, (*leading, *self.weights.shape))
        return masses.reshape(*masses.shape[:-1], size, -1)
