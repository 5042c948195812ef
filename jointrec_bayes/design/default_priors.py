"""Default priors that are weakly informative on the data's own scale.

Each parameter has one slot, whose prior applies to a linear combination of parameters: an intercept
is taken at the covariates' means, a main effect at the means of what it interacts with, and a
spline's coefficients as a level, a trend and bends. That makes them blind to units and origins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint, MarkerDesign, ProcessDesign, Site, Stratum
from jointrec_bayes.design.columns import Column
from jointrec_bayes.design.families import StudentT
from jointrec_bayes.design.layout import ONE
from jointrec_bayes.design.measurements import measurements
from jointrec_bayes.design.predictor import Grid
from jointrec_bayes.design.preliminary import PreliminaryFit, preliminary_fit, with_censored_filled
from jointrec_bayes.design.segments import exposure
from jointrec_bayes.errors import DataError
from jointrec_bayes.spec.calculus import evaluate
from jointrec_bayes.spec.prior import Prior

_TREND = "the log baseline's linear rise over half of the knots"


@dataclass(frozen=True)
class Slot:
    """One prior.

    It applies to the sum of `weights` x parameters. Without a `prior` that sum is
    Normal(0, the parameter at `shrunk_by`). `start` is a first guess, `step` a typical
    uncertainty, and a positive quantity is sampled on a log scale below about `knee`. A link's
    slot `is_floored` if its feature varies too little to scale the prior by.
    """

    weights: dict[int, float]
    prior: Prior | None
    start: float
    step: float
    knee: float = 0.0
    applies_to: str = "itself"
    shrunk_by: int | None = None
    stated: bool = False
    is_floored: bool = False


def default_slots(blueprint: Blueprint, cohort: Cohort) -> list[Slot]:
    """Give every parameter's slot, scaled to a cohort."""
    layout = blueprint.layout
    slots: dict[int, Slot] = {}
    fits = {m.part.name: _add_marker(slots, blueprint, cohort, m) for m in blueprint.markers}
    for _, _, position in layout.correlations:
        slots[position] = Slot({position: 1}, Prior("Uniform", lower=-1, upper=1), 0.0, 0.2)
    for process in blueprint.processes:
        _add_process(slots, blueprint, cohort, process, fits)
    for frailty in layout.frailties:
        prior = Prior("HalfNormal", sigma=1 if frailty.kind == "lognormal" else 2)
        slots[frailty.scale] = Slot({frailty.scale: 1}, prior, 0.5, 0.1, knee=0.2)
        for _, loading in frailty.loadings:
            slots[loading] = Slot({loading: 1}, Prior("Normal", sigma=2), 0.0, 0.3)

    return [slots[position] for position in range(len(layout))]


