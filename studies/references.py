"""Default fits of public data, beside the estimates of other software."""

from pathlib import Path

import pandas as pd

import jointrec_bayes as jr
from benchmarks.cases import REAL

JOINT = {name: REAL[name] for name in ("colorectal", "colorectal_death", "pbc")}
_READMISSION = "Surv(t.start, t.stop, event) ~ chemo + C(sex, ref='Male') + dukes"
FRAILTY = {
    "cgd": ("cgd", "Surv(tstart, tstop, status) ~ C(treat, ref='placebo')", "calendar"),
    "readmission": ("readmission", _READMISSION, "calendar"),
    "readmission_gap": ("readmission", _READMISSION, "gap"),
    "rhDNase": ("rhDNase_counting", "Surv(tstart, tstop, infect) ~ trt + fev", "calendar"),
}


def fit_of(name: str, folder: Path) -> jr.Fit:
    """Fit one case with defaults. `folder` holds data/ and reference/."""
    if name in JOINT:
        model, read = JOINT[name]
        return model.fit(*read(folder / "data"), seed=1, progress=False)
    table, formula, clock = FRAILTY[name]
    model = jr.JointModel(recurrent=jr.Recurrent(formula, frailty="gamma", clock=clock))
    return model.fit(None, pd.read_csv(folder / f"data/{table}.csv"), seed=1, progress=False)


def gaps(name: str, fit: jr.Fit, folder: Path) -> pd.DataFrame:
    """Give each posterior mean's distance from the reference, in its sds and in tolerances."""
    means = fit.summary()["mean"]
    if name in JOINT:
        reference = pd.read_csv(folder / f"reference/{name}.csv").set_index(["part", "term"])
    else:
        means = means["recurrent"].rename(lambda term: term.replace("[T.", "").removesuffix("]"))
        rows = pd.read_csv(folder / "reference/gamma_frailty.csv").query("data == @name").dropna()
        reference = rows.set_index("parameter").rename(columns={"estimate": "mean", "se": "sd"})
        reference["tolerance"] = reference["sd"] / 2
    gap = (means[reference.index] - reference["mean"]).abs()
    return pd.DataFrame({"sds": gap / reference["sd"], "tolerances": gap / reference["tolerance"]})
