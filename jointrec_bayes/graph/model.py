"""Declare the joint model in PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import disconnected_grad
from pytensor.graph import graph_replace

from jointrec_bayes.graph import elementary
from jointrec_bayes.graph.elimination import whiten
from jointrec_bayes.likelihood.events import Events
from jointrec_bayes.likelihood.gaussian import Vector, dot
from jointrec_bayes.likelihood.intensity import extend
from jointrec_bayes.likelihood.markers import FEW_EFFECTS, given_measurements
from jointrec_bayes.likelihood.target import Shape, Target, map_arrays
from jointrec_bayes.ops import Array, Ops


def _ops(exp: Any, log: Any) -> Ops:
    return Ops(
        exp=exp,
        log=log,
        log1p=pt.log1p,
        expm1=pt.expm1,
        log_ndtr=lambda x: normal_lcdf(0.0, 1.0, x),
        sqrt=pt.sqrt,
        softplus=lambda x: pt.maximum(x, 0) + log(1 + exp(-abs(x))),
        sigmoid=pt.sigmoid,
        gammaln=pt.gammaln,
        clip=pt.clip,
        where=pt.where,
        concatenate=pt.concatenate,
        ones_like=pt.ones_like,
        cholesky=pt.linalg.cholesky,
        held=disconnected_grad,
        sum_by=lambda values, subject, size: pt.zeros((*values.shape[:-1], size))[..., subject].inc(
            values
        ),
    )


PORTABLE = _ops(pt.exp, pt.log)
"""PyTensor's own operations, which every backend and sampler knows."""

VECTORISED = _ops(elementary.exp, elementary.log)
"""The same, with the faster `exp` and `log` of the Numba backend."""


def declare(target: Target, xp: Ops) -> tuple[Array, Vector]:
    """Add a target, whose arrays are PyTensor variables, to the PyMC model in context.

    Returns the parameters and the random effects.
    """
    theta = _declare_parameters(target)
    if (arrays := target.arrays) is None:
        return theta, []
    extended = extend(xp, arrays.layout, theta)
    events = Events.of(xp, arrays, extended)
    effects = _declare_effects(target, events) if arrays.markers else []
    pm.Potential("events", _total(events.log_likelihood(effects), arrays.size))
    if arrays.late_entry is not None:
        pm.Potential("late_entry", -events.log_survival_to_entry().sum())
    return theta, effects


def _declare_effects(target: Target, events: Events) -> Vector:
    """Add the measurements' likelihood, and give the random effects at their whitened scores."""
    xp, arrays = events.xp, events.arrays
    scores = [pm.Normal(f"scores_{k}", shape=(arrays.size,)) for k in range(target.latent)]
    if len(arrays.layout.sds) > FEW_EFFECTS:
        effects, log_likelihood = whiten(xp, arrays, events.theta, scores)
    else:
        by_marker, log_likelihood = given_measurements(xp, arrays, events.theta)
        whitening = events.update(by_marker, by_marker.mean) if target.event_aware else by_marker
        effects = whitening.at(scores) if scores else []
        if target.event_aware:
            ratio = by_marker.log_density(xp, effects) - whitening.log_density(xp, whitening.mean)
            pm.Potential("whitening", (ratio + 0.5 * dot(scores, scores)).sum())
    pm.Potential("measurements", _total(log_likelihood, arrays.size))
    return effects


def _declare_parameters(target: Target) -> Array:
    coordinates = target.coordinates
    position = pm.Flat("coordinates", shape=len(coordinates.layout))
    theta, quantities, log_prior = coordinates.map(_FOR_PARAMETERS, position)
    for family in target.priors:
        arguments = dict(zip(family.keywords, family.arguments, strict=True))
        prior = getattr(pm, family.name).dist(**arguments)
        log_prior += pm.logp(prior, quantities[..., family.positions]).sum()
    if (shrinkage := coordinates.shrinkage) is not None:
        prior = pm.Normal.dist(0, quantities[..., shrinkage.scales])
        log_prior += pm.logp(prior, quantities[..., shrinkage.positions]).sum()
    pm.Potential("priors", target.share[0] * log_prior)
    return theta


# Scales near zero need softplus to its full relative precision.
_FOR_PARAMETERS = Ops(**vars(PORTABLE) | {"softplus": pt.softplus})


def _total(by_subject: Array, size: int) -> Array:
    """Sum over subjects, even where no term differs between them."""
    return size * by_subject.sum() if by_subject.type.shape == (1,) else by_subject.sum()


def density_graph(target: Target, xp: Ops, any_size: bool) -> tuple[list[Array], list[Array]]:
    """Give the inputs (position, *arrays) and the outputs (log density, gradient) of a target."""
    data: list[pt.TensorVariable] = []

    def placeholder(array: np.ndarray, shape: Shape) -> pt.TensorVariable:
        data.append(pt.tensor(dtype=array.dtype.name, shape=shape if any_size else array.shape))
        return data[-1]

    symbolic = map_arrays(target, placeholder)
    with pm.Model(model=None) as model:
        declare(symbolic, xp)
    log_density = rewrite_pregrad(model.logp())
    gradient = pt.concatenate(pt.grad(log_density, model.value_vars))
    position, count = (
        pt.vector("position", shape=(None if any_size else target.size,)),
        len(target.coordinates.layout),
    )
    pieces = [pt.specify_shape(position[:count], count)]
    if target.latent:
        scores = position[count:].reshape((target.latent, symbolic.arrays.size))
        pieces += [scores[k] for k in range(target.latent)]
    outputs = graph_replace(
        [log_density, gradient], dict(zip(model.value_vars, pieces, strict=True))
    )
    return [position, *data], outputs
