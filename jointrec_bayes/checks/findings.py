"""The table that `Fit.check` returns, and how it prints and plots."""

import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from jointrec_bayes.output import text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = ["check", "part", "measure", "seen", "expected", "p", "flag", "advice"]
# A test is flagged below the lesser of the first level and its equal share of the second.
LEVEL, LEVEL_OF_ALL = 0.01, 0.1
_BLUE, _VERMILION = "#0072B2", "#D55E00"


@dataclass(frozen=True)
class Finding:
    """One row. A test has a `p`, from its `statistic` and `replicates`; a rule has a limit."""

    check: str
    part: str
    measure: str
    seen: float
    expected: float
    advice: str
    p: float = np.nan
    flag: bool = False
    statistic: float = np.nan
    replicates: np.ndarray = field(default_factory=lambda: np.empty(0))


class Findings(pd.DataFrame):
    """A fit's checks, one row a finding. Selecting from it gives a plain DataFrame.

    ``seen`` and ``expected`` are values of ``measure``. Where there is no ``p``, ``expected`` is
    the limit past which the finding is flagged.
    """

    _metadata: ClassVar[list[str]] = ["_findings"]

    @classmethod
    def of(cls, findings: list[Finding]) -> "Findings":
        """Tabulate findings."""
        rows = [[getattr(each, name) for name in COLUMNS] for each in findings]
        table = cls(pd.DataFrame(rows, columns=COLUMNS).astype({"flag": bool}))
        table._findings = findings
        return table

    def plot(self) -> "Figure":
        """Draw each test's statistic over its replicates, and each rule's value by its limit."""
        import matplotlib.pyplot as plt

        rows = max(1, -(-len(self._findings) // 4))
        figure, grid = plt.subplots(rows, 4, figsize=(12, 2.1 * rows), layout="constrained")
        for axes, each in zip(grid.flat, self._findings, strict=False):
            if each.measure.startswith("not tested"):
                axes.set_axis_off()
                axes.set_title(f"{each.check}\n{each.part}\nnot tested", size=9, parse_math=False)
                continue
            colour, value = _VERMILION if each.flag else _BLUE, each.seen
            if len(each.replicates):
                axes.hist(each.replicates, bins=25, color="0.75")
                value, label = each.statistic, f"largest |z|, over replicates; p = {each.p:.2g}"
            else:
                axes.axvline(each.expected, color="0.4", linestyle="--")
                label = f"{each.measure} (dashed: {'limit' if np.isnan(each.p) else 'expected'})"
            axes.axvline(value, color=colour, linewidth=2.5)
            title = f"{'FLAG ' * each.flag}{each.check}\n{each.part}"
            axes.set_title(title, color=colour if each.flag else "k", size=9, parse_math=False)
            axes.set_xlabel(textwrap.fill(label, 45), size=8, parse_math=False)
            axes.set_yticks([])
            axes.spines[["left", "right", "top"]].set_visible(False)
        for axes in grid.flat[len(self._findings) :]:
            axes.remove()
        return figure

    def __repr__(self) -> str:
        if not self._is_whole:
            return super().__repr__()
        facts, lines = self._facts, [self._title]
        width = max(len(name) for name, _ in facts)
        for name, fact in facts:
            lead = f"  {name:<{width}}  "
            lines += textwrap.wrap(
                fact, 120, initial_indent=lead, subsequent_indent=" " * len(lead)
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str | None:
        return text.as_html(self._title, self._facts) if self._is_whole else super()._repr_html_()

    @property
    def _is_whole(self) -> bool:
        return list(self.columns) == COLUMNS and len(self) > 0

    @property
    def _title(self) -> str:
        untested = int(self["measure"].str.startswith("not tested").sum())
        title = f"Checks: {self['flag'].sum()} of {len(self) - untested} flagged"
        return title + f", {untested} NOT TESTED" * bool(untested)

    @property
    def _facts(self) -> text.Facts:
        facts = []
        for row in self.itertuples():
            fact = row.measure
            if not np.isnan(row.seen):
                against = "limit" if np.isnan(row.p) else "expected"
                fact += f": {row.seen:,.4g}, {against} {row.expected:,.4g}"
            fact += "" if np.isnan(row.p) else f", p = {row.p:.2g}"
            facts.append((f"{'FLAG' if row.flag else '    '} {row.check} [{row.part}]", fact))
            facts += [("", f"-> {row.advice}")] * row.flag
        note = "Each test shows its worst comparison, and p allows for that choice."
        rule = f"A flag needs p below {LEVEL}, and below {LEVEL_OF_ALL} / tests."
        return [*facts, ("", f"{note} {rule}")]
