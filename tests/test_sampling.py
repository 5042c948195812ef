"""What `fit` promises: the right posterior, reproducibly, and honesty when it falls short."""

import _thread
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from cohorts import MARKER, RECURRENT, Truth, simulate
from scipy import stats

import jointrec_bayes as jr
from jointrec_bayes.design.quadrature import Resolution
from jointrec_bayes.sampling import procedure

MODEL = jr.JointModel(MARKER, RECURRENT)


def short_fit(*tables, **options):
    with pytest.warns(jr.ConvergenceWarning, match="effective sample size"):
        return MODEL.fit(*tables, draws=30, tune=50, progress=False, **options)


def largest_gap_in_sds(first, second):
    return ((first["mean"] - second["mean"]).abs() / first["sd"]).max()


def test_a_default_fit_has_four_labelled_chains(plain_fit):
    assert plain_fit.converged
    assert dict(plain_fit.idata.posterior.sizes) == {
        "chain": 4,
        "draw": 1000,
        "y_term": 6,
        "recurrent_term": 14,
    }
    ours, theirs = plain_fit.summary(), az.summary(plain_fit.idata, round_to="none")
    assert "recurrent[slope(y)]" in theirs.index
    for column in ("mean", "sd", "ess_bulk", "r_hat"):
        np.testing.assert_allclose(ours[column], theirs[column])


def test_a_seed_gives_the_same_draws_on_any_number_of_cores(plain_tables):
    first, second = (short_fit(*plain_tables, seed=5, cores=cores) for cores in (1, 2))
    assert first.idata.posterior.equals(second.idata.posterior)
    assert not first.idata.posterior.equals(short_fit(*plain_tables, seed=6).idata.posterior)


def test_a_stated_length_is_obeyed_and_its_failure_shown_everywhere(plain_tables, tmp_path):
    fit = short_fit(*plain_tables, seed=1, chains=2)
    assert (fit.idata.posterior.sizes["chain"], fit.idata.posterior.sizes["draw"]) == (2, 30)
    assert not fit.converged
    assert "NOT CONVERGED" in repr(fit)
    assert "NOT CONVERGED" in fit._repr_html_()
    fit.save(tmp_path / "short.nc")
    with pytest.warns(jr.ConvergenceWarning):
        assert not jr.load(tmp_path / "short.nc").converged


def test_a_run_that_is_too_short_is_lengthened(plain_tables, monkeypatch):
    monkeypatch.setattr(procedure, "DRAWS", 125)
    fit = MODEL.fit(*plain_tables, seed=1, progress=False)
    assert fit.converged
    assert fit.diagnostics.runs > 1
    assert fit.idata.posterior.sizes["draw"] > 125


def test_nodes_that_are_too_coarse_are_found_and_refined(plain_tables, plain_fit, monkeypatch):
    prepare = procedure.prepare

    def coarsely(*arguments):
        return prepare(*arguments).on(Resolution(time=6, frailty=3, effects=3))

    monkeypatch.setattr(procedure, "prepare", coarsely)
    with pytest.warns(jr.ConvergenceWarning, match="quadrature"):
        MODEL.fit(*plain_tables, seed=1, draws=200, progress=False)
    fit = MODEL.fit(*plain_tables, seed=1, progress=False)
    assert fit.converged
    assert fit.diagnostics.runs > 1
    assert largest_gap_in_sds(fit.summary(), plain_fit.summary()) < 0.15


def test_ctrl_c_raises(plain_tables, monkeypatch):
    run_nuts = procedure.run_nuts

    def interrupted(*arguments):
        threading.Timer(0.3, _thread.interrupt_main).start()
        return run_nuts(*arguments)

    monkeypatch.setattr(procedure, "run_nuts", interrupted)
    # A process that was started in the background ignores Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        MODEL.fit(*plain_tables, draws=20_000, progress=False)


