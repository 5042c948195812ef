"""Score a joint model's forecasts on held-out subjects, beside three simpler forecasts."""

import numpy as np
import pandas as pd

import jointrec_bayes as jr

LANDMARK, HORIZON = 2.0, 1.0

joint = jr.JointModel(
    marker="y ~ time * trt + (1 + time | id)",
    recurrent="Surv(start, stop, event) ~ trt + age + value(y) + slope(y)",
)
no_marker = jr.JointModel(recurrent="Surv(start, stop, event) ~ trt + age")


def last_value(visits: pd.DataFrame, events: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Regress the window's count on the last observed value, and predict from `new` visits."""

    def design(table: pd.DataFrame) -> pd.DataFrame:
        history = table[table.time <= LANDMARK].sort_values("time")
        return history.groupby("id")[["y", "trt", "age"]].last().assign(intercept=1.0)

    followed = (events.groupby("id").stop.max() - LANDMARK).clip(0, HORIZON)
    inside = events.stop.between(LANDMARK, LANDMARK + HORIZON, inclusive="right")
    count, x = (events.event * inside).groupby(events.id).sum(), design(visits)
    beta = np.zeros(x.shape[1])
    for _ in range(25):
        mean = followed * np.exp(x @ beta)
        beta += np.linalg.solve(x.T @ x.mul(mean, axis=0), x.T @ (count - mean))
    expected = HORIZON * np.exp(design(new) @ beta)
    return pd.DataFrame({"count": expected, "any_event": -np.expm1(-expected)})


def plug_in(fit: jr.Fit, visits: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """Forecast as if each subject's latent effects were known to be their posterior means."""
    effects = fit.random_effects(visits=visits, events=events, landmark=LANDMARK)
    means = effects.pivot(index="id", columns="quantity", values="mean").reset_index()
    fixed = joint.given(visits, events, fit, effects=means)
    return fixed.forecast(landmark=LANDMARK, horizon=HORIZON)


if __name__ == "__main__":
    training, (visits, events) = jr.example_data(1000, seed=1), jr.example_data(4000, seed=2)
    fit = joint.fit(*training, seed=1)
    forecasts = {
        "joint": fit,
        "plug-in": plug_in(fit, visits, events),
        "no marker": no_marker.fit(None, training[1], seed=1),
        "last value": last_value(*training, visits),
    }
    result = jr.score(forecasts, visits, events, landmark=LANDMARK, horizon=HORIZON)
    print(result)
    for title, table in {
        "Each score less the joint model's": result.differences.query("reference == 'joint'"),
        "Counts by fifth of risk": result.calibration.query("outcome == 'count'"),
    }.items():
        shown = table.drop(columns=["landmark", "median"]).round(3)
        print(f"\n{title}", shown.to_string(index=False), sep="\n")
