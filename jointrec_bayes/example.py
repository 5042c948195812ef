"""A simulated cohort to try the library on."""

from typing import Any

import numpy as np
import pandas as pd

from jointrec_bayes.errors import require_count
from jointrec_bayes.model import JointModel
from jointrec_bayes.spec.parts import Recurrent

TRUTH = {
    "y": {
        "Intercept": 2.0,
        "time": -0.2,
        "trt": 0.2,
        "time:trt": 0.15,
        "sigma": 0.5,
        "sd(Intercept)": 1.0,
        "sd(time)": 0.3,
        "corr(Intercept, time)": 0.2,
    },
    "recurrent": {
        "trt": -0.4,
        "age": 0.2,
        "value(y)": 0.35,
        "slope(y)": -0.7,
        "frailty_sd": 0.5,
        "log_rate": -1.4,
        "shape": 1.1,
    },
}


def example_data(subjects: int = 300, *, seed: int = 0) -> tuple[Any, pd.DataFrame]:
    """Simulate a trial with half-yearly measurements and up to five years of follow-up.

    The marker is ``y ~ time * trt + (1 + time | id)``. Events have a Weibull baseline, a lognormal
    frailty and the terms ``trt + age + value(y) + slope(y)``. The true values are in
    ``jointrec_bayes.example.TRUTH``.

    Returns
    -------
    visits : pandas.DataFrame
        ``id``, ``time``, ``y``, ``trt`` (0 or 1) and ``age`` (standardised).
    events : pandas.DataFrame
        ``id``, ``start``, ``stop``, ``event``, ``trt`` and ``age``.
    """
    require_count("subjects", subjects)
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {"trt": np.arange(subjects) % 2, "age": rng.normal(size=subjects).round(2)}
    )
    model = JointModel(
        "y ~ time * trt + (1 + time | id)",
        Recurrent("Surv(start, stop, event) ~ trt + age + value(y) + slope(y)", baseline="weibull"),
    )
    follow_up = np.minimum(5, rng.uniform(1.5, 8, subjects))
    visits, events = model.simulate(
        TRUTH, people, visit_times=np.arange(0, 5, 0.5), follow_up=follow_up, seed=seed
    )
    return visits, events
