"""The words that go with a ratio: its units, what is held fixed, and which way is worse."""

from typing import Any

import numpy as np

from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.families import FAMILIES
from jointrec_bayes.posterior.comparisons import Comparison, Comparisons, shown
from jointrec_bayes.posterior.contrasts import HISTORY, Change, process_inputs
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.factors import Link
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


def step_unit(comparisons: Comparisons, name: str, step: Change) -> str:
    """Say what a variable's step in a comparison is, or for a lone number, what it is one of."""
    before, after = shown(step.before), shown(step.after)
    if comparisons.levels(name):
        return f"{name} {after} against {before}"
    if name not in comparisons.lone:
        return f"{name} from {before} to {after}"
    return "earlier events" if name == HISTORY else f"units of {name}"


def conditions(comparisons: Comparisons, comparison: Comparison) -> list[str]:
    """Say where a comparison holds, in enough words to repeat it with `contrast`."""
    at, time, sentences = dict(comparison.at), comparisons.time, []
    mover, *others = comparison.steps
    if others:
        steps = [(name, comparison.steps[name]) for name in others]
        ends = ", ".join(f"{name} {shown(c.after)} against {shown(c.before)}" for name, c in steps)
        sentences.append(f"An interaction: a ratio of rate ratios, at {ends}.")
    if mover not in comparisons.lone and not comparisons.levels(mover):
        sentences.append("Across its quartiles, or its range if they tie.")
    if time in at and time not in comparisons.lone:
        sentences.append(f"At {time} = {shown(at.pop(time))}.")
    if at:
        sentences.append(f"With {', '.join(f'{name} at {shown(v)}' for name, v in at.items())}.")
    return sentences


def held_fixed(
    posterior: Posterior, process: ProcessDesign, moved: list[str], at: dict[str, Any]
) -> str:
    """List what a ratio conditions on."""
    blueprint = posterior.blueprint
    index = blueprint.processes.index(process)
    inputs = process_inputs(process, (*moved, *at))
    names = dict.fromkeys([blueprint.spec.time, *inputs, *filter(None, [process.part.strata])])
    names |= dict.fromkeys(site.name for site in process.sites)
    held = [f"{n} = {shown(at[n])}" if n in at else n for n in names if n not in moved]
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
