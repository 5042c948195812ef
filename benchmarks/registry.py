"""Registry-sized cohorts: time to convergence, memory, and the two backends."""

import time
import warnings
from importlib.util import find_spec

import pandas as pd

import jointrec_bayes as jr
from benchmarks.cases import case
from benchmarks.measuring import isolated, peak_gigabytes


def measure(subjects: int, options: dict) -> dict[str, float]:
    """Time one whole `fit` call, after a small one has imported the libraries."""
    model, visits, events = case(subjects)
    model.pymc(*case(50)[1:])
    began = time.perf_counter(), time.process_time()
    with warnings.catch_warnings(action="ignore", category=jr.ConvergenceWarning):
        fit = model.fit(visits, events, seed=1, progress=False, **options)
    return {
        "seconds": time.perf_counter() - began[0],
        "CPU s": time.process_time() - began[1],
        "steps a draw": float(fit.idata.sample_stats["n_steps"].mean()),
        "time nodes": fit.diagnostics.nodes["time"],
        "lowest ESS": fit.diagnostics.ess,
        "converged": fit.converged,
        "peak GB": peak_gigabytes(),
    }


def growth(sizes: tuple[int, ...] = (500, 5000, 50_000)) -> pd.DataFrame:
    """Fit with defaults."""
    return pd.DataFrame({n: isolated(measure, n, {}) for n in sizes}).T.rename_axis("subjects")


def backends(sizes: tuple[int, ...] = (50_000, 200_000)) -> pd.DataFrame:
    """Run each backend for 50 warm-up and 20 kept draws."""
    names = ["numba", "jax"] if find_spec("jax") else ["numba"]
    rows = {
        (n, name): isolated(measure, n, {"tune": 50, "draws": 20, "backend": name})
        for n in sizes
        for name in names
    }
    return pd.DataFrame(rows).T.rename_axis(["subjects", "backend"])
