"""Evaluate a PyTensor graph as it was written, on NumPy arrays and on tensors alike."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import pairwise
from pkgutil import resolve_name
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import ScalarFromTensor, TensorFromScalar
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import unflatten_index_variables

from jointrec_bayes.ops import softplus
from jointrec_bayes.tape.tensor import Tensor, added_at

# These give their first input. Their conditions are not checked.
_UNCHANGED = (CheckAndRaise, ScalarFromTensor, SpecifyShape, TensorFromScalar, ViewOp)


@np.errstate(all="ignore")
def evaluate(outputs: Sequence[Variable], known: dict[Variable, Any]) -> list[Any]:
    """Give the outputs' values from the `known` ones, to which all that is found is added."""
    pending = list(reversed(outputs))
    while pending:
        if (variable := pending[-1]) in known:
            pending.pop()
        elif isinstance(variable, Constant):
            # PyTensor stores a number in the narrowest type that holds it.
            wide = {"f": float, "i": int, "u": int}.get(np.asarray(variable.data).dtype.kind)
            known[variable] = np.asarray(variable.data, wide)
        else:
            node = variable.owner
            inputs = node.inputs[: 1 if isinstance(node.op, _UNCHANGED) else None]
            if unknown := [each for each in inputs if each not in known]:
                pending += reversed(unknown)
            else:
                results = _apply(node, [known[each] for each in inputs])
                known.update(zip(node.outputs, results, strict=True))
    return [known[each] for each in outputs]


def _apply(node: Apply, inputs: list[Any]) -> list[Any]:
    op = node.op
    if isinstance(op, _UNCHANGED):
        return inputs
    if isinstance(op, OpFromGraph):
        return evaluate(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
    if (name := type(getattr(op, "core_op", op)).__name__) not in _RULES:
        raise NotImplementedError(f"The tape has no operation {op}.")
    result = _RULES[name](op, *inputs)
    return result if isinstance(result, list) else [result]


def _elementwise(op: Any, *inputs: Any) -> Any:
    name = type(op.scalar_op).__name__
    if name == "Cast" and not isinstance(inputs[0], Tensor):
        return np.asarray(
            inputs[0], float if op.scalar_op.o_type.dtype.startswith("float") else int
        )
    if name in _SCALAR_RULES:
        return _SCALAR_RULES[name](*inputs)
    if not getattr(op.scalar_op, "nfunc_spec", None):
        raise NotImplementedError(f"The tape has no operation {op}.")
    function, arity = _function(op.scalar_op.nfunc_spec[0]), op.scalar_op.nfunc_spec[1]
    return function(*inputs) if arity == len(inputs) else reduce(function, inputs)


@cache
def _function(name: str) -> Callable[..., Any]:
    return resolve_name(name if "." in name else f"numpy.{name}")


def _shuffled(op: Any, x: Any) -> Any:
    x = x if isinstance(x, Tensor) else np.asarray(x)
    shape = [1 if axis == "x" else x.shape[axis] for axis in op.new_order]
    return x.transpose([*op.shuffle, *op.drop]).reshape(shape)


def _index(op: Any, variables: Sequence[Any]) -> tuple[Any, ...]:
    index = unflatten_index_variables(variables, op.idx_list)
    return tuple(int(k) if isinstance(k, np.ndarray) and not k.ndim else k for k in index)


def _picked(op: Any, x: Any, *variables: Any) -> Any:
    if tensors := [each for each in variables if isinstance(each, Tensor)]:
        x = tensors[0].compute("copy", x) if not isinstance(x, Tensor) else x
    return x[_index(op, variables)]


def _incremented(op: Any, base: Any, values: Any, *variables: Any) -> Any:
    if op.set_instead_of_inc:
        raise NotImplementedError(f"The tape has no operation {op}.")
    return added_at(base, _index(op, variables), values)


def _split(op: Any, x: Any, sizes: np.ndarray) -> list[Any]:
    before = (slice(None),) * (op.axis % x.ndim)
    return [x[(*before, slice(*ends))] for ends in pairwise([0, *np.cumsum(sizes)])]


_SCALAR_RULES: dict[str, Callable[..., Any]] = {
    "Cast": lambda x: x,
    "Identity": lambda x: x,
    "Second": lambda like, x: np.broadcast_to(x, np.broadcast_shapes(np.shape(like), np.shape(x))),
    "Clip": np.clip,
    "Softplus": softplus,
}
_RULES: dict[str, Callable[..., Any]] = {
    "Elemwise": _elementwise,
    "DimShuffle": _shuffled,
    "Sum": lambda op, x: np.sum(x, axis=op.axis),
    "Dot": lambda _, left, right: left @ right,
    "Subtensor": _picked,
    "AdvancedSubtensor": _picked,
    "IncSubtensor": _incremented,
    "AdvancedIncSubtensor": _incremented,
    "Alloc": lambda _, x, *shape: np.broadcast_to(x, tuple(map(int, shape))),
    "Join": lambda op, *pieces: np.concatenate(pieces, op.axis),
    "Split": _split,
    "MakeVector": lambda _, *entries: np.stack(entries) if entries else np.zeros(0, int),
    "Reshape": lambda _, x, shape: x.reshape(tuple(shape)),
    "Shape": lambda _, x: np.array(np.shape(x), dtype=int),
    "Shape_i": lambda op, x: np.array(x.shape[op.i]),
}
