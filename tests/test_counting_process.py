"""From subjects and episodes to start-stop rows."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jointrec_bayes as jr

pytestmark = pytest.mark.filterwarnings("ignore:Repairs made")
ORIGIN = pd.Timestamp("2024-01-01")
COLUMNS = ["start", "stop", "event", "terminal", "at_risk"]


def day(number):
    return ORIGIN + pd.to_timedelta(number, unit="D")


def build(stays=(), subject=None, **options):
    subjects = pd.DataFrame([{"id": 7, "end": 20} | (subject or {})])
    episodes = pd.DataFrame(list(stays), columns=["in", "out"]).assign(id=7)
    options = {"end": "end", "start": "in", "stop": "out", "unit": "days"} | options
    return jr.counting_process(subjects, episodes, **options)


def rows(events):
    return list(events[COLUMNS].itertuples(index=False, name=None))


@pytest.mark.parametrize("form", ["numbers", "dates", "both"])
def test_rhdnase_matches_tmerge(real_table, form):
    raw, expected = real_table("data/rhDNase"), real_table("data/rhDNase_counting")
    entry, origin = pd.to_datetime(raw["entry.dt"]), "entry.dt"
    if form == "numbers":
        raw["end.dt"], origin = (pd.to_datetime(raw["end.dt"]) - entry).dt.days, None
    if form == "dates":
        for name in ("ivstart", "ivstop"):
            raw[name] = entry + pd.to_timedelta(raw[name], unit="D")
    subjects = raw.drop(columns=["ivstart", "ivstop"])
    options = {"end": "end.dt", "start": "ivstart", "stop": "ivstop", "unit": "days", "washout": 6}
    events = jr.counting_process(subjects, raw, origin=origin, **options).query("at_risk")
    np.testing.assert_array_equal(events[["id", "trt", "fev", "start", "stop", "event"]], expected)
    assert (events["event"].sum(), (events["stop"] - events["start"]).sum()) == (361, 99_709)


STAYS = st.lists(st.tuples(st.integers(-8, 32), st.none() | st.integers(0, 8)), max_size=6)
PEOPLE = st.lists(
    st.tuples(st.integers(0, 9), st.integers(0, 30), st.none() | st.integers(0, 35), STAYS),
    min_size=1,
    max_size=4,
)
SCALES = st.sampled_from([("days", 1), ("weeks", 7), ("years", 365.25)])


def followed(people, scale, washout=0, **options):
    """Give each subject's rows in days, beside their entry, exit, death and stays."""
    unit, days = scale
    subjects = pd.DataFrame(
        [
            (k, ORIGIN, day(entry), day(entry + end), day(None if death is None else entry + death))
            for k, (entry, end, death, _) in enumerate(people)
        ],
        columns=["id", "born", "entry", "end", "death"],
    )
    episodes = pd.DataFrame(
        [
            (k, day(start), None if length is None else day(start + length))
            for k, (*_, stays) in enumerate(people)
            for start, length in stays
        ],
        columns=["id", "in", "out"],
    )
    options |= {"origin": "born", "entry": "entry", "end": "end", "terminal": "death"}
    options |= {"start": "in", "stop": "out", "unit": unit, "washout": washout / days}
    events = jr.counting_process(subjects, episodes, **options)
    events[["start", "stop"]] = (events[["start", "stop"]] * days).round().astype(int)
    for k, (entry, end, death, stays) in enumerate(people):
        own, died = events[events["id"] == k], death is not None and death <= end
        exit = entry + (death if died else end)
        assert [*own["start"], exit] == [entry, *own["stop"]]
        assert list(own["terminal"]) == [0] * (len(own) - 1) + [died]
        yield own, entry, exit, stays


@settings(max_examples=100)
@given(PEOPLE, st.integers(0, 6), SCALES)
def test_agrees_with_a_count_day_by_day(people, washout, scale):
    for *_, stays in people:  # Only the last stay may have no stop.
        stays[:] = [(s, n) for s, n in stays if n is not None or s == max(dict(stays))]
    for own, entry, exit, stays in followed(people, scale, washout):
        free = [
            d
            for d in range(entry + 1, exit + 1)
            if not any(s < d and (n is None or d <= s + n + washout) for s, n in stays)
        ]
        assert [d for a, b, *_, risk in rows(own) if risk for d in range(a + 1, b + 1)] == free
        assert list(own["stop"][own["event"] == 1]) == [d for d in free if d in dict(stays)]
        assert exit == entry or (own["stop"] > own["start"]).all()


@settings(max_examples=60)
@given(PEOPLE, SCALES)
def test_without_merging_every_episode_in_follow_up_is_an_event(people, scale):
    for own, entry, exit, stays in followed(people, scale, merge=False):
        starts = sorted(s for s, _ in stays if entry <= s <= exit)
        assert list(own["stop"][own["event"] == 1]) == starts
        assert own["at_risk"].all()


