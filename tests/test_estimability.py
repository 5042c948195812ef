import pytest
from small_study import MARKER, joint, study

import jointrec_bayes as jr
from jointrec_bayes.checks.estimability import check_estimable
from jointrec_bayes.design.priors import set_priors

VISITS, EVENTS = study(30)
EVENTS = EVENTS.assign(one=1, zero=0, months=12 * EVENTS.age + 6, trial="first")
CURVED = "y ~ ns(time, 2) + (ns(time, 2) | id)"


def check(model, visits=VISITS, events=EVENTS):
    blueprint, cohort = model._design(visits, events)
    return check_estimable(blueprint, cohort, set_priors(blueprint, cohort))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (joint("one"), "one is constant"),
        (joint("zero"), "zero is constant"),
        (joint("trial"), "'trial' is constant"),
        (joint("age + arm + months"), "months cannot be told apart from 'age'. .* out months"),
        (joint("1", "y ~ time + one"), "y: one is constant"),
        (joint("1", "y ~ age + months"), "y: months cannot be told apart from 'age'"),
        (joint("arm", strata="arm"), "follows the baseline"),
        (joint("time", baseline="spline"), "follows the baseline"),
    ],
)
def test_constant_and_collinear_columns_are_named(model, message):
    with pytest.raises(jr.DataError, match=message):
        check(model)


@pytest.mark.parametrize(
    ("terms", "marker", "message"),
    [
        ("slope(y) + shared(y, time)", MARKER, r"time\) cannot be told apart from 'slope\(y\)'"),
        ("slope(y)", "y ~ time + (1 | id)", r"no random effect moves slope.*1 \+ time \| id"),
        ("value(y)", "y ~ time", "no random effect moves value"),
        ("value(y) + shared(y)", "y ~ 1 + (1 | id)", r"from 'value\(y\)'"),
    ],
)
def test_links_that_cannot_be_told_apart(terms, marker, message):
    with pytest.raises(jr.FormulaError, match=message):
        joint(terms, marker).fit(VISITS, EVENTS)


@pytest.mark.parametrize(
    ("terms", "marker"),
    [("age + months", MARKER), ("slope(y) + shared(y, time)", MARKER), ("slope(y)", "y ~ time")],
)
def test_stated_priors_turn_the_error_into_a_warning(terms, marker):
    priors = {"recurrent": dict.fromkeys(terms.split(" + "), jr.Prior("Normal"))}
    with pytest.warns(jr.IdentifiabilityWarning, match="stated priors"):
        check(joint(terms, marker, model={"priors": priors}))


def test_a_prior_on_another_term_excuses_nothing():
    priors = {"recurrent": {"arm[T.B]": jr.Prior("Normal")}}
    with pytest.raises(jr.DataError, match="months"):
        check(joint("arm + age + months", model={"priors": priors}))


@pytest.mark.parametrize("model", [joint("site"), joint("1", strata="site")])
def test_a_level_without_events_warns(model):
    events = EVENTS.assign(event=EVENTS.event * (EVENTS.site != "q"))
    with pytest.warns(jr.DataWarning, match="no events where 'site' is 'q'"):
        check(model, events=events)


def test_no_events_at_all_is_an_error():
    with pytest.raises(jr.DataError, match="event is never true"):
        check(joint(), events=EVENTS.assign(event=0))


@pytest.mark.parametrize("baseline", ["constant", "weibull", "piecewise", "spline"])
@pytest.mark.parametrize(
    ("terms", "marker"),
    [
        ("1", MARKER),
        ("arm * age + value(y) + slope(y)", "y ~ time * arm + (time | id)"),
        ("value(y) + shared(y, time)", MARKER),
        ("value(y) * arm + value(y):time", MARKER),
        ("value(y) + slope(y) + shared(y, Intercept)", CURVED),
        ("prior_events() + poly(age, 3, raw=TRUE)", "y ~ time + I(time^2) + (time || id)"),
    ],
)
def test_identifiable_models_pass_in_any_units(terms, marker, baseline):
    model = joint(terms, marker, baseline=baseline)
    visits = VISITS.assign(time=VISITS.time * 730, y=VISITS.y + 1e5)
    events = EVENTS.assign(start=EVENTS.start * 730, stop=EVENTS.stop * 730)
    assert check(model) is None
    assert check(model, visits, events) is None
