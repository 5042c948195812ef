"""Which landmark each subject gets, and how a forecast records it."""

import pandas as pd
import pytest
from cases import case, cohort, recurrent

import jointrec_bayes as jr

VISITS, EVENTS = cohort()
MODEL = case(recurrent())
FIT = MODEL.given(VISITS, EVENTS)
SUBJECTS = pd.DataFrame({"id": [4, 3, 2, 1], "at": [1.4, 1.3, 1.2, 1.1]})


@pytest.mark.parametrize(
    "call",
    [
        lambda landmark: FIT.forecast(horizon=1, landmark=landmark),
        lambda landmark: FIT.forecast(horizon=1, landmark=landmark, ids=[1, 2]),
        lambda landmark: FIT.count_distribution(horizon=1, landmark=landmark, ids=3),
        lambda landmark: FIT.trajectory(1, landmark=landmark, ids=3),
        lambda landmark: jr.plot.patient(FIT, 3, landmark=landmark),
    ],
)
def test_row_numbers_are_not_taken_for_ids(call):
    with pytest.raises(jr.DataError, match="row number"):
        call(SUBJECTS["at"])


@pytest.mark.parametrize("form", [pd.Series, dict])
def test_a_forecast_records_each_landmark(form):
    table = FIT.forecast(horizon=1, landmark=form(SUBJECTS.set_index("id")["at"]), ids=[1, 4])
    assert table.time.unique() == pytest.approx([2.1, 2.4])
    assert table.query("quantity == 'count'").attrs["landmark"] == {1: 1.1, 4: 1.4}
    assert FIT.forecast(horizon=1, landmark=1).attrs["landmark"] == 1


def test_a_mask_is_no_list_of_ids():
    with pytest.raises(jr.DataError, match="must name subjects"):
        FIT.trajectory(1, ids=SUBJECTS.id > 0)


def test_a_visit_at_the_landmark_but_for_rounding_is_known():
    def value(time):
        visits = pd.DataFrame({"id": [1], "time": time, "y": 3.0})
        return MODEL.given(visits, EVENTS).trajectory(1, landmark=0.3, ids=1)["mean"][0]

    assert value(0.1 + 0.2) == pytest.approx(value(0.3))
    assert value(0.31) < value(0.3) - 1
