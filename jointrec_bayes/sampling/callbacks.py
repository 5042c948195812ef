"""Hand a density to nutpie. This file alone knows the classes that nutpie does not export.

Its own wrapper of a PyMC model would compile the graph, and keep every subject's scores. These
store only the `kept` leading coordinates, so that memory does not grow with subjects x draws.
"""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
from llvmlite import ir
from nutpie.compile_pymc import CompiledPyMCModel
from nutpie.compiled_pyfunc import from_pyfunc
from nutpie.sample import CompiledModel

from jointrec_bayes.sampling.density import Density
from jointrec_bayes.tape.kernels import DOUBLE, WORD, call, load, machine_code, repeat, store
from jointrec_bayes.tape.program import program_address

# nutpie takes a positive status as a divergence, and a negative one as an error.
_NOT_FINITE = 3


def native_model(density: Density, kept: int) -> CompiledModel:
    """Let nutpie run a density's program itself, with no Python between its steps."""
    return CompiledPyMCModel(
        compiled_logp_func=SimpleNamespace(address=_density_callback(), keeps_alive=density),
        compiled_expand_func=SimpleNamespace(address=_keep_leading()),
        initial_point_func=partial(_jittered, density.size),
        user_data=density.program.table,
        n_expanded=kept,
        shape_info=(["position"], [slice(0, kept)], [(kept,)]),
        _n_dim=density.size,
        _shapes={"position": (kept,)},
        _coords={},
        dims={},
        shared_data={},
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
    )


def python_model(
    density: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int, kept: int
) -> CompiledModel:
    """Let nutpie call a Python function for the log density and its gradient."""
    return from_pyfunc(
        ndim=size,
        make_logp_fn=lambda: density,
        make_expand_fn=lambda *_: lambda position: {"position": position[:kept].copy()},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(kept,)],
        expanded_names=["position"],
        make_initial_point_fn=partial(_jittered, size),
    )


def _jittered(size: int, seed: int) -> np.ndarray:
    """Start within about one posterior sd of the two-stage estimate."""
    return np.random.default_rng(seed).uniform(-1, 1, size)


@cache
def _density_callback() -> int:
    """Give the code (dimensions, position, gradient, log density, table) -> status."""

    def write(builder: ir.IRBuilder, _: ir.Value, *addresses: ir.Value) -> ir.Value:
        *arguments, table = addresses
        status = call(builder, WORD(program_address(3)), table, *arguments)
        value = load(builder, arguments[-1], DOUBLE)
        is_finite = builder.fcmp_ordered("==", builder.fsub(value, value), DOUBLE(0))
        return builder.or_(status, builder.select(is_finite, WORD(0), WORD(_NOT_FINITE)))

    return machine_code(write, 5)


@cache
def _keep_leading() -> int:
    """Give the code (dimensions, number kept, position, where to store it, table) -> status."""

    def write(builder: ir.IRBuilder, _: ir.Value, kept: ir.Value, *addresses: ir.Value) -> ir.Value:
        def copy(source: ir.Value, stored: ir.Value) -> list[ir.Value]:
            store(builder, stored, load(builder, source))
            return [builder.add(each, WORD(8)) for each in (source, stored)]

        repeat(builder, kept, 1, list(addresses[:2]), copy)
        return WORD(0)

    return machine_code(write, 5)
