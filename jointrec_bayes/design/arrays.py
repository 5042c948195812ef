"""All the arrays that the likelihood reads from one cohort."""

from dataclasses import dataclass, replace

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint, ProcessDesign
from jointrec_bayes.design.layout import Layout
from jointrec_bayes.design.marker_sums import MarkerSums, Remainder, Rivals, marker_arrays
from jointrec_bayes.design.measurements import measurements
from jointrec_bayes.design.predictor import Grid, Predictor
from jointrec_bayes.design.quadrature import NormalRule, Resolution, normal_rule, turned_rule
from jointrec_bayes.design.segments import Segments, event_moments, exposure
from jointrec_bayes.errors import DataError, counted, listed


@dataclass(frozen=True)
class Exposure:
    """A process's log intensity at time nodes, and the nodes' weights (nodes, segments)."""

    log_intensity: Predictor
    weights: np.ndarray


@dataclass(frozen=True)
class ProcessArrays:
    """A process's time at risk, each subject's event count, and the summed log intensity there."""

    exposure: Exposure
    count: np.ndarray
    at_events: Predictor


@dataclass(frozen=True)
class LateEntry:
    """Each terminal process's exposure before entry, and a rule over the random effects' prior.

    `scores` has standard normal nodes (nodes, subjects) for each effect.
    """

    exposures: tuple[Exposure, ...]
    scores: tuple[np.ndarray, ...]
    log_weights: np.ndarray


@dataclass(frozen=True)
class CohortArrays:
    """The data of the likelihood. Arrays over subjects end in an axis of length `size`."""

    layout: Layout
    markers: tuple[MarkerSums, ...]
    remainders: tuple[Remainder, ...]
    processes: tuple[ProcessArrays, ...]
    frailty_rule: NormalRule
    late_entry: LateEntry | None
    rivals: Rivals | None

    @property
    def size(self) -> int:
        """The number of subjects."""
        return self.processes[0].count.shape[0]

    @property
    def needs_effects(self) -> bool:
        """Whether anything but Gaussian measurements depends on the random effects."""
        predictors = [p.exposure.log_intensity for p in self.processes]
        return any(each.effects for each in (*predictors, *(r.eta for r in self.remainders)))


def cohort_arrays(
    blueprint: Blueprint, cohort: Cohort, resolution: Resolution, typical: np.ndarray, pooled: bool
) -> CohortArrays:
    """Lay a cohort out for parameters near `typical`.

    If `pooled`, terms that involve no latent effect keep only their total over subjects, and
    no `rivals` are kept.
    """
    markers, remainders, rivals = marker_arrays(blueprint, cohort, typical, pooled)
    processes = []
    for process in blueprint.processes:
        spans = exposure(blueprint.spec, cohort, process.part, process.baseline.jumps)
        stagger = resolution.staggered and process.baseline.kind == "spline"
        at_risk = lay_nodes(blueprint, cohort, process, spans, resolution.time, typical, stagger)
        events = Grid.at(blueprint, cohort, event_moments(cohort, process.part))
        at_events = events.totals(events.log_intensity(process), pooled)
        processes.append(ProcessArrays(at_risk, 1.0 * cohort.count(process.part.name), at_events))
    is_late = blueprint.spec.truncated and np.any(cohort.entry > 0)
    late_entry = _late_entry(blueprint, cohort, resolution, typical) if is_late else None
    frailty_rule = normal_rule(1, resolution.frailty)
    return CohortArrays(
        blueprint.layout, markers, remainders, tuple(processes), frailty_rule, late_entry, rivals
    )


def _late_entry(
    blueprint: Blueprint, cohort: Cohort, resolution: Resolution, typical: np.ndarray
) -> LateEntry:
    """Lay out the time before entry, and turn the nodes along the effects that matter for it."""
    layout, exposures = blueprint.layout, []
    theta, direction = np.append(typical, 1), np.zeros((len(layout.sds), len(cohort)))
    for cause in blueprint.causes:
        spans = exposure(blueprint.spec, cohort, cause.part, cause.baseline.jumps)
        entry = cohort.entry[spans.subject]
        spans = replace(spans, stop=np.minimum(spans.stop, entry)).take(spans.start < entry)
        exposures.append(lay_nodes(blueprint, cohort, cause, spans, resolution.time, typical))
        times, weights = spans.nodes(2, 1.0)
        for each in Grid(blueprint, cohort, spans, times).terms(cause):
            if each.effect is not None:
                loading = theta[each.right] * np.sum(weights * each.values(times.shape), axis=0)
                direction[each.effect] += np.bincount(spans.subject, loading, len(cohort))
    if not any(each.log_intensity.effects for each in exposures):
        return LateEntry(tuple(exposures), (), np.zeros((1, 1)))
    root = typical[list(layout.sds), None] * np.linalg.cholesky(layout.correlation(typical))
    scores, log_weights = turned_rule(root.T @ direction, resolution.effects)
    return LateEntry(tuple(exposures), tuple(scores), log_weights[:, None])


def lay_nodes(
    blueprint: Blueprint,
    cohort: Cohort,
    process: ProcessDesign,
    spans: Segments,
    nodes: int,
    typical: np.ndarray,
    stagger: bool = False,
) -> Exposure:
    """Put time nodes on segments, and lay a process's log intensity out on them."""
    spans = blueprint.cut_at_knots(process, spans, degree=1)
    rule = spans.staggered_nodes if stagger else spans.nodes
    times, weights = rule(nodes, process.grading(typical))
    grid = Grid(blueprint, cohort, spans, times)
    return Exposure(grid.predictor(grid.log_intensity(process)), weights)


def check_follow_up(blueprint: Blueprint, cohort: Cohort) -> None:
    """Refuse a model that is not finite somewhere on the follow-up, its very ends included."""
    for marker in blueprint.markers:
        measurements(blueprint, cohort, marker)
    for process in blueprint.processes:
        spans = exposure(blueprint.spec, cohort, process.part, [])
        ends = Grid(blueprint, cohort, spans, np.stack([spans.start, spans.stop]))
        ends.predictor(ends.terms(process))
        events = event_moments(cohort, process.part)
        if process.baseline.kind == "weibull" and (at_zero := events.stop == events.origin).any():
            ids = cohort.ids[np.unique(events.subject[at_zero])]
            raise DataError(
                f"events[{str(process.part.surv.status)!r}] marks an event with the clock at 0 in "
                f"{counted(int(at_zero.sum()), 'row')} ({ids.name} {listed(ids)}), where a Weibull "
                "rate is 0 or infinite. Choose another baseline, or give those rows some length."
            )
