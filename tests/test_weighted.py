"""Weighted quantiles from bins are those of a full sort."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jointrec_bayes.posterior.weighted import summarise_weighted

SHAPES = [
    lambda x: x,
    lambda x: np.exp(9 * x),
    lambda x: 1e5 + 1e-4 * x,
    lambda x: -1 / x,
    np.zeros_like,
]


@settings(max_examples=200)
@given(
    st.sampled_from([1, 2, 5, 70, 4096]),
    st.sampled_from(SHAPES),
    st.sampled_from([0.5, 0.95, 0.9999]),
    st.integers(0),
)
def test_summaries_equal_those_of_sorted_points(points, shape, prob, seed):
    rng = np.random.default_rng(seed)
    values, weights = shape(rng.normal(size=(3, 2, points))), rng.lognormal(0, 2, (3, points))
    weights[:, 1:] *= rng.random((3, points - 1)) < 0.9
    weights /= weights.sum(axis=1, keepdims=True)
    values = np.where(weights[:, None] > 0, values, rng.choice([np.nan, np.inf, 0]))
    found = summarise_weighted(values, weights, prob)
    for subject, time in np.ndindex(3, 2):
        kept = weights[subject] > 0
        x, w = values[subject, time, kept], weights[subject, kept]
        x, w = x[x.argsort()], w[x.argsort()]
        quantiles = np.interp([0.5, (1 - prob) / 2, (1 + prob) / 2], w.cumsum() - w / 2, x)
        np.testing.assert_allclose(found[subject, time], [x @ w, *quantiles], rtol=1e-7)
