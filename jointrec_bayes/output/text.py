"""How models and fits print, in a terminal and in a notebook."""

import html

import numpy as np
import pandas as pd

from jointrec_bayes.errors import counted
from jointrec_bayes.output.result import Result
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.parts import Marker, Recurrent, Terminal
from jointrec_bayes.spec.specification import Specification

type Facts = list[tuple[str, str]]


def model_facts(spec: Specification) -> Facts:
    """Describe each part in a line."""
    facts = [(part.name, f"{part.formula}  [{_options(part)}]") for part in spec.parts]
    return facts + ([("entry", spec.entry)] if spec.entry else [])


def fit_facts(result: Result) -> Facts:
    """Describe the model, the data and how far the draws can be trusted."""
    blueprint = result.posterior.blueprint
    knots = [
        (
            f"{p.part.name} knots",
            f"{', '.join(f'{k:.3g}' for k in p.baseline.knots)}; see baseline()",
        )
        for p in blueprint.processes
        if p.roughness is not None
    ]
    return [
        *model_facts(blueprint.spec),
        *knots,
        *data_facts(result.posterior),
        *_sampling_facts(result),
    ]


def data_facts(posterior: Posterior) -> Facts:
    """Count the subjects, measurements, events and person-time, and say what was left out."""
    spec, cohort = posterior.blueprint.spec, posterior.cohort
    measured = [
        f"{counted(int(np.sum(~np.isnan(values))), 'measurement')} of {name}"
        + f" ({np.count_nonzero(cohort.visits.side(name)):,} censored)"
        * bool(np.any(cohort.visits.side(name)))
        for name, values in cohort.visits.values.items()
    ]
    events = [counted(int(cohort.count(p.name).sum()), f"{p.name} event") for p in spec.outcomes]
    events += [
        counted(int(cohort.count(p.name).sum()), "modelled visit") for p in spec.visit_process
    ]
    follow_up = np.sum(cohort.rows.stop - cohort.rows.start)
    person_time = f"person-time {follow_up:,.1f}{f' {spec.time_unit}' if spec.time_unit else ''}"
    for part in (part for part in spec.recurrent if not cohort.rows.at_risk[part.name].all()):
        exposed = np.sum((cohort.rows.stop - cohort.rows.start)[cohort.rows.at_risk[part.name]])
        person_time += f" ({exposed:,.1f} with {part.at_risk or 'at_risk'} true)"
    data = ", ".join([counted(len(cohort), "subject"), *measured, *events, person_time])
    return [("data", data), *(("left out", note) for note in cohort.notes)]


def as_text(title: str, facts: Facts, table: pd.DataFrame | None = None) -> str:
    """Lay facts and a table out for a terminal."""
    width = max(len(name) for name, _ in facts)
    lines = [title, *(f"  {name:<{width}}  {fact}" for name, fact in facts)]
    return "\n".join(
        lines if table is None or table.empty else [*lines, "", _rounded(table).to_string()]
    )


def as_html(title: str, facts: Facts, table: pd.DataFrame | None = None) -> str:
    """Lay facts and a table out for a notebook. The user's text stays text."""
    rows = "".join(
        f'<tr><th style="text-align:left">{html.escape(name)}</th>'
        f'<td style="text-align:left">{html.escape(fact)}</td></tr>'
        for name, fact in facts
    )
    numbers = "" if table is None or table.empty else _rounded(table).to_html(escape=True, border=0)
    body = f"<strong>{html.escape(title)}</strong><table>{rows}</table>{numbers}"
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    formats = {"p_positive": ".3f", "ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}
    return table.apply(
        lambda column: column.map(lambda x: format(x, formats.get(column.name, ".4g")))
    )


def _options(part: Marker | Recurrent | Terminal) -> str:
    if isinstance(part, Marker):
        return ", ".join(
            filter(
                None,
                [
                    part.family,
                    "detection limits" * part.is_censored,
                    part.unit,
                    part.worse and f"{part.worse} is worse",
                ],
            )
        )
    options = [f"{part.baseline} baseline", part.strata and f"strata {part.strata}"]
    if isinstance(part, Recurrent):
        options += [f"{part.frailty or 'no'} frailty", f"{part.clock} clock"]
    return ", ".join(filter(None, options))


def _sampling_facts(result: Result) -> Facts:
    if (report := result.diagnostics) is None:
        return [("draws", "none: the parameters are stated values")]
    chains, draws, _ = result.posterior.draws.shape
    source = " from the PRIOR ONLY" if result.posterior.prior_only else ""
    origin = f"seed {report.seed}" if report.runs else "sampled elsewhere"
    facts = [("draws", f"{counted(chains, 'chain')} of {draws:,}{source}, {origin}")]
    if report.problems:
        return facts + [("NOT CONVERGED", problem) for problem in report.problems]
    verdict = f"R-hat at most {report.r_hat:.3f}, ESS at least {report.ess:,.0f}, no divergences"
    return [*facts, ("converged", verdict)]
