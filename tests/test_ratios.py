"""Conditional rate ratios, and the words that go with them."""

import numpy as np
import pandas as pd
import pytest
from cases import case, cohort, recurrent, terminal
from numpy.testing import assert_allclose

import jointrec_bayes as jr

MARKER = {"Intercept": 2, "time": -0.5, "sigma": 1, "sd(Intercept)": 0.8, "sd(time)": 0.3}
VISITS = pd.DataFrame({"id": range(8), "time": 0.0, "y": 1.0})
EVENTS = pd.DataFrame({"id": range(8), "start": 0.0, "stop": 4.0, "event": [0, 1] * 4}).assign(
    arm=list("ABCABCAB"), age=[20, 30, 30, 40, 50, 60, 60, 70], dose=[1, 2] * 4
)


def given(terms, values, worse=None, **options):
    model = jr.JointModel(
        jr.Marker("y ~ time + (1 + time | id)", unit="mg/L", worse=worse),
        jr.Recurrent(f"Surv(start, stop, event) ~ {terms}", baseline="constant", **options),
        time_unit="years",
    )
    rates = [f"log_rate[{arm}]" for arm in "ABC"] if options else ["log_rate"]
    values = values | dict.fromkeys(rates, -1) | {"frailty_sd": 0.5}
    marker = MARKER | {"corr(Intercept, time)": 0.4}
    return model.given(VISITS, EVENTS, {"y": marker, "recurrent": values})


def logged(table):
    return pytest.approx(np.log(table["median"].item()))


@pytest.fixture(scope="module")
def fit():
    values = {"arm[T.B]": 0.3, "arm[T.C]": -0.2, "age": 0.02, "value(y)": 0.35, "slope(y)": -0.7}
    return given("arm + age + value(y, ref=3, per=10) + slope(y, per=2)", values)


def test_each_ratio_states_its_increment_unit_and_conditions(fit):
    table = fit.rate_ratios().query("quantity == 'rate_ratio'").set_index("term")
    assert_allclose(np.log(table["median"]), [0.3, -0.2, 0.02, 0.35, -0.7])
    assert table.increment.tolist() == [1, 1, 1, 10, 2]
    assert table.unit[["value(y)", "slope(y)"]].tolist() == ["mg/L", "mg/L per year"]
    assert table.unit["arm[T.C]"] == "arm C against A"
    assert table.held_fixed["slope(y)"] == "time, arm, age, value(y), frailty"


def test_a_unit_spells_the_time_column_in_full():
    model = jr.JointModel(
        "y ~ since_diagnosis + (1 + since_diagnosis || id)",
        jr.Recurrent("Surv(start, stop, event) ~ slope(y)", baseline="constant", frailty=None),
        time="since_diagnosis",
    )
    marker = {term.replace("time", "since_diagnosis"): value for term, value in MARKER.items()}
    parameters = {"y": marker, "recurrent": {"slope(y)": 0.3, "log_rate": -1}}
    fit = model.given(VISITS.rename(columns={"time": "since_diagnosis"}), EVENTS, parameters)
    assert set(fit.rate_ratios().unit) == {"units of y per unit of since_diagnosis"}


def test_ratios_per_sd_of_the_latent_feature(fit):
    # Over time uniform on (0, 4): Var t = 4/3, E t = 2 and E t^2 = 16/3.
    sd = np.sqrt(0.25 * 4 / 3 + 0.64 + 2 * 2 * 0.4 * 0.8 * 0.3 + 0.09 * 16 / 3)
    table = fit.rate_ratios().query("quantity == 'rate_ratio_per_sd'")
    assert_allclose(table.increment, [sd, 0.3])
    assert_allclose(np.log(table["median"]), [0.35 * sd / 10, -0.7 * 0.3 / 2])


def test_the_sd_of_a_curved_trajectory():
    part = jr.Recurrent("Surv(start, stop, event) ~ slope(y)", baseline="constant", frailty=None)
    term = "bs(time, knots=c(0.2), degree=1, boundary_knots=c(0, 4))"
    marker = {"Intercept": 0, f"{term}[1]": 1, f"{term}[2]": 1, "sigma": 1}
    values = {"y": marker, "recurrent": {"log_rate": 0, "slope(y)": 0.1}}
    table = jr.JointModel(f"y ~ {term}", part).given(VISITS, EVENTS, values).rate_ratios()
    assert table.increment[1] == pytest.approx(5 * np.sqrt(0.05 * 0.95), rel=0.01)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"value(y)": 5}, 0.175),
        ({"value( y )": (20, 0)}, -0.7),
        ({"arm": ("B", "C")}, -0.5),
        ({"arm": ("B", "B")}, 0),
        ({"value(y)": 10, "slope(y)": -1, "age": 10, "arm": ("A", "B")}, 0.35 + 0.35 + 0.2 + 0.3),
    ],
)
def test_contrasts_are_in_the_markers_units(fit, changes, expected):
    assert logged(fit.contrast(changes)) == expected


def test_draws(fit):
    assert_allclose(fit.rate_ratios(draws=True).rate_ratio[0], fit.rate_ratios()["median"])
    assert_allclose(fit.contrast({"age": 10}, draws=True).rate_ratio, [[np.exp(0.2)]])


