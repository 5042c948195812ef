"""Whiten many random effects with a graph that grows only in proportion to their number.

Written entry by entry, the Cholesky factor of q effects has about q^3 operations, and takes minutes
to compile for three markers. Here each step eliminates a whole column for all subjects at once.
"""

import pytensor.tensor as pt

from jointrec_bayes.design.arrays import CohortArrays
from jointrec_bayes.likelihood.gaussian import Vector
from jointrec_bayes.likelihood.markers import covariance_root, evidence
from jointrec_bayes.ops import Array, Ops


def whiten(xp: Ops, arrays: CohortArrays, theta: Array, scores: Vector) -> tuple[Vector, Array]:
    """Give what `given_measurements` gives: the effects at any `scores`, and the log likelihood."""
    prior_root, seen = covariance_root(xp, arrays.layout, theta), evidence(xp, arrays, theta)
    size = len(arrays.layout.sds)
    inverse = pt.linalg.solve_triangular(prior_root, pt.eye(size), lower=True)
    # The pull is one more row of the precision, so that elimination also solves for it.
    prior = pt.concatenate([inverse.T @ inverse, pt.zeros((1, size))])[..., None]
    entries = seen.precision | {(size, j): pull for j, pull in seen.pull.items()}
    rest = pt.broadcast_to(prior, (size + 1, size, arrays.size))
    rest = rest[tuple(map(list, zip(*entries, strict=True)))].inc(pt.stack(list(entries.values())))
    pivots, columns = [], []
    for _ in range(size):
        first = rest[:, 0]
        pivots.append(xp.sqrt(first[0]))
        columns.append(first[1:] / pivots[-1])
        rest = rest[1:, 1:] - columns[-1][:, None] * columns[-1][None, :-1]
    solved = pt.stack([column[-1] for column in columns])
    volume = xp.log(pt.stack(pivots)).sum(axis=0) + pt.log(pt.diagonal(prior_root)).sum()
    effects: Vector = []
    for j in reversed(range(len(scores))):
        known = (columns[j][:-1] * pt.stack(effects)).sum(axis=0) if effects else 0
        effects.insert(0, (columns[j][-1] + scores[j] - known) / pivots[j])
    return effects, seen.at_zero + 0.5 * (solved * solved).sum(axis=0) - volume
