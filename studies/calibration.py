"""Simulation-based calibration: draw the truth from the prior, and rank it among the draws.

The truth is drawn with SciPy, not with the sampler, so that a wrong Jacobian cannot cancel out.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

import jointrec_bayes as jr

SUBJECTS, FOLLOW_UP, VISITS = 150, 3.0, np.arange(0, 3, 0.5)
KNOTS, LIMIT = [1.0, 2.0], -0.7
_LAST = len(KNOTS) + 3


def _normal(mu: float, sigma: float) -> jr.Prior:
    return jr.Prior("Normal", mu=mu, sigma=sigma)


def _baseline(level: float) -> dict[str, jr.Prior]:
    ends = {f"log_rate[{k}]": _normal(level, 0.4) for k in (0, _LAST)}
    return ends | {"log_rate_sd": jr.Prior("LogNormal", mu=-1.5, sigma=0.6)}


PRIORS = {
    "y": {
        "Intercept": _normal(0, 0.4),
        "time": _normal(0, 0.2),
        "sigma": jr.Prior("Gamma", alpha=16, beta=32),
        "sd(Intercept)": jr.Prior("Gamma", alpha=16, beta=16),
        "sd(time)": jr.Prior("Gamma", alpha=9, beta=30),
        "corr(Intercept, time)": jr.Prior("Uniform", lower=-0.8, upper=0.8),
    },
    "recurrent": {
        "trt": _normal(0, 0.5),
        "value(y)": _normal(0, 0.4),
        "slope(y)": _normal(0, 0.7),
        "frailty_sd": jr.Prior("HalfNormal", sigma=0.7),
    }
    | _baseline(-0.5),
    "terminal": {"value(y)": _normal(0, 0.5), "frailty_loading": _normal(0.5, 0.7)} | _baseline(-2),
}


@dataclass(frozen=True)
class Design:
    """Whether subjects can die, and the marker's detection limit."""

    death: bool = False
    limit: float | None = None

    @property
    def priors(self) -> dict[str, dict[str, jr.Prior]]:
        """Every parameter's prior but the bends', none of which depends on the data."""
        return {part: own for part, own in PRIORS.items() if self.death or part != "terminal"}

    def draw(self, rng: np.random.Generator) -> dict[str, dict[str, float]]:
        """Draw every parameter from its prior."""
        truth = {
            part: {term: _draw(prior, rng) for term, prior in own.items()}
            for part, own in self.priors.items()
        }
        for own in (truth[part] for part in truth if part != "y"):
            own |= _spline_between(
                own["log_rate[0]"], own[f"log_rate[{_LAST}]"], own["log_rate_sd"], rng
            )
        return truth

    def run(self, **options: object) -> jr.Study:
        """Simulate and fit the replicates."""
        spline = {"knots": KNOTS, "boundary_knots": (0, FOLLOW_UP)}
        model = jr.JointModel(
            jr.Marker("y ~ time + (1 + time | id)", lower_limit=self.limit),
            jr.Recurrent("Surv(start, stop, event) ~ trt + value(y) + slope(y)", **spline),
            jr.Terminal("Surv(start, stop, dead) ~ value(y)", **spline) if self.death else None,
            priors=self.priors,
        )
        people = pd.DataFrame({"trt": np.arange(SUBJECTS) % 2})
        return jr.study(
            model, self.draw, people, visit_times=VISITS, follow_up=FOLLOW_UP, **options
        )


DESIGNS = {
    "main model": Design(),
    "with death": Design(death=True),
    "with a detection limit": Design(limit=LIMIT),
}


def _draw(prior: jr.Prior, rng: np.random.Generator) -> float:
    value = prior.uncut().rvs(random_state=rng)
    return abs(value) if prior.family == "HalfNormal" else value


def _spline_between(
    first: float, last: float, roughness: float, rng: np.random.Generator
) -> dict[str, float]:
    """Draw a log baseline's bends, which are changes of slope, and join its two ends with them."""
    # In units of the knots' spacing, a clamped cubic's coefficients crowd at both ends.
    spacing = np.r_[1 / 3, 2 / 3, np.ones(_LAST - 4), 2 / 3, 1 / 3]
    slopes = np.r_[0, rng.normal(0, roughness, _LAST - 1).cumsum()]
    slopes += (last - first - slopes @ spacing) / spacing.sum()
    values = first + np.r_[0, np.cumsum(slopes * spacing)]
    return {f"log_rate[{k}]": value for k, value in enumerate(values)}


def uniformity(study: jr.Study) -> pd.DataFrame:
    """Test each parameter's ranks for a shift and, folded about 1/2, for a wrong width."""
    ranks = study.estimates.groupby(["part", "term"], sort=False)["rank"]
    return ranks.agg(
        shift=lambda each: stats.kstest(each, "uniform").pvalue,
        width=lambda each: stats.kstest(abs(2 * each - 1), "uniform").pvalue,
    )
