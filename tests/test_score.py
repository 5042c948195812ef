"""Scores, against hand sums, a slow direct version and known truths."""

import io

import cohorts
import numpy as np
import pandas as pd
import pytest

import jointrec_bayes as jr
from jointrec_bayes.validation import metrics
from jointrec_bayes.validation.censoring import Binary, Censoring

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
    assert found["count", "squared_error"] == pytest.approx((0.25 + 8**2 + 1 + 0) / 4)
    expected = 9 * 3 / 7 + 1.5 * (3 / 7 + 4 / 7 * 4 / 3)
    assert found["count", "observed_over_expected"] == pytest.approx((1 + 4 / 3) / expected)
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

    found = metrics.accuracy(Binary(y > 0, Censoring(time, censored)), p).values()
    slopes = [(direct(1 + 1e-6 * each) - direct(np.ones(40))) / 1e-6 for each in np.eye(40)]
    np.testing.assert_allclose([each.value for each in found], direct(np.ones(40)))
    np.testing.assert_allclose([each.influence for each in found], np.transpose(slopes), atol=1e-6)


def test_intervals_cover_the_true_brier_score_under_censoring():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        p = rng.choice([0.2, 0.6], 400)
        death, lost = rng.exponential(-1 / np.log1p(-p)), rng.exponential(2, 400)
        time = np.minimum(np.minimum(death, lost), 1)
        outcome = Binary(death <= time, Censoring(time, lost == time))
        lower, upper = metrics.accuracy(outcome, p)["brier"].summary(0.95)[2:]
        covered.append(lower < (0.16 + 0.24) / 2 < upper)
    assert np.mean(covered) == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 1000))


def with_rows(*rows):
    return pd.concat([EVENTS, pd.DataFrame(rows, columns=EVENTS.columns)], ignore_index=True)


EVERYONE = GUESS.reindex(list("abcdgh"), fill_value=0.5)


@pytest.mark.parametrize("as_rows", [False, True])
def test_a_gap_leaves_a_subject_out_at_the_landmark_and_censors_events_after_it(as_rows):
    events = with_rows(
        ("g", 0, 0.5, 0, 0), ("g", 2, 4, 0, 0), ("h", 0, 1.2, 0, 0), ("h", 2.2, 3, 1, 0)
    )
    if as_rows:
        away = pd.DataFrame([("g", 0.5, 2, 0, 0), ("h", 1.2, 2.2, 0, 0)], columns=EVENTS.columns)
        events = pd.concat([events.assign(at_risk=True), away.assign(at_risk=False)])
    result = by_hand(EVERYONE, events, terminal=None)
    assert result.counts.loc[0, ["at_risk", "in_gap", "with_gap"]].tolist() == [5, 1, 1]
    censored = by_hand(EVERYONE, with_rows(("h", 0, 1.2, 0, 0)), terminal=None)
    pd.testing.assert_frame_equal(result.scores, censored.scores)


@pytest.mark.parametrize("at_risk", [None, "at_risk", False, "gaps"])
def test_a_subject_in_a_stay_is_still_observed(at_risk):
    events = with_rows(
        *[("g", 0, 0.5, 1, 0), ("g", 0.5, 0.8, 0, 0), ("g", 0.8, 2, 0, 0), ("g", 2, 4, 0, 0)],
        *[("h", 0, 1.2, 1, 0), ("h", 1.2, 2.2, 0, 0), ("h", 2.2, 3, 1, 0)],
    )
    well = ~events.index.isin([9, 10, 13])
    if at_risk == "gaps":
        result = by_hand(EVERYONE, events[well])
    else:
        result = by_hand(EVERYONE, events.assign(at_risk=well), at_risk=at_risk)
    assert result.counts.loc[0, ["at_risk", "events", "with_gap"]].tolist() == [6, 4, 0]
    pd.testing.assert_frame_equal(result.scores, by_hand(EVERYONE, events).scores)


