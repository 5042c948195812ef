import numpy as np
import pandas as pd
import pytest
from small_study import assert_refused, changed, joint, likelihood, stated_fit, study, terms_of

import jointrec_bayes as jr

VISITS, EVENTS = study()
IN_MARKER = joint("1", "y ~ time + x")


def labelled(*labels):
    return EVENTS.assign(x=[labels[k % len(labels)] for k in EVENTS.id])


def test_a_covariate_is_found_in_either_table():
    model = joint(marker="y ~ time * arm + age + (1 | id)")
    expected = pytest.approx(likelihood(model, VISITS, EVENTS))
    assert likelihood(model, VISITS.drop(columns="arm"), EVENTS.drop(columns="age")) == expected
    assert likelihood(model, VISITS.drop(columns="age"), EVENTS.drop(columns="arm")) == expected


def test_an_absent_covariate_is_named():
    assert_refused(joint("Age"), VISITS, EVENTS, "'Age'", "Did you mean 'age'")
    visits, events = VISITS[VISITS.id != 2], EVENTS.drop(columns="age")
    assert_refused(joint(), visits, events, "'age'", "1 subject", "id 2", "Add the column")


@pytest.mark.parametrize("values", [{"arm": "B"}, {"age": 54.1}])
def test_tables_must_agree_on_a_constant(values):
    visits = changed(VISITS, [4, 5, 6, 7], **values)
    assert_refused(joint(), visits, EVENTS, *values, "4 rows", "(id 2)", "one table")


def test_rounding_is_no_disagreement():
    visits, events = (table.assign(age=table.age / 7) for table in (VISITS, EVENTS))
    found = likelihood(joint(), visits.astype({"age": "float32"}), events)
    assert found == pytest.approx(likelihood(joint(), visits, events))


def test_a_covariate_that_changes_in_one_table_only_warns():
    with pytest.warns(jr.DataWarning, match=r"'arm' changes within .*\(id 2\) in events"):
        joint().prior_table(VISITS, changed(EVENTS, 4, arm="B"))


@pytest.mark.parametrize(
    ("values", "fault"),
    [({"age": np.nan}, "missing"), ({"age": -np.inf}, "infinite"), ({"arm": None}, "missing")],
)
def test_missing_and_infinite_covariates(values, fault):
    column = f"events[{next(iter(values))!r}]"
    assert_refused(joint(), VISITS, changed(EVENTS, 4, **values), column, fault, "1 row (id 2)")


@pytest.mark.parametrize("dtype", [object, "str", "string", "large_string[pyarrow]"])
@pytest.mark.parametrize(
    "labels",
    [
        ("1,5", "2,5"),
        ("<5", "7"),
        ("1 200", "900"),
        ("$1,200", "$900"),
        ("12 %", "15 %"),
        ("2020-01-31", "2021-03-01"),
        ("31/01/2020", "01/03/2021"),
        ("Male", "male"),
        ("low", "low "),
        ("low", "low\u200b"),
        ("café", "cafe\u0301"),
        ("n/a", "high"),
    ],
)
def test_text_is_never_a_silent_extra_category(labels, dtype):
    events = labelled(*labels).astype({"x": dtype})
    assert_refused(joint("x", None), None, events, "events['x']", repr(labels[0]), "rows", "C(x)")


def test_spellings_must_match_across_tables():
    visits = VISITS.assign(x=np.resize(["on", "off"], len(VISITS)))
    events = EVENTS.assign(x=np.resize(["On", "off"], len(EVENTS)))
    assert_refused(joint("x"), visits, events, "'on'", "'On'", "case or spaces")


def test_declared_labels_are_exempt():
    events, expected = labelled("0", "1-2", "3"), ["x[T.1-2]", "x[T.3]", "log_rate"]
    assert terms_of(joint("C(x)", None), None, events) == expected
    assert terms_of(joint("x", None), None, events.astype({"x": "category"})) == expected


@pytest.mark.parametrize(
    "labels", [("60-69 years", "<60 years"), ("+", "-"), ("I", "II"), ("18-39", "40-64")]
)
def test_ordinary_labels_are_accepted_in_sorted_order(labels):
    assert terms_of(joint("x", None), None, labelled(*labels))[0] == f"x[T.{labels[1]}]"