def test_days_and_a_marker_near_100_000_give_the_same_inference(plain_tables, plain_fit):
    visits, events = plain_tables
    visits = visits.assign(time=730 * visits.time, y=100_000 + 50 * visits.y)
    events = events.assign(start=730 * events.start, stop=730 * events.stop)
    fit = MODEL.fit(visits, events, seed=2, progress=False)
    factors = {"trt": 1, "value(y)": 50, "slope(y)": 50 / 730, "frailty_sd": 1, "log_rate_sd": 1}
    rescaled = fit.summary().loc["recurrent"].mul(pd.Series(factors), axis=0).dropna()
    assert len(rescaled) == len(factors)
    assert largest_gap_in_sds(rescaled, plain_fit.summary().loc["recurrent"]) < 0.12


def test_a_sampled_fit_is_saved_whole(plain_fit, tmp_path):
    plain_fit.save(tmp_path / "fit.nc")
    loaded = jr.load(tmp_path / "fit.nc")
    assert loaded.diagnostics == plain_fit.diagnostics
    assert repr(loaded) == repr(plain_fit)
    assert loaded.idata.sample_stats.equals(plain_fit.idata.sample_stats)
    pd.testing.assert_frame_equal(loaded.intensity(2), plain_fit.intensity(2))


def test_the_posterior_equals_a_grid_over_the_exact_one():
    _, events = simulate(Truth(), 25, seed=3)
    priors = {"log_rate": jr.Prior("StudentT", nu=4), "frailty_sd": jr.Prior("Uniform", upper=2)}
    part = jr.Recurrent("Surv(start, stop, event) ~ 1", baseline="constant")
    model = jr.JointModel(recurrent=part, priors={"recurrent": priors})
    summary = model.fit(None, events, seed=1, draws=4000, progress=False).summary()

    totals = events.groupby("id").agg({"event": "sum", "stop": "max"})
    rate, sd = np.meshgrid(np.linspace(-2, 1, 90), np.linspace(0.005, 1.995, 90))
    scores = np.linspace(-7, 7, 141)
    mass = stats.t.pdf(rate, 4)
    for count, time in totals.to_numpy():
        means = time * np.exp(rate[..., None] + sd[..., None] * scores)
        mass *= stats.poisson.pmf(count, means) @ stats.norm.pdf(scores)
    mass /= mass.sum()
    for term, values in (("log_rate", rate), ("frailty_sd", sd)):
        mean = np.sum(mass * values)
        spread = np.sqrt(np.sum(mass * (values - mean) ** 2))
        assert summary["mean"]["recurrent", term] == pytest.approx(mean, abs=0.05 * spread)
        assert summary["sd"]["recurrent", term] == pytest.approx(spread, rel=0.04)


def test_prior_only_draws_follow_the_priors(plain_tables):
    stated = {
        ("y", "Intercept"): (jr.Prior("Normal", mu=3, sigma=2), stats.norm(3, 2)),
        ("y", "sigma"): (jr.Prior("Gamma", alpha=3, beta=2), stats.gamma(3, scale=0.5)),
        ("recurrent", "value(y)"): (jr.Prior("HalfNormal", sigma=0.3), stats.halfnorm(0, 0.3)),
        ("recurrent", "slope(y)"): (jr.Prior("Uniform", lower=-1, upper=2), stats.uniform(-1, 3)),
        ("recurrent", "log_rate[2]"): (jr.Prior("Normal", mu=-1), stats.norm(-1)),
    }
    priors = {"y": {}, "recurrent": {}}
    for (part, term), (prior, _) in stated.items():
        priors[part][term] = prior
    model = jr.JointModel("y ~ time + (1 + time + I(time^2) | id)", RECURRENT, priors=priors)
    fit = model.fit(*plain_tables, seed=1, prior_only=True, progress=False)
    # Each correlation of a uniformly drawn 3 x 3 correlation matrix is Beta(1.5, 1.5) on (-1, 1).
    expected = {name: distribution for name, (_, distribution) in stated.items()} | {
        ("y", "corr(Intercept, time)"): stats.beta(1.5, 1.5, -1, 2),
        ("y", "corr(time, I(time^2))"): stats.beta(1.5, 1.5, -1, 2),
        ("recurrent", "log_rate_sd"): stats.lognorm(1, scale=0.3),
    }
    for (part, term), distribution in expected.items():
        draws = fit.idata.prior[part].sel({f"{part}_term": term}).values.ravel()
        assert stats.kstest(draws, distribution.cdf).statistic < 0.04, term
    assert "PRIOR ONLY" in repr(fit)
    assert np.isfinite(fit.trajectory(1)["median"]).all()


