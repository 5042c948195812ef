"""Figures hold the public estimates, under labels that say what they are."""

import io
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from test_pairwise import LINKS, Case

import jointrec_bayes as jr
from jointrec_bayes.example import TRUTH

MARKER = jr.Marker("y ~ time * trt + (1 + time | id)", unit="mg/L")
EVENTS = "Surv(start, stop, event) ~ "
PLAIN = jr.Recurrent(EVENTS + "trt + age + value(y) + slope(y)", baseline="weibull")


def simulated(model, parameters, subjects=40, **plan):
    people = pd.DataFrame({"trt": np.arange(subjects) % 2, "age": np.linspace(-1, 1, subjects)})
    people["site"] = np.where(people["age"] < 0, "_north", "$south^$")
    plan = {"follow_up": 4, "seed": 1} | plan
    visits, events = model.simulate(parameters, people, **plan)
    return model.given(visits, events, parameters), visits, events


def make_plain():
    model = jr.JointModel(MARKER, PLAIN, time_unit="years")
    return simulated(model, TRUTH, visit_times=np.arange(0, 4, 0.5))


def make_competing():
    causes = [
        jr.Terminal(f"Surv(start, stop, {name}) ~ value(y)", baseline="constant", name=name)
        for name in ("death", "transplant")
    ]
    recurrent = jr.Recurrent(
        EVENTS + "value(y, per=2) * trt + shared(y, time)", baseline="constant"
    )
    hazard = {"value(y)": 0.2, "log_rate": -2.5, "frailty_loading": 0.5}
    rate = {"value(y)": 0.6, "trt": -0.3, "value(y):trt": 0.4, "shared(y, time)": 0.5}
    parameters = {
        "y": TRUTH["y"],
        "recurrent": rate | {"log_rate": -1.0, "frailty_sd": 0.5},
        "death": hazard,
        "transplant": hazard | {"log_rate": -3.0},
    }
    model = jr.JointModel(MARKER, recurrent, causes, time_unit="years")
    return simulated(model, parameters, visit_times=range(4))


def make_unmarked():
    part = jr.Recurrent(
        EVENTS + "trt", baseline="weibull", clock="gap", strata="site", name="_a$b^$"
    )
    rate = {"trt": -0.4, "frailty_sd": 0.4}
    for site, shape in (("_north", 0.8), ("$south^$", 1.4)):
        rate |= {f"log_rate[{site}]": -0.5, f"shape[{site}]": shape}
    return simulated(jr.JointModel(recurrent=part, time_unit="<weeks>"), {part.name: rate})


def make_aged():
    markers = [f"{name} ~ age_now + (1 | id)" for name in ("y", "z")]
    part = jr.Recurrent(EVENTS + "value(y)", baseline="constant")
    model = jr.JointModel(markers, part, time="age_now", time_unit="years")
    path = {"Intercept": -2.0, "age_now": 0.05, "sigma": 0.3, "sd(Intercept)": 0.6}
    rate = {"value(y)": 0.5, "log_rate": -1.0, "frailty_sd": 0.3}
    parameters = {"y": path, "z": path | {"corr(y:Intercept, Intercept)": 0.2}, "recurrent": rate}
    return simulated(model, parameters, visit_times=range(4), entry=np.linspace(50, 70, 40))


plain = pytest.fixture(make_plain, scope="module", name="plain")
competing = pytest.fixture(make_competing, scope="module", name="competing")
unmarked = pytest.fixture(make_unmarked, scope="module", name="unmarked")
aged = pytest.fixture(make_aged, scope="module", name="aged")


def texts(figure):
    figure.draw_without_rendering()
    return [each.get_text() for each in figure.findobj(Text) if each.get_visible()]


def panel(figure, name):
    return next(ax for ax in figure.axes if ax.get_ylabel().startswith(name))


def curves(ax):
    return [line.get_data() for line in ax.lines if len(line.get_xdata()) > 20]


def marks(ax, shape):
    return [line.get_data() for line in ax.lines if line.get_marker() == shape]


def column(table, quantity, name="mean"):
    return table[table["quantity"] == quantity][name].to_numpy()


def test_matplotlib_waits_for_the_first_plot():
    code = (
        "import sys, jointrec_bayes as jr; print('matplotlib' in sys.modules); jr.plot.patient; "
        "print('matplotlib' in sys.modules, 'matplotlib.pyplot' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[1]
    )
    assert done.stdout.split() == ["False", "True", "False"]


def test_a_figure_shows_itself_and_leaves_no_global_state(plain):
    before = dict(matplotlib.rcParams.copy().items())
    figure = jr.plot.baseline(plain[0])
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None
    assert dict(matplotlib.rcParams.copy().items()) == before


