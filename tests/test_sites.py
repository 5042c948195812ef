"""Site effects and informative visits, against brute force."""

from dataclasses import replace

import cases
import oracle
import pandas as pd
import pytest

import jointrec_bayes as jr

VISITS, EVENTS = cases.cohort()
EVENTS["site"] = EVENTS.id.map({1: "a", 2: "b", 3: "a", 4: "b"})
MARKER = {"Intercept": 0.5, "time": -0.2, "sigma": 0.5, "sd(Intercept)": 0.8}
SITES = {
    "y": {"sd(site)": 0.6, "site[a]": 0.3, "site[b]": -0.5},
    "recurrent": {"sd(site)": 0.7, "site[a]": -0.2, "site[b]": 0.4},
}
PARTS = [("y",), ("recurrent",), ("y", "recurrent")]
CONSTANT = {"baseline": "constant", "frailty": None}


def given(parts, link="value(y)"):
    extra = {part: " + (1 | site)" * (part in parts) for part in SITES}
    model = jr.JointModel(
        "y ~ time + (1 | id)" + extra["y"],
        jr.Recurrent(f"Surv(start, stop, event) ~ {link}{extra['recurrent']}", **CONSTANT),
    )
    parameters = {"y": dict(MARKER), "recurrent": {"log_rate": -0.5, link: 0.5}}
    for part in parts:
        parameters[part] |= SITES[part]
    return model.given(VISITS, EVENTS, parameters)


def truth(parts, seen, link="value(y)"):
    """State the model by hand. The effect of an unseen site is one more entry of b."""

    def site(part, at):
        if part not in parts:
            return 0.0
        return SITES[part][f"site[{at.row.site}]"] if seen else at.b[1 + parts.index(part)]

    def mean(at):
        return 0.5 - 0.2 * at.t + at.b[0] + site("y", at)

    def log_rate(at):
        feature = mean(at) if link == "value(y)" else at.t * (mean(at) + 0.1 * at.t)
        return -0.5 + 0.5 * feature + site("recurrent", at)

    sds = [0.8, *(SITES[part]["sd(site)"] for part in parts if not seen)]
    return oracle.Model(
        [oracle.Process(log_rate)], [oracle.Marker(mean, 0.5)], oracle.covariance(sds)
    )


def expected_count(model, visits, events):
    """Give one subject's expected count in the half unit after the last stop."""
    (subject,) = oracle.subjects(model, visits, events)
    grid, last = subject.posterior(points=31), subject.rows[-1]
    subject.rows[-1] = last._replace(stop=last.stop + 0.5)
    return grid.mean(subject.cumulative(model.processes[0], grid.b, last.stop, last.stop + 0.5))


@pytest.mark.parametrize("link", ["value(y)", "area(y)"])
@pytest.mark.parametrize("parts", PARTS)
def test_the_likelihood_is_conditional_on_the_sites(parts, link):
    expected = oracle.log_likelihood(truth(parts, True, link), VISITS, EVENTS)
    assert given(parts, link).log_likelihood().values.ravel() == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("link", ["value(y)", "area(y)"])
@pytest.mark.parametrize("site", ["b", "new"])
@pytest.mark.parametrize("parts", PARTS)
def test_a_forecast_uses_a_known_site_and_averages_over_an_unseen_one(parts, site, link):
    visits, events = VISITS[VISITS.id == 2], EVENTS[EVENTS.id == 2].assign(site=site)
    table = given(parts, link).forecast(horizon=0.5, visits=visits, events=events)
    expected = expected_count(truth(parts, site == "b", link), visits, events)
    assert cases.column(table, "count").item() == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("parts", PARTS)
def test_scores_use_the_forecast_for_an_unseen_site(parts):
    fit, visits = given(parts), pd.DataFrame({"id": range(10, 16), "time": 0.0, "y": 1.5})
    events = visits[["id"]].assign(start=0.0, stop=1.0, event=[0, 1] * 3, site="new")
    window = {"landmark": 0.5, "horizon": 0.5}
    models = {"fit": fit, "table": fit.forecast(visits=visits, events=events, **window)}
    differences = jr.score(models, visits, events, **window).differences
    assert differences["mean"].to_numpy() == pytest.approx(0, abs=1e-9)


