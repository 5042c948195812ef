"""Simulated studies follow the model, and can be read back by it."""

import numpy as np
import oracle
import pandas as pd
import pytest
from cases import Case, case, cohort, recurrent, terminal
from numpy.testing import assert_allclose
from scipy import stats

import jointrec_bayes as jr

LINKS = "x + value(y) + slope(y)"
HISTORY = "prior_events(cap=2) + value(y)"


def people(count):
    return pd.DataFrame({"x": np.linspace(-1, 1, count), "arm": np.resize(["A", "B"], count)})


def simulate(stated, count=40, **options):
    options = {"visit_times": [0, 1, 2], "follow_up": 4, "seed": 1} | options
    return stated.model.simulate(stated.parameters, people(count), **options)


def assert_readable(stated, visits, events):
    assert np.isfinite(stated.given(visits, events).log_likelihood()).all()


def rescaled(subject, process, b, u):
    """Give the compensator's growth up to each event, and from the last to the end."""
    times = [row.stop for row in subject.rows if getattr(row, process.column)]
    edges = [subject.rows[0].start, *times, subject.rows[-1].stop]
    growth = [subject.cumulative(process, b, *edges[k : k + 2]) for k in range(len(times) + 1)]
    return np.ravel(growth) * np.exp(sum(each * u[k] for k, each in process.loadings.items()))


@pytest.mark.parametrize(
    "parts",
    [
        [recurrent(LINKS, "constant")],
        [recurrent(LINKS, "steep", ("gamma", 0.5))],
        [recurrent(LINKS, "piecewise", None)],
        [recurrent(HISTORY, "spline")],
        [recurrent("hinge(time, 1.3) + value(y):time", "stratified")],
        [recurrent(LINKS, "weibull", clock="gap")],
        [recurrent("x", "steep", None, clock="gap")],
        [recurrent(HISTORY, "piecewise", clock="gap")],
        [recurrent(LINKS, "spline", clock="gap"), terminal()],
        [recurrent(), recurrent("x", column="other", name="b"), terminal(loading=-1)],
        [terminal(LINKS, "steep"), terminal(baseline="piecewise", column="moved", name="moved")],
    ],
    ids=lambda parts: "/".join(f"{p['baseline']} {p.get('clock', p['column'])}" for p in parts),
)
def test_rescaled_times_are_a_unit_poisson_process(parts):
    stated = case(*parts)
    _, events, effects = simulate(stated, 600, latent=True)
    latent = effects.drop(columns="id").to_numpy()
    subjects = oracle.subjects(stated.truth, None, events)
    for process in stated.truth.processes:
        growth = [
            rescaled(subject, process, own[:2, None, None], own[2:])
            for subject, own in zip(subjects, latent, strict=True)
        ]
        # Laid end to end, the censored stretches join the next wait, so none is lost.
        is_event = np.concatenate([np.arange(len(each))[::-1] > 0 for each in growth])
        clock = np.concatenate(growth).cumsum()
        assert stats.kstest(np.diff(clock[is_event], prepend=0), "expon").pvalue > 0.001
        assert abs(is_event.sum() - clock[-1]) < 3.5 * np.sqrt(clock[-1])


def test_a_narrow_peak_in_the_rate_is_not_missed():
    term = "exp(-((time - 1.7) / 0.05)^2)"
    part = jr.Recurrent(f"Surv(start, stop, event) ~ {term}", baseline="constant", frailty=None)
    values = {"recurrent": {"log_rate": -10, term: 12}}
    _, events = jr.JointModel(recurrent=part).simulate(values, 500, follow_up=4, seed=1)
    times = np.linspace(0, 4, 20001)
    expected = 500 * np.trapezoid(np.exp(-10 + 12 * np.exp(-(((times - 1.7) / 0.05) ** 2))), times)
    assert abs(events.event.sum() - expected) < 3.5 * np.sqrt(expected)


