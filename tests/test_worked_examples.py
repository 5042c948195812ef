"""The textbook intensities and rate ratios, to every digit that is quoted."""

import numpy as np
import pandas as pd
import pytest

import jointrec_bayes as jr

VISITS = pd.DataFrame({"id": 1, "time": [0.0, 2.0, 4.0], "y": [11.0, 12.0, 13.0]})
EVENTS = pd.DataFrame({"id": [1], "start": 0.0, "stop": 5.0, "event": 0, "w": 1.0})
LINE = {"sigma": 1, "sd(Intercept)": 1, "sd(time)": 1, "corr(Intercept, time)": 0}


def mean(table, quantity):
    return table.loc[table.quantity == quantity, "mean"].item()


def given(fixed, beta, terms, values, effects):
    part = jr.Recurrent(f"Surv(start, stop, event) ~ {terms}", baseline="constant")
    model = jr.JointModel(f"y ~ {fixed} + (1 + time | id)", part)
    parameters = {"y": beta | LINE, "recurrent": values | {"frailty_sd": 1}}
    return model.given(VISITS, EVENTS, parameters, pd.DataFrame(effects).assign(id=1))


def on_level(link, values, shifts=(0.0,), frailty=0.0):
    effects = {"Intercept": shifts, "time": 0.0, "frailty": frailty}
    return given("1", {"Intercept": 100}, link, values, effects)


def test_value_slope_and_intensity_of_a_quadratic_trajectory():
    fit = given(
        "time + I(time^2)",
        {"Intercept": 12, "time": 0.6, "I(time^2)": -0.05},
        "w + value(y) + slope(y) + shared(y)",
        {"log_rate": np.log(0.08), "w": 0.2, "value(y)": 0.1, "slope(y)": -0.7}
        | {"shared(y, Intercept)": 0.15, "shared(y, time)": 0.3},
        {"Intercept": [-1], "time": 0.1, "frailty": 0.0},
    )
    assert mean(fit.trajectory(4), "value") == pytest.approx(13.0)
    assert mean(fit.trajectory(4), "slope") == pytest.approx(0.30)
    assert round(mean(fit.intensity(4), "averaged"), 4) == 0.2578


def test_a_slope_contrast_in_both_directions():
    fit = on_level("value(y) + slope(y)", {"log_rate": 0, "value(y)": 0.01, "slope(y)": -0.5})
    assert round(mean(fit.contrast({"slope(y)": (-0.4, 0.6)}), "rate_ratio"), 4) == 0.6065
    assert round(mean(fit.contrast({"slope(y)": (0.6, -0.4)}), "rate_ratio"), 3) == 1.649


@pytest.mark.parametrize(("shift", "rate"), [(0, 0.04421), (20, 0.08903)])
def test_intensities_at_two_current_values(shift, rate):
    values = {"log_rate": np.log(0.04), "w": 0.06, "value(y)": 0.35}
    fit = on_level("w + value(y, ref=100, per=10)", values, [shift], frailty=0.04)
    found = mean(fit.intensity(2), "averaged")
    assert found == pytest.approx(0.04 * np.exp(0.1 + 0.035 * shift))
    # 0.04 exp(0.8) is 0.0890216, so the quoted 0.08903 is one out in its last digit.
    assert found == pytest.approx(rate, abs=1e-5)
    assert round(mean(fit.contrast({"value(y)": (100, 120)}), "rate_ratio"), 3) == 2.014


def test_averaging_is_not_plugging_in():
    values = {"log_rate": np.log(0.05), "value(y)": 0.4}
    rates = on_level("value(y, ref=100, per=10)", values, [0, 20]).intensity(2)
    assert round(mean(rates, "averaged"), 5) == 0.08064
    assert round(mean(rates, "plug_in"), 5) == 0.07459


def test_a_ratio_is_for_the_stated_increment():
    fit = on_level("value(y, ref=50, per=5)", {"log_rate": 0, "value(y)": -0.2})
    assert round(mean(fit.rate_ratios(), "rate_ratio"), 4) == 0.8187
    assert round(mean(fit.contrast({"value(y)": 5}), "rate_ratio"), 4) == 0.8187
    assert round(mean(fit.contrast({"value(y)": 10}), "rate_ratio"), 4) == 0.6703
