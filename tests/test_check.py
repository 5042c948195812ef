"""Each check catches its fault, a sound model passes, and every kind of fit can be checked."""

import contextlib

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cohorts import MARKER, RECURRENT, TERMINAL, Truth, simulate

import jointrec_bayes as jr
from benchmarks.detection import fitted
from benchmarks.faults import FAULTS, cohort

WEAK = {
    "link correlation": "correlation",
    "learning from data": "prior width",
    "slope variation": "sd of slope",
}


def flagged(findings):
    return set(findings.check[findings.flag])


@pytest.mark.parametrize("fault", FAULTS)
def test_each_check_catches_its_fault(fault):
    warns = pytest.warns(jr.IdentifiabilityWarning, match=WEAK.get(fault))
    with warns if fault in WEAK else contextlib.nullcontext():
        fit = fitted(fault, 400, seed=0)
    assert {fault, "sampling"} <= flagged(fit.check(by="site"))


def test_a_sound_model_passes_and_a_loaded_fit_agrees(plain_fit, tmp_path):
    findings = plain_fit.check(by="trt")
    assert set(findings.check) == {*FAULTS, "sampling"} - {"survival"}
    assert not flagged(findings)
    plain_fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(jr.load(tmp_path / "fit.nc").check(by="trt"), findings)


def test_p_values_are_uniform_at_the_truth():
    truth = Truth()
    model = jr.JointModel(MARKER, jr.Recurrent(RECURRENT, baseline="weibull"))
    checks = [model.given(*cohort(None, 150, s), truth.parameters()).check() for s in range(25)]
    p = pd.concat(checks).query("check != 'events at visits'").p
    assert p.count() == 200
    assert abs(np.mean(p < 0.2) - 0.2) < 0.1
    assert abs(p.mean() - 0.5) < 0.075


def test_stated_parameters_are_tested_as_they_stand(plain_tables):
    model = jr.JointModel(MARKER, jr.Recurrent(RECURRENT, baseline="weibull"))
    findings = model.given(*plain_tables, Truth(rate=0.75).parameters()).check()
    assert "counts over time" in flagged(findings)
    assert not {"sampling", "prior sensitivity"} & set(findings.check)


def test_colorectal_events_are_found_at_visits(colorectal_with_death):
    findings = colorectal_with_death.check(by="treatment").set_index(["check", "part"])
    assert findings.flag["events at visits", "recurrent"]
    assert not findings.flag["events at visits", "terminal"]
    sensitivity = findings.loc["prior sensitivity", "terminal"]
    assert sensitivity.flag
    assert "frailty_loading" in sensitivity.advice


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_sensitivity_is_that_of_arviz(plain_fit):
    row = plain_fit.check().set_index(["check", "part"]).loc["prior sensitivity", "recurrent"]
    term = {"recurrent_term": [row.measure.removeprefix("sensitivity of ")]}
    groups = {
        "posterior": plain_fit.idata["posterior"].to_dataset(),
        "log_prior": plain_fit.log_prior(),
    }
    tree = type(plain_fit.idata).from_dict(
        {k: v[["recurrent"]].sel(term) for k, v in groups.items()}
    )
    assert row.seen == pytest.approx(az.psense(tree, group="prior")["recurrent"].item(), rel=0.02)


def test_a_prior_only_fit_has_only_its_sampling_checked(plain_tables):
    model = jr.JointModel(MARKER, RECURRENT)
    fit = model.fit(*plain_tables, seed=1, prior_only=True, progress=False)
    assert list(fit.check().check) == ["sampling"]
    assert np.isfinite(fit.residuals().residual).all()


RATE = {"log_rate": -1.0, "frailty_variance": 0.3}
PLAIN = {"Intercept": 1.0, "sigma": 0.5}
SHAPES = {
    "terminal only": (
        {"terminal": jr.Terminal("Surv(start, stop, dead) ~ 1", baseline="constant")},
        {"terminal": {"log_rate": -2.0}},
        0,
        {"survival"},
    ),
    "gap clock": (
        {
            "recurrent": jr.Recurrent(
                "Surv(start, stop, event) ~ 1", baseline="weibull", clock="gap", frailty="gamma"
            )
        },
        {"recurrent": RATE | {"shape": 1.5}},
        0,
        {"counts over time", "counts by earlier events"},
    ),
    "several parts, by age": (
        {
            "marker": ["y ~ 1 + (1 | id)", "w ~ 1 + (1 | id)"],
            "recurrent": [
                jr.Recurrent(
                    f"Surv(start, stop, {name}) ~ {link}",
                    baseline="constant",
                    frailty="gamma",
                    name=name,
                )
                for name, link in (("flare", "value(y)"), ("fall", "shared(w)"))
            ],
        },
        {
            "y": PLAIN | {"sd(Intercept)": 1.0},
            "w": PLAIN | {"sd(Intercept)": 1.0, "corr(y:Intercept, Intercept)": 0.3},
            "flare": RATE | {"value(y)": 0.3},
            "fall": RATE | {"shared(w, Intercept)": 0.3},
        },
        np.linspace(50, 70, 300),
        {"marker over time", "marker errors", "random effects", "counts over time"}
        | {"counts by earlier events", "nonlinear association", "time-varying association"},
    ),
    "truncated": (
        {
            "marker": "y ~ 1 + (1 | id)",
            "terminal": jr.Terminal(TERMINAL, baseline="constant"),
            "entry": "truncated",
        },
        {"y": PLAIN | {"sd(Intercept)": 1.0}, "terminal": {"log_rate": -3.0, "value(y)": 0.8}},
        np.linspace(0, 8, 300),
        {"marker over time", "marker errors", "survival"}
        | {"nonlinear association", "time-varying association"},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_other_models_get_the_checks_that_apply(shape):
    parts, truth, entry, tested = SHAPES[shape]
    model, schedule = jr.JointModel(**parts), range(5) if "marker" in parts else None
    tables = model.simulate(truth, 300, visit_times=schedule, follow_up=5, entry=entry, seed=0)
    fit = model.given(*tables, truth)
    findings = fit.check().dropna(subset="p")
    assert set(findings.check) - {"events at visits"} == tested
    assert findings.p.min() > 0.001
    assert np.isfinite(fit.residuals().residual).all()


def test_too_few_subjects_are_not_tested():
    model = jr.JointModel(MARKER, jr.Recurrent(RECURRENT, baseline="weibull"))
    findings = model.given(*simulate(Truth(), 3, seed=0), Truth().parameters()).check()
    assert "not tested: too few subjects" in repr(findings)
    assert not flagged(findings)


def test_printing_and_plotting():
    visits, events = cohort("counts by group", 400, seed=0)
    model = jr.JointModel(MARKER, jr.Recurrent(RECURRENT, baseline="weibull"))
    events["site"] = events.site.map({0: "<b>$x^$", 1: "<b>north"})
    findings = model.given(visits, events, Truth().parameters()).check(by="site")
    assert repr(findings).count("->") == findings.flag.sum() > 0
    assert "&lt;b&gt;" in findings._repr_html_()
    assert "<b>" not in findings._repr_html_()
    figure = findings.plot()
    figure.canvas.draw()
    assert ["FLAG" in axes.get_title() for axes in figure.axes] == list(findings.flag)
    plt.close(figure)
