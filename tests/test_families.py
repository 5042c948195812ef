"""Marker families and detection limits, against SciPy's densities summed over a grid."""

import cases
import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import special, stats

import jointrec_bayes as jr

EVENTS = cases.cohort()[1]
SCHEDULE = pd.DataFrame({"id": [1, 1, 1, 1, 2, 2, 2, 3], "time": [0, 1, 2.4, 3, 0, 1.2, 2, 0]})
LEVELS = np.array([1.1, 0.7, 1.6, np.nan, -0.3, 0.2, 0.1, -0.6])
COUNTS, FLAGS = [3, 0, 9, np.nan, 0, 0, 0, 25], np.array([1, 0, 1, np.nan, 0, 0, 0, 1])
LINE = {"Intercept": 0.5, "time": -0.2, "sd(Intercept)": 0.8}
SLOPES = {"sd(time)": 0.35, "corr(Intercept, time)": 0.25}
FAMILIES = {
    "gaussian": ({"sigma": 0.5}, lambda m: stats.norm(m, 0.5)),
    "student_t": ({"sigma": 0.5, "nu": 3.5}, lambda m: stats.t(3.5, m, 0.5)),
    "bernoulli": ({}, lambda m: stats.bernoulli(special.expit(m))),
    "poisson": ({}, lambda m: stats.poisson(np.exp(m))),
    "negative_binomial": (
        {"dispersion": 2.5},
        lambda m: stats.nbinom(2.5, 1 / (1 + np.exp(m) / 2.5)),
    ),
}


def given(y, family="gaussian", left="y", link=0.5, columns=None, **options):
    marker = jr.Marker(f"{left} ~ time + (1 + time | id)", family=family, **options)
    formula = "Surv(start, stop, event) ~ " + (f"value({left})" if link else "1")
    model = jr.JointModel(marker, jr.Recurrent(formula, baseline="constant", frailty=None))
    parameters = {
        left: LINE | SLOPES | FAMILIES[family][0],
        "recurrent": {"log_rate": -0.5} | ({f"value({left})": link} if link else {}),
    }
    return model.given(SCHEDULE.assign(y=y, **columns or {}), EVENTS, parameters)


def chance(family, mean, y, lower=-np.inf, upper=np.inf):
    if np.isnan(y):
        return 1.0
    law = FAMILIES[family][1](mean)
    if y <= lower or y >= upper:
        return law.cdf(lower) if y <= lower else law.sf(upper)
    return law.pmf(y) if hasattr(law.dist, "pmf") else law.pdf(y)


def brute_force(log_rate, covariance, chance_of_visit, path):
    """Give each subject's log likelihood, and the posterior mean and sd of `path(b)`."""
    truth, found = oracle.Model([oracle.Process(log_rate)], covariance=covariance), []
    for i, subject in enumerate(oracle.subjects(truth, None, EVENTS), start=1):
        grid, measured = subject.posterior(points=101), 1.0
        for k in np.flatnonzero(SCHEDULE.id == i):
            measured = measured * chance_of_visit(k, SCHEDULE.time[k], grid.b)
        total, first, second = (grid.mean(measured * path(grid.b) ** power) for power in range(3))
        spread = np.sqrt(second / total - (first / total) ** 2)
        found.append([subject.log_likelihood() + np.log(total), first / total, spread])
    return np.transpose(found)


def line(t, b):
    return 0.5 + b[0] + (b[1] - 0.2) * t


def assert_agrees(fit, y, family="gaussian", lower=-np.inf, upper=np.inf, link=0.5):
    y, lower, upper = np.broadcast_arrays(y, lower, upper)
    likelihood, mean, sd = brute_force(
        lambda at: -0.5 + link * line(at.t, at.b),
        oracle.covariance([0.8, 0.35], 0.25),
        lambda k, t, b: chance(family, line(t, b), y[k], lower[k], upper[k]),
        lambda b: line(1.5, b),
    )
    assert fit.log_likelihood().to_numpy().ravel() == pytest.approx(likelihood, abs=0.01)
    found = cases.column(fit.trajectory([1.5]), "value").ravel()
    assert (found - mean) / sd == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("link", [0.5, 0], ids=["linked", "unlinked"])
@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("student_t", LEVELS),
        ("student_t", [1.1, 9.0, 1.6, 0.4, -0.3, 0.2, -4.0, 3.5]),
        ("bernoulli", FLAGS),
        ("poisson", COUNTS),
        ("negative_binomial", COUNTS),
    ],
)
def test_each_family_equals_brute_force(family, y, link):
    assert_agrees(given(y, family, link=link), y, family, link=link)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_limits_as_numbers_with_wholly_censored_subjects(family):
    fit = given(LEVELS, family, lower_limit=0.2, upper_limit=1.5)
    assert_agrees(fit, LEVELS, family, 0.2, 1.5)


def test_a_limit_column_may_vary_or_be_empty():
    limit = np.array([0.0, 0.9, 0.0, 0.0, np.nan, 0.5, 0.0, -0.5])
    fit = given(LEVELS, lower_limit="limit", columns={"limit": limit})
    assert_agrees(fit, LEVELS, lower=np.nan_to_num(limit, nan=-np.inf))


SIDES = np.array([1, -1, 0, 0, -1, 0, 1, -1])


