"""Each subject's forecast from a landmark."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.errors import DataError, FormulaError, counted, listed, require_count
from jointrec_bayes.forecasting.course import Course
from jointrec_bayes.forecasting.recursion import Recursion
from jointrec_bayes.forecasting.stepping import (
    FINE_TOLERANCE,
    TOLERANCE,
    Stepper,
    counts_with_memory,
    halving,
    needed_pieces,
)
from jointrec_bayes.forecasting.window import Window
from jointrec_bayes.posterior.averaging import Evaluator, Request, Weighted, report
from jointrec_bayes.posterior.estimates import Estimates, Label, read_times, refuse_too_large
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.posterior.subjects import Subjects

MAX_TIMES = 500


def forecast_times(history: Cohort, times: Any, horizon: Any) -> np.ndarray:
    """Give the times (subjects, times) at which windows end, from `times` or from `horizon`."""
    if (times is None) == (horizon is None):
        raise FormulaError(
            "Give either times, on the study's clock, or horizon, from the landmark."
        )
    landmark = history.exit[:, None]
    given = read_times(horizon, "horizon") if times is None else read_times(times)
    if len(given) > MAX_TIMES:
        raise DataError(f"A forecast takes at most {MAX_TIMES} times.")
    refuse_too_large(3 * len(history) * len(given), 0)
    ends = given + (landmark if times is None else 0 * landmark)
    if (early := np.any(ends < landmark * (1 - 1e-12), axis=1)).any():
        raise DataError(
            f"A forecast cannot end before its landmark, as it would for "
            f"{counted(int(early.sum()), 'subject')} (id {listed(history.ids[early])}). Give later "
            "times, a horizon of 0 or more, or an earlier landmark=."
        )
    return ends


def forecast(
    posterior: Posterior, who: Subjects, ends: np.ndarray, prob: float, draws: bool
) -> Estimates:
    """Summarise each subject's expected count, chance of any event, and survival."""
    posterior.warn_past_data(ends)

    request = _request(posterior, who, ends, Course, np.ones(len(ends), int), 0, "forecast")
    if memories := [p for p in posterior.blueprint.spec.recurrent if p.has_memory]:
        levels = max(1, *(part.parsed.history_cap for part in memories))
        pieces = _pieces(posterior, who, ends, counts_with_memory, levels, TOLERANCE)
        request = _request(posterior, who, ends, Course, pieces, levels, "forecast")
    estimates = report(request, ends[0] if np.all(ends == ends[0]) else ends, prob, draws)
    if not draws:
        estimates.attrs["landmark"] = _landmarks(who.cohort)
    return estimates


def count_distribution(
    posterior: Posterior, who: Subjects, ends: np.ndarray, most: int, part: str | None
) -> pd.DataFrame:
    """Give the predictive chance of exactly, and of at least, each number of events."""
    process = posterior.processes(part)[0]
    if process.part in posterior.blueprint.spec.visit_process:
        raise FormulaError(f"Visits are not forecast. Their rate is in intensity(part={part!r}).")
    if process.part not in posterior.blueprint.spec.recurrent:
        raise FormulaError(
            f"{process.part.name} happens at most once. Its chance is in forecast()."
        )
    require_count("most", most, least=0, most=100)
    refuse_too_large(ends.size * (most + 1), 0)
    posterior.warn_past_data(ends)

    def chances(window: Window, pieces: int) -> Evaluator:
        recursion = Recursion(window, process, pieces)
        return lambda latent: {
            (process.part.name, str(k)): each
            for k, each in enumerate(recursion.at_least(latent, most + 1))
        }

    tolerance = TOLERANCE if process.part.on_gap_clock else FINE_TOLERANCE
    pieces = _pieces(posterior, who, ends, chances, most + 2, tolerance)
    request = _request(posterior, who, ends, chances, pieces, most + 2, "count distribution")
    means = replace(request, quantities=most + 1).reduced(Weighted.means)
    at_least = np.stack([np.ones(ends.shape), *means.values()], axis=-1)
    table = pd.DataFrame(
        {
            "id": who.cohort.ids.repeat(ends.shape[1] * (most + 1)),
            "time": ends.repeat(most + 1),
            "count": np.tile(np.arange(most + 1), ends.size),
            "probability": np.maximum(-np.diff(at_least), 0).ravel(),
            "at_least": at_least[..., :-1].ravel(),
        }
    )
    table.attrs["left_out"] = who.left_out
    return table


class _Landmarks(dict[Any, float]):
    """Each id's landmark. pandas would copy a plain dict, entry by entry, at every operation."""

    def __deepcopy__(self, _: object) -> "_Landmarks":
        return self


def _landmarks(history: Cohort) -> float | dict[Any, float]:
    """Give the landmark that all share, or each id's, by which `score` knows the window."""
    if np.all(history.exit == history.exit[0]):
        return float(history.exit[0])
    return _Landmarks(zip(history.ids, history.exit.tolist(), strict=True))


def _request(
    posterior: Posterior,
    who: Subjects,
    ends: np.ndarray,
    over: Stepper,
    pieces: np.ndarray,
    levels: int,
    task: str,
) -> Request:
    """Ask for a window's quantities. A recursion keeps `levels` numbers for each of its steps."""

    def prepare(subjects: np.ndarray, history: Cohort) -> Evaluator:
        return over(_window(posterior, history, ends[subjects]), pieces[subjects[0]])

    width = levels and levels * pieces * _window(posterior, who.cohort, ends).edges.shape[1]
    return Request(posterior, who, prepare, ends.shape[1], task, kinds=pieces, width=width)


def _pieces(
    posterior: Posterior,
    who: Subjects,
    ends: np.ndarray,
    over: Stepper,
    levels: int,
    tolerance: float,
) -> np.ndarray:
    """Choose each subject's steps, on a few draws and points."""

    def trial(pieces: int, some: np.ndarray) -> dict[Label, np.ndarray]:
        tried = (who.select(some), ends[some], halving(over), np.full(len(some), pieces))
        request = _request(posterior, *tried, 2 * levels, "choosing steps")
        return replace(request, is_rough=True).reduced(Weighted.means)

    return needed_pieces(_window(posterior, who.cohort, ends), trial, tolerance)


def _window(posterior: Posterior, history: Cohort, ends: np.ndarray) -> Window:
    ends = np.maximum(ends, history.exit[:, None])
    return Window.until(posterior.blueprint, history, ends, posterior.typical)
