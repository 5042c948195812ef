"""Choose the loops in which an instruction walks through its arrays."""

import math
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from jointrec_bayes.tape.kernels import Kernel

type Ints = tuple[int, ...]

# Fewer outer loops are padded to this many, so that fewer kernels are needed.
_OUTER_LOOPS = 2


class Loops(NamedTuple):
    """A kernel, its loops' `lengths`, and their `strides` for the result and each operand.

    A new result holds `size` numbers, which NumPy would view with that `shape` and `layout`.
    """

    kernel: Kernel
    lengths: Ints
    strides: tuple[Ints, ...]
    size: int
    shape: Ints
    layout: Ints


class _Loop(NamedTuple):
    axes: Ints
    length: int
    strides: Ints
    is_summed: bool


@lru_cache(maxsize=1 << 14)
def choose_loops(
    operation: str, views: tuple[tuple[Ints, Ints], ...], summed: Ints, has_result: bool
) -> Loops:
    """Plan an operation on views (shape, strides) that broadcast, summing over some axes.

    If it `has_result`, the first view is the place to write. Otherwise the result is laid out in
    the order of the loops, and is computed only once along an axis on which no operand varies.
    """
    shape = np.broadcast_shapes(*(each for each, _ in views))
    loops = []
    for axis, length in enumerate(shape):
        back = axis - len(shape)
        strides = tuple(s[back] if -back <= len(n) and n[back] > 1 else 0 for n, s in views)
        if length == 0 or (length > 1 and (any(strides) or axis in summed or has_result)):
            loops.append(_Loop((axis,), length, strides, axis in summed))
    loops = _merged(loops) or [_Loop((), 1, (8,) * len(views), False)]
    inner = min(reversed(loops), key=_cost)
    kept, sums = ([k for k in loops if k is not inner and k.is_summed == s] for s in (False, True))
    if kept:
        kept = [_Loop((), 1, (0,) * len(views), False)] * (_OUTER_LOOPS - len(kept)) + kept
    loops, size, layout, own = [*kept, *sums, inner], 1, [0] * len(shape), list[int]()
    for loop in reversed(loops):
        own.insert(0, 0 if loop.is_summed else 8 * size)
        for axis in () if loop.is_summed else reversed(loop.axes):
            layout[axis], size = 8 * size, size * shape[axis]
    every = [*([] if has_result else [tuple(own)]), *zip(*(k.strides for k in loops), strict=True)]
    spacing = "".join({0: "0", 8: "1"}.get(each[-1], "n") for each in every)
    left = [axis for axis in range(len(shape)) if axis not in summed]
    return Loops(
        Kernel(operation, spacing, len(kept), len(sums), inner.is_summed),
        tuple(loop.length for loop in loops),
        tuple(every),
        size,
        tuple(shape[axis] for axis in left),
        tuple(layout[axis] for axis in left),
    )


def _merged(loops: list[_Loop]) -> list[_Loop]:
    """Join any two loops of which one takes up where the other leaves off, in every array."""
    for outer, inner in permutations(loops, 2):
        follows = outer.strides == tuple(inner.length * each for each in inner.strides)
        if follows and outer.is_summed == inner.is_summed:
            joined = inner._replace(
                axes=outer.axes + inner.axes, length=outer.length * inner.length
            )
            return _merged([joined if k is inner else k for k in loops if k is not outer])
    return loops


def _cost(inner: _Loop) -> float:
    """Guess the processor's cycles for each number, with this loop innermost."""
    to_start = 12 if inner.is_summed else 4
    singly = 1 if set(inner.strides) - {0, 8} else inner.length % 8 / max(inner.length, 1)
    return math.inf if not inner.length else to_start / inner.length + singly
