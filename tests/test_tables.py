import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from small_study import assert_refused, changed, joint, likelihood, stated_fit, study, terms_of

import jointrec_bayes as jr

VISITS, EVENTS = study()
DEATH = "Surv(start, stop, dead) ~ arm"
MODEL = joint(terminal=DEATH)


@pytest.fixture(scope="module")
def clean():
    return pytest.approx(likelihood(MODEL, VISITS, EVENTS), abs=1e-4)


STORAGE = {
    "shuffled": lambda t: t.sample(frac=1, random_state=0),
    "repeated index": lambda t: t.set_axis([0] * len(t)),
    "indexed by id too": lambda t: t.set_index("id", drop=False),
    "nullable": lambda t: t.convert_dtypes(),
    "arrow": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda t: t.astype(object),
    "string": lambda t: t.astype({"arm": "string"}),
    "categorical": lambda t: t.astype({"arm": "category", "id": "category"}),
    "arrow dictionary": lambda t: pd.read_parquet(
        io.BytesIO(t.astype({"arm": "category"}).to_parquet()), dtype_backend="pyarrow"
    ),
    "decimal": lambda t: t.assign(age=t.age.map(Decimal)),
    "float32": lambda t: t.astype(dict.fromkeys(t.select_dtypes(float), "float32")),
    "bool": lambda t: t.astype(dict.fromkeys({"event", "dead"} & {*t}, "boolean")),
    "unused columns": lambda t: t.assign(note=None, time=t.get("time", "noon")),
}


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
def test_storage_changes_nothing_and_tables_are_left_alone(store, clean):
    visits, events = store(VISITS), store(EVENTS)
    assert likelihood(MODEL, visits, events) == clean
    assert likelihood(MODEL, VISITS, events) == clean
    pd.testing.assert_frame_equal(visits, store(study()[0]))
    pd.testing.assert_frame_equal(events, store(study()[1]))


def test_a_fit_does_not_follow_later_edits(clean):
    visits, events = study()
    fit = stated_fit(MODEL, visits, events)
    visits.loc[:, "y"], events.loc[:, "stop"] = 0.0, 9.0
    assert fit.log_likelihood().values.ravel() == clean


@pytest.mark.parametrize("rename", ["{:04d}".format, "P-{}".format, lambda k: 2**60 + 7 * k, float])
def test_ids_come_back_as_given(rename, clean):
    visits, events = (t.assign(id=t.id.map(rename)) for t in (VISITS, EVENTS))
    fit, ids = stated_fit(MODEL, visits, events), list(events.id.unique())
    assert fit.log_likelihood().sel(id=ids).values.ravel() == clean
    assert set(fit.trajectory(1).id) == set(ids)


@pytest.mark.parametrize(
    ("rows", "values", "phrases"),
    [
        (4, {"start": 0.1}, ["events['start']", "overlaps", "Each row must start"]),
        (4, {"stop": 0.1}, ["events['stop']", "before the start", "Correct"]),
        (3, {"start": -1}, ["events['start']", "negative", "origin"]),
        (4, {"stop": np.nan}, ["events['stop']", "missing", "Fill in"]),
        (5, {"stop": np.inf}, ["events['stop']", "infinite", "Correct"]),
        (4, {"stop": "1,5"}, ["events['stop']", "'1,5'", "decimal="]),
        (4, {"event": 2}, ["events['event']", "not 0 or 1 ('2')", "Recode"]),
        (4, {"event": np.nan}, ["events['event']", "missing", "Fill in"]),
        (4, {"event": "?"}, ["events['event']", "'?'", "Convert"]),
        (4, {"dead": 1}, ["events['dead']", "more follow-up", "last row"]),
    ],
)
def test_faulty_rows_are_named(rows, values, phrases):
    assert_refused(MODEL, VISITS, changed(EVENTS, rows, **values), "1 row (id 2)", *phrases)


@pytest.mark.parametrize(
    ("values", "phrases"),
    [
        ({"time": np.nan}, ["visits['time']", "missing", "(id 2)", "Fill in"]),
        ({"y": np.inf}, ["visits['y']", "infinite", "(id 2)"]),
        ({"y": "<5"}, ["visits['y']", "'<5'", "(id 2)", "to_numeric"]),
        ({"id": 99}, ["visits['id']", "not in events", "(id 99)", "spelt alike"]),
        ({"id": np.nan}, ["visits['id']", "missing", "index 5"]),
    ],
)
def test_faulty_visits_are_named(values, phrases):
    assert_refused(MODEL, changed(VISITS, 5, **values), EVENTS, "1 row", *phrases)


