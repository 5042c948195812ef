"""What a model learns from its training data and then keeps: levels and knots."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Coding, Cohort, Places
from jointrec_bayes.design.baseline import Baseline, learn_baseline
from jointrec_bayes.design.bases import Polynomial, Spline, learn_basis
from jointrec_bayes.design.columns import Bases, Frame
from jointrec_bayes.design.families import FAMILIES
from jointrec_bayes.design.segments import Segments, event_moments, exposure, moments
from jointrec_bayes.errors import DataError
from jointrec_bayes.spec.factors import Basis, Scale, columns_read
from jointrec_bayes.spec.parts import Marker, Process
from jointrec_bayes.spec.specification import Specification


@dataclass(frozen=True)
class Learnt:
    """Category levels, each part's bases by label, and each process's baseline."""

    coding: Coding
    bases: dict[str, dict[str, Polynomial | Spline]]
    baselines: dict[str, Baseline]

    def to_plain(self) -> dict[str, Any]:
        """Give the state as values that JSON can hold."""
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Learnt":
        """Rebuild the state."""
        bases = {
            part: {k: Spline(**v) if "knots" in v else Polynomial(**v) for k, v in held.items()}
            for part, held in plain["bases"].items()
        }
        baselines = {part: Baseline(**held) for part, held in plain["baselines"].items()}
        return cls(Coding(**plain["coding"]), bases, baselines)


def learn(spec: Specification, cohort: Cohort) -> Learnt:
    """Place every knot that the user left to the data."""
    bases: dict[str, dict[str, Polynomial | Spline]] = {part.name: {} for part in spec.parts}
    baselines = {}
    for marker in spec.markers:
        places = measured_places(cohort, marker)
        for basis in _bases(marker):
            sample = _argument(spec, cohort, marker, bases[marker.name], basis, places, places.stop)
            bases[marker.name][basis.label] = learn_basis(basis, sample, sample)
    for process in spec.processes:
        events, spans = event_moments(cohort, process), exposure(spec, cohort, process, [])
        clock = events.stop - events.origin
        lower = min(np.min(spans.start - spans.origin, initial=np.inf), clock.min(initial=np.inf))
        upper = max(np.max(spans.stop - spans.origin, initial=0.0), clock.max(initial=0.0))
        baselines[process.name] = learn_baseline(
            process, clock, float(min(lower, upper)), float(upper)
        )
        for basis in _bases(process):
            argument = partial(_argument, spec, cohort, process, bases[process.name], basis)
            ends = [argument(spans, spans.start), argument(spans, spans.stop)]
            size = basis.size if isinstance(basis, Basis) else 1
            if spec.time in columns_read(basis) and len(events) > size:
                sample = argument(events, events.stop)
            else:
                # Each subject's value counts once, however the rows are split.
                sample = np.unique(spans.subject + 1j * ends[1]).imag
            reach = np.concatenate([sample, *ends])
            bases[process.name][basis.label] = learn_basis(basis, sample, reach)
        for link in process.parsed.links:
            if link.bend:
                marker = next(marker for marker in spec.markers if marker.name == link.marker)
                places = measured_places(cohort, marker)
                seen = cohort.visits.values[marker.name][places.visit]
                sample = (FAMILIES[marker.family].rough(seen, places.subject) - link.ref) / link.per
                bases[process.name][link.bend.label] = learn_basis(link.bend, sample, sample)
    return Learnt(cohort.coding, bases, baselines)


def measured_places(cohort: Cohort, marker: Marker) -> Segments:
    """Find where and when a marker was measured. A measurement reads its own visit's row."""
    visit = np.flatnonzero(~np.isnan(cohort.visits.values[marker.name]))
    instants = moments(cohort, None, cohort.visits.subject[visit], cohort.visits.time[visit])
    return replace(instants, visit=visit)


def _bases(part: Marker | Process) -> list[Scale | Basis]:
    return [b for b in part.parsed.bases if isinstance(b, Scale) or b in part.parsed.factors]


def _argument(
    spec: Specification,
    cohort: Cohort,
    part: Marker | Process,
    known: Bases,
    basis: Basis | Scale,
    places: Places,
    times: np.ndarray,
) -> np.ndarray:
    covariate = partial(cohort.covariate, places=places, for_marker=isinstance(part, Marker))
    values = Frame(spec.time, times, covariate, known).computed(basis.expression).value
    if not np.isfinite(values).all():
        raise DataError(f"{basis.expression} in {basis.label} is not finite for some subjects.")
    return values
