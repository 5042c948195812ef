"""Default fits converge and recover the truth where samplers usually fail."""

import numpy as np
import pandas as pd
import pytest
from cohorts import MARKER, RECURRENT, TERMINAL, Truth, simulate, standardised_errors

import jointrec_bayes as jr
from studies import markers

# With about 10 parameters in each of about 10 fits, 3.5 sds is passed by chance once in 20 suites.
LIMIT = 3.5


def recovers(visits, events, truth, baseline="spline"):
    model = jr.JointModel(MARKER, jr.Recurrent(RECURRENT, baseline=baseline))
    fit = model.fit(visits, events, seed=1, progress=False)
    assert fit.converged
    errors = standardised_errors(fit, truth.parameters())
    assert len(errors) >= 10
    assert errors.abs().max() < LIMIT, errors
    return fit


def test_many_events_and_a_noisy_marker():
    truth = Truth(sigma=2.0, rate=4.3)
    visits, events = simulate(truth, 200, seed=1)
    assert 30 < events.event.sum() / 200 < 42
    fit = recovers(visits, events, truth)
    assert fit.summary().loc[("recurrent", "value(y)"), "lower"] > 0


def test_one_or_two_measurements_and_none_for_a_third():
    truth = Truth()
    visits, events = simulate(truth, 450, seed=2)
    visits = visits.sample(frac=1, random_state=2).groupby("id").head(2)
    visits = visits[(visits.id % 3 == 2) | (visits.id % 3 == 1) & ~visits.id.duplicated()]
    recovers(visits, events, truth)


def test_two_visits_and_slopes_that_barely_differ():
    truth = Truth(sd_slope=0.05, frailty_sd=0.1)
    with pytest.warns(jr.IdentifiabilityWarning, match=r"slope\(y\)"):
        recovers(*simulate(truth, 150, seed=4, visit_times=[0, 2]), truth)


def test_a_large_frailty():
    truth = Truth(frailty_sd=1.5, rate=0.12)
    recovers(*simulate(truth, 300, seed=3), truth)


def test_no_frailty_piles_up_near_zero():
    truth = Truth(frailty_sd=0.0)
    fit = recovers(*simulate(truth, 300, seed=4), truth)
    assert fit.summary().loc[("recurrent", "frailty_sd"), "lower"] < 0.05


def test_fifteen_events_in_all():
    truth = Truth(rate=0.018)
    visits, events = simulate(truth, 100, seed=5)
    assert 10 <= events.event.sum() <= 20
    with pytest.warns(jr.IdentifiabilityWarning, match=r"say little about .*slope\(y\)"):
        recovers(visits, events, truth)


@pytest.mark.parametrize("baseline", ["weibull", "spline"])
def test_a_rate_that_is_infinite_at_zero(baseline):
    truth = Truth(shape=0.4, rate=0.5)
    recovers(*simulate(truth, 300, seed=6), truth, baseline)


def test_truncated_entry_removes_the_bias_of_seeing_only_survivors():
    truth = Truth(death_rate=0.06, death_value=0.8, sd_slope=0.2)
    visits, events = simulate(truth, 900, seed=7, end=5)
    entry = np.random.default_rng(7).uniform(0, 3, 900)
    events = events[events.stop > entry[events.id]]
    events = events.assign(start=np.maximum(events.start, entry[events.id]))
    visits = visits[(visits.time >= entry[visits.id]) & visits.id.isin(events.id)]

    def errors(kind):
        model = jr.JointModel(
            MARKER,
            jr.Recurrent(RECURRENT, baseline="constant"),
            jr.Terminal(TERMINAL, baseline="constant"),
            entry=kind,
        )
        fit = model.fit(visits, events, seed=1, progress=False)
        assert fit.converged
        return standardised_errors(fit, truth.parameters())

    assert errors("truncated").abs().max() < LIMIT
    assert errors("as_observed")["y", "Intercept"] < -LIMIT


def test_the_start_does_not_leap_to_a_correlation_of_one():
    cohorts = []

    def keep(visits, events):
        cohorts.append((visits, events))
        return pd.DataFrame(
            {"mean": 0.0, "lower": 0.0, "upper": 0.0}, pd.MultiIndex.from_tuples([("y", "time")])
        )

    options = {"analyses": {"keep": keep}, "workers": 1, "progress": False}
    markers.run("log CRP, mg/L", "years", replicates=40, seed=6, **options)
    # On the last of these, an unbounded Newton step reaches a logit of 30.
    fit = markers.MODEL.fit(*cohorts[-1], draws=1000, seed=1, progress=False)
    assert fit.converged
    assert abs(fit.parameters()["y"]["corr(Intercept, time)"]) < 0.3