def occurrences(entry):
    subjects = pd.DataFrame({"id": [1, 2, 3], "end": [10, 6, 10], "dead": [0, 1, 0]})
    episodes = pd.DataFrame({"id": [1, 1, 1, 1, 2, 2, 3], "at": [0, 0, 4, 4, 6, 6, 8]})
    return jr.counting_process(
        subjects.assign(entry=entry, end=subjects["end"] + entry),
        episodes.assign(at=episodes["at"] + entry),
        start="at",
        end="end",
        entry="entry",
        terminal="dead",
        merge=False,
    )


@pytest.mark.parametrize("entry", [0, 50])
def test_the_mean_count_has_every_occurrence(entry):
    counts = jr.mean_count(
        "Surv(start, stop, event) ~ 1",
        occurrences(entry),
        entry + np.array([0, 4, 6, 10]),
        terminal="terminal",
    )
    np.testing.assert_allclose(counts["mean"], np.array([2, 4, 6, 7]) / 3)


@pytest.mark.parametrize("entry", [0, 50])
@pytest.mark.parametrize("clock", ["calendar", "gap"])
def test_a_model_has_every_occurrence(entry, clock):
    part = jr.Recurrent(
        "Surv(start, stop, event) ~ 1", baseline="constant", frailty=None, clock=clock
    )
    model = jr.JointModel(None, part)
    fit = model.given(None, occurrences(entry), {"recurrent": {"log_rate": -2}})
    assert float(fit.log_likelihood().sum()) == pytest.approx(7 * -2 - 26 * np.exp(-2))


@pytest.mark.parametrize("entry", [0, 50])
def test_a_score_has_every_occurrence_in_its_window(entry):
    forecast = pd.DataFrame({"id": [1, 2, 3], "count": 1.0})
    outcomes = {"formula": "Surv(start, stop, event) ~ 1", "terminal": "terminal"}
    scores = jr.score(
        {"one": forecast}, None, occurrences(entry), landmark=entry, horizon=9, **outcomes
    )
    found = scores.scores.query("outcome == 'count'").set_index("quantity")["mean"]
    assert found["observed_over_expected"] == pytest.approx(5 / 3)
    assert found["squared_error"] == pytest.approx(2 / 3)


def test_events_at_one_time_share_their_covariates():
    events = build([(0, 0), (5, 5), (5, 5)], {"dose": 9}, merge=False, **doses([5], [4]))
    assert events[["start", "stop", "event", "dose"]].to_numpy().tolist() == [
        [0, 0, 1, 9],
        [0, 5, 1, 9],
        [5, 5, 1, 9],
        [5, 20, 0, 4],
    ]


@pytest.mark.parametrize("subject", [{}, {"dose": None}, {"dose": ""}])
def test_a_flag_is_blank_until_it_is_raised(subject):
    events = build([], subject, **doses([0, 5], [None, "Y"]))
    assert events[["stop", "dose"]].to_numpy().tolist() == [[5, ""], [20, "Y"]]


def test_the_last_covariate_before_a_late_entry_holds_at_it():
    events = build([], {"seen": 10}, entry="seen", **doses([2, 8, 15], [1, 2, 3]))
    assert events[["start", "stop", "dose"]].to_numpy().tolist() == [[10, 15, 2], [15, 20, 3]]


@pytest.mark.parametrize(("merge", "count"), [(True, 0), (False, 1)])
@pytest.mark.parametrize(("entry", "start"), [(0.3, 0.1 + 0.2), (0.1 + 0.2, 0.3)])
def test_rounding_does_not_move_an_episode_off_entry(merge, count, entry, start):
    events = build([(start, start)], {"seen": entry}, entry="seen", merge=merge)
    assert events["event"].sum() == count


def test_rounding_does_not_censor_a_death():
    events = build([], {"end": 0.3, "dead": 0.1 + 0.2}, terminal="dead")
    assert list(events["terminal"]) == [1]


def test_a_washout_of_years_must_be_meant():
    with pytest.raises(jr.FormulaError, match="washout=7 would be read as years"):
        build([], {"o": ORIGIN, "end": day(9000)}, origin="o", washout=7, unit=None)


