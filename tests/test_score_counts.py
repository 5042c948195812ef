"""Scores of censored counts, against hand sums, a slow direct version and known truths."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jointrec_bayes as jr
from jointrec_bayes.validation import metrics
from jointrec_bayes.validation.censoring import Censoring, Count

FORMULA = "Surv(start, stop, event) ~ 1"


def table(histories):
    """Write each subject's event times, exit and death as start-stop rows."""
    rows = []
    for id, (times, end, dies) in enumerate(histories):
        rows += [(id, a, b, 1, 0) for a, b in zip([0, *times], times, strict=False)]
        rows.append((id, max(times, default=0), end, 0, dies))
    return pd.DataFrame(rows, columns=["id", "start", "stop", "event", "dead"])


def score(events, counts, horizon, terminal="dead"):
    guess = pd.DataFrame({"id": events["id"].unique(), "count": counts})
    names = {"formula": FORMULA, "terminal": terminal}
    return jr.score(guess, None, events, landmark=0, horizon=horizon, **names)


def test_by_hand():
    # One of the three left is censored at 2, so later events weigh 3/2. The mean curve rises by
    # 2/4 up to then and by 3/4 afterwards, which gives the four subjects these weights.
    events = table([([], 1, 1), ([1.5], 2, 0), ([2, 3], 4, 0), ([4], 5, 0)])
    weights = np.array([1, 0.4, 0.4 + 0.6 * 1.5, 0.4 + 0.6 * 1.5])
    observed, guess = np.array([0, 1, 2.5, 1.5]), np.array([0.5, 0.5, 2, 2])
    result = score(events, guess, 4)
    found = result.scores.set_index("quantity")["mean"]
    assert found["observed_over_expected"] == pytest.approx(observed.sum() / (weights @ guess))
    rises = (1 - 1) + (1 - 4) + (3 - 4) * 1.5 + (1 - 4) * 1.5
    assert found["squared_error"] == pytest.approx((guess @ guess + rises) / 4)
    fifths = result.calibration[["subjects", "observed", "expected", "mean"]]
    np.testing.assert_allclose(fifths, [[2, 1 / 1.4, 0.5, 1 / 0.7], [2, 4 / 2.6, 2, 2 / 2.6]])


def test_without_censoring_the_scores_are_plain_means():
    events, guess = table([([1, 2, 2], 3, 0), ([], 1, 1), ([1], 3, 0)]), np.array([2, 0.5, 0])
    assert score(events, guess, 3).scores["mean"].tolist() == pytest.approx([2.25 / 3, 4 / 2.5])


def test_a_window_without_events_is_scored():
    result = score(table([([], 1, 0), ([], 3, 0)]), 0.5, 2)
    assert result.scores["mean"].tolist() == pytest.approx([0.25, 0])
    assert result.calibration["expected"].item() == pytest.approx(0.5)


def test_a_negative_squared_error_has_an_interval():
    events = table([([], 1, 0), ([], 1, 0), ([2], 3, 0), ([], 3, 0)])
    error = score(events, [0, 0, 1.5, 0], 3).scores.iloc[0]
    assert error["mean"] == pytest.approx((2.25 + (1 - 3) * 2) / 4)
    assert error["upper"] - error["mean"] == pytest.approx(error["mean"] - error["lower"])


