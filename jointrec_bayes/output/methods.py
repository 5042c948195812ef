"""The methods paragraph of a paper, written from the fit itself."""

from collections.abc import Iterator, Sequence

import numpy as np

from jointrec_bayes.design.bases import Spline
from jointrec_bayes.design.blueprint import Blueprint, MarkerDesign, ProcessDesign
from jointrec_bayes.errors import counted
from jointrec_bayes.output.result import Result
from jointrec_bayes.output.tables import prior_table
from jointrec_bayes.output.text import data_facts
from jointrec_bayes.posterior.wording import link_unit
from jointrec_bayes.spec.parts import Recurrent

_BASELINES = {
    "constant": "constant",
    "weibull": "Weibull",
    "piecewise": "piecewise constant with a first-order random-walk prior on its log",
    "spline": "a cubic B-spline on the log scale with a second-order penalty",
}
_ENTRIES = {
    "as_observed": "Subjects were at risk from their entry, and the latent distribution describes "
    "those who entered.",
    "truncated": "Late entry was treated as left truncation: each subject's likelihood was divided "
    "by the probability of surviving to entry, averaged over the latent effects.",
}


def paragraph(result: Result) -> str:
    """Describe the data, the model, the priors, the sampler and how to read the ratios."""
    blueprint = result.posterior.blueprint
    facts = dict(data_facts(result.posterior))
    notes = result.posterior.cohort.notes
    is_fitted = result.diagnostics is not None and not result.posterior.prior_only
    verb = "fitted" if is_fitted else "applied, without fitting,"
    sentences = [
        f"We {verb} a Bayesian {'joint ' * (len(blueprint.spec.parts) > 1)}model to {facts['data']}"
        + (f" ({'; '.join(notes)})." if notes else "."),
        *(_marker(marker) for marker in blueprint.markers),
        *["The markers' random effects were jointly normal."] * (len(blueprint.markers) > 1),
        *(sentence for process in blueprint.processes for sentence in _process(blueprint, process)),
        *_knots(blueprint),
        *([_ENTRIES[blueprint.spec.entry]] if blueprint.spec.entry else []),
        *_priors(result),
        *_sampling(result),
        *_reading(blueprint, is_fitted),
    ]
    return " ".join(sentences)


