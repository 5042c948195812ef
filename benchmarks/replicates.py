"""What a study's replicate costs beyond its own sampling."""

import tempfile
import time
from unittest.mock import patch

import pandas as pd

from benchmarks.measuring import isolated
from jointrec_bayes.sampling import procedure
from studies import coverage


def measure(replicates: int) -> dict[str, float]:
    """Run the coverage study's default fits on one worker, after one that loads the code."""
    run_nuts, in_nuts = procedure.run_nuts, []

    def timed(*arguments):
        began = time.process_time()
        result = run_nuts(*arguments)
        in_nuts.append(time.process_time() - began)
        return result

    analyses = {"joint model": coverage.ANALYSES["joint model"]}
    options = {"analyses": analyses, "workers": 1, "progress": False}
    coverage.run(replicates=1, **options)
    with patch.object(procedure, "run_nuts", timed), tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        coverage.run(replicates=replicates, seed=1, folder=folder, **options).summary()
        whole = time.process_time() - began
    return {
        "a replicate, CPU s": whole / replicates,
        "its NUTS, CPU s": sum(in_nuts) / replicates,
        "ratio": whole / sum(in_nuts),
    }


def overhead(replicates: int = 20) -> pd.DataFrame:
    """Compare all of a replicate's CPU time with that of NUTS alone."""
    return pd.DataFrame(
        [isolated(measure, replicates)], pd.Index([coverage.SUBJECTS], name="subjects")
    )