def test_influences_match_a_numerical_jackknife_with_ties_and_deaths():
    rng, grid = np.random.default_rng(0), np.arange(1, 13)
    end, p = 2 * rng.integers(1, 7, 40), rng.integers(1, 20, 40) / 5
    censored = (rng.random(40) < 0.5) & (end < 12)
    happens = (rng.random((40, 12)) < 0.3) & (grid <= end[:, None])

    def direct(case):
        lost = np.array([case[censored & (end == t)].sum() for t in grid[:-1]])
        beyond = np.array([case[end > t].sum() for t in grid[:-1]])
        inverse = 1 / np.r_[1, np.cumprod(beyond / (beyond + lost))]
        w = inverse[np.minimum(grid, end[:, None]) - 1] * (
            ~censored[:, None] | (grid <= end[:, None])
        )
        jumps, rises = case @ (w * happens), 2 * happens.cumsum(axis=1) - 1 - 2 * p[:, None]
        observed, expected = (w * happens).sum(axis=1), p * (w @ jumps) / jumps.sum()
        error = case @ (p**2 + (w * happens * rises).sum(axis=1)) / case.sum()
        low = case * (p <= np.sort(p)[7])
        return np.array(
            [error, case @ observed / (case @ expected), low @ observed / (low @ expected)]
        )

    subject, step = np.nonzero(happens)
    outcome = Count(subject, grid[step], Censoring(end, censored))
    found = [*metrics.accuracy(outcome, p).values(), next(metrics.calibration(outcome, p))[1]]
    slopes = [(direct(1 + 1e-6 * each) - direct(1 - 1e-6 * each)) / 2e-6 for each in np.eye(40)]
    np.testing.assert_allclose([each.value for each in found], direct(np.ones(40)))
    np.testing.assert_allclose([each.influence for each in found], np.transpose(slopes), atol=1e-7)


@pytest.mark.parametrize("death_rate", [1e-9, 0.7])
def test_intervals_cover_the_truth_under_censoring(death_rate):
    rng, covered, runs = np.random.default_rng(0), [], 1000
    rates = np.array([0.5, 2.5])
    # The first two moments of the time alive in a window of 1.
    grid = np.linspace(0, 1, 2001)
    alive, square = (np.trapezoid(f * np.exp(-death_rate * grid), grid) for f in (1, 2 * grid))
    truth = [np.mean(rates * alive + rates**2 * (square - alive**2)), 1, 1]
    for _ in range(runs):
        rate = rng.choice(rates, 1000)
        death, lost = rng.exponential(1 / death_rate, 1000), rng.exponential(1.5, 1000)
        end = np.minimum(np.minimum(death, lost), 1)
        subject = np.repeat(np.arange(1000), rng.poisson(rate * end))
        time = rng.uniform(0, end[subject])
        outcome = Count(subject, time[np.lexsort((time, subject))], Censoring(end, lost == end))
        p = rate * alive
        found = [*metrics.accuracy(outcome, p).values(), next(metrics.calibration(outcome, p))[1]]
        lower, upper = np.transpose([each.summary(0.95)[2:] for each in found])
        covered.append((lower < truth) & (truth < upper))
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=3 * np.sqrt(0.0475 / runs))


def test_true_rates_are_calibrated_when_those_who_leave_have_fewer_events():
    rng = np.random.default_rng(0)
    rate = np.tile([0.3, 1.0], 4000)
    ends = np.where(rate < 1, rng.uniform(0.2, 1, len(rate)), 2)
    histories = [
        (sorted(rng.uniform(0, end, rng.poisson(mean))), end, 0)
        for end, mean in zip(ends, rate * ends, strict=True)
    ]
    result = score(table(histories), rate, 1, None)
    ratios = pd.concat([result.scores[1:], result.calibration])
    errors = np.log(ratios["upper"] / ratios["mean"]) / 1.96
    assert (abs(np.log(ratios["mean"])) < 3 * errors).all()
    assert errors.max() < 0.05
    assert result.calibration["expected"].tolist() == pytest.approx([0.3, 1])


@st.composite
def histories(draw):
    end = draw(st.integers(1, 6))
    return sorted(draw(st.lists(st.integers(1, end), max_size=4))), end, draw(st.integers(0, 1))


@given(st.lists(histories(), max_size=12))
def test_the_mean_count_is_a_calibrated_forecast(others):
    events = table([([2], 6, 0), *others])
    mean = jr.mean_count(FORMULA, events, 5, terminal="dead")["mean"].item()
    assert score(events, mean, 5).scores["mean"].iloc[1] == pytest.approx(1)


def test_the_mean_count_is_a_calibrated_forecast_of_readmissions(real_table):
    names = {"t.start": "start", "t.stop": "stop", "death": "dead"}
    events = real_table("data/readmission").rename(columns=names)
    mean = jr.mean_count(FORMULA, events, 1500, terminal="dead")["mean"].item()
    assert score(events, mean, 1500).scores["mean"].iloc[1] == pytest.approx(1)
