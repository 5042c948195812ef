"""A fit saved in any released format opens whole."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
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
