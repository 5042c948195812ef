"""A population's means stay within 1 % where a few subjects make most of them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from futures import means
from scipy import integrate, stats

import jointrec_bayes as jr
from jointrec_bayes.forecasting import standardising
from jointrec_bayes.posterior import batching

TIMES = np.array([1.0, 10.0])


def stated(rates, deaths=None, covariates=None, sds=(1.0, 0.2), draws=8, **options):
    """Give a fit of several equal draws, which get fewer points each than a single one does."""
    events = pd.DataFrame(covariates or {"id": [0]}).assign(start=0.0, stop=10.0, event=0, dead=0)
    events["id"] = range(len(events))

    def formula(status, values):
        terms = [term for term in values if not term.startswith(("log_rate", "frailty", "shape"))]
        return f"Surv(start, stop, {status}) ~ {' + '.join(terms) or 1}"

    marker = {"Intercept": 0, "time": 0, "sigma": 1, "sd(Intercept)": sds[0], "sd(time)": sds[1]}
    parameters, death = {"y": marker, "recurrent": rates}, None
    if deaths:
        shares = "frailty_loading" in deaths
        death = jr.Terminal(formula("dead", deaths), baseline="constant", share_frailty=shares)
        parameters["terminal"] = deaths
    part = jr.Recurrent(formula("event", rates), **{"baseline": "constant"} | options)
    model = jr.JointModel("y ~ time + (1 + time || id)", part, death)
    fit = model.given(pd.DataFrame({"id": [0], "time": 0.0, "y": 0.0}), events, parameters)
    several = replace(fit._posterior, draws=np.tile(fit._posterior.draws, (1, draws, 1)))
    return jr.Fit(replace(fit._result, posterior=several))


@pytest.mark.parametrize("draws", [1, 8])
@pytest.mark.parametrize(("frailty", "link"), [(0.5, 0.3), (3, 0), (0.5, 1.5), (2.5, 1.5), (4, 3)])
def test_lognormal_rates_have_their_closed_form(frailty, link, draws):
    x = np.random.default_rng(1).normal(size=100)
    rates = {"log_rate": -1, "x": 0.5, "value(y)": link, "frailty_sd": frailty}
    found = means(stated(rates, covariates={"x": x}, draws=draws).population(TIMES))

    def rate(t):
        return np.exp(-1 + 0.5 * x).mean() * np.exp((frailty**2 + link**2 * (1 + 0.04 * t**2)) / 2)

    assert found["rate"] == pytest.approx(rate(TIMES), rel=0.01)
    assert found["count"] == pytest.approx([integrate.quad(rate, 0, t)[0] for t in TIMES], rel=0.01)
    assert found["value"] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("worth_a_tape", [np.inf, 0])
@pytest.mark.parametrize("variance", [0.1, 4])
def test_the_last_survivors_of_a_gamma_frailty(variance, worth_a_tape, monkeypatch):
    monkeypatch.setattr(batching, "WORTH_A_TAPE", worth_a_tape)
    rates, deaths = (
        {"log_rate": 0, "frailty_variance": variance},
        {"log_rate": 1, "frailty_loading": 1},
    )
    found = means(stated(rates, deaths, frailty="gamma").population(TIMES))
    thinning = 1 + variance * np.e * TIMES
    assert found["survival"] == pytest.approx(thinning ** (-1 / variance), rel=0.01)
    assert found["rate"] == pytest.approx(1 / thinning, rel=0.01)
    assert found["count"] == pytest.approx((1 - thinning ** (-1 / variance)) / np.e, rel=0.01)


@pytest.mark.parametrize("log_hazard", [-2, 0, 2])
def test_a_rising_rate_among_those_who_soon_die(log_hazard):
    rates = {"log_rate": 0, "shape": 2, "frailty_sd": 2}
    fit = stated(rates, {"log_rate": log_hazard, "frailty_loading": 1}, baseline="weibull")
    u = np.linspace(-16, 16, 4001)
    hazard, weights = np.exp(log_hazard + u), stats.norm.pdf(u, 0, 2) * (u[1] - u[0])
    expected = weights @ (2 * np.exp(u) / hazard**2 * stats.gamma.cdf(10 * hazard, 2))
    assert means(fit.population(10))["count"] == pytest.approx(expected, rel=0.01)


def test_a_horizon_far_beyond_most_deaths():
    rates, deaths = {"log_rate": 0, "time": 0.5}, {"log_rate": np.log(20)}
    found = means(stated(rates, deaths, frailty=None).population(10))
    assert found["count"] == pytest.approx(1 / 19.5, rel=0.01)


@pytest.mark.parametrize("size", [300, 20_000])
def test_several_continuous_covariates_and_an_outlier(size):
    x, z, w = np.random.default_rng(2).normal(size=(3, size))
    x[0] = 9
    rates, deaths = {"log_rate": -1, "x": 1, "z": 0.7, "frailty_sd": 1}, {"log_rate": -2, "w": 1}
    found = means(stated(rates, deaths, {"x": x, "z": z, "w": w}).population(10))
    rate, hazard = np.exp(-0.5 + x + 0.7 * z), np.exp(-2 + w)
    alive = np.exp(-10 * hazard)
    assert found["survival"] == pytest.approx(alive.mean(), rel=0.01)
    assert found["rate"] == pytest.approx(alive @ rate / alive.sum(), rel=0.01)
    assert found["count"] == pytest.approx(np.mean(rate * (1 - alive) / hazard), rel=0.01)


def test_an_effect_that_changes_the_spread():
    rates = {"log_rate": -1, "trt:value(y)": 2, "frailty_sd": 1}
    found = means(stated(rates, covariates={"trt": [0, 1]}).effect({"trt": (0, 1)}, TIMES))
    assert found["rate"] == pytest.approx(np.exp(2 * (1 + 0.04 * TIMES**2)), rel=0.01)


def test_the_limits_of_a_wide_posterior_are_as_accurate():
    fit = stated({"log_rate": 0, "frailty_sd": 0.5}, draws=41)
    column = fit.summary().index.get_loc(("recurrent", "frailty_sd"))
    fit._posterior.draws[0, 5:8, column] = 5
    found = means(fit.population(1), "upper")
    assert found["rate"] == pytest.approx(np.exp(5**2 / 2), rel=0.01)


def test_an_accuracy_that_cannot_be_had_is_reported(monkeypatch):
    monkeypatch.setattr(standardising, "_POINTS", 32)
    monkeypatch.setattr(standardising, "_MOST_WORK", 64)
    with pytest.warns(jr.ConvergenceWarning, match="may be off by"):
        stated({"log_rate": -1, "value(y)": 1, "frailty_sd": 2}).population(TIMES)
