"""The result of scoring, and how it prints."""

from dataclasses import dataclass

import pandas as pd

from jointrec_bayes.output import text

_TITLE = "Forecast scores"


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """The accuracy of forecasts. Each estimate is both ``mean`` and ``median`` of its row.

    Attributes
    ----------
    scores : pandas.DataFrame
        By ``landmark``, ``outcome`` (``count``, ``any_event``, ``death``), ``model`` and
        ``quantity`` (``squared_error``, ``brier``, ``auc``, ``observed_over_expected``).
    differences : pandas.DataFrame
        Each ``model``'s score less that of each earlier ``reference``, on the same subjects.
    calibration : pandas.DataFrame
        For each ``fifth`` of predicted risk, the ``subjects``, the weighted mean ``observed`` and
        ``expected``, and their ratio.
    counts : pandas.DataFrame
        For each landmark, how many were at risk, had events and were left out, and why.
    horizon, prob : float
        The window's length, and the level of the intervals.
    """

    scores: pd.DataFrame
    differences: pd.DataFrame
    calibration: pd.DataFrame
    counts: pd.DataFrame
    horizon: float
    prob: float

    def __repr__(self) -> str:
        return text.as_text(_TITLE, self._facts, self._headline)

    def _repr_html_(self) -> str:
        return text.as_html(_TITLE, self._facts, self._headline)

    @property
    def _facts(self) -> text.Facts:
        facts = [("horizon", f"{self.horizon:g}"), ("intervals", f"{100 * self.prob:g} %")]
        for landmark, row in self.counts.set_index("landmark").iterrows():
            told = [f"{name.replace('_', ' ')} {n:,}" for name, n in row.items()]
            split = row.index.get_loc("left_out")
            reasons = [said for said, n in zip(told[split:], row.iloc[split:], strict=True) if n]
            facts.append((f"landmark {landmark:g}", ", ".join(told[:split])))
            if reasons:
                facts.append(("", f"{reasons[0]}: {', '.join(reasons[1:])}"))
        return [*facts, ("tables", ".scores, .differences, .calibration, .counts")]

    @property
    def _headline(self) -> pd.DataFrame:
        table = self.scores.set_index(["landmark", "outcome", "quantity", "model"])
        return table[["mean", "lower", "upper"]].rename(columns={"mean": "estimate"})