def test_a_categorical_sets_the_reference_and_loses_unused_levels():
    events = EVENTS.astype({"arm": pd.CategoricalDtype(["Z", "B", "A"])})
    assert terms_of(joint("arm"), VISITS, events) == ["arm[T.A]", "log_rate"]
    assert_refused(joint("arm"), VISITS.astype({"arm": "category"}), events, "reference level")
    bands = EVENTS.assign(x=pd.cut(EVENTS.age, [0, 55, 99]))
    assert terms_of(joint("x"), VISITS, bands)[0] == "x[T.(55, 99]]"


@pytest.mark.parametrize(
    ("terms", "phrase"),
    [
        ("C(arm, ref='Z')", "'A', 'B'"),
        ("I(arm == 'a')", "'A', 'B'"),
        ("I(age == '50')", "compare it with a number"),
        ("log(arm)", "holds text"),
    ],
)
def test_labels_and_numbers_are_not_confused(terms, phrase):
    assert_refused(joint(terms), VISITS, EVENTS, phrase)


def test_an_event_reads_the_row_that_it_ends_and_the_visit_before_it():
    events = pd.DataFrame({"id": 1, "start": [0, 1], "stop": [1, 3], "event": [1, 0]})
    visits = pd.DataFrame({"id": 1, "time": [0, 1], "x": [2, 1]})
    model, parameters = joint("x", None), {"recurrent": {"x": 1, "log_rate": 0}}
    for tables in ((None, events.assign(x=[2, 1])), (visits, events)):
        found = model.given(*tables, parameters).log_likelihood().item()
        assert found == pytest.approx(2 - np.exp(2) - 2 * np.e)
    assert_refused(model, visits.assign(time=[0.5, 1]), events, "visits['x']", "first visit")


def test_a_marker_covariate_is_carried_forward_with_slope_zero():
    events = pd.DataFrame({"id": [1], "start": 0, "stop": 3, "event": 1})
    visits = pd.DataFrame({"id": 1, "time": [0, 2], "x": [10, 20], "y": [1, 2]})
    marker = {"Intercept": 0, "time": 0.5, "x": 1, "sigma": 1}
    fit = IN_MARKER.given(visits, events, {"y": marker, "recurrent": {"log_rate": 0}})
    found = fit.trajectory([1, 3]).groupby("quantity")["mean"].agg(list)
    assert found["value"] == pytest.approx([10.5, 21.5])
    assert found["slope"] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize(
    ("column", "advice"),
    [
        (VISITS.time**2, "I(time^2)"),
        ((VISITS.time**2).round(2), "I(time^2)"),
        (np.log1p(VISITS.time), "log(time + 1)"),
        (VISITS.age + VISITS.time, "Write time"),
        (VISITS.time * (VISITS.arm == "B"), "Write time"),
        (np.maximum(VISITS.time - 2, 0), "hinge(time"),
    ],
)
def test_a_function_of_time_shows_the_formula(column, advice):
    assert_refused(IN_MARKER, VISITS.assign(x=column), EVENTS, "visits['x']", advice)


@pytest.mark.parametrize(
    "column",
    [
        VISITS.y.sample(frac=1, random_state=0).to_numpy(),
        VISITS.time > 1,
        VISITS.y.groupby(VISITS.id).cumsum(),
        VISITS.age * (VISITS.time > 0),
        5.0 * (VISITS.index == 6) + 10.0 * (VISITS.index == 21),
    ],
    ids=["weight", "switch", "cumulative dose", "own dose from the start", "rare rescue dose"],
)
def test_a_changing_covariate_is_no_function_of_time(column):
    assert "x" in terms_of(IN_MARKER, VISITS.assign(x=column), EVENTS, "y")


def test_the_one_cell_that_spoils_a_column_of_numbers_is_shown():
    events = changed(EVENTS.astype({"age": str}), 4, age="about 50")
    assert_refused(joint("age", None), None, events, "('about 50')", "1 row (id 2)", "to_numeric")


def test_a_true_reference_level_carries_through_to_ratios():
    fit = stated_fit(joint("C(x, ref=TRUE)", None), None, labelled(True, False))
    ratio = fit.contrast({"x": (True, False)})["median"].item()
    assert ratio == pytest.approx(np.exp(fit.parameters()["recurrent"]["x[T.False]"]))
    assert fit.rate_ratios().unit[0] == "x False against True"
