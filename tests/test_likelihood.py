"""Each subject's marginal likelihood, against brute force and under changes that mean nothing."""

from dataclasses import replace

import numpy as np
import oracle
import pandas as pd
import pytest
from cases import TERMS, Case, busy_cohort, case, cohort, recurrent, terminal
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import jointrec_bayes as jr

FRAILTIES = [None, ("lognormal", 0.6), ("gamma", 0.5)]
EXTREME_FRAILTIES = [None, ("lognormal", 0), ("gamma", 0), ("lognormal", 1.5), ("gamma", 2)]
CLOCKS = ["calendar", "gap"]


def likelihood(stated, visits, events):
    return stated.given(visits, events).log_likelihood().to_numpy()[0, 0]


def assert_matches(stated, visits, events):
    expected = oracle.log_likelihood(stated.truth, visits, events)
    assert_allclose(likelihood(stated, visits, events), expected, atol=0.01, rtol=0)


def test_the_oracle_gives_the_negative_binomial_and_the_normal_density():
    visits, events = (table[table.id == 1].dropna() for table in cohort())
    stated = case(recurrent("1", "constant", ("gamma", 2)))
    z = np.vander(visits.time, 2, increasing=True)
    spread = z @ stated.truth.covariance @ z.T + 0.25 * np.eye(3)
    expected = stats.multivariate_normal(z @ [0.5, -0.2], spread).logpdf(visits.y)
    expected += stats.nbinom.logpmf(3, 0.5, 1 / (1 + 2 * 4 * np.exp(-0.5))) + np.log(6 / 4**3)
    assert_allclose(oracle.log_likelihood(stated.truth, visits, events), expected, atol=1e-6)


@pytest.mark.parametrize("frailty", FRAILTIES, ids=str)
@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize(
    "baseline", ["constant", "weibull", "steep", "piecewise", "spline", "stratified"]
)
def test_baselines_clocks_and_frailties(baseline, clock, frailty):
    part = recurrent("x + value(y) + slope(y)", baseline, frailty, clock=clock)
    assert_matches(case(part), *cohort(late=True))


@pytest.mark.parametrize("term", TERMS)
def test_each_term(term):
    parts = recurrent(term, at_risk="on"), terminal("arm" if "prior" in term else term)
    assert_matches(case(*parts), *cohort())


@pytest.mark.parametrize("frailty", FRAILTIES, ids=str)
@pytest.mark.parametrize("entry", ["as_observed", "truncated"])
@pytest.mark.parametrize("loading", [None, -0.7, 1.5])
def test_late_entry_with_competing_causes(entry, frailty, loading):
    other = terminal("dose + slope(y)", "piecewise", 0.4, column="moved", name="moved")
    parts = recurrent(frailty=frailty, clock="gap"), terminal(loading=loading), other
    assert_matches(case(*parts, entry=entry), *cohort(late=True))


@pytest.mark.parametrize("entry", ["as_observed", "truncated"])
@pytest.mark.parametrize("baseline", ["constant", "steep", "spline", "stratified"])
def test_a_terminal_part_alone(baseline, entry):
    assert_matches(case(terminal("lab + value(y)", baseline), entry=entry), *cohort(late=True))


def test_several_recurrent_types():
    first = recurrent("prior_events(cap=2) + value(y)", frailty=("gamma", 0.5))
    second = recurrent("prior_events(cap=2) + slope(y)", column="other", name="b", clock="gap")
    assert_matches(case(first, second, terminal(), entry="truncated"), *cohort(late=True))


@pytest.mark.parametrize("frailty", FRAILTIES, ids=str)
def test_no_marker(frailty):
    parts = recurrent("x + dose", frailty=frailty), terminal("arm")
    assert_matches(case(*parts, effects=None, entry="truncated"), None, cohort(late=True)[1])


@pytest.mark.parametrize("effects", [0, 1, 2, 3])
def test_up_to_three_random_effects(effects):
    parts = recurrent("value(y) + slope(y)"), terminal()
    assert_matches(case(*parts, effects=effects, entry="truncated"), *cohort(late=True))


def test_four_random_effects_are_within_the_reported_error():
    stated = case(recurrent("value(y) + slope(y)", frailty=None), terminal(), effects=4)
    found = stated.given(*cohort()).log_likelihood()
    miss = np.abs(found.to_numpy()[0, 0] - oracle.log_likelihood(stated.truth, *cohort()))
    assert np.all(miss < np.maximum(3 * found.error.to_numpy(), 0.01))
    assert found.error.max() < 0.1


def test_a_marker_covariate_is_carried_forward():
    def mean(at):
        return 0.5 - 0.2 * at.t + at.b[0] + at.b[1] * at.t + 0.7 * at.visit.lab

    plain = case(recurrent("value(y)", "constant", None))
    part = jr.Recurrent("Surv(start, stop, event) ~ value(y)", baseline="constant", frailty=None)
    truth = replace(
        plain.truth,
        markers=[oracle.Marker(mean, 0.5)],
        processes=[oracle.Process(lambda at: -0.5 + 0.5 * mean(at))],
    )
    parameters = plain.parameters | {"y": plain.parameters["y"] | {"lab": 0.7}}
    model = jr.JointModel("y ~ time + carried(lab) + (1 + time | id)", part)
    assert_matches(Case(model, parameters, truth), *cohort())


