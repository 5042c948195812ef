"""Cohorts with one known fault each, simulated in small steps by code that is not the package's."""

import numpy as np
import pandas as pd

STEP, END = 0.005, 5.0

# Each fault, under the name of the check that should catch it.
FAULTS = {
    "marker over time": "the trajectory bends by 0.05 (t - 2.5)²",
    "marker errors": "Student t errors, 4 degrees of freedom",
    "random effects": "intercepts in two clusters",
    "visit timing": "the visit rate rises 1.35-fold for each marker unit",
    "counts over time": "the rate doubles from time 1 to 2",
    "counts by group": "an omitted group has 1.8 times the rate",
    "counts by earlier events": "the rate triples after the first event",
    "nonlinear association": "the log rate gains 0.5 (1 - abs(m - 1.5))",
    "time-varying association": "the value link falls by 0.2 a year",
    "events at visits": "half the events prompt a visit",
    "survival": "the hazard triples from time 1 to 2",
    "link correlation": "intercepts barely vary, and all events fall near time 4",
    "learning from data": "about 5 events in all",
    "slope variation": "every subject has the same slope",
    "prior sensitivity": "a Normal(0, 0.05) prior on a link of 0.35",
}


def cohort(
    fault: str | None, size: int, seed: int, deaths: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate `(visits, events)`, with a linear marker and constant baselines but for `fault`."""
    rng = np.random.default_rng(seed)

    def pick(name: str, faulty: object, sound: object = 0.0) -> np.ndarray:
        return np.asarray(faulty if fault == name else sound)

    first, second, u = rng.normal(size=(3, size, 1))
    first = pick("random effects", 0.9 * np.sign(u[::-1]) + 0.44 * first, first)
    t, ids = np.arange(0, END, STEP), np.arange(size)
    trt, site = ids % 2, ids // 2 % 2
    slope = -0.2 + pick("slope variation", 0, 0.3) * second
    m = 2 + pick("link correlation", 0.1, 1) * first + slope * t
    m = m + pick("marker over time", 0.05 * (t - 2.5) ** 2)

    def happens(log_rate: np.ndarray) -> np.ndarray:
        return rng.uniform(size=m.shape) < STEP * np.exp(log_rate)

    hump = (t > 1) & (t < 2)
    log_hazard = np.log(0.04) + 0.6 * m + 0.5 * u + pick("survival", np.log(3) * hump)
    dies = happens(log_hazard) & deaths
    death = np.where(dies.any(axis=1), t[dies.argmax(axis=1)] + STEP, np.inf)
    stop = np.minimum(death, np.minimum(END, rng.uniform(1.5, 8, size)))

    log_rate = np.log(0.25) - 0.4 * trt[:, None] + 0.35 * m - 0.7 * slope + 0.5 * u
    log_rate += pick("counts over time", np.log(2) * hump)
    log_rate += pick("counts by group", np.log(1.8) * site[:, None])
    log_rate += pick("nonlinear association", 0.5 * (1 - np.abs(m - 1.5)))
    log_rate += pick("time-varying association", -0.2 * (t - 2) * (m - 1.5))
    log_rate += pick("link correlation", 2.5 - 8 * (t - 4) ** 2)
    log_rate += pick("learning from data", np.log(2.7 / size))
    events = happens(log_rate)
    if fault == "counts by earlier events":
        is_later = np.cumsum(events, axis=1) > events
        events = np.where(is_later, happens(log_rate + np.log(3)), events)
    times = t + STEP * rng.uniform(size=m.shape)
    events &= times < stop[:, None]

    visits = happens(np.log(2) + pick("visit timing", 0.3 * (m - 1.5))) | (t == 0)
    visits |= events & (rng.uniform(size=m.shape) < pick("events at visits", 0.5))
    who, when = np.nonzero(visits & (t < stop[:, None]))
    errors = pick("marker errors", rng.standard_t(4, len(who)) / 2**0.5, rng.normal(size=len(who)))
    measured = pd.DataFrame({"id": who, "time": t[when], "y": m[who, when] + 0.5 * errors})

    recurrences = {"id": np.nonzero(events)[0], "stop": times[events], "event": 1, "dead": 0}
    ends = {"id": ids, "stop": stop, "event": 0, "dead": 1 * (stop == death)}
    rows = pd.concat(map(pd.DataFrame, (recurrences, ends)))
    rows = rows.sort_values(["id", "stop"], ignore_index=True)
    start = rows.groupby("id")["stop"].shift(fill_value=0.0)
    return measured, rows.assign(start=start, trt=trt[rows["id"]], site=site[rows["id"]])
