"""Compile a target's log density and gradient, once for each structure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba.core.ccallback import CFunc
from nutpie.compile_pymc import address_as_void_pointer
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_replace

from jointrec_bayes.graph.model import VECTORISED, declare
from jointrec_bayes.likelihood.target import Target, static_shape

_DOUBLES = numba.types.CPointer(numba.float64)
# nutpie's callback: (dimensions, position, gradient, log density, data) -> status.
_SIGNATURE = numba.int64(numba.uint64, _DOUBLES, _DOUBLES, _DOUBLES, numba.types.voidptr)
_CALLBACK = """
def callback(size, position, gradient, log_density, data):
    table = carray(data, ({count}, 3), np.int64)
    {views}
    arguments = (carray(position, (size,)), {arrays})
    try:
        value, slopes = graph(*arguments)
    except Exception:
        return 1
    log_density[0] = value[()]
    total = log_density[0]
    for k in range(size):
        gradient[k] = slopes[k]
        total += 0 * slopes[k]
    return 0 if np.isfinite(total) else 3
"""
_SHAPES = {1: "(table[{0}, 1],)", 2: "(table[{0}, 1], table[{0}, 2])"}
_COMPILED: dict[str, CFunc] = {}


@dataclass(frozen=True)
class Density:
    """A compiled density bound to arrays. Each row of `table` is an array's address and shape."""

    target: Target
    callback: CFunc
    arrays: list[np.ndarray]
    table: np.ndarray

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log density and its gradient; minus infinity where either is not finite."""
        value, gradient = np.empty(1), np.zeros(self.target.size)
        pointers = [np.ctypeslib.as_ctypes(each) for each in (position.copy(), gradient, value)]
        failed = self.callback.ctypes(len(position), *pointers, self.table.ctypes.data)
        return -np.inf if failed else float(value[0]), gradient


def bind(target: Target) -> Density:
    """Give a target's density, compiling only if its structure is new."""
    structure, arrays = target.flatten()
    if structure not in _COMPILED:
        _COMPILED[structure] = _compile(target, arrays)
    table = np.array([(a.ctypes.data, a.shape[0], a.shape[-1]) for a in arrays], dtype=np.int64)
    return Density(target, _COMPILED[structure], arrays, table)


def _compile(target: Target, arrays: list[np.ndarray]) -> CFunc:
    """Wrap the graph for nutpie.

    nutpie's own wrapper would compile three more functions, and keep every subject's scores.
    """
    views = [
        f"a{k} = carray(pointer(table[{k}, 0]), {_SHAPES[a.ndim].format(k)}, np.{a.dtype.name})"
        for k, a in enumerate(arrays)
    ]
    names = {"np": np, "carray": numba.carray, "pointer": address_as_void_pointer}
    names["graph"] = _graph(target)
    listing = ", ".join(f"a{k}" for k in range(len(arrays)))
    exec(_CALLBACK.format(count=len(arrays), views="; ".join(views), arrays=listing), names)
    return numba.cfunc(_SIGNATURE)(names["callback"])


def _graph(target: Target) -> Callable[..., Any]:
    data: list[pt.TensorVariable] = []

    def placeholder(array: np.ndarray) -> pt.TensorVariable:
        data.append(pt.tensor(dtype=array.dtype.name, shape=static_shape(array)))
        return data[-1]

    with pm.Model(model=None) as model:
        declare(target.with_arrays(placeholder), VECTORISED)
    position = pt.vector("position", shape=(target.size,))
    log_density = rewrite_pregrad(model.logp())
    gradient = pt.concatenate(pt.grad(log_density, model.value_vars))
    ends = np.cumsum([0, *(value.type.shape[0] for value in model.value_vars)])
    inputs = {
        value: position[a:b] for value, a, b in zip(model.value_vars, ends, ends[1:], strict=False)
    }
    function = pytensor.function(
        [position, *data],
        graph_replace([log_density, gradient], inputs, strict=False),
        mode=pytensor.compile.get_mode("NUMBA").including("local_remove_check_parameter"),
        on_unused_input="ignore",
    )
    return function.vm.jit_fn
