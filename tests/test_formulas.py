import contextlib

import formulaic
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_study import joint, likelihood, some_parameters, study, terms_of

import jointrec_bayes as jr

VISITS, EVENTS = study()


@pytest.mark.parametrize(
    "right",
    [
        "time * arm",
        "arm * site",
        "0 + arm + site",
        "-1 + arm:site",
        "site:time + age - 1",
        "arm / age",
        "(time + arm + age)**2",
        "time * arm * site - time:arm:site",
        "arm + arm:site",
        "poly(time, 2) * site",
        "bs(time, df=4)",
        "log(age):time + exp(time)",
    ],
)
def test_labels_and_coding_are_formulaics(right):
    matrix = formulaic.model_matrix(right, VISITS)
    model = joint("1", f"y ~ {right}")
    assert terms_of(model, VISITS, EVENTS, "y") == [*matrix.columns, "sigma"]
    parameters = some_parameters(model, VISITS, EVENTS)
    fit = model.given(VISITS, EVENTS, parameters)
    residuals = VISITS.y - matrix @ [parameters["y"][term] for term in matrix.columns]
    marker = np.sum(-0.5 * (residuals / 0.8) ** 2 - np.log(0.8 * np.sqrt(2 * np.pi)))
    rate = parameters["recurrent"]["log_rate"]
    events = EVENTS.event.sum() * rate - np.exp(rate) * (EVENTS.stop - EVENTS.start).sum()
    assert fit.log_likelihood().sum() == pytest.approx(marker + events)


@pytest.mark.parametrize(
    ("right", "labels"),
    [
        ("C(arm)", ["arm[T.B]"]),
        ("factor(arm)", ["arm[T.B]"]),
        ("as.factor(dead)", ["dead[T.1]"]),
        ("C(arm, ref='B')", ["arm[T.A]"]),
        ("C(dead, ref=1)", ["dead[T.0]"]),
        ("C(old, ref=TRUE)", ["old[T.False]"]),
        ("C(old, ref=True)", ["old[T.False]"]),
        ("C(dead, ref=TRUE)", ["dead[T.0]"]),
        ("0 + arm", ["arm[T.B]"]),
        ("I(age^2) + I(time**2)", ["I(age^2)", "I(time**2)"]),
        ("I(site %in% c('p', 'q'))", ["I(site %in% c('p', 'q'))"]),
        ("poly(age, 1, raw=T)", ["poly(age, 1, raw=T)[1]"]),
        ("offset(log(age))", []),
        ("value(y, ref=3, per=10):arm", ["value(y):arm[A]", "value(y):arm[B]"]),
        ("shared(y)", ["shared(y, Intercept)", "shared(y, time)"]),
        ("shared(y, (Intercept))", ["shared(y, Intercept)"]),
    ],
)
def test_r_habits(right, labels):
    events = EVENTS.assign(old=EVENTS.age > 55)
    assert terms_of(joint(right), VISITS, events) == [*labels, "log_rate"]


@pytest.mark.parametrize(
    ("right", "labels"),
    # The columns are those of R 4's model.matrix.
    [
        ("old * arm", ["Intercept", "old", "arm[T.B]", "old:arm[T.B]"]),
        ("age * old", ["Intercept", "age", "old", "age:old"]),
        ("old + age:old", ["Intercept", "old", "age:old[False]", "age:old[True]"]),
        ("age:(id > 6)", ["Intercept", "age:id > 6[False]", "age:id > 6[True]"]),
        ("age:I(!old)", ["Intercept", "age:I(!old)[False]", "age:I(!old)[True]"]),
        ("arm / old", ["Intercept", "arm[T.B]", "arm[A]:old", "arm[B]:old"]),
        ("old / arm", ["Intercept", "old", "old[False]:arm[T.B]", "old[True]:arm[T.B]"]),
        ("0 + old + arm", ["old[False]", "old[True]", "arm[T.B]"]),
        ("0 + arm + old", ["arm[A]", "arm[B]", "old"]),
        ("age:time + age:old", ["Intercept", "age:time", "age:old"]),
        ("age:as.numeric(old)", ["Intercept", "age:old"]),
        ("age:I(1 * old)", ["Intercept", "age:I(1 * old)"]),
        ("(0 + time)", ["time"]),
        ("age + (time - 1)", ["age", "time"]),
        ("(0 + arm) * time", ["arm[A]", "arm[B]", "time", "arm[T.B]:time"]),
        ("0 + (1 + time)", ["Intercept", "time"]),
        ("time - (1)", ["time"]),
        ("time - (0 + age)", ["Intercept", "time"]),
        ("time + -1", ["time"]),
        ("(1 + age):time", ["Intercept", "age:time"]),
    ],
)
def test_logicals_and_bracketed_intercepts_are_coded_as_in_r(right, labels):
    visits = VISITS.assign(old=VISITS.age > 55)
    assert terms_of(joint("1", f"y ~ {right}"), visits, EVENTS, "y") == [*labels, "sigma"]


def test_each_level_of_a_logical_has_its_own_link():
    events = EVENTS.assign(old=EVENTS.age > 55, band=np.where(EVENTS.age > 55, "b", "a"))
    assert likelihood(joint("old + value(y):old"), VISITS, events) == pytest.approx(
        likelihood(joint("band + value(y):band"), VISITS, events)
    )


