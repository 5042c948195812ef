"""A finished study, and its operating characteristics with their Monte Carlo errors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointrec_bayes.errors import counted, known_keywords, require_choice
from jointrec_bayes.output import text
from jointrec_bayes.planning.analysing import ESTIMATES, Outcome

type Key = tuple[str, str, int]

_ARM = ["scenario", "analysis"]
_KEY = [*_ARM, "replicate"]
_MEASURES = ["bias", "rmse", "coverage", "power", "converged"]


@known_keywords
@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """What `study` gives.

    Attributes
    ----------
    runs : pandas.DataFrame
        One row for each ``scenario``, ``analysis`` and ``replicate``: whether it ``converged``, its
        ``error`` and ``warnings`` as text, and its ``cpu_seconds``.
    estimates : pandas.DataFrame
        One row for each ``part`` and ``term`` of each run that did not fail: the ``truth``, the
        ``mean``, ``lower`` and ``upper``, the ``rank`` of the truth as the share of draws below
        it, and ``may_be_zero``, which is false for scales and baselines.
    seed : int
    """

    runs: pd.DataFrame
    estimates: pd.DataFrame
    seed: int

    @classmethod
    def of(cls, outcomes: Mapping[Key, Outcome], seed: int) -> "Study":
        """Lay outcomes out as tables."""
        facts = ["converged", "error", "warnings", "cpu_seconds"]
        runs = [(*key, *(getattr(each, f) for f in facts)) for key, each in outcomes.items()]
        rows = [(*key, *row) for key, each in outcomes.items() for row in each.estimates]
        return cls(
            pd.DataFrame(runs, columns=_KEY + facts),
            pd.DataFrame(rows, columns=_KEY + ESTIMATES),
            seed,
        )

    def summary(self, *, converged_only: bool = False) -> pd.DataFrame:
        r"""Give each parameter's operating characteristics.

        With errors :math:`e_r` (posterior mean less truth) in n runs, and a share p of them:

        .. math:: \text{bias} = \bar e \pm \text{sd}(e) / \sqrt n, \qquad
                  \text{rmse} = \sqrt{\overline{e^2}} \pm
                  \text{sd}(e^2) / (2\,\text{rmse} \sqrt n), \qquad p \pm \sqrt{p (1 - p) / n}

        Parameters
        ----------
        converged_only : bool
            Treat a fit that has not converged as one that failed.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``(scenario, analysis, part, term)``: the mean ``truth``; ``bias``, ``rmse``
            and ``coverage`` over the runs that gave an estimate; ``power``, the share of all runs
            whose interval excludes 0; the share of all runs ``converged``; each with its ``_mcse``;
            and the number of runs that ``failed`` to give this estimate. An analysis that always
            failed has one row, with no part or term.
        """
        require_choice("converged_only", converged_only, [True, False])
        rows = self.estimates.merge(self.runs[[*_KEY, "converged"]])
        rows = rows[rows["converged"]] if converged_only else rows
        found = {}
        for arm, runs in self.runs.groupby(_ARM, sort=False):
            own = rows[(rows["scenario"] == arm[0]) & (rows["analysis"] == arm[1])]
            by_parameter = list(own.groupby(["part", "term"], sort=False))
            for name, estimates in by_parameter or [(("", ""), own)]:
                found[*arm, *name] = _characteristics(estimates, runs)
        return _as_table(found)

    def __repr__(self) -> str:
        return text.as_text("Simulation study", *self._overview())

    def _repr_html_(self) -> str:
        return text.as_html("Simulation study", *self._overview())

    def _overview(self) -> tuple[text.Facts, pd.DataFrame]:
        facts = [("seed", str(self.seed))]
        for (scenario, analysis), runs in self.runs.groupby(_ARM, sort=False):
            failed, converged = (runs["error"] != "").sum(), runs["converged"].sum()
            tally = f"{converged} converged, {len(runs) - converged - failed} not, {failed} failed"
            facts.append((f"{scenario}, {analysis}", f"{counted(len(runs), 'run')}: {tally}"))
        table = self.summary().dropna(subset="power")
        return facts, table[["truth", "bias", "coverage", "power", "power_mcse"]]


def _as_table(rows: dict[tuple[object, ...], dict[str, float]]) -> pd.DataFrame:
    """Index rows with levels in order of appearance, so that selecting by them gives no warning."""
    factored = [pd.factorize(np.array(names, object)) for names in zip(*rows, strict=True)]
    codes, levels = zip(*factored, strict=True)
    index = pd.MultiIndex(levels, codes, names=[*_ARM, "part", "term"])
    return pd.DataFrame(rows.values(), index).iloc[np.lexsort(codes[2::-1])]


def _characteristics(estimates: pd.DataFrame, runs: pd.DataFrame) -> dict[str, float]:
    known = estimates.dropna(subset="truth")
    errors = (known["mean"] - known["truth"]).astype(float)
    rmse = (errors**2).mean() ** 0.5
    covered = (known["lower"] <= known["truth"]) & (known["truth"] <= known["upper"])
    found = ((estimates["lower"] > 0) | (estimates["upper"] < 0)).sum()
    pairs = [
        (errors.mean(), errors.sem()),
        (rmse, (errors**2).sem() / (2 * rmse) if rmse else 0.0),
        _share(covered.sum(), len(known)),
        _share(found, len(runs) if estimates["may_be_zero"].all() else 0),
        _share(runs["converged"].sum(), len(runs)),
    ]
    columns = {"truth": known["truth"].astype(float).mean()}
    for name, (value, error) in zip(_MEASURES, pairs, strict=True):
        columns |= {name: value, f"{name}_mcse": error}
    return columns | {"failed": len(runs) - len(estimates)}


def _share(count: int, total: int) -> tuple[float, float]:
    if not total:
        return np.nan, np.nan
    return count / total, np.sqrt(count * (total - count) / total**3)
