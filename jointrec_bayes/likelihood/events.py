"""The counting-process likelihood, and what the events say about the random effects."""

from dataclasses import dataclass

from jointrec_bayes.design.arrays import CohortArrays
from jointrec_bayes.gaussian import (
    Gaussian,
    Vector,
    cholesky,
    dot,
    solve_lower,
    solve_upper,
)
from jointrec_bayes.likelihood.frailty import TINY, FrailtyPosterior, Tally, expected_at_mode
from jointrec_bayes.likelihood.intensity import Hazard, Linear
from jointrec_bayes.likelihood.markers import effects_from_prior, effects_root, exact_over_stand_in
from jointrec_bayes.ops import Array, Ops, pick


@dataclass(frozen=True)
class Events:
    r"""Every event process, and the measurements that are not Gaussian, at extended parameters.

    Given the latent effects, a subject's log likelihood for a process is
    :math:`\sum_{\text{events}} \log\lambda(t) - \int \lambda(t)\,dt`.
    """

    xp: Ops
    arrays: CohortArrays
    theta: Array
    hazards: tuple[Hazard, ...]
    at_events: tuple[Linear, ...]
    remainders: tuple[Linear, ...]

    @classmethod
    def of(cls, xp: Ops, arrays: CohortArrays, theta: Array) -> "Events":
        """Evaluate all that does not depend on the latent effects."""
        hazards = tuple(Hazard.of(xp, p.exposure, theta, arrays.size) for p in arrays.processes)
        at_events = tuple(Linear.of(p.at_events, theta, None) for p in arrays.processes)
        remainders = tuple(Linear.of(each.eta, theta, None) for each in arrays.remainders)
        return cls(xp, arrays, theta, hazards, at_events, remainders)

    def tallies(self, effects: Vector) -> list[Tally]:
        """Give each process's event counts and cumulative intensities, without frailty."""
        pairs = zip(self.arrays.processes, self.hazards, strict=True)
        return [Tally(process.count, hazard.cumulative(effects)) for process, hazard in pairs]

    def frailties(self, tallies: list[Tally]) -> list[FrailtyPosterior]:
        """Give each frailty's distribution, given the random effects behind `tallies`."""
        layout = self.arrays.layout
        return [FrailtyPosterior.of(self.xp, f, self.theta, tallies) for f in layout.frailties]

    def without_frailty(self, effects: Vector, tallies: list[Tally]) -> Array:
        """Give the terms of the log likelihood that no frailty touches."""
        frail = {p for f in self.arrays.layout.frailties for p in (f.process, *dict(f.loadings))}
        exposure = sum(tally.total for k, tally in enumerate(tallies) if k not in frail)
        terms = [(each, each.at(effects)) for each in self.at_events]
        for remainder, eta in zip(self.arrays.remainders, self.remainders, strict=True):
            ratios = exact_over_stand_in(self.xp, remainder, self.theta, eta.at(effects)[..., 0, :])
            terms.append((eta, ratios[..., None, :]))
        return (
            sum(each.by_subject(self.xp, values, self.arrays.size) for each, values in terms)
            - exposure
        )

    def log_likelihood(self, effects: Vector) -> Array:
        """Give each subject's log likelihood at known random effects, frailties integrated out."""
        tallies = self.tallies(effects)
        frailties = (
            each.log_integral(self.arrays.frailty_rule) for each in self.frailties(tallies)
        )
        return self.without_frailty(effects, tallies) + sum(frailties)

    def log_survival_to_entry(self) -> Array:
        """Give the log chance of reaching entry alive, over the prior of b and u.

        The nodes over b take a new first axis, so `theta` must have all its leading axes.
        """
        xp, arrays, theta = self.xp, self.arrays, self.theta
        assert arrays.late_entry is not None
        along_first = (slice(None), *[None] * (theta.ndim - 1))
        scores = [each[along_first] for each in arrays.late_entry.scores]
        effects = (
            effects_from_prior(effects_root(xp, arrays.layout, theta), scores) if scores else []
        )
        loadings = dict(arrays.layout.frailties[0].loadings) if arrays.layout.frailties else {}
        if loadings:
            prior = FrailtyPosterior.before_events(xp, arrays.layout.frailties[0], theta)
            u, shares, _ = prior.quadrature(arrays.frailty_rule)
        exposures, hazard = arrays.late_entry.exposures, 0.0
        for k, exposure in enumerate(exposures, start=len(arrays.processes) - len(exposures)):
            total = Hazard.of(xp, exposure, theta, arrays.size).cumulative(effects)[..., None, :]
            hazard = hazard + (
                total * xp.exp(u * pick(theta, loadings[k])[..., None]) if k in loadings else total
            )
        alive = xp.exp(-hazard)
        alive = (alive * (shares / shares.sum(axis=-2, keepdims=True)) if loadings else alive).sum(
            axis=-2
        )
        return xp.log(
            (xp.exp(arrays.late_entry.log_weights)[along_first] * alive).sum(axis=0) + TINY
        )

    def update(self, before: Gaussian, around: Vector) -> Gaussian:
        """Move a Gaussian for b by one Newton step on the events, taken at `around`.

        When the events fell informs b whatever the frailty, through the spread of the loadings
        over time. How many there were informs only the sum of b's mean effect and the frailty.

        Let J be the loadings, with `average` a and covariance C over a subject's intensity; N the
        count; E the count `expected` at the mode of a'b + u, whose `variance` is V; and s2 the
        frailty's variance. With `discount` d = 1 / (1 + E s2), at the mean of `before`:

            precision += E C + E d a a'
            gradient = sum of J at events - N a - E C (mean - around) + (1 + E V) (N - E) d a
        """
        xp, size = self.xp, len(around)
        precision = [list(row) for row in before.precision]
        offset = [mean - x for mean, x in zip(before.mean, around, strict=True)]
        gradient: Vector = [0.0] * size
        for k, (process, hazard) in enumerate(
            zip(self.arrays.processes, self.hazards, strict=True)
        ):
            moved = hazard.log_intensity.predictor.effects
            if not moved:
                continue
            masses = hazard.masses(around)
            total = hazard.by_subject(masses) + TINY
            loadings = {i: hazard.log_intensity.loading(i, around) for i in moved}
            weighted = {i: masses * loadings[i] for i in moved}
            average = [
                hazard.by_subject(weighted[i]) / total if i in moved else 0.0 for i in range(size)
            ]

            scores, extra = solve_lower(before.root, average), self._frailty_variance(k)
            mean, variance = dot(average, offset), dot(scores, scores) + extra
            expected = expected_at_mode(xp, mean, variance, process.count, total)
            surplus = process.count - expected
            discount = 1 / (1 + expected * extra)
            level_pull = (expected * variance + 1) * surplus * discount
            for i in moved:
                summed = self.at_events[k]
                at_events = summed.by_subject(xp, summed.loading(i, around), self.arrays.size)
                gradient[i] = gradient[i] + at_events + (level_pull - process.count) * average[i]
                for j in moved[: moved.index(i) + 1]:
                    second = hazard.by_subject(weighted[i] * loadings[j]) / total
                    spread = expected * (second - average[i] * average[j])
                    precision[i][j] = (
                        precision[i][j] + spread + expected * discount * average[i] * average[j]
                    )
                    gradient[i] = gradient[i] - spread * offset[j]
                    if j != i:
                        gradient[j] = gradient[j] - spread * offset[i]
        root = cholesky(xp, precision)
        step = solve_upper(root, solve_lower(root, gradient))
        return Gaussian([m + s for m, s in zip(before.mean, step, strict=True)], precision, root)

    def _frailty_variance(self, process: int) -> Array:
        for frailty in self.arrays.layout.frailties:
            scale = pick(self.theta, frailty.scale)
            variance = scale if frailty.kind == "gamma" else scale * scale
            if process == frailty.process:
                return variance
            if process in (loadings := dict(frailty.loadings)):
                return variance * pick(self.theta, loadings[process]) ** 2
        return 0.0
