"""Declare the joint model in PyMC."""

from functools import partial
from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from jointrec_bayes.gaussian import Vector, dot, log_determinant
from jointrec_bayes.likelihood.events import Events
from jointrec_bayes.likelihood.intensity import extend
from jointrec_bayes.likelihood.markers import given_measurements
from jointrec_bayes.likelihood.target import Target, array_type, map_arrays
from jointrec_bayes.ops import Array, Ops

PYTENSOR = Ops(
    exp=pt.exp,
    log=pt.log,
    log1p=pt.log1p,
    expm1=pt.expm1,
    erfcx=pt.erfcx,
    sqrt=pt.sqrt,
    softplus=pt.softplus,
    sigmoid=pt.sigmoid,
    gammaln=pt.gammaln,
    clip=pt.clip,
    where=pt.where,
    concatenate=pt.concatenate,
    ones_like=pt.ones_like,
    held=disconnected_grad,
    sum_by=lambda values, subject, size: pt.zeros((*values.shape[:-1], size))[..., subject].inc(
        values
    ),
)

# Recording where each variable was made would take half of the time to build a graph.
in_doubles = partial(
    pytensor.config.change_flags,
    floatX="float64",
    cast_policy="custom",
    warn_float64="ignore",
    traceback__limit=0,
)
"""Builds graphs in double precision, whatever the user's PyTensor flags are."""


def symbolic_model(target: Target, any_size: bool) -> tuple[pm.Model, list[Array]]:
    """Declare a target with an input in place of each array, and list those inputs."""
    inputs: list[Array] = []

    def placeholder(array: Any) -> Array:
        dtype, shape = array_type(array)
        inputs.append(pt.tensor(dtype=dtype, shape=shape if any_size else array.shape))
        return inputs[-1]

    with pm.Model(model=None) as model:
        declare(map_arrays(target, placeholder))
    return model, inputs


def declare(target: Target) -> tuple[Array, Vector]:
    """Add a target, whose arrays are PyTensor variables, to the PyMC model in context.

    Every potential but the priors' has a term for each subject. Returns the parameters and the
    random effects.
    """
    theta = _declare_parameters(target)
    if (arrays := target.arrays) is None:
        return theta, []
    events = Events.of(PYTENSOR, arrays, extend(PYTENSOR, arrays.layout, theta))
    effects, terms = _declare_effects(target, events) if arrays.markers else ([], {})
    terms["events"] = events.log_likelihood(effects)
    if arrays.late_entry is not None:
        terms["late_entry"] = -events.log_survival_to_entry()
    for name, term in terms.items():
        pm.Potential(name, term + pt.zeros(arrays.size))
    return theta, effects


def _declare_effects(target: Target, events: Events) -> tuple[Vector, dict[str, Array]]:
    """Give the random effects at their whitened scores, and the measurements' terms."""
    xp, arrays = events.xp, events.arrays
    scores = [pm.Normal(f"scores_{k}", shape=(arrays.size,)) for k in range(target.latent)]
    by_marker, log_likelihood = given_measurements(xp, arrays, events.theta)
    whitening = events.update(by_marker, by_marker.mean) if target.event_aware else by_marker
    effects, terms = whitening.at(scores) if scores else [], {"measurements": log_likelihood}
    if target.event_aware:
        ratio = by_marker.log_density(xp, effects) - log_determinant(xp, whitening.root)
        terms["whitening"] = ratio + 0.5 * dot(scores, scores)
    return effects, terms


def _declare_parameters(target: Target) -> Array:
    coordinates = target.coordinates
    position = pm.Flat("coordinates", shape=len(coordinates.layout))
    theta, quantities, log_prior = coordinates.map(PYTENSOR, position)
    for family in target.priors:
        arguments = dict(zip(family.keywords, family.arguments, strict=True))
        prior = getattr(pm, family.name).dist(**arguments)
        log_prior += pm.logp(prior, quantities[..., family.positions]).sum()
    if (shrinkage := coordinates.shrinkage) is not None:
        prior = pm.Normal.dist(0, quantities[..., shrinkage.scales])
        log_prior += pm.logp(prior, quantities[..., shrinkage.positions]).sum()
    pm.Potential("priors", log_prior)
    return theta
