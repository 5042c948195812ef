"""Predictions for new subjects, and at landmarks."""

import cases
import numpy as np
import pandas as pd
import pytest
from cases import case, recurrent, terminal
from futures import history, means
from hypothesis import given, settings
from hypothesis import strategies as st

import jointrec_bayes as jr

VISITS, EVENTS = cases.cohort()
MODEL = case(recurrent("arm + dose + value(y)"), terminal())
FIT = MODEL.given(VISITS, EVENTS)
POISSON = case(recurrent("dose + lab", "constant", None), effects=0).given(VISITS, EVENTS)


def numbers(table):
    return table[["mean", "median", "lower", "upper"]].to_numpy()


@settings(max_examples=6)
@given(st.permutations([1, 2, 3, 4]), st.integers(0, 99), st.floats(0, 1.7))
def test_a_forecast_is_the_same_alone_in_a_batch_and_shuffled(order, seed, landmark):
    names = {k: f"0{name}" for k, name in enumerate(order, start=1)}
    visits, events = (
        table.assign(id=table.id.map(names)).sample(frac=1, random_state=seed)
        for table in (VISITS, EVENTS)
    )
    with pytest.warns(jr.DataWarning, match="2 missing measurements"):
        batch = FIT.forecast(horizon=1, landmark=landmark, visits=visits, events=events)
    alone = FIT.forecast(horizon=1, landmark=landmark, ids=order[0])
    assert numbers(batch[batch.id == names[order[0]]]) == pytest.approx(numbers(alone), rel=1e-9)


def test_one_subject_keeps_the_training_knots_and_levels():
    model = jr.JointModel(
        "y ~ ns(time, 2) + arm + (1 | id)",
        jr.Recurrent("Surv(start, stop, event) ~ arm + value(y)", baseline="constant"),
    )
    marker = {"Intercept": 0.5, "ns(time, 2)[1]": 1, "ns(time, 2)[2]": -1, "arm[T.B]": 0.3}
    values = {
        "y": marker | {"sigma": 0.5, "sd(Intercept)": 1},
        "recurrent": {"arm[T.B]": -0.4, "value(y)": 0.5, "log_rate": -1, "frailty_sd": 0.5},
    }
    fit = model.given(VISITS, EVENTS, values)
    visits, events = VISITS.query("id == 2"), EVENTS.query("id == 2")
    expected = numbers(fit.forecast(horizon=0.5, ids=2))
    assert numbers(fit.forecast(horizon=0.5, visits=visits, events=events)) == pytest.approx(
        expected
    )
    assert numbers(model.given(visits, events, fit).trajectory(2)) == pytest.approx(
        numbers(fit.trajectory(2, ids=2))
    )


@pytest.mark.parametrize("clock", ["calendar", "gap"])
def test_times_come_in_any_order_and_the_count_never_falls(clock):
    fit = case(recurrent(clock=clock), terminal()).given(VISITS, EVENTS)
    times = [3.0, 1.0, 2.0, 1.001, 2.0]
    table = fit.forecast(times, landmark=1, ids=1)
    found = means(table)
    assert table.time[::3].tolist() == times
    assert found["count"][1] == 0 < found["count"][3] < found["count"][2] < found["count"][0]
    assert found["count"][2] == found["count"][4]
    assert means(fit.forecast(2, landmark=1, ids=1))["count"] == pytest.approx(
        found["count"][2], 0.003
    )
    assert fit.forecast(1, landmark=1, ids=1)["mean"].tolist() == pytest.approx([0, 0, 1])
    assert fit.count_distribution(1, landmark=1, ids=1, most=1).probability.tolist() == [1, 0]


def test_an_event_at_the_landmark_is_history_and_one_at_the_horizon_is_not():
    def count(*times):
        return means(FIT.forecast(2, landmark=1, events=history(times, 3.0)))["count"]

    assert count(1.0) == pytest.approx(count(1 - 1e-9), rel=1e-6)
    assert count(1.0) > 1.2 * count()
    assert count(2.0) == pytest.approx(count())
    assert count(1 + 1e-9) == pytest.approx(count())


