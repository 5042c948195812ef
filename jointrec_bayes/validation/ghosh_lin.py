"""A cohort's nonparametric mean count and its robust standard error, in n log n time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort, Rows
from jointrec_bayes.data.ties import tie_times
from jointrec_bayes.errors import DataWarning, warn
from jointrec_bayes.validation.outcomes import opens_span


@dataclass(frozen=True)
class MeanCount:
    """The estimate, its standard error and the number at risk, at each time asked for."""

    count: np.ndarray
    error: np.ndarray
    at_risk: np.ndarray


@dataclass(frozen=True)
class _Counting:
    """A process on a grid of times. A span is at risk at the positions (opens, closes]."""

    subject: np.ndarray
    opens: np.ndarray
    closes: np.ndarray
    has_event: np.ndarray
    at_risk: np.ndarray
    events: np.ndarray


def ghosh_lin(cohort: Cohort, process: str, died: np.ndarray, times: np.ndarray) -> MeanCount:
    """Estimate one process's mean count. `died` marks those whose exit is a terminal event.

    With no deaths this is Nelson-Aalen. Past the last exit it is NaN, unless nobody survived.
    """
    cohort, times = tie_times(cohort, times)
    rows = cohort.rows.take(cohort.rows.at_risk[process])
    flags = {process: died}
    lives = Rows(np.arange(len(cohort)), cohort.entry, cohort.exit, flags, {}, {})
    grid = np.unique(np.r_[-np.inf, rows.stop[rows.events[process]], cohort.exit[died], times])
    recurrent, terminal = _on_grid(rows, process, grid), _on_grid(lives, process, grid)

    hazard = _share(terminal.events, terminal.at_risk)
    survival = np.cumprod(1 - hazard)
    jump = _share(np.r_[1, survival[:-1]], recurrent.at_risk)
    count = np.cumsum(jump * recurrent.events)
    known = cohort.exit.max() if survival[-1] > 0 else np.inf
    if survival[-1] == 0 and (end := grid[np.argmax(survival == 0)]) < cohort.exit.max():
        known = end
        warn(
            f"Everyone at risk at time {end:.4g} had a terminal event, before others entered, so "
            "the mean count after it is unknown (NaN). Start follow-up when more are at risk.",
            DataWarning,
        )
    error = np.sqrt(np.maximum(_variance(recurrent, terminal, count, jump), 0))

    asked, unknown = np.searchsorted(grid, times), times > known
    # Nobody is at risk at the very first instant, where a table should show those who start.
    first = cohort.entry.min()
    starters = len(np.unique(rows.subject[rows.start == first]))
    return MeanCount(
        np.where(unknown, np.nan, count[asked]),
        np.where(unknown, np.nan, error[asked]),
        np.where(times == first, starters, recurrent.at_risk[asked]),
    )


def step_times(cohort: Cohort, process: str) -> np.ndarray:
    """Give the times that draw the whole curve: first entry, each event and last exit."""
    cohort = tie_times(cohort, np.empty(0))[0]
    steps = cohort.rows.stop[cohort.rows.events[process]]
    return np.unique(np.r_[cohort.entry.min(), steps, cohort.exit.max()])


def _on_grid(rows: Rows, process: str, grid: np.ndarray) -> _Counting:
    has_event, size = rows.events[process], len(grid)
    opens, closes = (np.searchsorted(grid, t, "right") - 1 for t in (rows.start, rows.stop))
    # An event at the instant of entry would have an empty risk set, so all who enter then join it.
    since = np.maximum.accumulate(np.where(opens_span(rows), np.arange(len(rows)), 0))
    instants = rows.stop[has_event & (rows.stop == rows.start[since])]
    opens -= (since == np.arange(len(rows))) & np.isin(rows.start, instants)
    at_risk = np.cumsum(
        np.bincount(opens + 1, minlength=size + 1) - np.bincount(closes + 1, minlength=size + 1)
    )
    events = np.bincount(closes[has_event], minlength=size)
    return _Counting(rows.subject, opens, closes, has_event, at_risk[:-1], events)


def _variance(
    recurrent: _Counting, terminal: _Counting, count: np.ndarray, jump: np.ndarray
) -> np.ndarray:
    r"""Sum the squares of the subjects' influence functions at every time.

    .. math:: \psi_i(t) = \int_0^t \frac{S(u-)}{Y(u)} dM_i(u)
              - \int_0^t \frac{\mu(t) - \mu(u)}{Y^D(u) - \Delta D(u)} dM^D_i(u)

    Each is a combination of four curves common to everyone, whose coefficients change only at that
    subject's own times. So a running 4 x 4 sum of their products replaces a subjects x times array.
    """
    per_death = _share(np.ones(len(count)), terminal.at_risk - terminal.events)
    step = per_death * _share(terminal.events, terminal.at_risk)
    hazard, moment = np.cumsum(step), np.cumsum(step * count)
    expected = np.cumsum(jump * _share(recurrent.events, recurrent.at_risk))
    zero, one = np.zeros_like(count), np.ones_like(count)
    curves = np.stack([one, count, expected, moment - count * hazard], axis=1)

    subjects, positions, changes = [], [], []
    for process, on_opening, on_event in (
        (recurrent, [expected, zero, -one, zero], [jump, zero, zero, zero]),
        (terminal, [moment, -hazard, zero, -one], [count * per_death, -per_death, zero, zero]),
    ):
        opening, event = np.transpose(on_opening), np.transpose(on_event)
        closing = process.has_event[:, None] * event[process.closes] - opening[process.closes]
        subjects += [process.subject, process.subject]
        positions += [process.opens, process.closes]
        changes += [opening[process.opens], closing]
    subject, position = np.concatenate(subjects), np.concatenate(positions)
    order = np.lexsort((position, subject))
    change = np.concatenate(changes)[order]
    after = pd.DataFrame(change).groupby(subject[order]).cumsum().to_numpy()
    before, position = after - change, position[order]

    variance = np.zeros_like(count)
    for j, k in np.ndindex(4, 4):
        gain = after[:, j] * after[:, k] - before[:, j] * before[:, k]
        variance += np.bincount(position, gain, len(count)).cumsum() * curves[:, j] * curves[:, k]
    return variance


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(len(whole)), where=whole > 0)
