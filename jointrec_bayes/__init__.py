"""Bayesian joint models of a longitudinal biomarker and recurrent events."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from jointrec_bayes.errors import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    IdentifiabilityWarning,
)
from jointrec_bayes.example import example_data
from jointrec_bayes.exports.events import counting_process
from jointrec_bayes.exports.results import measurements
from jointrec_bayes.fit import Fit, load
from jointrec_bayes.model import JointModel
from jointrec_bayes.planning.characteristics import Study
from jointrec_bayes.planning.running import study
from jointrec_bayes.spec.parts import Marker, Recurrent, Terminal, VisitProcess
from jointrec_bayes.spec.prior import Prior
from jointrec_bayes.validation.comparison import compare
from jointrec_bayes.validation.mean_count import mean_count
from jointrec_bayes.validation.scores import Scores
from jointrec_bayes.validation.scoring import score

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
    "Scores",
    "Study",
    "Terminal",
    "VisitProcess",
    "compare",
    "counting_process",
    "example_data",
    "load",
    "mean_count",
    "measurements",
    "plot",
    "score",
    "study",
]

if TYPE_CHECKING:
    from jointrec_bayes import plot
else:

    def __getattr__(name: str) -> object:
        if name == "plot":  # Only plotting waits for Matplotlib.
            return import_module(f"{__name__}.plot")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
