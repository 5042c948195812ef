"""The models and data that the benchmarks time."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import jointrec_bayes as jr
from benchmarks.cohort import cohort
from models import colorectal, pbc, value_and_slope

type Case = tuple[jr.JointModel, pd.DataFrame, pd.DataFrame]

REAL = {
    "colorectal": (colorectal.value_and_slope, colorectal.read),
    "colorectal_death": (colorectal.with_death, colorectal.read),
    "pbc": (pbc.value_and_slope, pbc.read),
    "pbc_three_markers": (pbc.three_markers, pbc.read),
}
_LINE, _RATE = "~ time * trt + (1 + time | id)", "Surv(start, stop, event) ~ trt + age"
VARIED = {
    "spline trajectory": jr.JointModel(
        "y ~ ns(time, 3) * trt + (1 + time | id)", f"{_RATE} + value(y) + slope(y)"
    ),
    "gap clock": jr.JointModel(f"y {_LINE}", jr.Recurrent(f"{_RATE} + value(y)", clock="gap")),
    "time-varying covariate": jr.JointModel(f"y {_LINE}", f"{_RATE} + lab + value(y)"),
    "Poisson marker and death": jr.JointModel(
        jr.Marker(f"count {_LINE}", family="poisson"),
        f"{_RATE} + value(count)",
        "Surv(start, stop, dead) ~ trt + value(count)",
    ),
}


def data_folder() -> Path | None:
    """Find the public data sets, if JOINTREC_DATA names them."""
    return Path(os.environ["JOINTREC_DATA"]) / "data" if "JOINTREC_DATA" in os.environ else None


def case(name: str | int) -> Case:
    """Give a real data set by name, or a simulated cohort by its number of subjects."""
    if isinstance(name, int):
        return value_and_slope.model, *cohort(name, seed=name)
    model, read = REAL[name]
    return model, *read(data_folder())


def varied(name: str, subjects: int) -> Case:
    """Give the simulated cohort with a model, one of `VARIED`, that is harder to compute."""
    visits, events = cohort(subjects, seed=subjects)
    rng = np.random.default_rng(0)
    visits = visits.assign(
        lab=rng.normal(size=len(visits)), count=rng.poisson(np.exp(visits.y - 1))
    )
    is_last = ~events.id.duplicated(keep="last")
    events = events.assign(dead=is_last & (events.stop < 5) & (rng.random(len(events)) < 0.5))
    return VARIED[name], visits, events
