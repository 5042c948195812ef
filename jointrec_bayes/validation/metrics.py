"""Weighted measures of accuracy, each with its influence function."""

from collections.abc import Iterator

import numpy as np

from jointrec_bayes.validation.intervals import Scale, Statistic
from jointrec_bayes.validation.observed import Observed

_GROUPS = 5


def accuracy(outcome: Observed, predicted: np.ndarray, is_binary: bool) -> dict[str, Statistic]:
    """Give every score of one outcome's predictions."""
    loss, everyone = (outcome.values - predicted) ** 2, np.ones(len(predicted))
    scores = (
        {"brier": ratio(outcome, loss, everyone, "logit"), "auc": auc(outcome, predicted)}
        if is_binary
        else {"squared_error": ratio(outcome, loss, everyone, "log")}
    )
    return scores | {"observed_over_expected": ratio(outcome, outcome.values, predicted, "log")}


def calibration(
    outcome: Observed, predicted: np.ndarray
) -> Iterator[tuple[dict[str, float], Statistic]]:
    """Describe each fifth of risk, with its observed over expected. Ties stay together."""
    fifths = np.searchsorted(np.sort(predicted), predicted) * _GROUPS // len(predicted)
    for fifth in np.unique(fifths):
        inside = fifths == fifth
        observed, expected = outcome.values * inside, predicted * inside
        facts = {
            "fifth": fifth + 1,
            "subjects": inside.sum(),
            "observed": ratio(outcome, observed, inside, "log").value,
            "expected": ratio(outcome, expected, inside, "log").value,
        }
        yield facts, ratio(outcome, observed, expected, "log")


@np.errstate(all="ignore")
def ratio(outcome: Observed, above: np.ndarray, below: np.ndarray, scale: Scale) -> Statistic:
    """Divide one weighted sum by another."""
    total = outcome.weights @ below
    value = outcome.weights @ above / total
    return Statistic(value, outcome.influence((above - value * below) / total), scale)


@np.errstate(all="ignore")
def auc(outcome: Observed, predicted: np.ndarray) -> Statistic:
    """Give the chance that a case is ranked above a control, with ties as a half."""
    rank, is_case = np.unique(predicted, return_inverse=True)[1], outcome.values > 0
    cases, controls = (np.bincount(rank, outcome.weights * each) for each in (is_case, ~is_case))
    below = (controls.cumsum() - controls / 2) / controls.sum()
    above = 1 - (cases.cumsum() - cases / 2) / cases.sum()
    value = cases @ below / cases.sum()
    as_case, as_control = (below - value) / cases.sum(), (above - value) / controls.sum()
    gradient = np.where(is_case, as_case[rank], as_control[rank])
    return Statistic(value, outcome.influence(gradient), "logit")
