"""A study's arithmetic, its seeds, its failures, and resuming it."""

import json
import os
import signal
import threading
import time
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from cohorts import MARKER, RECURRENT, Truth
from scipy import stats

import jointrec_bayes as jr
from jointrec_bayes.planning import keeping, running

PEOPLE = pd.DataFrame({"trt": [0, 1] * 50})
COUNTS = jr.JointModel(
    recurrent=jr.Recurrent("Surv(start, stop, event) ~ trt", baseline="constant", frailty=None)
)
RATES = {"recurrent": {"trt": -0.4, "log_rate": 0.0}}
of_counts = partial(jr.study, COUNTS, RATES, PEOPLE, follow_up=1, workers=1, progress=False)
JOINT = jr.JointModel(MARKER, jr.Recurrent(RECURRENT, baseline="weibull"))
of_joint = partial(
    jr.study, JOINT, Truth().parameters(), PEOPLE, follow_up=5, workers=1, progress=False
)
TRT = ("recurrent", "trt")


def table_of(mean, margin):
    row = {"mean": mean, "lower": mean - margin, "upper": mean + margin}
    return pd.DataFrame(row, pd.MultiIndex.from_tuples([TRT]))


def wald(visits, events):
    counts = events.groupby("trt").event.sum()
    return table_of(np.log(counts[1] / counts[0]), 1.96 * np.sqrt((1 / counts).sum()))


def test_the_summary_is_hand_arithmetic_and_counts_failures():
    means = iter([-0.9, -0.5, None, -0.3, 0.1])
    with pytest.warns(jr.ConvergenceWarning, match="5 runs, 1 failed.*TypeError"):
        study = of_counts(analyses={"a": lambda *_: table_of(next(means), 0.4)}, replicates=5)
    expected = {
        "truth": -0.4,
        "bias": 0,
        "bias_mcse": np.sqrt(0.52 / 3 / 4),
        "rmse": np.sqrt(0.13),
        "rmse_mcse": np.sqrt(4 * 0.12**2 / 3 / 4) / (2 * np.sqrt(0.13)),
        "coverage": 0.5,
        "coverage_mcse": 0.25,
        "power": 0.4,
        "power_mcse": np.sqrt(0.24 / 5),
        "converged": 0.8,
        "converged_mcse": np.sqrt(0.16 / 5),
        "failed": 1,
    }
    assert study.summary().loc["stated", "a", *TRT].to_dict() == pytest.approx(expected)
    assert study.runs.error.str.startswith("TypeError").tolist() == [0, 0, 1, 0, 0]
    assert "4 converged, 0 not, 1 failed" in repr(study)


def test_power_and_size_are_those_of_theory():
    scenarios = {"as planned": {}, "null": {"parameters": {"recurrent": {"trt": 0}}}}
    study = of_counts(follow_up=2, scenarios=scenarios, analyses={"wald": wald}, replicates=300)
    found = study.summary().droplevel([1, 2, 3])
    theory = stats.norm.cdf(0.4 / np.sqrt((1 + np.exp(0.4)) / 100) - 1.96)
    assert found.truth.tolist() == pytest.approx([-0.4, 0])
    assert (abs(found.power - [theory, 0.05]) < 3 * found.power_mcse).all()


def test_fits_agree_with_the_wald_analysis_of_the_same_cohorts():
    study = of_counts(analyses={"bayes": COUNTS, "wald": wald}, replicates=6)
    rows = study.estimates.query("term == 'trt'").set_index(["analysis", "replicate"])
    columns = ["mean", "lower", "upper"]
    np.testing.assert_allclose(rows.loc["bayes", columns], rows.loc["wald", columns], atol=0.06)
    bayes = rows.loc["bayes"]
    normal = stats.norm.cdf(-0.4, bayes["mean"], (bayes.upper - bayes.lower) / 3.92)
    np.testing.assert_allclose(bayes["rank"], normal, atol=0.04)
    assert np.isnan(study.summary().power["stated", "bayes", "recurrent", "log_rate"])


