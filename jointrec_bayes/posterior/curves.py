"""Trajectories, intensities and baselines at requested times."""

from dataclasses import replace
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.design.predictor import Grid, baseline_terms, collect
from jointrec_bayes.design.segments import moments
from jointrec_bayes.errors import DataError, FormulaError, require_choice
from jointrec_bayes.likelihood.intensity import Linear, extend
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.posterior.averaging import Evaluator, Request, Weighted, report
from jointrec_bayes.posterior.estimates import (
    Estimates,
    Label,
    as_dataset,
    refuse_too_large,
    summarise,
    tidy,
)
from jointrec_bayes.posterior.latent import Latent
from jointrec_bayes.posterior.response import response_of
from jointrec_bayes.posterior.state import Posterior, computable
from jointrec_bayes.posterior.subjects import Subjects
from jointrec_bayes.posterior.weighted import weighted_mean
from jointrec_bayes.spec.factors import Link
from jointrec_bayes.spec.parts import Process


def trajectory(
    posterior: Posterior,
    who: Subjects,
    times: np.ndarray,
    part: str | None,
    prob: float,
    draws: bool,
) -> Estimates:
    """Summarise each subject's latent value and slope, and any response."""
    markers = posterior.blueprint.spec.markers
    names = [marker.name for marker in markers]
    if not names:
        raise FormulaError("The model has no marker, so it has no trajectory.")
    require_choice("part", part, [*names, None])
    markers = tuple(marker for marker in markers if part in (marker.name, None))
    posterior.warn_past_data(times)
    owners = {marker.name if len(markers) > 1 else None: marker for marker in markers}
    links = {
        (owner, kind): Link(kind, kind, marker.name)
        for owner, marker in owners.items()
        for kind in ("value", "slope")
    }

    def with_responses(batch: Weighted) -> Weighted:
        values: dict[Label, np.ndarray] = {}
        for owner, marker in owners.items():
            values |= {label: each for label, each in batch.values.items() if label[0] == owner}
            if response := response_of(marker):
                values[owner, "response"] = response(values[owner, "value"])
        return replace(batch, values=values)

    request = replace(features(posterior, who, links, times), derive=with_responses)
    return report(request, times, prob, draws)


def features(
    posterior: Posterior, who: Subjects, links: dict[Label, Link], times: np.ndarray
) -> Request:
    """Ask for some features of each subject's trajectories."""

    def prepare(_: np.ndarray, cohort: Cohort) -> Evaluator:
        grid = every_subject_at(posterior.blueprint, cohort, None, times)
        predictors = {label: grid.predictor(grid.feature(link)) for label, link in links.items()}
        return lambda latent: {
            label: on_times(Linear.of(predictor, latent.theta, grid.times), latent, len(times))
            for label, predictor in predictors.items()
        }

    return Request(posterior, who, prepare, len(times), "trajectory")


def intensity(
    posterior: Posterior,
    who: Subjects,
    times: np.ndarray,
    part: str | None,
    prob: float,
    draws: bool,
) -> Estimates:
    """Summarise each subject's rate if at risk, beside the exponential of its mean log."""
    blueprint, processes = posterior.blueprint, posterior.processes(part)
    _refuse_negative(times)
    posterior.warn_past_data(times)

    def prepare(_: np.ndarray, cohort: Cohort) -> Evaluator:
        grids = [every_subject_at(blueprint, cohort, process.part, times) for process in processes]
        predictors = [
            g.predictor(g.log_intensity(p)) for g, p in zip(grids, processes, strict=True)
        ]

        def evaluate(latent: Latent) -> dict[Label, np.ndarray]:
            logs = {}
            for process, predictor in zip(processes, predictors, strict=True):
                linear = Linear.of(predictor, latent.theta, grids[0].times)
                frailty = latent.frailty_of(blueprint.processes.index(process))[..., None]
                owner = process.part.name if len(processes) > 1 else None
                logs[owner, "log"] = on_times(linear, latent, len(times)) + frailty
            return logs

        return evaluate

    def exponentiated(batch: Weighted) -> Weighted:
        values = {}
        for (owner, _), logs in batch.values.items():
            plug_in = np.exp(weighted_mean(logs, batch.weights))
            values[owner, "averaged"] = np.exp(np.minimum(logs, 700))
            values[owner, "plug_in"] = np.broadcast_to(plug_in[..., None], logs.shape)
        return replace(batch, values=values)

    request = Request(posterior, who, prepare, len(times), "intensity", derive=exponentiated)
    return report(request, times, prob, draws)


