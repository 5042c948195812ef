"""From a model and its data to checked posterior draws, mending what can be mended."""

import sys
import time
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.arrays import cohort_arrays
from jointrec_bayes.design.blueprint import Blueprint
from jointrec_bayes.design.priors import PriorSet
from jointrec_bayes.design.quadrature import Resolution
from jointrec_bayes.design.segments import exposure
from jointrec_bayes.errors import require_choice, require_count
from jointrec_bayes.likelihood.coordinates import first_coordinates
from jointrec_bayes.likelihood.target import Target, prior_families
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.sampling.diagnostics import MAX_QUADRATURE_SHIFT, Diagnostics, worst_mixing
from jointrec_bayes.sampling.nuts import Settings, run_nuts
from jointrec_bayes.sampling.pilot import retuned, tuned, two_stage_start
from jointrec_bayes.sampling.refinement import PROBES, ErrorGauge, Layer

DRAWS, TUNE, TARGET_ACCEPT = 1000, 250, 0.8
_MOST_RUNS, _HOPELESS_ESS = 4, 200
_MORE_CAREFUL = {0.8: 0.95, 0.95: 0.99}
# Well under the limit, because the pilot's idea of the posterior is rough.
_TOLERANCE = MAX_QUADRATURE_SHIFT / 2.5
_PILOT = Resolution(time=10, frailty=11, effects=5, staggered=True)
# Three frailty nodes fail in the right tail of its sd, which a few probes can miss.
_FEWEST = Resolution(time=2, frailty=5, effects=3)
# Whitening against the events triples the cost of a gradient. With this many events a
# subject it is used from the start, and with the fewer only after a run that mixed badly.
_MANY_EVENTS, _SOME_EVENTS = 50, 2


@dataclass(frozen=True)
class Prepared:
    """A target in tuned coordinates, on nodes that `lay_out` can make finer."""

    target: Target
    resolution: Resolution
    lay_out: Layer | None

    def on(self, resolution: Resolution) -> "Prepared":
        """Move to other nodes."""
        arrays = self.lay_out(resolution) if self.lay_out else None
        return replace(self, target=replace(self.target, arrays=arrays), resolution=resolution)


def first_settings(
    draws: int | None,
    tune: int | None,
    chains: int,
    cores: int | None,
    progress: bool,
    backend: str,
) -> Settings:
    """Check the user's settings, and fill in the defaults."""
    require_choice("backend", backend, ["numba", "jax"])
    if backend == "jax" and not find_spec("jax"):
        raise ImportError('backend="jax" needs JAX. Install this package with its [jax] extra.')
    counts = {"draws": DRAWS if draws is None else draws, "tune": TUNE if tune is None else tune}
    counts |= {"chains": chains, "cores": chains if cores is None else cores}
    for option, count in counts.items():
        require_count(option, count, most=1024 if option in ("chains", "cores") else 10**6)
    draws, tune, chains, _ = map(int, counts.values())
    return Settings(draws, tune, chains, cores and int(cores), TARGET_ACCEPT, progress, backend)


def first_target(blueprint: Blueprint, cohort: Cohort | None, priors: PriorSet) -> Target:
    """Set up the density before any tuning. Without a cohort it is the prior's."""
    coordinates, families = first_coordinates(blueprint.layout, priors), prior_families(priors)
    if cohort is None:
        return Target(coordinates, families, None, latent=0, event_aware=False)
    arrays = cohort_arrays(blueprint, cohort, _PILOT, priors.start, pooled=True)
    latent = len(blueprint.layout.sds) if arrays.needs_effects else 0
    return Target(
        coordinates, families, arrays, latent, _linked_events(blueprint, cohort) > _MANY_EVENTS
    )


def _linked_events(blueprint: Blueprint, cohort: Cohort | None) -> float:
    """Count the events a subject against which the random effects could be whitened."""
    if cohort is None or not blueprint.layout.sds:
        return 0.0
    return sum(cohort.count(p.name).mean() for p in blueprint.spec.processes if p.parsed.links)


def _has_spline(blueprint: Blueprint) -> bool:
    return any(process.baseline.kind == "spline" for process in blueprint.processes)


def _fewest_nodes(blueprint: Blueprint, cohort: Cohort) -> Resolution:
    """Too few nodes for the knots in a segment pass the pilot's probes, and then fail the run's."""
    crossed = [0.0]
    for process in blueprint.processes:
        if process.baseline.kind == "spline":
            spans = exposure(blueprint.spec, cohort, process.part, [])
            crossed.append(len(spans.cut_clock(process.baseline.knots)) / len(spans) - 1)
    return replace(_FEWEST, time=min(8, _FEWEST.time + int(np.ceil(2 * max(crossed)))))


