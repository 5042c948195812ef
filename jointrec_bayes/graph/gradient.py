"""The model's log density and gradient as PyTensor graphs, cut in two for pages of subjects.

What depends on the parameters alone is `shared` by all pages. A page's gradient is taken as far as
the shared variables, and the sum of those over pages is carried back to the coordinates once.
"""

from dataclasses import dataclass, field
from functools import lru_cache

import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from jointrec_bayes.graph.model import in_doubles, symbolic_model
from jointrec_bayes.likelihood.target import Paged, Target
from jointrec_bayes.ops import Array


@dataclass(frozen=True)
class DensityGraph:
    """Inputs, and then outputs. `totals` stand for `by_shared`, summed over the pages."""

    arrays: list[Array]
    coordinates: Array
    scores: list[Array]
    present: Array
    totals: list[Array]
    log_prior: Array
    of_page: Array
    by_shared: list[Array]
    by_scores: list[Array]
    by_coordinates: Array


@dataclass(frozen=True)
class _Structure:
    words: str
    targets: list[Target] = field(compare=False)


def density_graph(target: Target) -> DensityGraph:
    """Give the graphs of a target on pages. Targets of one structure share them."""
    return _built(_Structure(target.structure, [target]))


@lru_cache(maxsize=8)
@in_doubles()
def _built(structure: _Structure) -> DensityGraph:
    target = structure.targets.pop()  # The cache must not keep a cohort.
    model, arrays = symbolic_model(target, any_size=True)
    (coordinates, *scores), present = model.value_vars, pt.dvector("present")
    log_prior, *terms = model.logp(
        [model["priors"], *model.free_RVs[1:], *model.potentials[1:]], sum=False
    )
    of_page = (sum(terms, pt.zeros_like(present)) * present).sum()

    own = {x for x, array in zip(arrays, target.leaves, strict=True) if isinstance(array, Paged)}
    own, moving, shared = own | {*scores, present}, {coordinates}, dict[Array, None]()
    for node in toposort([of_page]):
        if own.intersection(node.inputs):
            own.update(node.outputs)
            shared |= {x: None for x in node.inputs if x in moving and x.type.dtype == "float64"}
        elif moving.intersection(node.inputs):
            moving.update(node.outputs)
    slopes: Array = pt.grad(of_page, [*scores, *shared], list(shared), "ignore") if shared else []
    totals = [each.type() for each in shared]
    carried: Array = sum(
        [(x * total).sum() for x, total in zip(shared, totals, strict=True)], log_prior
    )
    return DensityGraph(
        arrays,
        coordinates,
        scores,
        present,
        totals,
        log_prior,
        of_page,
        by_shared=slopes[len(scores) :],
        by_scores=slopes[: len(scores)],
        by_coordinates=pt.grad(carried, coordinates, disconnected_inputs="ignore"),
    )
