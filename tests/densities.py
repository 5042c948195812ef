"""Hold the density that NUTS samples against NumPy's likelihood and SciPy's priors."""

import numpy as np
import pytest

from jointrec_bayes.design.priors import set_priors
from jointrec_bayes.likelihood.events import Events
from jointrec_bayes.likelihood.intensity import extend
from jointrec_bayes.likelihood.markers import given_measurements
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.sampling.density import Density
from jointrec_bayes.sampling.procedure import first_target


def target_of(model, visits, events):
    blueprint, cohort = model._design(visits, events)
    return first_target(blueprint, cohort, set_priors(blueprint, cohort))


def likelihood_in_numpy(target, position):
    """Give the density of the data and of the scores, on the whole cohort with no pages."""
    arrays, count = target.arrays, len(target.coordinates.layout)
    theta = extend(NUMPY, arrays.layout, target.coordinates.map(NUMPY, position[:count]).theta)
    events, scores = (
        Events.of(NUMPY, arrays, theta),
        list(position[count:].reshape(-1, arrays.size)),
    )
    effects, terms = [], np.zeros(arrays.size)
    if arrays.markers:
        before, terms = given_measurements(NUMPY, arrays, theta)
    if scores:
        whitening = events.update(before, before.mean) if target.event_aware else before
        effects = whitening.at(scores)
        jacobian = -sum(np.log(row[-1]) for row in whitening.root)
        terms = terms + before.log_density(NUMPY, effects) + jacobian
        terms = terms - len(scores) * np.log(2 * np.pi) / 2
    terms = terms + events.log_likelihood(effects)
    terms = terms - (events.log_survival_to_entry() if arrays.late_entry else 0)
    return np.broadcast_to(terms, arrays.size).sum()


def assert_density_is_right(target, tolerance=1e-6):
    """The gradient is tried along each coordinate, and along a few mixtures of the scores."""
    rng, count = np.random.default_rng(0), len(target.coordinates.layout)
    density, position = Density(target), 0.5 * rng.normal(size=target.size)
    value, gradient = density(position)
    prior = Density(type(target)(target.coordinates, target.priors, None, 0, False))
    expected = likelihood_in_numpy(target, position)
    assert value - prior(position[:count])[0] == pytest.approx(expected, rel=1e-10)
    assert Density(target, with_gradient=False)(position)[0] == pytest.approx(value, rel=1e-13)

    mixtures = rng.normal(size=(3, target.size)) * (np.arange(target.size) >= count)
    directions = np.vstack([np.eye(count, target.size), mixtures])
    differences = [
        (density(position + k)[0] - density(position - k)[0]) / 2e-5 for k in 1e-5 * directions
    ]
    np.testing.assert_allclose(directions @ gradient, differences, rtol=tolerance, atol=tolerance)