@pytest.mark.parametrize("frailty", [("lognormal", 0.6), ("gamma", 2)], ids=str)
def test_measurements_and_frailties_have_their_moments(frailty):
    stated, count = case(recurrent("x", frailty=frailty)), 20_000
    visits, _, effects = simulate(stated, count, latent=True)
    y, z = visits.y.to_numpy().reshape(count, 3), np.vander([0, 1, 2], 2, increasing=True)
    assert_allclose(y.mean(axis=0), z @ [0.5, -0.2], atol=0.035)
    assert_allclose(np.cov(y.T), z @ stated.truth.covariance @ z.T + np.eye(3) / 4, rtol=0.05)
    noise = y - (effects[["Intercept", "time"]].to_numpy() + np.array([0.5, -0.2])) @ z.T
    assert noise.std() == pytest.approx(0.5, rel=0.012)
    prior = stats.gamma(0.5, scale=2) if frailty[0] == "gamma" else stats.lognorm(0.6)
    assert stats.kstest(np.exp(effects.frailty), prior.cdf).pvalue > 0.001


def test_one_seed_gives_the_same_people_and_events_under_any_schedule():
    stated = case(recurrent(HISTORY, clock="gap"), terminal())
    sparse, dense = (simulate(stated, visit_times=t, latent=True) for t in ([0], np.arange(9) / 2))
    pd.testing.assert_frame_equal(sparse[1], dense[1])
    pd.testing.assert_frame_equal(sparse[2], dense[2])
    assert not simulate(stated, seed=2)[1].equals(sparse[1])
    assert (dense[0].time <= dense[0].id.map(dense[1].groupby("id").stop.max())).all()


@pytest.mark.parametrize("entry", ["as_observed", "truncated"])
def test_late_entrants_are_selected_only_if_truncated(entry):
    parts = recurrent("1", "constant", ("gamma", 1)), terminal("1", "constant", 1)
    stated = case(*parts, effects=None, entry=entry)
    _, events, effects = simulate(stated, 4000, entry=2, latent=True)
    scale = 1 / (1 + 2 * np.exp(-0.5)) if entry == "truncated" else 1
    assert stats.kstest(np.exp(effects.frailty), stats.expon(scale=scale).cdf).pvalue > 0.001
    assert (events.groupby("id").start.min() == 2).all()
    assert_readable(stated, None, events)


def test_replicates_reproduce_the_share_who_die_and_the_counts():
    stated, count = case(recurrent("x"), terminal()), 6000
    tables = simulate(stated, count, follow_up=np.random.default_rng(0).uniform(0.5, 4, count))
    again = stated.given(*tables).simulate(seed=2)
    pairs = [(tables[1][name], again[1][name], 1) for name in ("dead", "event", "stop")]
    for first, second, k in [*pairs, (tables[0].y.notna(), again[0].y.notna(), 0)]:
        change = first.groupby(tables[k].id).sum() - second.groupby(again[k].id).sum()
        assert abs(change.mean()) < 3.5 * change.sem()


@pytest.mark.parametrize("entry", ["as_observed", "truncated"])
@pytest.mark.parametrize("clock", ["calendar", "gap"])
def test_replicates_keep_gaps_and_time_off_risk(clock, entry):
    part = recurrent("dose + lab + value(y)", "spline", clock=clock, at_risk="on")
    stated = case(part, terminal(), entry=entry)
    visits, events = cohort(late=True, instants=True)
    # A replicate of this subject may die before the only visit that holds the covariate.
    visits = pd.concat([visits, pd.DataFrame({"id": [6], "time": 1.0, "y": 0.0, "lab": 1.0})])
    copies = [[t.assign(id=t.id + 10 * k) for k in range(100)] for t in (visits, events)]
    fit = stated.given(*(pd.concat(each, ignore_index=True) for each in copies))
    visits, events = fit.simulate(seed=1)
    second = events[events.id % 10 == 2]
    assert second.event.any()
    assert not second.event[second.stop.between(0.9, 2.1, inclusive="right")].any()
    assert second.dead[second.stop.between(0.9, 1.4)].any()
    assert (second.dose[second.stop > 2.1] == 0.7).all()
    assert events.id.nunique() == 600
    assert_readable(stated, visits, events)
    pd.testing.assert_frame_equal(events, fit.simulate(seed=1)[1])


