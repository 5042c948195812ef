"""Marker residuals, martingale residuals and rescaled gaps, as tidy tables."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jointrec_bayes.checks.conditioned import Conditioned, conditioned
from jointrec_bayes.checks.ledgers import event_ledger, marker_ledger
from jointrec_bayes.data.cohort import expand
from jointrec_bayes.errors import FormulaError, require_choice
from jointrec_bayes.posterior.state import Posterior

_TIMES = 40
# Where one measurement all but fixes its own fitted value, the variance left is too small to find.
_LEAST_VARIANCE = 0.02


def residuals(posterior: Posterior, kind: str | None, part: str | None) -> pd.DataFrame:
    """Give one kind of residual, or all kinds in one table, for one part or for all."""
    require_choice("kind", kind, [*_KINDS, None])
    spec = posterior.blueprint.spec
    require_choice("part", part, [*(each.name for each in spec.parts), None])
    tables = [
        table(posterior, k).assign(part=each.name, kind=name)
        for name, table in _KINDS.items()
        for k, each in enumerate(spec.markers if name == "marker" else spec.processes)
        if kind in (None, name) and part in (None, each.name)
    ]
    if not tables:
        raise FormulaError(
            f"{'This model' if part is None else repr(part)} has no {kind} residuals."
        )
    joined = pd.concat(tables, ignore_index=True)
    order = ["id", "time", "part", "observed", "fitted", "expected", "residual", "censored"]
    if kind is None:
        joined = joined.astype({"censored": "boolean"} if "censored" in joined else {})
    if "subject" in joined:
        subject = joined["subject"].fillna(-1).to_numpy(int)
        ids = pd.Series(posterior.cohort.ids)
        joined["id"] = (ids if kind else ids.convert_dtypes()).reindex(subject).array
    return joined[["kind"] * (kind is None) + [name for name in order if name in joined]]


def _marker(posterior: Posterior, k: int) -> pd.DataFrame:
    marker = posterior.blueprint.markers[k]
    ledger = _gather(posterior, 1024, lambda some: marker_ledger(some, marker))
    left = np.maximum(1 - (ledger["second"] - ledger["first"] ** 2), _LEAST_VARIANCE)
    return ledger.assign(residual=ledger["first"] / np.sqrt(left))


def _martingale(posterior: Posterior, k: int) -> pd.DataFrame:
    ledger = _gather(posterior, 512, lambda some: event_ledger(some, k, np.empty(0), []))
    size = len(posterior.cohort)
    return _balance(ledger, ledger["subject"], size).assign(subject=np.arange(size))


def _over_time(posterior: Posterior, k: int) -> pd.DataFrame:
    times = np.linspace(posterior.cohort.entry.min(), posterior.cohort.exit.max(), _TIMES + 1)
    ledger = _gather(posterior, 64, lambda some: event_ledger(some, k, times, []))
    steps = _balance(ledger, np.searchsorted(times, ledger["time"]), len(times))
    return steps.cumsum().assign(time=times)


def _gaps(posterior: Posterior, k: int) -> pd.DataFrame:
    cohort = posterior.cohort
    ledger = _gather(posterior, 64, lambda some: event_ledger(some.one_draw(), k, np.empty(0), []))
    subject, earlier = expand(cohort.count(posterior.blueprint.spec.processes[k].name) + 1)
    gap = np.flatnonzero(earlier == 0)[ledger["subject"]] + ledger["earlier"].to_numpy()
    balance, ends = _balance(ledger, gap, len(subject)), ledger["time"].groupby(gap).max()
    columns = {"residual": balance["expected"], "censored": balance["observed"] == 0}
    return pd.DataFrame({"subject": subject, "time": ends, **columns}).dropna()


def _gather(
    posterior: Posterior, points: int, ledger: Callable[[Conditioned], pd.DataFrame]
) -> pd.DataFrame:
    ledgers = conditioned(posterior, points, np.random.default_rng(0), ledger)
    return pd.concat(ledgers).sort_values(["subject", "time"], ignore_index=True)


def _balance(ledger: pd.DataFrame, cell: np.ndarray, cells: int) -> pd.DataFrame:
    observed = np.bincount(cell, ledger["is_event"], cells).astype(int)
    expected = np.bincount(cell, ledger["mass"] * ~ledger["is_event"], cells)
    return pd.DataFrame(
        {"observed": observed, "expected": expected, "residual": observed - expected}
    )


_KINDS = {
    "marker": _marker,
    "martingale": _martingale,
    "martingale_over_time": _over_time,
    "gaps": _gaps,
}
