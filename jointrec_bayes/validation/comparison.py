"""Compare fits of the same data by leaving out one subject at a time."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jointrec_bayes.errors import (
    ConvergenceWarning,
    DataError,
    FormulaError,
    counted,
    listed,
    listing_keywords,
    require_count,
    warn,
)
from jointrec_bayes.fit import Fit
from jointrec_bayes.validation.difference import data_difference

_FEWEST_DRAWS = 100


@listing_keywords
def compare(fits: Mapping[str, Fit], *, draws: int = 1000) -> pd.DataFrame:
    r"""Rank fits by how well they predict a subject who was left out.

    .. math:: \text{elpd} = \sum_i \log p(y_i, \text{events}_i \mid \text{the other subjects})

    Each term is estimated by ArviZ's Pareto-smoothed importance sampling, on the likelihood with
    the subject's random effects and frailty integrated out.

    Parameters
    ----------
    fits : dict
        Two or more fits by name, of the same subjects, measurements and events. To compare other
        fits, such as one without the marker, use `score`.
    draws : int
        About how many of each fit's draws to use.

    Returns
    -------
    pandas.DataFrame
        The table of `arviz.compare`, best first. It adds the largest ``pareto_k``, the number of
        ``unreliable`` subjects whose k is too high, and each link's median rate ratio with its
        95 % interval. ``attrs["pareto_k"]`` has every subject's k, by name and id.
    """
    import arviz as az  # Seconds to import, which predictions need not wait for.

    require_count("draws", draws, least=_FEWEST_DRAWS)
    if not (
        isinstance(fits, Mapping)
        and len(fits) > 1
        and all(isinstance(f, Fit) for f in fits.values())
    ):
        raise FormulaError(
            'compare takes a dict of two or more fits: {"value": fit, "slope": ...}.'
        )
    (first, reference), *others = ((name, fit._posterior) for name, fit in fits.items())
    for name, posterior in others:
        if difference := data_difference(reference, posterior):
            raise DataError(
                f"{first!r} and {name!r} are fits of different data: {difference}. Their "
                "likelihoods cannot be compared; jr.score compares forecasts on held-out subjects."
            )
    results, ids = {}, reference.cohort.ids
    for name, fit in fits.items():
        if fit._posterior.prior_only or len(fit._posterior.flat) < _FEWEST_DRAWS:
            raise FormulaError(f"{name!r} has too few posterior draws to leave subjects out.")
        if not fit.converged:
            warn(
                f"{name!r} has not converged, so its place is not to be trusted.",
                ConvergenceWarning,
            )
        thin = max(1, len(fit._posterior.flat) // draws)
        values = fit.log_likelihood(thin=thin).drop_vars("error").sel(id=ids.to_numpy())
        kept = fit.idata["posterior"].to_dataset().isel(draw=slice(None, None, thin))
        tree = xr.DataTree.from_dict({"posterior": kept, "log_likelihood": values.to_dataset()})
        # ArviZ's warning of a high k is given below, with ids.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results[name] = az.loo(tree, pointwise=True)
        if (high := results[name].pareto_k.to_numpy() > results[name].good_k).any():
            warn(
                f"{name!r} leans so much on {counted(int(high.sum()), 'subject')} (id "
                f"{listed(ids[high])}) that leaving them out is poorly estimated. Look at their "
                "data, raise draws=, or use jr.score on held-out subjects.",
                ConvergenceWarning,
            )
    added = {
        name: {
            "pareto_k": float(loo.pareto_k.max()),
            "unreliable": int((loo.pareto_k > loo.good_k).sum()),
        }
        | _link_ratios(fits[name])
        for name, loo in results.items()
    }
    table = pd.DataFrame(az.compare(results, round_to="none")).join(
        pd.DataFrame.from_dict(added, "index")
    )
    table.attrs["pareto_k"] = {
        name: dict(zip(ids, loo.pareto_k.values.tolist(), strict=True))
        for name, loo in results.items()
    }
    return table


def _link_ratios(fit: Fit) -> dict[str, Any]:
    posterior = fit._posterior
    columns: dict[str, Any] = {}
    for process in posterior.blueprint.processes:
        for column, position in zip(process.columns, process.coefficients, strict=True):
            if (
                column.link
                and not column.link.bend
                and all(
                    piece.factor == column.link or isinstance(piece.which, str)
                    for piece in column.pieces
                )
            ):
                per = f" per {column.link.per:g}" * (column.link.per != 1)
                name = f"{process.part.name}: {column.label}{per}"
                ratios = np.exp(np.quantile(posterior.flat[:, position], [0.5, 0.025, 0.975]))
                columns |= dict(zip((name, f"{name} lower", f"{name} upper"), ratios, strict=True))
    return columns
