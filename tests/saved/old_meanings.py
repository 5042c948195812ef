"""A fit that uses everything whose meaning changed after format 2.

Release 0.2.0 ran this to write the fixture and its results. Today's code would refuse the model.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from small_study import stated_fit, study

import jointrec_bayes as jr

PATH = Path(__file__).with_suffix(".nc")
VISITS, EVENTS = (table.assign(old=table.age > 55) for table in study())
VISITS["fed"] = np.random.default_rng(0).integers(2, size=len(VISITS))
EVENTS["at_risk"] = (EVENTS.event == 1) | (EVENTS.id % 2 == 0)


def results(fit):
    parts = [
        fit.log_likelihood().values.ravel(),
        fit.trajectory([0.5, 1.5], ids=[1, 2])["mean"],
        fit.forecast(visits=VISITS, events=EVENTS, landmark=1.9, horizon=1, ids=[1, 5])["mean"],
    ]
    return np.concatenate(parts)


if __name__ == "__main__":
    model = jr.JointModel(
        "y ~ (0 + time) + fed + (1 + old):age + ((0 + time) | id)",
        jr.Recurrent("Surv(start, stop, event) ~ old + value(y):old", baseline="constant"),
        jr.Terminal("Surv(start, stop, dead)~old * arm", baseline="constant"),
        visit_process=jr.VisitProcess("~ age:I(age < 50)", baseline="constant", frailty=None),
    )
    fit = stated_fit(model, VISITS, EVENTS)
    fit.save(PATH)
    pd.Series(results(fit), name="value").to_csv(PATH.with_suffix(".csv"), index=False)
