"""Rate ratios that state their increment, their units and what is held fixed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.errors import IdentifiabilityWarning, warn
from jointrec_bayes.posterior.comparisons import Comparisons
from jointrec_bayes.posterior.contrasts import Change, links_of, log_ratios, read_changes
from jointrec_bayes.posterior.estimates import COLUMNS, Estimates, as_dataset, summarise
from jointrec_bayes.posterior.spread import feature_sd, is_supported, person_time
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.posterior.wording import (
    conditions,
    deterioration,
    held_fixed,
    link_unit,
    step_unit,
)

_UNSUPPORTED = (
    "No subject's trajectory supports this contrast: the random effects that would make the "
    "change are themselves held fixed, so the ratio is an extrapolation of the model."
)


@dataclass(frozen=True)
class Ratio:
    """Draws of one log ratio, and the words that go with it."""

    part: str
    term: str
    quantity: str
    logs: np.ndarray
    increment: float | str
    unit: str
    held_fixed: str
    note: str


def rate_ratios(posterior: Posterior, prob: float, draws: bool) -> Estimates:
    """Give the ratios that show each term, and for each link also per SD of its feature."""
    ratios = [each for p in posterior.blueprint.processes for each in _process_ratios(posterior, p)]
    return _report(ratios, len(posterior.flat), prob, draws)


def contrast(
    posterior: Posterior,
    changes: Mapping[str, Any],
    at: Mapping[str, Any],
    part: str | None,
    prob: float,
    draws: bool,
) -> Estimates:
    """Give the ratio of two states that differ as stated."""
    process, spec = posterior.processes(part)[0], posterior.blueprint.spec
    stated = read_changes(posterior, process, changes, at)
    (logs,) = log_ratios(posterior, process, [stated])
    moved = {name: change for name, change in stated.items() if change.before != change.after}
    links = links_of(process)
    units = {name: link_unit(spec, links[name]) if name in links else "" for name in moved}
    words = [
        f"{name} {c.after:+g} {units[name]}"
        if c.relative
        else f"{name} from {c.before} to {c.after} {units[name]}"
        for name, c in moved.items()
    ]
    notes = [
        deterioration(
            spec, links[name], change.after - change.before, logs if len(moved) == 1 else None
        )
        for name, change in moved.items()
        if name in links
    ]
    if moved.keys() & links and not is_supported(
        person_time(posterior, process)[0], process, stated
    ):
        notes.append(_UNSUPPORTED)
        warn(_UNSUPPORTED, IdentifiabilityWarning)
    ratio = Ratio(
        process.part.name,
        ", ".join(moved),
        "rate_ratio",
        logs,
        "; ".join(each.strip() for each in words),
        "; ".join(filter(None, units.values())),
        held_fixed(posterior, process, list(moved), {n: c.after for n, c in stated.items()}),
        " ".join(filter(None, notes)),
    )
    return _report([ratio], len(logs), prob, draws)


def _report(ratios: list[Ratio], count: int, prob: float, draws: bool) -> Estimates:
    values = np.exp(np.array([ratio.logs for ratio in ratios]).reshape(len(ratios), count).T)
    keys, words = ("part", "term", "quantity"), ("increment", "unit", "held_fixed", "note")
    table = pd.DataFrame(
        [{key: getattr(r, key) for key in keys + words} for r in ratios], columns=keys + words
    )
    if draws:
        labels = {key: ("ratio", table[key].to_numpy()) for key in keys}
        return as_dataset({(None, "rate_ratio"): values}, ("draw", "ratio"), labels)
    table[list(COLUMNS)] = summarise(values, prob)
    return table[[*keys, *COLUMNS, *words]]


def _process_ratios(posterior: Posterior, process: ProcessDesign) -> Iterator[Ratio]:
    spec, name, links = posterior.blueprint.spec, process.part.name, links_of(process)
    grid, weights = person_time(posterior, process)
    comparisons = Comparisons(posterior, process, grid, weights)
    rows = comparisons.listed()
    signed = [list(row.contrasts()) for row in rows]
    each_log = iter(log_ratios(posterior, process, [c for terms in signed for _, c in terms]))
    supported = cache(lambda label: is_supported(grid, process, {label: Change(0.0, 1.0)}))
    sd_of = cache(lambda label: feature_sd(posterior, grid, weights, links[label]))
    for row, terms in zip(rows, signed, strict=True):
        logs = np.sum([sign * next(each_log) for sign, _ in terms], axis=0)
        mover, step = next(iter(row.steps.items()))
        held = held_fixed(posterior, process, list(row.steps), row.at)
        notes = [_UNSUPPORTED] * (mover in links and not supported(mover))
        notes += conditions(comparisons, row)
        if mover not in links or mover not in comparisons.lone:
            size = 1.0 if comparisons.levels(mover) else step.after - step.before
            unit = " x ".join(step_unit(comparisons, *each) for each in row.steps.items())
            yield Ratio(name, row.term, "rate_ratio", logs, size, unit, held, " ".join(notes))
            continue
        link, sizes = links[mover], {"rate_ratio": np.ones(1)}
        # An SD over all follow-up would not be that at the one time of a row.
        if spec.time not in row.at or spec.time in comparisons.lone:
            sizes["rate_ratio_per_sd"] = sd_of(mover)
        for quantity, scale in sizes.items():
            size, scaled = float(np.median(scale)) * link.per, logs * scale
            direction = deterioration(spec, link, size, scaled) if len(row.steps) == 1 else ""
            note = " ".join(filter(None, [direction, *notes]))
            yield Ratio(name, row.term, quantity, scaled, size, link_unit(spec, link), held, note)