def test_patient_draws_the_estimates_at_the_landmark(plain):
    fit, visits, _ = plain
    figure = jr.plot.patient(fit, 3, landmark=2, horizon=1.5)
    asked = {"ids": 3, "landmark": 2}
    for name, method, quantity in (
        ("y\n(mg/L)", fit.trajectory, "value"),
        ("Slope (mg/L\nper year)", fit.trajectory, "slope"),
        ("Event rate\n(per year)", fit.intensity, "averaged"),
        ("Expected", fit.forecast, "count"),
        ("Probability", fit.forecast, "any_event"),
    ):
        [(x, y)] = curves(panel(figure, name))
        assert x[-1] == 3.5
        assert_allclose(y, column(method(x, **asked), quantity))
    own = visits[visits["id"] == 3]
    known, later = marks(panel(figure, "y"), "o")
    assert_allclose(known[1], own["y"][own["time"] <= 2])
    assert_allclose(later[1], own["y"][own["time"] > 2])
    x = curves(figure.axes[0])[0][0]
    edge = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(edge.max(), column(fit.trajectory(x, **asked), "value", "upper").max())
    assert figure.axes[-1].get_xlabel() == "Time (years)"


def test_patient_shows_a_new_subjects_events_and_gap(plain):
    events = pd.DataFrame(
        {"id": "$new^$", "start": [0, 1.5], "stop": [1, 3], "event": [1, 0], "trt": 1, "age": 0.0}
    )
    visits = pd.DataFrame({"id": "$new^$", "time": [0, 1], "y": [2.0, 2.5]})
    figure = jr.plot.patient(plain[0], "$new^$", visits=visits, events=events)
    strip = figure.axes[2]
    assert [list(s[:, 0]) for s in strip.collections[0].get_segments()] == [[0, 1], [1.5, 3]]
    assert_allclose(marks(strip, "D")[0][0], [1])
    assert len(figure.axes) == 4
    assert "id $new^$" in texts(figure)


def test_a_forecast_past_the_data_warns_once_at_the_users_line(plain):
    with pytest.warns(jr.DataWarning, match="past the last follow-up") as caught:
        jr.plot.patient(plain[0], 3, horizon=1)
    assert [each.filename for each in caught] == [__file__]


def test_patient_shows_death_and_each_cause(competing):
    fit, _, events = competing
    last = events[(events["death"] == 1) & (events["stop"] > 1)].iloc[0]
    figure = jr.plot.patient(fit, last["id"], landmark=1)
    assert_allclose(marks(figure.axes[2], "X")[0][0], [last["stop"]])
    chances = panel(figure, "Probability")
    names = [each.get_text() for each in chances.get_legend().get_texts()]
    assert names == ["Any recurrent", "Survival", "death", "transplant"]
    assert_allclose(sum(y for _, y in curves(chances)[1:]), 1, atol=1e-3)


def test_patient_has_panels_for_any_number_of_markers(aged, unmarked):
    figure = jr.plot.patient(aged[0], 5)
    assert [ax.get_ylabel() for ax in figure.axes[:3:2]] == ["y", "z"]
    assert figure.axes[-1].get_xlim()[0] > 50
    assert figure.axes[-1].get_xlabel() == "age_now (years)"
    assert len(jr.plot.patient(unmarked[0], 5).axes) == 2


@pytest.mark.parametrize("per_sd", [False, True])
def test_forest_draws_medians_with_increments(plain, per_sd):
    table = plain[0].rate_ratios()
    figure = jr.plot.rate_ratios(plain[0], per_sd=per_sd)
    [(x, _)] = marks(figure.axes[0], "o")
    assert_allclose(x, table["median"][[0, 1, 3, 5] if per_sd else [0, 1, 2, 4]])
    assert figure.axes[0].get_xscale() == "log"
    step = f"per SD, {table['increment'][5]:.3g}" if per_sd else "per 1"
    assert any(text.endswith(f"{step} mg/L per year") for text in texts(figure))


def test_forest_of_several_fits_keeps_names_and_conditions(plain, competing):
    shown = texts(jr.plot.rate_ratios({"_first": plain[0], "$a^$ <b>": competing[0]}))
    assert {"_first", "$a^$ <b>", "transplant", "slope(y)"} <= {*shown}
    assert "1.82 (1.82 to 1.82)  per 2 mg/L; with trt at 0" in shown


