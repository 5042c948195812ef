"""Every pair of features works together, and forecasts what simulation produces."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from densities import assert_density_is_right, target_of

import jointrec_bayes as jr
from jointrec_bayes.design.quadrature import normal_rule
from jointrec_bayes.likelihood import pages
from jointrec_bayes.posterior import batching

BENT = "ns(value(y), knots=c(0.5), boundary_knots=c(-1, 2))"
FAMILIES = {
    "gaussian": ({}, {"sigma": 0.5}),
    "limits": ({"lower_limit": 0, "upper_limit": 1.5}, {"sigma": 0.5}),
    "student_t": ({"family": "student_t"}, {"sigma": 0.5, "nu": 4}),
    "bernoulli": ({"family": "bernoulli"}, {}),
    "poisson": ({"family": "poisson"}, {}),
    "negative_binomial": ({"family": "negative_binomial"}, {"dispersion": 3}),
}
LINKS = {
    "value": ("value(y)", {"value(y)": 0.5}),
    "slope": ("slope(y)", {"slope(y)": 1.2}),
    "shared": ("shared(y)", {"shared(y, Intercept)": 0.5, "shared(y, time)": 0.8}),
    "area": ("area(y)", {"area(y)": 0.3}),
    "average": ("average(y, window=0.7)", {"average(y, window=0.7)": 0.5}),
    "lag": ("value(y, lag=0.8)", {"value(y, lag=0.8)": 0.5}),
    "bent": (BENT, {f"{BENT}[1]": 0.6, f"{BENT}[2]": 1.2}),
    "interaction": ("value(y) + value(y):trt", {"value(y)": 0.2, "value(y):trt": 0.4}),
}
BASELINES = {
    "constant": ({}, [0.0]),
    "weibull": ({}, [0.0]),
    "piecewise": ({"knots": [1.0]}, [0.2, -0.3]),
    "spline": ({"knots": [1.0], "boundary_knots": (0, 2.5)}, [0.3, 0.0, -0.3, 0.0, 0.2]),
}
FRAILTIES = {"lognormal": {"frailty_sd": 0.5}, "gamma": {"frailty_variance": 0.3}, "none": {}}
CAUSES = {"none": [], "death": ["death"], "competing": ["death", "transplant"]}
FACTORS = {
    "link": list(LINKS),
    "family": list(FAMILIES),
    "baseline": list(BASELINES),
    "frailty": list(FRAILTIES),
    "terminal": list(CAUSES),
    "entry": ["zero", "as_observed", "truncated"],
    "clock": ["calendar", "gap"],
}
EVERY = [dict(zip(FACTORS, row, strict=True)) for row in itertools.product(*FACTORS.values())]
FOLLOW_UP, MANY = 2.0, 12_000


def pairs(choice):
    return set(itertools.combinations(choice.items(), 2))


def covering():
    """Take, again and again, the combination that holds the most pairs not yet seen."""
    numbers = {}
    held = np.array([[numbers.setdefault(p, len(numbers)) for p in pairs(c)] for c in EVERY])
    unseen, chosen = np.ones(len(numbers), bool), []
    while unseen.any():
        best = unseen[held].sum(axis=1).argmax()
        unseen[held[best]] = False
        chosen.append(EVERY[best])
    return chosen


@dataclass(frozen=True)
class Case:
    link: str = "value"
    family: str = "gaussian"
    baseline: str = "weibull"
    frailty: str = "lognormal"
    terminal: str = "death"
    entry: str = "zero"
    clock: str = "calendar"
    extra: str = ""

    def __str__(self):
        return "-".join(filter(None, vars(self).values()))

    @property
    def start(self):
        return 0.0 if self.entry == "zero" else 0.5

    def event_part(self, kind, status, level, **options):
        (terms, values), (knots, levels) = LINKS[self.link], BASELINES[self.baseline]
        values = values | {"trt": -0.3}
        if knots:
            values |= {f"log_rate[{k}]": level + each for k, each in enumerate(levels)}
            values["log_rate_sd"] = 0.3
        else:
            values |= {"log_rate": level} | ({"shape": 1.3} if self.baseline == "weibull" else {})
        if "site" in self.extra:
            terms += " + (1 | site)"
            values |= {"sd(site)": 0.5, "site[a]": 0.4, "site[b]": -0.4}
        if "markers" in self.extra:
            terms += " + value(z) + value(log(w))"
            values |= {"value(z)": 0.3, "value(log(w))": -0.4}
        formula = f"Surv(start, stop, {status}) ~ trt + {terms}"
        return kind(formula, baseline=self.baseline, **knots, **options), values

    def build(self):
        options, scales = FAMILIES[self.family]
        formula = "y ~ time + trt + (1 + time | id)"
        y = {"Intercept": 0.3, "time": 0.2, "trt": 0.2, "sd(Intercept)": 0.7, "sd(time)": 0.3}
        truth = {"y": y | {"corr(Intercept, time)": 0.2} | scales}
        if "site" in self.extra:
            formula += " + (1 | site)"
            truth["y"] |= {"sd(site)": 0.4, "site[a]": 0.3, "site[b]": -0.3}
        markers = [jr.Marker(formula, **options)]
        if "markers" in self.extra:
            markers += [
                jr.Marker("z ~ 1 + (1 | id)", family="bernoulli"),
                jr.Marker("log(w) ~ 1 + (1 | id)", lower_limit=0.7),
            ]
            own = {"Intercept": 0.1, "sd(Intercept)": 0.6, "corr(y:time, Intercept)": 0.1}
            truth["z"] = own | {"corr(y:Intercept, Intercept)": 0.4}
            truth["log(w)"] = truth["z"] | {"corr(z:Intercept, Intercept)": -0.2, "sigma": 0.4}
        frailty = None if self.frailty == "none" else self.frailty
        recurrent, rate = self.event_part(
            jr.Recurrent, "event", -0.7, frailty=frailty, clock=self.clock
        )
        truth["recurrent"], causes = rate | FRAILTIES[self.frailty], []
        for name in CAUSES[self.terminal]:
            cause, hazard = self.event_part(jr.Terminal, name, -2.0, name=name)
            truth[name] = hazard | ({"frailty_loading": 0.7} if frailty else {})
            causes.append(cause)
        visiting = None
        if "visits" in self.extra:
            visiting = jr.VisitProcess("~ value(y)", baseline="constant", frailty=None)
            truth[visiting.name] = {"value(y)": 0.5, "log_rate": 0.0}
        entry = None if self.entry == "zero" else self.entry
        return jr.JointModel(markers, recurrent, causes, entry=entry, visit_process=visiting), truth

    def simulate(self, people):
        model, truth = self.build()
        schedule = None if "visits" in self.extra else [0, 0.6, 1.2, 1.8]
        return model.simulate(
            truth, people, visit_times=schedule, follow_up=FOLLOW_UP, entry=self.start, seed=1
        )

    def given(self, subjects):
        model, truth = self.build()
        people = pd.DataFrame({"trt": np.arange(subjects) % 2})
        people["site"] = np.where(people.index < subjects / 2, "a", "b")
        visits, events = self.simulate(people)
        return model.given(visits, events, truth), visits, events


COVERING = covering()
EXTRAS = [
    Case(extra="site"),
    Case("bent", "poisson", "constant", "gamma", entry="truncated", extra="site"),
    Case(extra="markers"),
    Case("area", "negative_binomial", frailty="none", terminal="none", extra="markers"),
    Case(extra="visits"),
    Case("lag", "limits", terminal="competing", entry="truncated", clock="gap", extra="visits"),
    Case("slope", "bernoulli", "piecewise", "gamma", entry="as_observed", extra="site+visits"),
]


def test_the_cases_cover_every_pair():
    assert set().union(*map(pairs, COVERING)) == set().union(*map(pairs, EVERY))


def assert_forecast_matches(fit, case, events, site):
    """Compare a treated newcomer's forecast with the mean of a simulated cohort."""
    causes = CAUSES[case.terminal]
    row = {"id": [0], "start": case.start, "stop": case.start, "trt": 1, "site": site, "event": 0}
    table = fit.forecast(horizon=FOLLOW_UP, events=pd.DataFrame(row | dict.fromkeys(causes, 0)))
    totals = events.groupby("id")[["event", *causes]].sum()
    for quantity, seen in {
        "count": totals["event"],
        "any_event": totals["event"] > 0,
        "survival": totals[causes].sum(axis=1) == 0,
    }.items():
        forecast = table["mean"][table["quantity"] == quantity].item()
        # Four standard errors, since there are about 170 such comparisons.
        assert abs(forecast - seen.mean()) <= 4 * seen.sem() + 0.01 * seen.mean(), quantity


