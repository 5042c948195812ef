"""Average a course over b, u and the cohort's covariates, to a checked accuracy.

The average is first taken on a few parameter draws, with several independent sets of points. The
points are moved, and then multiplied, until those replicates agree, and time is cut finer until
that changes nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.errors import ConvergenceWarning, DataError, warn
from jointrec_bayes.forecasting.course import Course
from jointrec_bayes.forecasting.individual import MAX_TIMES
from jointrec_bayes.forecasting.points import covering, placed_scores
from jointrec_bayes.forecasting.starters import (
    AMONG_SURVIVORS,
    FEW_PATTERNS,
    Starters,
    StartersCourse,
    counts_and_rises,
    latent_spread,
    marker_owners,
    start_time,
    starters_window,
)
from jointrec_bayes.forecasting.stepping import (
    TOLERANCE,
    counts_with_memory,
    halving,
    needed_pieces,
)
from jointrec_bayes.forecasting.window import Window
from jointrec_bayes.posterior.averaging import Evaluator
from jointrec_bayes.posterior.batching import IN_CACHE, blocks, in_threads, over_draws
from jointrec_bayes.posterior.estimates import Label
from jointrec_bayes.posterior.latent import Scores, prior_latent
from jointrec_bayes.posterior.response import response_of
from jointrec_bayes.posterior.state import Posterior

_DRAWS, _STEPPING_DRAWS, _REPLICATES = 400, 4, 6
# The trial takes draws at these quantiles of the spread between subjects, as an interval does.
_TRIAL_QUANTILES = (0.025, 0.5, 0.975)
_POINTS, _POINTS_OF_ONE_DRAW = 2048, 65_536
# Beyond a few covariate patterns each gets only a few points, so more are needed in all.
_POINTS_OF_MANY_PATTERNS = 8192
_MOST_MOVES = 10
# The most points of a trial, times its cuts of each cell.
_MOST_WORK = 131_072
# The result takes at least twice the trial's points, and then 1 % is 3.5 standard errors or more.
_STANDARD_ERROR, _CHANGE = 0.004, 0.002

type Curves = dict[Label, np.ndarray]
"""Each quantity as (draws, times)."""


def standardised(
    posterior: Posterior,
    members: np.ndarray,
    settings: Sequence[Mapping[str, Any]],
    times: np.ndarray,
    counts_only: bool = False,
) -> list[Curves]:
    """Give the members' course under each setting of covariates, all on the same points.

    Counts need far fewer points than means among a few survivors, so they can be had alone.
    """
    start, layout = start_time(posterior), posterior.blueprint.layout
    if times.min() < start or len(times) > MAX_TIMES:
        raise DataError(
            f"Give at most {MAX_TIMES} times, from the earliest entry on, at {start:.4g}."
        )
    starters = Starters.of(posterior, members, settings, times.max())
    theta = posterior.thinned(_DRAWS)
    saving = 4 if _remembers(posterior) else 1
    is_few = len(starters.shares) <= FEW_PATTERNS
    points = (_POINTS if is_few else _POINTS_OF_MANY_PATTERNS) // saving
    origin = np.zeros((1, len(layout.sds) + len(layout.frailties)))
    rule = _Rule(
        posterior, starters, times, max(points // 4, _POINTS // saving), origin, counts_only
    )
    rule = _settled(rule, _trial_draws(rule, theta), _MOST_WORK // saving)
    usual = _POINTS_OF_ONE_DRAW // saving if len(theta) == 1 else points
    rule = replace(rule, points=max(usual, 2 * rule.points))
    found = [rule.curves(cohort, theta, 0)[0] for cohort in starters.cohorts]
    return [{k: v for k, v in each.items() if k[1] != "square"} for each in found]


def _remembers(posterior: Posterior) -> bool:
    return any(part.has_memory for part in posterior.blueprint.spec.recurrent)


@np.errstate(all="ignore")
def _trial_draws(rule: "_Rule", theta: np.ndarray) -> np.ndarray:
    picks, end = rule.starters.sample(FEW_PATTERNS, 0.5)[0], rule.times.max()
    spreads = [
        latent_spread(rule.posterior, c.select(picks), theta, end) for c in rule.starters.cohorts
    ]
    ranks = np.unique(np.round(np.multiply(_TRIAL_QUANTILES, len(theta) - 1)).astype(int))
    return theta[np.argsort(np.max(spreads, axis=0), kind="stable")[ranks]]


def _settled(rule: "_Rule", theta: np.ndarray, most_work: int) -> "_Rule":
    """Improve a rule until it is accurate enough at some draws, or warn."""
    cohorts = rule.starters.cohorts
    rule, moves = rule.stepped(), 0
    while True:
        firsts, traces = zip(*(rule.curves(c, theta, 0, traced=True) for c in cohorts), strict=True)
        sources = np.vstack(traces)
        if moves < _MOST_MOVES and len(covering(rule.centres, sources)) > len(rule.centres):
            centres = covering(rule.centres[:1], sources)
            rule, moves = replace(rule, centres=centres).stepped(), moves + 1
            continue
        # A recursion's steps are checked apart, and stay as they are.
        finer = replace(rule, cuts=2 * rule.cuts, pieces=max(1, rule.pieces // 2))
        change = error = 0.0
        for first, cohort in zip(firsts, cohorts, strict=True):
            change = max(change, 2**0.5 * _spread([first, finer.curves(cohort, theta, 0)[0]]))
        room = most_work // (rule.points * rule.cuts)
        if change > _CHANGE and room > 1:
            rule = finer
            continue
        for first, cohort in zip(firsts, cohorts, strict=True):
            others = [rule.curves(cohort, theta, seed)[0] for seed in range(1, _REPLICATES)]
            error = max(error, _spread([first, *others]))
        if error <= _STANDARD_ERROR or room < 2:
            break
        growth = 2 if error < 1.7 * _STANDARD_ERROR else 4
        rule = replace(rule, points=rule.points * min(growth, room))
    if (bound := max(error / _STANDARD_ERROR, change / _CHANGE / 2)) > 1:
        warn(
            f"Population curves or their limits may be off by {bound:.1f} %: rates differ too "
            "much between subjects, or over time. Ask for earlier times, and look in summary() "
            "for an implausible SD or link.",
            ConvergenceWarning,
        )
    return rule


@np.errstate(all="ignore")
def _spread(replicates: list[Curves]) -> float:
    """Give the largest relative SD between replicates, of any quantity, draw and time."""
    variances = []
    for owner, quantity in (label for label in replicates[0] if label[1] != "square"):
        values = np.array([each[owner, quantity] for each in replicates])
        # A marker's mean may be 0, so its error is held against its root mean square.
        size = np.sqrt(replicates[0][owner, "square"]) if quantity == "value" else values.mean(0)
        variances.append(np.nan_to_num((values / size).var(axis=0, ddof=1)))
    return float(np.sqrt(np.max(variances)))


@dataclass(frozen=True)
class _Rule:
    """So many `points` about some `centres`, and `cuts` of each cell of time.

    A process with memory takes `pieces` steps in each of those.
    """

    posterior: Posterior
    starters: Starters
    times: np.ndarray
    points: int
    centres: np.ndarray
    counts_only: bool
    cuts: int = 1
    pieces: int = 1

    def stepped(self) -> "_Rule":
        """Choose the steps of any recursion, on a few draws and a quarter of the points."""
        if not _remembers(self.posterior):
            return self
        theta, rough = (
            self.posterior.thinned(_STEPPING_DRAWS),
            replace(self, points=self.points // 4),
        )

        def trial(pieces: int, _: np.ndarray) -> dict[Label, np.ndarray]:
            def prepare(some: Cohort) -> Evaluator:
                stepper = counts_with_memory if self.counts_only else counts_and_rises
                return halving(stepper)(self._window(some), pieces)

            means = [rough._means(each, theta, 0, prepare) for each in self.starters.cohorts]
            return {k: np.ravel([each[k][0] for each in means])[None] for k in means[0]}

        (pieces,) = needed_pieces(self._one_window, trial, TOLERANCE)
        return replace(self, pieces=pieces)

    @np.errstate(all="ignore")
    def curves(
        self, cohort: Cohort, theta: np.ndarray, seed: int, traced: bool = False
    ) -> tuple[Curves, np.ndarray]:
        """Give the curves, and if `traced`, the mean score that each positive quantity weights."""
        posterior, shape = self.posterior, (len(theta), len(self.times))
        means = self._means(cohort, theta, seed, self._course, traced)
        means = {k: np.broadcast_to(v, (len(v), *shape)) for k, v in means.items()}
        curves = {}
        for (owner, quantity), (mean, *_) in means.items():
            curves[owner, quantity] = (
                mean / means[None, "survival"][0] if quantity in AMONG_SURVIVORS else mean
            )
        positive = [v for k, v in means.items() if k[1] not in ("value", "square")]
        sources = np.hstack(
            [(v[1:] / v[0]).reshape(len(v) - 1, np.prod(shape)) for v in positive]
        ).T
        return _with_responses(posterior, curves), sources[np.isfinite(sources).all(axis=1)]

    def _course(self, some: Cohort) -> Evaluator:
        if not self.counts_only:
            return StartersCourse(self._window(some), self.times, self.pieces)
        course = Course(self._window(some), self.pieces)
        return lambda latent: {k: v for k, v in course(latent).items() if k[1] == "count"}

    def _window(self, some: Cohort) -> Window:
        return starters_window(self.posterior, some, self.times, not self.counts_only).split(
            self.cuts
        )

    @cached_property
    def _one_window(self) -> Window:
        return self._window(self.starters.cohorts[0].select(np.arange(1)))

    def _means(
        self,
        cohort: Cohort,
        theta: np.ndarray,
        seed: int,
        prepare: Callable[[Cohort], Evaluator],
        traced: bool = False,
    ) -> dict[Label, np.ndarray]:
        """Average over starters and their points, in runs that fit the cache.

        A first axis holds each mean and then, if `traced`, the means of its products with scores.
        """
        layout, nodes = self.posterior.blueprint.layout, 5 * self._one_window.edges.shape[1]
        picks, shares = self.starters.sample(self.points // 2, (0.5 + seed / _REPLICATES) % 1)
        each = self.points >> (len(picks) - 1).bit_length()
        scores = placed_scores(layout, self.centres, each, len(picks), seed)
        points = scores.values.shape[1]
        # The runs do not follow the number of cores, so that neither does the rounding.
        budget = min(4 * IN_CACHE, max(nodes * points * len(picks) // 4, IN_CACHE))
        runs = blocks(points, nodes, budget)
        groups = blocks(len(picks), nodes * runs[0].stop, budget)

        def totals(task: tuple[slice, slice]) -> dict[Label | None, np.ndarray]:
            run, group = task
            some = cohort.select(picks[group])
            own = Scores(scores.values[:, run, :, group], scores.log_ratio[:, run, :, group])
            factors = np.concatenate([np.ones(own.log_ratio.shape), *[own.values] * traced])
            evaluate = prepare(some)

            def work(theta: np.ndarray) -> dict[Label | None, np.ndarray]:
                latent = prior_latent(layout, theta, own, len(some))
                weights = (latent.weights * (factors * shares[group]))[..., None]
                found = evaluate(latent) | {None: np.ones(1)}
                return {label: (weights * each).sum(axis=(1, 3)) for label, each in found.items()}

            return over_draws(work, [theta], nodes * len(some) * own.values.shape[1])

        found = list(in_threads(totals, list(product(runs, groups)), "population"))
        weight = np.sum([each[None][0] for each in found], axis=0)
        return {k: sum(each[k] for each in found) / weight for k in found[0] if k is not None}


def _with_responses(posterior: Posterior, means: Curves) -> Curves:
    """Follow each transformed marker's mean value by its response."""
    owners = marker_owners(posterior.blueprint)
    curves, responses = {}, {(owner, "value"): response_of(m) for m, owner in owners.items()}
    for label, mean in means.items():
        curves[label] = mean
        if (response := responses.get(label)) and response.transform:
            curves[label[0], "response"] = response(mean)
    return curves
