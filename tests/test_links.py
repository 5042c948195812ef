"""Areas, lags, interactions and nonlinear links, against hand algebra and brute force."""

import cases
import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import integrate, interpolate

import jointrec_bayes as jr

VISITS, EVENTS = cases.cohort()
EFFECTS = pd.DataFrame({"id": [1, 2, 3, 4], "Intercept": [0.4, -0.7, 0.1, 1.2]})
TIMES = [0.3, 0.8, 1.45, 1.9, 2.9, 3.5]
SUBJECTS = oracle.subjects(oracle.Model([]), VISITS, EVENTS)
HAT = "bs(time, knots=c(1.3), degree=1, boundary_knots=c(0, 4))"
CUBIC = "bs(time, knots=c(1.3), boundary_knots=c(0, 4))"
_hat = interpolate.make_interp_spline([0, 1.3, 4], [0, 3, -2], k=1)
_cubic = interpolate.BSpline([0, 0, 0, 0, 1.3, 4, 4, 4, 4], [0, 1.5, -1, 0.8, 0.2], 3)


def numbered(term, values):
    return {f"{term}[{k}]": value for k, value in enumerate(values, start=1)}


# A marker's terms: their coefficients, and their contribution to the trajectory.
PATHS = {
    "time": ({"time": -0.2}, lambda at: -0.2 * at.t),
    "hinge(time, 1.3)": ({"hinge(time, 1.3)": 0.9}, lambda at: 0.9 * max(at.t - 1.3, 0)),
    HAT: (numbered(HAT, [3, -2]), lambda at: _hat(at.t)),
    CUBIC: (numbered(CUBIC, [1.5, -1, 0.8, 0.2]), lambda at: _cubic(at.t)),
    "carried(lab) + carried(lab):time": (
        {"lab": 0.6, "lab:time": -0.3},
        lambda at: at.visit.lab * (0.6 - 0.3 * at.t),
    ),
    "dose + x": ({"dose": 0.5, "x": 0.2}, lambda at: 0.5 * at.row.dose + 0.2 * at.row.x),
    "offset(dose * time / 4)": ({}, lambda at: at.row.dose * at.t / 4),
}
CORNERS = [0.6, 0.9, 1.0, 1.2, 1.3, 1.4, 1.5, 2.1, 2.4, 2.5, 3.0]


def area(m, t, window=np.inf):
    """Use three Gauss nodes between corners, which is exact for cubics."""
    lower = max(0, t - window)
    ends = np.array([lower, *(c for c in CORNERS if lower < c < t), t])
    x, w = np.polynomial.legendre.leggauss(3)
    halves = np.diff(ends) / 2
    return sum(
        h * w @ [m(s) for s in a + h * (1 + x)] for a, h in zip(ends[:-1], halves, strict=True)
    )


# A link as written: its label, and its feature.
LINKS = {
    "area(y, per=2)": ("area(y)", lambda m, t: area(m, t) / 2),
    "area(y, window=0.75)": ("area(y, window=0.75)", lambda m, t: area(m, t, 0.75)),
    "average(y, ref=1, per=2)": ("average(y)", lambda m, t: (area(m, t) / t - 1) / 2),
    "average(y, window=0.75)": (
        "average(y, window=0.75)",
        lambda m, t: area(m, t, 0.75) / min(t, 0.75),
    ),
    "value(y, lag=0.75, ref=1)": ("value(y, lag=0.75)", lambda m, t: m(max(t - 0.75, 1e-12)) - 1),
}


def given(terms, coefficients, path="time", effects=None):
    recurrent = jr.Recurrent(
        f"Surv(start, stop, event) ~ {terms}", baseline="constant", frailty=None
    )
    parameters = {
        "y": {"Intercept": 0.5, "sigma": 0.5, "sd(Intercept)": 0.8} | PATHS[path][0],
        "recurrent": {"log_rate": -0.5} | coefficients,
    }
    model = jr.JointModel(f"y ~ {path} + (1 | id)", recurrent)
    return model.given(VISITS, EVENTS, parameters, effects)


