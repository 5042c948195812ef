"""Coverage of both links under default priors, for markers on the scales of real ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import jointrec_bayes as jr

SUBJECTS = 400
# Log rate ratios for each sd of the latent value at entry, and of the slope.
VALUE, SLOPE = 0.4, 0.5
UNITS = {"years": 1.0, "days": 365.25}


class Design(NamedTuple):
    """A marker's mean and yearly trend, their sds, its error's sd, and years between visits."""

    level: float
    trend: float
    level_sd: float
    trend_sd: float
    sigma: float
    spacing: float
    years: int


DESIGNS = {
    "BMI, kg/m²": Design(28, 0.1, 5, 0.3, 0.4, spacing=0.5, years=3),
    "eGFR, mL/min/1.73 m²": Design(60, -2, 18, 2.5, 5, spacing=0.5, years=5),
    "FEV1, L": Design(1.5, -0.04, 0.5, 0.05, 0.12, spacing=0.25, years=3),
    "log CRP, mg/L": Design(1.2, 0, 0.9, 0.15, 0.6, spacing=0.5, years=5),
}
_MARKER = "y ~ time + (1 + time | id)"
_RATE = "Surv(start, stop, event) ~ trt + value(y) + slope(y)"
MODEL = jr.JointModel(_MARKER, _RATE)


def run(name: str, unit: str, **options: object) -> jr.Study:
    """Simulate one design with time in one of the `UNITS`, and fit it with defaults."""
    design, year = DESIGNS[name], UNITS[unit]
    value, slope = VALUE / design.level_sd, SLOPE / design.trend_sd
    marker = {
        "Intercept": design.level,
        "time": design.trend / year,
        "sigma": design.sigma,
        "sd(Intercept)": design.level_sd,
        "sd(time)": design.trend_sd / year,
        "corr(Intercept, time)": 0,
    }
    log_rate = np.log(0.4 / year) - value * design.level - slope * design.trend
    rate = {"trt": -0.3, "value(y)": value, "slope(y)": slope * year, "frailty_sd": 0.5}
    return jr.study(
        jr.JointModel(_MARKER, jr.Recurrent(_RATE, baseline="constant")),
        {"y": marker, "recurrent": rate | {"log_rate": log_rate}},
        pd.DataFrame({"trt": np.arange(SUBJECTS) % 2}),
        visit_times=np.arange(0, design.years, design.spacing) * year,
        follow_up=design.years * year,
        **{"analyses": {"default": MODEL}} | options,
    )


def coverage(replicates: int, **options: object) -> pd.DataFrame:
    """Tabulate each design in each unit. Every row has cohorts of its own."""
    rows = {}
    for seed, key in enumerate((name, unit) for name in DESIGNS for unit in UNITS):
        study = run(*key, replicates=replicates, seed=seed, **options)
        summary = study.summary().droplevel(["scenario", "analysis", "part"])
        rows[key] = {"converged": f"{study.runs.converged.sum()} of {replicates}"}
        for link in ("value", "slope"):
            found = summary.loc[f"{link}(y)"]
            bias, error = 100 * found[["bias", "bias_mcse"]] / found.truth
            rows[key][f"{link} covered"] = f"{found.coverage * replicates:.0f}"
            rows[key][f"{link} bias, %"] = f"{bias:z.0f} ± {error:.0f}"
    return pd.DataFrame(rows).T.rename_axis(["marker", "time in"])