def test_an_interaction_needs_its_partner():
    values = {"dose": 0.1, "value(y)": 0.4, "dose:value(y)": -0.3}
    fit = given("dose * value(y, ref=3, per=2)", values)
    assert logged(fit.contrast({"value(y)": 4}, at={"dose": 2})) == 2 * (0.4 - 0.6)
    assert logged(fit.contrast({"dose": 1}, at={"value(y)": 7})) == 0.1 - 0.6
    assert logged(fit.contrast({"dose": (1, 2), "value(y)": (3, 5)})) == 0.1 + 0.4 - 0.6
    notes = fit.rate_ratios().query("quantity == 'rate_ratio'").set_index("term").note
    assert "ratio of rate ratios" in notes["dose:value(y)"]
    assert notes["dose"] == "With value(y) at 3."
    assert notes["value(y)"] == "With dose at 0."
    with pytest.raises(jr.FormulaError, match="at="):
        fit.contrast({"value(y)": 4})
    with pytest.raises(jr.FormulaError, match="Give a pair"):
        fit.contrast({"value(y)": 4, "dose": 1})


def test_a_curve_is_shown_across_its_quartiles():
    fit = given("age + I(age^2)", {"age": 0.1, "I(age^2)": -0.001})
    assert logged(fit.rate_ratios()) == 0.1 * 30 - 0.001 * (60**2 - 30**2)
    assert logged(fit.contrast({"age": (20, 40)})) == 2 - 1.2
    with pytest.raises(jr.FormulaError, match="where age starts"):
        fit.contrast({"age": 10})


def test_an_association_that_changes_with_time_is_shown_at_its_quartiles():
    term = "value(y):poly(time, 2, raw=TRUE)"
    fit = given(f"value(y) + {term}", {"value(y)": 0.5, f"{term}[1]": -0.2, f"{term}[2]": 0.03})
    assert logged(fit.contrast({"value(y)": 2}, at={"time": 3})) == 2 * (0.5 - 0.6 + 0.27)
    table = fit.rate_ratios().query("note.str.startswith('At')")
    times = table.note.str.extract(r"time = ([\d.]+)\.")[0].astype(float)
    assert_allclose(times, [1, 2, 3], atol=0.1)
    assert_allclose(np.log(table["median"]), 0.5 - 0.2 * times + 0.03 * times**2)


def test_transformed_covariates_offsets_and_capped_history():
    values = {"log(age)": 0.5, "prior_events(cap=2)": 0.3}
    fit = given("log(age) + prior_events(cap=2) + offset(log(dose))", values)
    assert logged(fit.contrast({"age": (20, 80), "dose": (1, 3)})) == np.log(6)
    assert logged(fit.contrast({"prior_events": (1, 5)})) == 0.3
    assert logged(fit.contrast({"prior_events": 1})) == 0.3
    assert logged(fit.contrast({"prior_events": -1})) == -0.3
    with pytest.raises(jr.FormulaError, match="Give a pair"):
        fit.contrast({"prior_events": 5})
    with pytest.raises(jr.DataError, match="is a count"):
        fit.contrast({"prior_events": (-1, 1)})
    with pytest.raises(jr.DataError, match="not finite"):
        fit.contrast({"age": (0, 10)})


@pytest.mark.parametrize(
    ("worse", "way", "ratio"), [("low", "lower", 1.65), ("high", "higher", 0.607)]
)
def test_worse_says_which_way_deterioration_points(worse, way, ratio):
    fit = given("slope(y)", {"slope(y)": -0.5}, worse)
    words = f"Deterioration is a {way} slope(y): 1 that way goes with {ratio} times the rate."
    assert fit.rate_ratios().note[0] == words
    assert [fit.contrast({"slope(y)": step}).note.item() for step in (1, -1)] == [words] * 2


def test_a_contrast_that_no_trajectory_supports_says_so():
    fit = given("slope(y) + shared(y, time)", {"slope(y)": -0.5, "shared(y, time)": 0.2})
    with pytest.warns(jr.IdentifiabilityWarning, match="No subject's trajectory"):
        table = fit.contrast({"slope(y)": 1})
    assert logged(table) == -0.5
    assert "extrapolation" in table.note.item()
    assert fit.rate_ratios().note.str.contains("extrapolation").all()
    assert logged(fit.contrast({"slope(y)": 1, "shared(y, time)": 1})) == -0.3


def test_each_part_has_its_own_ratios():
    fit = case(recurrent("value(y)"), terminal("value(y, ref=1, per=2)")).given(*cohort())
    assert logged(fit.contrast({"value(y)": 1})) == 0.5
    assert logged(fit.contrast({"value(y)": 1}, part="terminal")) == 0.45
    assert fit.rate_ratios().part.tolist() == ["recurrent"] * 2 + ["terminal"] * 2


def test_a_model_with_no_terms_has_no_ratios():
    assert given("1", {}).rate_ratios().empty


def test_strata_have_no_ratio():
    with pytest.raises(jr.FormulaError, match="own baseline"):
        given("age", {"age": 0.1}, strata="arm").contrast({"arm": ("A", "B")})


@pytest.mark.parametrize(
    ("changes", "options", "error", "words"),
    [
        ({}, {}, jr.FormulaError, "is a dict"),
        ({"y": 1}, {}, jr.FormulaError, r"value\(y\)"),
        ({1: 1}, {}, jr.FormulaError, "not in the formula"),
        ({"age": 1}, {"at": {"age": 3}}, jr.FormulaError, "repeated"),
        ({"age": 1}, {"part": "death"}, jr.FormulaError, "recurrent"),
        ({"age": 1}, {"prob": 95}, jr.FormulaError, "prob"),
        ({"arm": 1}, {}, jr.DataError, "pair"),
        ({"arm": ("A", "Z")}, {}, jr.DataError, "levels"),
        ({"age": np.nan}, {}, jr.DataError, "number"),
        ({"age": (1, 2, 3)}, {}, jr.DataError, "number"),
    ],
)
def test_bad_contrasts(fit, changes, options, error, words):
    with pytest.raises(error, match=words):
        fit.contrast(changes, **options)
