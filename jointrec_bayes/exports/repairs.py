"""Count what was changed on the way from an export to a table, and say so once."""

import numpy as np
import pandas as pd

from jointrec_bayes.errors import DataWarning, listed, warn


class Repairs:
    """The repairs of one call."""

    def __init__(self, id: str) -> None:
        self._id = id
        self._counts: dict[str, int] = {}
        self._lines: list[str] = []

    def note(self, repair: str, ids: pd.Index, rows: np.ndarray) -> None:
        """Record a repair of the marked rows, if there are any."""
        if count := int(rows.sum()):
            self._counts[repair] = count
            self._lines.append(f"{repair}: {count:,} ({self._id} {listed(ids[rows].unique())})")

    def report(self, name: str, result: pd.DataFrame) -> pd.DataFrame:
        """Warn of the repairs, and attach their counts to the result."""
        if self._lines:
            heading = f'Repairs made for {name}, also counted in .attrs["repairs"]:'
            warn("\n- ".join([heading, *self._lines]), DataWarning)
        result.attrs = {"repairs": self._counts}
        return result
