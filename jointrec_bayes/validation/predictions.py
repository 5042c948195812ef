"""Predictions to be scored, from a fit or from a table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.data.by_id import may_be_row_numbers
from jointrec_bayes.data.table import Table
from jointrec_bayes.data.ties import tie_times
from jointrec_bayes.errors import DataError, DataWarning, counted, listed, warn
from jointrec_bayes.forecasting.individual import forecast, forecast_times
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.posterior.subjects import at_landmark, find_subjects
from jointrec_bayes.validation.outcomes import recurrent_part
from jointrec_bayes.validation.overlap import were_fitted

_QUANTITIES = ["count", "any_event", "survival"]
# Wide enough for a time that went through single precision or a text file.
_SAME_TIME = 2e-7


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
        # An event that rounding puts just after the landmark is history, as it is for the outcomes.
        who = replace(self._who, cohort=tie_times(self._who.cohort, np.array([landmark]))[0])
        who = at_landmark(spec, who.select(who.cohort.ids.get_indexer(ids)), landmark)
        ends = forecast_times(who.cohort, None, horizon)
        table = pd.DataFrame(forecast(self._posterior, who, ends, 0.95, draws=False))
        table["landmark"] = landmark
        if not spec.terminal:
            table = table[table["quantity"] != "survival"]
        process = recurrent_part(spec, self._part)
        name = process.name if process else self._part
        return TablePredictions(self._name, table, ids, name, False).at(ids, landmark, horizon)


class TablePredictions:
    """Outside predictions: a column for each quantity, or a table from `Fit.forecast`."""

    def __init__(
        self, name: str, frame: pd.DataFrame, ids: pd.Index, part: str | None, several: bool
    ) -> None:
        table = _with_landmarks(_by_id(name, frame, ids), frame.attrs.get("landmark"), several)
        if "part" in table and "quantity" in table:
            parts, counts = table.column("part"), table.column("quantity").isin(_QUANTITIES[:2])
            part = part or next(iter(parts[counts]), None)
            table = table.where((~counts | (parts == part)).to_numpy())
        self._table = table

    def at(self, ids: pd.Index, landmark: float, horizon: float) -> dict[str, np.ndarray]:
        """Look up each outcome's predictions for some subjects."""
        table = self._table.where(self._table.ids.isin(ids))
        stated = {"landmark": landmark, "horizon": horizon, "time": landmark + horizon}
        for column, wanted in stated.items():
            if column in table:
                table = _matching(table, column, wanted)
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


def _by_id(name: str, frame: pd.DataFrame, ids: pd.Index) -> Table:
    """Find the ids in a column, or else in the index, unless that may hold row numbers."""
    id, index = str(ids.name), frame.index
    key = next((each for each in (id, "id") if each in frame or each in index.names), None)
    if key is not None:
        levels = [level for level in index.names if level and level not in frame]
        return Table.of(name, frame.reset_index(levels), key)
    if index.nlevels > 1 or may_be_row_numbers(pd.Series(0, index, name=name), ids):
        raise DataError(
            f"{name!r} has no column {id!r}, and its index ({listed(index, 3)}) may hold row "
            f"numbers. Add the column. If the index holds ids, say so with .rename_axis({id!r})."
        )
    return Table.of(name, frame.rename_axis(id).reset_index(), id)


def _with_landmarks(table: Table, recorded: Any, several: bool) -> Table:
    """Put the landmarks that a forecast recorded, one for all or one for each id, in a column."""
    if "landmark" in table:
        return table
    if recorded is not None:
        times = table.ids.map(recorded) if isinstance(recorded, dict) else recorded
        if not np.any(pd.isna(times)):
            return replace(table, frame=table.frame.assign(landmark=times))
    if several:
        raise DataError(
            f"{table.name!r} needs a 'landmark' column, because several landmarks are scored."
        )
    if "quantity" in table and "time" in table:
        raise DataError(
            f"{table.name!r} says when its forecasts end, but not when they start: a table from "
            "forecast() forgets that in a merge or a file. Add a 'landmark' column with the "
            "landmark that it was made from, as in .assign(landmark=...)."
        )
    return table


def _matching(table: Table, column: str, wanted: float) -> Table:
    """Keep the rows with one time in a column, which every subject in the table must have."""
    times = table.numbers(column)
    matches = np.isclose(times, wanted, _SAME_TIME, atol=0)
    others = ~table.ids.isin(table.ids[matches])
    table.refuse(
        others,
        column,
        f"is {listed(np.unique(times[others]).tolist(), 3)} and never {wanted:g}",
        "A forecast holds only for its own window. Make it with the landmark and horizon that are "
        "scored.",
    )
    return table.where(matches)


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