CASES = [*(Case(**each) for each in COVERING), *EXTRAS]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_sampled_density_is_the_likelihood_and_has_its_gradient(case, monkeypatch):
    monkeypatch.setattr(pages, "SUBJECTS", 25)
    people = pd.DataFrame({"trt": np.arange(60) % 2, "site": ["a", "a", "b"] * 20})
    target = target_of(case.build()[0], *case.simulate(people))
    # No gradient passes through the placing of a frailty's nodes, which only a fine rule forgives.
    arrays = replace(target.arrays, frailty_rule=normal_rule(1, 65))
    assert_density_is_right(replace(target, arrays=arrays, event_aware=bool(CASES.index(case) % 2)))


@pytest.mark.parametrize("case", CASES[::4], ids=str)
def test_predictions_are_the_same_on_a_tape_as_in_numpy(case, monkeypatch):
    posterior = case.given(9)[0]._posterior
    draws = posterior.draws * np.random.default_rng(0).uniform(
        0.95, 1.05, (1, 5, posterior.draws.shape[-1])
    )
    result = replace(case.given(9)[0]._result, posterior=replace(posterior, draws=draws))

    def predictions(least_work):
        monkeypatch.setattr(batching, "WORTH_A_TAPE", least_work)
        fit = jr.Fit(replace(result, posterior=replace(result.posterior)))
        tables = [
            fit.trajectory([0.7, 1]),
            fit.intensity([0.7, 1]),
            fit.forecast(horizon=[0.3, 0.6], landmark=case.start),
            fit.count_distribution(horizon=0.3, landmark=case.start, most=2),
            fit.population([1.0]),
        ]
        numbers = [each.select_dtypes(float).to_numpy().ravel() for each in tables]
        return np.concatenate([*numbers, fit.log_likelihood(thin=2).to_numpy().ravel()])

    np.testing.assert_allclose(predictions(0), predictions(np.inf), rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_features_work_together(case, tmp_path):
    model, truth = case.build()
    fit, visits, _ = case.given(24)
    likelihood = fit.log_likelihood()
    assert likelihood.shape == (1, 1, 24)
    assert np.isfinite(likelihood).all()

    again = fit.simulate(seed=2)
    assert model.given(*again, fit).parameters() == fit.parameters()
    assert again[1]["id"].nunique() == 24
    assert not again[0]["y"].equals(visits["y"])

    findings = pd.DataFrame(fit.check())
    assert len(findings)
    assert findings["p"].dropna().between(0, 1).all()
    ratios = fit.rate_ratios()
    assert np.isfinite(np.log(ratios["median"])).all()
    if case.link not in ("bent", "interaction"):
        plain = ratios[ratios["quantity"] == "rate_ratio"].set_index(["part", "term"])["median"]
        for term in LINKS[case.link][1]:
            assert plain["recurrent", term] == pytest.approx(np.exp(truth["recurrent"][term]))
    assert LINKS[case.link][0] in fit.methods()

    fit.save(tmp_path / "fit.nc")
    loaded = jr.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.log_likelihood(), likelihood)

    people = pd.DataFrame({"trt": 1, "site": ["a"] * MANY + ["b"]})
    events = case.simulate(people)[1]
    assert_forecast_matches(loaded, case, events[events["site"] == "a"], "a")


