"""Weighted measures of accuracy, each with its influence function."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jointrec_bayes.validation.censoring import Binary, Count
from jointrec_bayes.validation.intervals import Statistic

_GROUPS = 5


def accuracy(outcome: Binary | Count, predicted: np.ndarray) -> dict[str, Statistic]:
    """Give every score of one outcome's predictions."""
    everyone = np.ones(len(predicted))
    if isinstance(outcome, Count):
        error = outcome.squared_error(predicted)
        # Events lower the error of a high forecast, so a few heavy weights can take it below 0.
        scores = {"squared_error": replace(error, scale="log") if error.value >= 0 else error}
    else:
        brier = outcome.expected((outcome.happened - predicted) ** 2) / outcome.expected(everyone)
        scores = {"brier": replace(brier, scale="logit"), "auc": auc(outcome, predicted)}
    ratio = outcome.observed(everyone) / outcome.expected(predicted)
    return scores | {"observed_over_expected": replace(ratio, scale="log")}


def calibration(
    outcome: Binary | Count, predicted: np.ndarray
) -> Iterator[tuple[dict[str, float], Statistic]]:
    """Describe each fifth of risk, with its observed over expected. Ties stay together."""
    fifths = np.searchsorted(np.sort(predicted), predicted) * _GROUPS // len(predicted)
    for fifth in np.unique(fifths):
        inside = fifths == fifth
        observed, expected = outcome.observed(inside), outcome.expected(predicted * inside)
        weight = outcome.expected(1.0 * inside)
        facts = {
            "fifth": fifth + 1,
            "subjects": inside.sum(),
            "observed": (observed / weight).value,
            "expected": (expected / weight).value,
        }
        yield facts, replace(observed / expected, scale="log")


@np.errstate(all="ignore")
def auc(outcome: Binary, predicted: np.ndarray) -> Statistic:
    """Give the chance that a case is ranked above a control, with ties as a half."""
    rank, is_case = np.unique(predicted, return_inverse=True)[1], outcome.happened
    cases, controls = (np.bincount(rank, outcome.weights * each) for each in (is_case, ~is_case))
    below = (controls.cumsum() - controls / 2) / controls.sum()
    above = 1 - (cases.cumsum() - cases / 2) / cases.sum()
    value = cases @ below / cases.sum()
    as_case, as_control = (below - value) / cases.sum(), (above - value) / controls.sum()
    gradient = np.where(is_case, as_case[rank], as_control[rank])
    return Statistic(value, outcome.expected(gradient).influence, "logit")
