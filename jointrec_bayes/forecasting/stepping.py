"""Choose the steps of a recursion: halve them until the result no longer changes."""

from collections.abc import Callable

import numpy as np

from jointrec_bayes.errors import ConvergenceWarning, warn
from jointrec_bayes.forecasting.recursion import Recursion
from jointrec_bayes.forecasting.window import Window
from jointrec_bayes.posterior.averaging import Evaluator
from jointrec_bayes.posterior.estimates import Label
from jointrec_bayes.posterior.latent import Latent

# Halving the steps removes from a third to three quarters of the error, so the error is at most
# about three times the change.
TOLERANCE, _WORTH_A_WARNING = 0.0015, 0.01
# Small chances are read as well as large ones. On the calendar clock finer steps cost little.
FINE_TOLERANCE = 0.0001
_MOST_CELLS = 200

type Stepper = Callable[[Window, int], Evaluator]
"""Gives the evaluator that steps through a window in so many pieces of each cell."""


def counts_with_memory(window: Window, pieces: int) -> Evaluator:
    """Step the expected count of each process whose rate depends on its earlier events."""
    recursions = [
        Recursion(window, p, pieces) for p in window.blueprint.recurrent if p.part.has_memory
    ]
    return lambda latent: {
        (r.process.part.name, "count"): r.expected_count(latent) for r in recursions
    }


def halving(over: Stepper) -> Stepper:
    """Give for each part its largest quantity, and the largest change that halving makes."""

    def stepper(window: Window, pieces: int) -> Evaluator:
        coarse, fine = over(window, pieces), over(window, 2 * pieces)

        def evaluate(latent: Latent) -> dict[Label, np.ndarray]:
            before, found = coarse(latent), dict[Label, np.ndarray]()
            for label, after in fine(latent).items():
                for kind, values in (("size", after), ("change", abs(after - before[label]))):
                    found[label[0], kind] = np.maximum(found.get((label[0], kind), 0), values)
            return found

        return evaluate

    return stepper


def needed_pieces(
    window: Window,
    trial: Callable[[int, np.ndarray], dict[Label, np.ndarray]],
    tolerance: float,
) -> np.ndarray:
    """Find for each subject into how many pieces to cut each cell, for all processes with memory.

    `trial(pieces, subjects)` gives those subjects' means (subjects, times) of `halving`.
    """
    needed, doubtful, pieces = np.ones(len(window.edges), int), np.arange(len(window.edges)), 1
    cells = np.count_nonzero(np.diff(window.edges), axis=1)
    while len(doubtful):
        means = trial(pieces, doubtful)
        shares = [means[part, "change"] / (means[part, "size"] + 1e-12) for part, _ in means]
        errors = np.max(shares, axis=(0, 2))
        # Steps that each hold several events can agree with their halves, and both be wrong.
        events = np.max(
            [means[part, "size"] for part, _ in means if part in _parts(window)], (0, 2)
        )
        is_coarse = (errors > tolerance) | (events > pieces * cells[doubtful] / 2)
        needed[doubtful[is_coarse]] = pieces = 2 * pieces
        is_last = (2 * pieces * cells[doubtful] > _MOST_CELLS) & (pieces >= 8)
        if np.any(errors[is_last] > _WORTH_A_WARNING):
            warn(
                "Events come so fast that their number is accurate to a few percent only. "
                "Forecast over a shorter horizon.",
                ConvergenceWarning,
            )
        doubtful = doubtful[is_coarse & ~is_last]
    return needed


def _parts(window: Window) -> list[str]:
    return [process.part.name for process in window.blueprint.recurrent]