def random_effects(posterior: Posterior, who: Subjects, prob: float, draws: bool) -> Estimates:
    """Summarise each subject's b and u."""
    names = posterior.blueprint.latent_names
    if not names:
        raise FormulaError("The model has no random effects and no frailty.")

    # A random slope is usually named "time", as is an axis of the draws until it is dropped.
    keys = [f"effect {k}" for k in range(len(names))] if draws else names

    def evaluate(latent: Latent) -> dict[Label, np.ndarray]:
        values = (*latent.effects, *latent.frailties)
        return {(None, key): each[..., None] for key, each in zip(keys, values, strict=True)}

    request = Request(posterior, who, lambda *_: evaluate, 1, "random effects")
    result = report(request, np.zeros(1), prob, draws)
    if draws:
        return result.isel(time=0, drop=True).rename(dict(zip(keys, names, strict=True)))
    return result.drop(columns="time")


def baseline(
    posterior: Posterior, times: np.ndarray, part: str | None, prob: float, draws: bool
) -> Estimates:
    """Summarise the rate where every term and the frailty are 0, at readings of its clock."""
    blueprint, processes = posterior.blueprint, posterior.processes(part)
    _refuse_negative(times)
    refuse_too_large(len(times), len(posterior.flat))
    gaps = [process.baseline.knots[-1] for process in processes if process.part.on_gap_clock]
    posterior.warn_past_data(times, min(gaps, default=None))
    theta = extend(NUMPY, blueprint.layout, computable(blueprint, posterior.flat))
    rates, owners, levels = [], [], []
    for process in processes:
        for stratum in process.strata:
            predictor = collect(
                baseline_terms(blueprint.layout, process, stratum, times[None], 1.0), None
            )
            rates.append(np.exp(Linear.of(predictor, theta, times[None]).at([])[:, 0] + 0 * times))
            owners += [process.part.name] * len(times)
            levels += [stratum.level] * len(times)
    keys: dict[str, Any] = {"time": np.tile(times, len(rates))}
    keys |= {"stratum": levels} if any(levels) else {}
    keys |= {"part": owners} if len(processes) > 1 else {}
    drawn: dict[Label, np.ndarray] = {(None, "baseline"): np.concatenate(rates, axis=1)}
    if draws:
        return as_dataset(
            drawn, ("draw", "time"), {key: ("time", values) for key, values in keys.items()}
        )
    return tidy(keys, {label: summarise(values, prob) for label, values in drawn.items()})


def every_subject_at(
    blueprint: Blueprint, cohort: Cohort, process: Process | None, times: np.ndarray
) -> Grid:
    """Put one node on each subject at each time."""
    subject = np.repeat(np.arange(len(cohort)), len(times))
    return Grid.at(
        blueprint, cohort, moments(cohort, process, subject, np.tile(times, len(cohort)))
    )


def on_times(linear: Linear, latent: Latent, times: int) -> np.ndarray:
    """Evaluate a predictor laid out by `every_subject_at`, as (points, draws, subjects, times)."""
    *leading, size = latent.weights.shape
    values = np.broadcast_to(linear.at(latent.effects), (*leading, 1, size * times))
    return values.reshape(*leading, size, times)


def _refuse_negative(times: np.ndarray) -> None:
    """Refuse times before the origin, where no event process runs."""
    if times.min() < 0:
        raise DataError(
            f"Time {times.min():.4g} is before the origin. Event rates start at time 0."
        )
