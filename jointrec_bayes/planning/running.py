"""Run every analysis on every replicate of every scenario."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from jointrec_bayes.errors import (
    ConvergenceWarning,
    DataError,
    FormulaError,
    counted,
    listing_keywords,
    read_seed,
    require_choice,
    require_count,
    warn,
)
from jointrec_bayes.fit import Fit
from jointrec_bayes.model import JointModel
from jointrec_bayes.planning.analysing import Analysis, Job, Outcome
from jointrec_bayes.planning.characteristics import Key, Study
from jointrec_bayes.planning.keeping import file_of, keep, recall
from jointrec_bayes.planning.scenarios import Scenario
from jointrec_bayes.planning.truths import require_same_scales
from jointrec_bayes.posterior.estimates import tails
from jointrec_bayes.posterior.stated import Parameters
from jointrec_bayes.simulation.planned import Plan

MAX_RUNS = 10**6


@listing_keywords
def study(
    model: JointModel,
    parameters: Parameters | Fit | Callable[[np.random.Generator], Parameters],
    subjects: Any = None,
    *,
    visit_times: Any = None,
    follow_up: Any = None,
    entry: Any = 0.0,
    scenarios: Mapping[str, Mapping[str, Any]] | None = None,
    analyses: Mapping[str, Analysis] | None = None,
    replicates: int = 200,
    seed: int | None = 0,
    folder: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    draws: int | None = None,
    tune: int | None = None,
    prob: float = 0.95,
    progress: bool = True,
) -> Study:
    """Simulate many cohorts, analyse each, and keep the estimates beside the true values.

    It runs on joblib, and so on a Dask cluster within ``joblib.parallel_config(backend="dask")``.

    Parameters
    ----------
    model : JointModel
        The model that simulates.
    parameters, subjects, visit_times, follow_up, entry
        As in `JointModel.simulate`. Any may be a function of a ``numpy.random.Generator``, which
        is called for each replicate.
    scenarios : dict, optional
        For each name, what differs from those five arguments, such as ``{"null": {"parameters":
        {"recurrent": {"slope(y)": 0}}}, "yearly": {"visit_times": [0, 1, 2]}}``. Only the
        scenarios listed are run; an empty dict is the arguments as they stand.
    analyses : dict, optional
        For each name, a `JointModel`, or a function of ``(visits, events)`` that gives a `Fit`, or
        a table indexed by ``(part, term)`` with ``mean``, ``lower`` and ``upper``. By default,
        `model`. All see the same cohorts.
    replicates : int
        Cohorts in each scenario.
    seed : int
        One seed gives the same answer on any number of workers.
    folder : path, optional
        Keeps each model's fit as it finishes. A later call runs only the fits that it lacks.
    workers : int, optional
        Fits that run at once, each on one core. By default, as many as there are cores.
    draws, tune : int, optional
        As in `JointModel.fit`.
    prob : float
        The probability of the intervals behind coverage and power.
    progress : bool

    Warns
    -----
    ConvergenceWarning
        If any run failed, or did not converge.
    """
    if not isinstance(model, JointModel):
        raise FormulaError(f"model must be a JointModel, not {type(model).__name__}.")
    seed, _ = read_seed(seed), tails(prob)
    require_choice("progress", progress, [True, False])
    options = {k: v for k, v in {"draws": draws, "tune": tune}.items() if v is not None}
    for option, count in (options | {"replicates": replicates}).items():
        require_count(option, count, most=MAX_RUNS)
    require_count("workers", 1 if workers is None else workers, most=1024)
    values, pilot = model._stated(parameters)  # type: ignore[arg-type]
    stated = Scenario(model._spec, pilot, values, {}, Plan(subjects, visit_times, follow_up, entry))
    designs = {
        k: stated.varied(k, v) for k, v in _named("scenarios", scenarios, "stated", {}).items()
    }
    methods = _read_analyses(model, _named("analyses", analyses, "model", model))
    if (total := len(designs) * len(methods) * replicates) > MAX_RUNS:
        raise FormulaError(
            f"The study would have {total:,} runs; at most {MAX_RUNS:,} are allowed."
        )
    for name, design in designs.items():
        _try_out(name, design, seed)
    store = None if folder is None else Path(folder).expanduser()
    if store:
        store.mkdir(parents=True, exist_ok=True)

    outcomes: dict[Key, Outcome] = {}
    quiet: dict[str, Any] = {} if progress else {"disable": True}
    bar = tqdm(total=total, desc="study", unit=" runs", delay=3, leave=False, **quiet)

    def finish(key: Key, outcome: Outcome) -> None:
        outcomes[key] = outcome
        bar.update()

    def unfinished() -> Iterator[Any]:
        for replicate, (scenario, design) in product(range(replicates), designs.items()):
            try:
                trial = design.trial(seed, replicate)
            except Exception as error:
                for analysis in methods:
                    finish((scenario, analysis, replicate), Outcome.failed(error))
                continue
            for analysis, method in methods.items():
                key = (scenario, analysis, replicate)
                job = Job(design.spec, trial, method, options, prob)
                if kept := recall(path := file_of(job, store)):
                    finish(key, kept)
                else:
                    yield delayed(_run)(key, path, job)

    parallel = Parallel(workers or -1, return_as="generator_unordered", batch_size=1)
    with bar, parallel, warnings.catch_warnings():
        # joblib replaces a worker whose memory grew, as importing PyMC does. Nothing is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        for key, path, outcome in parallel(unfinished()):
            keep(outcome, path)
            finish(key, outcome)
    ordered = {key: outcomes[key] for key in product(designs, methods, range(replicates))}
    _warn_of_trouble(list(ordered.values()))
    return Study.of(ordered, seed)


def _run(key: Key, path: Path | None, job: Job) -> tuple[Key, Path | None, Outcome]:
    return key, path, job.run()


def _named(option: str, given: object, name: str, default: object) -> dict[str, Any]:
    if given is None:
        return {name: default}
    if not (isinstance(given, Mapping) and given and all(isinstance(k, str | Real) for k in given)):
        raise FormulaError(f"{option} must be a dict with at least one entry, by name or number.")
    return dict(given)


def _read_analyses(model: JointModel, analyses: dict[str, Any]) -> dict[str, Analysis]:
    for name, analysis in analyses.items():
        if isinstance(analysis, JointModel):
            require_same_scales(model._spec, analysis._spec)
        elif not callable(analysis):
            raise FormulaError(f"Analysis {name!r} must be a JointModel or a function.")
    return analyses


def _try_out(name: str, design: Scenario, seed: int) -> None:
    """Refuse a scenario that is wrongly stated at once, instead of counting its failures."""
    try:
        design.trial(seed, 0)
    except (DataError, FormulaError) as error:
        raise type(error)(f"Scenario {name!r}: {error}") from error


def _warn_of_trouble(outcomes: list[Outcome]) -> None:
    errors = [outcome.error for outcome in outcomes if outcome.error]
    if unconverged := sum(not outcome.converged for outcome in outcomes):
        first = f" The first error was {errors[0]}" if errors else ""
        warn(
            f"Of {counted(len(outcomes), 'run')}, {len(errors):,} failed and "
            f"{unconverged - len(errors):,} did not converge; see the study's runs.{first}",
            ConvergenceWarning,
        )
