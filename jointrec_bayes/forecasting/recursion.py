"""Events whose rate depends on earlier ones: a gap clock, or `prior_events`.

A subject's state is how many new events they have had, and the cell of the last one. Stepping the
chances of those states through the cells gives the expected events exactly as the cells shrink.
Each latent point is refined until halving the cells no longer changes its result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.predictor import Grid, baseline_terms, collect
from jointrec_bayes.design.segments import Segments, gauss_legendre
from jointrec_bayes.errors import ConvergenceWarning, warn
from jointrec_bayes.forecasting.window import Rate, Window
from jointrec_bayes.likelihood.intensity import Linear
from jointrec_bayes.posterior.latent import Latent

_NODES = 2
# Halving the cells removes three quarters of the error, so a third of this change remains.
_TOLERANCE = 0.006
_STEPS_AN_OCTAVE, _OCTAVES = 16, 32
# Where in a cell an event falls, counted back from its end and crowded there.
_BACK, _BACK_WEIGHTS = (
    gauss_legendre(8)[0] ** 3,
    3 * gauss_legendre(8)[0] ** 2 * gauss_legendre(8)[1],
)

type Cumulative = Callable[[np.ndarray], np.ndarray]
"""Maps clock readings (readings, subjects) to the cumulative baseline (readings, points)."""


@dataclass(frozen=True)
class _Cells:
    """The rate until the first new event, after each number of new ones, and of each cause."""

    window: Window
    first: Rate
    later: list[Rate]
    causes: list[Rate]


class Recursion:
    """Steps one recurrent process through a window."""

    def __init__(self, window: Window, process: ProcessDesign) -> None:
        self.window, self.process = window, process
        self._cells: dict[int, _Cells] = {}

    def expected_count(self, latent: Latent) -> np.ndarray:
        """Give the expected events before any terminal one (points, draws, subjects, times)."""
        levels = max(1, self.process.part.parsed.history_cap)
        return self._refined(latent, levels, lambda entries: entries.sum(axis=0, keepdims=True))[0]

    def at_least(self, latent: Latent, most: int) -> np.ndarray:
        """Give the chances of at least 1, ..., `most` events, along a new first axis."""
        return self._refined(latent, most + 1, lambda entries: entries[:most])

    def _refined(
        self, latent: Latent, levels: int, reduce: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        splits = (3, 6, 12, 24, 48) if self.window.requested.shape[1] < 8 else (1, 2, 4, 8)
        importance = np.minimum(latent.weights.ravel(), 1)
        pending = np.arange(latent.weights.size)
        result = reduce(self._entries(latent, levels, splits[0], pending))
        for pieces in splits[1:]:
            finer = reduce(self._entries(latent, levels, pieces, pending))
            change = np.abs(finer - result[:, pending]) / (finer.max(axis=0) + 1e-12)
            error = change.max(axis=(0, 2)) * importance[pending]
            result[:, pending] = finer
            if not len(pending := pending[error > _TOLERANCE]):
                break
        else:
            subject = pending % latent.weights.shape[-1]
            totals = np.bincount(subject, error[error > _TOLERANCE])
            if totals.max() > 0.03 * latent.weights[..., 0].size:
                warn(
                    f"Events of {self.process.part.name} come so fast that their number is "
                    "accurate to a few percent only. Forecast over a shorter horizon.",
                    ConvergenceWarning,
                )
        return result.reshape(len(result), *latent.weights.shape, -1)

    def _entries(self, latent: Latent, levels: int, pieces: int, points: np.ndarray) -> np.ndarray:
        """Give the expected k-th events (levels, points, times). The top level takes all later."""
        if pieces not in self._cells:
            self._cells[pieces] = self._lay_out(self.window.split(pieces))
        cells = self._cells[pieces]
        edges, subject = cells.window.edges, points % len(cells.window.edges)

        def in_cells(rate: Rate) -> np.ndarray:
            totals = rate.masses(latent).sum(axis=-3)
            return np.ascontiguousarray(totals.reshape(-1, totals.shape[-1])[points].T)

        later = [in_cells(rate) for rate in cells.later[:levels]]
        rates = np.stack([later[min(level, len(later) - 1)] for level in range(levels)])
        cumulative = self._baseline(latent, points) if self.process.part.on_gap_clock else None
        entries = _step_through(in_cells(cells.first), rates, edges.T, cumulative)
        if cells.causes:
            hazard = sum(map(in_cells, cells.causes)) + np.float64(1e-150)
            entries *= np.exp(hazard - hazard.cumsum(axis=0)) * -np.expm1(-hazard) / hazard
        totals = np.cumulative_sum(entries, axis=1, include_initial=True)
        return totals[:, cells.window.requested[subject], np.arange(len(points))[:, None]]

    def _lay_out(self, window: Window) -> _Cells:
        blueprint, process = window.blueprint, self.process
        (first,) = window.rates([process], _NODES)
        cells, later = window.cells(process), []
        if process.part.on_gap_clock:
            # The baseline differs from state to state, so only the terms are averaged here.
            times, _ = cells.nodes(_NODES, 1.0)
            weights = gauss_legendre(_NODES)[1][:, None] + 0 * times
        else:
            times, weights = cells.nodes(_NODES, process.grading(window.typical))
        for new in range(1, max(1, process.part.parsed.history_cap) + 1):
            grid = Grid(
                blueprint, window.history, replace(cells, history=cells.history + new), times
            )
            terms = (
                grid.terms(process) if process.part.on_gap_clock else grid.log_intensity(process)
            )
            later.append(Rate(grid.predictor(terms), weights, first.process))
        causes = blueprint.causes
        return _Cells(window, first, later, [window.rates([cause], _NODES)[0] for cause in causes])

    def _baseline(self, latent: Latent, points: np.ndarray) -> Cumulative:
        """Tabulate the cumulative baseline at fixed readings, and interpolate it on log scales."""
        window, process = self.window, self.process
        lengths = window.edges[:, -1] - window.edges[:, 0]
        octaves = np.log2(lengths[lengths > 0] if lengths.any() else [1.0])
        lowest, highest = np.floor(octaves.min()) - _OCTAVES, np.ceil(octaves.max())
        readings = 2 ** np.arange(lowest, highest + 1e-9, 1 / _STEPS_AN_OCTAVE)
        readings = np.union1d(readings, [jump for jump in process.baseline.jumps if jump > 0])
        nowhere = np.zeros(len(readings), int)
        steps = Segments(
            nowhere, nowhere, nowhere, np.r_[0, readings[:-1]], readings, nowhere, nowhere
        )
        clock, weights = steps.nodes(_NODES, process.grading(window.typical))
        layout, tables = window.blueprint.layout, []
        for stratum in process.strata:
            predictor = collect(baseline_terms(layout, process, stratum, clock, 1.0), None)
            masses = weights * np.exp(Linear.of(predictor, latent.theta, clock).at([]))
            tables.append(np.log(masses.sum(axis=-2).cumsum(axis=-1) + 1e-300))
        size = len(window.edges)
        grid = Grid.at(window.blueprint, window.history, window.cells(process))
        members = [grid.membership(process, s.level) + 0 * grid.times[0] for s in process.strata]
        strata = np.argmax(members, axis=0).reshape(size, -1)[:, 0]
        # Points that share a parameter draw and a subject share a baseline.
        pairs, which = np.unique(points % (len(latent.theta) * size), return_inverse=True)
        draw, subject = np.divmod(pairs, size)
        logs = np.ravel(tables)
        offset = (strata[subject] * len(latent.theta) + draw) * len(readings)

        def cumulative(clock: np.ndarray) -> np.ndarray:
            place = np.interp(np.log(clock + 1e-300), np.log(readings), np.arange(len(readings)))
            below = np.minimum(place.astype(int), len(readings) - 2)
            share, low = (place - below)[:, subject], below[:, subject] + offset
            values = np.exp(logs[low] + share * (logs[low + 1] - logs[low]))
            return np.take(values * (clock > 0)[:, subject], which, axis=1)

        return cumulative


def _step_through(
    first: np.ndarray, rates: np.ndarray, edges: np.ndarray, cumulative: Cumulative | None
) -> np.ndarray:
    """Give the expected entries to each level in each cell (levels, cells, points).

    `first` is each cell's cumulative rate before any new event. On the calendar clock `rates` are
    those after 1, 2, ... new events; on the gap clock they still lack the `cumulative` baseline.
    An event is taken to fall evenly within its cell, which is exact for a Poisson process.
    """
    levels, cells, points = rates.shape
    waiting, entries = np.ones(points), np.empty(rates.shape)
    resting = np.zeros((levels, cells if cumulative else 1, points))
    middles, elapsed = (edges[1:] + edges[:-1]) / 2, np.zeros((0, points))
    backs, within, staying = np.zeros((0, edges.shape[1])), np.zeros(1), np.zeros(1)
    for cell in range(cells):
        rate, width = rates[:, cell, None], edges[cell + 1] - edges[cell]
        if cumulative:
            states, reached = resting[:, :cell], cumulative(edges[cell + 1] - middles[: cell + 1])
            survives, elapsed = np.exp(-rate * (reached[:-1] - elapsed)), reached
            if cell:
                # Just after an event the clock is too steep for the cell's middle to stand for it.
                onwards = staying * np.exp(-rate * (cumulative(backs + width) - within))
                survives[:, -1] = (_BACK_WEIGHTS @ onwards) / (_BACK_WEIGHTS @ staying + 1e-300)
            backs = _BACK[:, None] * width
            within = cumulative(backs)
            staying = np.exp(-rate * within)
            stays = np.maximum(_BACK_WEIGHTS @ staying, _BACK_WEIGHTS[0] / 10)
        else:
            states, survives = resting, np.exp(-rate)
            stays = -np.expm1(-rate[:, 0] - 1e-150) / (rate[:, 0] + 1e-150)
        before = states.sum(axis=1)
        states *= survives
        leaving = np.maximum(before - states.sum(axis=1), 0)
        arriving = waiting * -np.expm1(-first[cell])
        waiting -= arriving
        for level in range(levels):
            if level == levels - 1:
                arriving = (arriving + leaving[level]) / stays[level]
            entries[level, cell] = arriving
            resting[level, cell if cumulative else 0] += arriving * stays[level]
            arriving = leaving[level] + arriving * (1 - stays[level])
    return entries