@pytest.mark.parametrize(("rate", "event_aware"), [(0.25, False), (3.0, True)])
def test_the_pymc_model_integrates_to_the_subject_likelihood(rate, event_aware, monkeypatch):
    """The graph, averaged over its scores, is the likelihood that is tested against brute force."""
    visits, events = simulate(Truth(rate=rate), 30, seed=8)
    prepare = procedure.prepare

    def then_whitened_against_events(*arguments):
        prepared = prepare(*arguments)
        return replace(prepared, target=replace(prepared.target, event_aware=event_aware))

    monkeypatch.setattr(procedure, "prepare", then_whitened_against_events)
    graph = MODEL.pymc(visits, events)
    assert {"value(y)", "slope(y)", "log_intensity(recurrent)"} <= set(graph.named_vars)
    names = ["y", "recurrent", "value(y)", "slope(y)"]
    likelihood = sum(each.sum() for each in graph.potentials if each.name != "priors")
    outputs = graph.replace_rvs_by_values([likelihood, *(graph[name] for name in names)])
    evaluate = graph.compile_fn(outputs, inputs=graph.value_vars, mode="FAST_COMPILE")
    rng = np.random.default_rng(0)
    point = {"coordinates": rng.normal(size=graph["coordinates"].type.shape)}
    results = [
        evaluate(point | {"scores_0": rng.normal(size=30), "scores_1": rng.normal(size=30)})
        for _ in range(400)
    ]
    logs = np.array([result[0] for result in results])
    weights = np.exp(logs - logs.max())
    error = weights.std() / weights.mean() / np.sqrt(len(weights))

    _, marker, recurrent, value, slope = results[0]
    parameters = {
        part: dict(zip(graph.coords[f"{part}_term"], values.tolist(), strict=True))
        for part, values in (("y", marker), ("recurrent", recurrent))
    }
    expected = float(MODEL.given(visits, events, parameters).log_likelihood().sum())
    assert error < 0.2
    assert logs.max() + np.log(weights.mean()) == pytest.approx(expected, abs=4 * error + 0.1)
    same = (events.id == events.id.shift()).to_numpy()[1:]
    np.testing.assert_allclose(np.diff(value)[same] / np.diff(events.stop)[same], slope[1:][same])


@pytest.mark.parametrize("options", [{"draws": 0}, {"tune": 0}, {"chains": 1.5}, {"seed": -1}])
def test_impossible_settings_are_refused(plain_tables, options):
    with pytest.raises(jr.FormulaError, match=next(iter(options))):
        MODEL.fit(*plain_tables, **options)


def test_a_misspelt_keyword_lists_the_right_ones(plain_tables):
    with pytest.raises(jr.FormulaError, match=r"'drows'.*'draws'"):
        MODEL.fit(*plain_tables, drows=10)
    with pytest.raises(TypeError, match=r"'basline'.*'baseline'"):
        jr.Recurrent(RECURRENT, basline="weibull")


def test_pytensors_flags_and_a_lack_of_compilers_and_caches_change_no_draw(plain_tables, tmp_path):
    for name, table in zip(("visits", "events"), plain_tables, strict=True):
        table.to_pickle(tmp_path / name)
    script = f"""
import pandas as pd, jointrec_bayes as jr
tables = pd.read_pickle("visits"), pd.read_pickle("events")
model = jr.JointModel({MARKER!r}, {RECURRENT!r})
model.fit(*tables, draws=30, tune=50, seed=5, progress=False).save("fit.nc")
"""
    flags = f"floatX=float32,numba__cache=False,cxx=,base_compiledir={tmp_path / 'pytensor'}"
    settings = {"PYTENSOR_FLAGS": flags, "NUMBA_DISABLE_JIT": "1", "PATH": ""}
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | settings, check=True
    )
    with pytest.warns(jr.ConvergenceWarning):
        found = jr.load(tmp_path / "fit.nc")
    assert found.idata.posterior.equals(short_fit(*plain_tables, seed=5).idata.posterior)
