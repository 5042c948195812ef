"""Each kind of marker and link recovers a simulated truth that a simpler model misses."""

import numpy as np
import pandas as pd
from cohorts import MARKER, RECURRENT, Truth, simulate, standardised_errors
from scipy.special import expit

import jointrec_bayes as jr

LIMIT = 3.5
STEP = 0.002
GRID = np.arange(STEP / 2, 4, STEP)
SURV = "Surv(start, stop, event)"


def errors(model, tables, truth):
    fit = model.fit(*tables, seed=1, progress=False)
    assert fit.converged
    return standardised_errors(fit, truth)


def arrivals(rng, log_rate):
    """The subject and time of each event, for log rates (subjects, GRID)."""
    subject, cell = np.nonzero(counts := rng.poisson(np.exp(log_rate) * STEP))
    subject, cell = (np.repeat(each, counts[counts > 0]) for each in (subject, cell))
    return pd.DataFrame(
        {"id": subject, "time": GRID[cell] + STEP * rng.uniform(-0.5, 0.5, len(cell))}
    )


def start_stop(rng, log_rate):
    ends = pd.DataFrame({"id": range(len(log_rate)), "time": 4.0, "event": 0})
    rows = pd.concat([arrivals(rng, log_rate).assign(event=1), ends]).sort_values(["id", "time"])
    return rows.assign(start=rows.groupby("id").time.shift(fill_value=0), stop=rows.time)


def schedule(size):
    return pd.DataFrame({"id": np.repeat(range(size), 8), "time": np.tile(np.arange(8) / 2, size)})


def test_a_detection_limit():
    truth = Truth().parameters()
    visits, events = simulate(Truth(), 300, seed=21)
    tables = visits.assign(y=visits.y.clip(lower=1.0)), events
    censored = jr.JointModel(jr.Marker(MARKER, lower_limit=1.0), RECURRENT)
    assert errors(censored, tables, truth).abs().max() < LIMIT
    assert errors(jr.JointModel(MARKER, RECURRENT), tables, truth)["y", "sd(time)"] < -LIMIT


def test_outliers():
    truth = Truth().parameters()
    truth["y"]["nu"] = 2.5
    visits, events = simulate(Truth(sigma=0.0), 300, seed=22)
    noise = 0.5 * np.random.default_rng(22).standard_t(2.5, len(visits))
    tables = visits.assign(y=visits.y + noise), events
    robust = jr.JointModel(jr.Marker(MARKER, family="student_t"), RECURRENT)
    assert errors(robust, tables, truth).abs().max() < LIMIT
    del truth["y"]["nu"]
    assert errors(jr.JointModel(MARKER, RECURRENT), tables, truth)["y", "sigma"] > LIMIT


def test_informative_visits():
    rng, size = np.random.default_rng(23), 500
    level, slope = rng.normal(0, 0.5, (size, 1)), rng.normal(0, 0.5, (size, 1))
    path = level + slope * GRID
    at_entry = pd.DataFrame({"id": range(size), "time": 0.0})
    visits = pd.concat([at_entry, arrivals(rng, -1 + 0.9 * path)], ignore_index=True)
    visits["y"] = (
        level[visits.id, 0] + slope[visits.id, 0] * visits.time + rng.normal(0, 1, len(visits))
    )
    tables = visits, start_stop(rng, np.full(path.shape, -1.0))
    marker = {"Intercept": 0, "time": 0, "sigma": 1, "sd(Intercept)": 0.5, "sd(time)": 0.5}
    truth = {"y": marker, "visits": {"value(y)": 0.9, "log_rate": -1}}
    simple = {"baseline": "constant", "frailty": None}
    events = jr.Recurrent(f"{SURV} ~ 1", **simple)
    modelled = jr.JointModel(MARKER, events, visit_process=jr.VisitProcess("~ value(y)", **simple))
    assert errors(modelled, tables, truth).abs().max() < LIMIT
    assert errors(jr.JointModel(MARKER, events), tables, truth)["y", "time"] > LIMIT


def test_mixed_families_with_area_average_and_lag():
    rng, size = np.random.default_rng(24), 300
    # The default factor, an SVD with equal singular values, would differ between processors.
    b = rng.multivariate_normal([0, 0, 0], 0.4 + 0.6 * np.eye(3), size, method="cholesky")
    b = b.T[..., None]
    visits = schedule(size)
    at_visits = b[:, visits.id, 0] + np.array([[0.3], [-0.2], [0.1]]) * visits.time.to_numpy()
    visits["a"] = rng.uniform(size=len(visits)) < expit(at_visits[0])
    visits["c"] = np.where(visits.index % 2, np.nan, rng.poisson(np.exp(at_visits[1])))
    visits["d"] = rng.negative_binomial(2, 2 / (2 + np.exp(at_visits[2])))
    lagged = b[0] + 0.3 * np.maximum(GRID - 1, 0)
    area = b[1] * GRID - 0.2 * GRID**2 / 2
    average = b[2] + 0.1 * (GRID + np.maximum(GRID - 1, 0)) / 2
    events = start_stop(rng, -0.7 + 0.4 * lagged + 0.15 * area - 0.5 * average)

    families = {"a": "bernoulli", "c": "poisson", "d": "negative_binomial"}
    links = {"value(a, lag=1)": 0.4, "area(c)": 0.15, "average(d, window=1)": -0.5}
    model = jr.JointModel(
        [jr.Marker(f"{y} ~ time + (1 | id)", family=family) for y, family in families.items()],
        jr.Recurrent(f"{SURV} ~ {' + '.join(links)}", baseline="constant", frailty=None),
    )
    truth = {
        y: {"Intercept": 0, "time": t, "sd(Intercept)": 1}
        for y, t in zip("acd", (0.3, -0.2, 0.1), strict=True)
    }
    truth["d"] |= {
        "dispersion": 2,
        "corr(a:Intercept, Intercept)": 0.4,
        "corr(c:Intercept, Intercept)": 0.4,
    }
    found = errors(model, (visits, events), truth | {"recurrent": links | {"log_rate": -0.7}})
    assert len(found) == 16
    assert found.abs().max() < LIMIT, found


def test_a_nonlinear_link_and_sites():
    rng, size = np.random.default_rng(25), 400
    site = np.arange(size) % 20
    of_marker, of_rate = rng.normal(0, 0.5, 20), rng.normal(0, 0.4, 20)
    level = of_marker[site] + rng.normal(0, 1, size)
    visits = schedule(size)
    visits["y"] = level[visits.id] + 0.2 * visits.time + rng.normal(0, 0.5, len(visits))

    def curve(value):
        return 0.6 * np.sqrt(1 + value**2)

    events = start_stop(rng, -1.5 + of_rate[site, None] + curve(level[:, None] + 0.2 * GRID))
    formula = f"{SURV} ~ ns(value(y), 4) + (1 | site)"
    model = jr.JointModel(
        "y ~ time + (1 | id) + (1 | site)", jr.Recurrent(formula, baseline="constant", frailty=None)
    )
    fit = model.fit(visits, events.assign(site=site[events.id]), seed=1, progress=False)
    assert fit.converged
    truth = {
        "y": {"sd(site)": 0.5, "sd(Intercept)": 1, "time": 0.2},
        "recurrent": {"sd(site)": 0.4},
    }
    assert standardised_errors(fit, truth).abs().max() < LIMIT
    for value in (-2.0, 2.0):
        logs = np.log(fit.contrast({"value(y)": (0, value)}, draws=True)["rate_ratio"])
        assert abs(logs.mean() - (curve(value) - curve(0))) < LIMIT * logs.std()
        assert logs.mean() > LIMIT * logs.std()
