"""A PyMC user can change the model, sample it, and keep the predictions."""

import numpy as np
import pymc as pm
import pytest
from cohorts import Truth, simulate

import jointrec_bayes as jr

MODEL = jr.JointModel(
    recurrent=jr.Recurrent("Surv(start, stop, event) ~ trt", baseline="constant", frailty=None)
)
EVENTS = simulate(Truth(), 60, seed=1)[1]


@pytest.fixture(scope="module")
def own_draws():
    with MODEL.pymc(None, EVENTS) as graph:
        pm.Potential("pinned", pm.logp(pm.Normal.dist(0.5, 0.001), graph["recurrent"][0]))
        return pm.sample(1500, chains=4, random_seed=1, progressbar=False)


def test_an_added_potential_reaches_the_predictions(own_draws, tmp_path):
    fit = MODEL.from_idata(None, EVENTS, own_draws)
    assert fit.converged
    exposure = np.sum((EVENTS.stop - EVENTS.start) * np.exp(0.5 * EVENTS.trt))
    counts = fit.forecast(horizon=1, landmark=0, ids=[0, 1]).query("quantity == 'count'")["mean"]
    np.testing.assert_allclose(counts, EVENTS.event.sum() / exposure * np.exp([0, 0.5]), rtol=0.02)
    fit.save(tmp_path / "own.nc")
    assert "sampled elsewhere" in repr(jr.load(tmp_path / "own.nc"))
    assert "No-U-Turn" not in fit.methods()


def test_unknown_effects_are_refused(own_draws):
    tree = own_draws.copy()
    tree["posterior"]["ward"] = tree["posterior"]["recurrent"].isel(recurrent_term=0, drop=True)
    with pytest.raises(jr.DataError, match=r"'ward'.*does not know"):
        MODEL.from_idata(None, EVENTS, tree)


def test_draws_of_another_model_or_an_interrupted_run_are_refused(own_draws):
    other = jr.JointModel(recurrent="Surv(start, stop, event) ~ trt")
    with pytest.raises(jr.DataError, match="should have the terms"):
        other.from_idata(None, EVENTS, own_draws)
    tree = own_draws.copy(deep=True)
    tree["posterior"]["recurrent"].values[0, -1] = np.nan
    with pytest.raises(jr.DataError, match="interrupted"):
        MODEL.from_idata(None, EVENTS, tree)


def test_a_short_run_is_not_mistaken_for_a_result(own_draws):
    with pytest.warns(jr.ConvergenceWarning):
        assert not MODEL.from_idata(None, EVENTS, own_draws.isel(draw=slice(20))).converged
