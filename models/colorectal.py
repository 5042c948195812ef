"""Tumour size, new lesions and death in the FFCD 2000-05 trial (Ducreux et al. 2011).

The data are `colorectalLongi` and `colorectal` of the R package frailtypack, saved as CSV.
Usage: python models/colorectal.py FOLDER
"""

import sys
from pathlib import Path

import pandas as pd

import jointrec_bayes as jr

LEVELS = {"treatment": ["S", "C"], "age": ["<60 years", "60-69 years", ">69 years"]}
MARKER = "tumor.size ~ year * treatment + age + C(who.PS) + (1 + year | id)"
TERMS = "treatment + age + C(who.PS) + prev.resection + value(tumor.size)"

value_and_slope = jr.JointModel(
    marker=jr.Marker(MARKER, worse="high"),
    recurrent=f"Surv(time0, time1, new.lesions) ~ {TERMS} + slope(tumor.size)",
    time="year",
    time_unit="years",
)
with_death = jr.JointModel(
    marker=jr.Marker(MARKER, worse="high"),
    recurrent=f"Surv(time0, time1, new.lesions) ~ {TERMS}",
    terminal=f"Surv(time0, time1, state) ~ {TERMS}",
    time="year",
    time_unit="years",
)
with_detection_limit = jr.JointModel(
    marker=jr.Marker(MARKER, worse="high", lower_limit=-3.33),
    recurrent=f"Surv(time0, time1, new.lesions) ~ {TERMS}",
    terminal=f"Surv(time0, time1, state) ~ {TERMS}",
    time="year",
    time_unit="years",
)


def read(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read `(visits, events)`, restoring the order of levels that CSV loses."""
    types = {name: pd.CategoricalDtype(levels) for name, levels in LEVELS.items()}
    visits = pd.read_csv(folder / "colorectalLongi.csv", dtype=types)
    return visits, pd.read_csv(folder / "colorectal.csv", dtype=types)


if __name__ == "__main__":
    fit = with_death.fit(*read(Path(sys.argv[1])), seed=1)
    print(fit, fit.rate_ratios().iloc[:, :7].round(2).to_string(index=False), sep="\n\n")