def test_baseline_names_strata_and_clock(unmarked):
    figure = jr.plot.baseline(unmarked[0])
    [ax] = figure.axes
    for (x, y), shape in zip(curves(ax), (1.4, 0.8), strict=True):
        assert_allclose(y, np.exp(-0.5) * shape * x ** (shape - 1))
    assert {"site = $south^$", "site = _north"} <= {*texts(figure)}
    assert ax.get_xlabel() == "Time since the last event, or entry (<weeks>)"


def test_association_follows_the_interaction(competing):
    fit, visits, _ = competing
    [ax] = jr.plot.association(fit, "value(y)", at={"trt": 1}, reference=2).axes
    x, y = curves(ax)[0]
    assert_allclose(y, np.exp((0.6 + 0.4) * (x - 2) / 2))
    assert visits["y"].min() - 1 < x[0] < 1 < 3 < x[-1] < visits["y"].max() + 1
    assert ax.get_xlabel() == "value(y) (mg/L), at trt = 1"
    with pytest.raises(jr.FormulaError, match="depends on trt"):
        jr.plot.association(fit, "value(y)")


def test_association_of_a_shared_effect_spans_the_effects(competing):
    x, _ = curves(jr.plot.association(competing[0], "shared(y,time)").axes[0])[0]
    slopes = column(competing[0].random_effects(), "time")
    assert_allclose(x[[0, -1]], [slopes.min(), slopes.max()])


def test_mean_count_lays_the_model_over_the_estimate(competing):
    fit, _, events = competing
    [ax] = jr.plot.mean_count(fit, by="trt").axes
    steps, model = ax.lines[2].get_data(), ax.lines[3].get_data()
    expected = fit.population(model[0], by="trt").query("trt == 1")
    assert_allclose(model[1], column(expected, "count", "median"))
    assert_allclose(
        steps[1], jr.mean_count(fit, events, steps[0], by="trt").query("trt == 1")["mean"]
    )
    numbers = jr.mean_count(fit, events, ax.get_xticks(), by="trt")["at_risk"]
    assert [int(t.get_text()) for t in ax.texts if t.get_text().isdigit()] == list(numbers)


def test_calibration_draws_each_fifth(plain):
    scores = jr.score(
        {"_joint": plain[0]}, *jr.example_data(80, seed=2), landmark=[1, 2], horizon=1
    )
    figure = jr.plot.calibration(scores)
    rows = scores.calibration.query("landmark == 2 and outcome == 'count'")
    assert_allclose(marks(figure.axes[2], "o")[0], rows[["expected", "observed"]].T)
    assert {"_joint", "From time 2 to 3", "Observed chance of any event"} <= {*texts(figure)}
    ax = Figure().subplots()
    assert jr.plot.calibration(scores, outcome="count", landmark=2, ax=ax) is ax.figure
    with pytest.raises(jr.FormulaError, match="one panel"):
        jr.plot.calibration(scores, ax=ax)


def test_residuals_have_a_row_for_each_part(competing):
    fit = competing[0]
    axes = jr.plot.residuals(fit).axes
    assert len(axes) == 2 + 3 + 2 + 2
    assert_allclose(axes[1].lines[0].get_data(), fit.residuals("marker")[["fitted", "residual"]].T)
    assert_allclose(
        axes[5].lines[0].get_ydata(), fit.residuals("martingale", part="death")["residual"]
    )
    gaps = fit.residuals("gaps", part="recurrent")
    lengths = gaps["residual"].to_numpy()
    total = sum(1 / np.sum(lengths >= each) for each in lengths[~gaps["censored"]])
    assert_allclose(axes[4].lines[0].get_ydata()[-1], total)
    assert axes[0].get_ylabel() == "Standardised residual"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("patient", [3]),
        ("rate_ratios", []),
        ("baseline", []),
        ("association", ["slope(y)"]),
        ("mean_count", []),
        ("residuals", []),
    ],
)
def test_a_fit_that_has_not_converged_says_so(plain, monkeypatch, name, arguments):
    monkeypatch.setattr(jr.Fit, "converged", False)
    assert "NOT CONVERGED" in texts(getattr(jr.plot, name)(plain[0], *arguments))


def test_only_doubtful_fits_are_named(plain):
    result = plain[0]._result
    prior = jr.Fit(replace(result, posterior=replace(result.posterior, prior_only=True)))
    assert "PRIOR ONLY: b" in texts(jr.plot.rate_ratios({"a": plain[0], "b": prior}))
    assert jr.plot.baseline(plain[0]).axes[0].get_title("right") == ""