@pytest.mark.parametrize(
    "left",
    [
        "Surv(start, stop, event=event)",
        "Surv(time=start, time2=stop, event=event)",
        "Surv(start, event=event, time2=stop)",
        "Surv(start, stop, event == 1)",
        "Surv(start, stop, event != FALSE)",
        "Surv(start, stop, status == 'flare')",
        "Surv(start, stop, status %in% c('flare', 'crisis'))",
    ],
)
def test_spellings_of_surv(left):
    events = EVENTS.assign(status=np.where(EVENTS.event, "flare", "well"))
    model = jr.JointModel(
        recurrent=jr.Recurrent(f"{left} ~ arm", baseline="constant", frailty=None)
    )
    assert likelihood(model, None, events) == pytest.approx(
        likelihood(joint("arm", None), None, events)
    )


@pytest.mark.parametrize("name", ["tumor.size", "`size (mg/dl)`", "größe", "`a:b`", "lambda", "C"])
def test_odd_names_are_only_names(name):
    column = name.strip("`")
    model = joint(f"value({name})", f"{name} ~ time + (1 + time | id)")
    visits = VISITS.rename(columns={"y": column})
    assert terms_of(model, visits, EVENTS) == [f"value({column})", "log_rate"]
    assert likelihood(model, visits, EVENTS) == pytest.approx(
        likelihood(joint("value(y)"), VISITS, EVENTS)
    )


@pytest.mark.parametrize(
    ("right", "advice"),
    [
        ("age^2", r"write I\(age\^2\)"),
        ("age / 10", r"write I\(age / 10\)"),
        ("y", r"value\(y\)"),
        ("log(y)", r"value\(y\)"),
        ("value(z)", "markers are 'y'"),
        ("value(y, pre=2)", r"value\(marker, ref, per, lag\)"),
        ("value(y, per=0)", "positive"),
        ("value(y):slope(y)", "two links"),
        (".", "Name each column"),
        ("(1 | id)", "frailty"),
        ("arm + cluster(id)", "frailty"),
        ("arm + frailty(id)", "frailty"),
        ("strata(site)", "strata="),
        ("relevel(arm, 'B')", "ref="),
        ("np.log(age)", "'log'"),
        ("I(time > 1)", "hinge"),
        ("arm +", r"found the end"),
        ("arm age", r"\^"),
        ("ns(age, 1000)", "from 1 to 30"),
        ("(" * 500 + "age" + ")" * 500, "at most 100"),
        ("+".join(["age"] * 500), "at most 100"),
        ("*".join(f"x{k}" for k in range(30)), "at most 256"),
        ("a" * 5000, "4,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_faults_come_with_advice(right, advice):
    with pytest.raises(jr.FormulaError, match=advice):
        joint(right)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"clock": "Gap"}, "'calendar', 'gap'"),
        ({"baseline": "cox"}, "'weibull'"),
        ({"frailty": "none"}, "'gamma', None"),
        ({"knots": 3}, "no knots"),
        ({"baseline": "spline", "knots": [2, 1]}, "increasing"),
        ({"baseline": "spline", "knots": "3"}, "increasing"),
        ({"strata": ["arm"]}, "string"),
        ({"name": "y"}, "own name"),
        ({"model": {"entry": "late"}}, "'truncated'"),
        ({"model": {"id": "patient"}}, "id='id'"),
    ],
)
def test_unknown_options(options, advice):
    with pytest.raises(jr.FormulaError, match=advice):
        joint(**options)


def test_a_misspelt_keyword_raises():
    with pytest.raises(TypeError, match="basline"):
        joint(basline="weibull")


def test_nested_powers_are_refused_without_counting_their_terms():
    with pytest.raises(jr.FormulaError, match="at most 256 terms"):
        joint("(" * 12 + "age" + " + arm)^8" * 12)


def test_a_formula_never_runs_code(tmp_path):
    code = f"open('{tmp_path.as_posix()}/ran', 'w')"
    for right in (code, f"I({code})", f"{{{code}}}", f"ns(age, df={code})", "age.sum()"):
        with pytest.raises(jr.FormulaError):
            joint(right)
    events = EVENTS.assign(**{code: EVENTS.age})
    assert terms_of(joint(f"`{code}`"), VISITS, events) == [code, "log_rate"]
    assert not list(tmp_path.iterdir())


ATOMS = ["time", "age", "arm", "site", "y", "0", "1", "2", "'A'", "TRUE", "value(y)", "1e999"]
CALLS = ["", "I", "log", "C", "ns", "bs", "poly", "hinge", "offset", "c", "slope", "shared"]
SYMBOLS = ["+", "+", "-", "*", ":", "/", "^", "|", "==", ">", "&", "%in%", ","]
TOKENS = st.recursive(
    st.sampled_from(ATOMS).map(lambda atom: [atom]),
    lambda inner: st.one_of(
        st.builds(lambda a, s, b: [*a, s, *b], inner, st.sampled_from(SYMBOLS), inner),
        st.builds(lambda f, a: [f, "(", *a, ")"], st.sampled_from(CALLS), inner),
        st.builds(lambda s, a: [s, *a], st.sampled_from("-!"), inner),
    ),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.text(max_size=30) | st.text("ay01.e+-*:/^|~(),[]`'\"=!% ", max_size=12))
def test_any_text_is_a_formula_or_a_formula_error(text):
    with contextlib.suppress(jr.FormulaError):
        assert jr.Marker(f"y ~ {text}").name == "y"


def outcome(right, in_marker):
    try:
        model = joint("1", f"y ~ {right}") if in_marker else joint(right)
        return model.prior_table(VISITS, EVENTS).to_csv()
    except (jr.FormulaError, jr.DataError) as error:
        return type(error)


@settings(max_examples=200)
@given(TOKENS, st.booleans())
def test_near_valid_text_fails_cleanly_and_spacing_changes_nothing(tokens, in_marker):
    assert outcome("".join(tokens), in_marker) == outcome(" \n\t".join(tokens), in_marker)
