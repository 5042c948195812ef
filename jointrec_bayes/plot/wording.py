"""What a figure's labels and warnings say of a fit."""

import warnings
from collections.abc import Callable, Mapping
from functools import wraps

from jointrec_bayes.errors import FormulaError, warn
from jointrec_bayes.fit import Fit
from jointrec_bayes.spec.specification import Specification


def spec_of(fit: Fit) -> Specification:
    """Give a fit's model, refusing anything that is not a fit."""
    if not isinstance(fit, Fit):
        raise FormulaError(
            f"This plot takes a Fit, from model.fit or model.given, not a {type(fit).__name__}."
        )
    return fit._posterior.blueprint.spec


def with_unit(name: str, unit: str | None, joint: str = " ") -> str:
    """Write "y (mg/L)", or the name alone."""
    return f"{name}{joint}({unit})" if unit else name


def time_label(spec: Specification) -> str:
    """Name the study's clock."""
    is_plain = spec.time in ("time", spec.time_unit, str(spec.time_unit).removesuffix("s"))
    return with_unit("Time" if is_plain else spec.time, spec.time_unit)


def doubts(fits: Fit | Mapping[str, Fit]) -> str:
    """Say which fits have not converged, or have not seen the data."""
    named = {"this fit": fits} if isinstance(fits, Fit) else fits
    found = {
        "NOT CONVERGED": [name for name, fit in named.items() if not fit.converged],
        "PRIOR ONLY": [name for name, fit in named.items() if fit._posterior.prior_only],
    }
    return "; ".join(
        doubt if len(named) == 1 else f"{doubt}: {', '.join(names)}"
        for doubt, names in found.items()
        if names
    )


def warning_once[**P, R](draw: Callable[P, R]) -> Callable[P, R]:
    """Make a plot that asks for many estimates give each of their warnings once."""

    @wraps(draw)
    def quieter(*arguments: P.args, **keywords: P.kwargs) -> R:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            figure = draw(*arguments, **keywords)
        for message, category in dict.fromkeys((str(w.message), w.category) for w in caught):
            warn(message, category)
        return figure

    return quieter
