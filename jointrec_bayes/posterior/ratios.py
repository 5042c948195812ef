"""Rate ratios that state their increment, their units and what is held fixed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.columns import Piece
from jointrec_bayes.design.predictor import Grid
from jointrec_bayes.errors import IdentifiabilityWarning, warn
from jointrec_bayes.posterior.contrasts import (
    HISTORY,
    Change,
    column_inputs,
    inputs_of,
    links_of,
    log_ratio,
    read_changes,
)
from jointrec_bayes.posterior.estimates import COLUMNS, Estimates, as_dataset, summarise
from jointrec_bayes.posterior.spread import feature_quartiles, feature_sd, is_supported, person_time
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.posterior.wording import (
    deterioration,
    held_fixed,
    link_unit,
    partners_of,
    piece_unit,
)
from jointrec_bayes.spec.factors import Basis, Category, Link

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
    """Give the ratio for each coefficient, and for each link also per SD of its feature."""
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
    logs = log_ratio(posterior, process, stated)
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
        held_fixed(posterior, process, list(moved), stated),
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
    spec, name = posterior.blueprint.spec, process.part.name
    grid, weights = person_time(posterior, process)
    # A curve's coefficients mean nothing one by one, so its variable is shown across its quartiles.
    curved = [
        v
        for c in process.columns
        for p in c.pieces
        if _is_curve(p, process)
        for v in inputs_of(p.factor)
    ]
    for column, position in zip(process.columns, process.coefficients, strict=True):
        needs = column_inputs(column)
        if {*needs} & {*curved} or needs == [spec.time]:
            continue
        logs, link, notes = posterior.flat[:, position], column.link, []
        held = held_fixed(posterior, process, needs, {})
        if len(column.pieces) > 1:
            notes.append("An interaction: a ratio of rate ratios.")
        elif partners := partners_of(process, column):
            notes.append(f"With {partners}.")
        if link is None:
            unit = " x ".join(piece_unit(posterior, piece) for piece in column.pieces)
            yield Ratio(name, column.label, "rate_ratio", logs, 1.0, unit, held, " ".join(notes))
            continue
        if not is_supported(grid, process, {link.label: Change(0.0, 1.0)}):
            notes.append(_UNSUPPORTED)
        spread = feature_sd(posterior, grid, weights, link)
        for quantity, size in (("rate_ratio", np.ones(1)), ("rate_ratio_per_sd", spread)):
            step = float(np.median(size)) * link.per
            direction = (
                [deterioration(spec, link, step, logs * size)] if len(column.pieces) == 1 else []
            )
            note = " ".join(filter(None, [*direction, *notes]))
            yield Ratio(
                name, column.label, quantity, logs * size, step, link_unit(spec, link), held, note
            )
    for variable in dict.fromkeys(curved):
        yield from _across_quartiles(posterior, process, grid, weights, variable)


def _is_curve(piece: Piece, process: ProcessDesign) -> bool:
    """Tell whether a piece is one of several that together bend one variable's effect."""
    if isinstance(piece.factor, Category | Link):
        return isinstance(piece.factor, Link) and piece.factor.bend is not None
    alone = [c.pieces[0].factor for c in process.columns if len(c.pieces) == 1]
    siblings = {
        f for f in alone if not isinstance(f, Category) and inputs_of(f) == inputs_of(piece.factor)
    }
    return isinstance(piece.factor, Basis) or len(siblings) > 1


def _across_quartiles(
    posterior: Posterior, process: ProcessDesign, grid: Grid, weights: np.ndarray, variable: str
) -> Iterator[Ratio]:
    """Contrast a curved variable's quartiles; if it is time, show its partners at those times."""
    spec, name = posterior.blueprint.spec, process.part.name

    def quartiles(of: str) -> list[Any]:
        if of in grid.cohort.coding.levels:
            return grid.cohort.coding.levels[of][:1] * 3
        if of in links:
            return feature_quartiles(posterior, grid, weights, links[of])
        frame = grid.blueprint.frame(process.part, grid.cohort, grid.segments, grid.times)
        values = frame.history if of == HISTORY else frame.lookup(of).value
        found = np.quantile(
            values + 0 * weights, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf"
        )
        return [float(f"{each:.3g}") for each in found]

    links = links_of(process)
    groups = [column_inputs(column) for column in process.columns]
    others = [
        other
        for other in dict.fromkeys(v for g in groups if variable in g for v in g)
        if other != variable
    ]
    bent = {column.link.label for column in process.columns if column.link and column.link.bend}
    lower, middle, upper = quartiles(variable)
    cases: list[tuple[str, Any, float | None]]
    if variable != spec.time:
        cases = [(variable, (lower, upper), None)]
    else:
        steps = {
            o: (tuple(quartiles(o)[::2]) if o in bent else links[o].per)
            if o in links
            else tuple(grid.cohort.coding.levels.get(o, [0, 1])[:2])
            for o in others
        }
        cases = [
            (other, step, time) for other, step in steps.items() for time in (lower, middle, upper)
        ]
    for term, change, time in cases:
        partners = dict.fromkeys(v for g in groups if term in g for v in g if v != term)
        at = {other: quartiles(other)[1] for other in partners} | (
            {} if time is None else {spec.time: time}
        )
        stated = read_changes(posterior, process, {term: change}, at)
        if isinstance(change, tuple):
            unit = f"{term} from {change[0]} to {change[1]}"
            size = 1.0 if term in grid.cohort.coding.levels else change[1] - change[0]
        else:
            unit, size = link_unit(spec, links[term]), change
        note = "Across its quartiles." if time is None else f"At {spec.time} = {time:g}."
        held = held_fixed(posterior, process, [term], stated)
        yield Ratio(
            name, term, "rate_ratio", log_ratio(posterior, process, stated), size, unit, held, note
        )