@pytest.mark.parametrize("name", ["rate_ratios", "baseline", "mean_count"])
def test_the_users_axes_are_used_and_names_stay_text(unmarked, name):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert getattr(jr.plot, name)(unmarked[0], ax=right) is figure
    assert right.lines
    assert not left.lines
    figure.savefig(io.BytesIO(), format="pdf")
    assert any("_a$b^$" in text for text in texts(figure))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: jr.plot.patient(fit, [1, 2]), "one id"),
        (lambda fit: jr.plot.patient(fit, 999), "there is no 999"),
        (lambda fit: jr.plot.patient(fit, 1, horizon=0), "one positive number"),
        (lambda fit: jr.plot.patient(fit, 1, landmark=4), "Give horizon"),
        (lambda fit: jr.plot.patient(fit, 1, horizn=1), "It takes 'fit', 'id'"),
        (lambda fit: jr.plot.association(fit, "y"), "which has 'value"),
        (lambda fit: jr.plot.baseline(fit, ax=[]), "one Matplotlib Axes"),
        (lambda fit: jr.plot.baseline(fit.summary()), "takes a Fit"),
        (lambda fit: jr.plot.rate_ratios([fit]), "dict of fits"),
        (lambda fit: jr.plot.mean_count(fit, part="y"), "Choose from 'recurrent'"),
        (lambda fit: jr.plot.calibration(fit), "jr.score's result"),
    ],
)
def test_mistakes_are_explained(plain, call, message):
    with pytest.raises(ValueError, match=message):
        call(plain[0])


def keyed(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("link", "share", "ratio"),
    [
        ("area(y, per=2)", lambda t: t, 0.15),
        ("average(y, window=1, ref=5)", lambda t: 1, 0.3),
        ("value(y, lag=1, per=3)", lambda t: 1, 0.1),
    ],
)
def test_association_is_in_the_features_own_units(link, share, ratio):
    label = link.replace(", per=2", "").replace(", ref=5", "").replace(", per=3", "")
    model = jr.JointModel(
        "y ~ 1 + (1 | id)", jr.Recurrent(EVENTS + link, baseline="constant", frailty=None)
    )
    truth = {
        "y": {"Intercept": 2, "sigma": 1, "sd(Intercept)": 1},
        "recurrent": {label: 0.3, "log_rate": -1},
    }
    *tables, effects = model.simulate(truth, 9, visit_times=[0], follow_up=2, seed=1, latent=True)
    ax = jr.plot.association(model.given(*tables, truth, effects), label, reference=1).axes[0]
    x, y = ax.lines[1].get_data()
    assert x.max() == pytest.approx((2 + effects["Intercept"].max()) * share(2))
    assert_allclose(np.log(y), ratio * (x - 1), atol=1e-9)


def test_a_nonlinear_association_bends():
    fit, written = Case("bent").given(20)[0], LINKS["bent"][0]
    x, y = jr.plot.association(fit, written, reference=0).axes[0].lines[1].get_data()
    assert y[-1] == pytest.approx(fit.contrast({"value(y)": (0, x[-1])})["median"].item())
    assert np.abs(np.diff(np.log(y), 2)).max() > 1e-3


@pytest.mark.parametrize(
    ("family", "inverse"), [("bernoulli", lambda m: 1 / (1 + np.exp(-m))), ("poisson", np.exp)]
)
def test_a_patients_trajectory_is_on_the_scale_of_the_measurements(family, inverse):
    fit = Case(family=family, terminal="none").given(10)[0]
    value, slope = jr.plot.patient(fit, 0).axes[:2]
    x, y = value.lines[0].get_data()
    table = fit.trajectory(np.asarray(x), ids=0)
    assert_allclose(y, inverse(table["median"][table["quantity"] == "value"]))
    assert "log" in slope.get_ylabel()
    assert jr.plot.residuals(fit, part="y").axes[0].get_ylabel() == "Quantile residual"


def test_a_patients_censored_values_and_visits_are_marked():
    fit, visits, _ = Case(family="limits", extra="visits").given(30)
    for limit, shape, name in ((0, "v", "Below the limit"), (1.5, "^", "Above the limit")):
        caught = visits[(visits["y"] == limit) & (visits["time"] > 0)]
        own = visits[visits["id"] == caught["id"].iloc[0]]
        value, _, events, *_ = jr.plot.patient(fit, own["id"].iloc[0]).axes
        (marks,) = (line for line in value.lines if line.get_marker() == shape)
        assert_allclose(marks.get_xdata(), own["time"][own["y"] == limit])
        assert name in keyed(value)
        (marks,) = (line for line in events.lines if line.get_marker() == "o")
        assert_allclose(marks.get_xdata(), own["time"][own["time"] > 0])
        assert "Visit" in keyed(events)
    assert "Baseline rate of visits" in jr.plot.baseline(fit, part="visits").axes[0].get_ylabel()
