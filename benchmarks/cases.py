"""The models and data that the benchmarks time."""

import os
from pathlib import Path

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


def data_folder() -> Path | None:
    """Find the public data sets, if JOINTREC_DATA names them."""
    return Path(os.environ["JOINTREC_DATA"]) / "data" if "JOINTREC_DATA" in os.environ else None


def case(name: str | int) -> Case:
    """Give a real data set by name, or a simulated cohort by its number of subjects."""
    if isinstance(name, int):
        return value_and_slope.model, *cohort(name, seed=name)
    model, read = REAL[name]
    return model, *read(data_folder())