def test_scenarios_share_their_people_and_functions_are_drawn_anew():
    seen = []

    def look(visits, events):
        seen.append((len(visits), events.copy()))
        events["stop"] = 0  # What one analysis does to its tables, no other sees.
        return table_of(0, 1)

    def effect(rng):
        return {"recurrent": {"trt": rng.normal()}}

    schedules = {"few": [0], "many": [0, 1, 2]}
    study = of_joint(
        scenarios={k: {"visit_times": v, "parameters": effect} for k, v in schedules.items()},
        analyses={"first": look, "second": look},
        replicates=2,
    )
    assert [size for size, _ in seen] == [100, 100, 300, 300] * 2
    assert [events.equals(seen[0][1]) for _, events in seen] == [True] * 4 + [False] * 4
    assert study.estimates.groupby("replicate").truth.nunique().tolist() == [1, 1]
    assert study.estimates.truth.nunique() == 2


def test_one_seed_gives_one_answer_on_any_number_of_workers():
    analyses = {"default": jr.JointModel(MARKER, RECURRENT)}
    run = partial(of_joint, visit_times=range(5), analyses=analyses, replicates=3)
    alone, together = run(), run(workers=2)
    pd.testing.assert_frame_equal(alone.estimates, together.estimates, check_exact=True)
    assert not alone.estimates.equals(run(seed=1).estimates)
    truth = alone.summary().truth["stated", "default", "recurrent"]
    assert truth["slope(y)"] == pytest.approx(-0.7)
    assert truth.filter(like="log_rate").isna().all()


def test_a_pilots_knots_are_not_taken_for_those_of_each_cohort(plain_fit):
    model = jr.JointModel(MARKER, RECURRENT)
    study = jr.study(
        model, plain_fit, PEOPLE, visit_times=range(5), follow_up=5, replicates=1, workers=1
    )
    truth = study.summary().truth["stated", "model", "recurrent"]
    assert truth["trt"] == plain_fit.parameters()["recurrent"]["trt"]
    assert truth.filter(like="log_rate").isna().all()


ARMS = pd.DataFrame({"arm": ["placebo", "low", "high"] * 100})
BY_ARM = {"recurrent": {"arm[T.low]": -0.3, "arm[T.high]": -0.8, "log_rate": 0.0}}


def by_arm(term):
    formula = f"Surv(start, stop, event) ~ {term}"
    return jr.JointModel(recurrent=jr.Recurrent(formula, baseline="constant", frailty=None))


def unsampled(model, visits, events):
    """Stand in for a fit: the model reads the cohort, and every parameter is 0.1."""
    values = {}
    for part, term in model.prior_table(visits, events).index:
        values.setdefault(part, {})[term] = 0.1
    return model.given(visits, events, values)


def test_a_pilots_reference_level_is_kept_and_another_is_refused():
    ordered = ARMS.astype(pd.CategoricalDtype(["placebo", "low", "high"]))
    pilot = by_arm("arm").given(*by_arm("arm").simulate(BY_ARM, ordered, follow_up=1), BY_ARM)
    analyses = {"plain": partial(unsampled, by_arm("arm"))}
    run = partial(jr.study, subjects=ARMS, follow_up=1, analyses=analyses, replicates=1, workers=1)
    found = run(by_arm("arm"), pilot).estimates
    assert dict(zip(found.term, found.truth, strict=True)) == BY_ARM["recurrent"]
    with pytest.warns(jr.ConvergenceWarning, match="'high' as the reference level"):
        assert run(by_arm("C(arm, ref='placebo')"), BY_ARM).estimates.empty


def test_a_functions_fit_must_keep_the_links_scale():
    scaled = partial(unsampled, jr.JointModel(MARKER, RECURRENT[:-1] + ", per=2)"))
    with pytest.warns(jr.ConvergenceWarning, match="same ref and per"):
        of_joint(visit_times=[0, 1], analyses={"scaled": scaled}, replicates=1)


@pytest.mark.parametrize("table", [table_of(np.inf, 0), table_of(0, -1), table_of(0, np.nan)])
def test_an_impossible_interval_is_a_failure(table):
    with pytest.warns(jr.ConvergenceWarning, match="finite means"):
        of_counts(analyses={"a": lambda *_: table}, replicates=1)


def test_scenarios_may_be_numbered_and_spell_terms_loosely():
    scenarios = {
        k: {"parameters": {"y": {"corr(Intercept,time)": 0}, "recurrent": {" trt": k}}}
        for k in (0, -1)
    }
    study = of_joint(visit_times=0, scenarios=scenarios, analyses={"wald": wald}, replicates=1)
    assert study.summary().truth.droplevel([1, 2, 3]).to_dict() == {0: 0, -1: -1}
    with pytest.raises(jr.DataError, match="'a': subjects is a count, but the model reads 'trt'"):
        of_counts(scenarios={"a": {"subjects": 200}})


