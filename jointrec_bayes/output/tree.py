"""Draws as the labelled tree that ArviZ reads, and back."""

import numpy as np
import xarray as xr

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.design.layout import Layout
from jointrec_bayes.errors import DataError, listed


def labelled(layout: Layout, values: np.ndarray) -> xr.Dataset:
    """Label values (chains, draws, parameters): one variable a part, indexed by term."""
    coords = {"chain": np.arange(values.shape[0]), "draw": np.arange(values.shape[1])}
    return xr.Dataset(
        {
            g.variable: (("chain", "draw", g.dimension), values[..., g.positions])
            for g in layout.groups
        },
        coords | {group.dimension: group.terms for group in layout.groups},
    )


def as_tree(
    layout: Layout, draws: np.ndarray, statistics: xr.Dataset | None, prior_only: bool
) -> xr.DataTree:
    """Build a fit's `idata`. Draws from the prior are the `prior` group too."""
    groups = {"posterior": labelled(layout, draws)}
    groups |= {"prior": groups["posterior"]} if prior_only else {}
    groups |= {} if statistics is None else {"sample_stats": statistics}
    return xr.DataTree.from_dict(groups)


def draws_of(layout: Layout, tree: xr.DataTree) -> np.ndarray:
    """Read the draws (chains, draws, parameters) of a tree's posterior, by their labels."""
    posterior = tree["posterior"].to_dataset()
    draws = np.empty((posterior.sizes["chain"], posterior.sizes["draw"], len(layout)))
    for group in layout.groups:
        found = posterior[group.dimension].values.tolist() if group.variable in posterior else []
        if sorted(found) != sorted(group.terms):
            raise DataError(
                f"The draws of {group.part!r} should have the terms {listed(group.terms, 50)}, "
                f"but have {listed(found, 50) or 'none'}."
            )
        variable = posterior[group.variable].sel({group.dimension: group.terms})
        draws[..., group.positions] = variable.transpose("chain", "draw", group.dimension)
    return draws


def own_draws(
    blueprint: Blueprint, cohort: Cohort, tree: object
) -> tuple[np.ndarray, xr.Dataset | None]:
    """Read the draws and the sampler's statistics from a user's sampling of the PyMC model."""
    if not (isinstance(tree, xr.DataTree) and "posterior" in tree):
        raise DataError("idata must be a DataTree with a posterior group, as pm.sample gives.")
    layout, posterior = blueprint.layout, tree["posterior"].to_dataset()
    scores = [f"scores_{k}" for k in range(len(layout.sds))]
    known = {"coordinates", *scores}
    for name in (group.variable for group in layout.groups):
        known |= {name, f"value({name})", f"slope({name})", f"log_intensity({name})"}
    if unknown := [name for name in posterior.data_vars if name not in known]:
        raise DataError(
            f"idata has draws of {listed(unknown)}, which this model does not know, so predictions "
            "would leave their effect out. If they affect neither marker nor events, drop them."
        )
    draws = draws_of(layout, tree)
    sizes = [posterior[name].shape[-1] for name in scores if name in posterior]
    if any(size != len(cohort) for size in sizes):
        raise DataError(f"idata is for {sizes[0]:,} subjects, but the tables hold {len(cohort):,}.")
    if not (draws.size and np.isfinite(draws).all()):
        raise DataError("idata has missing draws, as an interrupted run leaves. Sample again.")
    statistics = tree["sample_stats"].to_dataset() if "sample_stats" in tree else None
    if statistics is not None:
        numeric = [name for name, each in statistics.items() if each.dtype.kind in "biuf"]
        statistics = statistics[numeric].drop_attrs()
    return draws, statistics
