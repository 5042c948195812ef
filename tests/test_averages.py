"""Averages over the latent effects, against closed forms and brute force."""

import numpy as np
import oracle
import pandas as pd
import pytest
from cases import BASELINES, busy_cohort, case, cohort, column, recurrent, slope, terminal, value
from numpy.testing import assert_allclose
from scipy import special, stats

TIMES = [0.3, 2.4, 4.0]
SHARES = {"median": 0.5, "lower": 0.025, "upper": 0.975}
LINKS = "value(y) + slope(y)"
SETTINGS = {
    "linked": (case(recurrent(f"dose + lab + {LINKS}"), terminal()), cohort()),
    "gamma": (case(recurrent(LINKS, "spline", ("gamma", 0.5)), terminal()), cohort()),
    "history": (
        case(recurrent("prior_events(cap=2) + value(y)", clock="gap", at_risk="on")),
        cohort(),
    ),
    "three effects": (case(recurrent(LINKS, frailty=None), effects=3), cohort()),
    "truncated": (case(recurrent(), terminal(), entry="truncated"), cohort(late=True)),
    "busy": (case(recurrent(LINKS, frailty=None), sigma=1.5), busy_cohort()),
    "wide": (case(recurrent(frailty=("lognormal", 1.5)), terminal(), sigma=1.5), busy_cohort()),
    "skewed": (case(recurrent(frailty=("gamma", 2)), terminal(), sigma=1.5), busy_cohort()),
}


@pytest.fixture(scope="module", params=SETTINGS)
def setting(request):
    stated, tables = SETTINGS[request.param]
    people = oracle.subjects(stated.truth, *tables)
    return stated.truth, stated.given(*tables), [(each, each.posterior()) for each in people]


def assert_summarises(rows, posteriors, values):
    """Means agree to 1 % of a posterior sd."""
    for row, posterior, each in zip(rows.itertuples(), posteriors, values, strict=True):
        mean = posterior.mean(each)
        sd = np.sqrt(posterior.mean((each - mean) ** 2))
        assert row.mean == pytest.approx(mean, abs=0.01 * sd)


def test_intensities(setting):
    truth, fit, people = setting
    for process in truth.processes:
        table = fit.intensity(TIMES, part="terminal" if process.terminal else None)
        averaged, plug_in = np.empty((2, len(people), len(TIMES)))
        for i, (subject, posterior) in enumerate(people):
            frailty = sum(loading * posterior.u[k] for k, loading in process.loadings.items())
            for j, time in enumerate(TIMES):
                logs = process.log_rate(subject.at(time, posterior.b, process)) + frailty
                averaged[i, j] = posterior.mean(np.exp(logs))
                plug_in[i, j] = np.exp(posterior.mean(logs))
        assert_allclose(column(table, "averaged"), averaged, rtol=0.01)
        assert_allclose(column(table, "plug_in"), plug_in, rtol=0.01)


def test_trajectories(setting):
    _, fit, people = setting
    posteriors = [posterior for _, posterior in people]
    for (quantity, time), rows in fit.trajectory(TIMES).groupby(["quantity", "time"]):
        feature = value if quantity == "value" else slope
        assert_summarises(rows, posteriors, [feature(s.at(time, p.b)) for s, p in people])


def test_random_effects(setting):
    _, fit, people = setting
    posteriors = [posterior for _, posterior in people]
    for k, (_, rows) in enumerate(fit.random_effects().groupby("quantity", sort=False)):
        assert_summarises(rows, posteriors, [[*p.b, *p.u][k] for p in posteriors])


@pytest.mark.parametrize("tables", [cohort(), busy_cohort()], ids=["ordinary", "busy"])
@pytest.mark.parametrize(
    ("effects", "frailty"), [(2, None), (1, ("lognormal", 1.5)), (1, ("gamma", 2))], ids=str
)
def test_quantiles_cut_off_the_stated_probability(effects, frailty, tables):
    stated = case(recurrent(LINKS, frailty=frailty), terminal(), effects=effects)
    fit, process = stated.given(*tables), stated.truth.processes[0]
    rates, paths = fit.intensity(2.4), fit.trajectory(2.4)
    for i, subject in enumerate(oracle.subjects(stated.truth, *tables)):
        # A quantile needs a much finer grid than a mean does.
        posterior = subject.posterior(points=151 if effects == 2 else 601, frailty_points=301)
        at = subject.at(2.4, posterior.b, process)
        rate = np.exp(process.log_rate(at) + sum(posterior.u))
        for table, quantity, values in [(rates, "averaged", rate), (paths, "value", value(at))]:
            found = [column(table, quantity, name)[i, 0] for name in SHARES]
            assert_allclose(posterior.cdf(values, found), list(SHARES.values()), atol=0.005)


