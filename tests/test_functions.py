"""Formula functions, against the same thing computed by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from small_study import joint, likelihood, stated_fit, study, terms_of

import jointrec_bayes as jr
from jointrec_bayes.spec.calculus import solve
from jointrec_bayes.spec.syntax import parse

VISITS, EVENTS = study()
AGES = EVENTS.groupby("id").age.first()


@pytest.mark.parametrize(
    ("term", "by_hand"),
    [
        ("abs(age - 55)", lambda t: (t.age - 55).abs()),
        ("pmin(age, 60)", lambda t: t.age.clip(upper=60)),
        ("pmax(age, 50, id * 6)", lambda t: np.maximum(t.age.clip(lower=50), t.id * 6)),
        ("ifelse(arm == 'A', age, 0)", lambda t: t.age * (t.arm == "A")),
        ("ifelse(age > 55, 'old', 'young')", lambda t: np.where(t.age > 55, "old", "young")),
        ("cos(2 * pi * age / 7)", lambda t: np.cos(2 * np.pi * t.age / 7)),
        ("scale(age)", lambda t: (t.age - AGES.mean()) / AGES.std()),
        ("scale(age, scale=F)", lambda t: t.age - AGES.mean()),
        ("scale(age, FALSE)", lambda t: t.age / np.sqrt(np.sum(AGES**2) / (len(AGES) - 1))),
        ("scale(age, center=50, scale=1)", lambda t: t.age - 50),
        ("I(scale(age)^2)", lambda t: (t.age - AGES.mean()) ** 2 / AGES.var()),
        ("cut(age, c(0, 47, 61, Inf))", lambda t: pd.cut(t.age, [0, 47, 61, np.inf])),
        ("cut(age, seq(33, 75, 14), right=F)", lambda t: pd.cut(t.age, [33, 47, 61, 75], False)),
        (
            "C(cut(age, c(0, 47, 99), c('a', 'b')), ref='b')",
            lambda t: np.where(t.age > 47, "first", "second"),
        ),
    ],
)
def test_a_function_of_covariates_equals_its_column(term, by_hand):
    events = EVENTS.assign(x=by_hand(EVENTS))
    assert likelihood(joint(term, None), None, EVENTS) == pytest.approx(
        likelihood(joint("x", None), None, events)
    )


def test_new_subjects_are_scaled_as_the_fitted_ones_were():
    truth = {"recurrent": {"scale(age)": 1, "log_rate": 0}}
    fit = joint("scale(age)", None).given(None, EVENTS, truth)
    found = fit.intensity([1], events=EVENTS[EVENTS.id == 1])["mean"]
    np.testing.assert_allclose(found, np.exp((AGES[1] - AGES.mean()) / AGES.std()))


def test_a_marker_is_scaled_over_its_measurements():
    visits = VISITS.drop(index=[1, 2, 5])
    truth = {"y": {"scale(time)": 1, "sigma": 1}, "recurrent": {"log_rate": 0}}
    found = joint("1", "y ~ 0 + scale(time)").given(visits, EVENTS, truth).trajectory([2], ids=[1])
    np.testing.assert_allclose(
        found["mean"], np.array([2 - visits.time.mean(), 1]) / visits.time.std()
    )


def test_a_value_outside_the_breaks_is_refused():
    with pytest.raises(jr.DataError, match=r"no band for 41\.0.*include\.lowest"):
        joint("cut(age, c(41, 50, 99))").prior_table(VISITS, EVENTS)
    term = "cut(age, c(41, 50, 99), include.lowest=TRUE)"
    assert terms_of(joint(f"C({term}, ref='(50,99]')"), VISITS, EVENTS)[0] == f"{term}[T.[41,50]]"


CURVES = {
    "abs(time - 1.3)": lambda t: abs(t - 1.3),
    "pmin(time, 0.7, 3 - time)": lambda t: min(t, 0.7, 3 - t),
    "pmax(log1p(time), 0.5)": lambda t: max(np.log1p(t), 0.5),
    "ifelse(time < 1.1, time^2, 1.1 * time)": lambda t: t * min(t, 1.1),
    "ifelse(log1p(time) > 1, log1p(time), 1)": lambda t: max(np.log1p(t), 1),
    "hinge((time - 1)^2, 0.25)": lambda t: max((t - 1) ** 2 - 0.25, 0),
    "sin(2 * pi * time)": lambda t: np.sin(2 * np.pi * t),
    "abs(cos(5 * time))": lambda t: abs(np.cos(5 * t)),
}
ONE_VISIT = pd.DataFrame({"id": [1], "time": [0.0], "y": [0.0]})
ONE_ROW = pd.DataFrame({"id": [1], "start": [0.0], "stop": [4.0], "event": [0]})


def integral(curve, upper):
    times = np.linspace(0, upper, 40_001)
    return integrate.simpson([curve(t) for t in times], x=times)


def fit_of(term, link):
    truth = {"y": {term: 1, "sigma": 1}, "recurrent": {link: 0.5, "log_rate": 0}}
    return joint(link, f"y ~ 0 + {term}").given(ONE_VISIT, ONE_ROW, truth)


@pytest.mark.parametrize("term", CURVES)
def test_slopes_and_integrals_of_a_curve_in_time(term):
    curve, times = CURVES[term], np.array([0.2, 0.5, 0.7, 1.1, 1.3, 2.0, 2.6])

    def slope(t):
        return (curve(t - 1e-9) - curve(t - 1e-7)) / (1e-7 - 1e-9)

    fit = fit_of(term, "slope(y)")
    found = fit.trajectory(times).groupby("quantity")["mean"].apply(list)
    assert found["value"] == pytest.approx([curve(t) for t in times], abs=1e-12)
    assert found["slope"] == pytest.approx([slope(t) for t in times], abs=1e-5)
    mass = integral(lambda t: np.exp(0.5 * slope(t)), 4)
    assert fit.log_likelihood().item() == pytest.approx(
        stats.norm.logpdf(curve(0)) - mass, rel=2e-4
    )
    count = fit.forecast(landmark=0, horizon=4).query("quantity == 'count'")["mean"].item()
    assert count == pytest.approx(mass, rel=3e-3)
    rate = fit_of(term, "area(y)").intensity([3.9])["mean"][0]
    assert 2 * np.log(rate) == pytest.approx(integral(curve, 3.9), abs=1e-6)


@settings(max_examples=15, deadline=None)
@given(st.floats(0.01, 3.99), st.booleans())
def test_a_step_in_the_rate_is_integrated_exactly(knot, as_bands):
    term = (
        f"cut(time, c(0, {knot}, 4), c('a', 'b'))" if as_bands else f"ifelse(time > {knot}, 1, 0)"
    )
    truth = {"recurrent": {term + "[T.b]" * as_bands: 1, "log_rate": 0}}
    fit = joint(term, None).given(None, ONE_ROW.assign(event=1), truth)
    assert fit.log_likelihood().item() == pytest.approx(1 - knot - np.e * (4 - knot))


def test_a_step_in_the_rate_is_simulated():
    term = "cut(time, c(0, 1.3, Inf), c('early', 'late'))"
    truth = {"recurrent": {f"{term}[T.late]": 2, "log_rate": 0}}
    events = joint(term, None).simulate(truth, 1000, follow_up=2, seed=1)[1].query("event == 1")
    expected = 1000 * np.array([1.3, 0.7 * np.e**2])
    assert np.all(np.abs(np.bincount(events.stop > 1.3) - expected) < 4 * np.sqrt(expected))


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("ifelse(time > 1, 1, 0)", "step in time"),
        ("ifelse(time > 1, time, 0)", "step in time"),
        ("ifelse(time > 1, 1 * (arm == 'A'), 0)", "step in time"),
        ("cut(time, c(0, 1, 9))", "step in time"),
        ("ifelse(time == 1, 1, 0)", "compare time"),
        ("abs(time - exp(time))", "cannot all be found"),
        ("abs(scale(time))", "write out the centre"),
        ("cut(age, 3)", "list three or more"),
        ("cut(age, c(0, 50, 99), c('a'))", "2 different labels"),
        ("ifelse(age > 1, 'a', 0)", "either numbers"),
        ("pmin(age)", r"pmin\(a, b\)"),
        ("offset(scale(age))", "write out"),
        ("Q('body mass')", "`body mass`"),
        ("body mass", "`body mass`"),
        ("C(arm, Treatment('B'))", r"C\(arm, ref='B'\)"),
        ("C(arm, Treatment(reference='B'))", r"C\(arm, ref='B'\)"),
        ("C(arm, Treatment)", "ref="),
    ],
)
def test_what_cannot_be_done_comes_with_advice(term, advice):
    with pytest.raises(jr.FormulaError, match=advice):
        joint("1", f"y ~ {term}")


def test_a_wave_that_is_zero_at_every_visit_is_not_fitted_to_its_rounding():
    visits = VISITS.assign(time=VISITS.groupby("id").cumcount() / 2)
    with pytest.raises(jr.DataError, match=r"sin\(2 \* pi \* time\) is constant"):
        joint("1", "y ~ sin(2 * pi * time)").fit(visits, EVENTS)


def test_pi_is_a_column_outside_a_wave():
    events = EVENTS.rename(columns={"age": "pi"})
    assert likelihood(joint("I(pi * 2)", None), None, events) == pytest.approx(
        likelihood(joint("I(age * 2)", None), None, EVENTS)
    )


def test_learnt_scales_and_bands_are_saved(tmp_path):
    model = joint("ns(scale(age), 2) + value(y):cut(time, c(0, 1, Inf))", "y ~ (scale(time) | id)")
    fit = stated_fit(model, VISITS, EVENTS)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(jr.load(tmp_path / "fit.nc").log_likelihood(), fit.log_likelihood())


@pytest.mark.parametrize(
    ("nested", "brackets"),
    [
        ("(1 | site/id)", "(1 | site) + (1 | id)"),
        ("(1 | site) + (1 + time | site:id)", "(1 | site) + (1 + time | id)"),
        ("(1 | region/site/id)", "(1 | region) + (1 | site) + (1 | id)"),
    ],
)
def test_nested_groups_are_their_brackets(nested, brackets):
    visits = VISITS.assign(region=np.where(VISITS.site == "p", "north", "south"))
    found, expected = (joint(marker=f"y ~ time + {each}") for each in (nested, brackets))
    pd.testing.assert_frame_equal(
        found.prior_table(visits, EVENTS), expected.prior_table(visits, EVENTS)
    )


def test_groups_that_are_not_nested_are_refused():
    with pytest.raises(jr.DataError, match="site is not nested in arm"):
        joint("(1 | arm/site)").prior_table(VISITS, EVENTS)
    moved = VISITS.assign(ward=np.where((VISITS.id == 2) & (VISITS.time > 0), "a", "b"))
    with pytest.raises(jr.DataError, match="id is not nested in ward: 2 "):
        joint(marker="y ~ (1 | ward/id)").prior_table(moved, EVENTS)
    with pytest.raises(jr.FormulaError, match="a bracket of its own"):
        joint(marker="y ~ (1 + time | site/id)")


@pytest.mark.parametrize(
    ("left", "raw"), [("I(y^3)", [-2, 2]), ("I(y^0.25)", [0, 4096]), ("I(y^2)", [0, 8**0.5])]
)
def test_a_power_is_undone_to_the_nearest_possible_value(left, raw):
    np.testing.assert_allclose(solve(parse(left), np.array([-8.0, 8.0])), raw)