@pytest.mark.parametrize(
    ("events", "phrase"),
    [
        (EVENTS.to_dict(), "DataFrame"),
        (EVENTS[:0], "no rows"),
        (EVENTS.rename(columns={"stop": "Stop "}), "Did you mean 'Stop '"),
        (EVENTS.set_index("id"), "reset_index"),
        (EVENTS.rename(columns={"id": "  id  "}), "Did you mean"),
        (pd.concat([EVENTS, EVENTS.stop], axis=1), "several columns"),
        (pd.concat([EVENTS, EVENTS[:1]]), "duplicated rows"),
        (pd.read_csv(io.StringIO(EVENTS.to_csv(sep=";"))), "sep="),
        (pd.read_csv(io.StringIO(EVENTS.to_csv(sep=";", decimal=",", index=False))), "sep="),
        (pd.read_csv(io.StringIO(f"Trial 7\n{EVENTS.to_csv(index=False)}")), "skiprows="),
        (EVENTS.astype({"id": str}), "use one type"),
        (changed(EVENTS, 0, id="one"), "mixes numbers and text"),
        (changed(EVENTS.astype({"id": str}), 0, id="1 "), "differ only in spaces"),
        (EVENTS.assign(stop=pd.to_timedelta(EVENTS.stop, "D")), "since each subject's origin"),
        (EVENTS.assign(stop=pd.Timestamp("2020-01-01")), "since each subject's origin"),
        (EVENTS.assign(event=EVENTS.event.map({0: "no", 1: "yes"})), "'yes', 'no'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_faulty_tables_are_named(events, phrase):
    assert_refused(MODEL, VISITS, events, "events", phrase)


def test_a_marker_needs_visits():
    assert_refused(MODEL, None, EVENTS, "needs visits")


def test_the_log_of_zero_is_caught():
    model = joint("1", "log(y) ~ time")
    assert_refused(model, changed(VISITS, 5, y=0), EVENTS, "visits['log(y)']", "1 row (id 2)")
    assert_refused(joint("1", "y ~ log(time)"), VISITS, EVENTS, "log(time)", "12 rows")
    assert_refused(joint("slope(y)", "y ~ sqrt(time)"), VISITS, EVENTS, "slope of sqrt(time)")


def test_a_split_row_and_rounding_change_nothing(clean):
    halves = [changed(EVENTS, 0, stop=0.2, event=0), changed(EVENTS, 0, start=0.2)[:1]]
    assert likelihood(MODEL, VISITS, pd.concat(halves)) == clean
    assert likelihood(MODEL, VISITS, EVENTS.assign(start=EVENTS.start * (1 - 1e-15))) == clean


def test_a_gap_suspends_recurrent_risk_but_not_terminal_risk():
    model = joint("1", None, "Surv(start, stop, dead) ~ 1", at_risk="well")
    rows = {"id": 1, "start": [0, 1, 3], "stop": [1, 3, 4], "event": [1, 0, 1], "dead": [0, 0, 1]}
    events = pd.DataFrame(rows | {"well": [True, False, True]})
    rates = {"recurrent": {"log_rate": np.log(2)}, "terminal": {"log_rate": np.log(3)}}
    for table in (events, events[events.well]):
        found = model.given(None, table, rates).log_likelihood().item()
        assert found == pytest.approx(2 * np.log(2) - 2 * 2 + np.log(3) - 3 * 4)
    assert_refused(model, None, events.assign(event=1), "events['well']", "ends in an event")


def test_a_zero_length_row_adds_its_event_and_no_exposure():
    events = pd.DataFrame({"id": 1, "start": [0, 0, 2], "stop": [0, 2, 2], "event": 1})
    fit = joint("1", None).given(None, events, {"recurrent": {"log_rate": 1.0}})
    assert fit.log_likelihood().item() == pytest.approx(3 - 2 * np.e)
    assert_refused(joint("1", None, baseline="weibull"), None, events, "Weibull", "1 row (id 1)")


def test_the_gap_clock_runs_from_entry_and_through_gaps():
    events = pd.DataFrame({"id": 1, "start": [1, 3, 5], "stop": [3, 4, 6], "event": [1, 0, 1]})
    model = joint("1", None, baseline="weibull", clock="gap")
    fit = model.given(None, events, {"recurrent": {"log_rate": 0, "shape": 2}})
    assert fit.log_likelihood().item() == pytest.approx(np.log(4 * 6) - (4 + 1 + 9 - 4))


def test_surv_without_a_start_takes_one_row_a_subject():
    model = jr.JointModel(terminal="Surv(stop, dead) ~ arm")
    assert_refused(model, None, EVENTS, "repeated", "Surv(start, stop, event)")
    last = EVENTS.groupby("id").tail(1).assign(start=0)
    expected = likelihood(jr.JointModel(terminal=DEATH), None, last)
    assert likelihood(model, None, last) == pytest.approx(expected)


def test_late_entry_must_be_explained():
    visits = VISITS.assign(time=VISITS.time + VISITS.age)
    events = EVENTS.assign(start=EVENTS.start + EVENTS.age, stop=EVENTS.stop + EVENTS.age)
    assert_refused(MODEL, visits, events, "12 subjects", '"as_observed"', '"truncated"')
    model = joint(terminal=DEATH, model={"entry": "as_observed"})
    assert np.isfinite(likelihood(model, visits, events)).all()


def test_visits_since_entry_beside_events_by_age_are_refused():
    events = EVENTS.assign(start=EVENTS.start + 10 + EVENTS.id, stop=EVENTS.stop + 10 + EVENTS.id)
    assert_refused(joint(), VISITS, events, "same time unit and origin")


def test_repeated_early_and_late_measurements_are_used():
    extra = VISITS.loc[[0, 0, 0]].assign(time=[0, -0.5, 5.5])
    assert "51 measurements" in repr(stated_fit(MODEL, pd.concat([VISITS, extra]), EVENTS))


def test_a_subject_without_measurements_or_events_is_kept():
    fit = stated_fit(MODEL, VISITS[VISITS.id > 1], changed(EVENTS, [0, 1], event=0))
    assert np.isfinite(fit.log_likelihood().sel(id=1).item())


@pytest.mark.parametrize("store", ["nullable", "arrow", "object"])
def test_a_missing_measurement_is_skipped_and_counted(store):
    visits = STORAGE[store](changed(changed(VISITS, [5, 6], y=np.nan), 6, time=np.nan))
    assert "2 missing measurements of y skipped" in repr(stated_fit(MODEL, visits, EVENTS))
    expected = likelihood(MODEL, VISITS.drop([5, 6]), EVENTS)
    assert likelihood(MODEL, visits, EVENTS) == pytest.approx(expected)


def test_a_measurement_after_death_is_left_out_with_a_warning(clean):
    visits = pd.concat([VISITS, VISITS.loc[[8]].assign(time=5.5)])
    with pytest.warns(jr.DataWarning, match=r"1 visit after a terminal event left out \(id 3\)"):
        assert likelihood(MODEL, visits, EVENTS) == clean


@pytest.mark.parametrize("factor", [365.25, 52, 12, 1 / 12, 1 / 365.25])
def test_different_time_units_are_refused(factor):
    visits = VISITS.assign(time=VISITS.time * factor)
    assert_refused(MODEL, visits, EVENTS, "visits['time']", "events['stop']", "same time unit")


def test_days_beside_years_are_refused_in_a_tiny_table():
    visits, events = study(2)
    assert_refused(joint(), visits.assign(time=visits.time * 365), events, "same time unit")


@pytest.mark.parametrize(
    "visits",
    [VISITS[VISITS.time < 1], VISITS.assign(time=0), VISITS.assign(time=VISITS.time - 3)],
    ids=["first year", "baseline only", "mostly before time 0"],
)
def test_uneven_coverage_is_no_clash_of_units(visits):
    assert np.isfinite(likelihood(MODEL, visits, EVENTS)).all()


def test_colorectal_is_accepted(real_table):
    model = jr.JointModel(
        "tumor.size ~ year * treatment + age + (year | id)",
        "Surv(time0, time1, new.lesions) ~ C(who.PS) + prev.resection + slope(tumor.size)",
        "Surv(time0, time1, state) ~ value(tumor.size)",
        time="year",
    )
    tables = real_table("data/colorectalLongi"), real_table("data/colorectal")
    with pytest.warns(jr.DataWarning, match=r"\(id 101\)"):
        assert "who.PS[T.2]" in terms_of(model, *tables)


def test_pbc_is_accepted(real_table):
    visits = real_table("data/pbc2")
    model = jr.JointModel(
        "log(serBilir) ~ ns(year, 3) + age + carried(edema) + carried(albumin)"
        " + carried(histologic) + (year | id)",
        terminal='Surv(years, status == "dead") ~ drug + prothrombin + value(log(serBilir))',
        time="year",
    )
    events = visits.groupby("id").head(1)[["id", "years", "status", "drug", "age"]]
    assert "prothrombin" in terms_of(model, visits, events, "terminal")


@pytest.mark.parametrize(
    ("name", "formula", "term"),
    [
        ("readmission", "Surv(t.start, t.stop, event) ~ dukes + C(charlson)", "charlson[T.1-2]"),
        ("cgd", "Surv(tstart, tstop, status) ~ treat + center + hos.cat", "treat[T.rIFN-g]"),
        ("rhDNase_counting", "Surv(tstart, tstop, infect) ~ trt + fev", "fev"),
    ],
)
def test_trials_without_a_marker_are_accepted(real_table, name, formula, term):
    assert term in terms_of(jr.JointModel(recurrent=formula), None, real_table(f"data/{name}"))
