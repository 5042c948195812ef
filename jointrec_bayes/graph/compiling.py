"""Turn the PyMC model's log density and gradient into one function that Numba can compile."""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pytensor
from pytensor.compile.ops import ViewOp
from pytensor.graph import FunctionGraph
from pytensor.graph.op import Op
from pytensor.link.numba import cache
from pytensor.link.numba.dispatch import numba_typify
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_ensure_cache,
    numba_njit,
    register_funcify_default_op_cache_key,
)
from pytensor.link.utils import fgraph_to_python
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.rewriting.fused_elemwise import FusedElemwise
from pytensor.tensor.rewriting.scalarize import ScalarizedElemwise
from pytensor.tensor.subtensor import Subtensor

from jointrec_bayes.graph.model import VECTORISED, density_graph
from jointrec_bayes.likelihood.target import Target


@contextmanager
def density_function(target: Target, folder: Path) -> Iterator[Callable[..., Any]]:
    """Give (position, *arrays) -> (log density, gradient), to be compiled within this context.

    Its operations are cached in `folder`, apart from PyTensor's own, because Numba's cache does not
    record the inlining with which they are compiled.
    """
    inputs, outputs = density_graph(target, VECTORISED, any_size=True)
    mode = pytensor.compile.get_mode("NUMBA").including(
        "local_remove_check_parameter", "local_remove_all_assert"
    )
    with patch.object(cache, "NUMBA_CACHE_PATH", folder), _without_collection():
        rewritten = pytensor.function(
            inputs, outputs, mode.clone(linker="py"), on_unused_input="ignore"
        )
        graph = _with_contiguous_views(rewritten.maker.fgraph)
        yield numba_njit(fgraph_to_python(graph, _operation, type_conversion_fn=numba_typify))


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would take an eighth of the time to find little."""
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()
        yield


def _operation(op: Op, **context: Any) -> Callable[..., Any]:
    """Compile an operation with all of a loop's arithmetic inlined, so that it is vectorised.

    The operations themselves stay calls: as one function, a graph takes far longer to optimise.
    """
    cached, _ = numba_funcify_ensure_cache(op, **context)
    if isinstance(op, Elemwise | FusedElemwise | ScalarizedElemwise):
        names = inspect.unwrap(cached).__globals__
        loop = names["jitable_func"]
        names["jitable_func"] = numba_njit(lambda *arrays: loop(*arrays), forceinline=True)
    return cached


class _Contiguous(ViewOp):
    """Tells Numba that an array's entries are adjacent, copying it only if they are not."""


@register_funcify_default_op_cache_key(_Contiguous)
def _compile_contiguous(*_: Any, **__: Any) -> Callable[..., Any]:
    def contiguous(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array)

    return numba_njit(contiguous)


def _with_contiguous_views(graph: FunctionGraph) -> FunctionGraph:
    """Numba forgets that a sum along an axis is contiguous, and then cannot vectorise its users."""
    for node in list(graph.apply_nodes):
        if isinstance(node.op, FusedElemwise | CAReduce | Subtensor):
            widest = max(getattr(each.type, "ndim", 0) for each in node.inputs)
            for output in node.outputs:
                if 0 < getattr(output.type, "ndim", 0) < widest:
                    users, view = list(graph.clients[output]), _Contiguous().make_node(output).out
                    for user, position in users:
                        graph.change_node_input(user, position, view)
    return graph
