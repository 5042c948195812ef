"""Default fits of real data agree with other software."""

import pytest

import jointrec_bayes as jr
from jointrec_bayes.sampling import procedure
from models import colorectal, pbc
from studies import references


def assert_converged(fit):
    summary = fit.summary()
    assert fit.converged
    assert summary.r_hat.max() <= 1.01
    assert summary[["ess_bulk", "ess_tail"]].min().min() >= 400
    assert not fit.idata.sample_stats["diverging"].any()


def converged(model, visits, events):
    assert_converged(fit := model.fit(visits, events, seed=1, progress=False))
    return fit


def assert_agrees(name, fit, folder):
    assert_converged(fit)
    gaps = references.gaps(name, fit, folder).tolerances
    assert len(gaps)
    assert (gaps <= 1).all(), gaps


@pytest.mark.parametrize("name", ["colorectal", "pbc", *references.FRAILTY])
def test_default_fits_agree_with_the_references(name, data_folder):
    assert_agrees(name, references.fit_of(name, data_folder.parent), data_folder.parent)


def test_colorectal_with_death(colorectal_with_death, data_folder):
    assert_agrees("colorectal_death", colorectal_with_death, data_folder.parent)
    assert "1 visit after a terminal event left out" in repr(colorectal_with_death)


# With so few transplants, the slope's link sits at the limit of the warning.
@pytest.mark.filterwarnings("ignore::jointrec_bayes.IdentifiabilityWarning")
def test_pbc_with_competing_transplant(data_folder, real_table):
    summary = converged(pbc.competing_transplant, *pbc.read(data_folder)).summary()
    reference = real_table("reference/pbc").set_index("term").loc["value(log(serBilir))"]
    assert abs(summary["mean"]["death", "value(log(serBilir))"] - reference["mean"]) < reference.sd
    assert summary["upper"]["transplant", "age"] < 0


def test_readmission_with_death_and_a_time_varying_covariate(real_table):
    terms = "chemo + sex + dukes + C(charlson)"
    model = jr.JointModel(
        recurrent=f"Surv(t.start, t.stop, event) ~ {terms}",
        terminal=f"Surv(t.start, t.stop, death) ~ {terms}",
    )
    summary = converged(model, None, real_table("data/readmission")).summary()
    assert summary["lower"]["terminal", "frailty_loading"] > 0
    assert summary["lower"]["terminal", "charlson[T.3]"] > 0


def test_colorectal_with_its_detection_limit(data_folder, colorectal_with_death):
    with pytest.warns(jr.DataWarning, match="after a terminal event"):
        fit = converged(colorectal.with_detection_limit, *colorectal.read(data_folder))
    assert "(34 censored)" in repr(fit)
    sigmas = [each.parameters()["tumor.size"]["sigma"] for each in (colorectal_with_death, fit)]
    assert sigmas[0] < sigmas[1]


def test_cgd_with_its_centres(real_table):
    formula = "Surv(tstart, tstop, status) ~ C(treat, ref='placebo') + (1 | center)"
    means = converged(jr.JointModel(recurrent=formula), None, real_table("data/cgd")).summary()[
        "mean"
    ]
    reference = real_table("reference/gamma_frailty").iloc[0]
    assert abs(means["recurrent", "treat[T.rIFN-g]"] - reference.estimate) < reference.se / 2
    assert means["recurrent"].index.str.startswith("center[").sum() == 13


# Posterior means and sds from JMbayes2 0.5-7, where its R-hat was at most 1.013 and 1.08. Causes
# compete only through the markers, so its fit without transplant stands for the hazard of death.
THREE_MARKERS = {
    "age": (0.0505, 0.0105),
    "value(log(serBilir))": (1.096, 0.134),
    "value(albumin)": (-2.496, 0.411),
    "value(spiders)": (0.000, 0.052),
}
SPLINE_TRAJECTORY = {
    "age": (0.0682, 0.0099),
    "value(log(serBilir))": (1.452, 0.124),
    "slope(log(serBilir))": (2.537, 0.611),
}


@pytest.mark.parametrize(
    ("model", "part", "reference"),
    [
        (pbc.three_markers_and_transplant, "death", THREE_MARKERS),
        (pbc.spline_trajectory, "terminal", SPLINE_TRAJECTORY),
    ],
    ids=["three markers", "spline trajectory"],
)
def test_larger_pbc_models_agree_with_jmbayes2(data_folder, model, part, reference):
    means = converged(model, *pbc.read(data_folder)).summary()["mean"][part]
    for term, (mean, sd) in reference.items():
        assert abs(means[term] - mean) < sd / 2, term


def test_a_careful_rerun_with_a_loaded_frailty_keeps_its_step_size(data_folder, monkeypatch):
    run_nuts, steps = procedure.run_nuts, []

    def diverging_at_first(target, settings, seed):
        positions, statistics = run_nuts(target, settings, seed)
        statistics["diverging"][0, 0] = not steps
        steps.append(float(statistics["step_size"].mean()))
        return positions, statistics

    monkeypatch.setattr(procedure, "run_nuts", diverging_at_first)
    with pytest.warns(jr.DataWarning, match="after a terminal event"):
        fit = colorectal.with_death.fit(*colorectal.read(data_folder), seed=1, progress=False)
    assert fit.converged
    assert fit.diagnostics.target_accept == 0.95
    assert steps[1] > steps[0] / 3
