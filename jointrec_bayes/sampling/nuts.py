"""Run nutpie's NUTS on a compiled density."""

from dataclasses import dataclass
from functools import cache, partial

import numba
import numpy as np
import nutpie
import xarray as xr
from joblib import cpu_count
from numba.core.ccallback import CFunc
from nutpie.compile_pymc import CompiledPyMCModel
from nutpie.compiled_pyfunc import from_pyfunc
from nutpie.sample import CompiledModel

from jointrec_bayes.likelihood.target import Target
from jointrec_bayes.sampling.density import bind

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
    model = _on_jax(target) if settings.backend == "jax" else _on_numba(target)
    # A blocking call would swallow Ctrl-C and return a partial run.
    sampler = nutpie.sample(
        model,
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=settings.cores or cpu_count(),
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
        trace = sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    return trace.posterior["position"].to_numpy(), trace.sample_stats.to_dataset()[_STATISTICS]


def _on_numba(target: Target) -> CompiledModel:
    kept, size, density = len(target.coordinates.layout), target.size, bind(target)
    return CompiledPyMCModel(
        compiled_logp_func=density.callback,
        compiled_expand_func=_keep_leading(),
        initial_point_func=partial(_jittered, size),
        user_data=density.table,
        n_expanded=kept,
        shape_info=(["position"], [slice(0, kept)], [(kept,)]),
        _n_dim=size,
        _shapes={"position": (kept,)},
        _coords={},
        dims={},
        # This keeps alive the arrays to which the table points.
        shared_data={str(k): array for k, array in enumerate(density.arrays)},
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
    )


def _on_jax(target: Target) -> CompiledModel:
    from jointrec_bayes.graph.accelerated import jax_density  # JAX is an optional extra.

    kept, density = len(target.coordinates.layout), jax_density(target)
    return from_pyfunc(
        ndim=target.size,
        make_logp_fn=lambda: density,
        make_expand_fn=lambda *_: lambda position: {"position": position[:kept].copy()},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(kept,)],
        expanded_names=["position"],
        make_initial_point_fn=partial(_jittered, target.size),
    )


def _jittered(size: int, seed: int) -> np.ndarray:
    """Start within about one posterior sd of the two-stage estimate."""
    return np.random.default_rng(seed).uniform(-1, 1, size)


@cache
def _keep_leading() -> CFunc:
    """Store only the population coordinates, so that memory does not grow with subjects x draws."""
    doubles = numba.types.CPointer(numba.float64)

    @numba.cfunc(
        numba.int64(numba.uint64, numba.uint64, doubles, doubles, numba.types.voidptr), cache=True
    )
    def keep_leading(
        size: int, kept: int, position: np.ndarray, stored: np.ndarray, data: int
    ) -> int:
        for k in range(kept):
            stored[k] = position[k]
        return 0

    return keep_leading