def prepare(blueprint: Blueprint, cohort: Cohort | None, target: Target) -> Prepared:
    """Tune the coordinates and choose the nodes, at the two-stage estimate."""
    layout = blueprint.layout
    of_markers = [k for marker in blueprint.markers for k in layout.positions(marker.part.name)]
    target = two_stage_start(target, of_markers)
    if cohort is None or target.arrays is None:
        return Prepared(tuned(target), _PILOT, None)
    # Measurements that are not Gaussian have stand-ins, which follow the estimates.
    for rounds_left in reversed(range(4 if target.arrays.remainders else 1)):
        typical = target.coordinates.map(NUMPY, np.zeros(len(layout))).theta
        lay_out = partial(cohort_arrays, blueprint, cohort, typical=typical, pooled=True)
        if rounds_left:
            target = two_stage_start(replace(target, arrays=lay_out(_PILOT)), [])
    target = tuned(target)
    plausible = np.random.default_rng(0).normal(size=(PROBES, len(layout)))
    gauge = ErrorGauge(target, lay_out, plausible, _has_spline(blueprint))
    resolution = gauge.coarsest(_fewest_nodes(blueprint, cohort), _TOLERANCE)
    return Prepared(target, _PILOT, lay_out).on(resolution)


def sample(
    blueprint: Blueprint,
    cohort: Cohort | None,
    priors: PriorSet,
    settings: Settings,
    seed: int,
    may_rerun: bool,
) -> tuple[np.ndarray, xr.Dataset, Diagnostics]:
    """Draw parameters (chains, draws, parameters), and rerun while a check fails."""
    target = first_target(blueprint, cohort, priors)
    began = time.process_time()
    # The chains are the parallelism; threads inside each small product would only fight them.
    with threadpool_limits(1):
        prepared = prepare(blueprint, cohort, target)
        for run, run_seed in enumerate(np.random.SeedSequence(seed).generate_state(_MOST_RUNS), 1):
            target = prepared.target
            positions, statistics = run_nuts(target, settings, int(run_seed))
            draws = target.coordinates.map(NUMPY, positions).theta
            positions = positions.reshape(-1, draws.shape[-1])
            gauge = prepared.lay_out and ErrorGauge(
                target, prepared.lay_out, positions, _has_spline(blueprint)
            )
            axes = gauge.axes if gauge else []
            report = Diagnostics(
                *worst_mixing(blueprint.layout, draws),
                divergences=int(statistics["diverging"].sum()),
                quadrature_shifts={
                    axis: gauge.error(prepared.resolution, axis) for axis in axes if gauge
                },
                nodes={axis: asdict(prepared.resolution)[axis] for axis in axes},
                tune=settings.tune,
                target_accept=settings.target_accept,
                runs=run,
                seed=seed,
                cpu_seconds=time.process_time() - began,
            )
            if not (may_rerun and report.problems and run < _MOST_RUNS):
                break
            if gauge and not report.is_accurate:
                # Draws from a wrong density say nothing of the right one's shape or mixing.
                finer = gauge.coarsest(prepared.resolution, _TOLERANCE)
                if finer == prepared.resolution:
                    break
                prepared = prepared.on(finer)
            else:
                if report.ess < _HOPELESS_ESS and _linked_events(blueprint, cohort) > _SOME_EVENTS:
                    target = replace(target, event_aware=True)
                prepared = replace(prepared, target=retuned(target, positions))
                settings = _mended(settings, report)
                if report.quadrature_shifts.get("frailty", 0) > (1 - settings.target_accept) / 10:
                    # No gradient passes through the placing of a frailty's nodes. The energy error
                    # that this leaves is one that no step size cures, so it must suit the target.
                    prepared = prepared.on(prepared.resolution.finer("frailty"))
            if settings.progress:
                print(
                    f"Sampling again, as {report.problems[-1].rpartition(':')[0]}.", file=sys.stderr
                )
    return draws, statistics, report


def _mended(settings: Settings, report: Diagnostics) -> Settings:
    settings = replace(settings, tune=2 * TUNE)
    if report.divergences:
        accept = _MORE_CAREFUL.get(settings.target_accept, settings.target_accept)
        settings = replace(settings, target_accept=accept)
    return settings if report.has_mixed else replace(settings, draws=2 * settings.draws)
