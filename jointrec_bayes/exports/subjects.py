"""Read the subject table, and find its subjects in the other tables."""

import numpy as np
import pandas as pd

from jointrec_bayes.data.reading import subject_ids
from jointrec_bayes.data.table import Table
from jointrec_bayes.errors import DataError, listed
from jointrec_bayes.exports.repairs import Repairs


def read_subjects(table: Table, repairs: Repairs) -> Table:
    """Give one row for each subject, sorted by id."""
    if not len(table.frame):
        raise DataError("subjects has no rows.")
    if table.ids.has_duplicates:
        copies = table.frame.duplicated().to_numpy()
        repairs.note("copies of a subject's row dropped", table.ids, copies)
        table = table.where(~copies)
        remedy = "Give one row a subject, without the columns that differ between their rows."
        table.refuse(table.ids.duplicated(keep=False), table.id, "is repeated", remedy)
    order = table.ids.get_indexer(subject_ids(table, None))
    return Table(table.name, table.frame.iloc[order].reset_index(drop=True), table.id)


def positions(table: Table, subjects: Table) -> np.ndarray:
    """Find each row's subject."""
    remedy = "Check that the ids are spelt alike, or drop those rows."
    return table.positions_in(subjects.ids, "subjects", remedy)


def other_columns(table: Table, used: list[str | None], written: list[str]) -> pd.DataFrame:
    """Give the columns that pass into the result, beside those that are written there."""
    others = [name for name in table.frame.columns if name not in (table.id, *used)]
    if taken := [name for name in (table.id, *others) if name in written]:
        raise DataError(
            f"{table.name} has the column {listed(taken)}, a name that the result needs. "
            "Rename or drop it."
        )
    columns = {name: table.column(name).array for name in others}
    return pd.DataFrame(columns, index=range(len(table.frame)))
