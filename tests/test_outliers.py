"""Gross outliers move neither a default prior, nor a Student-t fit, nor hide a subject's mode."""

import numpy as np
import pandas as pd
import pytest
from cases import column
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jointrec_bayes as jr
from jointrec_bayes.posterior import batching

RATE = "Surv(start, stop, event) ~"
SPOILERS = {
    "ten times": lambda y: 10 * y,
    "hundred times": lambda y: 100 * y,
    "code": lambda _: -99,
}


def robust(formula, terms, **options):
    marker = jr.Marker(formula, family="student_t")
    return jr.JointModel(marker, jr.Recurrent(f"{RATE} {terms}", baseline="constant", **options))


def spoilt(visits, how, share):
    rows, changed = visits.sample(frac=share, random_state=0).index, visits.copy()
    changed.loc[rows, "y"] = SPOILERS[how](visits.y[rows])
    return changed


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize("how", SPOILERS)
def test_outliers_barely_move_the_priors_of_links(plain_tables, family, how):
    visits, events = plain_tables
    marker = jr.Marker("y ~ time + (1 + time | id)", family=family)
    model = jr.JointModel(marker, f"{RATE} value(y) + slope(y)")
    clean, dirty = (
        model.prior_table(table, events)["upper"]["recurrent"][["value(y)", "slope(y)"]]
        for table in (visits, spoilt(visits, how, 0.02))
    )
    np.testing.assert_allclose(dirty, clean, rtol=0.15)


@pytest.mark.parametrize("how", SPOILERS)
def test_a_student_t_fit_finds_the_errors_among_outliers(plain_tables, plain_fit, how):
    visits, events = plain_tables
    model = robust("y ~ time + (1 + time | id)", "trt + value(y) + slope(y)")
    fit = model.fit(spoilt(visits, how, 0.02), events, seed=1, progress=False)
    assert fit.converged
    ours, clean = fit.summary(), plain_fit.summary()
    # The scale of a t with tails this heavy is some two thirds of the sd of the normal errors.
    assert 0.55 < ours["mean"]["y", "sigma"] / clean["mean"]["y", "sigma"] < 0.9
    link = "recurrent", "value(y)"
    assert ours["mean"][link] == pytest.approx(clean["mean"][link], abs=clean["sd"][link])


@pytest.mark.filterwarnings("ignore::jointrec_bayes.ConvergenceWarning")
@settings(max_examples=25)
@given(
    st.lists(st.booleans(), min_size=1, max_size=7),
    st.sampled_from([(1.0, -1.3), (0.2, 2.3), (3.0, 0.0)]),
    st.sampled_from([0.1, 0.25]),
    st.sampled_from([0, np.inf]),
)
def test_measurements_in_two_groups_are_integrated_over_every_mode(groups, levels, sigma, work):
    y, times = np.where(groups, *levels), np.arange(len(groups)) / 6
    truth = {
        "y": {"Intercept": 0, "sigma": sigma, "nu": 3, "sd(Intercept)": 1, "sd(time)": 0.4}
        | {"corr(Intercept, time)": 0},
        "recurrent": {"value(y)": 0.7, "log_rate": -1},
    }
    visits = pd.DataFrame({"id": 0, "time": times, "y": y})
    events = pd.DataFrame({"id": [0, 1], "start": 0.0, "stop": [1.0, 2.0], "event": 1})
    fit = robust("y ~ 1 + (1 + time | id)", "value(y)", frailty=None).given(visits, events, truth)

    level, slope = np.meshgrid(np.linspace(-5, 6, 700), np.linspace(-5, 5, 400))
    mass = stats.norm.pdf(level) * stats.norm.pdf(slope, 0, 0.4) * (11 / 699) * (10 / 399)
    for time, value in zip(times, y, strict=True):
        mass *= stats.t.pdf(value, 3, level + slope * time, sigma)
    at_start, growth = np.exp(-1 + 0.7 * level), 0.7 * slope
    mass *= at_start * np.exp(growth - at_start * np.expm1(growth) / growth)
    expected = np.average(at_start * np.exp(growth) * np.expm1(growth) / growth, weights=mass)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "WORTH_A_TAPE", work)
        assert fit.log_likelihood().sel(id=0).item() == pytest.approx(np.log(mass.sum()), abs=0.01)
        assert column(fit.forecast(horizon=1, ids=0), "count").item() == pytest.approx(
            expected, rel=0.01
        )