def trajectory(path, k):
    return lambda t: 0.5 + EFFECTS.Intercept[k] + PATHS[path][1](SUBJECTS[k].at(t, None))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("link", LINKS)
def test_a_link_equals_hand_algebra(link, path):
    label, feature = LINKS[link]
    fit, paths = given(link, {label: 0.7}, path, EFFECTS), [trajectory(path, k) for k in range(4)]
    expected = np.array([[-0.5 + 0.7 * feature(m, t) for t in TIMES] for m in paths])
    assert np.log(cases.column(fit.intensity(TIMES), "averaged")) == pytest.approx(expected)

    edges = np.unique(
        [0.5, 4, *(c for c in np.add.outer([0, 0.75], [0, *CORNERS]).flat if c > 0.5)]
    )
    rate = np.vectorize(lambda t: np.exp(-0.5 + 0.7 * feature(paths[2], t)))
    count = sum(integrate.fixed_quad(rate, *edges[k : k + 2])[0] for k in range(len(edges) - 1))
    table = fit.forecast([4.0], landmark=0.5, ids=3)
    assert cases.column(table, "count").item() == pytest.approx(count, rel=0.001)


def line(at):
    return 0.5 + at.b[0] - 0.2 * at.t


def brute_force(term, path="time", jumps=()):
    def mean(at):
        return 0.5 + at.b[0] + PATHS[path][1](at)

    process = oracle.Process(lambda at: -0.5 + term(at), jumps=jumps)
    return oracle.Model([process], [oracle.Marker(mean, 0.5)], oracle.covariance([0.8]))


@pytest.mark.parametrize(
    ("terms", "coefficients", "term"),
    [
        ("area(y)", {"area(y)": 0.3}, lambda at: 0.3 * at.t * (line(at) + 0.1 * at.t)),
        (
            "average(y, window=1):dose",
            {"average(y, window=1):dose": 0.6},
            lambda at: 0.6 * at.row.dose * (line(at) + 0.1 * np.minimum(at.t, 1)),
        ),
        (
            "value(y) + value(y, lag=1)",
            {"value(y)": -0.4, "value(y, lag=1)": 0.9},
            lambda at: 0.5 * line(at) + 0.18 * np.minimum(at.t, 1),
        ),
        (
            "value(y) * arm",
            {"value(y)": 0.4, "arm[T.B]": 0.2, "value(y):arm[T.B]": -0.9},
            lambda at: 0.4 * line(at) + (at.row.arm == "B") * (0.2 - 0.9 * line(at)),
        ),
        (
            f"value(y) + value(y):{CUBIC}",
            {"value(y)": 0.3} | numbered(f"value(y):{CUBIC}", [1.5, -1, 0.8, 0.2]),
            lambda at: line(at) * (0.3 + _cubic(at.t)),
        ),
    ],
)
def test_the_likelihood_of_a_link_equals_brute_force(terms, coefficients, term):
    expected = oracle.log_likelihood(brute_force(term, jumps=(1, 1.3)), VISITS, EVENTS)
    found = given(terms, coefficients).log_likelihood().to_numpy().ravel()
    assert found == pytest.approx(expected, abs=0.003)


def test_a_lag_moves_the_corner_of_a_linear_spline():
    def term(at):
        return 0.9 * (0.5 + at.b[0] + _hat(np.maximum(at.t - 0.4, 0)))

    expected = oracle.log_likelihood(brute_force(term, HAT, (0.4, 1.7)), VISITS, EVENTS)
    fit = given("value(y, lag=0.4)", {"value(y, lag=0.4)": 0.9}, HAT)
    assert fit.log_likelihood().to_numpy().ravel() == pytest.approx(expected, abs=1e-4)


KNOTS = [-0.6, 0.2, 0.7, 1.6]
BENT = "ns(value(y), knots=c(0.2, 0.7), boundary_knots=c(-0.6, 1.6))"
BENDS = numbered(BENT, [1.2, -0.5, 0.9])


