"""Building `events` from dated exports, as the number of episodes grows."""

import time
import warnings

import numpy as np
import pandas as pd

import jointrec_bayes as jr


def registry(episodes: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Make subjects with five stays each on average, in no order, some of which overlap."""
    rng, count = np.random.default_rng(0), episodes // 5
    entry = np.datetime64("2015-01-01") + rng.integers(0, 1500, count)
    end = entry + rng.integers(300, 2000, count)
    subjects = pd.DataFrame({"id": np.arange(count), "entry": entry, "end": end})
    subjects["died"] = subjects["end"].where(rng.random(count) < 0.3)
    who = rng.integers(0, count, episodes)
    admitted = entry[who] + rng.integers(-30, 1500, episodes)
    discharged = admitted + rng.integers(0, 20, episodes)
    return subjects, pd.DataFrame({"id": who, "admitted": admitted, "discharged": discharged})


def exports() -> pd.DataFrame:
    """Time `counting_process` on 100,000 and a million episodes; the best of three runs."""
    options = {"origin": "entry", "end": "end", "terminal": "died", "unit": "days", "washout": 6}
    rows = []
    for size in (100_000, 1_000_000):
        tables, seconds = registry(size), []
        for _ in range(3):
            began = time.perf_counter()
            with warnings.catch_warnings(action="ignore", category=jr.DataWarning):
                events = jr.counting_process(
                    *tables, start="admitted", stop="discharged", **options
                )
            seconds.append(time.perf_counter() - began)
        rows.append({"episodes": size, "rows": len(events), "seconds": min(seconds)})
    return pd.DataFrame(rows)