def test_an_unseen_site_is_averaged_over():
    fit = Case(terminal="none", extra="site").given(10)[0]
    rows = pd.DataFrame({"id": [0, 1], "site": ["a", "new"]}).assign(
        start=0, stop=0, event=0, trt=1
    )
    table = fit.forecast(horizon=1, events=rows)
    known, new = table["mean"][table["quantity"] == "count"]
    # The link, 0.5, carries the marker's site effect into the log rate.
    expected = np.exp((0.5**2 + (0.5 * 0.4) ** 2) / 2 - (0.4 + 0.5 * 0.3))
    assert new / known == pytest.approx(expected, rel=0.01)


def test_visits_are_not_counted_or_scored_as_events():
    case = Case(extra="visits")
    fit = case.given(20)[0]
    visits, events = case.simulate(pd.DataFrame({"trt": np.arange(60) % 2}))
    plain = jr.mean_count("Surv(start, stop, event) ~ 1", events, [1, 2], terminal="death")
    pd.testing.assert_frame_equal(jr.mean_count(fit, events, [1, 2]), plain)

    scores = jr.score({"fit": fit}, visits, events, landmark=1, horizon=1).scores
    seen = events[events["stop"] > 1].groupby("id")["event"].sum()
    table = fit.forecast(horizon=1, landmark=1, visits=visits, events=events, ids=seen.index)
    forecast = table[table["quantity"] == "count"].set_index("id")["mean"]
    error = scores["mean"][scores["quantity"] == "squared_error"].item()
    assert error == pytest.approx(((seen - forecast) ** 2).mean(), rel=0.01)

    assert "The visits after entry were a recurrent process" in fit.methods()
    with pytest.raises(jr.FormulaError, match="Visits are not forecast"):
        fit.count_distribution(horizon=1, landmark=0, part="visits")
