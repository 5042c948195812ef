"""Write the fixture of the current format, with the results that it must keep giving.

Run this once when the format's version rises. Never rewrite the fixture of a released version.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import jointrec_bayes as jr
from jointrec_bayes.output.storage import FORMAT_VERSION

MODEL = jr.JointModel(
    jr.Marker("log(y) ~ ns(time, 2) + arm + (1 | id)", lower_limit=1, unit="mg/L", worse="high"),
    jr.Recurrent("Surv(start, stop, event) ~ arm + value(log(y), per=2)", knots=1, frailty="gamma"),
    jr.Terminal('Surv(start, stop, status == "dead") ~ 1', baseline="weibull", share_frailty=False),
    time_unit="years",
    priors={"recurrent": {"arm[T.B]": jr.Prior("Normal", sigma=0.5)}},
)


def results(fit):
    forecast = fit.forecast(landmark=0.1, horizon=1, ids=["p001", "p002"])
    parts = [fit.summary()["mean"], forecast["mean"], fit.log_likelihood().mean(("chain", "draw"))]
    return np.concatenate(parts)


if __name__ == "__main__":
    visits, events = (
        table.assign(id=table.id.map("p{:03}".format), arm=table.trt.map({0: "A", 1: "B"}))
        for table in jr.example_data(30)
    )
    died = ~events.id.duplicated(keep="last") & (events.stop < 5)
    events["status"] = np.where(died, "dead", "alive")
    visits["y"] = np.exp(visits.y)
    with warnings.catch_warnings(action="ignore", category=jr.ConvergenceWarning):
        fit = MODEL.fit(visits, events, seed=1, draws=20, chains=2)
    path = Path(__file__).with_name(f"format_{FORMAT_VERSION}.nc")
    fit.save(path)
    pd.Series(results(fit), name="value").to_csv(path.with_suffix(".csv"), index=False)
