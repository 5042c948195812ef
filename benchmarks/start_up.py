"""Whole processes, from starting Python to the answer."""

import os
import resource
import subprocess
import sys
import tempfile

import pandas as pd

from benchmarks.sampling import has_jmbayes2, jmbayes2_to_convergence

_FIT = """
from benchmarks.cases import case
model, visits, events = case(500)
fit = model.fit(visits, events, seed=1, progress=False)
assert fit.converged
fit.save("{folder}/fit.nc")
"""
_FORECAST = """
import jointrec_bayes as jr
jr.load("{folder}/fit.nc").forecast(horizon=0.5, landmark=1, ids=0)
"""
SCRIPTS = {
    "import": "import jointrec_bayes",
    "converged fit of 500": _FIT,
    "load and forecast one patient": _FORECAST,
}


def whole_processes() -> pd.DataFrame:
    """Run the scripts in order. The package keeps nothing on disk between them."""
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        caches = {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        # An installed package has its bytecode.
        imports = "import jointrec_bayes, jointrec_bayes.sampling.procedure, arviz_stats.base"
        subprocess.run([sys.executable, "-c", imports], check=True, env=os.environ | caches)
        for name, script in SCRIPTS.items():
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command = [sys.executable, "-c", script.format(folder=folder)]
            subprocess.run(command, check=True, env=os.environ | caches)
            seconds[name] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    if has_jmbayes2():
        seconds["converged fit of 500, JMbayes2"] = jmbayes2_to_convergence(500)
    return pd.Series(seconds).to_frame("CPU s").rename_axis("process")
