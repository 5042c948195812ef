"""The population's course, and covariates' total effects on it."""

from dataclasses import replace

import cases
import futures
import numpy as np
import oracle
import pandas as pd
import pytest
from cases import case, recurrent, terminal
from futures import history, means

import jointrec_bayes as jr
from jointrec_bayes.example import TRUTH

VISITS, EVENTS = cases.cohort()
TIMES = np.array([0.5, 3.0])
PLAIN = case(recurrent("x + arm", "constant"), effects=None)
FIT = PLAIN.given(None, EVENTS.assign(site=np.where(EVENTS.id > 1, "north", "east")))
RATES = np.exp(-0.5 + 0.18 + 0.3 * (np.arange(1, 5) * 0.5 - 1.2) - [0, 0.4, 0, 0.4])


def test_the_frail_die_first():
    parts = recurrent("1", "constant", ("gamma", 0.8)), terminal("1", "constant", 1.0)
    found = means(case(*parts).given(VISITS, EVENTS).population(TIMES))
    thinning = 1 + 0.8 * np.exp(-0.5) * TIMES
    assert found["survival"] == pytest.approx(thinning**-1.25, rel=0.002)
    assert found["count"] == pytest.approx(1 - thinning**-1.25, rel=0.002)
    assert found["rate"] == pytest.approx(np.exp(-0.5) / thinning, rel=0.002)
    assert found["value"] == pytest.approx(0.5 - 0.2 * TIMES, abs=0.005)


def test_value_and_rate_are_among_survivors():
    model = case(recurrent("value(y)"), terminal("value(y)"))
    found = means(model.given(VISITS, EVENTS).population(3))
    (subject,) = oracle.subjects(model.truth, None, history())
    prior, truth = futures.integrate(subject, 3.0)
    at, alive = subject.at(3.0, prior.b), truth["survival"] / prior.mean(truth["survival"])
    rate = np.exp(model.truth.processes[0].log_rate(at) + prior.u[0])
    assert found["value"] == pytest.approx(prior.mean(alive * cases.value(at)), abs=0.005)
    assert found["rate"] == pytest.approx(prior.mean(alive * rate), rel=0.005)
    assert found["count"] == pytest.approx(prior.mean(truth["event"]), rel=0.005)
    assert found["survival"] == pytest.approx(prior.mean(truth["survival"]), rel=0.005)


def test_a_gap_clock_matches_simulation():
    model = case(recurrent("value(y)", clock="gap"), terminal("value(y)"))
    found = means(model.given(VISITS, EVENTS).population(2))
    counts = futures.simulate(*oracle.subjects(model.truth, None, history()), 2.0, paths=32768)
    assert found["count"] == pytest.approx(counts.mean(), rel=0.01)


def test_the_rate_with_a_history_term_has_its_closed_form():
    model = case(recurrent("prior_events(cap=2)", "constant", None), effects=None)
    times, (a, b, c) = np.r_[0, TIMES], np.exp(-0.5 + 0.35 * np.arange(3))
    none, one = np.exp(-a * times), a / (b - a) * (np.exp(-a * times) - np.exp(-b * times))
    found = means(model.given(None, EVENTS).population(times))["rate"]
    assert found == pytest.approx(a * none + b * one + c * (1 - none - one), rel=0.005)


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        (None, [[0, 1, 2, 3]]),
        ("arm", [[0, 2], [1, 3]]),
        ("site", [[0], [1, 2, 3]]),
        (["site", "arm"], [[0], [2], [1, 3]]),
        (pd.Series({4: "a", 3: "a", 2: "b", 1: "b"}), [[2, 3], [0, 1]]),
    ],
)
def test_groups_are_standardised_over_their_own_covariates(by, groups):
    expected = np.outer([RATES[group].mean() for group in groups], TIMES).ravel()
    assert means(FIT.population(TIMES, by=by))["count"] == pytest.approx(expected, rel=0.002)


def test_set_overrides_a_covariate_within_the_observed_groups():
    found = means(FIT.population(1, by="arm", set={"arm": "B"}))["rate"]
    assert found == pytest.approx([RATES[::2].mean() * np.exp(-0.4), RATES[1::2].mean()], rel=0.002)


