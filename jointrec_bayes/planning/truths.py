"""Match an analysis's parameters to the true values, where one name has one meaning in both."""

import numpy as np
import pandas as pd

from jointrec_bayes.design.bases import is_stated
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.design.columns import Column
from jointrec_bayes.design.layout import spelling
from jointrec_bayes.errors import FormulaError
from jointrec_bayes.posterior.stated import Parameters
from jointrec_bayes.spec.factors import Bands, Basis, Category, Factor, Link
from jointrec_bayes.spec.parts import Marker, Process
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Name

_BASELINE_TERMS = ("log_rate", "shape")


def without_pilots_knots(generator: Blueprint, truth: Parameters) -> Parameters:
    """Drop the values that rest on knots or centres which each cohort's fit will place anew."""
    spec, layout, lost = generator.spec, generator.layout, set()
    for marker in generator.markers:
        lost |= {marker.beta[k] for k in _relearnt(spec, marker.part, marker.fixed)}
        effects = {marker.effects[k] for k in _relearnt(spec, marker.part, marker.random)}
        lost |= {layout.sds[effect] for effect in effects}
        lost |= {k for *pair, k in layout.correlations if effects & {*pair}}
    for process in generator.processes:
        moved = _relearnt(spec, process.part, (Column(()), *process.columns))
        lost |= {process.coefficients[k - 1] for k in moved if k}
        if 0 in moved or process.part.has_knots:
            lost |= {k for stratum in process.strata for k in stratum.log_rate}
            lost |= {process.roughness} if process.roughness is not None else set()
    kept: dict[str, dict[str, float]] = {}
    for k, value in layout.locate(truth).items():
        if k not in lost:
            kept.setdefault(layout.parameters[k].part, {})[layout.parameters[k].term] = value
    return kept


def _relearnt(
    spec: Specification, part: Marker | Process, columns: tuple[Column, ...]
) -> list[int]:
    """Find the columns of bases that the data place, and those that take up a shift of their 0."""
    labels = [basis.label for basis in part.parsed.bases if not is_stated(basis)]

    def is_learnt(factor: Factor) -> bool:
        label = factor.bend.label if isinstance(factor, Link) and factor.bend else factor.label
        return any(each in label for each in labels)

    def stays_at_zero(factor: Factor) -> bool:
        # A spline of time is 0 where follow-up starts, in every cohort.
        time = Name(spec.time)
        return isinstance(factor, Basis) and factor.kind != "poly" and factor.expression == time

    terms = [{piece.factor for piece in column.pieces} for column in columns]
    margins = [
        term - {factor}
        for term in terms
        for factor in term
        if is_learnt(factor) and not stays_at_zero(factor)
    ]
    return [k for k, term in enumerate(terms) if term in margins or any(map(is_learnt, term))]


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


def require_same_references(truth: Parameters, fitted: Blueprint) -> None:
    """Refuse a fit whose reference level is one that the truth contrasts with another."""
    stated = {
        spelling(part): {piece for term in terms for piece in spelling(term).split(":")}
        for part, terms in truth.items()
    }
    columns = {m.part.name: (*m.fixed, *m.random) for m in fitted.markers}
    columns |= {process.part.name: process.columns for process in fitted.processes}
    for part, held in columns.items():
        for factor in (piece.factor for column in held for piece in column.pieces):
            if not isinstance(factor, Category | Bands):
                continue
            name, reference = factor.label, factor.reference
            if spelling(f"{name}[T.{reference}]") in stated.get(spelling(part), ()):
                raise FormulaError(
                    f"The analysis takes {reference!r} as the reference level of {name!r}, and the "
                    f"true values take another. State the same in both, with C({name}, ref=...)."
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
