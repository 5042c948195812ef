"""Codes and units in exports are read rightly or refused, and ordinary tables pass."""

import numpy as np
import pandas as pd
import pytest

import jointrec_bayes as jr

pytestmark = pytest.mark.filterwarnings("ignore:Repairs made")
SIZE = 200
RNG = np.random.default_rng(0)
DAYS = RNG.integers(200, 3000, SIZE).astype(float)
ONSET = np.ceil(DAYS * RNG.random(SIZE))
DEAD = np.arange(SIZE) % 4 == 0
ORIGIN = pd.Series(pd.Timestamp("2012-01-01") + pd.to_timedelta(RNG.integers(0, 900, SIZE), "D"))
EPOCHS = {"SAS": "1960-01-01", "Excel": "1899-12-30", "R": "1970-01-01"}


def dated(days):
    return ORIGIN + pd.to_timedelta(days, "D")


def numbered(days, epoch="SAS"):
    return (dated(days) - pd.Timestamp(EPOCHS[epoch])).dt.days


def build(end=DAYS, onset=ONSET, origin=None, status=None, start="onset", **options):
    columns = {"id": range(SIZE), "end": end, "origin": origin, "status": status}
    named = {"origin": origin is not None and "origin", "terminal": status is not None and "status"}
    options = {option: name for option, name in named.items() if name} | options
    episodes = pd.DataFrame({"id": range(SIZE), start: onset})
    return jr.counting_process(pd.DataFrame(columns), episodes, end="end", start=start, **options)


def outcome(events):
    last = events.groupby("id").last()
    return last["stop"].to_numpy(), last["terminal"].to_numpy(bool)


@pytest.mark.parametrize("days", [1, 365.25], ids=["days", "years"])
@pytest.mark.parametrize("blanks", [0, 1, 120])
@pytest.mark.parametrize(
    "codes",
    [
        [1, 1, 1, 2],
        [0, 1, 2],
        [2],
        [10, 20, 30],
        [-1, 1],
        [1, 99],
        [0, 410, 428, 162],
        [26000, 50060],
        [410.1, 428.0, 162.9],
        range(1, 21),
    ],
    ids=str,
)
def test_status_codes_are_not_times_of_death(codes, blanks, days):
    status = np.resize(np.array(codes, dtype=float), SIZE)
    status[:blanks] = np.nan
    with pytest.raises(jr.DataError, match=r"subjects\['status'\]"):
        build(DAYS / days, ONSET / days, status=status)


def test_zero_for_the_survivors_is_not_a_death_on_the_first_day():
    with pytest.raises(jr.DataError, match="leave them blank for survivors"):
        build(DAYS / 365.25, 0.1, status=np.where(DEAD, DAYS / 365.25, 0))


@pytest.mark.parametrize(
    ("days", "end", "alive"),
    [
        *((days, end, np.nan) for days in (1, 30) for end in ("own", "shared")),
        (1, "shared", 9999),
        (365, "own", np.nan),
        (365, "blank", np.nan),
    ],
)
def test_times_of_death_in_whole_units_are_kept(days, end, alive):
    times = np.ceil(DAYS / days)
    ends = {"own": times, "shared": times.max(), "blank": np.nan}[end]
    events = build(np.where(DEAD, ends, times), 1, status=np.where(DEAD, times, alive))
    np.testing.assert_array_equal(outcome(events), [times, DEAD])


@pytest.mark.parametrize(
    ("dead", "alive", "terminal"),
    [
        ("Y", "", "status"),
        ("Y", None, "status"),
        ("Yes", None, "status"),
        ("Y ", "N", "status"),
        (b"Y", b"", "status"),
        (1.0, 16.0**-65, "status"),
        (2, 1, "status == 2"),
        ("dead", "alive", 'status == "dead"'),
        ("Y", "", 'status == "Y"'),
    ],
)
def test_flags_and_conditions_mark_a_death_at_the_end(dead, alive, terminal):
    events = build(status=[dead if each else alive for each in DEAD], terminal=terminal)
    np.testing.assert_array_equal(outcome(events), [DAYS, DEAD])


def test_a_blank_beside_yes_and_no_is_unknown():
    with pytest.raises(jr.DataError, match="holds labels"):
        build(status=np.resize(["Y", "N", ""], SIZE))


def test_a_censoring_flag_needs_its_code():
    subjects = pd.DataFrame({"id": [1, 2], "end": 9, "CNSR": [0, 1]})
    options = {"end": "end", "start": "end"}
    with pytest.raises(jr.DataError, match="terminal='CNSR == 0'"):
        jr.counting_process(subjects, subjects, terminal="CNSR", **options)
    events = jr.counting_process(subjects, subjects, terminal="CNSR == 0", **options)
    assert list(events["terminal"]) == [1, 0]


def test_deaths_that_all_follow_the_last_contact_are_not_censored():
    with pytest.raises(jr.DataError, match="no terminal event would count"):
        build(dated(DAYS), dated(ONSET), ORIGIN, dated(DAYS + 30).where(DEAD))


