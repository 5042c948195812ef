"""Short runs on registry-sized cohorts: the cost of a gradient step on each backend, and memory."""

import time
import warnings
from importlib.util import find_spec

import pandas as pd

import jointrec_bayes as jr
from benchmarks.measuring import isolated, peak_gigabytes
from jointrec_bayes.sampling import procedure
from models.value_and_slope import model


def short_run(subjects: int, backend: str, length: int) -> dict[str, float]:
    """Run four chains for `length` warm-up and kept draws each, and time NUTS by the clock."""
    tables, run_nuts, seconds = jr.example_data(subjects), procedure.run_nuts, []

    def timed(*arguments):
        began = time.perf_counter()
        result = run_nuts(*arguments)
        seconds.append(time.perf_counter() - began)
        return result

    procedure.run_nuts = timed
    with warnings.catch_warnings(action="ignore", category=jr.ConvergenceWarning):
        fit = model.fit(*tables, seed=1, draws=length, tune=length, backend=backend, progress=False)
    return {
        "NUTS, seconds": seconds[0],
        "steps a draw": float(fit.idata.sample_stats["n_steps"].mean()),
        "time nodes": fit.diagnostics.nodes["time"],
        "peak GB": peak_gigabytes(),
    }


def backends(sizes: tuple[int, ...] = (50_000, 200_000), length: int = 40) -> pd.DataFrame:
    """Compare the backends on the same short run."""
    names = ["numba", "jax"] if find_spec("jax") else ["numba"]
    rows = {(n, name): isolated(short_run, n, name, length) for n in sizes for name in names}
    return pd.DataFrame(rows).T.rename_axis(["subjects", "backend"])
