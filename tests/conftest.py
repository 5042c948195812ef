import os
from pathlib import Path

import cohorts
import pandas as pd
import pytest
from hypothesis import settings

import jointrec_bayes as jr
from models import colorectal

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets, under the folder that JOINTREC_DATA names."""
    folder = Path(os.environ.get("JOINTREC_DATA", "")) / "data"
    if "JOINTREC_DATA" not in os.environ or not folder.is_dir():
        pytest.skip("JOINTREC_DATA does not name a folder with data/ and reference/")
    return folder


@pytest.fixture(scope="session")
def real_table(data_folder):
    """Read `data/NAME.csv` or `reference/NAME.csv`."""
    return lambda name: pd.read_csv(data_folder.parent / f"{name}.csv")


@pytest.fixture(scope="session")
def plain_tables():
    return cohorts.simulate(cohorts.Truth(), 150, seed=0)


@pytest.fixture(scope="session")
def plain_fit(plain_tables):
    model = jr.JointModel(cohorts.MARKER, cohorts.RECURRENT)
    return model.fit(*plain_tables, seed=1, progress=False)


@pytest.fixture(scope="session")
def colorectal_with_death(data_folder):
    with pytest.warns(jr.DataWarning, match="after a terminal event"):
        return colorectal.with_death.fit(*colorectal.read(data_folder), seed=1, progress=False)
