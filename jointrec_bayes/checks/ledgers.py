"""What was seen beside what the model expects, for each measurement and each stretch of time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jointrec_bayes.checks.conditioned import Conditioned
from jointrec_bayes.data.cohort import expand, latest
from jointrec_bayes.design.arrays import lay_nodes
from jointrec_bayes.design.blueprint import MarkerDesign, ProcessDesign
from jointrec_bayes.design.measurements import Measurements, measurements
from jointrec_bayes.design.predictor import Grid
from jointrec_bayes.design.segments import Segments, event_moments, exposure
from jointrec_bayes.gaussian import Vector, solve_lower
from jointrec_bayes.likelihood.intensity import Hazard, Linear
from jointrec_bayes.likelihood.markers import effects_root
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.posterior.batching import over_draws
from jointrec_bayes.spec.factors import Link

_NODES = 10


def normal_residuals(
    marker: MarkerDesign, theta: np.ndarray, measured: Measurements, eta: np.ndarray, seed: int
) -> np.ndarray:
    """Map measurements and their linear predictors to residuals that the model says are N(0, 1).

    A count or a censored value stands for a range of probabilities, in which one point is drawn.
    """
    family, y, scales = marker.family, measured.y, theta[list(marker.scales)]
    if marker.part.family == "gaussian" and not measured.side.any():
        return (y - eta) / theta[marker.sigma]
    upper = family.cdf(y, eta, scales)
    lower = family.cdf(y - 1, eta, scales) if family.is_discrete else upper
    lower, upper = np.where(measured.side > 0, 0, lower), np.where(measured.side < 0, 1, upper)
    shares = lower + np.random.default_rng(seed).uniform(size=len(y)) * (upper - lower)
    return ndtri(np.clip(shares, 1e-15, 1 - 1e-15))


def marker_ledger(some: Conditioned, marker: MarkerDesign) -> pd.DataFrame:
    """Give each measurement, its fitted value, and the moments of its normal residual."""
    measured = measurements(some.blueprint, some.cohort, marker)
    eta = measured.predictor(some.theta, some.latent.effects)
    residuals = normal_residuals(marker, some.theta, measured, eta, int(some.positions[0]))
    fitted = some.average(marker.family.mean(eta), measured.subject)
    return _moments(some, residuals, measured.subject).assign(
        time=measured.time, observed=measured.y, fitted=fitted
    )


def effects_ledger(some: Conditioned, marker: MarkerDesign) -> pd.DataFrame:
    """Give the moments of each subject's whitened random effects, named by ``term``."""
    root = effects_root(NUMPY, some.blueprint.layout, some.theta)
    whitened, everyone = solve_lower(root, some.latent.effects), np.arange(len(some.cohort))
    return pd.concat(
        _moments(some, whitened[k], everyone).assign(term=column.label)
        for k, column in zip(marker.effects, marker.random, strict=True)
    )


def moving_links(process: ProcessDesign) -> list[Link]:
    """List the features of a trajectory that a process reads, once each."""
    links = process.part.parsed.links
    return list({link.label: link for link in links if link.kind != "shared"}.values())


@np.errstate(over="ignore", invalid="ignore")
def event_ledger(some: Conditioned, k: int, cuts: np.ndarray, links: list[Link]) -> pd.DataFrame:
    """List process `k`'s events, and its time at risk cut at those events and at `cuts`.

    A row ends at ``time``, after ``earlier`` events. Its ``mass`` is 1 if it ``is_event``, and
    else the integral of the intensity. With `links`, other columns weight it by time (``t``), and
    by each link's feature, its square, and its product with time.
    """
    blueprint, cohort, latent = some.blueprint, some.cohort, some.latent
    process = blueprint.processes[k]
    events = event_moments(cohort, process.part)
    spans = exposure(blueprint.spec, cohort, process.part, process.baseline.jumps)
    # Under truncation the hazard runs from 0, but nobody could be seen to die before entry.
    spans = replace(spans, start=np.maximum(spans.start, cohort.entry[spans.subject]))
    spans = spans.take(spans.start < spans.stop).cut_subjects(events.subject, events.stop)
    which, cut = expand(np.full(len(spans), len(cuts)))
    spans = blueprint.cut_at_knots(process, spans.cut(which, cuts[cut]), degree=1)

    ledgers = []
    if len(events):
        ledger = _weighted(some, k, events, events.stop[None], lambda *_: np.ones((1, 1)), links)
        ledgers.append(ledger.assign(is_event=True, earlier=expand(np.bincount(events.subject))[1]))
    if len(spans):
        at_risk = lay_nodes(blueprint, cohort, process, spans, _NODES, some.theta)
        hazard = Hazard.of(NUMPY, at_risk, latent.theta, len(cohort))

        def masses(effects: Vector, frailty: np.ndarray) -> np.ndarray:
            return hazard.masses(effects) * np.exp(frailty)[..., spans.subject][..., None, :]

        times = spans.nodes(_NODES, process.grading(some.theta))[0]
        last = latest(events.subject, events.stop, spans.subject, spans.start, inclusive=True)
        earlier = np.where(last < 0, 0, last + 1 - np.searchsorted(events.subject, spans.subject))
        ledger = _weighted(some, k, spans, times, masses, links)
        ledgers.append(ledger.assign(is_event=False, earlier=earlier))
    return pd.concat(ledgers) if ledgers else pd.DataFrame()


def _weighted(
    some: Conditioned,
    k: int,
    spans: Segments,
    times: np.ndarray,
    masses_at: Callable[[Vector, np.ndarray], np.ndarray],
    links: list[Link],
) -> pd.DataFrame:
    latent, grid = some.latent, Grid(some.blueprint, some.cohort, spans, times)
    features = [Linear.of(grid.predictor(grid.feature(j)), latent.theta, times) for j in links]

    def totals(
        weights: np.ndarray, frailty: np.ndarray, *effects: np.ndarray
    ) -> dict[str, np.ndarray]:
        masses = masses_at(list(effects), frailty)
        columns = {"mass": masses}
        for link, linear in zip(links, features, strict=True):
            first = masses * (feature := linear.at(list(effects)))
            columns |= {"t": masses * times, link.label: first}
            columns |= {f"{link.label}^2": first * feature, f"{link.label} t": first * times}
        own = weights[..., spans.subject]
        return {
            name: np.where(own > 0, each.sum(axis=-2) * own, 0)[:, 0]
            for name, each in columns.items()
        }

    points = np.broadcast_arrays(latent.weights, latent.frailty_of(k), *latent.effects)
    columns = {
        name: each.sum(axis=0)
        for name, each in over_draws(totals, list(points), times.size).items()
    }
    return pd.DataFrame({"subject": some.positions[spans.subject], "time": spans.stop, **columns})


def _moments(some: Conditioned, normal: np.ndarray, subject: np.ndarray) -> pd.DataFrame:
    moments = {"first": normal, "second": normal**2, "size": np.abs(normal), "above": normal > 0}
    averages = {name: some.average(values, subject) for name, values in moments.items()}
    return pd.DataFrame({"subject": some.positions[subject], **averages})
