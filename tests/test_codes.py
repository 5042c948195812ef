"""Codes, flags and units are read as they were meant, or refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_study import assert_refused, changed, joint, likelihood, stated_fit, study, terms_of

import jointrec_bayes as jr
from jointrec_bayes.data.by_id import values_by_id

VISITS, EVENTS = study()
SAS_ZERO = 5.397605346934028e-79
STAY = pd.DataFrame(
    {"id": 1, "start": [0, 2, 6], "stop": [2, 6, 10], "event": [1, 0, 0], "at_risk": [1, 0, 1]}
)
UNIT_RATE = {"recurrent": {"log_rate": 0}}


def death(status="dead", terms="1", times="days", **options):
    terminal = jr.Terminal(f"Surv({times}, {status}) ~ {terms}", baseline="constant")
    return jr.JointModel(terminal=terminal, **options)


def people(**columns):
    size = len(next(iter(columns.values())))
    return pd.DataFrame({"id": range(size), "days": 1.0 + np.arange(size), "dead": 1} | columns)


def deaths(model, table):
    """At a rate of e, a subject's log likelihood is their number of deaths less e a day."""
    found = model.given(None, table, {"terminal": {"log_rate": 1}}).log_likelihood()
    return (found.values.ravel() + np.e * table.days).round(9).tolist()


@pytest.mark.parametrize(("at_risk", "exposure"), [(None, 6), ("at_risk", 6), (False, 10)])
def test_the_at_risk_column_is_used_unless_declined(at_risk, exposure, tmp_path):
    joint("1", None, at_risk=at_risk).given(None, STAY, UNIT_RATE).save(tmp_path / "fit.nc")
    assert jr.load(tmp_path / "fit.nc").log_likelihood().item() == pytest.approx(-exposure)


@pytest.mark.parametrize("fitted", [STAY, STAY.drop(columns="at_risk")])
def test_each_new_table_says_for_itself_when_it_is_at_risk(fitted):
    model = joint("1", None, frailty="gamma")
    fitted = fitted.assign(stop=[2, 6, 11])
    fit = model.given(None, fitted, {"recurrent": {"log_rate": 0, "frailty_variance": 1}})
    for new, exposure in ((STAY, 6), (STAY.drop(columns="at_risk"), 10)):
        count = fit.forecast(horizon=1, events=new).query("quantity == 'count'")["mean"].item()
        assert count == pytest.approx((1 + 1) / (1 + exposure), rel=1e-3)


def test_an_at_risk_column_that_means_something_else_can_be_declined():
    assert_refused(joint("1", None), None, STAY.assign(at_risk=[3, 2, 1]), "at_risk=False")
    assert_refused(joint("1", None), None, STAY.assign(at_risk=0), "at_risk=False")
    respelt = STAY.rename(columns={"at_risk": "At Risk"})
    assert_refused(joint("1", None), None, respelt, "at_risk='At Risk'", "at_risk=False")


def test_a_stay_does_not_stop_visits():
    visits = pd.DataFrame({"id": 1, "time": [1, 4, 8], "y": [1, 2, 4]})
    process = jr.VisitProcess("~ 1", baseline="constant", frailty=None)
    fit = stated_fit(joint("1", "y ~ 1", model={"visit_process": process}), visits, STAY)
    assert "3 modelled visits" in repr(fit)


TRIAL = people(x=np.arange(20) % 2, born=np.arange(20) % 7).eval("years = days / 365.25")


@pytest.mark.parametrize(
    ("times", "terms"),
    [
        ("days", "x:days"),
        ("days", "log(days)"),
        ("days", "offset(log(days))"),
        ("days / 7", "days"),
        ("days", "x:years"),
        ("born, born + days", "days"),
    ],
)
def test_the_stop_is_no_covariate(times, terms):
    model = death(terms=terms, times=times, entry="as_observed")
    assert_refused(model, None, TRIAL, "running time, time,")


