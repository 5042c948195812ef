"""Estimates with influence functions, and their intervals."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import expit, logit, ndtri

from jointrec_bayes.posterior.estimates import tails

type Scale = Literal["plain", "log", "logit"]


@dataclass(frozen=True)
class Statistic:
    """A value, and its derivative with respect to each subject's case weight."""

    value: float
    influence: np.ndarray
    scale: Scale = "plain"

    def __sub__(self, other: "Statistic") -> "Statistic":
        return Statistic(self.value - other.value, self.influence - other.influence)

    @np.errstate(all="ignore")
    def __truediv__(self, other: "Statistic") -> "Statistic":
        value = np.divide(self.value, other.value)
        return Statistic(value, (self.influence - value * other.influence) / other.value)

    def summary(self, prob: float) -> np.ndarray:
        """Give the estimate and its interval."""
        return wald(self.value, np.linalg.norm(self.influence), self.scale, prob)


@np.errstate(all="ignore")
def wald(value: Any, error: Any, scale: Scale, prob: float) -> np.ndarray:
    """Give a last axis of mean, median, lower and upper, by the delta method on a scale.

    At the edge of a log or logit scale there is no such interval, and its ends are NaN.
    """
    value = np.asarray(value)[..., None]
    reach = np.asarray(error)[..., None] * ndtri(tails(prob)[1:])
    if scale == "log":
        ends = value * np.exp(reach / value)
    elif scale == "logit":
        ends = expit(logit(value) + reach / (value * (1 - value)))
    else:
        ends = value + reach
    return np.concatenate([value, value, ends], axis=-1)
