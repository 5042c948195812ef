"""The benchmark cohort: a linear marker, value and slope links, a lognormal frailty."""

import numpy as np
import pandas as pd

BETA = (2.0, -0.2, 0.2, 0.15)  # intercept, time, trt, time:trt
SIGMA, SD, RHO, FRAILTY_SD = 0.5, (1.0, 0.3), 0.2, 0.5
GAMMA_TRT, GAMMA_AGE, ALPHA_VALUE, ALPHA_SLOPE = -0.4, 0.2, 0.35, -0.7


def cohort(n: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate `(visits, events)` by thinning, without the package."""
    rng = np.random.default_rng(seed)
    trt, age = rng.integers(0, 2, n), rng.normal(size=n)
    cov = np.outer(SD, SD) * np.array([[1, RHO], [RHO, 1]])
    b = rng.multivariate_normal([0, 0], cov, n)
    frailty = rng.normal(0, FRAILTY_SD, n)
    end = np.minimum(5, rng.uniform(1.5, 8, n))
    level = BETA[0] + BETA[2] * trt + b[:, 0]
    slope = BETA[1] + BETA[3] * trt + b[:, 1]
    visits, intervals = [], []
    for i in range(n):
        times = np.arange(0, end[i], 0.5)
        y = level[i] + slope[i] * times + rng.normal(0, SIGMA, times.size)
        visits += [(i, t, v, trt[i]) for t, v in zip(times, y, strict=True)]
        fixed = GAMMA_TRT * trt[i] + GAMMA_AGE * age[i] + ALPHA_SLOPE * slope[i] + frailty[i]

        def rate(t, wave, fixed=fixed, i=i):
            return 0.5 * np.exp(wave + fixed + ALPHA_VALUE * (level[i] + slope[i] * t - 2))

        bound = max(rate(0, 0.3), rate(end[i], 0.3))
        proposed = np.sort(rng.uniform(0, end[i], rng.poisson(bound * end[i])))
        kept = rng.uniform(size=proposed.size) * bound < rate(
            proposed, 0.3 * np.sin(0.8 * proposed)
        )
        cuts = [0.0, *proposed[kept], end[i]]
        intervals += [
            (i, cuts[k], cuts[k + 1], int(k < len(cuts) - 2), trt[i], age[i])
            for k in range(len(cuts) - 1)
        ]
    return (
        pd.DataFrame(visits, columns=["id", "time", "y", "trt"]),
        pd.DataFrame(intervals, columns=["id", "start", "stop", "event", "trt", "age"]),
    )