@pytest.mark.parametrize("variance", [0.05, 0.5, 2])
def test_a_gamma_frailty_has_a_gamma_posterior(variance):
    events = busy_cohort()[1]
    fit = case(recurrent("1", "constant", ("gamma", variance)), effects=None).given(None, events)
    shape = 1 / variance + np.array([[35], [35], [0]])
    scale = np.exp(-0.5) / (1 / variance + 4 * np.exp(-0.5))
    table = fit.intensity(1)
    assert_allclose(column(table, "averaged"), shape * scale, rtol=0.01)
    assert_allclose(column(table, "plug_in"), np.exp(special.digamma(shape)) * scale, rtol=0.01)
    for name, share in SHARES.items():
        reached = stats.gamma.cdf(column(table, "averaged", name), shape, scale=scale)
        assert_allclose(reached, share, atol=0.002)


def test_without_links_the_trajectory_is_the_mixed_model_prediction():
    stated, (visits, events) = case(recurrent("x")), cohort()
    table = stated.given(visits, events).trajectory(3, prob=0.8)
    for row in table[table.quantity == "value"].itertuples():
        seen = visits[visits.id == row.id].dropna()
        z, at = np.vander(seen.time, 2, increasing=True), np.array([1, 3])
        spread = np.linalg.inv(np.linalg.inv(stated.truth.covariance) + z.T @ z / 0.25)
        mean = at @ ([0.5, -0.2] + spread @ z.T @ (seen.y - z @ [0.5, -0.2]) / 0.25)
        exact = stats.norm(mean, np.sqrt(at @ spread @ at))
        assert row.mean == pytest.approx(mean, abs=0.01 * exact.std())
        assert_allclose(exact.cdf([row.lower, row.median, row.upper]), [0.1, 0.5, 0.9], atol=0.004)


def test_a_subject_with_no_history_has_a_lognormal_rate():
    stated, tables = case(recurrent(LINKS, "constant")), cohort(instants=True)
    table = stated.given(*tables).intensity(2).query("id == 5")
    loadings = np.array([0.5, 0.5 * 2 - 0.8])
    variance, centre = loadings @ stated.truth.covariance @ loadings + 0.36, -0.5 + 0.05 + 0.16
    assert_allclose(table["mean"], np.exp([centre + variance / 2, centre]), rtol=0.01)
    reached = stats.norm.cdf(np.log(table.iloc[0][list(SHARES)].tolist()), centre, variance**0.5)
    assert_allclose(reached, list(SHARES.values()), atol=0.005)


@pytest.mark.parametrize("baseline", ["constant", "weibull", "steep", "piecewise", "spline"])
def test_the_baseline_is_the_rate_where_every_term_is_zero(baseline):
    times = np.array([2.0, 0.01, 0.7, 0.71, 4.0])
    table = case(recurrent("x + value(y, ref=1, per=2)", baseline)).given(*cohort()).baseline(times)
    expected = np.exp(BASELINES[baseline][2](pd.Series({"clock": times})))
    assert_allclose(table.time, times)
    assert_allclose(table[["mean", *SHARES]].T, [expected] * 4)


def test_each_stratum_has_its_baseline():
    table = case(recurrent("x", "stratified")).given(*cohort()).baseline(2)
    expected = {"A": np.exp(-0.7) * 1.4 * 2**0.4, "B": np.exp(-0.2) * 0.7 * 2**-0.3}
    assert table.set_index("stratum")["mean"].to_dict() == pytest.approx(expected)


def test_a_weibull_rate_at_time_zero_is_zero():
    fit = case(recurrent()).given(*cohort())
    assert_allclose(fit.baseline(0)["mean"], 0, atol=1e-30)
    assert_allclose(fit.intensity(0)[["mean", *SHARES]], 0, atol=1e-30)


def test_a_subject_is_the_same_alone_and_in_a_batch():
    stated, (visits, events) = case(recurrent(LINKS), sigma=1.5), busy_cohort()
    together = stated.given(visits, events)
    for i in (1, 3):
        alone = stated.given(visits[visits.id == i], events[events.id == i])
        for method in ("intensity", "trajectory"):
            batch = getattr(together, method)(TIMES).query(f"id == {i}").reset_index(drop=True)
            pd.testing.assert_frame_equal(getattr(alone, method)(TIMES), batch, rtol=1e-9)


def test_draws_are_joint_and_agree_with_the_table():
    fit = case(recurrent("value(y)", "constant")).given(*cohort())
    rates, paths = fit.intensity(TIMES, draws=True), fit.trajectory(TIMES, draws=True)
    assert rates.averaged.dims == ("draw", "id", "time")
    frailty = fit.random_effects(draws=True).frailty
    assert_allclose(rates.averaged, np.exp(-0.5 + 0.5 * paths.value + frailty))
    miss = rates.averaged.mean("draw") - column(fit.intensity(TIMES), "averaged")
    assert np.all(np.abs(miss) < 4 * rates.averaged.std("draw") / np.sqrt(rates.sizes["draw"]))
