"""Refuse a formula whose meaning a cohort leaves open, or contradicts."""

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort, Visits
from jointrec_bayes.design.learning import measured_places
from jointrec_bayes.design.segments import moments
from jointrec_bayes.errors import DataError, counted, listed
from jointrec_bayes.spec.parts import Marker, Process
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Name


def refuse_ambiguity(spec: Specification, cohort: Cohort) -> None:
    """Refuse groups that are not nested as stated, and covariates that could mean two things."""
    for part in spec.parts:
        _require_nesting(spec, cohort, part)
    visits = cohort.visits
    for marker in spec.markers:
        for name in ambiguous_covariates(spec, marker, visits):
            who = cohort.ids[np.unique(visits.subject[visits.changes(visits.covariates[name])])]
            raise DataError(
                f"visits[{name!r}] changes within {counted(len(who), 'subject')} ({spec.id} "
                f"{listed(who)}), and events depend on {marker.name}, so say in its formula what "
                f"the change means. reading({Name(name)}) shifts that measurement only, as a meal "
                f"or an assay does. carried({Name(name)}) moves the marker itself, and so the "
                "event rate, until the next visit, as a dose does."
            )


def ambiguous_covariates(spec: Specification, marker: Marker, visits: Visits) -> list[str]:
    """List what changes between visits and moves a linked feature, and is in neither wrapper."""
    names = [name for name in spec.unwrapped_covariates(marker) if name in visits.covariates]
    return [name for name in names if visits.changes(visits.covariates[name]).any()]


def _require_nesting(spec: Specification, cohort: Cohort, part: Marker | Process) -> None:
    """Refuse a group that occurs in two outer ones, where R would make two groups of it."""
    for bracket in part.parsed.random:
        if not (outer := bracket.within):
            continue
        inner, for_marker = bracket.group, isinstance(part, Marker)
        places = (
            measured_places(cohort, part)
            if isinstance(part, Marker)
            else moments(cohort, part, cohort.rows.subject, cohort.rows.stop)
        )
        members = (
            cohort.ids[places.subject]
            if inner == spec.id
            else cohort.covariate(inner, places, for_marker)
        )
        homes = pd.Series(cohort.covariate(outer, places, for_marker)).groupby(members).nunique()
        if len(shared := homes.index[homes > 1]):
            raise DataError(
                f"{inner} is not nested in {outer}: {listed(shared)} occur in more than one. "
                f"If each {outer} has its own, give them different labels. If they are the same, "
                f"write (1 | {Name(outer)}) and (1 | {Name(inner)}) as two brackets."
            )
