"""The nonparametric mean count, against hand sums and a slow direct version."""

import cohorts
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jointrec_bayes as jr

FORMULA = "Surv(start, stop, event) ~ 1"
COLUMNS = ["id", "start", "stop", "event", "dead"]
SMALL = pd.DataFrame(
    [(1, 0, 1, 1, 0), (1, 1, 2, 1, 1), (2, 0, 3, 1, 0), (2, 3, 4, 0, 0), (3, 0, 4, 0, 0)],
    columns=COLUMNS,
)


def direct(events, weights, end):
    weight, count, alive = weights[events.id], 0.0, 1.0
    entry, leaves = events.groupby("id").start.min(), events.groupby("id").stop.max()
    for t in range(1, end + 1):
        at_risk = weight[(events.start < t) & (events.stop >= t)].sum()
        count += alive * weight[(events.stop == t) & (events.event == 1)].sum() / at_risk
        deaths = weight[(events.stop == t) & (events.dead == 1)].sum()
        alive *= 1 - deaths / weights[(entry < t) & (leaves >= t)].sum()
    return count


def test_by_hand():
    table = jr.mean_count(FORMULA, SMALL, [3, 0, 1, 2, 5], terminal="dead")
    assert table["mean"].tolist() == pytest.approx([1, 0, 1 / 3, 2 / 3, np.nan], nan_ok=True)
    assert table.at_risk.tolist() == [2, 3, 3, 3, 0]
    assert jr.mean_count(FORMULA, SMALL, 3)["mean"].item() == pytest.approx(7 / 6)
    assert jr.mean_count(FORMULA, SMALL).time.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("dies", [0, 0.6])
def test_late_entry_gaps_and_ties_match_a_numerical_jackknife(dies):
    rng, rows = np.random.default_rng(0), []
    for i in range(25):
        cuts = np.unique([0 if i < 15 else 1, *rng.integers(1, 10, 4), 2])
        for k in range(1, len(cuts)):
            is_last = k == len(cuts) - 1
            if is_last or rng.random() < 0.8:
                rows.append(
                    (i, *cuts[k - 1 : k + 1], rng.integers(2), is_last and rng.random() < dies)
                )
    events = pd.DataFrame(rows, columns=COLUMNS)
    shuffled = events.sample(frac=1, random_state=0).assign(well=True)
    table = jr.mean_count(FORMULA, shuffled, [3, 7], terminal="dead", at_risk="well")
    for row in table.itertuples():
        count = direct(events, np.ones(25), int(row.time))
        moved = [direct(events, 1 + 1e-6 * each, int(row.time)) for each in np.eye(25)]
        error = np.linalg.norm((np.array(moved) - count) / 1e-6)
        assert row.mean == pytest.approx(count)
        assert row.upper == pytest.approx(count * np.exp(1.959964 * error / count), rel=1e-5)


def test_nelson_aalen_matches_r():
    # survival::survfit(Surv(start, stop, event) ~ 1, id = id, robust = TRUE, timefix = FALSE)
    events = cohorts.simulate(cohorts.Truth(death_rate=0.03), 200, seed=0)[1]
    table = jr.mean_count(FORMULA, events, [1, 3])[["mean", "upper", "at_risk"]]
    expected = [[0.5856148, 0.7150362, 175], [1.4229758, 1.7042585, 115]]
    np.testing.assert_allclose(table, expected, rtol=1e-6)


def test_events_on_zero_length_rows_count_once_among_everyone():
    extra = pd.DataFrame([(3, 0, 0, 1, 0), (2, 3, 3, 1, 0)], columns=COLUMNS)
    table = jr.mean_count(FORMULA, pd.concat([SMALL, extra]), [0, 3])
    assert table["mean"].tolist() == pytest.approx([1 / 3, 1 / 3 + 7 / 6 + 1 / 2])


def test_groups_conditions_and_models_name_the_same_things():
    events = pd.concat([SMALL.assign(arm="b"), SMALL.assign(arm="a", id=SMALL.id + 3, dead=0)])
    events["status"] = np.where(events.dead, "dead", "alive")
    table = jr.mean_count("Surv(start, stop, event) ~ arm", events, 3, terminal='status == "dead"')
    assert dict(zip(table.arm, table["mean"], strict=True)) == pytest.approx({"a": 7 / 6, "b": 1})
    model = jr.JointModel(None, "Surv(start, stop, event) ~ x", "Surv(start, stop, dead) ~ 1")
    pd.testing.assert_frame_equal(jr.mean_count(model, events, 3, by="arm"), table)


