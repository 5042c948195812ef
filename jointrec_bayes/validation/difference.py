"""Tell whether two fits have the same outcomes, so that their likelihoods can be compared."""

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Cohort, Visits
from jointrec_bayes.design.segments import exposure
from jointrec_bayes.errors import listed
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.parts import Process
from jointrec_bayes.spec.specification import Specification


def data_difference(first: Posterior, second: Posterior) -> str | None:
    """Name a way in which two fits' outcomes differ. How rows are split does not count."""
    ids, other_ids = first.cohort.ids, second.cohort.ids
    if len(strangers := ids.symmetric_difference(other_ids, sort=False)):
        return f"only one has the id {listed(strangers)}"
    ours, theirs = _outcomes(first, ids), _outcomes(second, ids)
    for kind in ours:
        if not _pair_off(ours[kind], theirs[kind]):
            return f"their {kind} differ"
    return None


def _pair_off(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    """Tell whether two lists hold the same arrays, in any order."""
    unmatched = list(theirs)
    for outcome in ours:
        for k, other in enumerate(unmatched):
            if other.shape == outcome.shape and np.allclose(other, outcome, 1e-9, 1e-12):
                del unmatched[k]
                break
        else:
            return False
    return not unmatched


def _outcomes(posterior: Posterior, ids: pd.Index) -> dict[str, list[np.ndarray]]:
    spec, cohort = posterior.blueprint.spec, posterior.cohort
    cohort = cohort.select(cohort.ids.get_indexer(ids))
    return {
        "measurements": [_measurements(cohort.visits, name) for name in cohort.visits.values],
        "recurrent events": [_events(spec, cohort, part) for part in spec.recurrent],
        "terminal events": [_events(spec, cohort, part) for part in spec.terminal],
        "modelled visits": [_events(spec, cohort, part) for part in spec.visit_process],
    }


def _measurements(visits: Visits, marker: str) -> np.ndarray:
    values = visits.values[marker]
    table = np.stack([visits.subject, visits.time, values, visits.side(marker)])
    table = table[:, ~np.isnan(values)]
    return table[:, np.lexsort(table[::-1])]


def _events(spec: Specification, cohort: Cohort, part: Process) -> np.ndarray:
    """Join a process's event times to each subject's follow-up and time at risk."""
    rows, spans = cohort.rows, exposure(spec, cohort, part, [])
    lengths = (spans.stop - np.maximum(spans.start, cohort.entry[spans.subject])).clip(0)
    at_risk, happened = np.bincount(spans.subject, lengths, len(cohort)), rows.events[part.name]
    return np.concatenate(
        [rows.subject[happened], rows.stop[happened], cohort.entry, cohort.exit, at_risk]
    )