@pytest.fixture(scope="module")
def curve():
    """The natural spline through the link's values at its knots, which is 0 at the first."""
    fit = given(BENT, BENDS)
    ratios = [fit.contrast({"value(y)": (KNOTS[0], knot)})["mean"].item() for knot in KNOTS[1:]]
    spline = interpolate.CubicSpline(KNOTS, np.log([1, *ratios]), bc_type="natural")
    assert np.abs(spline(KNOTS, 2)).max() > 1

    def continued(x):
        inside = np.clip(x, KNOTS[0], KNOTS[-1])
        return spline(inside) + spline(inside, 1) * (x - inside)

    return continued


def test_a_nonlinear_link_is_a_natural_spline_of_the_trajectory(curve):
    fit = given(BENT, BENDS, effects=EFFECTS)
    values = 0.5 + EFFECTS[["Intercept"]].to_numpy() - 0.2 * np.array(TIMES)
    found = np.log(cases.column(fit.intensity(TIMES), "averaged"))
    assert found == pytest.approx(-0.5 + curve(values))
    ratio = fit.contrast({"value(y)": (-2, 0.9)})["mean"].item()
    assert np.log(ratio) == pytest.approx(curve(0.9) - curve(-2))
    with pytest.raises(jr.FormulaError, match="Give a pair"):
        fit.contrast({"value(y)": 1})


@pytest.mark.parametrize("by_dose", [False, True])
def test_a_nonlinear_link_is_integrated_over_the_effects(curve, by_dose):
    suffix = ":dose" * by_dose
    fit = given(BENT + suffix, {name + suffix: value for name, value in BENDS.items()})
    truth = brute_force(lambda at: curve(line(at)) * at.row.dose**by_dose)
    expected = oracle.log_likelihood(truth, VISITS, EVENTS)
    assert fit.log_likelihood().to_numpy().ravel() == pytest.approx(expected, abs=0.01)
    subject = oracle.subjects(truth, VISITS, EVENTS)[3]
    grid = subject.posterior()
    subject.rows[-1] = subject.rows[-1]._replace(stop=3.0)
    count = grid.mean(subject.cumulative(truth.processes[0], grid.b, 1.8, 3.0))
    found = cases.column(fit.forecast([3.0], ids=4), "count").item()
    assert found == pytest.approx(count, rel=0.01)


def test_the_ratio_of_a_nonlinear_link_states_its_two_values(curve):
    (row,) = given(BENT, BENDS).rate_ratios().itertuples()
    lower, upper = map(float, row.unit.removeprefix("value(y) from ").split(" to "))
    assert (row.term, row.increment) == ("value(y)", pytest.approx(upper - lower))
    assert np.log(row.mean) == pytest.approx(curve(upper) - curve(lower))


def test_a_nonlinear_link_reads_the_same_in_any_unit():
    scaled = given("ns(value(y, ref=1, per=2), 3)", numbered("ns(value(y), 3)", [1, -0.5, 0.9]))
    plain = given("ns(value(y), 3)", numbered("ns(value(y), 3)", [1, -0.5, 0.9]))
    assert scaled.log_likelihood().values == pytest.approx(plain.log_likelihood().values)
    assert scaled.rate_ratios()["mean"].item() == pytest.approx(plain.rate_ratios()["mean"].item())


@pytest.mark.parametrize("link", LINKS)
def test_a_contrast_is_in_marker_units(link):
    label, per = LINKS[link][0], 2 if "per=2" in link else 1
    fit = given(link, {label: 0.7})
    assert fit.contrast({label: 3})["mean"].item() == pytest.approx(np.exp(2.1 / per))
    row = fit.rate_ratios().iloc[0]
    assert (row.term, row.increment, row["mean"]) == (label, per, pytest.approx(np.exp(0.7)))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("area(y, window=0)", "must be positive"),
        ("value(y, lag=-1)", "not negative"),
        ("area(y, lag=1)", "window"),
        ("bs(value(y), 4)", "nonlinear link is ns"),
        ("ns(slope(y), 3)", "nonlinear link is ns"),
        ("area(z)", "z"),
        ("value(y, per=2) + ns(value(y), 3):x", "same ref and per"),
    ],
)
def test_a_bad_link_is_refused(terms, message):
    with pytest.raises(jr.FormulaError, match=message):
        jr.JointModel("y ~ time + (1 | id)", f"Surv(start, stop, event) ~ {terms}")