def test_a_row_not_at_risk_is_a_gap():
    table = jr.mean_count(FORMULA, SMALL.assign(well=SMALL.id < 3), 1, at_risk="well")
    assert (table["mean"].item(), table.at_risk.item()) == (0.5, 2)


# Subject 1 is in hospital from an event at 1 until 3, and subject 2 from entry until 1.5. Subject 3
# is away from 2.5 to 3.5, with no event.
STAYS = pd.DataFrame(
    [
        *[(1, 0, 1, 1, True), (1, 1, 2, 0, False), (1, 2, 3, 0, False), (1, 3, 4, 0, True)],
        *[(2, 0, 1.5, 0, False), (2, 1.5, 3, 1, True), (2, 3, 4, 0, True)],
        *[(3, 0, 2, 1, True), (3, 2, 2.5, 0, True), (3, 2.5, 3.5, 0, False), (3, 3.5, 4, 0, True)],
    ],
    columns=["id", "start", "stop", "event", "at_risk"],
)


@pytest.mark.parametrize(
    "outcome",
    [FORMULA, *(jr.JointModel(None, jr.Recurrent(FORMULA, at_risk=a)) for a in (None, "at_risk"))],
)
def test_events_are_counted_through_stays_unless_at_risk_is_named(outcome):
    def risk_sets(events=STAYS, **options):
        table = jr.mean_count(outcome, events, [1, 2, 3], **options)
        assert table["mean"].tolist() == pytest.approx(np.cumsum(1 / table.at_risk))
        return table.at_risk.tolist()

    assert risk_sets() == [3, 3, 2]
    assert risk_sets(at_risk="at_risk") == [2, 2, 1]
    assert risk_sets(at_risk=False) == [3, 3, 3]
    assert risk_sets(STAYS[STAYS.at_risk]) == [2, 3, 2]


def test_an_event_ties_with_a_censoring_and_a_time_that_differ_by_rounding():
    rows = pd.DataFrame({"id": range(4), "stop": [0.1 + 0.2, 0.3, 0.3, 1], "event": [1, 0, 0, 0]})
    times = [0.3 - 1e-6, 0.3, 0.1 + 0.2, 1 + 1e-15]
    table = jr.mean_count("Surv(stop, event) ~ 1", rows, times)
    assert table["mean"].tolist() == [0, 0.25, 0.25, 0.25]
    assert table.time.tolist() == times
    apart = rows.assign(stop=[0.3 + 1e-6, 0.3, 0.3, 1])
    assert jr.mean_count("Surv(stop, event) ~ 1", apart, 1)["mean"].item() == 0.5


@given(st.lists(st.floats(20, 2030), min_size=6, max_size=6))
def test_times_computed_from_ages_give_the_curve_of_whole_days(origins):
    later = SMALL.assign(id=SMALL.id + 3, start=SMALL.start + 1, stop=SMALL.stop + 1)
    days = pd.concat([SMALL, later], ignore_index=True)
    origin = np.array(origins)[days.id - 1]
    years = days.assign(**{c: (origin + days[c] / 365.25) - origin for c in ("start", "stop")})
    found, wanted = (jr.mean_count(FORMULA, each, terminal="dead") for each in (years, days))
    pd.testing.assert_frame_equal(found.assign(time=found.time * 365.25), wanted)


def test_the_count_is_unknown_once_everyone_has_died_before_others_enter():
    events = pd.DataFrame([(1, 0, 1, 1, 1), (2, 2, 3, 1, 0)], columns=COLUMNS)
    with pytest.warns(jr.DataWarning, match="before others entered"):
        table = jr.mean_count(FORMULA, events, [1, 3], terminal="dead")
    np.testing.assert_array_equal(table["mean"], [1, np.nan])


def test_slips_are_named():
    with pytest.raises(jr.FormulaError, match="columns that group"):
        jr.mean_count("Surv(start, stop, event) ~ I(id > 1)", SMALL)
    with pytest.raises(jr.DataError, match="no column 'arm'"):
        jr.mean_count(FORMULA, SMALL, by="arm")
    with pytest.raises(jr.FormulaError, match="no keyword 'death'"):
        jr.mean_count(FORMULA, SMALL, death="dead")
