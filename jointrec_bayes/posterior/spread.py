"""How covariates and the links' features vary over person-time and the random effects."""

import numpy as np

from jointrec_bayes.design.blueprint import ProcessDesign
from jointrec_bayes.design.columns import Column, Piece
from jointrec_bayes.design.predictor import Grid
from jointrec_bayes.design.segments import exposure, moments
from jointrec_bayes.gaussian import dot
from jointrec_bayes.likelihood.intensity import extend
from jointrec_bayes.likelihood.markers import effects_root
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.posterior.contrasts import HISTORY, Change, links_of
from jointrec_bayes.posterior.state import Posterior, computable
from jointrec_bayes.spec.factors import Factor, Link

_PERSON_TIME_NODES = 400_000


def person_time(posterior: Posterior, process: ProcessDesign) -> tuple[Grid, np.ndarray]:
    """Spread nodes over the cohort's time at risk, with weights that sum to 1."""
    blueprint, cohort = posterior.blueprint, posterior.cohort
    spans = exposure(blueprint.spec, cohort, process.part, [])
    if not len(spans):
        at_entry = moments(cohort, process.part, np.arange(len(cohort)), cohort.entry)
        return Grid.at(blueprint, cohort, at_entry), np.full((1, len(cohort)), 1 / len(cohort))
    spans = blueprint.cut_at_knots(process, spans, degree=10)
    times, weights = spans.nodes(int(np.clip(_PERSON_TIME_NODES // len(spans), 8, 64)), 1.0)
    return Grid(blueprint, cohort, spans, times), weights / weights.sum()


def feature_sd(posterior: Posterior, grid: Grid, weights: np.ndarray, link: Link) -> np.ndarray:
    """Give each draw's sd of a link's feature, over the cohort's person-time and over b."""
    layout, monomials = posterior.blueprint.layout, list(grid.feature(link))
    theta = extend(NUMPY, layout, computable(posterior.blueprint, posterior.flat))
    variance, share = np.zeros(len(theta)), weights.ravel()
    if fixed := [each for each in monomials if each.effect is None]:
        values = np.array([each.values(weights.shape).ravel() for each in fixed])
        values -= (values @ share)[:, None]
        coefficients = theta[:, [each.left for each in fixed]]
        variance += np.sum(coefficients @ (values * share @ values.T) * coefficients, axis=1)
    root = effects_root(NUMPY, layout, theta)
    random = [(m.effect, m.values(weights.shape)) for m in monomials if m.effect is not None]
    for i, first in random:
        for j, second in random:
            variance += np.sum(weights * first * second) * dot(root[i], root[j])[:, 0]
    return np.sqrt(np.maximum(variance, 0))


def feature_quartiles(
    posterior: Posterior, grid: Grid, weights: np.ndarray, link: Link
) -> list[float]:
    """Give a feature's quartiles in the marker's units, as if it were normal over person-time."""
    theta = np.append(posterior.typical, 1)
    fixed = [each for each in grid.feature(link) if each.effect is None]
    mean = sum(theta[each.left] * np.sum(weights * each.values(weights.shape)) for each in fixed)
    spread = 0.6745 * float(np.median(feature_sd(posterior, grid, weights, link))) * link.per
    return [_rounded(link.ref + link.per * mean + k * spread, spread) for k in (-1, 0, 1)]


def covariate_quartiles(
    grid: Grid, weights: np.ndarray, process: ProcessDesign, of: str | Factor
) -> list[float]:
    """Give a variable's or a factor's quartiles over person-time, or if they tie, its extremes."""
    frame = grid.blueprint.frame(process.part, grid.cohort, grid.segments, grid.times)
    if isinstance(of, str):
        values = np.asarray(frame.history if of == HISTORY else frame.lookup(of).value)
    else:
        fixed, curve = frame.split(Column((Piece(of.label, of),)))
        values = np.asarray(fixed * curve.value)
    shares = weights if values.ndim == 2 else weights.sum(axis=0)
    found = np.quantile(values, [0.25, 0.5, 0.75], weights=shares, method="inverted_cdf")
    if found[0] == found[2]:
        found[[0, 2]] = values.min(), values.max()
    return [_rounded(each, min(abs(each), 10 * np.ptp(found)) or abs(each)) for each in found]


def _rounded(value: float, scale: float) -> float:
    """Round to the third digit of a scale."""
    return round(float(value), 2 - int(np.floor(np.log10(scale or 1)))) + 0.0


def is_supported(grid: Grid, process: ProcessDesign, changes: dict[str, Change]) -> bool:
    """Tell whether some random effects make the stated changes and leave the other links alone."""
    links = list(links_of(process).values())
    wanted = np.array(
        [
            (changes[k.label].after - changes[k.label].before) / k.per if k.label in changes else 0
            for k in links
        ]
    )
    if not wanted.any():
        return True
    picks = np.linspace(0, grid.times.size - 1, 32).astype(int)
    loadings = np.zeros((len(picks), len(links), len(grid.blueprint.layout.sds)))
    for j, link in enumerate(links):
        for monomial in grid.feature(link):
            if monomial.effect is not None:
                loadings[:, j, monomial.effect] += monomial.values(grid.times.shape).ravel()[picks]
    sizes = np.maximum(np.linalg.norm(loadings, axis=2), 1e-100)
    loadings, targets = loadings / sizes[..., None], (wanted / sizes)[..., None]
    misses = np.linalg.norm(
        loadings @ np.linalg.pinv(loadings, rtol=1e-10) @ targets - targets, axis=1
    )
    return bool(np.any(misses < 1e-7 * np.linalg.norm(targets, axis=1)))
