"""Values and slopes of every kind of term, against algebra and numerical differentiation."""

import numpy as np
import pandas as pd
import pytest
from cases import column
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

import jointrec_bayes as jr

SEEN = np.array([0.0, 0.4, 1.0, 1.5, 2.5, 3.0, 4.0])
VISITS = pd.DataFrame({"id": 1, "time": SEEN, "y": 1.0, "drug": [0, 0, 1, 1, 3, 3, 2]})
EVENTS = pd.DataFrame(
    {"id": 1, "start": [0.0, 2.0], "stop": [2.0, 6.0], "event": [1, 0], "dose": [1.0, 5.0]}
).assign(x=1.5, onset=1.25, arm=pd.Categorical(["B", "B"], ["A", "B"]))
TIMES = np.array([0.1, 0.7, 1.0, 1.25, 2.0, 2.2, 3.7, 4.0, 5.5])
WEIGHTS = [0.7, -1.3, 0.4, 2.1, -0.6]


def given(terms, beta, link="value(y)", effects=None):
    part = jr.Recurrent(f"Surv(start, stop, event) ~ {link}", baseline="constant", frailty=None)
    parameters = {"y": beta | {"sigma": 1}, "recurrent": {"log_rate": -1, link: 0.01}}
    return jr.JointModel(f"y ~ 0 + {terms}", part).given(VISITS, EVENTS, parameters, effects)


def curve(terms, beta, times=TIMES, **options):
    table = given(terms, beta, **options).trajectory(times)
    return column(table, "value")[0], column(table, "slope")[0]


def numbered(term, size):
    return {f"{term}[{k + 1}]": WEIGHTS[k] for k in range(size)}


def assert_follows(found, function):
    """Compare with a function, and with its second-order difference from the left."""
    step = 1e-5
    left = 3 * function(TIMES) - 4 * function(TIMES - step) + function(TIMES - 2 * step)
    assert_allclose(found[0], function(TIMES), atol=1e-10)
    assert_allclose(found[1], left / (2 * step), rtol=1e-6, atol=1e-7)


PLAIN = {
    "time": lambda t: t,
    "x": lambda t: 1.5 + 0 * t,
    "I(time^2)": lambda t: t**2,
    "I(time^1.5)": lambda t: t**1.5,
    "I(2^time)": lambda t: 2**t,
    "I(-time^2)": lambda t: -(t**2),
    "I((time - 2)^3)": lambda t: (t - 2) ** 3,
    "I((time + 1)^(time / 4))": lambda t: (t + 1) ** (t / 4),
    "I(time - onset)": lambda t: t - 1.25,
    "I(x * time / (1 + time))": lambda t: 1.5 * t / (1 + t),
    "I(time * (x > 1))": lambda t: t,
    "log(time + 1)": lambda t: np.log(t + 1),
    "sqrt(time + 0.5)": lambda t: np.sqrt(t + 0.5),
    "exp(-time / x)": lambda t: np.exp(-t / 1.5),
    "hinge(time, 2)": lambda t: np.maximum(t - 2, 0),
    "hinge(time, onset)": lambda t: np.maximum(t - 1.25, 0),
    "hinge(2, time)": lambda t: np.maximum(2 - t, 0),
    "I(hinge(time, 1)^2)": lambda t: np.maximum(t - 1, 0) ** 2,
    "time:x": lambda t: 1.5 * t,
    "time:log(time + 1)": lambda t: t * np.log(t + 1),
    "x:hinge(time, 2):exp(-time)": lambda t: 1.5 * np.maximum(t - 2, 0) * np.exp(-t),
}


@pytest.mark.parametrize("term", PLAIN)
def test_plain_terms(term):
    assert_follows(curve(term, {term: 0.7}), lambda t: 0.7 * PLAIN[term](t))


def test_a_category_by_time_with_an_offset():
    found = curve("time + time:arm + offset(x * time^2)", {"time": 0.5, "time:arm[T.B]": -2})
    assert_allclose(found, [-1.5 * TIMES + 1.5 * TIMES**2, -1.5 + 3 * TIMES])


def test_random_terms_are_differentiated_too():
    beta = {"time": 1, "sd(Intercept)": 1, "sd(hinge(time, 2))": 1}
    effects = pd.DataFrame({"id": [1], "Intercept": 3.0, "hinge(time, 2)": -2.0})
    found = curve("time + (1 + hinge(time, 2) || id)", beta, effects=effects)
    assert_allclose(found, [3 + TIMES - 2 * np.maximum(TIMES - 2, 0), np.where(TIMES > 2, -1, 1)])


