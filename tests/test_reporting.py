"""ArviZ's own functions work on a fit, and `methods` describes the fit that it comes from."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from cohorts import MARKER, RECURRENT, TERMINAL, Truth
from scipy import stats

import jointrec_bayes as jr


@pytest.fixture(autouse=True)
def _without_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def labels(collection):
    figure = collection.get_viz("figure")
    return " ".join(text.get_text() for text in figure.findobj(plt.Text))


@pytest.mark.parametrize("plot", [az.plot_trace, az.plot_forest])
def test_arviz_plots_show_the_terms_and_no_subjects(plain_fit, plot):
    shown = labels(plot(plain_fit.idata))
    assert "slope(y)" in shown
    assert "scores" not in shown


def test_pair_and_energy_plots(plain_fit):
    links = {"recurrent_term": ["value(y)", "slope(y)"]}
    assert "value(y)" in labels(
        az.plot_pair(plain_fit.idata, var_names=["recurrent"], coords=links)
    )
    assert "BFMI" in labels(az.plot_energy(plain_fit.idata))


def test_prior_draws_lie_beside_the_posterior(plain_tables, plain_fit):
    prior = jr.JointModel(MARKER, RECURRENT).fit(
        *plain_tables, prior_only=True, seed=1, progress=False
    )
    tree = plain_fit.idata.copy()
    tree["prior"] = prior.idata["prior"]
    assert "sigma" in labels(az.plot_prior_posterior(tree, var_names=["y"]))


def test_loo_counts_subjects_and_power_scaling_finds_the_priors(plain_tables, plain_fit):
    plain_fit.log_likelihood()
    assert az.loo(plain_fit.idata).n_data_points == 150
    densities = plain_fit.log_prior()
    table = jr.JointModel(MARKER, RECURRENT).prior_table(*plain_tables)
    draws = plain_fit.idata.posterior["recurrent"].sel(recurrent_term="slope(y)")
    expected = stats.norm.logpdf(draws, 0, table.upper["recurrent", "slope(y)"] / 1.959964)
    np.testing.assert_allclose(
        densities["recurrent"].sel(recurrent_term="slope(y)"), expected, 1e-5
    )
    sensitivity = az.psense_summary(plain_fit.idata, var_names=["y"])
    assert (sensitivity["prior"] < 0.05).all()
    assert (sensitivity["likelihood"] > 0.05).all()


def test_methods_states_what_was_done(plain_tables, plain_fit, tmp_path):
    text, events = plain_fit.methods(), plain_tables[1]
    median_knot = np.median(events.stop[events.event == 1])
    for fact in (
        "150 subjects",
        MARKER,
        f"{median_knot:.4g}",
        "lognormal frailty",
        "frailty_sd ~ HalfNormal(sigma=1)",
        "SD of its own latent feature",
        "4 chains of 1,000 draws",
        f"jointrec-bayes {jr.__version__}",
        f"R-hat was {plain_fit.diagnostics.r_hat:.3f}",
        "associations, not causal effects",
    ):
        assert fact in text
    plain_fit.save(tmp_path / "fit.nc")
    assert jr.load(tmp_path / "fit.nc").methods() == text


def test_methods_names_the_centre_that_each_table_reports(plain_fit):
    text, draws = plain_fit.methods(), plain_fit.idata["posterior"]["recurrent"]
    assert "Parameters are summarised by their posterior means" in text
    shown = plain_fit.summary()["mean"]["recurrent", "trt"]
    assert shown == pytest.approx(float(draws.sel(recurrent_term="trt").mean()))
    assert "rate ratios and population curves by their posterior medians" in text


def test_methods_explains_readings_and_scaled_covariates(plain_tables):
    visits, events = plain_tables
    part = jr.Recurrent("Surv(start, stop, event) ~ scale(trt, 0.5, 2)", baseline="constant")
    model = jr.JointModel("y ~ reading(fed) + (1 | id)", part)
    visits = visits.assign(fed=visits.index % 2)
    terms = model.prior_table(visits, events).index
    values = {part: {t: 0.5 for p, t in terms if p == part} for part in ("y", "recurrent")}
    text = model.given(visits, events, values).methods()
    assert "Terms in fed shifted single measurements" in text
    assert "had centre 0.5 and unit 2." in text


def test_methods_follows_the_options(plain_tables):
    model = jr.JointModel(
        jr.Marker(MARKER, unit="mg/L"),
        jr.Recurrent(
            RECURRENT.replace("value(y)", "value(y, per=10)"), baseline="weibull", clock="gap"
        ),
        jr.Terminal(TERMINAL, baseline="constant"),
        entry="truncated",
    )
    text = model.given(*plain_tables, Truth(death_rate=0.1).parameters()).methods()
    for fact in ("Weibull", "since the last event", "per 10 mg/L", "loading", "left truncation"):
        assert fact in text
    assert "No-U-Turn" not in text


def test_printing_separates_time_at_risk_and_untested_checks():
    events = jr.example_data(19)[1]
    events = events.assign(ok=events.start < 1, event=events.event * (events.start < 1))
    part = jr.Recurrent(
        "Surv(start, stop, event) ~ 1", baseline="constant", frailty=None, at_risk="ok"
    )
    fit = jr.JointModel(recurrent=part).given(None, events, {"recurrent": {"log_rate": -6}})
    assert f"({(events.stop - events.start)[events.ok].sum():.1f} with ok true)" in repr(fit)
    assert "without fitting" in fit.methods()
    assert "0 of 0 flagged" in repr(fit.check())
    assert "1 group of under 10" in repr(fit.check(by="trt"))
