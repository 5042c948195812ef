"""A simulator that shares no code with the package: a linear marker and events in small steps."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

STEPS = 2000


@dataclass(frozen=True)
class Truth:
    sigma: float = 0.5
    sd_intercept: float = 1.0
    sd_slope: float = 0.3
    rate: float = 0.25
    shape: float = 1.0
    trt: float = -0.4
    value: float = 0.35
    slope: float = -0.7
    frailty_sd: float = 0.5
    death_rate: float = 0.0
    death_value: float = 0.6
    loading: float = 1.0

    def parameters(self):
        """The true values under the package's names, for a Weibull or constant baseline."""
        named = {
            "y": {
                "Intercept": 2.0,
                "time": -0.2,
                "sigma": self.sigma,
                "sd(Intercept)": self.sd_intercept,
                "sd(time)": self.sd_slope,
                "corr(Intercept, time)": 0.2,
            },
            "recurrent": {
                "trt": self.trt,
                "value(y)": self.value,
                "slope(y)": self.slope,
                "frailty_sd": self.frailty_sd,
                "log_rate": np.log(self.rate),
                "shape": self.shape,
            },
        }
        if self.death_rate:
            named["terminal"] = {
                "value(y)": self.death_value,
                "frailty_loading": self.loading,
                "log_rate": np.log(self.death_rate),
            }
        return named


MARKER = "y ~ time + (1 + time | id)"
RECURRENT = "Surv(start, stop, event) ~ trt + value(y) + slope(y)"
TERMINAL = "Surv(start, stop, dead) ~ value(y)"


def simulate(truth, size, seed, visit_times=None, end=None):
    rng = np.random.default_rng(seed)
    visit_times = np.arange(0, 5, 0.5) if visit_times is None else np.asarray(visit_times)
    visits, events = [], []
    for i in range(size):
        first, second = rng.normal(size=2)
        level = 2 + truth.sd_intercept * first
        slope = -0.2 + truth.sd_slope * (0.2 * first + np.sqrt(1 - 0.2**2) * second)
        u, trt = truth.frailty_sd * rng.normal(), i % 2
        stop = end or min(5, rng.uniform(1.5, 8))
        edges = stop * np.linspace(0, 1, STEPS + 1) ** 3
        marker = level + slope * (edges[1:] + edges[:-1]) / 2

        hazard = truth.death_rate * np.exp(truth.death_value * marker + truth.loading * u)
        cumulative, threshold = np.r_[0, np.cumsum(hazard * np.diff(edges))], rng.exponential()
        dead = threshold < cumulative[-1]
        stop = np.interp(threshold, cumulative, edges) if dead else stop

        rate = truth.rate * np.exp(truth.trt * trt + truth.value * marker + truth.slope * slope + u)
        cumulative = np.r_[0, np.cumsum(rate * np.diff(edges**truth.shape))]
        arrivals = np.sort(rng.uniform(0, cumulative[-1], rng.poisson(cumulative[-1])))
        times = np.interp(arrivals, cumulative, edges**truth.shape) ** (1 / truth.shape)
        cuts = [0.0, *times[times < stop], stop]
        for k in range(1, len(cuts)):
            is_last = k == len(cuts) - 1
            events.append((i, cuts[k - 1], cuts[k], int(not is_last), int(is_last and dead), trt))
        for t in visit_times[visit_times <= stop]:
            visits.append((i, t, level + slope * t + truth.sigma * rng.normal()))
    return (
        pd.DataFrame(visits, columns=["id", "time", "y"]),
        pd.DataFrame(events, columns=["id", "start", "stop", "event", "dead", "trt"]),
    )


def standardised_errors(fit, parameters):
    """(Posterior mean - truth) / posterior sd, for each true value that the fit has."""
    summary = fit.summary()
    true = pd.Series({(p, t): v for p, terms in parameters.items() for t, v in terms.items()})
    true = true[true.index.isin(summary.index)]
    return (summary["mean"][true.index] - true) / summary["sd"][true.index]
