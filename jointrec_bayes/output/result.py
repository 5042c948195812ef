"""All that a fit holds, as its text, its checks and its file read it."""

from dataclasses import dataclass
from importlib.metadata import version

import pandas as pd
import xarray as xr

from jointrec_bayes.design.priors import PriorSet
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.sampling.diagnostics import Diagnostics

_PACKAGES = ("jointrec-bayes", "pymc", "pytensor", "nutpie", "arviz")


@dataclass(frozen=True)
class Result:
    """A fit at stated values has no priors and no diagnostics."""

    posterior: Posterior
    idata: xr.DataTree
    priors: PriorSet | None
    diagnostics: Diagnostics | None
    versions: dict[str, str]
    # The tables' other columns, by subject. They may be personal, so they are never saved.
    others: pd.DataFrame | None = None


def installed_versions() -> dict[str, str]:
    """Name the releases that a new fit is made with."""
    return {package: version(package) for package in _PACKAGES}