@pytest.mark.parametrize(
    ("stays", "repair", "count", "exposure"),
    [
        ([(2, 5), (5, 8)], "overlapping episodes and transfers merged", 1, 12),
        ([(2, 5), (6, 8)], "episodes that began in a washout merged", 1, 12),
        ([(2, None)], "episodes without a stop continued to exit", 1, 2),
        ([(-2, 3)], "episodes that began before entry not counted", 0, 15),
        ([(0, 3)], "episodes that began at entry not counted", 0, 15),
        ([(21, 23)], "episodes after exit left out", 0, 20),
        ([(18, 23)], "episodes cut short at exit", 1, 18),
        ([(None, None)], "rows without an episode skipped", 0, 20),
    ],
)
def test_each_repair_is_counted_in_one_warning(stays, repair, count, exposure):
    with pytest.warns(jr.DataWarning, match=rf"{repair}: 1 \(id 7\)") as caught:
        events = build(stays, washout=2)
    assert (len(caught), events.attrs["repairs"][repair]) == (1, 1)
    assert events["event"].sum() == count
    assert (events["stop"] - events["start"])[events["at_risk"]].sum() == exposure


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("subject", [{"end": 9, "dead": True}, {"end": None, "dead": 9}])
def test_a_death_in_hospital_is_kept_and_a_same_day_stay_counts(subject):
    events = build([(2, 2), (5, 9)], subject, terminal="dead")
    assert rows(events) == [(0, 2, 1, 0, True), (2, 5, 1, 0, True), (5, 9, 0, 1, False)]
    assert events.attrs["repairs"] == {}


def test_a_death_after_the_end_is_censored():
    events = build([], {"dead": 25}, terminal="dead")
    assert rows(events) == [(0, 20, 0, 0, True)]
    assert events.attrs["repairs"] == {"terminal events after the end censored": 1}


def test_an_admission_at_noon_on_the_day_of_death_counts():
    subject = {"entry": "2024-01-01", "end": None, "dead": "2024-01-05"}
    events = build(
        [("2024-01-05 12:00", None)], subject, origin="entry", terminal="dead", stop=None
    )
    assert rows(events) == [(0, 4, 1, 1, True)]
    assert "times of day in episodes['in']" in next(iter(events.attrs["repairs"]))


def test_covariates_hold_after_their_date():
    changes = pd.DataFrame(
        {"id": 7, "date": [5, -3, 12, 30], "dose": [2, None, 2, 9], "ward": [None, "a", "b", "c"]}
    )
    events = build([(5, 5)], {"dose": 1}, covariates=changes)
    assert events[["stop", "event", "dose", "ward"]].to_numpy().tolist() == [
        [5, 1, 1, "a"],
        [12, 0, 2, "a"],
        [20, 0, 2, "b"],
    ]


DATED = {"entry": "2024-01-01", "end": "2024-02-01"}


def doses(dates, values):
    return {"covariates": pd.DataFrame({"id": 7, "date": dates, "dose": values})}


@pytest.mark.parametrize(
    ("stays", "subject", "options", "message"),
    [
        ([(5, 3)], {}, {}, r"episodes\['out'\] is before 'in' in 1 row \(id 7\)"),
        ([(2, None), (9, 10)], {}, {}, r"\['out'\] is blank.*a later episode begins"),
        ([(None, 3)], {}, {}, "is missing beside a stop"),
        ([(1, 3)], {"id": "7"}, {}, "not in subjects.*use one type"),
        ([], {"end": None}, {}, r"subjects\['end'\] is missing"),
        ([], {"end": -1}, {}, "before the origin"),
        ([], {"event": 1}, {}, "'event', a name that the result needs"),
        ([], {"dead": "yes"}, {"terminal": "dead"}, "holds labels"),
        ([], DATED | {"dead": 2}, {"terminal": "dead"}, "is not 0 or 1"),
        ([], DATED, {"origin": None}, "origin= must name"),
        ([], DATED | {"entry": None}, {}, "needs an origin"),
        ([], DATED | {"end": "01/02/2024"}, {}, "could be swapped.*real dates"),
        ([], DATED | {"end": "2024-02-30"}, {}, "neither numbers nor"),
        ([], DATED | {"end": "9999-12-31"}, {}, "placeholders"),
        ([], DATED | {"end": "2024-02-01T00:00Z"}, {}, "zoned dates and.*naive"),
        ([(9, 12)], DATED, {"unit": "years"}, "read as years"),
        ([], {"entry": 20240101, "end": 20240201}, {}, "dates written as numbers"),
        ([], {"entry": 45292, "end": 45323}, {"unit": "years"}, "day numbers"),
        ([], DATED | {"end": "2099-12-31"}, {}, "2099 or later.*placeholders"),
        ([], {"seen": None}, {"entry": "seen"}, r"\['seen'\] is missing"),
        ([], {"seen": -1}, {"entry": "seen"}, r"\['seen'\] is before the origin"),
        ([], {"seen": 21}, {"entry": "seen"}, r"\['end'\] is before subjects\['seen'\]"),
        ([], {"seen": 9, "x": 8}, {"entry": "seen", "terminal": "x"}, r"\['x'\] is before"),
        ([], {}, doses([0, 5], ["Y", ""]), "may mean no or no change"),
        ([], {}, doses([3], [1]), "no value of .* at entry"),
        ([], {}, doses([0, 0], [1, 2]), "second value at one time"),
        ([], {}, doses([0, None], [1, 2]), r"covariates\['date'\] is missing"),
    ],
)
def test_bad_tables_are_refused(stays, subject, options, message):
    with pytest.raises(jr.DataError, match=message):
        build(stays, subject, **({"origin": "entry"} if "entry" in subject else {}) | options)