def _centred(
    columns: Sequence[Column], values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take from each column what its margins explain.

    Returns the map from coefficients to those of the remainders, and each remainder's spread.
    """
    scaled = values * np.sqrt(weights / weights.sum())
    sizes = np.linalg.norm(scaled, axis=1)
    sizes[sizes == 0] = 1
    explained, spreads = np.zeros((len(columns), len(columns))), sizes.copy()
    factors = [{piece.factor for piece in column.pieces} for column in columns]
    for j, own in enumerate(factors):
        if margins := [k for k, other in enumerate(factors) if other < own]:
            basis = scaled[margins] / sizes[margins, None]
            shares = np.linalg.lstsq(basis.T, scaled[j])[0]
            remainder = np.linalg.norm(scaled[j] - shares @ basis)
            explained[margins, j] = shares / sizes[margins]
            spreads[j] = remainder if remainder > 1e-9 * sizes[j] else sizes[j]
    return np.linalg.inv(np.eye(len(columns)) - explained), spreads


def _coefficient(row: np.ndarray, positions: Sequence[int], own: int, sd: float) -> Slot:
    weights = {k: w for k, w in zip(positions, row.tolist(), strict=True) if w or k == own}
    meaning = "its effect at the mean of what it interacts with" if len(weights) > 1 else "itself"
    return Slot(weights, Prior("Normal", sigma=sd), 0.0, sd / 20, applies_to=meaning)


def _add_marker(
    slots: dict[int, Slot], blueprint: Blueprint, cohort: Cohort, marker: MarkerDesign
) -> PreliminaryFit:
    measured = measurements(blueprint, cohort, marker)
    if len(np.unique(measured.y)) < 2:
        raise DataError(
            f"visits[{marker.part.name!r}] has fewer than two different values, so it cannot be "
            "modelled. Check the column, or leave the marker out."
        )
    measured = with_censored_filled(measured)
    rough, equal = marker.family.rough(measured.y, measured.subject), np.ones(len(measured.y))
    x, z = measured.x[: len(marker.fixed)], measured.z
    mean, sd = float(np.mean(rough - measured.offset)), float(np.std(rough - measured.offset))
    # On the logit and log scales a unit is a typical effect, whatever the data's spread.
    sd = sd if marker.sigma != ONE else max(sd, 1.0)
    mixing, spreads = _centred(marker.fixed, x, equal)
    fitted = np.linalg.lstsq((x / spreads[:, None]).T, rough - measured.offset)[0] / spreads
    preliminary, sigma = preliminary_fit(marker, measured), sd / 2
    if isinstance(marker.family, StudentT):
        # From a start that outliers have moved, the stand-ins would not tell which they are.
        fitted, sigma = preliminary.beta, preliminary.sigma
    # Without an intercept, the other columns have to carry the marker's level.
    has_intercept = Column(()) in marker.fixed
    size = sd if has_intercept else float(np.hypot(mean, sd))
    for j, position in enumerate(marker.beta):
        slot = _coefficient(mixing[j], marker.beta, position, 2.5 * size / spreads[j])
        if not marker.fixed[j].pieces:
            prior = Prior("Normal", mu=mean, sigma=2.5 * sd)
            slot = replace(slot, prior=prior, applies_to="the marker at the mean of every term")
        slots[position] = replace(slot, start=float(mixing[j] @ fitted))
    own = {
        "sigma": (Prior("HalfNormal", sigma=2 * sd), sigma, sigma / 10, 10 * sd),
        "nu": (Prior("Gamma", alpha=2, beta=0.1), 8.0, 2.0, 300.0),
        "dispersion": (Prior("LogNormal", mu=1, sigma=2), 3.0, 0.5, 1e4),
    }
    for term, position in zip(marker.family.terms, marker.scales, strict=True):
        slots[position] = Slot({position: 1}, *own[term])
    _add_sites(slots, marker.sites, sd)

    mixing, spreads = _centred(marker.random, z, equal)
    effect_sizes = np.linalg.norm(np.linalg.inv(mixing) * sd / spreads, axis=1)
    for effect, typical in zip(marker.effects, effect_sizes.tolist(), strict=True):
        position, prior = blueprint.layout.sds[effect], Prior("HalfNormal", sigma=2 * typical)
        slots[position] = Slot({position: 1}, prior, typical / 2, typical / 20, knee=typical / 10)
    return preliminary


def _add_sites(slots: dict[int, Slot], sites: tuple[Site, ...], scale: float) -> None:
    for site in sites:
        prior = Prior("HalfNormal", sigma=scale)
        slots[site.sd] = Slot({site.sd: 1}, prior, 0.3 * scale, 0.1 * scale, knee=0.3 * scale)
        slots |= {k: Slot({k: 1}, None, 0.0, 1.0, shrunk_by=site.sd) for k in site.positions}


def _add_process(
    slots: dict[int, Slot],
    blueprint: Blueprint,
    cohort: Cohort,
    process: ProcessDesign,
    fits: dict[str, PreliminaryFit],
) -> None:
    spans = exposure(blueprint.spec, cohort, process.part, process.baseline.jumps)
    if not len(spans):
        raise DataError(f"events: no subject is ever at risk of {process.part.name}.")
    times, weights = spans.nodes(4, 1.0)
    grid = Grid(blueprint, cohort, spans, times)
    frame = blueprint.frame(process.part, cohort, spans, times)
    columns = [Column(()), *process.columns]
    values = frame.values(columns)
    # A latent feature stands in as its typical level plus or minus its spread, with no trend.
    signs = np.array([1, -1, -1, 1])[:, None] * np.array([1, -1])[:, None, None]
    values = np.stack([values, values], axis=1)
    links = {column.link for column in columns if column.link}
    scales = {link: fits[link.marker].scale_of(grid.feature(link), weights) for link in links}
    for row, column in zip(values, columns, strict=True):
        if column.link:
            level, spread, _ = scales[column.link]
            if column.link.bend:
                # Over the marker's range, a natural spline's columns vary by about a quarter.
                at_level = frame.bases[column.link.bend.label](np.array([level]))
                level, spread = at_level[column.bend].item(), 0.25
            row *= level + spread * signs
    mixing, spreads = _centred(
        columns, values.reshape(len(columns), -1), np.tile(weights.ravel(), 2)
    )
    for j, position in enumerate(process.coefficients, start=1):
        slot = _coefficient(mixing[j, 1:], process.coefficients, position, 2 / spreads[j])
        link = columns[j].link
        slots[position] = replace(slot, is_floored=bool(link and scales[link].is_floored))

    offset = sum(evaluate(each, frame.lookup).value for each in process.part.parsed.offsets)
    events = max(cohort.count(process.part.name).sum(), 0.5)
    crude = float(np.log(events) - np.logaddexp.reduce((np.log(weights) + offset).ravel()))
    at_means = dict(zip(process.coefficients, mixing[0, 1:].tolist(), strict=True))
    for stratum in process.strata:
        share = weights * grid.membership(process, stratum.level)
        share = share if share.any() else weights
        clock = times - spans.origin
        _add_baseline(slots, process, stratum, clock, share / share.sum(), crude, at_means)
    _add_sites(slots, process.sites, 1.0)
    if process.roughness is not None:
        prior = Prior("LogNormal", mu=np.log(0.3), sigma=1)
        slots[process.roughness] = Slot({process.roughness: 1}, prior, 0.3, 0.2, knee=100.0)


def _add_baseline(
    slots: dict[int, Slot],
    process: ProcessDesign,
    stratum: Stratum,
    clock: np.ndarray,
    share: np.ndarray,
    crude: float,
    at_means: dict[int, float],
) -> None:
    """Set one stratum's slots: its level, then a spline's trend, then the bends or steps."""
    baseline, block = process.baseline, stratum.log_rate
    means = [float(np.sum(share * column)) for column in baseline.columns(clock)]
    level = at_means | dict(zip(block, means, strict=True))
    meaning = "the log rate at the mean of every term"
    if stratum.shape is not None:
        typical = float(np.sum(share * clock))
        level[stratum.shape] = np.log(typical)
        crude += np.log(typical)
        meaning = f"the log cumulative rate to time {typical:.3g}, at the mean of every term"
        # The shape multiplies log time, which varies little where time is age.
        logs = np.log(np.maximum(clock, 1e-300))
        spread = float(np.sqrt(np.sum(share * (logs - np.sum(share * logs)) ** 2)))
        prior = Prior("HalfNormal", sigma=2.5 / min(spread, 1))
        slots[stratum.shape] = Slot({stratum.shape: 1}, prior, 1.0, 0.1, knee=1.0)
    prior = Prior("Normal", mu=crude, sigma=2.5)
    slots[block[0]] = Slot(level, prior, crude, 0.1, applies_to=meaning)
    if baseline.size == 1:
        return

    def over_block(row: np.ndarray) -> dict[int, float]:
        return dict(zip(block, row.tolist(), strict=True))

    axis, differences = baseline.positions(), np.diff(np.eye(baseline.size), axis=0)
    meaning = "a step of the log baseline"
    if baseline.kind == "spline":
        trend, meaning = over_block(axis / (axis @ axis)), "a bend of the log baseline"
        slots[block[1]] = Slot(trend, Prior("Normal", sigma=2.5), 0.0, 0.2, applies_to=_TREND)
        spacing = np.diff(axis)[:, None]
        differences = np.diff(differences / spacing * spacing.max(), axis=0)
    for position, row in zip(block[-len(differences) :], differences, strict=True):
        slots[position] = Slot(over_block(row), None, 0.0, 1.0, 0.0, meaning, process.roughness)
