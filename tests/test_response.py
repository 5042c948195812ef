"""A marker in the data's own units, in trajectories, populations, effects and plots."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from futures import means
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jointrec_bayes as jr
from jointrec_bayes.posterior import batching

EVENTS = pd.DataFrame({"id": range(4), "start": 0.0, "stop": 2.0, "event": 0, "trt": [0, 1] * 2})
VISITS = pd.DataFrame({"id": range(4), "time": 0.0, "y": [0.2, 0.4, 0.5, 0.9], "z": 2.0})
COUNTS = VISITS.assign(y=[0, 1, 1, 0])
NEW = EVENTS[:1].assign(id="new", stop=0.0)
MEAN, SHIFT, SD = 1.5, -0.3, 0.2
RATE = jr.Recurrent("Surv(start, stop, event) ~ 1", baseline="constant", frailty=None)


def given(left, visits=VISITS, sd=SD, link=None, **options):
    marker = jr.Marker(f"{left} ~ trt + (1 | id)", **options)
    values = {"Intercept": MEAN, "trt": SHIFT, "sd(Intercept)": sd}
    parameters = {marker.name: values | ({} if "family" in options else {"sigma": 0.3})}
    if link is None:
        model, rates = jr.JointModel(marker, RATE), {"recurrent": {"log_rate": -1}}
    else:
        term = f"value({marker.name})"
        death = jr.Terminal(f"Surv(start, stop, event) ~ {term}", baseline="constant")
        model = jr.JointModel(marker, terminal=death)
        rates = {"terminal": {"log_rate": -2, term: link}}
    return model.given(visits, EVENTS, parameters | rates)


@pytest.fixture(params=[np.inf, 0], ids=["arrays", "tape"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(batching, "WORTH_A_TAPE", request.param)


@pytest.mark.parametrize(
    ("left", "inverse"),
    [
        ("log(y)", np.exp),
        ("log2(y)", lambda m: 2**m),
        ("log10(y + 1)", lambda m: 10**m - 1),
        ("sqrt(y)", np.square),
        ("I(y^0.25)", lambda m: m**4),
        ("I((y^0.5 - 1) / 0.5)", lambda m: (1 + m / 2) ** 2),
        ("I(10 * y)", lambda m: m / 10),
        ("I(1 / y)", lambda m: 1 / m),
        ("I(-log(y))", lambda m: np.exp(-m)),
        ("log(y / z)", np.exp),
    ],
)
def test_a_transformed_markers_response_is_the_inverse(left, inverse):
    fit = given(left)
    own = fit.trajectory(1, events=NEW).set_index("quantity").loc["response"]
    ends = np.sort(inverse(MEAN + SD * stats.norm.ppf([0.025, 0.5, 0.975])))
    assert_allclose(own[["lower", "median", "upper"]].tolist(), ends, rtol=0.002)
    expected = stats.norm(MEAN, SD).expect(inverse, lb=MEAN - 6 * SD, ub=MEAN + 6 * SD)
    assert own["mean"] == pytest.approx(expected, rel=0.001)
    assert means(fit.population(1))["response"] == pytest.approx(inverse(MEAN + SHIFT / 2))

    ratio = means(fit.effect({"trt": (0, 1)}, 1))
    assert "value" not in ratio
    assert ratio["response"] == pytest.approx(inverse(MEAN + SHIFT) / inverse(MEAN))
    difference = means(fit.effect({"trt": (0, 1)}, 1, scale="difference"))
    assert difference["value"] == pytest.approx(SHIFT)
    assert difference["response"] == pytest.approx(inverse(MEAN + SHIFT) - inverse(MEAN))


@pytest.mark.parametrize("left", ["sqrt(y)", "I(y^0.25)", "I(y^0.3)"])
def test_a_root_below_zero_is_a_response_of_zero(left):
    own = given(left, sd=2).trajectory(1, events=NEW).set_index("quantity").loc["response"]
    assert own.lower == 0 < own["mean"]


@pytest.mark.parametrize(
    ("left", "has_ratio"),
    [
        ("y", True),
        ("I(y)", True),
        ("I(y / z)", True),
        ("I(y^2)", True),
        ("log(y^2)", False),
        ("log(y / (1 - y))", False),
        ("I((log(y) - log(z)) / 2)", False),
    ],
)
def test_with_no_inverse_there_is_no_response_and_no_ratio_of_logarithms(left, has_ratio):
    fit = given(left)
    assert set(fit.trajectory(1).quantity) == {"value", "slope"}
    ratio = fit.effect({"trt": (0, 1)}, 1, draws=True)
    assert set(ratio) - {"rate", "count", "survival"} == ({"value"} if has_ratio else set())
    difference = means(fit.effect({"trt": (0, 1)}, 1, scale="difference"))
    assert difference["value"] == pytest.approx(SHIFT)


def among_survivors(function, mean):
    def total(of):
        def density(m):
            return of(m) * np.exp(-2 * np.exp(-2 + 0.8 * m)) * stats.norm.pdf(m, mean, 1)

        return integrate.quad(density, -10, 10)[0]

    return total(function) / total(np.ones_like)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(("family", "mean"), [("bernoulli", special.expit), ("poisson", np.exp)])
def test_a_familys_response_is_averaged_among_survivors(family, mean):
    fit = given("y", COUNTS, sd=1, link=0.8, family=family)
    off, on = (among_survivors(mean, MEAN + SHIFT * trt) for trt in (0, 1))
    found = means(fit.population(2, by="trt"))["response"]
    assert found == pytest.approx([off, on], rel=0.002)
    ratio = means(fit.effect({"trt": (0, 1)}, 2))
    assert "value" not in ratio
    assert ratio["response"] == pytest.approx(on / off, rel=0.002)
    own = means(fit.trajectory(0, events=NEW))["response"]
    assert own == pytest.approx(stats.norm(MEAN, 1).expect(mean, lb=-10, ub=12), rel=0.002)


@pytest.mark.usefixtures("either_path")
def test_a_transformed_markers_is_the_inverse_of_the_mean_among_survivors():
    fit = given("log(y)", sd=1, link=0.8)
    several = replace(fit._posterior, draws=np.tile(fit._posterior.draws, (1, 8, 1)))
    found = means(jr.Fit(replace(fit._result, posterior=several)).population(2, set={"trt": 0}))
    assert found["response"] == pytest.approx(np.exp(among_survivors(float, MEAN)), rel=0.005)


def test_each_of_several_markers_has_its_own():
    values = {"Intercept": MEAN, "trt": SHIFT, "sigma": 1}
    parameters = {"z": values, "log(y)": values, "recurrent": {"log_rate": 0}}
    fit = jr.JointModel(["z ~ trt", "log(y) ~ trt"], RATE).given(VISITS, EVENTS, parameters)
    paths = fit.trajectory(1, ids=0, draws=True)
    assert [name for name in paths if "response" in name] == ["log(y):response"]
    assert_allclose(paths["log(y):response"], np.exp(MEAN))
    ratio = means(fit.effect({"trt": (0, 1)}, 1))
    assert {name: v.item() for name, v in ratio.items() if ":" in name} == pytest.approx(
        {"z:value": 0.8, "log(y):response": np.exp(SHIFT)}
    )


@pytest.mark.parametrize("left", ["log(y)", "I(-log(y))"])
def test_a_patient_is_drawn_in_the_datas_units(left):
    fit = given(left, lower_limit=0.3, unit="log mg/dL")
    for subject, shape, measured in ((0, "v", 0.3), (3, "o", 0.9)):
        ax = jr.plot.patient(fit, subject).axes[0]
        line, marks = ax.lines
        table = fit.trajectory(np.asarray(line.get_xdata()), ids=subject)
        assert_allclose(line.get_ydata(), means(table, "median")["response"])
        assert (marks.get_marker(), ax.get_ylabel()) == (shape, "y")
        assert_allclose(marks.get_ydata(), [measured])


def test_an_association_is_also_read_in_the_datas_units():
    (top,) = jr.plot.association(given("log2(y)", link=0.8), "value(log2(y))").axes[0].child_axes
    shown = [float(each.get_text()) for each in top.get_xticklabels()]
    assert len(shown) > 1
    assert_allclose(shown, 2 ** top.get_xticks(), rtol=0.005)
    assert top.get_xlabel() == "y"
