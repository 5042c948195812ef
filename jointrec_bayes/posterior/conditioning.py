"""Condition b and u on the parameters and a subject's history.

One routine does this for fitted subjects, new subjects and landmarks. It starts from the exact
Gaussian that the measurements give, adapts it to the events by Newton steps, and corrects what is
left by weights. Its normalising constant is the subject's likelihood. Nothing in it depends on
the other subjects, so a result is the same alone and in a batch.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.arrays import CohortArrays, cohort_arrays
from jointrec_bayes.design.quadrature import Resolution, normal_rule
from jointrec_bayes.design.stand_ins import RIVALS
from jointrec_bayes.gaussian import Gaussian, Vector, dot, log_determinant, solve_lower
from jointrec_bayes.likelihood.events import Events
from jointrec_bayes.likelihood.intensity import extend
from jointrec_bayes.likelihood.markers import effects_from_prior, effects_root, given_measurements
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.posterior.batching import blocks
from jointrec_bayes.posterior.latent import Latent, Scores, frailty_points, latent_scores
from jointrec_bayes.posterior.state import Posterior


class Effort(NamedTuple):
    """Nodes, extra Newton steps, and a multiple of the usual number of latent points."""

    resolution: Resolution
    steps: int
    points: int


EFFORTS = (
    Effort(Resolution(time=12, frailty=7, effects=3), steps=0, points=1),
    Effort(Resolution(time=20, frailty=13, effects=5), steps=2, points=1),
    Effort(Resolution(time=32, frailty=25, effects=9), steps=5, points=2),
    Effort(Resolution(time=56, frailty=51, effects=15), steps=12, points=4),
    Effort(Resolution(time=96, frailty=101, effects=23), steps=30, points=8),
)
FOR_SEVERAL_MODES = 3
"""The least of the `EFFORTS` whose points cover a subject's rival modes."""
_MIXTURE_POINTS = 1024