def test_raw_polynomial():
    term = "poly(time, 3, raw=TRUE)"
    assert_follows(curve(term, numbered(term, 3)), np.polynomial.Polynomial([0, *WEIGHTS[:3]]))


def test_orthogonal_polynomial_keeps_the_basis_of_the_measurement_times():
    q, r = np.linalg.qr(np.vander(SEEN, 4, increasing=True))
    at_visits = (q * np.sign(np.diag(r)))[:, 1:] @ WEIGHTS[:3]
    expected = np.polynomial.Polynomial.fit(SEEN, at_visits, 3)
    assert_follows(curve("poly(time, 3)", numbered("poly(time, 3)", 3)), expected)


def continued(spline, lower, upper):
    def function(x):
        inside = np.clip(x, lower, upper)
        return spline(inside) + spline(inside, 1) * (x - inside)

    return function


@pytest.mark.parametrize(
    ("term", "knots", "degree", "argument"),
    [
        ("bs(time, 4)", [0, 1.5, 4], 3, np.asarray),
        ("bs(time, knots=c(1, 2), boundary_knots=c(0.5, 5))", [0.5, 1, 2, 5], 3, np.asarray),
        ("bs(time, knots=c(1, 2), degree=1)", [0, 1, 2, 4], 1, np.asarray),
        ("bs(-time, knots=c(-2, -1), degree=1)", [-4, -2, -1, 0], 1, np.negative),
        ("bs(log(time + 1), knots=1, degree=2)", [0, 1, np.log(5)], 2, np.log1p),
    ],
)
def test_b_splines_continue_as_lines(term, knots, degree, argument):
    size = len(knots) + degree - 2
    spline = BSpline(np.pad(knots, degree, "edge"), [0, *WEIGHTS[:size]], degree)
    expected = continued(spline, knots[0], knots[-1])
    assert_follows(curve(term, numbered(term, size)), lambda t: expected(argument(t)))


@pytest.mark.parametrize(
    ("term", "knots"),
    [
        ("ns(time, 3)", [0, 1, 2.5, 4]),
        ("ns(time, knots=c(1, 2), boundary_knots=c(0.5, 3))", [0.5, 1, 2, 3]),
    ],
)
def test_natural_splines_are_the_natural_interpolant_of_their_knots(term, knots):
    at_knots = curve(term, numbered(term, 3), knots)[0]
    assert at_knots[0] == pytest.approx(0)
    assert np.ptp(at_knots) > 0.1
    spline = CubicSpline(knots, at_knots, bc_type="natural")
    assert_follows(curve(term, numbered(term, 3)), continued(spline, knots[0], knots[-1]))


def test_covariates_are_carried_forward_with_no_slope_of_their_own():
    times = np.array([0.5, 1.0, 1.9, 2.1, 2.7, 5.0])
    drug, dose = np.array([0, 1, 1, 1, 3, 2]), np.array([1, 1, 1, 5, 5, 5])
    found = curve(
        "carried(drug) + dose + time:drug", {"drug": 2, "dose": 10, "time:drug": -1}, times
    )
    assert_allclose(found, [2 * drug + 10 * dose - times * drug, -drug], atol=1e-12)


def test_past_the_data_there_is_a_warning():
    with pytest.warns(jr.DataWarning, match="past the last follow-up"):
        assert_allclose(curve("I(time^2)", {"I(time^2)": 1}, [10]), [[100], [20]])


@pytest.mark.parametrize(
    "term", ["sqrt(time)", "I(time^0.3)", "sqrt(6 - time)", "sqrt(hinge(time, 1))"]
)
def test_an_infinite_slope_on_the_follow_up_is_an_error(term):
    with pytest.raises((jr.DataError, jr.FormulaError), match="finite"):
        given(term, {term: 1}, "slope(y)")


def test_an_infinite_slope_is_refused_only_where_it_is_read():
    assert_allclose(curve("sqrt(time)", {"sqrt(time)": 1}, [4]), [[2], [0.25]])
    with pytest.raises((jr.DataError, jr.FormulaError), match="finite"):
        curve("sqrt(time)", {"sqrt(time)": 1}, [0])


def test_a_step_in_time_is_an_error():
    with pytest.raises(jr.FormulaError, match="hinge"):
        given("I(time > 2)", {"I(time > 2)": 1})
