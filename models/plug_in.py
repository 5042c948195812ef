"""Estimate the links in two stages, as is often done, on a cohort whose latent paths are known."""

import numpy as np
import pandas as pd

import jointrec_bayes as jr
from jointrec_bayes.example import TRUTH

STEP = 0.5
LINKS = ["value(y)", "slope(y)"]

generator = jr.JointModel(
    "y ~ time * trt + (1 + time | id)",
    jr.Recurrent("Surv(start, stop, event) ~ trt + age + value(y) + slope(y)", baseline="weibull"),
)


def people(subjects: int, rng: np.random.Generator) -> pd.DataFrame:
    """Draw the example trial's covariates."""
    return pd.DataFrame({"trt": np.arange(subjects) % 2, "age": rng.normal(size=subjects)})


def cohort(subjects: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Simulate `(visits, events, true effects)` for three years of the example trial."""
    table, schedule = people(subjects, np.random.default_rng(seed)), np.arange(0, 3, STEP)
    return generator.simulate(
        TRUTH, table, visit_times=schedule, follow_up=3, seed=seed, latent=True
    )


def periods(visits: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """Count the events in the half-year after each visit. Follow-up must be complete."""
    opened = (np.ceil(events.stop / STEP) - 1) * STEP
    counts = events.groupby([events.id, opened.rename("time")]).event.sum()
    table = visits.join(counts, on=["id", "time"]).fillna({"event": 0})
    return table.assign(middle=table.time + STEP / 2).sort_values(["id", "time"])


def last_observed(table: pd.DataFrame) -> pd.DataFrame:
    """Carry forward the last measurement, and the change since the one before."""
    return table.assign(value=table.y, slope=table.groupby("id").y.diff() / STEP).dropna()


def own_line(table: pd.DataFrame) -> pd.DataFrame:
    """Read the value and the slope from each subject's own least-squares line."""
    means = table.groupby("id")[["time", "y"]].transform("mean")
    centred = table.time - means.time
    slope = (centred * table.y).groupby(table.id).sum() / (centred**2).groupby(table.id).sum()
    slope = table.id.map(slope)
    return table.assign(value=means.y + slope * (table.middle - means.time), slope=slope)


def mixed_model_line(table: pd.DataFrame) -> pd.DataFrame:
    """Read them from a mixed model of the marker alone, whose REML fit here has a closed form.

    Everyone has the same visits, so each subject's own line is shrunk towards the arm's.
    """
    wide = table.pivot(index=["id", "trt"], columns="time", values="y")
    z = np.vander(wide.columns, 2, increasing=True)
    lines, squares, *_ = np.linalg.lstsq(z, wide.T)
    noise = squares.mean() / (len(z) - 2) * np.linalg.inv(z.T @ z)
    own = pd.DataFrame(lines.T, wide.index)
    apart = own - own.groupby("trt").transform("mean")
    spread = (apart.T @ apart).to_numpy() / (len(own) - 2)
    start, slope = (
        table.id.map(each.droplevel("trt"))
        for _, each in (own - apart @ np.linalg.solve(spread, noise)).items()
    )
    return table.assign(value=start + slope * table.middle, slope=slope)


def latent_line(table: pd.DataFrame, fixed: dict, effects: pd.DataFrame) -> pd.DataFrame:
    """Read them from the marker's `fixed` effects and random `effects` indexed by id."""
    start = fixed["Intercept"] + fixed["trt"] * table.trt + table.id.map(effects["Intercept"])
    slope = fixed["time"] + fixed["time:trt"] * table.trt + table.id.map(effects["time"])
    return table.assign(value=start + slope * table.middle, slope=slope)


def poisson(table: pd.DataFrame) -> pd.DataFrame:
    """Regress counts on value, slope, arm, age and period; 95 % intervals cluster by subject."""
    period = pd.get_dummies(table.time, dtype=float)
    x = np.column_stack([table[["value", "slope", "trt", "age"]], period])
    count, beta = table.event.to_numpy(), np.zeros(x.shape[1])
    for _ in range(25):
        mean = np.exp(x @ beta)
        covariance = np.linalg.inv(x.T @ (x * mean[:, None]))
        beta += covariance @ x.T @ (count - mean)
    scores = pd.DataFrame(x * (count - mean)[:, None]).groupby(table.id.to_numpy()).sum()
    margin = 1.96 * np.linalg.norm(scores.to_numpy() @ covariance, axis=0)
    result = pd.DataFrame({"mean": beta, "lower": beta - margin, "upper": beta + margin})
    return result.head(2).set_axis(LINKS)
