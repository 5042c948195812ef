"""Fitted models against data that they have not seen, and against the model-free mean count."""

import cohorts
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import jointrec_bayes as jr
from models import colorectal

LANDMARK, HORIZON = 2.0, 1.0


def poisson_on_last_value(training, held_out):
    def design(visits, events):
        last = visits[visits.time <= LANDMARK].groupby("id").y.last()
        return pd.DataFrame({"one": 1.0, "y": last, "trt": events.groupby("id").trt.first()})

    events, x = training[1], design(*training)
    exposure = (events.groupby("id").stop.max() - LANDMARK).clip(0, HORIZON)
    inside = (events.stop > LANDMARK) & (events.stop <= LANDMARK + HORIZON)
    count = (events.event * inside).groupby(events.id).sum()
    best = minimize(lambda b: np.mean(exposure * np.exp(x @ b) - count * (x @ b)), np.zeros(3))
    assert best.success
    return (HORIZON * np.exp(design(*held_out) @ best.x)).to_frame("count")


@pytest.fixture(scope="module")
def training():
    return cohorts.simulate(cohorts.Truth(), 1500, seed=1)


@pytest.fixture(scope="module")
def joint(training):
    return jr.JointModel(cohorts.MARKER, cohorts.RECURRENT).fit(*training, seed=1, progress=False)


def test_counts_are_calibrated_in_each_fifth(joint):
    held_out = cohorts.simulate(cohorts.Truth(), 3000, seed=2)
    # 99 % for each of five fifths is 95 % for all of them together.
    result = jr.score(joint, *held_out, landmark=LANDMARK, horizon=HORIZON, prob=0.99)
    fifths = result.calibration.query("outcome == 'count'")
    assert fifths.fifth.tolist() == [1, 2, 3, 4, 5]
    assert ((fifths.lower < 1) & (fifths.upper > 1)).all(), fifths.to_string()


def test_the_joint_model_beats_both_simpler_forecasts(joint, training):
    # The marker gains about 0.015, which takes this many subjects to reach five standard errors.
    held_out = cohorts.simulate(cohorts.Truth(), 9000, seed=2)
    no_marker = jr.JointModel(recurrent="Surv(start, stop, event) ~ trt")
    forecasts = {
        "joint": joint,
        "no marker": no_marker.fit(None, training[1], seed=1, progress=False),
        "last value": poisson_on_last_value(training, held_out),
    }
    result = jr.score(forecasts, *held_out, landmark=LANDMARK, horizon=HORIZON, prob=0.99)
    losses = result.differences.query("reference == 'joint' and quantity == 'squared_error'")
    assert losses.model.tolist() == ["no marker", "last value"]
    assert (losses.lower > 0).all(), losses.to_string()


def test_colorectal_mean_count_lies_within_the_bands(colorectal_with_death, data_folder):
    fit, times = colorectal_with_death, [0.5, 1.0, 1.5, 2.0]
    bands = jr.mean_count(fit, colorectal.read(data_folder)[1], times, by="treatment")
    assert bands.query("time == 2")["mean"].tolist() == pytest.approx([1.00, 0.78], abs=0.01)
    model = fit.population(times, by="treatment").query("quantity == 'count'")
    both = bands.merge(model, on=["treatment", "time"], suffixes=("", "_model"))
    assert len(both) == 8
    assert both.median_model.between(both.lower, both.upper).all(), both.to_string()
