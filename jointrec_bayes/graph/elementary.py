"""`exp` and `log` as PyTensor operations that the compiler can run on several numbers at once.

The C library's versions take one number at a time, and would be most of the cost of a gradient.
These are branch-free polynomials, accurate to a few units in the last place.
"""

import math
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to a whole number, and leaves that number + 1023 in the lowest bits.
_ROUNDER = 1.5 * 2**52 + 1023
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Reassociation would undo the rounding, so only fused multiply-adds are allowed.
_EXACT = {"contract"}


class _Elementary(ps.UnaryScalarOp):
    """Means what PyTensor's own `plain` operation means, and differs only under Numba."""

    plain: ps.UnaryScalarOp
    resolve_dtypes = ps.Exp.resolve_dtypes

    def impl(self, x: float) -> float:
        return self.plain.impl(x)

    def c_code(self, *arguments: Any) -> str:  # type: ignore[override]
        # PyTensor fuses into one loop only the operations that have C code.
        return self.plain.c_code(*arguments)


class VectorExp(_Elementary):
    """The exponential. It levels off at e^-700 and e^700."""

    name, plain, nfunc_spec = "vector_exp", ps.exp, ps.Exp.nfunc_spec

    def pullback(self, inputs: Sequence[Any], _: Any, gradients: Sequence[Any]) -> list[Any]:
        """Differentiate."""
        return [gradients[0] * self(inputs[0])]


class VectorLog(_Elementary):
    """The logarithm of a positive number, and NaN otherwise."""

    name, plain, nfunc_spec = "vector_log", ps.log, ps.Log.nfunc_spec

    def pullback(self, inputs: Sequence[Any], _: Any, gradients: Sequence[Any]) -> list[Any]:
        """Differentiate."""
        return [gradients[0] / inputs[0]]


def _exp(x: float) -> float:
    x = -700.0 if x < -700.0 else 700.0 if x > 700.0 else x
    rounded = x * (1 / math.log(2)) + _ROUNDER
    doublings = rounded - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    return series * np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)


def _log(x: float) -> float:
    bits = np.float64(x).view(np.int64)
    doublings = (bits - _BITS_OF_ROOT_HALF) >> 52
    rest = np.int64(bits - (doublings << 52)).view(np.float64)
    ratio = (rest - 1) / (rest + 1)
    square, series = ratio * ratio, 0.0
    for coefficient in _ATANH_SERIES:
        series = series * square + coefficient
    return doublings * math.log(2) + ratio * series if (x > 0) & (x < np.inf) else np.nan


def _register(kind: type, function: Callable[[float], float]) -> Elemwise:
    compiled = numba_njit(function, fastmath=_EXACT, error_model="numpy")
    key = sha256(Path(__file__).read_bytes() + kind.__name__.encode()).hexdigest()
    register_funcify_and_cache_key(kind)(lambda *_, **__: (compiled, key))
    return Elemwise(kind())


exp = _register(VectorExp, _exp)
log = _register(VectorLog, _log)