@pytest.mark.parametrize("rounding", ["differences", "single"])
def test_times_that_differ_by_rounding_are_tied(rounding):
    events = with_rows(("g", 0, 2, 1, 0), ("g", 2, 3, 0, 1), ("h", 0, 1, 0, 0))
    tenths = events[["start", "stop"]] / 10
    if rounding == "single":
        tenths = tenths.astype(np.float32)
    else:
        ages = events["id"].map(dict(zip("abcdefgh", 13.7 * np.arange(1, 9), strict=True)))
        tenths = tenths.add(ages, axis=0).sub(ages, axis=0)
    result, exact = (
        by_hand(EVERYONE, events.assign(**tenths), landmark=0.1, horizon=0.2),
        by_hand(EVERYONE, events),
    )
    for name in ("scores", "counts"):
        found, wanted = (getattr(each, name).drop(columns="landmark") for each in (result, exact))
        pd.testing.assert_frame_equal(found, wanted)


NUMBERED = EVENTS.assign(id=EVENTS["id"].map(dict(zip("abcdef", [3, 2, 1, 0, 4, 5], strict=True))))


@pytest.mark.parametrize(
    "frame",
    [
        GUESS.reset_index(drop=True),
        GUESS.reset_index(drop=True).assign(patient=[3, 2, 1, 0]),
        pd.concat([GUESS, GUESS]).reset_index(drop=True),
    ],
)
def test_row_numbers_are_not_taken_for_ids(frame):
    with pytest.raises(jr.DataError, match="may hold row numbers"):
        by_hand(frame, NUMBERED)


@pytest.mark.parametrize("name", ["id", "patient"])
def test_a_named_index_holds_ids(name):
    result = by_hand(GUESS.set_axis(pd.Index([3, 2, 1, 0], name=name)), NUMBERED)
    pd.testing.assert_frame_equal(result.scores, by_hand().scores)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guess": GUESS[1:]}, "no prediction from 1 to time 3 for 1 subject"),
        ({"guess": GUESS * 2}, "above 1"),
        ({"guess": pd.concat([GUESS, GUESS])}, "repeated"),
        ({"guess": GUESS[["survival"]], "terminal": None}, "none of the outcomes"),
        ({"landmark": [0.5, 1]}, "'landmark' column"),
        ({"guess": GUESS.assign(landmark=0.5)}, "is 0.5 and never 1 "),
        ({"guess": GUESS.assign(horizon=1.5)}, "is 1.5 and never 2 "),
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


def forecast(study, **window):
    fit, _, (visits, events) = study
    alive = events.groupby("id")["stop"].max().loc[lambda exit: exit > 1].index
    return fit.forecast(visits=visits, events=events, ids=alive, **window)


def test_a_forecast_is_scored_only_at_its_own_landmark(study):
    def score(table, landmark=2):
        return jr.score(table, *study[2], landmark=landmark, horizon=3 - landmark, **NAMES).scores

    table = forecast(study, landmark=1, times=3)
    with pytest.raises(jr.DataError, match=r"'landmark'\] is 1(\.0)? and never 2"):
        score(table)
    saved = pd.read_csv(io.StringIO(table.to_csv()))
    with pytest.raises(jr.DataError, match="not when they start"):
        score(saved)
    pd.testing.assert_frame_equal(score(saved.assign(landmark=1), 1), score(table, 1))

    landmarks = pd.Series(1.0, pd.Index(table["id"].unique(), name="id"))
    landmarks.iloc[0] = 0.5
    with pytest.raises(jr.DataError, match=r"is 0\.5 and never 1"):
        score(forecast(study, landmark=landmarks, times=3), 1)


def test_a_fit_reads_history_that_rounding_puts_after_the_landmark(study):
    fit, _, (visits, events) = study
    landmark = events.query("event == 1 and stop > 1")["stop"].min()
    exact, early = (
        jr.score(fit, visits, events, landmark=time, horizon=1).scores["mean"]
        for time in (landmark, np.nextafter(landmark, 0))
    )
    np.testing.assert_allclose(early, exact, rtol=1e-9)


@pytest.mark.parametrize("shift", [0, 1000])
def test_fitted_subjects_are_recognised_under_any_id(study, shift):
    fit, training, _ = study
    with pytest.warns(jr.DataWarning, match="fitted to the same data"):
        jr.score(fit, *(t.assign(id=t.id + shift) for t in training), landmark=1, horizon=1)
