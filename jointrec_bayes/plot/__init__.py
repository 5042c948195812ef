"""Figures of a fit's estimates. Each function returns a Matplotlib figure."""

from jointrec_bayes.plot.accuracy import calibration
from jointrec_bayes.plot.counts import mean_count
from jointrec_bayes.plot.curves import association, baseline
from jointrec_bayes.plot.forest import rate_ratios
from jointrec_bayes.plot.misfit import residuals
from jointrec_bayes.plot.story import patient

__all__ = [
    "association",
    "baseline",
    "calibration",
    "mean_count",
    "patient",
    "rate_ratios",
    "residuals",
]
