"""Run every check that applies to a fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from jointrec_bayes.checks import discrepancies, visiting
from jointrec_bayes.checks.conditioned import Conditioned, conditioned
from jointrec_bayes.checks.findings import LEVEL, LEVEL_OF_ALL, Finding, Findings
from jointrec_bayes.checks.identifiability import identifiability, prior_sensitivity
from jointrec_bayes.checks.ledgers import effects_ledger, event_ledger, marker_ledger, moving_links
from jointrec_bayes.checks.score_test import ScoreTest
from jointrec_bayes.data.groups import group_members
from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.errors import counted
from jointrec_bayes.output.result import Result
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.sampling.diagnostics import MAX_R_HAT, Diagnostics
from jointrec_bayes.spec.parts import Recurrent

_POINTS = 128
_ADVICE = {
    "marker over time": "The trajectory has the wrong shape: try ns(time, 3) or hinge().",
    "marker errors": "The errors are not normal: try family='student_t', or a transformation.",
    "random effects": (
        "The random effects are not normal: transform the marker, or add a covariate that "
        "separates the subgroups."
    ),
    "visit timing": (
        "Visits follow the marker. That is harmless if they follow only the recorded values; if "
        "symptoms prompt them, model them with visit_process=."
    ),
    "counts over time": 'The baseline is too stiff: try baseline="spline", or more knots.',
    "survival": 'The hazard has the wrong course: try baseline="spline", or more knots.',
    "counts by group": "Add the grouping to the formula, with a product with time, or as strata=.",
    "counts by earlier events": (
        'The rate depends on earlier events: try prior_events(), clock="gap" or another frailty.'
    ),
    "nonlinear association": "The log rate is not linear in the link: try ns(value(y), 3).",
    "time-varying association": "The association changes: add the link's product with time.",
}


def check(result: Result, groups: pd.DataFrame, rng: np.random.Generator) -> Findings:
    """Gather the findings, and flag the tests."""
    posterior = result.posterior
    findings = [_sampling(result.diagnostics)] if result.diagnostics else []
    if not posterior.prior_only:
        tests = list(_tests(posterior, groups, rng))
        level = min(LEVEL, LEVEL_OF_ALL / max(1, sum(not np.isnan(each.p) for each in tests)))
        findings += [replace(each, flag=bool(each.p <= level)) for each in tests]
    if result.priors:
        findings += prior_sensitivity(posterior, result.priors)
        findings += identifiability(posterior, result.priors)
    return Findings.of(findings)


def _sampling(report: Diagnostics) -> Finding:
    measure = f"R-hat (ESS {report.ess:,.0f}, divergences {report.divergences})"
    advice = f"{'. '.join(report.problems)}." if report.problems else ""
    return Finding("sampling", "all", measure, report.r_hat, MAX_R_HAT, advice, flag=bool(advice))


def _tests(
    posterior: Posterior, groups: pd.DataFrame, rng: np.random.Generator
) -> Iterator[Finding]:
    blueprint, cohort, size = posterior.blueprint, posterior.cohort, len(posterior.cohort)
    cuts = [_quartiles(posterior, process) for process in blueprint.processes]
    ledgers = _ledgers(posterior, cuts, rng)
    test = ScoreTest.of(posterior, rng)
    for marker in blueprint.markers:
        name = marker.part.name
        found = {
            "marker over time": discrepancies.marker_over_time(ledgers["marker", name], size),
            "marker errors": discrepancies.normality(ledgers["marker", name], "errors", size),
        }
        if ("effects", name) in ledgers:
            found["random effects"] = (
                each
                for term, rows in ledgers["effects", name].groupby("term")
                for each in discrepancies.normality(rows, f"{term} effects", size)
            )
        yield from (test.finding(key, name, each, _ADVICE[key]) for key, each in found.items())
        # The waits are compared with the data alone, so nothing fitted has to be allowed for.
        unfitted, key = replace(test, basis=test.basis[:, :0]), "visit timing"
        if not blueprint.spec.visit_process:
            yield unfitted.finding(key, name, visiting.waits_by_marker(cohort, name), _ADVICE[key])
    for process, edges in zip(blueprint.processes, cuts, strict=True):
        name, recurs = process.part.name, isinstance(process.part, Recurrent)
        ledger, links = ledgers["events", name], [link.label for link in moving_links(process)]
        over_time = discrepancies.counts_over_time(ledger, edges, size)
        found = {"counts over time" if recurs else "survival": over_time}
        if len(groups.columns):
            found["counts by group"] = discrepancies.counts_by_group(ledger, groups, edges)
        if recurs:
            found["counts by earlier events"] = discrepancies.counts_by_history(ledger, size)
        if links:
            found["nonlinear association"] = (
                each for link in links for each in discrepancies.curvature(ledger, link, size)
            )
            found["time-varying association"] = (
                each for link in links for each in discrepancies.drift(ledger, link, size)
            )
        yield from (test.finding(key, name, each, _ADVICE[key]) for key, each in found.items())
        if len(groups.columns) and (small := sum(len(m) < 10 for _, m in group_members(groups))):
            # Flipping the signs of so few subjects cannot give a small p.
            measure = f"not tested: {counted(small, 'group')} of under 10 subjects; pool them"
            yield Finding("counts by group", name, measure, np.nan, np.nan, "")
        if process.part in blueprint.spec.outcomes:
            yield from visiting.events_at_visits(cohort, process.part)


def _ledgers(
    posterior: Posterior, cuts: list[np.ndarray], rng: np.random.Generator
) -> dict[tuple[str, str], pd.DataFrame]:
    blueprint = posterior.blueprint
    # Those who survive to a truncated entry are not a sample from the effects' distribution.
    are_selected = blueprint.spec.truncated and np.any(posterior.cohort.entry > 0)

    def ledgers(some: Conditioned) -> dict[tuple[str, str], pd.DataFrame]:
        found = {}
        for marker in blueprint.markers:
            found["marker", marker.part.name] = marker_ledger(some, marker)
            if marker.effects and not are_selected:
                found["effects", marker.part.name] = effects_ledger(some, marker)
        for k, process in enumerate(blueprint.processes):
            found["events", process.part.name] = event_ledger(
                some, k, cuts[k], moving_links(process)
            )
        return found

    pieces = conditioned(posterior, _POINTS, rng, ledgers)
    return {key: pd.concat([each[key] for each in pieces], ignore_index=True) for key in pieces[0]}


def _quartiles(posterior: Posterior, process: ProcessDesign) -> np.ndarray:
    rows = posterior.cohort.rows
    times = rows.stop[rows.events[process.part.name]]
    return np.unique(np.quantile(times if len(times) else rows.stop, [0.25, 0.5, 0.75]))
