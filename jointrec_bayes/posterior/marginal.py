"""Each subject's likelihood with the latent effects integrated out, and the effort it needs."""

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.quadrature import MOST_GRID_DIMENSIONS
from jointrec_bayes.errors import ConvergenceWarning, counted, listed, warn
from jointrec_bayes.posterior.batching import in_batches, over_draws
from jointrec_bayes.posterior.conditioning import EFFORTS, FOR_SEVERAL_MODES, Conditioner
from jointrec_bayes.posterior.state import Posterior

_PROBES = 4
_TOLERANCE, _MONTE_CARLO_TOLERANCE = 0.003, 0.02
_GRADED_AT_ONCE, _SUBJECTS_AT_ONCE = 1024, 256


def grade(posterior: Posterior, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Find for each subject the least effort that agrees with the next, and the error left.

    The error is the largest change in log likelihood at a few parameter draws.
    """
    on_grid = len(posterior.blueprint.layout.sds) <= MOST_GRID_DIMENSIONS
    tolerance = _TOLERANCE if on_grid else _MONTE_CARLO_TOLERANCE
    grades = posterior.grades if cohort is posterior.cohort else []
    if not grades:
        found = in_batches(
            lambda _, some: _grade(posterior, cohort.select(some), tolerance),
            np.zeros(len(cohort)),
            _GRADED_AT_ONCE,
            "choosing nodes",
        )
        grades[:] = map(np.concatenate, zip(*(each for _, each in found), strict=True))
    levels, errors = grades
    if (poor := errors > 5 * tolerance).any() and not posterior.prior_only:
        warn(
            f"The latent effects of {counted(int(poor.sum()), 'subject')} (id "
            f"{listed(cohort.ids[poor])}) are integrated with an error of up to {errors.max():.2g} "
            "in the log likelihood. Their histories are extreme under these parameters.",
            ConvergenceWarning,
        )
    return levels, errors


def log_likelihood(posterior: Posterior, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the log likelihood (draws, subjects), and each subject's integration error."""
    cohort = posterior.cohort
    levels, errors = grade(posterior, cohort)
    values = np.empty((len(theta), len(cohort)))

    def evaluate(level: int, subjects: np.ndarray) -> np.ndarray:
        return _evaluate(Conditioner.of(posterior, cohort.select(subjects), EFFORTS[level]), theta)

    for subjects, found in in_batches(evaluate, levels, _SUBJECTS_AT_ONCE, "log likelihood"):
        values[:, subjects] = found
    return values, errors.copy()


def _grade(posterior: Posterior, cohort: Cohort, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    theta, doubtful = posterior.thinned(_PROBES), np.arange(len(cohort))
    levels, errors = np.zeros(len(cohort), dtype=int), np.zeros(len(cohort))
    least = Conditioner.of(posterior, cohort, EFFORTS[0])
    last, rivals = _evaluate(least, theta), least.arrays.rivals
    for level in range(1, len(EFFORTS)):
        finer = _evaluate(Conditioner.of(posterior, cohort.select(doubtful), EFFORTS[level]), theta)
        errors[doubtful] = np.nan_to_num(np.abs(finer - last), nan=np.inf).max(axis=0)
        differs = errors[doubtful] > tolerance
        if rivals and level <= FOR_SEVERAL_MODES:  # Lesser efforts agree in missing them.
            differs |= rivals.subjects[doubtful]
        # With one draw, the finer of two efforts costs next to nothing.
        levels[doubtful] = level - (~differs & (len(theta) > 1))
        doubtful, last = doubtful[differs], finer[:, differs]
        if not len(doubtful):
            break
    return levels, errors


def _evaluate(conditioner: Conditioner, theta: np.ndarray) -> np.ndarray:
    cost = conditioner.width * conditioner.likelihood_points
    return over_draws(lambda some: {0: conditioner.log_likelihood(some)}, [theta], cost)[0]
