"""The PyMC model as users get it: with its parameters and main expressions under their names."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.design.predictor import Grid, Predictor
from jointrec_bayes.design.segments import moments
from jointrec_bayes.graph.model import PYTENSOR, declare, in_doubles
from jointrec_bayes.likelihood.intensity import Linear, extend
from jointrec_bayes.likelihood.target import Target, map_arrays
from jointrec_bayes.spec.factors import Link


@in_doubles()
def named_model(blueprint: Blueprint, cohort: Cohort, target: Target) -> pm.Model:
    """Declare a target, and name its value, slope and log intensity at the stop of each row."""
    layout, rows = blueprint.layout, cohort.rows
    coords = {group.dimension: group.terms for group in layout.groups}
    with pm.Model(coords=coords | {"row": np.arange(len(rows))}) as model:
        always_latent = replace(target, latent=len(layout.sds))
        theta, effects = declare(_as_constants(always_latent))
        for group in layout.groups:
            pm.Deterministic(group.variable, theta[group.positions], dims=group.dimension)
        extended, variable = (
            extend(PYTENSOR, layout, theta),
            {g.part: g.variable for g in layout.groups},
        )

        def name(label: str, predictor: Predictor) -> None:
            linear = Linear.of(_as_constants(predictor), extended, rows.stop[None])
            pm.Deterministic(label, (pt.zeros((1, len(rows))) + linear.at(effects))[0], dims="row")

        for process in blueprint.processes:
            grid = Grid.at(
                blueprint, cohort, moments(cohort, process.part, rows.subject, rows.stop)
            )
            label = f"log_intensity({variable[process.part.name]})"
            name(label, grid.predictor(grid.log_intensity(process)))
        # A slope that is infinite at time 0 is no fault unless an event formula reads it there.
        grid = replace(grid, times=np.maximum(grid.times, np.finfo(float).tiny))
        for marker in blueprint.spec.markers:
            for kind in ("value", "slope"):
                feature = grid.feature(Link(kind, kind, marker.name))
                name(f"{kind}({variable[marker.name]})", grid.predictor(feature))
    return model


def _as_constants[T](held: T) -> T:
    return map_arrays(held, pt.constant)
