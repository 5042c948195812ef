"""Predictions to be scored, from a fit or from a table."""

from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.table import Table
from jointrec_bayes.errors import DataError, DataWarning, counted, listed, warn
from jointrec_bayes.forecasting.individual import forecast, forecast_times
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.posterior.subjects import at_landmark, find_subjects
from jointrec_bayes.validation.outcomes import recurrent_part
from jointrec_bayes.validation.overlap import were_fitted

_QUANTITIES = ["count", "any_event", "survival"]


class FitPredictions:
    """A fit's forecasts for the subjects of some tables, which are read once."""

    def __init__(
        self, name: str, posterior: Posterior, visits: Any, events: Any, part: str | None
    ) -> None:
        spec = posterior.blueprint.spec
        if spec.markers and visits is None:
            raise DataError(f"{name!r} has the marker {spec.markers[0].name}, so it needs visits.")
        if not spec.markers and all(column in events for column in spec.covariates()):
            visits = None
        self._name, self._part = name, part
        self._posterior, self._who = find_subjects(posterior, visits, events, None)
        ids = self._who.cohort.ids
        if (seen := were_fitted(posterior.cohort, self._who.cohort)).any():
            warn(
                f"{name!r} was fitted to the same data for at least {seen.sum():,} of "
                f"{counted(len(ids), 'subject')} (id {listed(ids[seen])}), so its scores are "
                "optimistic. Score subjects who were held out of the fit.",
                DataWarning,
            )

    def at(self, ids: pd.Index, landmark: float, horizon: float) -> dict[str, np.ndarray]:
        """Forecast each outcome that the model has, from the history up to the landmark."""
        spec = self._posterior.blueprint.spec
        who = at_landmark(spec, self._who.select(self._who.cohort.ids.get_indexer(ids)), landmark)
        ends = forecast_times(who.cohort, None, horizon)
        table = pd.DataFrame(forecast(self._posterior, who, ends, 0.95, draws=False))
        if not spec.terminal:
            table = table[table["quantity"] != "survival"]
        process = recurrent_part(spec, self._part)
        name = process.name if process else self._part
        return TablePredictions(self._name, table, "id", name, False).at(ids, landmark, horizon)


class TablePredictions:
    """Outside predictions: a column for each quantity, or a table from `Fit.forecast`."""

    def __init__(
        self, name: str, frame: pd.DataFrame, id: str, part: str | None, needs_landmark: bool
    ) -> None:
        if needs_landmark and "landmark" not in frame and "landmark" not in frame.index.names:
            raise DataError(
                f"{name!r} needs a 'landmark' column, because several landmarks are scored."
            )
        frame = frame.reset_index([n for n in frame.index.names if n and n not in frame] or [])
        key = next((column for column in (id, "id") if column in frame), None)
        if key is None and isinstance(frame.index, pd.MultiIndex):
            raise DataError(f"{name!r} needs a column or an index named {id!r}.")
        frame = frame if key else frame.rename_axis(id).reset_index()
        if "part" in frame and "quantity" in frame:
            counts = frame["quantity"].isin(["count", "any_event"])
            part = part or next(iter(frame["part"][counts]), None)
            frame = frame[~counts | (frame["part"] == part)]
        self._table = Table.of(name, frame, key or id)

    def at(self, ids: pd.Index, landmark: float, horizon: float) -> dict[str, np.ndarray]:
        """Look up each outcome's predictions for some subjects."""
        table = self._table.where(self._table.ids.isin(ids))
        for column, wanted in (("landmark", landmark), ("time", landmark + horizon)):
            if column in table:
                table = table.where(np.isclose(table.numbers(column), wanted, 1e-9, atol=0))
        if "quantity" in table:
            named = {q: (table.column("quantity") == q).to_numpy() for q in _QUANTITIES}
            columns = {q: (table.where(rows), "mean") for q, rows in named.items() if rows.any()}
        else:
            columns = {quantity: (table, quantity) for quantity in _QUANTITIES if quantity in table}
        window = f"from {landmark:g} to time {landmark + horizon:g}"
        if not columns:
            raise DataError(
                f"{table.name!r} has no {listed(_QUANTITIES)} {window} for those at risk. Give one "
                "or more of them as columns, by id, or give a table from forecast()."
            )
        found = {q: _read(*source, ids, q != "count", window) for q, source in columns.items()}
        if "survival" in found:
            found["death"] = 1 - found.pop("survival")
        return found


def _read(table: Table, column: str, ids: pd.Index, is_chance: bool, window: str) -> np.ndarray:
    table.refuse(table.ids.duplicated(), table.id, "is repeated", "Give one prediction a subject.")
    position = table.ids.get_indexer(ids)
    if len(absent := ids[position < 0]):
        raise DataError(
            f"{table.name!r} has no prediction {window} for {counted(len(absent), 'subject')} at "
            f"risk (id {listed(absent)}). Predict for everyone, with ids as in events."
        )
    values = table.numbers(column)
    table.refuse(values < 0, column, "is negative", "Give an expected count or a probability.")
    table.refuse(is_chance & (values > 1 + 1e-9), column, "is above 1", "Give a probability.")
    return values[position]
