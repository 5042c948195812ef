"""Means and quantiles of values (subjects, times, points) with weights (subjects, points).

Each subject's weights sum to 1. A point of no weight is ignored, even if its value overflowed.
"""

import numpy as np

from jointrec_bayes.posterior.batching import IN_CACHE, blocks
from jointrec_bayes.posterior.estimates import COLUMNS, tails

_BINS = 256


@np.errstate(invalid="ignore")
def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average, to (subjects, times)."""
    means = np.matvec(values, weights)
    if np.isnan(means).any():
        means = np.matvec(np.where(weights[:, None] > 0, values, 0), weights)
    return means


def summarise_weighted(values: np.ndarray, weights: np.ndarray, prob: float) -> np.ndarray:
    """Reduce the points to a last axis of `COLUMNS`."""
    if not values.strides[-1]:
        return np.repeat(values[..., :1], len(COLUMNS), axis=-1)
    summaries, shares = np.empty((*values.shape[:2], len(COLUMNS))), np.array(tails(prob))
    summaries[..., 0] = weighted_mean(values, weights)
    for some in blocks(len(values), values[0].size, 4 * IN_CACHE):
        rows = values[some].reshape(-1, values.shape[-1])
        found = _quantiles(rows, weights[some].repeat(values.shape[1], axis=0), shares)
        summaries[some, :, 1:] = found.reshape(-1, values.shape[1], len(shares))
    return np.where(np.isnan(summaries[..., :1]), np.nan, summaries)


@np.errstate(all="ignore")
def _quantiles(values: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Interpolate between each row's points, which stand at the middle of their weight.

    Sorting would be most of a prediction's cost. So points are binned, and only the bins that hold
    a quantile, and the nearest on either side, are sorted.
    """
    row, sample = np.arange(len(values))[:, None], np.nan_to_num(values[:, ::67])
    low, high = sample.min(axis=1, keepdims=True), sample.max(axis=1, keepdims=True)
    scaled = values - low
    scaled *= _BINS / (high - low + 1e-300)
    bins = np.fmax(np.fmin(scaled, _BINS - 1, out=scaled), 0, out=scaled).astype(int)
    bins += row * _BINS
    mass = np.nan_to_num(np.bincount(bins.ravel(), weights.ravel(), len(values) * _BINS))
    reached = np.cumulative_sum(mass, include_initial=True)
    targets = reached[row * _BINS] + shares
    holder = np.clip(reached.searchsorted(targets), 1, len(mass))
    nearest = [
        reached.searchsorted(reached[holder - 1]),
        holder,
        reached.searchsorted(reached[holder], "right"),
    ]
    is_near = np.zeros(len(mass), bool)
    is_near[np.clip(nearest, 1, len(mass)) - 1] = True

    picks = np.flatnonzero(is_near.take(bins) & (weights > 0))
    if not len(picks):
        return np.full(targets.shape, np.nan)
    picks = picks[np.lexsort((values.take(picks), bins.take(picks)))]
    bins, weights = bins.take(picks), weights.take(picks)
    middles = (mass * ~is_near).cumsum()[bins] + weights.cumsum() - weights / 2
    first, last = bins.searchsorted(row * _BINS), bins.searchsorted((row + 1) * _BINS) - 1
    within = np.clip(targets, middles.take(first, mode="clip"), middles[last])
    return np.interp(within, middles, values.take(picks))