def test_a_status_is_no_covariate():
    model = joint("dead", None, "Surv(start, stop, dead) ~ 1")
    assert_refused(model, None, EVENTS, "events['dead']", "how the row or follow-up ends")


def test_what_is_known_at_the_start_is_a_covariate():
    assert "x:days" in terms_of(death(terms="x:days", time="days"), None, TRIAL, "terminal")
    for times in ("born, born + days", "days + 9 - born"):
        model = death(terms="born", times=times, entry="as_observed")
        assert "born" in terms_of(model, None, TRIAL, "terminal")
    grid = pd.DataFrame({"id": 1, "start": range(20), "event": 1}).eval("stop = start + 1")
    assert "period" in terms_of(joint("period", None), None, grid.assign(period=grid.stop))


@pytest.mark.parametrize("name", ["CNSR", "OS_CNSR", "censored", "is_censored", "Censor", "alive"])
def test_a_column_named_for_censoring_needs_its_code_stated(name):
    table = people(**{name: [0, 1, 0]})
    assert_refused(death(name), None, table, f"{name} == 0", f"{name} == 1")
    assert deaths(death(f"{name} == 0"), table) == [1, 0, 1]
    assert deaths(death(f"{name} == 1"), table) == [0, 1, 0]


@pytest.mark.parametrize("name", ["uncensored", "not_censored", "cens"])
def test_other_names_are_events(name):
    assert deaths(death(name), people(**{name: [0, 1]})) == [0, 1]


def test_the_advice_for_other_codes_picks_none():
    table = people(status=[0, 0, 1, 2, 9])
    assert_refused(death("status"), None, table, "0 in 2, 1 in 1, 2 in 1, 9 in 1", "status == code")


@pytest.mark.parametrize(
    ("status", "codes"),
    [
        ('status == "dead"', ["death", "alive"]),
        ('status == "dead"', ["died", "died"]),
        ('status != "alive"', ["living", "dead"]),
        ('status %in% c("dead", "LTx")', ["dead", "transplant", "alive"]),
        ('status == "dead"', pd.Categorical(["death", "alive"])),
        ("status == 3", [0, 1, 2]),
        ("status == 2", [0, 1]),
    ],
)
def test_a_code_that_never_occurs_is_refused_beside_one_that_may_mean_it(status, codes):
    assert_refused(death(status), None, people(status=codes), "is never")


@pytest.mark.parametrize(
    ("status", "codes"),
    [
        ('status == "dead"', ["censored", "Alive"]),
        ('status == "dead"', ["well"]),
        ('status == "Y"', ["N", "N"]),
        ('status == "dead"', pd.Categorical(["well", "ill"], ["well", "ill", "dead"])),
        ("status == 2", [1, 1]),
    ],
)
def test_a_few_subjects_may_lack_the_event(status, codes):
    assert not any(deaths(death(status), people(status=codes)))


def test_new_subjects_may_lack_a_label_but_not_respell_it(tmp_path):
    table = people(status=["dead", "moved", "well"])
    stated_fit(death('status == "dead"'), None, table).save(tmp_path / "fit.nc")
    fit = jr.load(tmp_path / "fit.nc")
    assert set(fit.forecast(landmark=1, horizon=1, events=table[1:]).id) == {1, 2}
    with pytest.raises(jr.DataError, match="never 'dead', but it holds 'death'"):
        fit.forecast(horizon=1, events=people(status=["death"]))


@pytest.mark.parametrize("dtype", [object, "str", "category"])
@pytest.mark.parametrize("blank", ["", " ", None])
def test_a_flag_of_y_or_blank_is_yes_or_no(blank, dtype):
    table = people(flag=pd.Series(["Y", blank, "Y"], dtype=dtype))
    assert deaths(death('flag == "Y"'), table) == deaths(death('flag != ""'), table) == [1, 0, 1]
    assert deaths(death('flag == "Y"'), table[1:2]) == [0]
    fit = death(terms="flag").given(None, table, {"terminal": {"flag[T.Y]": 1, "log_rate": 0}})
    assert fit.log_likelihood().values.ravel() == pytest.approx([1 - np.e, -2, 1 - 3 * np.e])
    new = fit.intensity(1, events=people(flag=[np.nan], dead=[0]))
    assert new["mean"].iloc[0] == pytest.approx(1)


