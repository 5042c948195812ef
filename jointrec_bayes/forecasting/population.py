"""The population's course, and the effect on it of setting covariates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.groups import group_members
from jointrec_bayes.errors import FormulaError, require_choice
from jointrec_bayes.forecasting.standardising import Curves, standardised
from jointrec_bayes.forecasting.starters import marker_owners
from jointrec_bayes.posterior.estimates import Estimates, as_dataset, summarise, tails, tidy
from jointrec_bayes.posterior.response import has_ratio
from jointrec_bayes.posterior.state import Posterior


def population(
    posterior: Posterior,
    times: np.ndarray,
    groups: pd.DataFrame,
    values: Mapping[str, Any],
    prob: float,
    draws: bool,
    counts_only: bool = False,
) -> Estimates:
    """Summarise each group's course, with some covariates set to `values`."""
    tails(prob)
    posterior.warn_past_data(times)
    curves = {
        key: standardised(posterior, members, [values], times, counts_only)[0]
        for key, members in group_members(groups)
    }
    return _report(curves, list(groups), times, prob, draws)


def effect(
    posterior: Posterior,
    changes: Mapping[str, Any],
    times: np.ndarray,
    groups: pd.DataFrame,
    scale: str,
    prob: float,
    draws: bool,
) -> Estimates:
    """Compare the course with everyone's covariates at their second values to that at the first."""
    require_choice("scale", scale, ["ratio", "difference"])
    tails(prob)
    pairs = changes.values() if isinstance(changes, Mapping) else []
    if not (pairs and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs)):
        raise FormulaError('An effect is a dict of (from, to) pairs, such as {"arm": ("A", "B")}.')
    posterior.warn_past_data(times)
    compare, curves = np.divide if scale == "ratio" else np.subtract, {}
    settings = [{name: pair[k] for name, pair in changes.items()} for k in (0, 1)]
    left_out = [
        (owner, "value")
        for marker, owner in marker_owners(posterior.blueprint).items()
        if scale == "ratio" and not has_ratio(marker)
    ]
    for key, members in group_members(groups):
        before, after = standardised(posterior, members, settings, times)
        with np.errstate(all="ignore"):
            curves[key] = {k: compare(after[k], before[k]) for k in before if k not in left_out}
    return _report(curves, list(groups), times, prob, draws)


def _report(
    curves: dict[tuple[Any, ...], Curves],
    by: list[str],
    times: np.ndarray,
    prob: float,
    draws: bool,
) -> Estimates:
    keys = {name: np.repeat([key[k] for key in curves], len(times)) for k, name in enumerate(by)}
    keys["time"] = np.tile(times, len(curves))
    joined = {
        label: np.hstack([each[label] for each in curves.values()])
        for label in next(iter(curves.values()))
    }
    if draws:
        dimension = "point" if by else "time"
        return as_dataset(joined, ("draw", dimension), {k: (dimension, v) for k, v in keys.items()})
    return tidy(keys, {label: summarise(values, prob) for label, values in joined.items()})