def test_an_interrupted_study_resumes_and_nothing_stale_is_used(tmp_path, monkeypatch):
    whole, run, calls = of_counts(replicates=5), running._run, []

    def counting(*arguments, stop_at=None):
        calls.append(1)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return run(*arguments)

    def fits_run(**options):
        calls.clear()
        study = of_counts(**{"replicates": 5, "folder": tmp_path} | options)
        return len(calls), study

    monkeypatch.setattr(running, "_run", partial(counting, stop_at=4))
    with pytest.raises(KeyboardInterrupt):
        fits_run()
    monkeypatch.setattr(running, "_run", counting)
    count, resumed = fits_run()
    assert count == 2
    pd.testing.assert_frame_equal(resumed.estimates, whole.estimates, check_exact=True)
    first, second, *_ = tmp_path.iterdir()
    first.write_text(first.read_text()[:40])
    second.write_text(json.dumps([1]))
    assert fits_run()[0] == 2
    assert fits_run(replicates=6, scenarios={"renamed": {}})[0] == 1
    priors = {"recurrent": {"trt": jr.Prior("Normal")}}
    other = jr.JointModel(recurrent=COUNTS._spec.recurrent, priors=priors)
    for change in [{"follow_up": 2}, {"prob": 0.9}, {"draws": 900}, {"analyses": {"model": other}}]:
        assert fits_run(**change)[0] == 5
    monkeypatch.setattr(keeping, "_code", lambda: "mended")
    assert fits_run()[0] == 5


def test_fits_that_fail_or_do_not_converge_are_shown():
    lost = jr.JointModel(recurrent="Surv(start, stop, event) ~ absent")
    with pytest.warns(jr.ConvergenceWarning, match="2 failed and 2 did not converge"):
        study = of_counts(analyses={"<b>": COUNTS, "lost": lost}, replicates=2, draws=20)
    summary = study.summary().loc["stated"]
    assert summary.loc["<b>"].failed.tolist() == [0, 0]
    assert summary.loc["lost"].failed.tolist() == [2]
    assert (summary.converged == 0).all()
    assert (study.summary(converged_only=True).failed == 2).all()
    assert "effective sample size" in study.runs.warnings[0]
    assert "absent" in study.runs.error[2]
    assert "<b>" not in study._repr_html_()


def test_a_cohort_that_cannot_be_simulated_is_a_failure():
    levels = iter([0.0, 0.0, 50.0])

    def parameters(rng):
        return {"recurrent": {"log_rate": next(levels)}}

    with pytest.warns(jr.ConvergenceWarning, match="1 failed"):
        study = of_counts(
            scenarios={"wild": {"parameters": parameters}}, analyses={"wald": wald}, replicates=2
        )
    assert study.runs.error[1].startswith("DataError")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenarios": {"a": {"visits": [0]}}}, "'a'.*'visit_times'"),
        ({"scenarios": {"a": {"parameters": {"recurrent": {"arm": 1}}}}}, "'a'.*'arm'"),
        ({"scenarios": {}}, "at least one"),
        ({"analyses": {"a": "y ~ 1"}}, "JointModel or a function"),
        ({"analyses": {"a": jr.JointModel(MARKER, RECURRENT[:-1] + ", per=2)")}}, "same ref"),
        ({"replicates": 0}, "replicates"),
        ({"replicates": 10**6, "scenarios": {"a": {}, "b": {}}}, "at most"),
        ({"workers": -1}, "workers"),
        ({"prob": 95}, "prob"),
        ({"n_jobs": 2}, "'workers'"),
    ],
)
def test_a_wrongly_stated_study_is_refused_at_once(options, message):
    with pytest.raises(jr.FormulaError, match=message):
        of_joint(visit_times=[0, 1], **options)


def test_a_dask_cluster_gives_the_same_answer_though_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster

    def kill_after_three():
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("*.json"))) < 3 and time.monotonic() < deadline:
            time.sleep(0.01)
        finished.append(len(list(tmp_path.glob("*.json"))))
        os.kill(victim, signal.SIGKILL)

    expected, finished = of_counts(replicates=16), []
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        victim = min(client.run(os.getpid).values())
        killer = threading.Thread(target=kill_after_three)
        killer.start()
        study = of_counts(replicates=16, workers=None, folder=tmp_path)
        killer.join()
    assert 3 <= finished[0] < 16
    pd.testing.assert_frame_equal(study.estimates, expected.estimates, check_exact=True)
