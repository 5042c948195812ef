"""The JAX backend evaluates the same density, and samples the same posterior."""

import jax
import numpy as np
import pytest
from cohorts import MARKER, RECURRENT
from densities import target_of

import jointrec_bayes as jr
from jointrec_bayes.graph.accelerated import jax_density
from jointrec_bayes.sampling.density import Density

MODEL = jr.JointModel(MARKER, RECURRENT)


def test_the_log_density_and_gradient_are_the_tapes(plain_tables):
    target = target_of(MODEL, *plain_tables)
    on_tape, on_jax = Density(target), jax_density(target)
    for position in np.random.default_rng(0).normal(size=(5, target.size)):
        (expected, slopes), (value, gradient) = on_tape(position), on_jax(position)
        assert value == pytest.approx(expected, rel=1e-11)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-8, atol=1e-9)


def test_the_posterior_is_the_tapes_and_jax_keeps_its_precision(plain_tables, plain_fit):
    fit = MODEL.fit(*plain_tables, seed=2, backend="jax", progress=False)
    assert fit.converged
    assert jax.numpy.ones(1).dtype == np.float32
    ours, theirs = fit.summary(), plain_fit.summary()
    error = theirs["sd"] * np.sqrt(1 / ours["ess_bulk"] + 1 / theirs["ess_bulk"])
    assert ((ours["mean"] - theirs["mean"]).abs() < 4 * error).all()


def test_an_unknown_backend_is_refused(plain_tables):
    with pytest.raises(jr.FormulaError, match="'numba', 'jax'"):
        MODEL.fit(*plain_tables, backend="gpu")
