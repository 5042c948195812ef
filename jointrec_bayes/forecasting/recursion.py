"""Events whose rate depends on earlier ones: a gap clock, or `prior_events`.

A subject's state is how many new events they have had, and the cell of the last one. Stepping the
chances of those states through the cells gives the expected events exactly as the cells shrink.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.predictor import Grid, baseline_terms, collect
from jointrec_bayes.design.segments import Segments, gauss_legendre
from jointrec_bayes.forecasting.window import Rate, Window
from jointrec_bayes.likelihood.intensity import Linear
from jointrec_bayes.posterior.latent import Latent

_NODES = 2
_STEPS_AN_OCTAVE, _OCTAVES = 16, 32
# Where in a cell an event falls, counted back from its end and crowded there.
_BACK, _BACK_WEIGHTS = (
    gauss_legendre(8)[0] ** 3,
    3 * gauss_legendre(8)[0] ** 2 * gauss_legendre(8)[1],
)

type Cumulative = Callable[[np.ndarray], np.ndarray]
"""Maps a clock (readings, subjects) to the cumulative baseline (readings, 1, draws, subjects)."""


class Recursion:
    """Steps one recurrent process through a window, in so many `pieces` of each cell."""

    def __init__(self, window: Window, process: ProcessDesign, pieces: int) -> None:
        self.window = window = window.split(pieces)
        self.process, blueprint = process, window.blueprint
        (self.first,) = window.rates([process], _NODES)
        self.causes = [window.rates([cause], _NODES)[0] for cause in blueprint.causes]
        cells, self.later = window.cells(process), []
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
            self.later.append(Rate(grid.predictor(terms), weights, self.first.process))

    def expected_count(self, latent: Latent) -> np.ndarray:
        """Give the expected events before any terminal one (points, draws, subjects, times)."""
        return self._entries(latent, len(self.later)).sum(axis=0)

    def at_least(self, latent: Latent, most: int) -> np.ndarray:
        """Give the chances of at least 1, ..., `most` events, along a new first axis."""
        return self._entries(latent, most + 1)[:most]

    def _entries(self, latent: Latent, levels: int) -> np.ndarray:
        """Give the expected k-th events along a new first axis. The top level takes all later."""

        def in_cells(rate: Rate) -> np.ndarray:
            return np.copy(np.moveaxis(rate.masses(latent).sum(axis=-3), -1, 0), order="C")

        later = [in_cells(rate) for rate in self.later[:levels]]
        rates = np.stack([later[min(level, len(later) - 1)] for level in range(levels)])
        cumulative = self._baseline(latent) if self.process.part.on_gap_clock else None
        entries = _step_through(
            in_cells(self.first), rates, _alike(self.window.edges).T, cumulative
        )
        if self.causes:
            hazard = sum(map(in_cells, self.causes), np.array(1e-150))
            before = np.cumulative_sum(hazard[:-1], axis=0, include_initial=True)
            entries = entries * (np.exp(-before) * -np.expm1(-hazard) / hazard)
        return self.window.accumulate(np.moveaxis(entries, 1, -1))

    def _baseline(self, latent: Latent) -> Cumulative:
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
            tables.append(np.log(np.cumulative_sum(masses.sum(axis=-2), axis=-1) + 1e-300))
        logs, log_readings = np.concatenate(tables, axis=-1), np.log(readings)
        rises = logs[..., 1:] - logs[..., :-1]
        grid = Grid.at(window.blueprint, window.history, window.cells(process))
        members = [grid.membership(process, s.level) + 0 * grid.times[0] for s in process.strata]
        strata = _alike(np.argmax(members, axis=0).reshape(len(window.edges), -1)[:, 0])

        def cumulative(clock: np.ndarray) -> np.ndarray:
            clock = clock + 0 * strata
            place = np.interp(np.log(clock + 1e-300), log_readings, np.arange(len(readings)))
            below = np.minimum(place.astype(int), len(readings) - 2)
            picks = (below + strata * len(readings)).ravel()
            values = np.exp(logs[..., picks] + (place - below).ravel() * rises[..., picks])
            values = (values * (clock > 0).ravel()).reshape(len(logs), *clock.shape)
            return np.copy(np.moveaxis(values, 1, 0), order="C")[:, None]

        return cumulative


def _alike(by_subject: np.ndarray) -> np.ndarray:
    """Keep one row to broadcast where all subjects have the same, as a population's do."""
    return by_subject[:1] if np.all(by_subject == by_subject[0]) else by_subject


def _step_through(
    first: np.ndarray, rates: np.ndarray, edges: np.ndarray, cumulative: Cumulative | None
) -> np.ndarray:
    """Give the expected entries to each level, as (levels, cells, points, draws, subjects).

    `first` is each cell's cumulative rate before any new event. On the calendar clock `rates` are
    those after 1, 2, ... new events; on the gap clock they still lack the `cumulative` baseline.
    An event is taken to fall evenly within its cell, which is exact for a Poisson process.
    """
    levels, middles, entries = len(rates), (edges[1:] + edges[:-1]) / 2, []
    unreached = np.exp(-np.cumulative_sum(first[:-1], axis=0, include_initial=True))
    arrivals, back_weights = unreached * -np.expm1(-first), _BACK_WEIGHTS[:, None, None, None]
    # The chances of having had the last event in an `older` cell, and in the `latest` one.
    older = np.zeros((levels, 0, *first.shape[1:]))
    latest = elapsed = within = staying = backs = np.zeros(())
    for cell, width in enumerate(np.diff(edges, axis=0)):
        rate, leaving = rates[:, cell, None], np.zeros(levels)
        if cumulative:
            reached = cumulative(edges[cell + 1] - middles[: cell + 1])
            if cell:
                # Just after an event the clock is too steep for the cell's middle to stand for it.
                onwards = staying * np.exp(-rate * (cumulative(backs + width) - within))
                left = latest * (onwards.sum(axis=1) / (staying.sum(axis=1) + 1e-300))
                lost = older * np.expm1(rate * (elapsed[:-1] - reached[:-2]))
                leaving = np.maximum(latest - left - lost.sum(axis=1), 0)
                older = np.concatenate([older + lost, left[:, None]], axis=1)
            backs, elapsed = _BACK[:, None] * width, reached
            within = cumulative(backs)
            staying = back_weights * np.exp(rate * -within)
            stays = np.maximum(staying.sum(axis=1), _BACK_WEIGHTS[0] / 10)
        else:
            stays = -np.expm1(-rate[:, 0] - 1e-150) / (rate[:, 0] + 1e-150)
            leaving = latest * rate[:, 0] * stays
        arriving = [arrivals[cell]]
        for level in range(levels - 1):
            arriving.append(leaving[level] + arriving[-1] * (1 - stays[level]))
        arriving[-1] = (arriving[-1] + leaving[-1]) / stays[-1]
        entries.append(np.stack(arriving))
        latest = entries[-1] * stays + (0 if cumulative else latest - leaving)
    return np.moveaxis(np.stack(entries), 0, 1)
