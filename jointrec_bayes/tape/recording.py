"""A tape: the instructions recorded so far, and the memory that they name."""

import math
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from jointrec_bayes.tape.loops import Ints, Loops, choose_loops


@dataclass(eq=False)
class Buffer:
    """Room for `size` numbers: in an `array`, in one of the program's arguments, or to be found.

    A `scratch` buffer is written anew for each page. `number` is the value of a lone constant.
    """

    size: int
    array: np.ndarray | None = None
    argument: int | None = None
    scratch: bool = False
    number: float | None = None


class View:
    """Numbers in a buffer. `at` holds their positions, which move by `step` bytes with each page.

    It is a view of a range, so NumPy's own indexing finds the strides of any other view.
    """

    __slots__ = ("at", "buffer", "form", "is_paged", "offset", "step")

    def __init__(self, buffer: Buffer, at: np.ndarray, step: int | None = None) -> None:
        self.buffer, self.at, self.step, self.form = buffer, at, step, (at.shape, at.strides)
        self.offset = 8 * at.item(0) if at.size else 0
        self.is_paged = step is not None or buffer.scratch


class Instruction(NamedTuple):
    """Loops over views, of which the first is the result."""

    loops: Loops
    views: tuple[View, ...]


@dataclass
class Stage:
    """Instructions that run in order, once for each page."""

    pages: int
    instructions: list[Instruction] = field(default_factory=list)


class Tape:
    """Records instructions. What is the same on all pages goes to the stage before their own."""

    def __init__(self) -> None:
        self.stages, self.paged = [Stage(1)], Stage(0)
        self._known: dict[Any, Any] = {}

    def compute(self, operation: str, operands: list[View], summed: Ints = ()) -> View:
        """Give the result of an operation, which is recorded only if it is new."""
        forms = tuple([view.form for view in operands])
        key = (operation, summed, forms, *[(v.buffer, v.offset, v.step) for v in operands])
        if (result := self._known.get(key)) is None:
            loops = choose_loops(operation, forms, summed, False)
            buffer = Buffer(loops.size, scratch=any(view.is_paged for view in operands))
            result = self._known[key] = View(buffer, positions(loops.shape, loops.layout))
            self._append(Instruction(loops, (result, *operands)))
        return result

    def write(self, operation: str, result: View, operands: list[View]) -> None:
        """Record an operation whose result has its place already."""
        views = (result, *operands)
        forms = tuple([view.form for view in views])
        self._append(Instruction(choose_loops(operation, forms, (), True), views))

    def constant(self, value: Any) -> View:
        """Copy numbers to memory that vector registers read fastest, once."""
        array = distinct = np.asarray(value)
        if 0 in array.strides:
            distinct = array[tuple(slice(None if each else 1) for each in array.strides)]
        number = float(distinct.item()) if distinct.size == 1 else None
        place = distinct.ctypes.data if number is None else repr(number)
        if (key := (place, array.shape, array.strides, array.dtype)) not in self._known:
            (held := aligned(distinct.shape))[...] = distinct
            strides = np.broadcast_to(held, array.shape).strides
            view = View(Buffer(held.size, held, number=number), positions(array.shape, strides))
            # The original is kept, so that no other array takes its address.
            self._known[key] = view, array
        return self._known[key][0]

    def end_pages(self, pages: int) -> None:
        """Run all that has been recorded on paged views for so many pages, before what follows."""
        self.stages += [Stage(pages, self.paged.instructions), Stage(1)]
        self.paged = Stage(0)

    def _append(self, instruction: Instruction) -> None:
        (self.paged if instruction.views[0].is_paged else self.stages[-1]).instructions.append(
            instruction
        )


@lru_cache(maxsize=1024)
def positions(shape: Ints, strides: Ints) -> np.ndarray:
    """Give the position of each number of an array with these strides."""
    last = sum([(n - 1) * stride for n, stride in zip(shape, strides, strict=True) if n]) // 8
    return np.ndarray(shape, np.int64, _range(last.bit_length()), 0, strides)


@cache
def _range(bits: int) -> np.ndarray:
    return np.arange(1 << bits)


def aligned(shape: Ints) -> np.ndarray:
    """Give an empty array that starts a cache line."""
    spare = np.empty(math.prod(shape) + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][: len(spare) - 8].reshape(shape)
