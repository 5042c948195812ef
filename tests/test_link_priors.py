"""A link's default prior is Normal(0, 2) for each sd of its own latent feature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointrec_bayes as jr

SUBJECTS, YEARS = 1500, 4
LINE, RATE = "y ~ time + (1 + time | id)", "Surv(start, stop, event) ~"


def tables(level, level_sd, slope_sd, draw, subjects=SUBJECTS, origin=0.0):
    rng, times = np.random.default_rng(0), np.arange(0, YEARS, 0.5)
    latent = (
        level
        + rng.normal(0, level_sd, (subjects, 1))
        + rng.normal(0.1, slope_sd, (subjects, 1)) * times
    )
    ids = np.arange(subjects)
    visits = pd.DataFrame(
        {
            "id": ids.repeat(len(times)),
            "time": origin + np.tile(times, subjects),
            "y": draw(rng, latent).ravel(),
        }
    )
    return visits, pd.DataFrame(
        {"id": ids, "start": origin, "stop": origin + YEARS, "event": ids % 2}
    )


def implied_sd(marker, link, *data, **options):
    table = jr.JointModel(marker, f"{RATE} {link}", **options).prior_table(*data)
    return 2 * stats.norm.ppf(0.975) / table["upper"]["recurrent"].iloc[0]


@pytest.mark.parametrize(
    ("level", "level_sd", "slope_sd", "sigma"),
    [(28, 5, 0.3, 0.4), (60, 18, 2.5, 5), (1.2, 0.9, 0.2, 0.6)],
)
def test_each_feature_has_its_own_scale(level, level_sd, slope_sd, sigma):
    data = tables(level, level_sd, slope_sd, lambda rng, m: rng.normal(m, sigma))
    square, fourth = YEARS**2 / 3, YEARS**4 / 5
    expected = {
        "value(y)": np.sqrt(level_sd**2 + slope_sd**2 * square),
        "value(y, per=10)": np.sqrt(level_sd**2 + slope_sd**2 * square) / 10,
        "slope(y)": slope_sd,
        "area(y)": np.sqrt(level_sd**2 * square + slope_sd**2 * fourth / 4),
        "average(y)": np.sqrt(level_sd**2 + slope_sd**2 * square / 4),
        "shared(y, time)": slope_sd,
    }
    found = {link: implied_sd(LINE, link, *data) for link in expected}
    assert found == pytest.approx(expected, rel=0.15)


def test_the_origin_of_time_does_not_matter():
    sds = [
        implied_sd(
            LINE,
            "slope(y)",
            *tables(28, 5, 0.3, lambda rng, m: rng.normal(m, 0.4), 200, origin),
            entry="as_observed",
        )
        for origin in (0.0, 60.0)
    ]
    assert sds[1] == pytest.approx(sds[0], rel=1e-6)


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("poisson", lambda rng, m: rng.poisson(np.exp(m))),
        ("negative_binomial", lambda rng, m: rng.negative_binomial(3, 3 / (3 + np.exp(m)))),
        ("bernoulli", lambda rng, m: rng.random(m.shape) < 1 / (1 + np.exp(-m))),
    ],
)
def test_counts_and_flags_have_about_the_scale_of_their_linear_predictor(family, draw):
    data, marker = tables(0.5, 1.2, 0.4, draw), jr.Marker(LINE, family=family)
    assert 0.5 < implied_sd(marker, "value(y)", *data) / np.sqrt(1.2**2 + 0.4**2 * 16 / 3) < 1.3
    assert 0.5 < implied_sd(marker, "slope(y)", *data) / 0.4 < 1.3


@pytest.mark.filterwarnings("ignore::jointrec_bayes.ConvergenceWarning")
def test_slopes_that_do_not_differ_get_the_floor_and_a_warning():
    # This pattern is at right angles to a line, so no subject's own slope differs from another's.
    wiggle = np.array([1, -1, -1, 1, 1, -1, -1, 1])
    data = tables(0, 1, 0, lambda rng, m: m + rng.choice([-0.5, 0.5], (len(m), 1)) * wiggle, 100)
    error = 0.5 / np.sqrt(8 * np.var(np.arange(0, YEARS, 0.5)))
    assert implied_sd(LINE, "slope(y)", *data) == pytest.approx(
        error * (2 / 100 + 2 / 600) ** 0.25, rel=0.1
    )
    model = jr.JointModel(LINE, jr.Recurrent(f"{RATE} slope(y)", baseline="constant", frailty=None))
    with pytest.warns(jr.IdentifiabilityWarning, match="cannot show that subjects differ"):
        model.fit(*data, draws=100, tune=100, seed=1, progress=False)


@pytest.mark.parametrize("kind", [bool, str])
def test_a_link_for_each_group_is_not_scaled_by_the_markers_level(kind):
    visits, events = tables(100, 5, 0.3, lambda rng, m: rng.normal(m, 0.4), 400)
    events["old"] = (events.id % 4 < 2).astype(kind)
    table = jr.JointModel(LINE, f"{RATE} old + value(y):old").prior_table(visits, events)
    found = table["upper"]["recurrent"].filter(like="value")
    # Each column is the value's deviation for half of the subjects, and 0 for the others.
    assert list(found) == pytest.approx([1.96 * 2 / (5 * 0.5**0.5)] * 2, rel=0.1)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize(("limit", "share"), [("lower_limit", 0.88), ("upper_limit", 0.2)])
def test_priors_allow_for_what_a_detection_limit_hides(family, limit, share):
    visits, events = tables(28, 5, 0.3, lambda rng, m: rng.normal(m, 0.4), 400)
    marker = jr.Marker(LINE, family=family, **{limit: visits.y.quantile(share)})
    table = jr.JointModel(marker, f"{RATE} value(y)").prior_table(visits, events).loc["y"]
    assert table.lower["Intercept"] < 22
    assert table.upper["Intercept"] > 34
    assert table.upper["sd(Intercept)"] > 15
    assert 2 < implied_sd(marker, "value(y)", visits, events) < 6


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize("floor", [33, 34, 35])
def test_a_marker_that_is_mostly_zero_keeps_its_spread(family, floor):
    visits, events = tables(28, 5, 0.3, lambda rng, m: rng.normal(m, 0.4), 400)
    visits["y"] = np.maximum(visits.y - floor, 0)
    found = implied_sd(jr.Marker(LINE, family=family), "value(y)", visits, events)
    assert found == pytest.approx(visits.y.std(), rel=0.15)
