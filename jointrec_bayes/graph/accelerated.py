"""The same log density and gradient through JAX, on a GPU where there is one."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt

from jointrec_bayes.graph.model import in_doubles, symbolic_model
from jointrec_bayes.likelihood.target import Target
from jointrec_bayes.ops import Array

# PyTensor switches on double precision for the whole process when it first meets JAX.
_USERS_PRECISION = jax.config.jax_enable_x64
import pytensor.link.jax.dispatch  # noqa: E402

jax.config.update("jax_enable_x64", _USERS_PRECISION)


@in_doubles()
@jax.enable_x64(True)
def jax_density(target: Target) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """Compile a target in double precision. Its arrays stay on the device between calls."""
    model, inputs = symbolic_model(target, any_size=False)
    log_density, count = model.logp(), len(target.coordinates.layout)
    # One array means one transfer from the device.
    slopes: Array = pt.grad(log_density, model.value_vars)
    joined = pt.concatenate([*slopes, log_density[None]])
    mode = pytensor.compile.get_mode("JAX").including(
        "local_remove_check_parameter", "local_remove_all_assert"
    )
    graph = pytensor.function(
        [*model.value_vars, *inputs], joined, mode, on_unused_input="ignore"
    ).vm.jit_fn
    arrays = jax.device_put(target.leaves)

    @jax.jit
    def at(position: jax.Array, held: list[jax.Array]) -> jax.Array:
        scores = jnp.reshape(position[count:], (target.latent, target.subjects))
        return graph(position[:count], *scores, *held)[0]

    def density(position: np.ndarray) -> tuple[float, np.ndarray]:
        with jax.enable_x64(True):
            result = np.asarray(at(position, arrays))
        return float(result[-1]), result[:-1]

    density(np.zeros(target.size))
    return density
