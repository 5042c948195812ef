"""How often each check catches its fault, and how often it flags a correct model."""

import warnings

import pandas as pd

import jointrec_bayes as jr
from benchmarks.faults import FAULTS, cohort

MARKER = "y ~ time + (1 + time | id)"
RECURRENT = "Surv(start, stop, event) ~ trt + value(y) + slope(y)"
TERMINAL = "Surv(start, stop, dead) ~ value(y)"


def fitted(fault: str | None, size: int, seed: int, deaths: bool = False) -> jr.Fit:
    """Fit the sound model briefly to a cohort with a fault."""
    deaths = deaths or fault == "survival"
    # A spline would simply follow a change in the rate over time.
    is_stiff = deaths or fault == "counts over time"
    narrow = {"recurrent": {"value(y)": jr.Prior("Normal", sigma=0.05)}}
    model = jr.JointModel(
        MARKER,
        jr.Recurrent(RECURRENT, baseline="constant" if is_stiff else "spline"),
        jr.Terminal(TERMINAL, baseline="constant") if deaths else None,
        priors=narrow if fault == "prior sensitivity" else None,
    )
    tables = cohort(fault, size, seed, deaths)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jr.ConvergenceWarning)
        return model.fit(*tables, seed=seed, chains=2, draws=300, cores=1, progress=False)


def rates(size: int = 200, faulty: int = 8, correct: int = 40) -> pd.DataFrame:
    """Count flags in `faulty` cohorts for each fault, and `correct` with and without deaths."""

    def flags(fault: str | None, seed: int, deaths: bool = False) -> pd.Series:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jr.IdentifiabilityWarning)
            found = fitted(fault, size, seed, deaths).check(by="site")
        # Runs this short are always flagged for their effective sample size.
        return found.groupby("check")["flag"].any().drop("sampling")

    table = pd.DataFrame({"fault": FAULTS | {"any flag": ""}}).rename_axis("check")
    table["caught"] = pd.Series(
        {f: f"{sum(flags(f, seed)[f] for seed in range(faulty))}/{faulty}" for f in FAULTS}
    )
    for column, deaths in (("false alarms", False), ("with deaths", True)):
        seeds = range(1000 + correct * deaths, 1000 + correct * (1 + deaths))
        found = pd.DataFrame([flags(None, seed, deaths) for seed in seeds])
        found["any flag"] = found.any(axis=1)
        table[column] = found.sum().map(f"{{}}/{correct}".format)
    return table.fillna("")