def test_a_flag_is_spelt_one_way():
    assert_refused(death('flag == "Y"'), None, people(flag=["Y", "y", ""]), "Spell them alike")


def test_a_flag_groups_subjects():
    table = people(flag=["Y", None, "Y", None])
    count = jr.mean_count("Surv(days, dead) ~ flag", table, 1.5)
    assert dict(zip(count.flag, count["mean"], strict=True)) == {"": 0, "Y": 0.5}


def test_a_blank_beside_yes_and_no_is_missing():
    table = people(flag=["Y", "N", None])
    assert_refused(death('flag == "Y"'), None, table, "is missing")
    with pytest.raises(jr.DataError, match="is missing"):
        stated_fit(death(terms="flag"), None, table[:2]).intensity(1, events=table[::2])


@pytest.mark.parametrize(
    "labels",
    [("<65", "65-80", ">80"), ("<65", ">=65"), ("≤ 1.5", "> 1.5"), ("0", "1-2", "3+"), ("0", "1+")],
)
def test_bands_are_categories(labels):
    found = terms_of(death(terms="x"), None, people(x=labels), "terminal")
    assert found[:-1] == [f"x[T.{level}]" for level in sorted(labels)[1:]]


@pytest.mark.parametrize("labels", [("<0.1", "0.4"), ("<1", "2", ">9"), ("1-2", "0.5", "3")])
def test_a_limit_or_a_range_among_results_is_no_band(labels):
    assert_refused(death(terms="x"), None, people(x=labels), "to_numeric")


def as_read_from_sas(table):
    text = {name: table[name].map(str.encode) for name in table.select_dtypes("str")}
    numbers = table.select_dtypes("number").astype(float).replace(0.0, SAS_ZERO)
    return table.assign(**text, **numbers, note=b"caf\xe9")


def test_a_table_from_sas_is_the_table_that_was_saved():
    tables = [table.assign(id=table.id.map("P{:02}".format)) for table in (VISITS, EVENTS)]
    model = joint("arm + I(site == 'p') + value(y)", terminal="Surv(start, stop, dead) ~ 1")
    expected = likelihood(model, *tables)
    assert likelihood(model, *map(as_read_from_sas, tables)) == pytest.approx(expected, abs=1e-12)
    events = as_read_from_sas(tables[1])
    assert_refused(joint("note", None), None, events, "events['note']", "encoding=")
    count = jr.mean_count(
        "Surv(start, stop, event) ~ 1", events, 1, by=events.groupby("id").arm.max()
    )
    assert count.arm.tolist() == ["A", "B"]


@pytest.mark.parametrize("order", ["ABC", "CAB"])
def test_only_an_enum_orders_a_polars_category(order):
    table = pl.from_pandas(people(x=list(order)))
    for kind, terms in ((pl.Categorical, "BC"), (pl.Enum(["B", "C", "A"]), "CA")):
        found = terms_of(death(terms="x"), None, table.cast({"x": kind}), "terminal")
        assert found[:-1] == [f"x[T.{level}]" for level in terms]


LOW, HIGH = VISITS.y < 2.5, VISITS.y > 3.5
CLIPPED = VISITS.assign(y=VISITS.y.clip(2.5, 3.5))
CENSORED = joint(marker=jr.Marker("y ~ time + (1 | id)", censored="flag"))


@pytest.mark.parametrize(
    "visits",
    [
        CLIPPED.assign(flag=1 * LOW),
        CLIPPED.assign(flag=HIGH),
        VISITS.assign(y=VISITS.y.clip(2.5), flag=1 * ~LOW),
        VISITS.assign(y=VISITS.y.clip(2.5), flag=~LOW),
    ],
    ids=["1 for below", "True for above", "1 for detected", "True for detected"],
)
def test_a_flag_that_the_values_belie_is_refused(visits):
    assert_refused(CENSORED, visits, EVENTS, "visits['flag']", '"left"', '"right"')