@pytest.mark.parametrize(
    ("sides", "written"),
    [
        (SIDES, SIDES),
        (SIDES, np.take(["left", "none", "right"], SIDES + 1)),
        (np.minimum(SIDES, 0), SIDES < 0),
    ],
    ids=["numbers", "words", "bool"],
)
def test_a_censored_column_marks_the_values_that_are_limits(sides, written):
    fit = given(LEVELS, censored="side", columns={"side": written})
    lower, upper = np.where(sides < 0, LEVELS, -np.inf), np.where(sides > 0, LEVELS, np.inf)
    assert_agrees(fit, LEVELS, lower=lower, upper=upper)


def test_a_limit_is_on_the_raw_scale_and_covers_zeros():
    raw = np.where(LEVELS < 0, 0, np.exp(LEVELS))
    assert_agrees(given(raw, left="log(y)", lower_limit=1.05), LEVELS, lower=np.log(1.05))


def test_a_decreasing_transform_turns_a_lower_limit_into_an_upper():
    fit = given(np.exp(-LEVELS), left="log(1/y)", lower_limit=0.4)
    assert_agrees(fit, LEVELS, upper=-np.log(0.4))


@pytest.mark.parametrize("option", [{"lower_limit": -5}, {"upper_limit": 5}])
def test_a_limit_that_catches_nothing_warns_and_changes_nothing(option):
    with pytest.warns(jr.DataWarning, match="catches no value"):
        fit = given(LEVELS, **option)
    assert fit.log_likelihood().to_numpy() == pytest.approx(given(LEVELS).log_likelihood().values)


@pytest.mark.parametrize(
    "written",
    [
        pd.array(FLAGS, dtype="boolean"),
        pd.Series(FLAGS).map({0: False, 1: True}),
        pd.Series(FLAGS).map({0: "no", 1: "yes"}),
        pd.Categorical(pd.Series(FLAGS).map({0: "well", 1: "ill"}), ["well", "ill"]),
    ],
    ids=["boolean", "object", "labels", "categorical"],
)
def test_every_spelling_of_a_bernoulli_marker_agrees(written):
    found, expected = (given(y, "bernoulli").log_likelihood().values for y in (written, FLAGS))
    assert found == pytest.approx(expected)


def test_a_new_subject_with_one_label_keeps_the_fitted_coding():
    labels = pd.Series(FLAGS).map({0: "no", 1: "yes"})
    fit, visits = given(labels, "bernoulli"), SCHEDULE.assign(y=labels)
    alone = fit.trajectory([1.0], visits=visits[visits.id == 3], events=EVENTS[EVENTS.id == 3])
    assert alone["mean"].to_numpy() == pytest.approx(fit.trajectory([1.0], ids=3)["mean"])


@pytest.mark.parametrize(
    ("family", "y", "options", "message"),
    [
        ("poisson", [1.5] * 8, {}, "is not a count"),
        ("negative_binomial", [-1] * 8, {}, "is not a count"),
        ("poisson", [np.inf] * 8, {}, "finite"),
        ("bernoulli", [1, 2] * 4, {}, "is not 0 or 1"),
        ("bernoulli", list("abcabcab"), {}, "two labels"),
        ("gaussian", LEVELS, {"lower_limit": 1, "upper_limit": 0}, "lower limit above"),
        ("gaussian", LEVELS, {"lower_limit": "absent"}, "absent"),
        ("gaussian", LEVELS, {"censored": "c", "columns": {"c": 2}}, "kind of censoring"),
        ("gaussian", [np.inf, 0] * 4, {"lower_limit": 0.5}, "finite"),
        ("poisson", COUNTS, {"lower_limit": 1}, "cannot have detection limits"),
    ],
)
def test_bad_measurements_are_refused(family, y, options, message):
    with pytest.raises((jr.DataError, jr.FormulaError), match=message):
        given(y, family, **options)


@pytest.mark.parametrize(("family", "z"), [("bernoulli", FLAGS[::-1]), ("poisson", COUNTS[::-1])])
def test_mixed_families_on_different_schedules(family, z):
    y = np.where(np.arange(8) % 3, LEVELS, np.nan)
    markers = [
        jr.Marker("y ~ time + (1 | id)", lower_limit=0.15),
        jr.Marker("z ~ time + (1 | id)", family=family),
    ]
    formula = "Surv(start, stop, event) ~ value(y) + value(z)"
    model = jr.JointModel(markers, jr.Recurrent(formula, baseline="constant", frailty=None))
    parameters = {
        "y": LINE | {"sigma": 0.5},
        "z": LINE | {"corr(y:Intercept, Intercept)": -0.6},
        "recurrent": {"log_rate": -0.5, "value(y)": 0.5, "value(z)": -0.3},
    }
    fit = model.given(SCHEDULE.assign(y=y, z=z), EVENTS, parameters)
    likelihood, _, _ = brute_force(
        lambda at: -0.5 + 0.2 * (0.5 - 0.2 * at.t) + 0.5 * at.b[0] - 0.3 * at.b[1],
        oracle.covariance([0.8, 0.8], -0.6),
        lambda k, t, b: (
            chance("gaussian", 0.5 - 0.2 * t + b[0], y[k], 0.15)
            * chance(family, 0.5 - 0.2 * t + b[1], z[k])
        ),
        lambda b: b[1],
    )
    assert fit.log_likelihood().to_numpy().ravel() == pytest.approx(likelihood, abs=0.01)
