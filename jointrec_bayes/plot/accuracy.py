"""Observed against predicted outcomes, by fifth of predicted risk."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jointrec_bayes.errors import FormulaError, listed, listing_keywords, require_choice
from jointrec_bayes.plot import canvas
from jointrec_bayes.validation.scores import Scores

_OUTCOMES = {
    "count": "events per subject",
    "any_event": "chance of any event",
    "death": "chance of death",
}


@listing_keywords
def calibration(
    scores: Scores,
    *,
    outcome: str | None = None,
    landmark: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw `Scores.calibration`, with a row for each landmark and a column for each outcome.

    A bar is the interval of observed over expected, times the expected value.

    Parameters
    ----------
    scores : Scores
        From `jointrec_bayes.score`.
    outcome : {"count", "any_event", "death"}, optional
    landmark : float, optional
        By default, every outcome and landmark that was scored.
    ax : matplotlib.axes.Axes, optional
        For one outcome at one landmark.
    """
    if not isinstance(scores, Scores):
        raise FormulaError(f"calibration takes jr.score's result, not a {type(scores).__name__}.")
    table = scores.calibration
    models = list(table["model"].unique())
    if outcome is not None:
        require_choice("outcome", outcome, table["outcome"].unique())
        table = table[table["outcome"] == outcome]
    if landmark is not None:
        if landmark not in (scored := table["landmark"].unique().tolist()):
            raise FormulaError(
                f"landmark={landmark!r} was not scored. Choose from {listed(scored)}."
            )
        table = table[table["landmark"] == landmark]
    rows, columns = table["landmark"].nunique(), table["outcome"].nunique()
    if ax is None:
        figure = canvas.sheet(3 * columns + 1.2, 3.1 * rows)
        axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    elif rows * columns == 1:
        axes = [canvas.panel(ax)]
    else:
        raise FormulaError("ax holds one panel. Choose it with outcome= and landmark=.")
    entries = {}
    panels = table.groupby(["landmark", "outcome"], sort=False)
    for each, ((start, name), fifths) in zip(axes, panels, strict=True):
        for model, own in fifths.groupby("model", sort=False):
            entries[str(model)] = _fifths(each, own, models.index(model))
        top = max(each.get_xlim()[1], each.get_ylim()[1])
        each.axline((0, 0), slope=1, color=canvas.GREY, linewidth=0.8, zorder=0)
        each.set(xlim=(0, top), ylim=(0, top))
        each.set_title(f"From time {start:g} to {start + scores.horizon:g}", fontsize="medium")
        canvas.label(each, f"Predicted {_OUTCOMES[name]}", f"Observed {_OUTCOMES[name]}")
    canvas.legend(axes[columns - 1], entries)
    return canvas.figure_of(axes[0])


def _fifths(ax: Axes, table: pd.DataFrame, series: int) -> object:
    style, expected = canvas.dot(series), table["expected"].to_numpy()
    ax.vlines(expected, expected * table["lower"], expected * table["upper"], style["color"], lw=1)
    return ax.plot(expected, table["observed"].to_numpy(), **style)[0]