def test_1_is_above_the_limit_where_the_values_bear_it_out():
    expected = likelihood(CENSORED, CLIPPED.assign(flag=np.where(HIGH, "right", "none")), EVENTS)
    assert likelihood(CENSORED, CLIPPED.assign(flag=1 * HIGH), EVENTS) == pytest.approx(expected)


def test_visits_multiplied_by_a_merge_are_refused():
    merged = VISITS[["id", "time", "y"]].merge(EVENTS, on="id")
    assert_refused(joint(), merged, EVENTS, "exact copy", "96 rows", "merge")
    assert_refused(joint(), pd.concat([VISITS, VISITS[:17]]), EVENTS, "exact copy")
    assert terms_of(joint(), pd.concat([VISITS, VISITS[:16]]), EVENTS)


def test_counts_and_limits_may_repeat():
    twice = pd.concat([VISITS, VISITS]).assign(y=lambda table: table.y.round())
    assert terms_of(joint(marker=jr.Marker("y ~ (1 | id)", family="poisson")), twice, EVENTS)
    twice = pd.concat([VISITS, VISITS[VISITS.y < 3.3]])
    assert terms_of(joint(marker=jr.Marker("y ~ (1 | id)", lower_limit=3.3)), twice, EVENTS)


def scheduled(exits, months=(0, 1, 2, 3, 6, 9, 12, 18, 24, 36, 48)):
    """Give the tables, in years, of a trial whose visits thin out."""
    events = pd.DataFrame({"id": range(len(exits)), "start": 0.0, "stop": exits, "event": 1})
    visits = events.merge(pd.DataFrame({"time": np.divide(months, 12)}), how="cross")
    visits = visits.query("time <= stop")[["id", "time"]]
    return visits.assign(y=np.sin(np.arange(len(visits)))), events


@pytest.mark.parametrize(
    "exits", [np.linspace(1, 5, 30), np.full(30, 4.0)], ids=["spread", "fixed"]
)
@pytest.mark.parametrize("factor", [4.35, 7, 12, 1 / 12, 1 / 30.4])
def test_units_clash_under_a_schedule_that_thins_out(exits, factor):
    visits, events = scheduled(exits)
    assert terms_of(joint("1"), visits, events)
    assert_refused(joint("1"), visits.assign(time=visits.time * factor), events, "same time unit")


def test_visits_may_outlast_a_first_event_or_end_early():
    visits, events = scheduled(np.full(30, 4.0))
    assert terms_of(joint("1"), visits, events.assign(stop=np.geomspace(0.05, 4, 30)))
    early = visits.query("time < 0.3")
    assert_refused(joint("1"), early, events, "marker left empty")
    assert terms_of(joint("1"), pd.concat([early, events[["id"]].assign(time=4)]), events)


def test_a_first_year_of_visits_is_accepted_where_early_exits_bear_out_the_unit():
    with pytest.warns(jr.DataWarning, match="extrapolated far"):
        assert terms_of(joint("1"), *scheduled(np.geomspace(0.2, 20, 30), range(13)))


def test_visits_since_entry_beside_events_since_diagnosis_are_refused():
    visits, events = scheduled(np.linspace(1, 5, 30))
    wait = events.id * 7 % 6
    events = events.assign(start=wait, stop=events.stop + wait)
    assert_refused(joint("1"), visits, events, "first start")
    assert terms_of(joint("1"), visits.assign(time=visits.time + visits.id.map(wait)), events)


