"""The arithmetic of each instruction, on several numbers at once.

The C library's functions take one number at a time. These have no branches, so that they fill the
processor's vector registers, and they are accurate to a few units in the last place.
"""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from scipy import special

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to a whole number, and leaves that number + 1022 in the lowest bits.
_ROUNDER = 1.5 * 2**52 + 1022
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _arithmetic(name: str, reflected: bool = False) -> Callable[["Lanes", Any], "Lanes"]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        pair = (self.value, self.like(other))[:: -1 if reflected else 1]
        # Reassociation would undo `_ROUNDER`, so only fused multiply-adds are allowed.
        return Lanes(self.builder, getattr(self.builder, name)(*pair, flags=["contract"]))

    return apply


@dataclass(frozen=True)
class Lanes:
    """A vector of doubles in LLVM. Arithmetic on it appends to the `builder`'s code."""

    builder: ir.IRBuilder
    value: ir.Value

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", reflected=True)

    def like(self, other: Any) -> ir.Value:
        """Give other lanes' value, or a number in every lane."""
        return other.value if isinstance(other, Lanes) else self.value.type(float(other))

    def choose(self, relation: str, other: Any, then: Any, otherwise: Any) -> "Lanes":
        """Give `then` where the relation to `other` holds, which it never does for NaN."""
        holds = self.builder.fcmp_ordered(relation, self.value, self.like(other))
        chosen = self.builder.select(holds, self.like(then), self.like(otherwise))
        return Lanes(self.builder, chosen)

    def intrinsic(self, name: str) -> "Lanes":
        """Apply one of LLVM's own functions."""
        kind, module = self.value.type, self.builder.module
        name = f"llvm.{name}.v{kind.count}f64"
        known = module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind]), name)
        return Lanes(self.builder, self.builder.call(known, [self.value]))


def _polynomial(x: Lanes, coefficients: Iterable[Any]) -> Any:
    return reduce(lambda total, each: total * x + each, reversed(list(coefficients)))


def _split_exponent(x: Lanes) -> tuple[Lanes, Lanes]:
    """Give h and q in e^x = 2 h (1 + q), where h is a power of two, or 0 below e^-708."""
    builder, bits = x.builder, ir.VectorType(ir.IntType(64), x.value.type.count)
    x = x.choose("<", -708.4, -708.4, x.choose(">", 710, 710, x))
    rounded = x * (1 / math.log(2)) + _ROUNDER
    doublings = rounded - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    square = rest * rest
    odd, even = (
        _polynomial(square, [1 / math.factorial(k) for k in range(j, 14, 2)]) for j in (1, 2)
    )
    power = builder.shl(builder.bitcast(rounded.value, bits), bits(52))
    return Lanes(builder, builder.bitcast(power, x.value.type)), rest * odd + square * even


def _exp(x: Lanes) -> Lanes:
    half, excess = _split_exponent(x)
    return (half * excess + half) * 2


def _expm1(x: Lanes) -> Lanes:
    half, excess = _split_exponent(x)
    return (half * excess + (half - 0.5)) * 2


def _log(x: Lanes) -> Lanes:
    """Take out a power of two, and sum the series of 2 artanh((m - 1) / (m + 1)) on the rest, m."""
    builder, doubles = x.builder, x.value.type
    bits, short = (ir.VectorType(ir.IntType(size), doubles.count) for size in (64, 32))
    normal = builder.bitcast(x.choose("<", 1e-300, x * 2.0**64, x).value, bits)
    power = builder.ashr(builder.sub(normal, bits(_BITS_OF_ROOT_HALF)), bits(52))
    rest = Lanes(
        builder, builder.bitcast(builder.sub(normal, builder.shl(power, bits(52))), doubles)
    )
    doublings = Lanes(builder, builder.sitofp(builder.trunc(power, short), doubles))
    ratio = (rest - 1) / (rest + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / k for k in range(1, 20, 2)])
    inside = (doublings - x.choose("<", 1e-300, 64, 0)) * math.log(2) + series
    outside = x.choose("==", 0, -math.inf, math.nan)
    return x.choose(">", 0, x.choose("<", math.inf, inside, x), outside)


def _log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return _log(rounded) + lost.choose("==", lost, lost, 0)


def _gammaln(x: Lanes) -> Lanes:
    """Use Stirling's series, after stepping a small x up by 8. Negative x give NaN."""
    z = x.choose("<", 8, x + 8, x)
    steps = x.choose("<", 8, reduce(operator.mul, [x + k for k in range(8)]), 1)
    series = _polynomial(1 / (z * z), [b / (k * (k - 1)) for k, b in _BERNOULLI.items()]) / z
    stirling = (z - 0.5) * (_log(z) - 1) + (0.5 * math.log(2 * math.pi) - 0.5) + series
    return x.choose("<", 0, math.nan, stirling - _log(steps))


def _psi(x: Lanes) -> Lanes:
    """Use the derivative of `_gammaln`'s series."""
    z = x + 8
    series = _polynomial(1 / (z * z), [0, *(b / k for k, b in _BERNOULLI.items())])
    steps = reduce(operator.add, [1 / (x + k) for k in range(8)])
    return x.choose("<", 0, math.nan, _log(z) - 0.5 / z - series - steps)


def _erfcx(x: Lanes) -> Lanes:
    """Fit (1 + 2 x) erfcx(x), which is smooth in t = (x - 3.75) / (x + 3.75), for x from 0."""
    t = np.polynomial.chebyshev.chebpts1(200)
    points = 3.75 * (1 + t) / (1 - t)
    fitted = np.polynomial.chebyshev.chebfit(t, (1 + 2 * points) * special.erfcx(points), 24)
    powers = np.polynomial.chebyshev.cheb2poly(fitted)
    return x.choose("<", 0, math.nan, _polynomial(1 - 7.5 / (x + 3.75), powers) / (1 + 2 * x))


def _extreme(relation: str) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda a, b: a.choose("==", a, a.choose(relation, b, a, b), a)


OPERATIONS: dict[str, Callable[..., Lanes]] = {
    "copy": lambda x: x,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "add_product": lambda x, a, b: x + a * b,
    "subtract_product": lambda x, a, b: x - a * b,
    "reciprocal": lambda x: 1 / x,
    "absolute": lambda x: x.intrinsic("fabs"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "sign": lambda x: x.choose(">", 0, 1, x.choose("<", 0, -1, x)),
    "maximum": _extreme(">"),
    "minimum": _extreme("<"),
    "fmax": lambda a, b: a.choose("==", a, b.choose(">", a, b, a), b),
    "less": lambda a, b: a.choose("<", b, 1, 0),
    "less_equal": lambda a, b: a.choose("<=", b, 1, 0),
    "equal": lambda a, b: a.choose("==", b, 1, 0),
    "where": lambda condition, a, b: condition.choose("==", 0, b, a),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "gammaln": _gammaln,
    "psi": _psi,
    "erfcx": _erfcx,
}
"""Each is named as its NumPy or SciPy function is. Truth is 1, and falsehood 0."""
