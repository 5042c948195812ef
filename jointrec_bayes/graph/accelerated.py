"""The same log density and gradient through JAX, on a GPU where there is one."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytensor

from jointrec_bayes.graph.model import PORTABLE, density_graph
from jointrec_bayes.likelihood.target import Target


def jax_density(target: Target) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """Compile a target in double precision. Its arrays stay on the device between calls."""
    jax.config.update("jax_enable_x64", True)
    inputs, outputs = density_graph(target, PORTABLE, any_size=False)
    mode = pytensor.compile.get_mode("JAX").including(
        "local_remove_check_parameter", "local_remove_all_assert"
    )
    graph = pytensor.function(inputs, outputs, mode, on_unused_input="ignore").vm.jit_fn
    arrays = jax.device_put(target.flatten()[1])

    @jax.jit
    def joined(position: jax.Array, held: list[jax.Array]) -> jax.Array:
        value, gradient = graph(position, *held)
        return jnp.append(gradient, value)  # One transfer from the device instead of two.

    def density(position: np.ndarray) -> tuple[float, np.ndarray]:
        result = np.asarray(joined(position, arrays))
        return float(result[-1]), result[:-1]

    density(np.zeros(target.size))
    return density
