"""Analyse one simulated cohort, in a worker, and keep only what a study summarises."""

import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from jointrec_bayes.errors import DataError, FormulaError
from jointrec_bayes.fit import Fit
from jointrec_bayes.model import JointModel
from jointrec_bayes.planning.scenarios import Trial
from jointrec_bayes.planning.truths import require_same_references, require_same_scales, true_values
from jointrec_bayes.posterior.estimates import tails
from jointrec_bayes.spec.specification import Specification

type Analysis = JointModel | Callable[[Any, pd.DataFrame], Fit | pd.DataFrame]

ESTIMATES = ["part", "term", "truth", "mean", "lower", "upper", "rank", "may_be_zero"]
# Catching warnings and building graphs are not safe in two threads, as a Dask worker may have.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Outcome:
    """How an analysis ended, in values that JSON can hold. `estimates` has rows of `ESTIMATES`."""

    converged: bool = False
    error: str = ""
    warnings: str = ""
    cpu_seconds: float = 0.0
    estimates: list[list[Any]] = field(default_factory=list)

    @classmethod
    def failed(cls, error: Exception) -> "Outcome":
        """Record an error."""
        return cls(error=f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Job:
    """One analysis of one trial, which the `generator` model simulated.

    Tables passed on their own would be scattered over a Dask cluster, and lost with a worker.
    """

    generator: Specification
    trial: Trial
    analysis: Analysis
    options: dict[str, Any]
    prob: float

    def run(self) -> Outcome:
        """Analyse the trial on one core. An error is a result, and ends nothing else."""
        with _ONE_AT_A_TIME, threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            began = time.process_time()
            try:
                result = self._result()
                table = self._of_fit(result) if isinstance(result, Fit) else self._of_table(result)
            except Exception as error:
                return Outcome.failed(error)
            return Outcome(
                converged=not isinstance(result, Fit) or result.converged,
                warnings=" ".join(f"{w.category.__name__}: {w.message}" for w in caught),
                cpu_seconds=time.process_time() - began,
                estimates=table[ESTIMATES].to_numpy(object).tolist(),
            )

    def _result(self) -> Fit | pd.DataFrame:
        trial, analysis = self.trial, self.analysis
        if not isinstance(analysis, JointModel):
            return analysis(
                None if trial.visits is None else trial.visits.copy(), trial.events.copy()
            )
        visits = trial.visits if analysis._spec.markers else None
        return analysis.fit(
            visits, trial.events, seed=trial.seed, cores=1, progress=False, **self.options
        )

    def _of_fit(self, fit: Fit) -> pd.DataFrame:
        draws, blueprint = fit._posterior.flat, fit._posterior.blueprint
        require_same_scales(self.generator, blueprint.spec)
        require_same_references(self.trial.truth, blueprint)
        table = pd.DataFrame(blueprint.layout.parameters)
        truth = true_values(self.generator, self.trial.truth, table, blueprint.spec)
        lower, upper = np.quantile(draws, tails(self.prob)[1:], axis=0)
        return table.assign(
            truth=truth,
            mean=draws.mean(axis=0),
            lower=lower,
            upper=upper,
            rank=np.where(np.isnan(truth), np.nan, np.mean(draws < truth, axis=0)),
            may_be_zero=table["role"].isin(["coefficient", "correlation"]),
        )

    def _of_table(self, result: object) -> pd.DataFrame:
        columns = ["mean", "lower", "upper"]
        if not (
            isinstance(result, pd.DataFrame)
            and result.index.nlevels == 2
            and result.index.is_unique
            and set(columns) <= set(result)
        ):
            raise FormulaError(
                "An analysis returns a Fit, or a table with one row for each (part, term) of its "
                "index and the columns mean, lower and upper."
            )
        table = result[columns].astype(float).rename_axis(["part", "term"]).reset_index()
        if table.empty or not (np.isfinite(table["mean"]) & (table.lower <= table.upper)).all():
            raise DataError("An analysis must give finite means, and lower no higher than upper.")
        table = table.astype({"part": str, "term": str})
        truth = true_values(self.generator, self.trial.truth, table, None)
        return table.assign(truth=truth, rank=np.nan, may_be_zero=True)
