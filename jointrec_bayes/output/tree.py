"""Draws as the labelled tree that ArviZ reads, and back."""

import numpy as np
import xarray as xr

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
