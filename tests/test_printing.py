import html

from small_study import changed, joint, stated_fit, study

import jointrec_bayes as jr

VISITS, EVENTS = study()


def test_user_text_stays_text_in_html():
    name, unit, level, part, clock = (f"<i>{word} & co</i>" for word in "abcde")
    marker = jr.Marker(f"`{name}` ~ time + (1 | id)", unit=unit)
    model = joint(f"arm + value(`{name}`)", marker, name=part, model={"time_unit": clock})
    visits = VISITS.rename(columns={"y": name}).drop(columns="arm")
    page = stated_fit(
        model, visits, EVENTS.replace({"arm": {"A": "0", "B": level}}).astype({"arm": "category"})
    )._repr_html_()
    assert "<i>" not in page + model._repr_html_()
    assert all(html.escape(text) in page for text in (name, unit, level, part, clock))


def test_a_printed_fit_counts_its_data_and_says_that_nothing_was_sampled():
    text = repr(stated_fit(joint(baseline="spline"), changed(VISITS, 1, y=None), EVENTS))
    for phrase in ("12 subjects", "47 measurements", "1 missing measurement", "stated values"):
        assert phrase in text
    assert f"{EVENTS.event.sum()} recurrent events" in text
    assert "value(y)" in text
    assert "log_rate[" not in text