@settings(max_examples=5)
@given(st.sampled_from([0.0, 0.6, 1.0, 1.5]) | st.floats(0, 2.3))
def test_nothing_after_the_landmark_matters(landmark):
    visits, events = VISITS.query("id == 1").dropna(), EVENTS.query("id == 1")
    changed = {
        "visits": visits.assign(y=visits.y.mask(visits.time > landmark, 9.0)),
        "events": events.assign(
            event=events.event.mask(events.stop > landmark, 1),
            dose=events.dose.mask((events.start >= landmark) & (events.start > 0), 7.0),
            dead=1 * (events.stop == 4),
        ),
    }
    for predict in (FIT.forecast, FIT.trajectory, FIT.intensity):
        expected = numbers(predict(3, landmark=landmark, ids=1))
        assert numbers(predict(3, landmark=landmark, **changed)) == pytest.approx(expected)
    expected = numbers(FIT.random_effects(landmark=landmark, ids=1))
    assert numbers(FIT.random_effects(landmark=landmark, **changed)) == pytest.approx(expected)


def test_a_training_id_is_a_new_person():
    known, unknown = (FIT.forecast(2, events=history([], 1.0, id=k)) for k in (1, 99))
    assert numbers(known) == pytest.approx(numbers(unknown))
    assert known["mean"][0] < 0.8 * FIT.forecast(2, landmark=1, ids=1)["mean"][0]


def test_sixteen_events_raise_the_forecast():
    events = pd.concat([history(np.linspace(0.1, 1.9, 16), 2.0), history([], 2.0, id=2)])
    many, none = means(FIT.forecast(horizon=0.5, events=events))["count"]
    assert many > 8 * none


def test_no_history_gives_the_population():
    found = means(FIT.forecast([1, 3], events=history(arm="B", dose=2.0)))
    expected = means(FIT.population([1, 3], set={"arm": "B", "dose": 2}))
    assert found["count"] == pytest.approx(expected["count"], rel=0.005)
    assert found["survival"] == pytest.approx(expected["survival"], rel=0.005)


@pytest.mark.parametrize("random", ["1 + time || id", "1 | id", "0 + time | id"])
def test_every_random_structure_predicts(random):
    sds = {"sd(Intercept)": 0.8 * random.startswith("1"), "sd(time)": 0.3 * ("time" in random)}
    events = jr.Recurrent("Surv(start, stop, event) ~ value(y)", baseline="constant", frailty=None)
    values = {
        "y": {"Intercept": 0, "sigma": 1} | {name: sd for name, sd in sds.items() if sd},
        "recurrent": {"value(y)": 0.5, "log_rate": 0},
    }
    fit = jr.JointModel(f"y ~ 1 + ({random})", events).given(VISITS, EVENTS, values)
    t = (np.arange(1000) + 0.5) * 0.003
    expected = 3 * np.exp((sds["sd(Intercept)"] ** 2 + (sds["sd(time)"] * t) ** 2) / 8).mean()
    assert means(fit.forecast(3, events=history()))["count"] == pytest.approx(expected, rel=0.002)


def test_survival_and_incidences_sum_to_one():
    moved = terminal("x", "steep", -0.5, column="moved", name="moved")
    fit = case(recurrent(), terminal(), moved).given(VISITS, EVENTS)
    found = means(fit.forecast([0.5, 4], landmark=0))
    assert found["survival"] + found["terminal:incidence"] + found[
        "moved:incidence"
    ] == pytest.approx(1)


def test_a_misspelt_keyword_raises():
    with pytest.raises(TypeError, match="landmark"):
        FIT.forecast(2, landmarks=1)


def test_each_subject_can_have_a_landmark():
    table = FIT.forecast(horizon=1, landmark=pd.Series({3: 2.0, 1: 0.5, 77: 1.0}), ids=[1, 3])
    assert table.time[::3].tolist() == [1.5, 3.0]
    assert numbers(table[3:]) == pytest.approx(numbers(FIT.forecast(3, landmark=2, ids=3)))
    drawn = FIT.forecast(horizon=1, landmark=pd.Series({1: 0.5, 3: 2.0}), ids=[1, 3], draws=True)
    assert drawn.time.values.tolist() == [[1.5], [3.0]]


