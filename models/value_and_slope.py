"""Fit a simulated cohort whose event rate follows a marker's value and slope."""

import pandas as pd

import jointrec_bayes as jr
from jointrec_bayes.example import TRUTH

model = jr.JointModel(
    marker=jr.Marker("y ~ time * trt + (1 + time | id)", unit="mg/L", worse="high"),
    recurrent="Surv(start, stop, event) ~ trt + age + value(y) + slope(y)",
    time_unit="years",
)


def beside_truth(fit: jr.Fit, truth: dict[str, dict[str, float]]) -> pd.DataFrame:
    """Put the true values beside the estimates of the parameters that both have."""
    true = pd.concat({part: pd.Series(terms, name="truth") for part, terms in truth.items()})
    table = true.rename_axis(["part", "term"]).to_frame().join(fit.summary(), how="inner")
    return table[["truth", "mean", "lower", "upper", "r_hat"]]


if __name__ == "__main__":
    fit = model.fit(*jr.example_data(), seed=1)
    print("Estimates beside the truth", beside_truth(fit, TRUTH).round(3), sep="\n")

    columns = ["term", "quantity", "median", "lower", "upper", "increment", "unit"]
    print("\nRate ratios", fit.rate_ratios()[columns].round(2).to_string(index=False), sep="\n")

    rates = fit.intensity(4.0).pivot(index="id", columns="quantity", values="mean")
    print("\nEvents a year at year 4, averaged and plug-in", rates.head().round(3), sep="\n")
    print(f"Plugging in means falls {1 - (rates.plug_in / rates.averaged).mean():.0%} short.")