@pytest.mark.parametrize(
    ("response", "responses"),
    [
        ("y", ['Surv(a, b, status == "relapse")', 'Surv(a, b, status == "dead")']),
        ("log(y)", ["Surv(a, b, code == 1)", "Surv(a, b, code == 2)"]),
        ("log(y + 1)", ["Surv(a / 12, b / 12, event)", 'Surv(a / 12, b / 12, state != "alive")']),
        ("I(y / 10)", [None, "Surv(stop, dead)"]),
        ("`my y`", ["Surv(stop, event)", "Surv(stop, dead)"]),
    ],
)
def test_tables_are_written_as_the_formulas_read_them(response, responses):
    marker = jr.Marker(f"{response} ~ time + (1 | id)")
    values = {marker.name: {"Intercept": 1, "time": 0.1, "sigma": 0.2, "sd(Intercept)": 0.5}}
    parts = []
    for kind, surv in zip((jr.Recurrent, jr.Terminal), responses, strict=True):
        options = {"frailty": None} if kind is jr.Recurrent else {}
        parts.append(surv and kind(f"{surv} ~ value({response})", baseline="constant", **options))
        if surv:
            values[parts[-1].name] = {"log_rate": -2, f"value({marker.name})": 0.3}
    stated = Case(jr.JointModel(marker, *parts), values, None)
    *tables, effects = simulate(stated, 200, latent=True)
    fit = stated.given(*tables)
    estimated = fit.random_effects()["mean"]
    assert np.sqrt(np.mean((estimated - effects.Intercept) ** 2)) < 0.2
    assert_readable(stated, *fit.simulate(seed=2))


def test_a_pilot_fit_supplies_knots_and_levels():
    part = jr.Recurrent("Surv(start, stop, event) ~ arm + value(y)", knots=1, frailty=None)
    model = jr.JointModel("y ~ ns(time, 2)", part)
    values = {
        "y": {"Intercept": 0, "ns(time, 2)[1]": 1, "ns(time, 2)[2]": -1, "sigma": 1e-6},
        "recurrent": {"arm[T.B]": 1, "value(y)": 0.2} | {f"log_rate[{k}]": -k for k in range(5)},
    }
    pilot = model.given(*cohort(), values)
    only_b = pd.DataFrame({"arm": ["B"] * 3000})
    visits, events = model.simulate(pilot, only_b, visit_times=[2], follow_up=3, seed=1)
    assert_allclose(visits.y, pilot.trajectory(2)["mean"][0], atol=1e-4)
    times = np.linspace(0, 3, 301)
    rate = pilot.intensity(times).query("id == 2 and quantity == 'averaged'")["mean"]
    expected = 3000 * np.trapezoid(rate, times)
    assert abs(events.event.sum() - expected) < 3.5 * np.sqrt(expected)
    with pytest.raises(jr.FormulaError, match="pilot"):
        model.simulate(values, only_b, visit_times=[2], follow_up=3)


def test_subjects_keep_their_own_ids_covariates_and_follow_up():
    stated = case(recurrent(at_risk="on"))
    subjects = pd.DataFrame({"id": list("cab"), "x": [1.0, 2, 3], "years": [1, 0, 3]}, [7, 7, 2])
    visits, events = stated.model.simulate(
        stated.parameters, subjects, visit_times=[0, 2], follow_up="years", seed=1
    )
    last = events.groupby("id").last()
    assert last.stop.to_dict() == {"a": 0, "b": 3, "c": 1}
    assert last.x.to_dict() == {"a": 2, "b": 3, "c": 1}
    assert visits.id.tolist() == list("abbc")
    assert_readable(stated, visits, events)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"follow_up": -1}, jr.DataError, "follow_up"),
        ({"follow_up": [1, 2]}, jr.DataError, "one for each subject"),
        ({"follow_up": "years"}, jr.DataError, "years"),
        ({"visit_times": None}, jr.DataError, "visit_times"),
        ({"entry": 1}, jr.FormulaError, "entry="),
        ({"count": 0}, jr.DataError, "no rows"),
    ],
)
def test_bad_plans(options, error, words):
    with pytest.raises(error, match=words):
        simulate(case(recurrent(), terminal()), **options)


def test_an_explosive_rate_is_an_error():
    stated = case(recurrent())
    stated.parameters["recurrent"]["log_rate"] = 30
    with pytest.raises(jr.DataError, match="more events than can be simulated"):
        simulate(stated)
