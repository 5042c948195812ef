import numpy as np
import pytest
from scipy import stats
from small_study import joint, study

import jointrec_bayes as jr
from jointrec_bayes.design.priors import set_priors
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.sampling.density import Density
from jointrec_bayes.sampling.procedure import first_target

VISITS, EVENTS = study()


def table(priors):
    return joint(model={"priors": priors}).prior_table(VISITS, EVENTS)


@pytest.mark.parametrize(
    ("prior", "twin"),
    [
        (jr.Prior("Normal", mu=1, sigma=2), stats.norm(1, 2)),
        (jr.Prior("StudentT", nu=3, sigma=2), stats.t(3, 0, 2)),
        (jr.Prior("Cauchy", alpha=-1, beta=2), stats.cauchy(-1, 2)),
        (jr.Prior("HalfNormal", sigma=2), stats.halfnorm(0, 2)),
        (jr.Prior("HalfCauchy", beta=2), stats.halfcauchy(0, 2)),
        (jr.Prior("Exponential", lam=4), stats.expon(scale=0.25)),
        (jr.Prior("Gamma", alpha=2, beta=4), stats.gamma(2, scale=0.25)),
        (jr.Prior("InverseGamma", alpha=2, beta=4), stats.invgamma(2, scale=4)),
        (jr.Prior("LogNormal", mu=1, sigma=0.5), stats.lognorm(0.5, scale=np.e)),
        (jr.Prior("Uniform", lower=-1, upper=3), stats.uniform(-1, 4)),
        (jr.Prior("TruncatedNormal", lower=10), stats.truncnorm(10, np.inf)),
        (jr.Prior("TruncatedNormal", upper=-10), stats.truncnorm(-np.inf, -10)),
    ],
    ids=lambda each: getattr(each, "family", ""),
)
def test_a_stated_prior_is_listed_with_its_range(prior, twin):
    found = table({"recurrent": {"value( y )": prior}})
    row = found.loc["recurrent", "value(y)"]
    assert (row.prior, row.source, row.applies_to) == (repr(prior), "stated", "itself")
    assert [row.lower, row.upper] == pytest.approx(twin.interval(0.95))
    assert (found.source == "stated").sum() == 1


def test_a_prior_is_cut_to_its_parameters_range():
    row = table({"y": {"sigma": jr.Prior("Normal")}}).loc["y", "sigma"]
    assert "cut to (0, inf)" in row.prior
    assert [row.lower, row.upper] == pytest.approx(stats.halfnorm.interval(0.95))


@pytest.mark.parametrize(
    ("family", "parameters", "advice"),
    [
        ("normal", {}, "'Normal'"),
        ("Normal", {"sd": 1}, "'mu', 'sigma'"),
        ("Gamma", {"alpha": 1}, "'beta'"),
        ("Normal", {"sigma": 0}, "positive"),
        ("Normal", {"mu": np.nan}, "finite"),
        ("Normal", {"mu": "0"}, "number"),
        ("Normal", {"mu": np.zeros(2)}, "number"),
        ("Uniform", {"lower": 2}, "below upper"),
    ],
)
def test_faulty_priors(family, parameters, advice):
    with pytest.raises(jr.FormulaError, match=advice):
        jr.Prior(family, **parameters)


@pytest.mark.parametrize(
    ("priors", "advice"),
    [
        ({"Recurrent": {}}, "'y', 'recurrent'"),
        ({"recurrent": {"arm": jr.Prior("Normal")}}, r"'arm\[T.B\]'"),
        ({"recurrent": jr.Prior("Normal")}, "dict of dicts"),
        ({"recurrent": {"age": 0.5}}, "dict of dicts"),
        ({"y": {"sigma": jr.Prior("Uniform", lower=-2, upper=-1)}}, "no possible value"),
    ],
)
def test_unknown_names_list_the_right_ones(priors, advice):
    with pytest.raises(jr.FormulaError, match=advice):
        table(priors)


@pytest.mark.parametrize("baseline", ["constant", "weibull", "piecewise", "spline"])
@pytest.mark.parametrize(("shift", "scale", "days"), [(1e5, 1, 1), (0, 1e-3, 1), (-7, 50, 365.25)])
def test_defaults_follow_the_units(baseline, shift, scale, days):
    marker = "y ~ time * arm + (time | id)"
    model = joint("arm * value(y) + slope(y)", marker, baseline=baseline, frailty="gamma")
    visits = VISITS.assign(y=shift + scale * VISITS.y, time=VISITS.time * days)
    events = EVENTS.assign(start=EVENTS.start * days, stop=EVENTS.stop * days)
    expected = model.prior_table(VISITS, EVENTS)[["lower", "upper"]]
    for part, term in expected.index:
        factor = {"slope(y)": days / scale}.get(term, 1 / scale if "value" in term else 1)
        if part == "y" and not term.startswith("corr"):
            factor = scale / days if "time" in term else scale
        level = 0 if baseline == "weibull" else -np.log(days)
        offset = {"Intercept": shift, "log_rate": level, "log_rate[0]": level}.get(term, 0)
        expected.loc[(part, term), :] = expected.loc[(part, term), :] * factor + offset
    found = model.prior_table(visits, events)[["lower", "upper"]]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


FAMILIES = {
    "Normal": {"mu": 0.2, "sigma": 2},
    "StudentT": {"nu": 4, "mu": 0.1, "sigma": 2},
    "Cauchy": {"alpha": 0.1, "beta": 2},
    "Laplace": {"mu": 0.1, "b": 2},
    "Logistic": {"mu": 0.1, "s": 2},
    "HalfNormal": {"sigma": 2},
    "HalfStudentT": {"nu": 4, "sigma": 2},
    "HalfCauchy": {"beta": 2},
    "Exponential": {"lam": 2},
    "LogNormal": {"mu": 0.1, "sigma": 2},
    "Gamma": {"alpha": 3, "beta": 2},
    "InverseGamma": {"alpha": 3, "beta": 2},
    "Beta": {"alpha": 3, "beta": 2},
    "Uniform": {"lower": 0.1, "upper": 2},
    "TruncatedNormal": {"mu": 0.1, "sigma": 2, "lower": 0.1, "upper": 2},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_sampled_with_scipys_density_and_its_gradient(plain_tables, family):
    part = jr.Recurrent("Surv(start, stop, event) ~ trt", baseline="constant", frailty=None)
    stated = {"recurrent": {"trt": jr.Prior(family, **FAMILIES[family])}}
    blueprint, cohort = jr.JointModel(recurrent=part, priors=stated)._design(None, plain_tables[1])
    priors = set_priors(blueprint, cohort)
    target = first_target(blueprint, None, priors)

    def expected(position):
        theta, _, log_jacobian = target.coordinates.map(NUMPY, position)
        return priors.log_densities(theta).sum() + log_jacobian

    density, (first, second) = Density(target), np.random.default_rng(0).normal(size=(2, 2))
    assert density(first)[0] - density(second)[0] == pytest.approx(
        expected(first) - expected(second)
    )
    differences = [(expected(first + k) - expected(first - k)) / 2e-6 for k in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(density(first)[1], differences, rtol=1e-6, atol=1e-8)
