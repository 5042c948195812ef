"""A target's log density and gradient, recorded on a tape."""

from concurrent.futures import Executor
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from jointrec_bayes.graph.gradient import density_graph
from jointrec_bayes.likelihood.pages import Pages
from jointrec_bayes.likelihood.target import Paged, Target
from jointrec_bayes.tape.lowering import evaluate
from jointrec_bayes.tape.program import Program
from jointrec_bayes.tape.recording import Tape
from jointrec_bayes.tape.tensor import Tensor


class Density:
    """A `program` of the arguments (position, gradient, log density).

    A position holds the coordinates, and then all subjects' scores for each effect in turn. Pages
    are added in one order, so the result is the same on any number of threads.
    """

    def __init__(self, target: Target, with_gradient: bool = True) -> None:
        self.size, count, tape = target.size, len(target.coordinates.layout), Tape()
        pages = (
            Pages.of(target.arrays) if target.arrays else Pages(np.zeros((1, 0)), np.zeros(0, int))
        )
        dealt = replace(target, arrays=target.arrays and pages.deal(target.arrays))
        graph, self.pages = density_graph(dealt), len(pages.members)
        position, gradient, value = (
            Tensor.empty(tape, shape, argument=k)
            for k, shape in enumerate([(self.size,), (self.size,), ()])
        )

        known: dict[Any, Any] = {
            x: Tensor.page_of(tape, array.values) if isinstance(array, Paged) else array
            for x, array in zip(graph.arrays, dealt.leaves, strict=True)
        }
        members, present = (Tensor.page_of(tape, 1.0 * x) for x in (pages.members, pages.present))
        scores = position[count:].reshape(target.latent, target.subjects)[..., members]
        known |= {graph.coordinates: position[:count], graph.present: present}
        known |= {x: scores[k] for k, x in enumerate(graph.scores)}

        summed = evaluate([graph.of_page, *(graph.by_shared if with_gradient else [])], known)
        spans = [slice(*ends) for ends in pairwise(accumulate((x.size for x in summed), initial=0))]
        by_page = Tensor.empty(tape, (self.pages, spans[-1].stop))
        for span, each in zip(spans, summed, strict=True):
            Tensor.page_of(tape, by_page)[span].reshape(each.shape).assign(each)
        by_place = Tensor.empty(tape, (target.latent, *pages.members.shape))
        for k, each in enumerate(evaluate(graph.by_scores, known) if with_gradient else []):
            Tensor.page_of(tape, by_place[k]).assign(each)
        tape.end_pages(self.pages)

        sums = by_page.sum(axis=0)
        total, *totals = (
            sums[span].reshape(x.shape) for span, x in zip(spans, summed, strict=True)
        )
        total = total + evaluate([graph.log_prior], known)[0]
        if with_gradient:
            known |= dict(zip(graph.totals, totals, strict=True))
            gradient[:count].assign(*evaluate([graph.by_coordinates], known))
            places = by_place.reshape(target.latent, pages.members.size)[:, :1]
            gradient[count:].reshape(target.latent, target.subjects).assign(
                places, pages.place, operation="gather"
            )
            # A gradient that is not finite makes the value NaN, so that one test finds both.
            total = total + 0 * gradient.sum()
        value.assign(total)
        self.program = Program(tape)

    def __call__(
        self, position: np.ndarray, pool: Executor | None = None, threads: int = 1
    ) -> tuple[float, np.ndarray]:
        """Give the log density and its gradient; minus infinity where either is not finite."""
        position, gradient, value = np.array(position, float), np.zeros(self.size), np.empty(())
        assert position.shape == gradient.shape
        self.program(position, gradient, value, pool=pool, threads=threads)
        return float(value) if np.isfinite(value) else -np.inf, gradient