@pytest.mark.parametrize(
    ("ids", "status", "message"),
    [
        ([1, 1, 2], [0, 1, 0], "is repeated"),
        ([1, 2, 3], [1, 2, 1], "is not 0 or 1"),
        ([1, 2, 3], [1, None, 0], "An indicator needs"),
    ],
)
def test_unclear_subjects_are_refused(ids, status, message):
    subjects = pd.DataFrame({"id": ids, "end": 9, "status": status})
    with pytest.raises(jr.DataError, match=message):
        jr.counting_process(subjects, subjects, end="end", start="end", terminal="status")


@pytest.mark.parametrize(
    "option",
    [
        {"washout": -1},
        {"unit": "hours"},
        {"wash_out": 1},
        {"merge": "no"},
        {"merge": False, "washout": 1},
    ],
)
def test_bad_options_are_refused(option):
    with pytest.raises(jr.FormulaError, match=next(iter(option))):
        build(**option)


KINDS = {
    "nullable": lambda table: table.convert_dtypes(),
    "arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda table: table.astype("category"),
    "text dates": lambda table: table.astype(
        dict.fromkeys(table.select_dtypes("datetime"), "string")
    ),
    "polars": pl.from_pandas,
    "polars dates": lambda table: pl.from_pandas(table).cast({pl.Datetime: pl.Date}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_gives_the_same_rows(kind):
    subjects = pd.DataFrame(
        {"id": ["b", "a"], "entry": ORIGIN, "end": day(20), "dead": [True, False]}
    )
    episodes = pd.DataFrame({"id": ["a", "b"], "in": day([3, 9]), "out": day([5, None])})
    options = {"origin": "entry", "end": "end", "terminal": "dead", "start": "in", "stop": "out"}
    events = jr.counting_process(KINDS[kind](subjects), KINDS[kind](episodes), **options)
    assert rows(events) == rows(jr.counting_process(subjects, episodes, **options))
    assert list(events["id"]) == list("aaabb")


def test_models_take_polars_tables():
    model = jr.JointModel(
        "y ~ time + (1 | id)", jr.Recurrent("Surv(start, stop, event) ~ x", baseline="constant")
    )
    truth = {
        "y": {"Intercept": 0, "time": 1, "sigma": 1, "sd(Intercept)": 1},
        "recurrent": {"x": 0.2, "log_rate": 0, "frailty_sd": 0.5},
    }
    subjects = pl.DataFrame({"x": [0, 1] * 5, "arm": ["a", "b"] * 5})
    tables = model.simulate(truth, subjects, visit_times=[0, 1], follow_up=2, seed=1)
    visits, events = map(pl.from_pandas, tables)
    assert repr(model.given(visits, events, truth)) == repr(model.given(*tables, truth))
    pd.testing.assert_frame_equal(
        jr.mean_count(events=events, formula=model, by="arm"),
        jr.mean_count(events=tables[1], formula=model, by="arm"),
    )


ONE_YEAR = pd.DataFrame({"id": [1], "o": "2024-01-01", "e": "2024-12-31"})
DATED = {"origin": "o", "end": "e", "start": "a", "stop": "d", "unit": "days"}


def test_a_placeholder_discharge_is_refused():
    stays = pd.DataFrame({"id": [1], "a": "2024-02-01", "d": "9999-12-31"})
    with pytest.raises(jr.DataError, match="'d'"):
        jr.counting_process(ONE_YEAR, stays, **DATED)


def test_empty_text_changes_no_covariate():
    stays = pd.DataFrame({"id": [1], "a": "2024-02-01", "d": "2024-02-03"})
    changes = pd.DataFrame({"id": [1], "date": "2024-03-01", "drug": " "})
    with warnings.catch_warnings(action="ignore", category=jr.DataWarning):
        events = jr.counting_process(ONE_YEAR.assign(drug="A"), stays, covariates=changes, **DATED)
    assert set(events.drug) == {"A"}


def test_a_timed_admission_on_the_day_of_an_untimed_death_is_not_lost():
    times = {"o": "2024-01-01 09:00", "e": "2024-12-31 17:00"}
    people = pd.DataFrame({"id": [1, 2], "x": ["2024-06-10", "2024-07-01 03:00"]} | times)
    stays = pd.DataFrame({"id": [1], "a": "2024-06-10 08:00", "d": "2024-06-10 15:00"})
    with pytest.raises(jr.DataError, match="no time of day"):
        jr.counting_process(people, stays, terminal="x", **DATED)