@given(st.integers(0, 1), st.permutations(range(6)), st.integers(1, 3))
def test_values_by_id_are_never_matched_to_row_numbers(first, order, rows):
    ids = pd.Index(np.arange(6) + first, name="id")
    table = pd.DataFrame({"id": np.repeat(ids[order], rows)}).eval("x = 10 * id")
    once = table.drop_duplicates("id")
    for meant in (
        table.groupby("id").x.first(),
        once.set_index("id").x,
        dict(zip(once.id, once.x, strict=True)),
        pd.Series(once.x.to_numpy(), once.id.to_numpy()),
    ):
        assert values_by_id(meant, ids, "by").tolist() == (10 * ids).tolist()
    for slip in (table.x, once.x, once.x.sort_values(), once.x.reset_index(drop=True)[1:]):
        with pytest.raises(jr.DataError, match="row number"):
            values_by_id(slip, ids, "by")


@pytest.mark.parametrize("index", [None, "row"])
def test_by_refuses_a_column_of_events(index):
    with pytest.raises(jr.DataError, match=r"by: .* row number"):
        stated_fit(joint(), VISITS, EVENTS).population(1, by=EVENTS.arm.rename_axis(index))


def test_an_unused_column_of_any_type_is_left_alone():
    lists = pl.from_pandas(EVENTS).with_columns(
        codes=["I50", "E11"], pair=pl.struct("id", "age"), blob=b"\xff", nothing=None
    )
    arrow = lists.to_pandas(use_pyarrow_extension_array=True)
    odd = changed(EVENTS, 0, site=3).assign(half=np.float16(1), sets=[{1}] * len(EVENTS))
    odd["sparse"] = pd.arrays.SparseArray(EVENTS.start, fill_value=0)
    expected = pytest.approx(likelihood(joint(), VISITS, EVENTS))
    for events in (lists, arrow, odd):
        assert likelihood(joint(), VISITS, events) == expected


@pytest.mark.parametrize(
    ("terms", "marker"),
    [("gap", None), ("log(exit)", None), ("value(y)", "y ~ time * exit + (1 | id)")],
)
def test_a_rows_length_and_the_exit_are_no_covariates(terms, marker):
    visits, events = study(30)
    events["gap"] = (events.stop - events.start) * 12
    events["exit"] = events.groupby("id").stop.transform("max")
    model = joint(terms, marker, "Surv(start, stop, dead) ~ 1")
    assert_refused(model, marker and visits, events, "would predict itself")
    assert "exit" in terms_of(joint("exit", None), None, events)


def test_row_numbers_with_a_gap_are_no_ids():
    table = pd.DataFrame({"id": range(1, 9), "end": range(8), "lead": 1}).query("id != 7")
    with pytest.raises(jr.DataError, match="row number"):
        values_by_id(table.end - table.lead, pd.Index([1, 2, 3], name="id"), "landmark")


def ended_early(size=40):
    ids = np.arange(size)
    return pd.DataFrame({"id": ids, "start": 0.0, "stop": 1.0 + ids / 4, "dead": ids % 2 == 0})


@pytest.mark.parametrize("codes", [(1, 0), (0, 1), ("died", "lived")])
def test_a_copy_of_how_follow_up_ends_is_refused_as_a_covariate(codes):
    events = ended_early().assign(fate=lambda rows: np.where(rows.dead, *codes))
    model = jr.JointModel(terminal="Surv(start, stop, dead) ~ fate")
    assert_refused(model, None, events, "predict itself")


def test_visits_after_most_deaths_are_refused():
    visits = pd.DataFrame({"id": np.arange(160) // 4, "time": np.tile([0, 3, 6, 9], 40)})
    visits["y"] = np.random.default_rng(0).normal(size=160)
    model = jr.JointModel("y ~ time + (1 | id)", terminal="Surv(start, stop, dead) ~ value(y)")
    assert_refused(model, visits, ended_early(), "same time unit")


def test_a_series_with_pandas_own_index_is_not_taken_to_be_by_id():
    events = ended_early().iloc[::-1].reset_index(drop=True)
    with pytest.raises(jr.DataError, match="row number"):
        jr.mean_count("Surv(start, stop, dead) ~ 1", events, by=events.stop > events.start + 5)