def measure(times, origin, date="taken", **options):
    labs = pd.DataFrame({"id": range(SIZE), date: times, "y": 1.0})
    subjects = pd.DataFrame({"id": range(SIZE), "origin": origin})
    return jr.measurements(labs, subjects, date=date, values="y", origin="origin", **options)


@pytest.mark.parametrize("epoch", EPOCHS)
@pytest.mark.parametrize("unit", ["days", None])
def test_day_numbers_beside_a_dated_origin_are_refused(epoch, unit):
    with pytest.raises(jr.DataError, match=r"\['end'\] looks like day numbers"):
        build(numbered(DAYS, epoch), dated(ONSET), ORIGIN, unit=unit)
    with pytest.raises(jr.DataError, match=r"\['onset'\] looks like day numbers"):
        build(dated(DAYS), numbered(ONSET, epoch), ORIGIN, unit=unit)
    with pytest.raises(jr.DataError, match=r"\['taken'\] looks like day numbers"):
        measure(numbered(-ONSET, epoch), ORIGIN, unit=unit)


@pytest.mark.parametrize(
    ("times", "origin", "options", "message"),
    [
        (ONSET, ORIGIN, {"date": "LBDY", "unit": "days"}, "study days"),
        (np.resize([-7, 1, 8, 15], SIZE), ORIGIN, {"unit": "days"}, "study days"),
        (np.resize([0, 7, 14, 28], SIZE), ORIGIN, {}, "may be days.*read as years"),
        (ONSET / 30.4, ORIGIN, {"date": "Months", "unit": "weeks"}, "named for months"),
        (ONSET, numbered(0), {"unit": "days"}, "looks like time since the origin"),
        (ONSET / 365, 40 + DAYS / 100, {}, "looks like time since the origin"),
        (numbered(ONSET), -3000, {}, "day numbers, not years"),
        (numbered(ONSET) * 86400, numbered(0) * 86400, {"unit": "days"}, "looks like seconds"),
        (pd.to_datetime(numbered(ONSET)), ORIGIN, {}, "first seconds of 1970"),
    ],
)
def test_numbers_of_another_kind_are_refused(times, origin, options, message):
    with pytest.raises(jr.DataError, match=message):
        measure(times, origin, **options)
    start = options.get("date", "onset")
    with pytest.raises(jr.DataError, match=message):
        build(origin, times, origin, start=start, unit=options.get("unit"))


def test_day_numbers_need_an_origin():
    with pytest.raises(jr.DataError, match="Give origin="):
        build(numbered(DAYS), numbered(ONSET), unit="days")


@pytest.mark.parametrize("factor", [12, 30.4, 365.25])
def test_episodes_in_another_unit_are_refused(factor):
    with pytest.raises(jr.DataError, match="its unit may differ"):
        build(onset=ONSET * factor)
    with pytest.raises(jr.DataError, match="under a tenth of follow-up"):
        build(onset=ONSET / factor)


def test_time_since_entry_is_not_an_age():
    subjects = pd.DataFrame({"id": range(SIZE), "age": 60, "end": 60 + DAYS / 365})
    episodes = subjects.assign(onset=ONSET / 365)
    with pytest.raises(jr.DataError, match="may count from entry"):
        jr.counting_process(subjects, episodes, entry="age", end="end", start="onset")


def test_follow_up_may_be_cut_off_before_most_episodes():
    assert build(np.minimum(DAYS, 365))["event"].sum() == np.sum(ONSET <= 365)


@pytest.mark.parametrize(
    ("end", "onset", "origin"),
    [
        (DAYS, dated(ONSET), ORIGIN),
        (dated(DAYS), ONSET, ORIGIN),
        *((numbered(DAYS, e), numbered(ONSET, e), numbered(0, e)) for e in EPOCHS),
    ],
)
def test_days_that_agree_give_the_same_rows(end, onset, origin):
    expected = build().drop(columns="origin")
    pd.testing.assert_frame_equal(build(end, onset, origin, unit="days"), expected)
    np.testing.assert_array_equal(measure(onset, origin, unit="days")["time"], ONSET)


def test_tables_from_a_sas_transport_file():
    zero = 16.0**-65
    subjects = pd.DataFrame({"id": [b"a"], "first": [b"2020-01-01"], "last": [b"2020-01-21"]})
    records = pd.DataFrame({"id": [b"a"] * 2, "at": [zero, 5.0], "y": [b"<5", b""]})
    clock = {"origin": "first", "unit": "days"}
    events = jr.counting_process(subjects, records, start="at", end="last", **clock)
    assert events[["id", "stop", "event"]].to_numpy().tolist() == [["a", 5, 1], ["a", 20, 0]]
    visits = jr.measurements(records, subjects, date="at", values="y", **clock)
    assert visits.iloc[0].tolist() == ["a", 0, 5, "left"]
