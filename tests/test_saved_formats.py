"""A fit saved in any released format opens whole."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved import old_meanings
from saved.make import results

import jointrec_bayes as jr
from jointrec_bayes.output.storage import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_fit_gives_the_results_it_gave_then(version):
    path = Path(__file__).parent / "saved" / f"format_{version}.nc"
    with pytest.warns(jr.ConvergenceWarning):
        fit = jr.load(path)
    expected = pd.read_csv(path.with_suffix(".csv"))["value"]
    # Later releases may integrate on other nodes, within the accuracy that is promised.
    np.testing.assert_allclose(results(fit), expected, rtol=0.01)
    assert fit.idata.sample_stats["diverging"].shape == (2, 20)
    assert "arm[T.B] ~ Normal(mu=0, sigma=0.5)" in fit.methods()
    assert "censored" in repr(fit)


def test_an_older_fit_keeps_its_model_and_says_so(tmp_path):
    fit = jr.load(old_meanings.PATH)
    spec = fit._posterior.blueprint.spec
    assert [part.formula for part in spec.parts] == [
        "y ~ 1 + time + carried(fed) + age + old:age + (1 + time | id)",
        "Surv(start, stop, event) ~ as.numeric(old) + value(y):as.numeric(old)",
        "~ age:as.numeric(I(age < 50))",
        "Surv(start, stop, dead)~old * arm",
    ]
    assert spec.recurrent[0].at_risk is False
    fit.save(tmp_path / "again.nc")
    parts = (spec.markers, spec.recurrent, spec.terminal)
    model = jr.JointModel(*parts, visit_process=spec.visit_process[0])
    restated = model.given(old_meanings.VISITS, old_meanings.EVENTS, fit.parameters())
    expected = pd.read_csv(old_meanings.PATH.with_suffix(".csv"))["value"]
    for each in (fit, jr.load(tmp_path / "again.nc"), restated):
        np.testing.assert_allclose(old_meanings.results(each), expected, rtol=1e-3, atol=1e-4)
