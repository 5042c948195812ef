"""Score forecasts from landmarks against what happened."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, Literal

import numpy as np
import pandas as pd

from jointrec_bayes.data.reading import read_cohort
from jointrec_bayes.data.table import as_pandas
from jointrec_bayes.errors import DataError, FormulaError, listed, listing_keywords
from jointrec_bayes.fit import Fit
from jointrec_bayes.posterior.estimates import COLUMNS, read_times, tails
from jointrec_bayes.spec.formula import read_formula
from jointrec_bayes.validation import metrics
from jointrec_bayes.validation.censoring import Binary, Count
from jointrec_bayes.validation.intervals import Statistic
from jointrec_bayes.validation.observed import follow
from jointrec_bayes.validation.outcomes import modelled_outcomes, stated_outcomes, with_terminal
from jointrec_bayes.validation.predictions import FitPredictions, TablePredictions
from jointrec_bayes.validation.scores import Scores

_KEYS = {
    "scores": ["model"],
    "differences": ["model", "reference"],
    "calibration": ["model", "fifth", "subjects", "observed", "expected"],
}


@listing_keywords
def score(
    models: Fit | Mapping[str, Fit | pd.DataFrame],
    visits: pd.DataFrame | None,
    events: pd.DataFrame,
    *,
    landmark: Any,
    horizon: float,
    formula: str | None = None,
    terminal: str | None = None,
    id: str = "id",
    at_risk: str | Literal[False] | None = None,
    part: str | None = None,
    prob: float = 0.95,
) -> Scores:
    r"""Measure how well forecasts from a landmark L predict the window (L, L + horizon].

    Censoring is weighted for by G, the Kaplan-Meier chance of staying uncensored. For a yes-or-no
    outcome :math:`o_i` and its forecast :math:`p_i`, over those followed at L:

    .. math:: \text{Brier} = \frac{\sum w_i (o_i - p_i)^2}{\sum w_i}, \qquad
              \text{observed over expected} = \frac{\sum w_i o_i}{\sum w_i p_i}

    :math:`w_i` is 0 if the outcome is censored, and otherwise 1 / G just before it is known. The
    AUC weights pairs by :math:`w_i w_j`. For a count, the j-th event in the window is weighted at
    its own time :math:`t_{ij}`, so the censored keep theirs. With :math:`\mu` the observed mean
    curve, and :math:`\tau` the window's end:

    .. math:: \text{observed} = \sum_{ij} \frac{1}{G(t_{ij}-)}, \qquad
              \text{expected} = \sum_i p_i \int \frac{1\{C_i \ge t\}}{G(t-)}
              \frac{d\mu(t)}{\mu(\tau)}

    .. math:: \text{squared error} = \frac{1}{n} \sum_i
              \Big( p_i^2 + \sum_j \frac{2j - 1 - 2 p_i}{G(t_{ij}-)} \Big)

    Death is an outcome, never censoring: it ends the count, and the dead keep their last weight.
    Intervals come from influence functions that allow for the estimated G and :math:`\mu`; they
    describe the sampling of these subjects, with the forecasts fixed.

    Parameters
    ----------
    models : Fit, or dict of Fit or pandas.DataFrame
        Outside predictions have any of the columns ``count``, ``any_event`` and ``survival``, by
        id, or are a table from `Fit.forecast`. They need a ``landmark`` column if several
        landmarks are scored, or if a forecast table has lost the landmark in its ``attrs``.
    visits, events : pandas.DataFrame
        Held-out subjects' whole follow-up. Forecasts read only their history up to L.
    landmark : float or sequence of float
    horizon : float
    formula, terminal, id : str, optional
        The outcomes, as in `mean_count`. By default the fits name them.
    at_risk : str or False, optional
        The column of being at risk, as in `Recurrent`. A subject in a stay is still observed. Any
        other time out of risk censors their events.
    part : str, optional
        The recurrent part. By default, the first.
    prob : float
        The level of the intervals.

    Returns
    -------
    Scores
        The tables ``scores``, ``differences``, ``calibration`` and ``counts``.

    Warns
    -----
    DataWarning
        If a fit was made on these subjects' data.
    """
    tails(prob)
    named, landmarks, horizon = _named(models), *_windows(landmark, horizon)
    specs = [each._posterior.blueprint.spec for each in named.values() if isinstance(each, Fit)]
    if formula is not None:
        spec = stated_outcomes(formula, specs[0].id if specs and id == "id" else id, at_risk)
        if terminal is None and any(each.terminal for each in specs):
            raise FormulaError(
                "A fit has a terminal event, so formula= needs terminal= too. Without it, deaths "
                "would count as censoring."
            )
        if read_formula(formula).columns:
            raise FormulaError("score does not group: end the formula with ~ 1.")
    elif not specs:
        raise FormulaError(
            'With no fit to name the outcomes, give formula="Surv(start, stop, event) ~ 1", and '
            "terminal= if subjects can die."
        )
    elif id not in ("id", specs[0].id):
        raise FormulaError("The fits supply id. Leave it out, or give formula= too.")
    else:
        spec = modelled_outcomes(specs, part, at_risk)
    spec = with_terminal(spec, terminal, events)
    cohort = read_cohort(spec, None, events)
    windows = {time: follow(spec, cohort, time, horizon) for time in landmarks}
    sources: dict[str, FitPredictions | TablePredictions] = {
        name: FitPredictions(name, each._posterior, visits, events, part)
        if isinstance(each, Fit)
        else TablePredictions(name, each, cohort.ids, part, len(landmarks) > 1)
        for name, each in named.items()
    }

    rows: dict[str, list[dict[str, Any]]] = {table: [] for table in _KEYS}
    for time, window in windows.items():
        ids = cohort.ids[window.subjects]
        predicted = {name: source.at(ids, time, horizon) for name, source in sources.items()}
        if idle := [name for name, each in predicted.items() if not each.keys() & window.outcomes]:
            raise DataError(
                f"{listed(idle)} predicts none of the outcomes, {listed(window.outcomes)}. To "
                "score survival, name the terminal event with terminal=."
            )
        for label, outcome in window.outcomes.items():
            rivals = {name: each[label] for name, each in predicted.items() if label in each}
            if rivals and not outcome.censoring.is_estimable:
                raise DataError(
                    f"Of those at risk at landmark {time:g}, nobody is followed without a gap to "
                    f"time {time + horizon:.4g} for {label}, so censoring cannot be weighted for. "
                    "Choose a shorter horizon or an earlier landmark."
                )
            for table, keys, statistic in _entries(outcome, rivals):
                summary = dict(zip(COLUMNS, statistic.summary(prob), strict=True))
                rows[table].append({"landmark": time, "outcome": label} | keys | summary)
    tables = {
        table: pd.DataFrame(
            rows[table], columns=["landmark", "outcome", *keys, "quantity", *COLUMNS]
        )
        for table, keys in _KEYS.items()
    }
    counts = pd.DataFrame([{"landmark": time} | each.counts for time, each in windows.items()])
    return Scores(**tables, counts=counts, horizon=horizon, prob=prob)


def _entries(
    outcome: Binary | Count, rivals: dict[str, np.ndarray]
) -> list[tuple[str, dict[str, Any], Statistic]]:
    """List one outcome's statistics, each with its table and its keys."""
    scores = {name: metrics.accuracy(outcome, each) for name, each in rivals.items()}
    entries: list[tuple[str, dict[str, Any], Statistic]] = []
    for quantity in next(iter(scores.values()), {}):
        for name, own in scores.items():
            entries.append(("scores", {"model": name, "quantity": quantity}, own[quantity]))
        for reference, name in combinations(scores, 2):
            keys = {"model": name, "reference": reference, "quantity": quantity}
            entries.append(
                ("differences", keys, scores[name][quantity] - scores[reference][quantity])
            )
    for name, predicted in rivals.items():
        keys = {"model": name, "quantity": "observed_over_expected"}
        for facts, ratio in metrics.calibration(outcome, predicted):
            entries.append(("calibration", {**keys, **facts}, ratio))
    return entries


def _named(models: object) -> dict[str, Fit | pd.DataFrame]:
    models = as_pandas(models)
    named = {"model": models} if isinstance(models, Fit | pd.DataFrame) else models
    if isinstance(named, Mapping) and named:
        found = {str(name): as_pandas(each) for name, each in named.items()}
        if all(isinstance(each, Fit | pd.DataFrame) for each in found.values()):
            return found
    raise FormulaError(
        'score takes a fit, or a dict of fits and tables of predictions: {"joint": fit, ...}.'
    )


def _windows(landmark: object, horizon: object) -> tuple[list[float], float]:
    if isinstance(landmark, pd.Series):
        raise DataError("Scores need landmarks that everyone shares: give a number or a list.")
    lengths = read_times(horizon, "horizon")
    if len(lengths) > 1 or lengths[0] <= 0:
        raise DataError("horizon must be one positive number. Score each horizon in its own call.")
    return np.unique(read_times(landmark, "landmark")).tolist(), float(lengths[0])
