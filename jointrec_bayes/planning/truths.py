"""Match an analysis's parameters to the true values, where one name has one meaning in both."""

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Coding
from jointrec_bayes.design.bases import is_stated
from jointrec_bayes.design.layout import spelling
from jointrec_bayes.errors import FormulaError
from jointrec_bayes.posterior.stated import Parameters
from jointrec_bayes.spec.parts import Process
from jointrec_bayes.spec.specification import Specification

_BASELINE_TERMS = ("log_rate", "shape")


def without_pilots_knots(generator: Specification, truth: Parameters) -> Parameters:
    """Drop the values that rest on knots which a pilot fit placed, and each cohort places anew."""
    bases = [basis for part in generator.parts for basis in part.parsed.bases]
    labels = [spelling(basis.label) for basis in bases if not is_stated(basis)]
    knotted = [process.name for process in generator.processes if process.has_knots]
    return {
        part: {
            term: value
            for term, value in terms.items()
            if not any(label in spelling(term) for label in labels)
            and not (part in knotted and term.startswith(_BASELINE_TERMS))
        }
        for part, terms in truth.items()
    }


def true_values(
    generator: Specification, truth: Parameters, names: pd.DataFrame, fitted: Specification | None
) -> np.ndarray:
    """Give the true value of each `part` and `term` of `names`, or NaN where it has none."""
    known = {
        (spelling(part), spelling(term)): value
        for part, terms in truth.items()
        for term, value in terms.items()
    }
    moved = [] if fitted is None else _moved_baselines(generator, fitted)
    return np.array(
        [
            np.nan
            if part in moved and term.startswith(_BASELINE_TERMS)
            else known.get((spelling(part), spelling(term)), np.nan)
            for part, term in zip(names["part"], names["term"], strict=True)
        ],
        dtype=float,
    )


def require_same_scales(generator: Specification, analysis: Specification) -> None:
    """Refuse a link whose `ref` or `per`, which its name does not show, is not the truth's."""
    true, fitted = (
        {(p.name, k.label): (k.ref, k.per) for p in spec.processes for k in p.parsed.links}
        for spec in (generator, analysis)
    )
    for part, label in true.keys() & fitted.keys():
        if true[part, label] != fitted[part, label]:
            raise FormulaError(
                f"Every analysis must give {label} of {part} the same ref and per as the model "
                "that simulates, or its estimates cannot be held against the true values."
            )


def require_same_references(truth: Parameters, fitted: Coding) -> None:
    """Refuse a fit whose reference level is one that the truth contrasts with another."""
    pieces = {
        piece for terms in truth.values() for term in terms for piece in spelling(term).split(":")
    }
    for column, (reference, *_) in fitted.levels.items():
        if spelling(f"{column}[T.{reference}]") in pieces:
            raise FormulaError(
                f"The analysis takes {reference!r} as the reference level of {column!r}, and the "
                f"true values take another. State the same in both, with C({column}, ref=...)."
            )


def _moved_baselines(generator: Specification, fitted: Specification) -> list[str]:
    """Name the processes whose baseline has other columns in the fit than in the truth."""
    true = {process.name: _stated_form(process) for process in generator.processes}
    forms = {process.name: _stated_form(process) for process in fitted.processes}
    return [name for name, form in forms.items() if form is None or form != true.get(name)]


def _stated_form(process: Process) -> tuple[object, ...] | None:
    if process.learns_knots or (process.baseline == "spline" and process.boundary_knots is None):
        return None
    return process.baseline, process.knots, process.boundary_knots, process.on_gap_clock
