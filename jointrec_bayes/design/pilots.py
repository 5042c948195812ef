"""Whether a pilot fit's parameters mean the same in another model."""

from collections.abc import Iterator

from jointrec_bayes.design.blueprint import Blueprint, draw_up
from jointrec_bayes.design.columns import Column
from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.factors import Bands, Category, Link
from jointrec_bayes.spec.specification import Specification

_SCALES = {"bernoulli": "log odds", "poisson": "log mean", "negative_binomial": "log mean"}
_REMEDY = "State it alike in both, or convert pilot.parameters() and pass that dict."


def require_same_meanings(spec: Specification, pilot: Blueprint) -> None:
    """Refuse a model in which a name of the pilot's would stand for something else."""
    coding = pilot.learnt.coding
    if unknown := sorted(spec.declared_labels - coding.levels.keys()):
        raise FormulaError(f"The pilot fit has no levels of {unknown[0]!r}. {_REMEDY}")
    ours, theirs = (dict(meanings(each)) for each in (draw_up(spec, pilot.learnt), pilot))
    for (part, what), meaning in ours.items():
        if (known := theirs.get((part, what), meaning)) != meaning:
            raise FormulaError(
                f"{part}: {what} is {meaning} in this model but {known} in the pilot fit, so the "
                f"pilot's values would mean something else. {_REMEDY}"
            )


def meanings(blueprint: Blueprint) -> Iterator[tuple[tuple[str, str], str]]:
    """Describe, by part, what decides the meaning of parameters but is not in their names."""
    if unit := blueprint.spec.time_unit:
        yield ("time", "the unit"), unit
    for marker in blueprint.markers:
        name, formula = marker.part.name, marker.part.parsed
        yield (name, "the linear predictor"), f"the {_SCALES.get(marker.part.family, 'mean')}"
        yield from _of_columns(name, (*marker.fixed, *marker.random))
        labels = [factor.label for factor in formula.covariates]
        for term in (*labels, *map(str, formula.offsets), *(site.name for site in marker.sites)):
            yield (name, term), "in reading()" if term in formula.readings else "part of m(t)"
    for process in blueprint.processes:
        part, knots = process.part, process.baseline.knots
        yield from _of_columns(part.name, process.columns)
        if part.baseline != "constant":
            yield (part.name, "the clock"), "gap" if part.on_gap_clock else "calendar"
        if part.strata:
            yield (part.name, "the column of strata"), part.strata
        if part.has_knots:
            # Knots that the model leaves to the data are the pilot's.
            stated = (
                knots[1:-1] if part.knots is None or isinstance(part.knots, int) else part.knots
            )
            count = part.knots if isinstance(part.knots, int) else len(stated)
            ends = part.boundary_knots or (knots[0], knots[-1])
            yield (part.name, "the number of knots"), str(count)
            yield (part.name, "the list of knots"), str([ends[0], *stated, ends[1]])


def _of_columns(part: str, columns: tuple[Column, ...]) -> Iterator[tuple[tuple[str, str], str]]:
    for factor in (piece.factor for column in columns for piece in column.pieces):
        if isinstance(factor, Link):
            yield (part, f"the scale of {factor.label}"), f"ref={factor.ref}, per={factor.per}"
        elif isinstance(factor, Category | Bands):
            yield (part, f"the reference level of {factor.label}"), repr(factor.reference)
