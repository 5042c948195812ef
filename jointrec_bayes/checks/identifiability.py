"""Read from the draws whether the data, or the priors, decide the associations."""

from collections.abc import Iterator

import numpy as np

from jointrec_bayes.checks.findings import Finding
from jointrec_bayes.checks.ledgers import moving_links
from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.predictor import Grid
from jointrec_bayes.design.priors import PriorSet
from jointrec_bayes.design.segments import event_moments
from jointrec_bayes.errors import IdentifiabilityWarning, listed, warn
from jointrec_bayes.posterior.state import Posterior

MAX_CORRELATION = 0.95
# Beyond this, the 95 % interval of the rate ratio for one sd spans about a factor of five.
MAX_WIDTH = 0.2
MIN_SLOPE_SPREAD = 1 / 3
# At the 0.05 that ArviZ uses, the frailty loading is flagged in half of sound trials of 200.
MAX_SENSITIVITY = 0.1
_FEWEST_DRAWS = 200
_POWERS = (0.99, 1.01)


def warn_if_weak(posterior: Posterior, priors: PriorSet) -> None:
    """Warn once of every link that the data barely identify."""
    weak = [
        f"{each.part}: {each.measure} is {each.seen:.2f} (limit {each.expected:.2f}). {each.advice}"
        for each in identifiability(posterior, priors)
        if each.flag
    ]
    if weak:
        warn(f"Some links are weakly identified. {' '.join(weak)}", IdentifiabilityWarning)


def identifiability(posterior: Posterior, priors: PriorSet) -> Iterator[Finding]:
    """Check each process's links against each other, their priors and the spread of slopes."""
    if _has_draws(posterior):
        for process in posterior.blueprint.processes:
            yield from _correlation(posterior, process)
            yield from _learning(posterior, priors, process)
            yield from _slope_spread(posterior, process)
            yield from _floors(priors, process)


def prior_sensitivity(posterior: Posterior, priors: PriorSet) -> Iterator[Finding]:
    """Power-scale each parameter's own prior (Kallioinen et al. 2024), and give each part's worst.

    Baselines are left out, since they are smoothed on purpose.
    """
    if not _has_draws(posterior):
        return
    from arviz_stats.base import array_stats  # A second to import, which predictions do not need.

    layout = posterior.blueprint.layout
    densities = priors.log_densities(posterior.flat)
    smoothing = [process.roughness for process in posterior.blueprint.processes]
    for group in layout.groups:
        found = {}
        for term, k in zip(group.terms, group.positions, strict=True):
            density = densities[:, k]
            if layout.parameters[k].role != "baseline" and k not in smoothing and np.ptp(density):
                # So near a power of 1, the weights are too even to need Pareto smoothing.
                weights = [np.exp((power - 1) * (density - density.max())) for power in _POWERS]
                lower, upper = (each[None] / each.sum() for each in weights)
                draws = posterior.flat[None, :, k]
                found[term] = float(array_stats.power_scale_sense(draws, lower, upper, *_POWERS))
        if found:
            worst = max(found, key=found.__getitem__)
            leaning = [term for term, value in found.items() if value > MAX_SENSITIVITY]
            advice = (
                f"The prior moves {', '.join(leaning or [worst])}. Refit under another plausible "
                "prior, and report both."
            )
            row = (f"sensitivity of {worst}", found[worst], MAX_SENSITIVITY, advice)
            yield Finding("prior sensitivity", group.part, *row, flag=bool(leaning))


def _has_draws(posterior: Posterior) -> bool:
    return len(posterior.flat) >= _FEWEST_DRAWS and not posterior.prior_only


def _correlation(posterior: Posterior, process: ProcessDesign) -> Iterator[Finding]:
    # A link's interactions correlate with it by their coding alone.
    pairs = zip(process.columns, process.coefficients, strict=True)
    links = {
        column.label: k
        for column, k in pairs
        if column.link and not column.link.bend and len(column.pieces) == 1
    }
    if len(links) > 1:
        sizes = np.abs(np.triu(np.corrcoef(posterior.flat[:, list(links.values())].T), 1))
        first, second = (list(links)[k] for k in np.unravel_index(sizes.argmax(), sizes.shape))
        advice = "The data inform only their combination: keep one, or interpret them together."
        row = (f"|correlation| of {first} and {second}", sizes.max(), MAX_CORRELATION, advice)
        flag = bool(sizes.max() > MAX_CORRELATION)
        yield Finding("link correlation", process.part.name, *row, flag=flag)


def _learning(posterior: Posterior, priors: PriorSet, process: ProcessDesign) -> Iterator[Finding]:
    widths, quartiles = {}, [0.25, 0.75]
    for column, k in zip(process.columns, process.coefficients, strict=True):
        # A stated prior may be narrow on purpose; power scaling reports on it.
        if column.link and (prior := priors.slots[k].prior) and not priors.slots[k].stated:
            after = np.quantile(posterior.flat @ priors.matrix[k], quartiles)
            widths[column.label] = np.ptp(after) / np.ptp(prior.uncut().ppf(quartiles))
    if widths:
        worst = max(widths, key=widths.__getitem__)
        weak = [label for label, width in widths.items() if width > MAX_WIDTH] or [worst]
        advice = f"The data say little about {listed(weak)}: drop a link, or state a prior for it."
        row = (f"posterior over prior width of {worst}", widths[worst], MAX_WIDTH, advice)
        flag = bool(widths[worst] > MAX_WIDTH)
        yield Finding("learning from data", process.part.name, *row, flag=flag)


def _floors(priors: PriorSet, process: ProcessDesign) -> Iterator[Finding]:
    pairs = zip(process.columns, process.coefficients, strict=True)
    if floored := [column.label for column, k in pairs if priors.slots[k].is_floored]:
        advice = (
            f"The measurements cannot show that subjects differ in {listed(floored)}, "
            "so the default prior has no scale to go by: drop the link, or state a prior for it."
        )
        row = ("the number of links whose feature barely varies", len(floored), 0, advice)
        yield Finding("feature variation", process.part.name, *row, flag=True)


def _slope_spread(posterior: Posterior, process: ProcessDesign) -> Iterator[Finding]:
    blueprint, cohort = posterior.blueprint, posterior.cohort
    for link in (link for link in moving_links(process) if link.kind == "slope"):
        grid = Grid.at(blueprint, cohort, event_moments(cohort, process.part))
        variance = sum(
            np.mean(each.values(grid.times.shape) ** 2)
            * posterior.flat[:, blueprint.layout.sds[each.effect]] ** 2
            for each in grid.feature(link)
            if each.effect is not None
        )
        if np.any(variance):
            share = np.sqrt(np.quantile(variance, 0.05) / np.median(variance))
            advice = f"Subjects' slopes may not differ at all: drop {link.label}."
            measure = f"5th percentile over median of the sd of {link.label}"
            row = (measure, share, MIN_SLOPE_SPREAD, advice)
            flag = bool(share < MIN_SLOPE_SPREAD)
            yield Finding("slope variation", process.part.name, *row, flag=flag)