def test_a_result_is_the_same_alone_and_in_a_batch():
    fit, events = given(PARTS[2]), EVENTS.assign(site=EVENTS.site.where(EVENTS.id == 1, "new"))
    visits = VISITS.dropna()
    for ask in (
        lambda **who: fit.forecast(horizon=0.4, landmark=1.0, **who),
        lambda **who: fit.trajectory([1.0], **who),
        lambda **who: fit.intensity([1.0], **who),
    ):
        batch = ask(visits=visits, events=events)
        for i in (1, 2):
            alone = ask(visits=visits[visits.id == i], events=events[events.id == i])
            assert alone["mean"].to_numpy() == pytest.approx(batch["mean"][batch.id == i].values)


def test_an_unseen_site_widens_the_trajectory_of_a_subject_with_no_history():
    events = EVENTS.head(1).assign(stop=0.0, event=0, site="new")
    row = given(PARTS[2]).trajectory([1.0], events=events).iloc[0]
    assert [row["mean"], row.lower, row.upper] == pytest.approx([0.3, -1.66, 2.26], abs=0.03)


@pytest.mark.parametrize("frailty", [None, "lognormal"])
def test_informative_visits_equal_brute_force(frailty):
    plain = cases.case(cases.recurrent(), cases.terminal(), effects=1)
    model = jr.JointModel(
        "y ~ time + (1 | id)",
        jr.Recurrent("Surv(start, stop, event) ~ x + value(y)", baseline="weibull"),
        jr.Terminal("Surv(start, stop, dead) ~ arm + value(y)", baseline="weibull"),
        visit_process=jr.VisitProcess("~ value(y)", baseline="constant", frailty=frailty),
    )
    own = {"log_rate": -0.3, "value(y)": 0.7} | ({"frailty_sd": 0.4} if frailty else {})
    fit = model.given(VISITS, EVENTS, plain.parameters | {"visits": own})

    # Only subject 1 is measured during follow-up, at 1 and at 2.4. Subject 2 is then in a gap.
    split = EVENTS.iloc[[1]]
    rows = pd.concat([EVENTS.drop(1), split.assign(stop=1.0, other=0), split.assign(start=1.0)])
    rows["seen"] = (rows.id == 1) & rows.stop.isin([1.0, 2.4])
    visiting = oracle.Process(
        lambda at: -0.3 + 0.7 * cases.value(at), "seen", loadings={1: 1.0} if frailty else {}
    )
    both = replace(
        plain.truth,
        processes=[*plain.truth.processes, visiting],
        frailties=plain.truth.frailties + [("lognormal", 0.4)] * bool(frailty),
    )
    expected = oracle.log_likelihood(both, VISITS, rows)
    assert fit.log_likelihood().values.ravel() == pytest.approx(expected, abs=0.005)


def test_visits_that_ignore_the_marker_leave_forecasts_unchanged():
    parts = "y ~ time + (1 | id)", jr.Recurrent("Surv(start, stop, event) ~ value(y)", **CONSTANT)
    parameters = {"y": MARKER, "recurrent": {"log_rate": -0.5, "value(y)": 0.5}}
    visiting = jr.VisitProcess("~ value(y)", **CONSTANT)
    with_visits = jr.JointModel(*parts, visit_process=visiting).given(
        VISITS, EVENTS, parameters | {"visits": {"log_rate": 0.2, "value(y)": 0.0}}
    )
    fits = with_visits, jr.JointModel(*parts).given(VISITS, EVENTS, parameters)
    found, expected = (fit.forecast(horizon=1, landmark=1.2)["mean"].values for fit in fits)
    assert found == pytest.approx(expected, rel=0.001)


def test_a_visit_process_needs_a_marker_and_no_left_hand_side():
    formula = "Surv(start, stop, event) ~ x"
    with pytest.raises(jr.FormulaError, match="only with a marker"):
        jr.JointModel(recurrent=formula, visit_process="~ x")
    with pytest.raises(jr.FormulaError, match="The visits are the events"):
        jr.JointModel("y ~ time + (1 | id)", formula, visit_process="seen ~ value(y)")
