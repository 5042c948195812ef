"""Show the bias of ignoring death, when those with a rising marker die first."""

import numpy as np
import pandas as pd

import jointrec_bayes as jr

MARKER = "y ~ time + (1 + time | id)"
RECURRENT = jr.Recurrent("Surv(start, stop, event) ~ value(y)", baseline="weibull")
TERMINAL = jr.Terminal("Surv(start, stop, dead) ~ value(y) + slope(y)", baseline="weibull")
TRUTH = {
    "y": {
        "Intercept": 0.0,
        "time": 0.2,
        "sigma": 0.8,
        "sd(Intercept)": 1.0,
        "sd(time)": 0.5,
        "corr(Intercept, time)": 0.0,
    },
    "recurrent": {"value(y)": 0.4, "frailty_sd": 0.9, "log_rate": -0.3, "shape": 1.0},
    "terminal": {
        "value(y)": 0.5,
        "slope(y)": 1.5,
        "frailty_loading": 1.3,
        "log_rate": -2.0,
        "shape": 1.0,
    },
}

model = jr.JointModel(MARKER, RECURRENT, TERMINAL)
ignoring_death = jr.JointModel(MARKER, RECURRENT)

if __name__ == "__main__":
    visits, events = model.simulate(TRUTH, 1500, visit_times=np.arange(5), follow_up=5, seed=1)
    print(f"{events.dead.sum()} of 1,500 die, after {events.event.sum()} events in all.\n")
    true = pd.concat({part: pd.Series(terms) for part, terms in TRUTH.items()})
    table = true.drop("terminal").rename_axis(["part", "term"]).to_frame("truth")
    for name, analysis in (("with death", model), ("ignoring death", ignoring_death)):
        summary = analysis.fit(visits, events, seed=1).summary()
        table[name] = summary["mean"]
        table[f"z, {name}"] = (table[name] - table["truth"]) / summary["sd"]
    print(table.round(2).to_string())
    print("\nz is the error in posterior standard deviations.")
