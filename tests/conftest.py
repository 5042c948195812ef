import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_table():
    """Read `data/NAME.csv` or `reference/NAME.csv` from the folder that JOINTREC_DATA names."""
    folder = Path(os.environ.get("JOINTREC_DATA", ""))
    if "JOINTREC_DATA" not in os.environ or not (folder / "data").is_dir():
        pytest.skip("JOINTREC_DATA does not name a folder with data/ and reference/")
    return lambda name: pd.read_csv(folder / f"{name}.csv")