def test_the_slope_of_a_linear_spline_jumps_at_its_knots():
    term = "bs(time, knots=c(1.3), degree=1, boundary_knots=c(0, 4))"
    part = jr.Recurrent("Surv(start, stop, event) ~ slope(y)", baseline="constant", frailty=None)
    parameters = {
        "y": {"Intercept": 0, f"{term}[1]": 2.6, f"{term}[2]": -0.1, "sigma": 1},
        "recurrent": {"log_rate": 0, "slope(y)": 1},
    }
    truth = oracle.Model(
        [oracle.Process(lambda at: np.where(at.t > 1.3, -1.0, 2.0), jumps=(1.3,))],
        [oracle.Marker(lambda at: np.minimum(2 * at.t, 3.9 - at.t), 1)],
    )
    assert_matches(Case(jr.JointModel(f"y ~ {term}", part), parameters, truth), *cohort())


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("baseline", ["constant", "piecewise", "spline"])
def test_zero_length_rows(baseline, clock):
    part = recurrent("dose + value(y)", baseline, clock=clock)
    assert_matches(case(part, terminal()), *cohort(instants=True))


@pytest.mark.parametrize("frailty", EXTREME_FRAILTIES, ids=str)
@pytest.mark.parametrize("loading", [None, -1.0, 2.0])
def test_extreme_subjects(frailty, loading):
    parts = recurrent("value(y) + slope(y)", frailty=frailty), terminal(loading=loading)
    assert_matches(case(*parts, sigma=1.5), *busy_cohort())


def test_a_random_effect_with_sd_zero_drops_out():
    wide, narrow = case(recurrent()), case(recurrent(), effects=1)
    wide.parameters["y"]["sd(time)"] = 0
    assert_matches(replace(wide, truth=narrow.truth), *cohort())


def everything(clock):
    terms = "dose + lab + prior_events(cap=2) + value(y) + slope(y)"
    return case(recurrent(terms, clock=clock, at_risk="on"), terminal(), entry="truncated")


@settings(max_examples=8)
@given(st.permutations(range(9)), st.permutations(range(11)))
def test_row_order_changes_nothing(visit_order, event_order):
    stated, (visits, events) = everything("gap"), cohort(late=True)
    shuffled = likelihood(stated, visits.iloc[visit_order], events.iloc[event_order])
    assert_allclose(shuffled, likelihood(stated, visits, events), rtol=1e-10)


@settings(max_examples=8)
@given(
    st.lists(st.integers(-(2**62), 2**62), min_size=4, max_size=4, unique=True),
    st.sampled_from(["int64", "str", "category", "object"]),
)
def test_id_type_changes_nothing(ids, kind):
    stated, tables = everything("gap"), cohort(late=True)
    renamed = [t.assign(id=t.id.map(dict(enumerate(ids, 1))).astype(kind)) for t in tables]
    found = stated.given(*renamed).log_likelihood()[0, 0].to_series()
    assert_allclose(found.loc[list(renamed[1].id.unique())], likelihood(stated, *tables), 1e-10)


@settings(max_examples=12)
@given(st.sampled_from(CLOCKS), st.integers(0, 10), st.floats(0.001, 0.999))
def test_splitting_a_row_changes_nothing(clock, row, share):
    stated, (visits, events) = everything(clock), cohort(late=True)
    whole = events.loc[[row]]
    cut = whole.start + share * (whole.stop - whole.start)
    pieces = [events.drop(row), whole.assign(stop=cut, event=0, dead=0), whole.assign(start=cut)]
    split = likelihood(stated, visits, pd.concat(pieces))
    assert_allclose(split, likelihood(stated, visits, events), rtol=1e-10)


@settings(max_examples=8)
@given(st.sampled_from(CLOCKS), st.sampled_from([1e-3, 12, 365.25, 3.15e7]))
def test_the_time_unit_changes_only_the_jacobian(clock, factor):
    stated, scaled, (visits, events) = everything(clock), everything(clock), cohort(late=True)
    scaled.parameters["y"]["time"] /= factor
    scaled.parameters["y"]["sd(time)"] /= factor
    scaled.parameters["recurrent"]["slope(y)"] *= factor
    for values in (scaled.parameters["recurrent"], scaled.parameters["terminal"]):
        values["log_rate"] -= values["shape"] * np.log(factor)
    found = likelihood(
        scaled,
        visits.assign(time=visits.time * factor),
        events.assign(start=events.start * factor, stop=events.stop * factor),
    )
    count = (events.event + events.dead).groupby(events.id).sum()
    assert_allclose(found + count * np.log(factor), likelihood(stated, visits, events), atol=1e-6)
