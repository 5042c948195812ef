"""Bilirubin and death in the Mayo Clinic PBC trial (Fleming and Harrington 1991).

The data are `pbc2` of the R package JMbayes2, saved as CSV.
Usage: python models/pbc.py FOLDER
"""

import sys
from pathlib import Path

import pandas as pd

import jointrec_bayes as jr

MARKER = "log(serBilir) ~ year + (1 + year | id)"
TERMS = "drug + age + value(log(serBilir)) + slope(log(serBilir))"
THREE_MARKERS = [
    MARKER,
    "albumin ~ year + (1 + year | id)",
    jr.Marker("spiders ~ year + (1 | id)", family="bernoulli"),
]
THREE_VALUES = "drug + age + value(log(serBilir)) + value(albumin) + value(spiders)"

value_and_slope = jr.JointModel(
    marker=MARKER, terminal=f"Surv(years, status2) ~ {TERMS}", time="year", time_unit="years"
)
competing_transplant = jr.JointModel(
    marker=MARKER,
    terminal=[
        jr.Terminal(f'Surv(years, status == "dead") ~ {TERMS}', name="death"),
        jr.Terminal(f'Surv(years, status == "transplanted") ~ {TERMS}', name="transplant"),
    ],
    time="year",
    time_unit="years",
)
three_markers = jr.JointModel(
    marker=THREE_MARKERS,
    terminal=f"Surv(years, status2) ~ {THREE_VALUES}",
    time="year",
    time_unit="years",
)
three_markers_and_transplant = jr.JointModel(
    marker=THREE_MARKERS,
    terminal=[
        jr.Terminal(f'Surv(years, status == "{status}") ~ {THREE_VALUES}', name=name)
        for name, status in (("death", "dead"), ("transplant", "transplanted"))
    ],
    time="year",
    time_unit="years",
)
spline_trajectory = jr.JointModel(
    marker="log(serBilir) ~ ns(year, 3) + (1 + ns(year, 3) | id)",
    terminal=f"Surv(years, status2) ~ {TERMS}",
    time="year",
    time_unit="years",
)


def read(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Read `(visits, events)`, with placebo as the reference."""
    drug = pd.CategoricalDtype(["placebo", "D-penicil"])
    visits = pd.read_csv(folder / "pbc2.csv", dtype={"drug": drug})
    columns = ["id", "years", "status", "status2", "drug", "age", "sex"]
    return visits, visits[columns].drop_duplicates()


if __name__ == "__main__":
    print(competing_transplant.fit(*read(Path(sys.argv[1])), seed=1))