@pytest.mark.parametrize("size", [33, 700, 5000])
def test_many_covariate_patterns(size):
    x = np.random.default_rng(0).normal(0, 2, size)
    events = history([], 4.0).loc[[0] * size].assign(id=range(size), x=x)
    fit = case(recurrent("x", "constant"), effects=None).given(None, events)
    assert means(fit.population(1))["count"] == pytest.approx(
        np.exp(0.3 * x - 0.32).mean(), rel=0.005
    )


def test_many_patterns_and_a_wide_frailty_stay_accurate_over_several_draws():
    x = np.random.default_rng(0).normal(0, 2, 700)
    events = history([], 4.0).loc[[0] * len(x)].assign(id=range(len(x)), x=x)
    fit = case(recurrent("x", "constant", ("lognormal", 2.0)), effects=None).given(None, events)
    # Several draws get fewer points each than one does, and no public call states several.
    twice = replace(fit._posterior, draws=np.tile(fit._posterior.draws, (1, 2, 1)))
    found = means(jr.Fit(replace(fit._result, posterior=twice)).population(1))
    assert found["count"] == pytest.approx(np.exp(0.3 * x + 1.5).mean(), rel=0.01)


def test_an_effect_runs_through_the_marker_and_directly():
    visits, events = jr.example_data(12)
    formula = "Surv(start, stop, event) ~ trt + age + value(y) + slope(y)"
    model = jr.JointModel(
        "y ~ time * trt + (1 + time | id)", jr.Recurrent(formula, baseline="weibull")
    )
    fit, shift = model.given(visits, events, TRUTH), 0.2 + 0.15 * TIMES
    ratio = means(fit.effect({"trt": (0, 1)}, TIMES))
    assert ratio["rate"] == pytest.approx(np.exp(-0.4 + 0.35 * shift - 0.7 * 0.15))
    difference = means(fit.effect({"trt": (0, 1)}, TIMES, scale="difference"))
    assert difference["value"] == pytest.approx(shift)
    off, on = (means(fit.population(TIMES, set={"trt": k}))["count"] for k in (0, 1))
    assert difference["count"] == pytest.approx(on - off)
    assert ratio["count"] == pytest.approx(on / off)


def test_a_direct_effect_is_the_rate_ratio_in_every_group():
    found = means(FIT.effect({"arm": ("A", "B")}, [0, 2], by="site"))
    assert found["rate"] == pytest.approx(np.exp(-0.4))
    assert found["count"] == pytest.approx([np.nan, np.exp(-0.4)] * 2, nan_ok=True)


def test_intervals_come_from_the_parameter_draws(plain_fit):
    found = plain_fit.effect({"trt": (0, 1)}, 2).set_index("quantity").loc["count"]
    ratio = plain_fit.contrast({"trt": (0, 1)}).iloc[0]
    limits = ["median", "lower", "upper"]
    assert found[limits].tolist() == pytest.approx(ratio[limits].tolist(), rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FIT.population(-1), "earliest entry"),
        (lambda: FIT.population(1, by="nothing"), "one value a subject"),
        (lambda: FIT.population(1, by=pd.Series({1: "a"})), "missing for 3 subjects"),
        (lambda: FIT.population(1, by=[pd.Series(1, range(1, 5))] * 2), "two groupings"),
        (lambda: FIT.population(1, by=EVENTS.set_index("id").arm), "repeats an id"),
        (lambda: FIT.population(1, set={"arm": "C"}), "levels"),
        (lambda: FIT.population(1, set={"army": "A"}), "army"),
        (lambda: FIT.population(1, set={"x": "high"}), "takes a number"),
        (lambda: FIT.population(1, set=["arm"]), "set is a dict"),
        (lambda: FIT.effect({"arm": "B"}, 1), "pairs"),
        (lambda: FIT.effect({"arm": ("A", "B")}, 1, scale="odds"), "odds"),
    ],
)
def test_bad_requests_say_what_is_wrong(call, message):
    with pytest.raises((jr.DataError, jr.FormulaError), match=message):
        call()
