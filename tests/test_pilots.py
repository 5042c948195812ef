"""A pilot's values are reused only where they mean the same, and plans are matched by id."""

import numpy as np
import pandas as pd
import pytest
from small_study import joint, stated_fit, study, terms_of

import jointrec_bayes as jr

VISITS, EVENTS = study()
SUBJECTS = EVENTS.drop_duplicates("id")[["id", "arm", "site", "age"]]
PILOT = {
    "terms": "arm + value(y)",
    "marker": "y ~ time + age + (1 | id)",
    "baseline": "piecewise",
    "knots": [1],
    "model": {"time_unit": "years"},
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"terms": "arm + value(y, per=10)"}, "per=10"),
        ({"terms": "arm + value(y, ref=3)"}, "ref=3"),
        ({"terms": "C(arm, ref='B') + value(y)"}, "reference level of arm"),
        ({"terms": "arm + C(age) + value(y)"}, "no levels of 'age'"),
        ({"marker": "y ~ time + reading(age) + (1 | id)"}, "reading"),
        ({"knots": [1.5]}, "knots"),
        ({"clock": "gap"}, "clock"),
        ({"model": {"time_unit": "days"}}, "days"),
    ],
)
def test_another_meaning_is_refused(change, message):
    pilot, model = stated_fit(joint(**PILOT), VISITS, EVENTS), joint(**PILOT | change)
    plan = {"visit_times": [0], "follow_up": 1}
    for use in (
        lambda: model.given(VISITS, EVENTS, pilot),
        lambda: model.simulate(pilot, SUBJECTS, **plan),
        lambda: jr.study(model, pilot, SUBJECTS, **plan),
    ):
        with pytest.raises(jr.FormulaError, match=message):
            use()


def test_another_spelling_of_the_same_meaning_is_not():
    pilot = stated_fit(joint(**PILOT), VISITS, EVENTS)
    model = joint(**PILOT | {"terms": "value(y, per=1) + C(arm, ref='A')", "knots": None})
    found = model.given(VISITS, EVENTS, pilot)
    np.testing.assert_allclose(found.log_likelihood(), pilot.log_likelihood())


def test_simulated_tables_are_coded_as_the_pilots_were():
    model = joint("arm + stage + old + age:old + age:flag", None)
    plain = {
        "stage": lambda t: t.id % 3,
        "old": lambda t: 1 * (t.age > 55),
        "flag": lambda t: t.id % 5 > 2,
    }
    events = EVENTS.assign(**plain).astype({"old": bool, "flag": int})
    events["arm"] = pd.Categorical(events.arm, ["B", "A"])
    events["stage"] = pd.Categorical(events.stage, [2, 0, 1])
    pilot = stated_fit(model, None, events)
    planned = model.simulate(pilot, SUBJECTS.assign(**plain), follow_up=1, seed=1)[1]
    assert (planned.stage == planned.id % 3).all()
    for table in (planned, pilot.simulate(seed=1)[1]):
        assert terms_of(model, None, table) == terms_of(model, None, events)


def truths(model, parameters, **options):
    def analyse(visits, events):
        return stated_fit(model, visits, events)

    options |= {"analyses": {"given": analyse}, "replicates": 1, "workers": 1, "follow_up": 1}
    estimates = jr.study(model, parameters, SUBJECTS, **options).estimates
    return estimates.set_index("term").truth.dropna().to_dict()


def test_a_study_has_no_truth_for_what_moves_with_a_cohorts_own_centre():
    model = joint("arm * scale(age) + site", None)
    assert list(truths(model, stated_fit(model, None, EVENTS))) == ["site[T.q]", "site[T.r]"]


def test_a_study_accepts_a_stated_reference_level():
    truth = {"arm[T.A]": 0.5, "log_rate": 0}
    assert truths(joint("C(arm, ref='B')", None), {"recurrent": truth}) == truth


def exits(subjects, **plan):
    events = joint("1", None).simulate({"recurrent": {"log_rate": 0}}, subjects, seed=1, **plan)[1]
    return events.groupby("id").stop.max().to_dict()


PEOPLE = pd.DataFrame({"id": [2, 0, 1], "end": [3.0, 1.0, 2.0]})


@pytest.mark.parametrize(
    ("subjects", "follow_up"),
    [
        (PEOPLE, "end"),
        (PEOPLE, [3, 1, 2]),
        (PEOPLE, PEOPLE.end),
        (PEOPLE, PEOPLE.groupby("id").end.first()),
        (PEOPLE, {0: 1, 1: 2, 2: 3}),
        (PEOPLE.set_index("id"), "end"),
        (PEOPLE.set_axis([7, 8, 9]), pd.Series([3, 1, 2], [7, 8, 9])),
        (3, pd.Series([1, 2, 3])),
    ],
)
def test_each_subject_gets_their_own_follow_up(subjects, follow_up):
    assert exits(subjects, follow_up=follow_up) == {0: 1, 1: 2, 2: 3}
    assert exits(subjects, follow_up=1, entry=follow_up) == {0: 2, 1: 3, 2: 4}


@pytest.mark.parametrize(
    ("follow_up", "message"),
    [
        (PEOPLE.end * 2, "rows of subjects or their ids"),
        (PEOPLE.end.sort_values(), "row number"),
        ({0: 1, 1: 2}, "no value for id 2"),
    ],
)
def test_follow_up_that_cannot_be_matched_is_refused(follow_up, message):
    with pytest.raises(jr.DataError, match=message):
        exits(PEOPLE, follow_up=follow_up)
