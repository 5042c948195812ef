"""Sampling, for each family of marker and for one to five markers."""

import numpy as np
import pandas as pd

import jointrec_bayes as jr
from benchmarks.measuring import isolated

SUBJECTS = 300
FAMILIES = {
    "gaussian": ({}, {"sigma": 0.5}),
    "detection limit": ({"lower_limit": -0.8}, {"sigma": 0.5}),
    "student_t": ({"family": "student_t"}, {"sigma": 0.5, "nu": 4}),
    "bernoulli": ({"family": "bernoulli"}, {}),
    "poisson": ({"family": "poisson"}, {}),
    "negative_binomial": ({"family": "negative_binomial"}, {"dispersion": 3}),
}


def measure(family: str, count: int) -> dict[str, float]:
    """Simulate and fit `count` markers, each with a random intercept and slope and a value link."""
    options, scales = FAMILIES[family]
    names, truth = [f"y{k}" for k in range(count)], {}
    for k, name in enumerate(names):
        own = {"Intercept": 0, "time": 0.1, "sd(Intercept)": 1, "sd(time)": 0.3}
        earlier = [f"{other}:{term}" for other in names[:k] for term in ("Intercept", "time")]
        pairs = [("Intercept", "time"), *((a, b) for a in earlier for b in ("Intercept", "time"))]
        truth[name] = own | scales | {f"corr({a}, {b})": 0.2 for a, b in pairs}
    links = {f"value({name})": 0.4 / count for name in names}
    truth["recurrent"] = links | {"frailty_sd": 0.5, "log_rate": -0.7, "shape": 1}
    model = jr.JointModel(
        [jr.Marker(f"{name} ~ time + (1 + time | id)", **options) for name in names],
        jr.Recurrent(f"Surv(start, stop, event) ~ {' + '.join(links)}", baseline="weibull"),
    )
    tables = model.simulate(truth, SUBJECTS, visit_times=np.arange(8) / 2, follow_up=4, seed=1)
    model.pymc(*tables)  # Builds the graph and most kernels, which `first_fits` times.
    fit = model.fit(*tables, seed=1, progress=False)
    ess, seconds = fit.summary()["ess_bulk"], fit.diagnostics.cpu_seconds
    return {
        "CPU s": seconds,
        "lowest ESS/s": ess.min() / seconds,
        "association ESS/s": ess["recurrent"][list(links)].min() / seconds,
    }


def by_family() -> pd.DataFrame:
    """Time one marker of each family."""
    table = pd.DataFrame({family: isolated(measure, family, 1) for family in FAMILIES}).T
    return table.rename_axis("family")


def by_number(counts: tuple[int, ...] = (1, 3, 5)) -> pd.DataFrame:
    """Time one, three and five Gaussian markers."""
    return pd.DataFrame({k: isolated(measure, "gaussian", k) for k in counts}).T.rename_axis(
        "markers"
    )
