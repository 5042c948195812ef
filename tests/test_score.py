"""Scores, against hand sums, a slow direct version and known truths."""

import cohorts
import numpy as np
import pandas as pd
import pytest

import jointrec_bayes as jr
from jointrec_bayes.validation import metrics
from jointrec_bayes.validation.observed import Observed

NAMES = {"formula": "Surv(start, stop, event) ~ 1", "terminal": "dead"}
EVENTS = pd.DataFrame(
    [
        *[("a", 0, 1, 1, 0), ("a", 1, 3, 1, 0)],
        *[("b", 0, 1.5, 1, 0), ("b", 1.5, 2, 0, 0)],
        *[("c", 0, 2.5, 0, 1), ("d", 0, 4, 0, 0), ("e", 0, 1, 0, 1), ("f", 2, 4, 0, 0)],
    ],
    columns=["id", "start", "stop", "event", "dead"],
)
GUESS = pd.DataFrame(
    {"count": [0.5, 9, 1, 0], "any_event": [0.4, 0.9, 0.4, 0.1], "survival": [0.9, 0.5, 0.2, 0.7]},
    index=list("abcd"),
)


def by_hand(guess=GUESS, events=EVENTS, **options):
    options = {"landmark": 1, "horizon": 2, **NAMES, **options}
    return jr.score({"<b>": guess}, None, events, **options)


def test_by_hand():
    result = by_hand()
    found = result.scores.set_index(["outcome", "quantity"])["mean"]
    assert found["count", "squared_error"] == pytest.approx((0.25 + 1 + 0) / 3)
    assert found["count", "observed_over_expected"] == pytest.approx(1 / 1.5)
    assert found["any_event", "brier"] == pytest.approx((0.36 + 0.01 + 0.16 + 0.01) / 4)
    assert found["any_event", "auc"] == pytest.approx(3.5 / 4)
    assert found["death", "brier"] == pytest.approx((0.01 + 0.04 + 0.09) / 3)
    names = ["at_risk", "events", "died", "censored", "left_out", "died_before", "not_entered"]
    assert result.counts.loc[0, names].tolist() == [4, 2, 1, 1, 2, 1, 1]
    assert "at risk 4" in repr(result)
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()


def test_influences_match_a_numerical_jackknife_with_ties():
    rng = np.random.default_rng(0)
    time, y, p = rng.integers(1, 6, 40), rng.integers(2, size=40), rng.integers(1, 9, 40) / 10
    censored = (rng.random(40) < 0.4) & (time < 5)

    def direct(case):
        w = case * ~censored
        for t in range(1, 5):
            lost = case[censored & (time == t)].sum()
            w = w / np.where(time > t, 1 - lost / (lost + case[time > t].sum()), 1)
        pairs = np.outer(w * y, w * (1 - y))
        auc = np.sum(pairs * (1 + np.sign(p[:, None] - p)) / 2) / pairs.sum()
        return np.array([w @ (y - p) ** 2 / w.sum(), auc, w @ y / (w @ p)])

    found = metrics.accuracy(Observed(y, time, censored), p, is_binary=True).values()
    slopes = [(direct(1 + 1e-6 * each) - direct(np.ones(40))) / 1e-6 for each in np.eye(40)]
    np.testing.assert_allclose([each.value for each in found], direct(np.ones(40)))
    np.testing.assert_allclose([each.influence for each in found], np.transpose(slopes), atol=1e-6)


def test_intervals_cover_the_true_brier_score_under_censoring():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        p = rng.choice([0.2, 0.6], 400)
        death, lost = rng.exponential(-1 / np.log1p(-p)), rng.exponential(2, 400)
        time = np.minimum(np.minimum(death, lost), 1)
        outcome = Observed(death <= time, time, lost == time)
        lower, upper = metrics.accuracy(outcome, p, is_binary=True)["brier"].summary(0.95)[2:]
        covered.append(lower < (0.16 + 0.24) / 2 < upper)
    assert np.mean(covered) == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 1000))


def test_gaps_are_left_out_at_the_landmark_and_reported_after_it():
    rows = [("g", 0, 0.5, 0, 0), ("g", 2, 4, 0, 0), ("h", 0, 1.2, 0, 0), ("h", 2.2, 3, 1, 0)]
    events = pd.concat([EVENTS, pd.DataFrame(rows, columns=EVENTS.columns)])
    with pytest.warns(jr.DataWarning, match=r"1 subject take 11\.8%"):
        result = by_hand(GUESS.reindex(list("abcdh"), fill_value=0.5), events)
    assert result.counts.loc[0, ["at_risk", "in_gap", "with_gap"]].tolist() == [5, 1, 1]
    brier = result.scores.query("outcome == 'any_event' and quantity == 'brier'")
    assert brier["mean"].item() == pytest.approx(0.54 / 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guess": GUESS[1:]}, "no prediction from 1 to time 3 for 1 subject"),
        ({"guess": GUESS * 2}, "above 1"),
        ({"guess": pd.concat([GUESS, GUESS])}, "repeated"),
        ({"guess": GUESS[["survival"]], "terminal": None}, "none of the outcomes"),
        ({"landmark": [0.5, 1]}, "'landmark' column"),
        ({"landmark": 9}, "Nobody is at risk"),
        ({"horizon": 5}, "shorter horizon"),
        ({"horizon": 0}, "positive"),
        ({"formula": None}, "give formula="),
    ],
)
def test_slips_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        by_hand(**options)


@pytest.fixture(scope="module")
def study():
    truth = cohorts.Truth(death_rate=0.03)
    recurrent = jr.Recurrent(cohorts.RECURRENT, baseline="weibull")
    model = jr.JointModel(
        cohorts.MARKER, recurrent, jr.Terminal(cohorts.TERMINAL, baseline="constant")
    )
    training, new = (cohorts.simulate(truth, 60, seed) for seed in (0, 1))
    return model.given(*training, truth.parameters()), training, new


def test_a_fit_scores_as_its_forecasts_do_and_equal_ids_are_new_people(study):
    fit, _, (visits, events) = study
    with pytest.warns(jr.DataWarning, match="Left out"):
        tables = [
            fit.forecast(horizon=1, landmark=t, visits=visits, events=events).assign(landmark=t)
            for t in (1, 2)
        ]
    models = {"fit": fit, "table": pd.concat(tables)}
    result = jr.score(models, visits, events, landmark=[1, 2], horizon=1)
    assert len(result.differences) == 2 * 8
    losses = result.differences.query("quantity in ['brier', 'squared_error']")
    np.testing.assert_allclose(losses[["mean", "lower", "upper"]], 0, atol=1e-3)


@pytest.mark.parametrize("shift", [0, 1000])
def test_fitted_subjects_are_recognised_under_any_id(study, shift):
    fit, training, _ = study
    with pytest.warns(jr.DataWarning, match="fitted to the same data"):
        jr.score(fit, *(t.assign(id=t.id + shift) for t in training), landmark=1, horizon=1)
