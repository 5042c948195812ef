"""The seconds by the clock of each public call, beside the warm fit that it follows."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import jointrec_bayes as jr
from benchmarks.cases import VARIED, case, varied
from benchmarks.measuring import isolated, peak_gigabytes, seconds_of


def public_calls(
    model: jr.JointModel, fit: jr.Fit, visits: pd.DataFrame, events: pd.DataFrame, folder: Path
) -> dict[str, Callable[[], Any]]:
    """Name each call on a fit of a simulated cohort."""
    one = {"visits": visits[visits.id == 0], "events": events[events.id == 0]}
    link, scores = next(k for k in fit.parameters()["recurrent"] if k.startswith("value")), []
    return {
        "summary": fit.summary,
        "rate_ratios": fit.rate_ratios,
        "trajectory": lambda: fit.trajectory([1, 2]),
        "intensity": lambda: fit.intensity([1, 2]),
        "forecast, everyone": lambda: fit.forecast(horizon=0.5, landmark=1),
        "forecast, one new patient": lambda: fit.forecast(horizon=0.5, landmark=1, **one),
        "population": lambda: fit.population([1, 2, 4], by="trt"),
        "effect": lambda: fit.effect({"trt": (0, 1)}, [1, 2, 4]),
        "score": lambda: scores.append(jr.score(fit, visits, events, landmark=1, horizon=0.5)),
        "mean_count": lambda: jr.mean_count(model, events, by="trt"),
        "check": fit.check,
        "residuals": fit.residuals,
        "compare, two fits": lambda: jr.compare({"first": fit, "second": fit}),
        "log_likelihood": fit.log_likelihood,
        "simulate, a replicate": lambda: fit.simulate(seed=1),
        "save": lambda: fit.save(folder / "fit.nc"),
        "load": lambda: jr.load(folder / "fit.nc"),
        "plot.baseline": lambda: jr.plot.baseline(fit),
        "plot.rate_ratios": lambda: jr.plot.rate_ratios(fit),
        "plot.calibration": lambda: jr.plot.calibration(scores[0]),
        "plot.patient": lambda: jr.plot.patient(fit, 0, landmark=1, horizon=1),
        "plot.association": lambda: jr.plot.association(fit, link),
        "plot.mean_count": lambda: jr.plot.mean_count(fit, by="trt"),
        "plot.residuals": lambda: jr.plot.residuals(fit),
    }


def time_calls(subjects: int, name: str | None = None) -> dict[str, float]:
    """Time a warm fit, and then each call once."""
    model, visits, events = case(subjects) if name is None else varied(name, subjects)
    model.pymc(visits, events)  # Imports the libraries, and makes the sampler's kernels.
    jr.plot.rate_ratios  # noqa: B018 (imports Matplotlib)
    fits = []
    seconds = {
        "fit, warm": seconds_of(
            lambda: fits.append(model.fit(visits, events, seed=1, progress=False))
        )
    }
    with tempfile.TemporaryDirectory() as folder:
        calls = public_calls(model, fits[0], visits, events, Path(folder))
        return seconds | {label: seconds_of(call) for label, call in calls.items()}


def by_size(sizes: tuple[int, ...] = (500, 5000)) -> pd.DataFrame:
    """Time every call on a cohort and on one ten times its size."""
    table = pd.DataFrame({f"{n:,} subjects": isolated(time_calls, n) for n in sizes})
    return table.assign(growth=table.iloc[:, 1] / table.iloc[:, 0]).rename_axis("seconds")


def by_model(sizes: tuple[int, ...] = (100, 1000)) -> pd.DataFrame:
    """Time every call at two sizes, on each of the models that are harder to compute."""
    columns = {f"{name}, {n:,}": isolated(time_calls, n, name) for name in VARIED for n in sizes}
    return pd.DataFrame(columns).rename_axis("seconds")


def large_call(name: str) -> dict[str, float]:
    """Time one call on a registry's worth of new subjects, from a fit of 500."""
    model, visits, events = case(500)
    fit = model.fit(visits, events, seed=1, progress=False)
    if name.startswith("simulate"):
        seconds = seconds_of(lambda: jr.example_data(50_000))
    else:
        visits, events = jr.example_data(40_000)
        seconds = seconds_of(
            lambda: fit.forecast(horizon=0.5, landmark=1, visits=visits, events=events)
        )
    return {
        "seconds": seconds,
        "peak GB": peak_gigabytes(),
    }


def large_calls() -> pd.DataFrame:
    """Time simulating and forecasting a registry."""
    names = ("simulate 50,000", "forecast 40,000")
    return pd.DataFrame({name: isolated(large_call, name) for name in names}).T.rename_axis("call")
