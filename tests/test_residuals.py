"""Residuals agree with hand calculation, and have their null distributions at the truth."""

import numpy as np
import pandas as pd
import pytest
from cohorts import MARKER, RECURRENT, TERMINAL, Truth, simulate
from numpy.testing import assert_allclose

import jointrec_bayes as jr

VISITS = pd.DataFrame({"id": ["a", "a", "b"], "time": [0.0, 1.0, 0.0], "y": [2.5, 3.0, 0.0]})
# Subject a is not at risk from 2 to 3.
EVENTS = pd.DataFrame(
    {"id": list("aaab"), "start": [0, 1, 3, 0], "stop": [1, 2, 4, 2], "event": [1, 0, 0, 1]}
)
MARKER_VALUES = {"Intercept": 1.0, "time": 0.5, "sigma": 0.5, "sd(Intercept)": 1.0}


def small(value, effects=None):
    recurrent = jr.Recurrent("Surv(start, stop, event) ~ value(y)", baseline="constant")
    rate = {"value(y)": value, "log_rate": np.log(0.2), "frailty_sd": 0.0}
    model = jr.JointModel("y ~ time + (1 | id)", recurrent)
    return model.given(VISITS, EVENTS, {"y": MARKER_VALUES, "recurrent": rate}, effects)


def integral(start, stop, b, u):
    return 0.2 * np.exp(0.4 * (1 + b) + u) * (np.exp(0.2 * stop) - np.exp(0.2 * start)) / 0.2


@pytest.fixture(scope="module")
def stated():
    return small(0.4, pd.DataFrame({"id": ["a", "b"], "Intercept": [1, -0.5], "frailty": [0.3, 0]}))


def test_marker_residuals_at_stated_effects(stated):
    table = stated.residuals("marker")
    assert list(table) == ["id", "time", "part", "observed", "fitted", "residual"]
    assert_allclose(table.fitted, [2, 2.5, 0.5])
    assert_allclose(table.residual, [1, 1, -1])


def test_marker_residuals_allow_for_shrinkage():
    # Subject a's b is N(12 / 9, 1 / 9), and subject b's is N(-4 / 5, 1 / 5).
    table, b = small(0.0).residuals("marker"), np.array([12 / 9, 12 / 9, -4 / 5])
    assert_allclose(table.fitted, np.array([1, 1.5, 1]) + b, atol=1e-3)
    by_hand = (np.array([1.5, 1.5, -1]) - b) / np.sqrt(0.25 - np.array([1 / 9, 1 / 9, 1 / 5]))
    assert_allclose(table.residual, by_hand, rtol=0.02)


def test_martingale_residuals_skip_time_not_at_risk(stated):
    table = stated.residuals("martingale").set_index("id")
    expected = [integral(0, 2, 1, 0.3) + integral(3, 4, 1, 0.3), integral(0, 2, -0.5, 0)]
    assert_allclose(table.expected[["a", "b"]], expected)
    assert_allclose(table.residual, 1 - np.array(expected))


def test_martingale_residuals_over_time(stated):
    table = stated.residuals("martingale_over_time")
    t = table.time.to_numpy()
    early = integral(0, t.clip(max=2), 1, 0.3) + integral(0, t.clip(max=2), -0.5, 0)
    expected = early + integral(3, t.clip(min=3), 1, 0.3)
    assert_allclose(table.residual, 1.0 * (t >= 1) + (t >= 2) - expected, atol=1e-9)


def test_gaps(stated):
    table = stated.residuals("gaps")
    rows = table[["id", "time", "censored"]].to_numpy().tolist()
    assert rows == [["a", 1, False], ["a", 4, True], ["b", 2, False]]
    across = integral(1, 2, 1, 0.3) + integral(3, 4, 1, 0.3)
    assert_allclose(table.residual, [integral(0, 1, 1, 0.3), across, integral(0, 2, -0.5, 0)])


def test_the_long_table_holds_every_kind(stated):
    table = stated.residuals()
    assert table.kind.nunique() == 4
    for kind, rows in table.groupby("kind"):
        assert_allclose(rows.residual, stated.residuals(kind).residual)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("deviance",), "'gaps'"), ((None, "x"), "'recurrent'"), (("gaps", "y"), "has no gaps")],
)
def test_what_does_not_exist_is_refused(stated, arguments, message):
    with pytest.raises(jr.FormulaError, match=message):
        stated.residuals(*arguments)


def test_null_distributions_at_the_truth():
    truth = Truth(death_rate=0.05)
    model = jr.JointModel(
        MARKER,
        jr.Recurrent(RECURRENT, baseline="weibull"),
        jr.Terminal(TERMINAL, baseline="constant"),
    )
    fit = model.given(*simulate(truth, 1000, seed=0), truth.parameters())
    assert fit.residuals("marker").residual.std() == pytest.approx(1, abs=0.04)
    for _, rows in fit.residuals("martingale").groupby("part"):
        assert abs(rows.residual.mean()) < 3.5 * rows.residual.sem()
    gaps = fit.residuals("gaps", "recurrent")
    for rows in (gaps.residual.clip(upper=0.5), gaps.residual):
        ended = np.sum(~gaps.censored & (gaps.residual == rows))
        assert abs(ended - rows.sum()) < 3.5 * np.sqrt(ended)
