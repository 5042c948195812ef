"""The words that go with a ratio: its units, what is held fixed, and which way is worse."""

import numpy as np

from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.columns import Column, Piece
from jointrec_bayes.design.families import FAMILIES
from jointrec_bayes.posterior.contrasts import Change, process_inputs
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.factors import Category, Factor, Link, PriorEvents
from jointrec_bayes.spec.specification import Specification


def per_time(spec: Specification) -> str:
    """Write "per year"."""
    return (
        f"per {spec.time_unit.removesuffix('s')}" if spec.time_unit else f"per unit of {spec.time}"
    )


def link_unit(spec: Specification, link: Link) -> str:
    """Name the units of a link's feature."""
    marker = next(marker for marker in spec.markers if marker.name == link.marker)
    unit = marker.unit or f"units of {marker.name}"
    if scale := FAMILIES[marker.family].scale:
        unit = f"units of the {scale} of {marker.name}"
    if link.kind == "area":
        return f"{unit} x {spec.time_unit or f'unit of {spec.time}'}"
    if link.kind == "shared" and link.effect not in ("Intercept", spec.time):
        return f"{unit} per unit of {link.effect}"
    is_rate = link.kind == "slope" or link.effect == spec.time
    return f"{unit} {per_time(spec)}" if is_rate else unit


def piece_unit(posterior: Posterior, piece: Piece) -> str:
    """Name what one unit of a column's factor is."""
    factor = piece.factor
    if isinstance(factor, Category):
        reference = factor.reference or posterior.blueprint.learnt.coding.levels[factor.label][0]
        return f"{factor.label} {piece.which} against {reference}"
    return "earlier events" if isinstance(factor, PriorEvents) else f"units of {factor.label}"


def partners_of(process: ProcessDesign, column: Column) -> str:
    """Say where the terms that a column interacts with are held."""
    wider = [other for other in process.columns if {*column.pieces} < {*other.pieces}]
    factors = (p.factor for other in wider for p in other.pieces if p not in column.pieces)
    return ", ".join(dict.fromkeys(f"{each.label} at {_origin(each)}" for each in factors))


def _origin(factor: Factor) -> str:
    """Say where a factor's columns are 0."""
    if isinstance(factor, Category):
        return "its reference level"
    return f"{factor.ref:g}" if isinstance(factor, Link) else "0"


def held_fixed(
    posterior: Posterior, process: ProcessDesign, moved: list[str], stated: dict[str, Change]
) -> str:
    """List what a ratio conditions on."""
    blueprint = posterior.blueprint
    index = blueprint.processes.index(process)
    names = dict.fromkeys(
        [blueprint.spec.time, *process_inputs(process), *filter(None, [process.part.strata])]
    )
    names |= dict.fromkeys(site.name for site in process.sites)
    held = [f"{n} = {stated[n].after}" if n in stated else n for n in names if n not in moved]
    is_frail = any(index in (f.process, *dict(f.loadings)) for f in blueprint.layout.frailties)
    return ", ".join([*held, *["frailty"] * is_frail])


def deterioration(spec: Specification, link: Link, step: float, logs: np.ndarray | None) -> str:
    """Say which way deterioration points, and what it does to the rate."""
    worse = next(marker.worse for marker in spec.markers if marker.name == link.marker)
    if worse is None:
        return ""
    sign = np.sign(step) * (1 if worse == "high" else -1)
    words = f"Deterioration is a {'higher' if worse == 'high' else 'lower'} {link.label}"
    if logs is None:
        return f"{words}."
    ratio = float(np.exp(np.median(sign * logs)))
    return f"{words}: {abs(step):.3g} that way goes with {ratio:.3g} times the rate."
