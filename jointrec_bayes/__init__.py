"""Bayesian joint models of a longitudinal biomarker and recurrent events."""

from importlib.metadata import version

from jointrec_bayes.errors import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    IdentifiabilityWarning,
)
from jointrec_bayes.example import example_data
from jointrec_bayes.fit import Fit, load
from jointrec_bayes.model import JointModel
from jointrec_bayes.spec.parts import Marker, Recurrent, Terminal
from jointrec_bayes.spec.prior import Prior

__version__ = version("jointrec-bayes")
__all__ = [
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Fit",
    "FormulaError",
    "IdentifiabilityWarning",
    "JointModel",
    "Marker",
    "Prior",
    "Recurrent",
    "Terminal",
    "example_data",
    "load",
]
