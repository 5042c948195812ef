"""Run NUTS on a target."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import nutpie
import xarray as xr
from joblib import cpu_count

from jointrec_bayes.likelihood.target import Target
from jointrec_bayes.sampling.callbacks import native_model, python_model
from jointrec_bayes.sampling.density import Density

# Handing fewer pages to a thread takes about as long as running them.
PAGES_A_THREAD = 32
# In tuned coordinates a draw takes under 16 steps, so one that takes 255 is lost.
_MOST_DOUBLINGS = 8
# Three such steps make half an orbit. One step of half an orbit would only mirror the last draw.
_LONGEST_STEP = 1.1
# With so few, leapfrog steps are long too, and they diverge less where the data are weak.
_FEW_SCORES = 200
_STATISTICS = [
    "diverging",
    "energy",
    "logp",
    "depth",
    "maxdepth_reached",
    "n_steps",
    "step_size",
    "mean_tree_accept",
]


@dataclass(frozen=True)
class Settings:
    """One run's length and care."""

    draws: int
    tune: int
    chains: int
    cores: int | None
    target_accept: float
    progress: bool
    backend: str = "numba"


def run_nuts(target: Target, settings: Settings, seed: int) -> tuple[np.ndarray, xr.Dataset]:
    """Give the population coordinates (chains, draws, parameters) and the sampler's statistics."""
    kept, cores = len(target.coordinates.layout), settings.cores or cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        if settings.backend == "jax":
            from jointrec_bayes.graph.accelerated import jax_density  # JAX is an optional extra.

            model = python_model(jax_density(target), target.size, kept)
        else:
            density = Density(target)
            if (threads := min(cores // settings.chains, density.pages // PAGES_A_THREAD)) > 1:
                model = python_model(
                    partial(density, pool=pool, threads=threads), target.size, kept
                )
            else:
                model = native_model(density, kept)
        trace = _sampled(model, target, replace(settings, cores=cores), seed)
    return trace.posterior["position"].to_numpy(), trace.sample_stats.to_dataset()[_STATISTICS]


def _sampled(model: Any, target: Target, settings: Settings, seed: int) -> xr.DataTree:
    # A blocking call would swallow Ctrl-C and return a partial run.
    sampler = nutpie.sample(
        model,
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=settings.cores,
        target_accept=settings.target_accept,
        progress_bar=settings.progress,
        # Each step follows a standard normal's orbit exactly, and only the posterior's departure
        # from it limits the step size. Leapfrog steps shrink as subjects' scores are added.
        exact_normal_trajectory=target.latent * target.subjects > _FEW_SCORES,
        max_step_size=_LONGEST_STEP,
        maxdepth=_MOST_DOUBLINGS,
        seed=seed,
        save_warmup=False,
        blocking=False,
    )
    try:
        return sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
