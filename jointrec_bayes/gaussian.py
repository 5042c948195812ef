"""One small Gaussian for each subject.

Vectors are lists and matrices are lists of rows up to the diagonal, whose entries are arrays over
subjects. A few whole-array operations then replace one LAPACK call for each subject.
"""

from dataclasses import dataclass

import numpy as np

from jointrec_bayes.ops import Array, Ops

type Vector = list[Array]
type Triangle = list[list[Array]]


@dataclass(frozen=True)
class Gaussian:
    """N(`mean`, `precision`^-1), with `precision` = `root` `root`'."""

    mean: Vector
    precision: Triangle
    root: Triangle

    def at(self, scores: Vector) -> Vector:
        """Map standard normal scores to this distribution."""
        return [m + d for m, d in zip(self.mean, solve_upper(self.root, scores), strict=True)]

    def where(self, condition: np.ndarray, other: "Gaussian") -> "Gaussian":
        """Keep this for the subjects who meet a condition, and take `other` for the rest."""

        def choose(ours: Vector, theirs: Vector) -> Vector:
            return [np.where(condition, a, b) for a, b in zip(ours, theirs, strict=True)]

        return Gaussian(
            choose(self.mean, other.mean),
            list(map(choose, self.precision, other.precision)),
            list(map(choose, self.root, other.root)),
        )

    def log_density(self, xp: Ops, point: Vector) -> Array:
        """Give the log density, less the constant of a standard normal."""
        gaps = [x - m for x, m in zip(point, self.mean, strict=True)]
        scores = [dot([row[j] for row in self.root[j:]], gaps[j:]) for j in range(len(gaps))]
        return log_determinant(xp, self.root) - 0.5 * dot(scores, scores)


def condition(
    xp: Ops, prior_root: Triangle, precision: dict[tuple[int, int], Array], pull: dict[int, Array]
) -> tuple[Gaussian, Array]:
    """Multiply N(0, L L') by exp(`pull`'b - b'`precision` b / 2). Give it, and its log integral.

    L is `prior_root`. Entries that `precision`, up to its diagonal, and `pull` lack are 0.
    """
    size = len(prior_root)
    inverse = [
        solve_lower([row[j:] for row in prior_root[j:]], [1.0] + [0.0] * (size - j - 1))
        for j in range(size)
    ]
    total = [
        [dot(inverse[i], inverse[j][i - j :]) + precision.get((i, j), 0.0) for j in range(i + 1)]
        for i in range(size)
    ]
    root = cholesky(xp, total)
    scores = solve_lower(root, [pull.get(i, 0.0) for i in range(size)])
    volume = log_determinant(xp, root) + log_determinant(xp, prior_root)
    return Gaussian(solve_upper(root, scores), total, root), 0.5 * dot(scores, scores) - volume


def dot(first: Vector, second: Vector) -> Array:
    """Sum the products of the entries that both vectors have."""
    products = [a * b for a, b in zip(first, second, strict=False)]
    return sum(products[1:], products[0]) if products else 0.0


def cholesky(xp: Ops, matrix: Triangle) -> Triangle:
    """Factor a positive definite matrix as L L'."""
    root: Triangle = []
    for entries in matrix:
        row = solve_lower(root, entries[:-1])
        root.append([*row, xp.sqrt(_less(entries[-1], row, row))])
    return root


def solve_lower(root: Triangle, vector: Vector) -> Vector:
    """Solve L x = vector."""
    solution: Vector = []
    for row, entry in zip(root, vector, strict=True):
        solution.append(_less(entry, row, solution) / row[-1])
    return solution


def solve_upper(root: Triangle, vector: Vector) -> Vector:
    """Solve L' x = vector."""
    solution: Vector = []
    for j in reversed(range(len(root))):
        below = [row[j] for row in root[j + 1 :]]
        solution.insert(0, _less(vector[j], below, solution) / root[j][j])
    return solution


def log_determinant(xp: Ops, root: Triangle) -> Array:
    """Give log det L."""
    return sum(xp.log(row[-1]) for row in root)


def _less(entry: Array, first: Vector, second: Vector) -> Array:
    """Give entry - dot(first, second), in one step for each product."""
    for a, b in zip(first, second, strict=False):
        entry = entry - a * b
    return entry
