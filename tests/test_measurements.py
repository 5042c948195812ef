"""From dated results to visits."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jointrec_bayes as jr
from jointrec_bayes.data.reading import read_cohort

pytestmark = pytest.mark.filterwarnings("ignore:Repairs made")


def build(results, dates="2024-01-08", entry="2024-01-01", kind=pd.DataFrame, **others):
    labs = pd.DataFrame({"id": 7, "taken": dates, "crp": results} | others)
    subjects = pd.DataFrame({"id": [7], "entry": [entry]})
    options = {"date": "taken", "values": "crp", "origin": "entry", "unit": "weeks"}
    return jr.measurements(kind(labs), kind(subjects), **options)


@pytest.mark.parametrize(
    "kind",
    [
        pd.DataFrame,
        pl.from_pandas,
        lambda table: table.astype("category"),
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_limits_are_read_row_by_row(kind):
    with pytest.warns(jr.DataWarning, match=r"censored.*: 4 \(id 7\)"):
        visits = build(["<5", "<= 3", " 7.5", ">100", "≥1e2", "", None], kind=kind)
    np.testing.assert_array_equal(visits["crp"], [5, 3, 7.5, 100, 100, np.nan, np.nan])
    assert " ".join(visits["crp_censored"]) == "left left none right right none none"
    assert list(visits["time"]) == [1] * 7


def test_rows_are_sorted_and_keep_their_other_columns():
    visits = build([1, None, 3], ["2024-01-15", None, "2023-12-25"], lab=["x", "y", "z"])
    assert visits.to_numpy().tolist() == [[7, -1, 3, "none", "z"], [7, 2, 1, "none", "x"]]
    assert visits.attrs["repairs"] == {"rows without a date or a result skipped": 1}


def test_zoned_times_are_compared_as_instants():
    entry = pd.Timestamp("2024-01-01 09:00", tz="Europe/Paris")
    visits = build([1, 2], ["2024-01-08T08:00:00Z", "2024-01-15 03:00-05:00"], entry)
    assert list(visits["time"]) == [1, 2]


def test_a_marker_reads_the_censoring():
    marker = jr.Marker("crp ~ 1 + (1 | id)", censored="crp_censored")
    model = jr.JointModel(marker, "Surv(start, stop, event) ~ 1")
    events = pd.DataFrame({"id": [7], "start": 0, "stop": 9, "event": 1})
    visits = read_cohort(model._spec, build(["<5", "8", ">100"]), events, terms=[]).visits
    assert (visits.lower["crp"][0], visits.upper["crp"][2]) == (5, 100)


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        (["1,5", "2"], {}, r"labs\['crp'\].*'1,5'.* in 1 row \(id 7\)"),
        ([None], {}, "holds no results"),
        (["<"], {}, "neither a number nor a limit"),
        (["haemolysed"], {}, "'haemolysed'"),
        ([1], {"dates": None}, r"labs\['taken'\] is missing"),
        ([1], {"dates": "1900-01-01"}, "placeholders"),
        ([1], {"dates": "03.04.24"}, "could be swapped"),
        ([1, 2], {"dates": ["2024-01-08", "2024-01-09T10:00Z"]}, "mixes zoned"),
        ([1], {"id": 8}, "not in subjects"),
        ([1], {"time": "09:00"}, "'time', a name that the result needs"),
    ],
)
def test_bad_tables_are_refused(results, options, message):
    with pytest.raises(jr.DataError, match=message):
        build(results, **options)
