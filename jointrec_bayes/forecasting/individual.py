"""Each subject's forecast from a landmark."""

from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.errors import DataError, FormulaError, counted, listed, require_count
from jointrec_bayes.forecasting.course import Course
from jointrec_bayes.forecasting.recursion import Recursion
from jointrec_bayes.forecasting.window import Window
from jointrec_bayes.posterior.averaging import Evaluator, report, weighted_draws
from jointrec_bayes.posterior.estimates import Estimates, read_times, refuse_too_large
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

    def prepare(subjects: np.ndarray, history: Cohort) -> Evaluator:
        return Course(_window(posterior, history, ends[subjects]))

    batches = weighted_draws(posterior, who, prepare, ends.shape[1], "forecast")
    return report(batches, who, ends[0] if np.all(ends == ends[0]) else ends, prob, draws)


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

    def prepare(subjects: np.ndarray, history: Cohort) -> Evaluator:
        recursion = Recursion(_window(posterior, history, ends[subjects]), process)
        return lambda latent: {
            (None, str(k)): chances
            for k, chances in enumerate(recursion.at_least(latent, most + 1))
        }

    at_least = np.ones((*ends.shape, most + 2))
    task, width = "count distribution", most + 1
    for batch in weighted_draws(posterior, who, prepare, ends.shape[1], task, width):
        for k, chances in enumerate(batch.values.values(), start=1):
            at_least[batch.subjects, :, k] = np.einsum("stp,sp->st", chances, batch.weights)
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


def _window(posterior: Posterior, history: Cohort, ends: np.ndarray) -> Window:
    ends = np.maximum(ends, history.exit[:, None])
    return Window.until(posterior.blueprint, history, ends, posterior.typical)
