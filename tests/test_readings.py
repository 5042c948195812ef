"""A covariate that changes between visits shifts either the measurement or the marker itself."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from small_study import joint, likelihood, some_parameters, stated_fit, study, terms_of

import jointrec_bayes as jr

VISITS, EVENTS = study()
_RNG = np.random.default_rng(0)
VISITS = VISITS.assign(
    fed=_RNG.integers(2, size=len(VISITS)),
    hours=_RNG.uniform(1, 12, len(VISITS)),
    assay=_RNG.choice(["new", "old"], len(VISITS)),
)
LINKS = "value(y) + slope(y) + area(y)"


def model(terms, links=LINKS, **options):
    return joint(links, jr.Marker(f"y ~ time + {terms} + (1 + time | id)", **options))


@pytest.mark.parametrize(
    ("terms", "links", "column"),
    [
        ("fed", "value(y)", "fed"),
        ("assay", "area(y)", "assay"),
        ("log(hours)", "ns(average(y), 2)", "hours"),
        ("time:fed", "slope(y)", "fed"),
        ("offset(hours)", "value(y, lag=1)", "hours"),
        ("(1 | assay)", "value(y)", "assay"),
        ("(0 + fed | id)", "value(y)", "fed"),
        ("reading(hours) + I(hours^2)", "value(y)", "hours"),
    ],
)
def test_a_bare_covariate_that_moves_a_link_is_refused(terms, links, column):
    with pytest.raises(jr.DataError, match=rf"reading\({column}\).*carried\({column}\)"):
        model(terms, links).prior_table(VISITS, EVENTS)


@pytest.mark.parametrize("links", ["slope(y)", "shared(y)", "arm"])
def test_one_that_moves_no_link_needs_no_wrapper(links):
    assert likelihood(model("fed", links), VISITS, EVENTS) == pytest.approx(
        likelihood(model("reading(fed)", links), VISITS, EVENTS), rel=1e-4
    )


def test_one_that_is_only_in_events_needs_no_wrapper():
    events = EVENTS.assign(dose=EVENTS.index % 3)
    assert "dose" in terms_of(model("dose"), VISITS, events, "y")


SHIFTS = [
    ("reading(fed)", {"fed": 3}, "3 * fed"),
    ("reading(fed + hours)", {"fed": 3, "hours": 1}, "3 * fed + hours"),
    ("reading(hours - 1)", {"I(hours - 1)": 2}, "2 * (hours - 1)"),
    ("reading(log(hours))", {"log(hours)": 2}, "2 * log(hours)"),
    ("reading(assay)", {"assay[T.old]": 2}, "2 * (assay == 'old')"),
    ("C(reading(assay), ref='old')", {"assay[T.new]": 2}, "2 * (assay == 'new')"),
    ("time:reading(fed)", {"time:fed": 2}, "2 * time * fed"),
    ("reading(time > 1)", {"I(time > 1)": 2}, "2 * (time > 1)"),
    ("offset(reading(log(hours)))", {}, "log(hours)"),
    (
        "reading(poly(hours, 2, raw=T))",
        {"poly(hours, 2, raw=T)[1]": 1, "poly(hours, 2, raw=T)[2]": 0.1},
        "hours + 0.1 * hours**2",
    ),
    (
        "(1 | reading(assay))",
        {"sd(assay)": 1, "assay[new]": 1, "assay[old]": -1},
        "1 - 2 * (assay == 'old')",
    ),
]


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize(("terms", "values", "shift"), SHIFTS, ids=[s[0] for s in SHIFTS])
def test_a_reading_equals_correcting_the_measurements_by_hand(terms, values, shift, family):
    plain = model("1", family=family)
    truth = some_parameters(plain, VISITS, EVENTS)
    truth["y"] |= {"Intercept": 3} | ({"nu": 5} if family == "student_t" else {})
    truth["recurrent"]["value(y)"] = 0.3
    expected = plain.given(VISITS, EVENTS, truth)
    shifted = VISITS.assign(y=VISITS.y + VISITS.eval(shift, engine="python"))
    truth["y"] |= values
    found = model(terms, family=family).given(shifted, EVENTS, truth)
    np.testing.assert_allclose(found.log_likelihood(), expected.log_likelihood(), rtol=1e-7)
    for ask in (lambda f: f.trajectory([0.5, 1.5]), lambda f: f.forecast(landmark=1, horizon=1)):
        np.testing.assert_allclose(ask(found)["mean"], ask(expected)["mean"], atol=1e-6)


def test_without_a_dropped_level_the_marker_is_at_the_reference():
    cells = joint("value(y)", "y ~ 0 + reading(assay)")
    truth = {"assay[new]": 2, "assay[old]": 5, "sigma": 1}
    fit = cells.given(VISITS, EVENTS, {"y": truth, "recurrent": {"value(y)": 0.5, "log_rate": -1}})
    marker = stats.norm.logpdf(VISITS.y, np.where(VISITS.assay == "new", 2, 5)).sum()
    # The rate is exp(-1 + 0.5 * 2) throughout.
    assert fit.log_likelihood().sum() == pytest.approx(marker - (EVENTS.stop - EVENTS.start).sum())


def test_a_carried_covariate_holds_until_the_next_visit():
    truth = {
        "y": {"Intercept": 0, "hours": 1, "sigma": 1},
        "recurrent": {"value(y)": 0.1, "log_rate": 0},
    }
    fit = joint("value(y)", "y ~ carried(hours)").given(VISITS, EVENTS, truth)
    own = VISITS[VISITS.id == 1]
    found = fit.trajectory(own.time.to_numpy() + 0.01, ids=[1]).query("quantity == 'value'")
    np.testing.assert_allclose(found["mean"], own.hours)


def test_a_reading_simulates_and_saves(tmp_path):
    truth = {
        "y": {"Intercept": 0, "fed": 5, "sigma": 0.1},
        "recurrent": {"value(y)": 1, "log_rate": 0},
    }
    meal = joint("value(y)", "y ~ reading(fed)")
    subjects = pd.DataFrame({"fed": [0, 1] * 200})
    visits, events = meal.simulate(truth, subjects, visit_times=[0], follow_up=1, seed=1)
    np.testing.assert_allclose(visits.groupby("fed").y.mean(), [0, 5], atol=0.05)
    np.testing.assert_allclose(events.groupby("fed").event.sum(), 200, atol=60)
    meal.given(VISITS, EVENTS, truth).save(tmp_path / "fit.nc")
    visits, events = jr.load(tmp_path / "fit.nc").simulate(seed=1)
    np.testing.assert_allclose(visits.y, 5 * VISITS.fed, atol=0.5)
    assert events.event.sum() < 2 * (EVENTS.stop - EVENTS.start).sum()


def test_a_subject_with_no_visit_needs_no_reading():
    fit = stated_fit(model("reading(assay)"), VISITS[VISITS.id > 1], EVENTS)
    plain = stated_fit(model("reading(assay)"), VISITS, EVENTS)
    own = fit.forecast(landmark=1, horizon=1, ids=[1])["mean"]
    new = plain.forecast(events=EVENTS[EVENTS.id == 1], landmark=1, horizon=1)["mean"]
    np.testing.assert_allclose(own, new, rtol=1e-3)
    np.testing.assert_allclose(fit.population([1])["mean"], plain.population([1])["mean"])


@pytest.mark.parametrize(
    ("terms", "links", "advice"),
    [
        ("I(time * reading(fed))", "1", r"time:reading\(x\)"),
        ("reading(fed) + time:fed", "1", "two ways"),
        ("reading(fed, hours)", "1", r"Write reading\(x\)"),
        ("offset(reading(fed) + hours)", "1", "two offsets"),
        ("1", "reading(fed)", "marker's formula"),
    ],
)
def test_misplaced_wrappers(terms, links, advice):
    with pytest.raises(jr.FormulaError, match=advice):
        model(terms, links)


def test_a_fit_finds_the_link_behind_a_large_effect_of_the_reading():
    truth = {
        "y": {"Intercept": 0, "fed": 0, "sigma": 0.5, "sd(Intercept)": 1},
        "recurrent": {"value(y)": 0.8, "log_rate": 0},
    }
    meal = joint("value(y)", "y ~ reading(fed) + (1 | id)")
    subjects = pd.DataFrame({"fed": np.zeros(200)})
    visits, events = meal.simulate(
        truth, subjects, visit_times=[0, 0.5, 1, 1.5], follow_up=2, seed=1
    )
    fed = np.random.default_rng(1).integers(2, size=len(visits))
    visits = visits.assign(fed=fed, y=visits.y + 4 * fed)
    fit = meal.fit(visits, events.drop(columns="fed"), seed=1, progress=False)
    found = fit.parameters()
    assert found["y"]["fed"] == pytest.approx(4, abs=0.15)
    assert found["recurrent"]["value(y)"] == pytest.approx(0.8, abs=0.2)
    residuals = fit.residuals().query("kind == 'marker'").residual
    assert residuals.groupby(fed).mean().abs().max() < 0.2
