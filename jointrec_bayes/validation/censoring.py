"""Sums over subjects, weighted by the inverse chance of being uncensored, with their influences."""

import numpy as np

from jointrec_bayes.validation.intervals import Statistic


class Censoring:
    """The Kaplan-Meier curve G of censoring, from when each subject's follow-up ends.

    A step is a position among the distinct `ends`, and `weights` has 1 / G(t-) at each. At a tie,
    censoring comes second.
    """

    def __init__(self, time: np.ndarray, censored: np.ndarray) -> None:
        self.ends, self.step, tied = np.unique(time, return_inverse=True, return_counts=True)
        self.censored = censored
        lost, beyond = np.bincount(self.step, censored), len(time) - np.cumsum(tied)
        self.is_estimable = not lost[-1]
        self._beyond = np.maximum(beyond, 1)
        self._hazard = lost / (self._beyond + lost)
        self.weights = 1 / np.cumulative_prod(1 - self._hazard[:-1], include_initial=True)

    def by_step(self, step: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Add up the values that fall at each step."""
        return np.bincount(step, values, len(self.ends))

    def total(self, subject: np.ndarray, step: np.ndarray, values: np.ndarray) -> Statistic:
        """Sum values / G(t-) over records, each of which belongs to a subject and a step."""
        terms = values * self.weights[step]
        own = np.bincount(subject, terms, len(self.step))
        return Statistic(terms.sum(), own + self.influence(self.by_step(step, terms)))

    def influence(self, terms: np.ndarray) -> np.ndarray:
        """Give each subject's influence, through G alone, on a sum of weighted terms by step."""
        later = (terms.sum() - np.cumsum(terms)) / self._beyond
        exposure = np.cumulative_sum(later * self._hazard, include_initial=True)
        return self.censored * later[self.step] - exposure[self.step + self.censored]


class Binary:
    """Whether something happened in the window, which is unknown for the censored."""

    def __init__(self, happened: np.ndarray, censoring: Censoring) -> None:
        self.happened, self.censoring = happened, censoring
        self.weights = ~censoring.censored * censoring.weights[censoring.step]

    def expected(self, predicted: np.ndarray) -> Statistic:
        """Sum a number for each subject, over those whose outcome is known."""
        known = ~self.censoring.censored
        return self.censoring.total(np.arange(len(known)), self.censoring.step, known * predicted)

    def observed(self, among: np.ndarray) -> Statistic:
        """Sum the outcomes of some subjects."""
        return self.expected(among * self.happened)


class Count:
    """The events in the window. Each is weighted at its own time, so the censored keep theirs.

    `subject` and `time` describe the events, in order of subject and then time.
    """

    def __init__(self, subject: np.ndarray, time: np.ndarray, censoring: Censoring) -> None:
        self.censoring = censoring
        self._subject, self._step = subject, np.searchsorted(censoring.ends, time)

    def observed(self, among: np.ndarray) -> Statistic:
        r"""Give :math:`\sum_{ij} 1 / G(t_{ij}-)` over some subjects."""
        return self.censoring.total(self._subject, self._step, among[self._subject])

    def expected(self, predicted: np.ndarray) -> Statistic:
        r"""Give :math:`\sum_i p_i \int 1\{C_i \ge t\} / G(t-) \, d\mu(t) / \mu(\tau)`.

        A forecast is spread over the window like the observed mean curve :math:`\mu`, and each
        part is weighted as an event then would be. Nobody is censored after death, so the dead
        keep the weight that they died with.
        """
        censoring = self.censoring
        step, weights = censoring.step, censoring.weights
        if not len(self._step):
            return Binary(np.zeros(len(step), bool), censoring).expected(predicted)
        jumps = censoring.by_step(self._step, weights[self._step])
        share = jumps / jumps.sum()
        rest = 1 - np.cumsum(share)

        kept = predicted * ~censoring.censored * weights[step]
        leaving, dying = censoring.by_step(step, predicted), censoring.by_step(step, kept)
        followed = weights * np.cumsum(leaving[::-1])[::-1]
        own = predicted * np.cumsum(share * weights)[step] + kept * rest[step]
        value = own.sum()

        through_weights = censoring.influence(share * followed + dying * rest)
        pull = (followed + np.cumsum(dying) - dying - value) / jumps.sum()
        through_curve = censoring.total(self._subject, self._step, pull[self._step]).influence
        return Statistic(value, own + through_weights + through_curve)

    def squared_error(self, predicted: np.ndarray) -> Statistic:
        r"""Give the mean of :math:`p_i^2 + \sum_j (2j - 1 - 2 p_i) / G(t_{ij}-)`.

        The j-th event raises a subject's squared error by :math:`2j - 1 - 2 p_i`.
        """
        subject, size = self._subject, len(predicted)
        number = np.arange(len(subject)) - np.searchsorted(subject, subject) + 1
        rises = self.censoring.total(subject, self._step, 2 * number - 1 - 2 * predicted[subject])
        total = Statistic(rises.value + predicted @ predicted, rises.influence + predicted**2)
        return total / Statistic(size, np.ones(size))
