"""Forecasts against closed forms, brute-force integration and plain simulation."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cases
import futures
import numpy as np
import oracle
import pandas as pd
import pytest
from cases import case, recurrent, terminal
from futures import history, means
from scipy import stats

import jointrec_bayes as jr

RATE = np.exp(-0.5)
VISITS = pd.DataFrame({"id": 1, "time": [0.0, 0.8], "y": [1.1, 0.7]})
GAMMA = case(recurrent("1", "constant", ("gamma", 0.8)), effects=None)
MOVED = terminal("x", "constant", -0.5, column="moved", name="moved")


def new(model, events, visits=None):
    """Give a fit, and the arguments that name new subjects."""
    return model.given(*cases.cohort()), {"visits": visits, "events": events}


@pytest.mark.parametrize("past", [0, 3, 16, 300])
def test_gamma_frailty_gives_a_negative_binomial(past):
    fit, who = new(GAMMA, history(np.linspace(0.1, 1.9, past), 2.0))
    shape, rate = 1 / 0.8 + past, 1 / 0.8 + 2 * RATE
    truth = stats.nbinom(shape, rate / (rate + 0.5 * RATE))
    table = fit.forecast(horizon=0.5, prob=0.9, **who)
    assert means(table)["count"] == pytest.approx(truth.mean(), rel=0.002)
    assert means(table)["any_event"] == pytest.approx(truth.sf(0), rel=0.002)
    limits = stats.gamma(shape, scale=0.5 * RATE / rate).ppf([0.5, 0.05, 0.95])
    assert table.loc[0, ["median", "lower", "upper"]].tolist() == pytest.approx(limits, rel=0.01)
    found = fit.count_distribution(horizon=0.5, most=12, **who)
    assert found.probability.to_numpy() == pytest.approx(truth.pmf(range(13)), rel=0.01, abs=2e-4)
    assert found.at_least.to_numpy() == pytest.approx(truth.sf(range(-1, 12)), rel=0.01, abs=2e-4)


def test_no_history_gives_the_lognormal_mean():
    fit, who = new(case(recurrent("x + value(y)", "steep"), effects=1), history())
    centre, sd = -0.3 + 0.15 + 0.25, np.hypot(0.4, 0.6)
    elapsed = stats.gamma(0.4, scale=10)
    area = 0.4 * elapsed.cdf(3) / (elapsed.pdf(1) * np.exp(0.1))
    truth = stats.lognorm(sd, scale=area * np.exp(centre))
    found = fit.forecast(3, **who).loc[0, ["mean", "median", "lower", "upper"]]
    assert found.tolist() == pytest.approx(
        [truth.mean(), *truth.ppf([0.5, 0.025, 0.975])], rel=0.01
    )


@pytest.mark.parametrize(
    ("model", "events"),
    [
        (case(recurrent(), terminal()), history([0.3, 0.9], 1.0)),
        (case(recurrent("slope(y)", "steep"), terminal("value(y)", "steep")), history()),
        (case(recurrent(baseline="spline", frailty=("gamma", 0.7)), terminal()), history([], 1.0)),
        (case(recurrent(), terminal(), MOVED), history([0.3, 1.0], 1.0)),
        (case(terminal(loading=None)), history([], 1.0)),
        (case(recurrent(), terminal()), history(np.linspace(0.02, 0.95, 35), 1.0)),
        (case(recurrent(), terminal(), entry="truncated"), history([0.9], 1.5, entry=0.7)),
        (case(recurrent(), terminal(), entry="as_observed"), history([0.9], 1.5, entry=0.7)),
    ],
    ids=["death", "steep", "gamma", "causes", "terminal", "extreme", "truncated", "as observed"],
)
def test_forecasts_with_death_match_brute_force(model, events):
    visits = VISITS[VISITS.time <= events.stop.max()]
    fit, who = new(model, events, visits)
    table = fit.forecast(3.5, prob=0.8, **who)
    posterior, truth = futures.integrate(*oracle.subjects(model.truth, visits, events), 3.5)
    names = {"count": "event", "terminal:incidence": "dead", "moved:incidence": "moved"}
    lower, upper = means(table, "lower"), means(table, "upper")
    assert len(table) == len(truth) - ("moved" not in truth)
    for name, found in means(table).items():
        plain = name.removeprefix("recurrent:")
        values = truth[names.get(plain, plain)]
        assert found == pytest.approx(posterior.mean(values), rel=0.01), name
        limits = np.r_[lower[name], upper[name]]
        assert posterior.cdf(values, limits) == pytest.approx([0.1, 0.9], abs=0.01), name


def gap(terms="x + value(y)", baseline="weibull"):
    return recurrent(terms, baseline, clock="gap")


PRIOR = "value(y) + prior_events(cap=2)"
MEMORIES = {
    **{name: ([gap(baseline=name)], [0.4], 0.3) for name in cases.BASELINES},
    "event at the landmark": ([gap(baseline="steep")], [0.4, 1.0], 0.0),
    "event just before": ([gap(baseline="steep")], [0.999], 0.0),
    "fast": ([gap()], [0.4], 3.0),
    "fast history": ([recurrent(PRIOR)], [], 2.0),
    "history": ([recurrent(PRIOR, "piecewise")], [], 0.0),
    "history at the landmark": ([recurrent(PRIOR)], [1.0], 0.0),
    "gap and history": ([gap(PRIOR), terminal()], [], 0.5),
    "gap and causes": ([gap(baseline="steep"), terminal(), MOVED], [0.4], 0.5),
}


@pytest.mark.parametrize(("parts", "past", "u"), MEMORIES.values(), ids=MEMORIES)
def test_gap_clocks_and_history_terms_match_simulation(parts, past, u):
    model, events = case(*parts), history(past, 1.0, arm="B")
    effects = pd.DataFrame({"id": [1, 2], "Intercept": 0.3, "time": 0.1, "frailty": u})
    fit = model.given(VISITS, pd.concat([events, history([], 4.0, id=2)]), effects)
    (subject,) = oracle.subjects(model.truth, VISITS, events)
    counts = futures.simulate(subject, 3.5, ([0.3, 0.1], u), 2048 if u > 1 else 8192)
    table = fit.forecast(3.5, ids=1).set_index("quantity")["mean"]
    assert table["count"] == pytest.approx(counts.mean(), rel=0.01)
    assert table["any_event"] == pytest.approx(np.mean(counts > 0), rel=0.01)
    found = fit.count_distribution(3.5, ids=1, most=4).at_least.to_numpy()
    assert found == pytest.approx([np.mean(counts >= k) for k in range(5)], abs=0.01)


def test_a_gap_clock_with_unknown_effects_matches_simulation():
    model, events = case(gap(), terminal()), history([0.2, 0.7], 1.0)
    fit, who = new(model, events, VISITS)
    counts = futures.simulate(*oracle.subjects(model.truth, VISITS, events), 3.0, paths=32768)
    assert means(fit.forecast(3, **who))["count"] == pytest.approx(counts.mean(), rel=0.01)
    dense = means(fit.forecast(np.linspace(1, 3, 9), **who))["count"]
    assert dense[-1] == pytest.approx(counts.mean(), rel=0.01)


def test_each_recurrent_type_has_its_own_frailty():
    other = recurrent("1", "constant", ("gamma", 0.5), column="other", name="other")
    model = case(recurrent("1", "constant", ("gamma", 0.8)), other, effects=None)
    fit, who = new(model, history([0.5, 1.0, 1.5], 2.0))
    found = means(fit.forecast(horizon=1, **who))
    assert found["recurrent:count"] == pytest.approx(RATE * 4.25 / (1.25 + 2 * RATE), rel=0.005)
    assert found["other:count"] == pytest.approx(RATE * 2 / (2 + 2 * RATE), rel=0.005)
    none = fit.count_distribution(horizon=1, part="other", most=0, **who).probability.item()
    assert none == pytest.approx(((2 + 2 * RATE) / (2 + 3 * RATE)) ** 2, rel=0.005)


def test_age_can_be_the_time_scale():
    model = case(
        recurrent("1", "weibull", ("gamma", 0.8)),
        terminal("1", "constant", None),
        effects=None,
        entry="as_observed",
    )
    events = pd.concat([history([51.0], 53.0, entry=50.0), history([], 75.0, 2, 70.0)])
    found = means(model.given(None, events).forecast(horizon=1, ids=1))
    frailty = 2.25 / (1.25 + np.exp(-0.7) * (53**1.4 - 50**1.4))
    t = 53 + (np.arange(1000) + 0.5) / 1000
    rate = np.exp(-0.7) * 1.4 * t**0.4 * np.exp(-RATE * (t - 53))
    assert found["count"] == pytest.approx(frailty * rate.mean(), rel=0.002)
    assert found["survival"] == pytest.approx(np.exp(-RATE))


def test_stated_effects_are_averaged_and_never_given_to_new_subjects():
    effects = pd.DataFrame({"id": 1, "frailty": np.log([1.0, 3.0])})
    fit = GAMMA.given(None, history([], 4.0), effects)
    found = means(fit.forecast(2, landmark=1))
    assert found["count"] == pytest.approx(2 * RATE)
    assert found["any_event"] == pytest.approx(1 - np.exp([-RATE, -3 * RATE]).mean())
    assert means(fit.forecast(1, events=history()))["count"] == pytest.approx(RATE, rel=0.002)


def test_a_loaded_fit_forecasts_alike_without_pymc(tmp_path):
    fit = case(gap(), terminal()).given(*cases.cohort())
    fit.save(tmp_path / "fit.nc")
    script = (
        "import sys, jointrec_bayes as jr\n"
        "table = jr.load(sys.argv[1]).forecast(2, landmark=1, ids=1)\n"
        "assert not {'pymc', 'pytensor', 'numba'} & set(sys.modules)\n"
        "print(*table['mean'])"
    )
    command = [sys.executable, "-c", script, tmp_path / "fit.nc"]
    printed = subprocess.check_output(command, cwd=Path(jr.__file__).parents[1], text=True)
    expected = fit.forecast(2, landmark=1, ids=1)["mean"].tolist()
    assert [float(each) for each in printed.split()] == pytest.approx(expected)


def test_a_new_subject_does_not_update_the_parameters():
    # No public call states several draws, so two are put in by hand.
    fit, who = new(GAMMA, history(np.linspace(0.1, 1.9, 30), 2.0))
    both = []
    for variance in (0.01, 2.0):
        values = {"recurrent": {"log_rate": -0.5, "frailty_variance": variance}}
        both.append(GAMMA.model.given(*cases.cohort(), values)._posterior.draws)
    posterior = replace(fit._posterior, draws=np.tile(np.hstack(both), (1, 64, 1)))
    mixed = jr.Fit(replace(fit._result, posterior=posterior))
    # Thirty events all but rule out the narrow frailty, yet it keeps half of the weight.
    expected = np.mean([RATE * (1 / v + 30) / (1 / v + 2 * RATE) for v in (0.01, 2.0)])
    assert means(mixed.forecast(3, **who))["count"] == pytest.approx(expected, rel=0.005)


def test_a_sampled_fit_gives_draws_that_agree_with_its_table(plain_fit):
    who = {"landmark": 1, "ids": [0, 1, 2]}
    table, drawn = plain_fit.forecast(2, **who), plain_fit.forecast(2, draws=True, **who)
    assert drawn["count"].dims == ("draw", "id", "time")
    assert drawn["count"].mean("draw").values.ravel() == pytest.approx(
        means(table)["count"], rel=0.05
    )
    chances = plain_fit.count_distribution(2, most=1, **who).query("count == 1").at_least
    assert chances.to_numpy() == pytest.approx(means(table)["any_event"], rel=0.005)
