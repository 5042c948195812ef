"""Deal a cohort's subjects onto pages of one shape, whose log likelihoods add up to the cohort's.

A gradient passes over some hundreds of arrays. Taken a page at a time they stay in the processor's
cache, and one tape serves every page. Pages are padded with copies, which are not `present`. A
copy has no events and no time at risk, so that its terms are finite wherever the others' are.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import expand
from jointrec_bayes.design.arrays import CohortArrays, Exposure, ProcessArrays
from jointrec_bayes.design.marker_sums import Remainder
from jointrec_bayes.design.predictor import Block, Predictor
from jointrec_bayes.likelihood.target import Paged, map_arrays
from jointrec_bayes.tape.recording import aligned

SUBJECTS, SEGMENTS = 256, 1024
_LANES = 8


@dataclass(frozen=True)
class Pages:
    """The subject at each place (pages, places), and each subject's place among all of them."""

    members: np.ndarray
    place: np.ndarray

    @classmethod
    def of(cls, arrays: CohortArrays) -> "Pages":
        """Deal subjects in order of their number of segments, so that pages need little padding."""
        size = arrays.size
        counts = [
            np.bincount(p.subject, minlength=size)
            for p in _predictors(arrays)
            if p.subject is not None
        ]
        load = np.sum([np.zeros(size, int), *counts], axis=0)
        wanted = max([size / SUBJECTS, *(each.sum() / SEGMENTS for each in counts)])
        # Every page is padded to the fullest, so no subject may fill much of one.
        pages = int(np.ceil(min(wanted, (load + 1).sum() / (load + 1).max() / 4)))
        turn, seat = np.divmod(np.argsort(np.argsort(-load, kind="stable")), pages)
        # The last place is always padding where there are segments, and owns their padding.
        width = _whole_lanes(turn.max() + 1 + bool(counts))
        place = np.where(turn % 2, pages - 1 - seat, seat) * width + turn
        members = np.full(pages * width, load.argmin())
        members[place] = np.arange(size)
        return cls(members.reshape(pages, width), place)

    @property
    def present(self) -> np.ndarray:
        """1 at the places that are not padding."""
        return 1.0 * np.bincount(self.place, minlength=self.members.size).reshape(
            self.members.shape
        )

    def deal(self, arrays: CohortArrays) -> CohortArrays:
        """Make each array over subjects or segments `Paged`."""
        members, late = self.members, arrays.late_entry
        markers = tuple(
            _dealt_fields(m, members, "count", "rr", "zr", "zz") for m in arrays.markers
        )
        processes = tuple(
            ProcessArrays(
                self._exposure(each.exposure),
                _paged(each.count, members, self.present),
                self._predictor(each.at_events, pads_with_zeros=True)[0],
            )
            for each in arrays.processes
        )
        remainders = tuple(map(self._remainder, arrays.remainders))
        if late is not None:
            exposures = tuple(map(self._exposure, late.exposures))
            late = replace(_dealt_fields(late, members, "scores"), exposures=exposures)
        return replace(
            arrays, markers=markers, remainders=remainders, processes=processes, late_entry=late
        )

    def _exposure(self, exposure: Exposure) -> Exposure:
        predictor, segments, is_real = self._predictor(
            exposure.log_intensity, len(exposure.weights)
        )
        return Exposure(predictor, _paged(exposure.weights, segments, is_real))

    def _remainder(self, remainder: Remainder) -> Remainder:
        eta, rows, _ = self._predictor(remainder.eta)
        return replace(
            _dealt_fields(remainder, rows, "y", "side", "constant", "stand_in", "weight"), eta=eta
        )

    def _predictor(
        self, predictor: Predictor, nodes: int = 1, pads_with_zeros: bool = False
    ) -> tuple[Predictor, np.ndarray, np.ndarray]:
        """Give a predictor on pages, the segment at each of their places, and 0 where that pads."""
        segments, owners, is_real = self.members, None, self.present
        if (subject := predictor.subject) is not None:
            pages, width = self.members.shape
            page, owner = np.divmod(self.place[subject], width)
            # With a subject's segments apart, adding one to their total need not wait for the last.
            order = np.lexsort((owner, expand(np.bincount(subject))[1], page))
            counts = np.bincount(page, minlength=pages)
            segments = np.zeros((pages, _whole_lanes(counts.max())), int)
            owners = np.full(segments.shape, width - 1.0)
            segments[expand(counts)], owners[expand(counts)] = order, owner[order]
            is_real = 1.0 * (owners < width - 1)
        kept = is_real if pads_with_zeros else 1.0
        return _on_pages(predictor, nodes, segments, owners, kept), segments, is_real


def _on_pages(
    predictor: Predictor, nodes: int, segments: np.ndarray, owners: Any, kept: Any
) -> Predictor:
    def block(whole: Block) -> Block:
        if (
            whole.columns.shape[-1] == 1
            and not whole.dense
            and (owners is None or not np.ndim(kept))
        ):
            return whole
        by_node = whole.columns.reshape(len(whole.left), nodes if whole.dense else 1, -1)
        values = _paged(by_node, segments, kept).values
        flat: Any = Paged(values.reshape(len(segments), len(whole.left), -1))
        return replace(whole, columns=flat)

    return replace(
        _dealt_fields(predictor, segments, "curves"),
        blocks=tuple(map(block, predictor.blocks)),
        subject=None if owners is None else Paged(owners, is_index=True),
        bends=tuple(
            replace(b, feature=_on_pages(b.feature, nodes, segments, owners, 1.0))
            for b in predictor.bends
        ),
    )


def _predictors(arrays: CohortArrays) -> list[Predictor]:
    exposures = [
        *(p.exposure for p in arrays.processes),
        *(arrays.late_entry.exposures if arrays.late_entry else ()),
    ]
    return [
        *(each.log_intensity for each in exposures),
        *(each.at_events for each in arrays.processes),
        *(each.eta for each in arrays.remainders),
    ]


def _dealt_fields(record: Any, picks: np.ndarray, *names: str) -> Any:
    """Deal out each of the named arrays that does not broadcast along its last axis."""

    def deal(array: np.ndarray) -> Any:
        return array if array.shape[-1] == 1 else _paged(array, picks)

    return replace(record, **{name: map_arrays(getattr(record, name), deal) for name in names})


def _paged(array: np.ndarray, picks: np.ndarray, kept: Any = 1.0) -> Any:
    values = aligned((len(picks), *array.shape[:-1], picks.shape[1]))
    # A last axis of length 1 stands for every pick.
    np.moveaxis(values, 0, -2)[...] = array.take(picks, axis=-1, mode="clip") * kept
    return Paged(values)


def _whole_lanes(count: int | np.integer) -> int:
    return -(-int(count) // _LANES) * _LANES
