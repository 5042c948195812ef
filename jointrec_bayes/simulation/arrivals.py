"""Draw event times from the one intensity, for all subjects at once, by thinning.

Each segment is cut into cells, and the intensity at their edges gives a bound. Points are proposed
at the bound's rate and kept with probability intensity / bound, which is exact while the bound
holds. It is tried inside every cell of a few segments, and at every proposed point. If it is ever
seen to fail, the draw is repeated with finer cells.
"""

from dataclasses import dataclass, replace

import numpy as np

from jointrec_bayes.data.cohort import Cohort, expand
from jointrec_bayes.design.blueprint import Blueprint, ProcessDesign
from jointrec_bayes.design.predictor import Grid
from jointrec_bayes.design.segments import Segments
from jointrec_bayes.errors import DataError, listed
from jointrec_bayes.likelihood.intensity import Linear
from jointrec_bayes.posterior.batching import blocks
from jointrec_bayes.posterior.latent import Latent

MAX_EVENTS, MAX_EVENTS_IN_TURN = 20_000_000, 20_000
_MARGIN = 1.15
_PROBED_SEGMENTS, _PROBES_IN_A_CELL = 32, 16


class _BoundFailedError(Exception):
    """The intensity rose above its bound inside a cell."""


@dataclass(frozen=True)
class Arrivals:
    """One process at one parameter draw, with one value of b and u for each subject."""

    blueprint: Blueprint
    cohort: Cohort
    process: ProcessDesign
    latent: Latent
    rng: np.random.Generator
    cells: int = 8

    def draw(self, spans: Segments, first_only: bool) -> tuple[np.ndarray, np.ndarray]:
        """Give the subject and time of each event on `spans`, or of each subject's first."""
        knots = [
            len(getattr(b, "knots", []))
            for held in self.blueprint.learnt.bases.values()
            for b in held.values()
        ]
        arrivals = replace(self, cells=self.cells + max([len(self.process.baseline.knots), *knots]))
        for _ in range(6):
            try:
                arrivals._probe(spans)
                return arrivals._in_rounds(spans, first_only)
            except _BoundFailedError:
                arrivals = replace(arrivals, cells=3 * arrivals.cells)
        raise DataError(f"The rate of {self.process.part.name} changes too abruptly to simulate.")

    def _probe(self, spans: Segments) -> None:
        """Look for a peak between the edges, where a low bound would propose no point at all."""
        if not len(spans):
            return
        some = spans.take(slice(None, None, 1 + len(spans) // _PROBED_SEGMENTS))
        some = some.cut_clock(self.process.baseline.jumps)
        shares = np.linspace(0, 1, self.cells * _PROBES_IN_A_CELL + 1).clip(1e-9, 1 - 1e-9)
        heights = self._rate(some, shares[:, None])[1]
        edges = heights[::_PROBES_IN_A_CELL]
        peaks = heights[:-1].reshape(self.cells, _PROBES_IN_A_CELL, -1).max(axis=1)
        if np.any(peaks > _MARGIN * np.maximum(edges[:-1], edges[1:])):
            raise _BoundFailedError

    def _in_rounds(self, spans: Segments, first_only: bool) -> tuple[np.ndarray, np.ndarray]:
        """Take events one at a time while each changes the intensity, and then all at once."""
        part, size = self.process.part, len(self.cohort)
        subjects, times = [np.empty(0, int)], [np.empty(0)]
        for _ in range(MAX_EVENTS_IN_TURN):
            in_turn = (spans.history < part.parsed.history_cap) | part.on_gap_clock | first_only
            if not in_turn.all():
                who, when, kept = self._thin(spans.take(~in_turn), all_at_once=True)
                subjects, times = [*subjects, who[kept]], [*times, when[kept]]
            if not in_turn.any():
                return np.concatenate(subjects), np.concatenate(times)
            spans = spans.take(in_turn)
            who, when, kept = self._thin(spans, all_at_once=False)
            subjects.append(who[kept])
            times.append(when[kept])
            resume, happened = np.full(size, np.inf), np.zeros(size, bool)
            resume[who], happened[who] = np.where(kept & first_only, np.inf, when), kept
            resume, happened = resume[spans.subject], happened[spans.subject]
            origin = np.where(happened & part.on_gap_clock, resume, spans.origin)
            start = np.maximum(spans.start, resume)
            spans = replace(spans, start=start, origin=origin, history=spans.history + happened)
            spans = spans.take(spans.start < spans.stop)
        raise self._explosion(spans.subject)

    def _thin(
        self, spans: Segments, all_at_once: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Propose every point, or each subject's next, and mark those to keep."""
        spans = spans.cut_clock(self.process.baseline.jumps)
        edges = np.clip(np.linspace(0, 1, self.cells + 1), 1e-9, 1 - 1e-9)[:, None]
        pieces = [
            self._rate(spans.take(some), edges)[1]
            for some in blocks(len(spans), len(edges), 100_000)
        ]
        heights = np.concatenate(pieces, axis=1)
        bound = (_MARGIN * np.maximum(heights[:-1], heights[1:])).T.ravel()
        if all_at_once:
            if not bound.sum() / self.cells < MAX_EVENTS:
                raise self._explosion(spans.subject[[np.argmax(bound) // self.cells]])
            cell, _ = expand(self.rng.poisson(bound / self.cells))
            within = self.rng.uniform(size=len(cell))
        else:
            waits = self.rng.exponential(size=len(bound)) * self.cells / bound
            cell = np.flatnonzero(waits < 1)
            cell = cell[np.diff(spans.subject[cell // self.cells], prepend=-1) != 0]
            within = waits[cell]
        proposed = spans.take(cell // self.cells)
        times, rates = self._rate(proposed, ((cell % self.cells + within) / self.cells)[None])
        if np.any(rates[0] > bound[cell]):
            raise _BoundFailedError
        when = np.clip(times[0], np.nextafter(proposed.start, np.inf), proposed.stop)
        return proposed.subject, when, self.rng.uniform(size=len(cell)) * bound[cell] < rates[0]

    def _rate(self, spans: Segments, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the times at shares of each segment, and the expected events per unit share."""
        latent, process = self.latent, self.process
        times, stretch = spans.along(shares, process.grading(latent.theta))
        grid = Grid(self.blueprint, self.cohort, spans, times)
        linear = Linear.of(grid.predictor(grid.log_intensity(process)), latent.theta, times)
        frailty = latent.frailty_of(self.blueprint.processes.index(process)) + np.zeros(
            len(self.cohort)
        )
        log_rate = linear.at(latent.effects) + frailty[spans.subject]
        return times, np.maximum(np.exp(np.minimum(log_rate, 500)) * stretch, 1e-300)

    def _explosion(self, subject: np.ndarray) -> DataError:
        return DataError(
            f"At these parameters {self.process.part.name} has more events than can be simulated "
            f"({MAX_EVENTS:,} in all, or {MAX_EVENTS_IN_TURN:,} of one subject in turn), most for "
            f"id {listed(self.cohort.ids[np.unique(subject)])}. Check log_rate and each link's ref"
            ", or for a draw from the prior, tighten the priors of the links and the marker."
        )