def _joined(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _numbers(values: Sequence[float]) -> str:
    return _joined([f"{value:.4g}" for value in values])


def _marker(marker: MarkerDesign) -> str:
    part = marker.part
    unit = f" ({part.unit})" if part.unit else ""
    limits = ", and values beyond a detection limit were censored there" * part.is_censored
    readings = part.parsed.readings
    shifts = (
        f" Terms in {_joined(readings)} shifted single measurements, not the latent trajectory."
    )
    return (
        f"The marker {part.name}{unit} followed the mixed model {part.formula.strip()}, with "
        f"normal random effects and {marker.family.wording}{limits}."
    ) + shifts * bool(readings)


def _process(blueprint: Blueprint, process: ProcessDesign) -> Iterator[str]:
    part, baseline = process.part, process.baseline
    index, terms = blueprint.processes.index(process), part.formula.rpartition("~")[2].strip()
    rate = "intensity of the recurrent" if isinstance(part, Recurrent) else "hazard of the terminal"
    form = "had no covariates" if terms == "1" else f"was linear in {terms}"
    if part in blueprint.spec.visit_process:
        yield f"The visits after entry were a recurrent process, whose log intensity {form}."
    else:
        yield f"The log {rate} event ({part.surv.status}) {form}."
    for site in process.sites:
        yield f"Each {site.name} had a normal random intercept."
    details = [f"Its baseline was {_BASELINES[baseline.kind]}"]
    if process.roughness is not None:
        details.append(f"with knots at {_numbers(baseline.knots)}")
    details += ["on the time since the last event"] * part.on_gap_clock
    details += [f"separately for each level of {part.strata}"] * bool(part.strata)
    yield f"{', '.join(details)}."
    for frailty in blueprint.layout.frailties:
        if frailty.process == index:
            mean = "mean 0 on the log scale" if frailty.kind == "lognormal" else "mean 1"
            yield f"Each subject had a {frailty.kind} frailty with {mean}."
        elif index in dict(frailty.loadings):
            yield "It shared the log frailty, multiplied by an estimated loading."


def _knots(blueprint: Blueprint) -> Iterator[str]:
    for part, bases in blueprint.learnt.bases.items():
        for label, basis in bases.items():
            if isinstance(basis, Spline):
                yield f"In {part}, {label} had knots at {_numbers(basis.knots)}."
            elif label.startswith("scale("):
                centre, unit = basis.centre, basis.scale
                yield f"In {part}, {label} had centre {centre:.4g} and unit {unit:.4g}."


def _priors(result: Result) -> Iterator[str]:
    if result.priors is None:
        return
    table = prior_table(result.posterior.blueprint.layout, result.priors)
    names = np.where(table.applies_to == "itself", table.index.get_level_values("term"), "")
    entries: dict[str, dict[str, None]] = {}
    for ((part, term), row), name in zip(table.iterrows(), names, strict=True):
        subject = name or (row.applies_to if "log_rate" in term else f"{term} ({row.applies_to})")
        mark = " (chosen by the analyst)" * (row.source == "stated")
        if "sigma=sd(" in row.prior:
            subject = f"the effect of each {term.partition('[')[0]}"
        entries.setdefault(part, {})[f"{subject} ~ {row.prior}{mark}"] = None
    kind = "weakly informative on the data's own scale"
    yield f"Priors were {kind}{' unless stated otherwise' * any(table.source == 'stated')}."
    links = [
        position
        for process in result.posterior.blueprint.processes
        for column, position in zip(process.columns, process.coefficients, strict=True)
        if column.link
    ]
    if any(table.source.iloc[links] == "default"):
        yield "A link's default prior was scaled by the SD of its own latent feature."
    for part, listing in entries.items():
        yield f"For {part}: {'; '.join(listing)}."


def _sampling(result: Result) -> Iterator[str]:
    versions = _joined([f"{name} {release}" for name, release in result.versions.items()])
    if (report := result.diagnostics) is None:
        yield f"The parameter values were supplied, not sampled here ({versions})."
        return
    chains, draws, _ = result.posterior.draws.shape
    source = "prior alone" if result.posterior.prior_only else "posterior"
    size = f"{counted(chains, 'chain')} of {draws:,} draws"
    if report.runs:
        yield (
            f"We sampled the {source} with the No-U-Turn sampler ({versions}): {size} after "
            f"{report.tune:,} warm-up draws, with target acceptance {report.target_accept} and "
            f"seed {report.seed}."
        )
    else:
        yield f"We took {size} ({versions}) [describe the sampler, and any change to the model]."
    if "time" in report.nodes:
        rules = [f"{report.nodes['time']}-point quadrature over each time segment"]
        if "frailty" in report.nodes:
            rules.append(
                f"{report.nodes['frailty']}-point adaptive Gauss-Hermite quadrature over frailties"
            )
        if "effects" in report.nodes:
            rules.append(f"{report.nodes['effects']}-point quadrature for survival to entry")
        yield f"Integrals were taken by {_joined(rules)}, and checked on finer nodes."
    yield (
        f"The largest R-hat was {report.r_hat:.3f} and the smallest effective sample size "
        f"{report.ess:,.0f}, with {counted(report.divergences, 'divergence')}."
    )
    if report.problems:
        yield "THE FIT DID NOT CONVERGE, so its results should not be reported."


def _reading(blueprint: Blueprint, is_fitted: bool) -> Iterator[str]:
    links = dict.fromkeys(c.link for p in blueprint.processes for c in p.columns if c.link)
    if links:
        scales = [
            f"per {link.per:g} {link_unit(blueprint.spec, link)} for {link.label}".replace(
                "per 1 units", "per unit"
            )
            for link in links
        ]
        yield (
            "Links read the latent trajectory, not the measurements, and their ratios are "
            f"{_joined(list(dict.fromkeys(scales)))}."
        )
    if is_fitted:
        yield (
            "Parameters are summarised by their posterior means, rate ratios and population curves "
            "by their posterior medians, and subjects' forecasts by their posterior means, all "
            "with equal-tailed 95% intervals."
        )
    if any(process.columns for process in blueprint.processes):
        yield (
            "Rate ratios compare instantaneous rates at one time, conditional on the other terms "
            "and any frailty, and are associations, not causal effects."
        )
