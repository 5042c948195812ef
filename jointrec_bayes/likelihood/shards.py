"""Split a large target by subjects, into targets whose log densities add up to its own.

A gradient passes over some hundreds of arrays. Taken a shard at a time they stay in the processor's
cache, and only the data come from main memory.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from jointrec_bayes.design.arrays import CohortArrays, Exposure, ProcessArrays
from jointrec_bayes.design.measurements import Remainder
from jointrec_bayes.design.predictor import Block, Predictor
from jointrec_bayes.likelihood.target import Target, map_arrays

SUBJECTS = 4096


def shards(target: Target) -> list[Target]:
    """Split a target into runs of at most `SUBJECTS` subjects, all of its own structure."""
    if (arrays := target.arrays) is None or arrays.size <= SUBJECTS:
        return [target]
    edges = np.linspace(0, arrays.size, -(-arrays.size // SUBJECTS) + 1).astype(int)
    pieces = [
        replace(
            target,
            arrays=_cohort(arrays, slice(first, stop)),
            share=target.share * (stop - first) / arrays.size,
        )
        for first, stop in pairwise(edges)
    ]
    # An axis of length 1 is compiled to broadcast, as for a shard with one censored measurement.
    structure = target.flatten()[0]
    return pieces if all(each.flatten()[0] == structure for each in pieces) else [target]


def _cohort(arrays: CohortArrays, subjects: slice) -> CohortArrays:
    markers = tuple(_cut_fields(m, subjects, "count", "rr", "zr", "zz") for m in arrays.markers)
    processes = tuple(
        ProcessArrays(
            _exposure(each.exposure, subjects),
            each.count[subjects],
            _predictor(each.at_events, subjects),
        )
        for each in arrays.processes
    )
    remainders = tuple(_remainder(each, subjects) for each in arrays.remainders)
    if (late := arrays.late_entry) is not None:
        exposures = tuple(_exposure(each, subjects) for each in late.exposures)
        late = replace(late, exposures=exposures, scores=_cut(late.scores, subjects))
    return replace(
        arrays, markers=markers, remainders=remainders, processes=processes, late_entry=late
    )


def _exposure(exposure: Exposure, subjects: slice) -> Exposure:
    predictor, weights = exposure.log_intensity, exposure.weights
    return Exposure(
        _predictor(predictor, subjects, len(weights)), _cut(weights, _segments(predictor, subjects))
    )


def _remainder(remainder: Remainder, subjects: slice) -> Remainder:
    rows = _segments(remainder.eta, subjects)
    cut = _cut_fields(remainder, rows, "y", "side", "constant", "stand_in", "weight")
    return replace(cut, eta=_predictor(remainder.eta, subjects))


def _predictor(predictor: Predictor, subjects: slice, nodes: int = 1) -> Predictor:
    segments = _segments(predictor, subjects)

    def block(whole: Block) -> Block:
        by_node = whole.columns.reshape(len(whole.left), nodes if whole.dense else 1, -1)
        return replace(whole, columns=_cut(by_node, segments).reshape(len(whole.left), -1))

    return Predictor(
        tuple(map(block, predictor.blocks)),
        _cut(predictor.curves, segments),
        None if predictor.subject is None else predictor.subject[segments] - subjects.start,
        tuple(replace(b, feature=_predictor(b.feature, subjects, nodes)) for b in predictor.bends),
    )


def _segments(predictor: Predictor, subjects: slice) -> slice:
    if predictor.subject is None:
        return subjects
    return slice(*np.searchsorted(predictor.subject, [subjects.start, subjects.stop]))


def _cut_fields(record: Any, last_axis: slice, *names: str) -> Any:
    return replace(record, **{name: _cut(getattr(record, name), last_axis) for name in names})


def _cut(held: Any, last_axis: slice) -> Any:
    """Cut each array that does not broadcast along its last axis."""
    return map_arrays(
        held, lambda a, _: a if a.shape[-1] == 1 else np.ascontiguousarray(a[..., last_axis])
    )
