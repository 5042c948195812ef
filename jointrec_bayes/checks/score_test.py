"""Test whether subjects' discrepancies average zero, allowing for what was fitted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from jointrec_bayes.checks.findings import Finding
from jointrec_bayes.posterior import marginal
from jointrec_bayes.posterior.state import Posterior

_REPLICATES = 1999
_STEP = 1e-3
_FEWEST_SPARE_SUBJECTS = 20
# What the fit leaves of a discrepancy that is one of its own terms is only numerical error.
_LEAST_SHARE_LEFT = 0.02


class Discrepancy(NamedTuple):
    """A measure, and each subject's share of seen less expected, whose mean should be zero."""

    measure: str
    seen: float
    expected: float
    by_subject: np.ndarray


@dataclass(frozen=True)
class ScoreTest:
    r"""Neyman's :math:`C(\alpha)` test, with replicates that flip each subject's sign.

    A fit pulls every discrepancy :math:`s_i` towards zero, by as much as it resembles the scores
    :math:`\partial\ell_i/\partial\theta`. So :math:`s_i` is regressed on them, and its residuals
    :math:`r_i`, of leverage :math:`h_i`, give
    :math:`z = \sum r_i / \sqrt{\sum r_i^2 / (1 - h_i)}`.
    """

    basis: np.ndarray
    signs: np.ndarray

    @classmethod
    def of(cls, posterior: Posterior, rng: np.random.Generator) -> "ScoreTest":
        """Find the span of the subjects' scores. Stated parameters were not fitted: it is empty."""
        size, centre = len(posterior.cohort), posterior.at_medians
        signs = 2 * rng.integers(2, size=(_REPLICATES, size), dtype=np.int8) - 1
        if len(posterior.flat) == 1:
            return cls(np.empty((size, 0)), signs)
        theta, steps = centre.thinned(1), np.diag(_STEP * posterior.flat.std(axis=0))
        values, _ = marginal.log_likelihood(centre, np.vstack([theta, theta + steps]))
        return cls(orth(np.nan_to_num(values[1:] - values[0]).T, rcond=1e-5), signs)

    def finding(
        self, check: str, part: str, discrepancies: Iterable[Discrepancy], advice: str
    ) -> Finding:
        """Report the worst discrepancy, with a p that allows for having picked it."""
        size, fitted = self.basis.shape
        if size - fitted < _FEWEST_SPARE_SUBJECTS:
            return Finding(check, part, "not tested: too few subjects", np.nan, np.nan, advice)
        inflation = 1 / np.sqrt(np.maximum(1 - np.sum(self.basis**2, axis=1), 0.05))
        tested, sizes, shares = [], [], []
        for each in discrepancies:
            left = each.by_subject - self.basis @ (self.basis.T @ each.by_subject)
            if left @ left > _LEAST_SHARE_LEFT * (each.by_subject @ each.by_subject):
                error = np.linalg.norm(left * inflation)
                tested.append(each)
                sizes.append(abs(left.sum()) / error)
                shares.append(left * inflation / error)
        if not tested:
            return Finding(
                check, part, "not tested: nothing is left to vary", np.nan, np.nan, advice
            )
        replicates = np.abs(np.einsum("ri,ki->rk", self.signs, np.array(shares))).max(axis=1)
        worst, statistic = tested[np.argmax(sizes)], max(sizes)
        p = (1 + np.sum(replicates >= statistic)) / (1 + len(replicates))
        return Finding(check, part, *worst[:3], advice, p, False, statistic, replicates)
