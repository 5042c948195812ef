"""Ways in which the measurements and the events can depart from the model."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jointrec_bayes.checks.score_test import Discrepancy
from jointrec_bayes.data.groups import group_members, group_name

_FEWEST = 5
_MOST_EARLIER = 3


def marker_over_time(ledger: pd.DataFrame, size: int) -> Iterator[Discrepancy]:
    """Compare the mean residual with zero, in each fifth of the measurements by time."""
    period = np.searchsorted(np.quantile(ledger["time"], [0.2, 0.4, 0.6, 0.8]), ledger["time"])
    for _, rows in ledger.groupby(period):
        measure = f"mean residual at times {rows['time'].min():.3g} to {rows['time'].max():.3g}"
        yield _mean(measure, rows, "first", 0.0, size)


def normality(rows: pd.DataFrame, noun: str, size: int) -> Iterator[Discrepancy]:
    """Compare tails and skew with a normal's, by measures that one outlier cannot swamp."""
    yield _mean(f"mean absolute standardised {noun}", rows, "size", np.sqrt(2 / np.pi), size)
    yield _mean(f"share of {noun} above zero", rows, "above", 0.5, size)


def counts_over_time(ledger: pd.DataFrame, cuts: np.ndarray, size: int) -> Iterator[Discrepancy]:
    """Compare events with their compensator, between the cuts."""
    period = np.searchsorted(cuts, ledger["time"])
    starts = ["entry", *(f"{cut:.3g}" for cut in cuts)]
    for k, (start, stop) in enumerate(zip(starts, [*starts[1:], "the end"], strict=True)):
        yield from _count(f"events from {start} to {stop}", ledger[period == k], size)


def counts_by_group(
    ledger: pd.DataFrame, groups: pd.DataFrame, cuts: np.ndarray
) -> Iterator[Discrepancy]:
    """Compare each group's events in all, and late, which tests a group that is in the model."""
    middle = cuts[len(cuts) // 2]
    for key, members in group_members(groups):
        name = group_name(groups, key)
        rows = ledger[ledger["subject"].isin(members)]
        yield from _count(f"events with {name}", rows, len(groups))
        late = rows[rows["time"] > middle]
        yield from _count(f"events with {name} after {middle:.3g}", late, len(groups))


def counts_by_history(ledger: pd.DataFrame, size: int) -> Iterator[Discrepancy]:
    """Compare events with their compensator, by the number of earlier ones."""
    for earlier, rows in ledger.groupby(ledger["earlier"].clip(upper=_MOST_EARLIER)):
        more = " or more" * (earlier == _MOST_EARLIER)
        yield from _count(f"events after {earlier}{more} earlier", rows, size)


def curvature(ledger: pd.DataFrame, link: str, size: int) -> Iterator[Discrepancy]:
    """Give the score for adding the square of a link's feature."""
    if (variance := _covariance(ledger, link, link, f"{link}^2")) is not None:
        yield _weighted(f"variance of {link} at events", ledger, variance, size)


def drift(ledger: pd.DataFrame, link: str, size: int) -> Iterator[Discrepancy]:
    """Give the score for adding a link's product with time."""
    if (covariance := _covariance(ledger, link, "t", f"{link} t")) is not None:
        yield _weighted(f"covariance of {link} and time at events", ledger, covariance, size)


def _covariance(ledger: pd.DataFrame, x: str, y: str, product: str) -> pd.Series | None:
    """Centre each row's weighted product at the means that the model expects at events."""
    if ledger["is_event"].sum() < _FEWEST:
        return None
    totals = ledger.loc[~ledger["is_event"]].sum()
    mean_x, mean_y = totals[x] / totals["mass"], totals[y] / totals["mass"]
    crossed = mean_y * ledger[x] + mean_x * ledger[y]
    return ledger[product] - crossed + mean_x * mean_y * ledger["mass"]


def _mean(measure: str, rows: pd.DataFrame, column: str, expected: float, size: int) -> Discrepancy:
    by_subject = np.bincount(rows["subject"], rows[column] - expected, size)
    return Discrepancy(measure, rows[column].mean(), expected, by_subject)


def _count(measure: str, rows: pd.DataFrame, size: int) -> Iterator[Discrepancy]:
    found = _martingale(measure, rows, rows["mass"], size)
    if max(found.seen, found.expected) >= _FEWEST:
        yield found


def _weighted(measure: str, rows: pd.DataFrame, values: pd.Series, size: int) -> Discrepancy:
    found, events = _martingale(measure, rows, values, size), rows["is_event"].sum()
    return found._replace(seen=found.seen / events, expected=found.expected / events)


def _martingale(measure: str, rows: pd.DataFrame, values: pd.Series, size: int) -> Discrepancy:
    is_event = rows["is_event"]
    by_subject = np.bincount(rows["subject"], np.where(is_event, values, -values), size)
    return Discrepancy(measure, values[is_event].sum(), values[~is_event].sum(), by_subject)