def test_the_default_landmark_is_the_last_news_and_unwatched_time_is_not_exposure():
    fit = case(recurrent("1", "constant", ("gamma", 1.0))).given(VISITS, EVENTS)
    visits = pd.DataFrame({"id": [1], "time": 2.0, "y": 0.0})
    table = fit.forecast(horizon=1, visits=visits, events=history([], 1.0))
    assert table.time[0] == 3
    assert table["mean"][0] == pytest.approx(1 / (np.exp(0.5) + 1), rel=0.002)


def test_those_dead_or_not_yet_entered_are_left_out_and_counted():
    fit = case(recurrent(), terminal(), entry="as_observed").given(VISITS, EVENTS)
    events = pd.concat(
        [history([], 2.0), history([], 1.0, 2, dead=1), history([], 3.0, 3, entry=1.5)]
    )
    with pytest.warns(jr.DataWarning, match=r"terminal event.*id 2.*not entered.*id 3"):
        table, drawn = (fit.forecast(2, landmark=1, events=events, draws=d) for d in (False, True))
    assert set(table.id) == {1}
    assert list(table.attrs["left_out"].values()) == [1, 1]
    assert drawn.attrs == table.attrs["left_out"]


@pytest.mark.parametrize(("landmark", "dose", "lab"), [(0.6, 1, 0), (1.0, 2, 1), (2.45, 0.5, -1)])
def test_covariates_freeze_at_the_landmark(landmark, dose, lab):
    found = means(POISSON.forecast(horizon=1.5, landmark=landmark, ids=1))["count"]
    assert found == pytest.approx(1.5 * np.exp(-0.5 + 0.4 * dose - 0.5 * lab))


def test_a_forecast_past_the_data_warns():
    with pytest.warns(jr.DataWarning, match="past the last follow-up"):
        FIT.forecast(horizon=1, ids=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"events": history(arm="C")}, "arm.*C"),
        ({"events": history().drop(columns="dose")}, "dose"),
        ({"visits": VISITS}, "need events="),
        ({"ids": [1, 9]}, "no 9"),
        ({"ids": []}, "ids is empty"),
        ({"ids": 2}, "Nobody is left"),
        ({"ids": 1}, "before its landmark"),
        ({"landmark": "1"}, "finite number"),
        ({"landmark": np.nan}, "finite number"),
        ({"landmark": pd.Series({1: 1.0})}, "no time for 3 subjects"),
        ({"landmark": 1, "horizon": 1}, "either times"),
    ],
)
def test_bad_requests_say_what_is_wrong(arguments, message):
    with pytest.raises((jr.DataError, jr.FormulaError), match=message):
        FIT.forecast(2, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"), [({"part": "terminal"}, "at most once"), ({"most": -1}, "most")]
)
def test_bad_distributions_are_refused(arguments, message):
    with pytest.raises(jr.FormulaError, match=message):
        FIT.count_distribution(2, landmark=1, **arguments)


def test_a_covariate_that_first_varies_in_new_visits_is_not_carried_silently():
    part = jr.Recurrent("Surv(start, stop, event) ~ value(y)", baseline="constant", frailty=None)
    values = {
        "y": {"Intercept": 0, "fed": 1, "sigma": 1},
        "recurrent": {"value(y)": 1, "log_rate": 0},
    }
    visits = pd.DataFrame({"id": [1, 2], "time": [0.0, 0.5], "y": 1.0, "fed": [0, 1]})
    events = pd.DataFrame({"id": [1, 2], "start": 0.0, "stop": 2.0, "event": 0})
    fit = jr.JointModel("y ~ fed", part).given(visits, events, values)
    with pytest.raises(jr.DataError, match=r"reading\(fed\)"):
        fit.trajectory(1, visits=visits.assign(id=1), events=events)