@dataclass(frozen=True)
class Conditioner:
    """Conditions the latent effects on one cohort's histories, at one effort."""

    arrays: CohortArrays
    effort: Effort

    @classmethod
    def of(cls, posterior: Posterior, cohort: Cohort, effort: Effort) -> "Conditioner":
        """Lay a cohort out."""
        blueprint = posterior.blueprint
        arrays = cohort_arrays(
            blueprint, cohort, effort.resolution, posterior.typical, pooled=False
        )
        return cls(arrays, effort)

    @property
    def width(self) -> int:
        """The size of the largest array for each latent point."""
        nodes = sum(process.exposure.weights.size for process in self.arrays.processes)
        nodes += sum(len(remainder.y) for remainder in self.arrays.remainders)
        return max(nodes, self.effort.resolution.frailty * self.arrays.size)

    @property
    def seeks_other_modes(self) -> bool:
        """Whether to look beyond one mode: Student-t measurements that disagree give several."""
        is_heavy = any(each.family == "student_t" for each in self.arrays.remainders)
        return is_heavy and EFFORTS.index(self.effort) >= FOR_SEVERAL_MODES

    @property
    def likelihood_points(self) -> int:
        """The number of latent points in the largest integral of `log_likelihood`."""
        entry, count = self.arrays.late_entry, 1
        if self.arrays.needs_effects:
            rule = normal_rule(len(self.arrays.layout.sds), self.effort.resolution.effects)
            count = len(rule.log_weights)
        return max(count, len(entry.log_weights) if entry else 0)

    @np.errstate(all="ignore")
    def log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        """Give each subject's log likelihood (draws, subjects), with b and u integrated out."""
        events, by_marker, log_likelihood, proposal = self._adapt(theta)
        if self.arrays.needs_effects and self.seeks_other_modes:
            count, total = _MIXTURE_POINTS * self.effort.points, np.full((), -np.inf)
            points, shares = latent_scores(len(proposal.mean), 0, count, 1), _shares(count)
            modes = self._modes(events, proposal)
            known = points.log_ratio.sum(axis=0) - np.log(count)
            for some in blocks(count, self.width * len(theta)):
                scores = list(points.values[:, some])
                effects, log_mixture = self._mixed(events.theta, modes, scores, shares[some])
                terms = events.log_likelihood(effects) + by_marker.log_density(NUMPY, effects)
                total = np.logaddexp(total, _log_sum(terms - log_mixture + known[some]))
        elif self.arrays.needs_effects:
            rule = normal_rule(len(proposal.mean), self.effort.resolution.effects)
            total = np.full((), -np.inf)
            for some in blocks(len(rule.log_weights), self.width * len(theta)):
                scores = list(rule.nodes[:, some, None, None])
                effects = proposal.at(scores)
                terms = events.log_likelihood(effects) + _log_ratio(
                    by_marker, proposal, effects, scores
                )
                total = np.logaddexp(total, _log_sum(terms + rule.log_weights[some, None, None]))
        else:
            total = events.log_likelihood([])
        if self.arrays.late_entry is not None:
            total = total - events.log_survival_to_entry()
        return np.broadcast_to(log_likelihood + total, (len(theta), self.arrays.size))

    @np.errstate(all="ignore")
    def latent(self, theta: np.ndarray, scores: Scores) -> Latent:
        """Give weighted draws of b and u. Every parameter draw keeps its weight."""
        events, by_marker, _, proposal = self._adapt(theta)
        count = len(proposal.mean)
        shape = (scores.values.shape[1], len(theta), self.arrays.size)
        own = list(scores.values[:count])
        if self.arrays.needs_effects and self.seeks_other_modes:
            modes = self._modes(events, proposal)
            effects, log_proposal = self._mixed(events.theta, modes, own, _shares(shape[0]))
        else:
            effects = proposal.at(own)
            log_proposal = log_determinant(NUMPY, proposal.root) - 0.5 * dot(own, own)
        effects = [np.broadcast_to(b, shape) for b in effects]
        tallies = events.tallies(effects if self.arrays.needs_effects else [])
        log_ratio = np.broadcast_to(0.0, shape)
        if self.arrays.needs_effects:
            log_ratio = log_ratio + events.without_frailty(effects, tallies)
            log_ratio += by_marker.log_density(NUMPY, effects) - log_proposal
        frailties, log_within = [], np.zeros(())
        for k, frailty in enumerate(events.frailties(tallies), start=count):
            integral = frailty.log_integral(self.arrays.frailty_rule)
            u, log_integrand = frailty_points(frailty, scores.values[k])
            log_within = log_within + log_integrand - integral + scores.log_ratio[k]
            log_ratio = log_ratio + integral
            frailties.append(np.broadcast_to(u, shape))
        # Only the ratio to the proposal, which is nearly constant, is normalised within a draw.
        # Normalising the heavy tails' known weights over so few points would bias the averages.
        known = scores.log_ratio[:count].sum(axis=0)
        log_weights = np.fmax(known + log_ratio, -np.inf)
        log_weights += _log_sum(known) - _log_sum(log_weights) + log_within
        weights = np.fmax(np.exp(log_weights), 0)
        return Latent(self.arrays.layout, events.theta, effects, frailties, weights)

    def _modes(self, events: Events, highest: Gaussian) -> list[Gaussian]:
        """Give a proposal at the highest mode and at each rival. Without a rival it is repeated."""
        if (rivals := self.arrays.rivals) is None:
            return [highest] * (1 + RIVALS)
        modes = [highest]
        for sums in rivals.sums:
            before, _ = given_measurements(NUMPY, replace(self.arrays, markers=sums), events.theta)
            modes.append(events.update(before, before.mean).where(rivals.subjects, highest))
        return modes

    def _mixed(
        self, theta: np.ndarray, modes: list[Gaussian], scores: Vector, shares: np.ndarray
    ) -> tuple[Vector, np.ndarray]:
        """Place points by each mode and by the prior, and give the even mixture's log density."""
        root = effects_root(NUMPY, self.arrays.layout, theta)
        effects = effects_from_prior(root, scores)
        for k, mode in enumerate(modes):
            pairs = zip(mode.at(scores), effects, strict=True)
            effects = [np.where(shares == k, near, other) for near, other in pairs]
        standard = solve_lower(root, effects)
        log_density = -log_determinant(NUMPY, root) - 0.5 * dot(standard, standard)
        for mode in modes:
            log_density = np.logaddexp(log_density, mode.log_density(NUMPY, effects))
        return effects, log_density - np.log(len(modes) + 1)

    def _adapt(self, theta: np.ndarray) -> tuple[Events, Gaussian, np.ndarray, Gaussian]:
        extended = extend(NUMPY, self.arrays.layout, theta)
        events = Events.of(NUMPY, self.arrays, extended)
        by_marker, log_likelihood = given_measurements(NUMPY, self.arrays, extended)
        if not self.arrays.needs_effects:
            return events, by_marker, log_likelihood, by_marker
        best, height, stride = by_marker.mean, np.full((), -np.inf), np.ones(())
        proposal = events.update(by_marker, best)
        if not self.effort.steps:
            return events, by_marker, log_likelihood, proposal
        trial = best
        for _ in range(self.effort.steps + 1):
            reached = events.log_likelihood(trial) + by_marker.log_density(NUMPY, trial)
            is_better = reached >= height
            best = [np.where(is_better, new, old) for new, old in zip(trial, best, strict=True)]
            height, stride = np.fmax(height, reached), np.where(is_better, 1.0, stride / 3)
            proposal = events.update(by_marker, best)
            trial = [b + stride * (aim - b) for b, aim in zip(best, proposal.mean, strict=True)]
        return events, by_marker, log_likelihood, Gaussian(best, proposal.precision, proposal.root)


def _shares(points: int) -> np.ndarray:
    """Deal a set of scores to the modes and the prior, each share balanced and mirrored."""
    count = RIVALS + 2
    return (2 * count * np.arange(points) // points % count)[:, None, None]


def _log_ratio(before: Gaussian, proposal: Gaussian, effects: Vector, scores: Vector) -> np.ndarray:
    log_proposal = log_determinant(NUMPY, proposal.root) - 0.5 * dot(scores, scores)
    return before.log_density(NUMPY, effects) - log_proposal


def _log_sum(terms: np.ndarray) -> np.ndarray:
    """Give log sum exp along the first axis. A term that overflowed to NaN counts as zero."""
    largest = np.fmax.reduce(terms, axis=0)
    return largest + np.log(np.fmax(np.exp(terms - largest), 0).sum(axis=0))
