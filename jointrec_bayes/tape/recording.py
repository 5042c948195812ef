"""A tape: the instructions recorded so far, and the memory that they name."""

from dataclasses import dataclass, field
from functools import cache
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


class View(NamedTuple):
    """Numbers in a buffer. `at` holds their positions, which move by `step` bytes with each page.

    It is a view of a range, so NumPy's own indexing finds the strides of any other view.
    """

    buffer: Buffer
    at: np.ndarray
    step: int | None = None

    @property
    def offset(self) -> int:
        """The bytes before the first number."""
        return 8 * self.at.item(0) if self.at.size else 0

    @property
    def is_paged(self) -> bool:
        """Whether the numbers differ between pages."""
        return self.step is not None or self.buffer.scratch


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
        forms = tuple([(view.at.shape, view.at.strides) for view in operands])
        key = (operation, summed, forms, *[(v.buffer, v.offset, v.step) for v in operands])
        if key not in self._known:
            loops = choose_loops(operation, forms, summed, False)
            buffer = Buffer(loops.size, scratch=any(view.is_paged for view in operands))
            self._known[key] = View(buffer, positions(loops.shape, loops.layout))
            self._append(Instruction(loops, (self._known[key], *operands)))
        return self._known[key]

    def write(self, operation: str, result: View, operands: list[View]) -> None:
        """Record an operation whose result has its place already."""
        views = (result, *operands)
        forms = tuple([(view.at.shape, view.at.strides) for view in views])
        self._append(Instruction(choose_loops(operation, forms, (), True), views))

    def constant(self, value: Any) -> View:
        """Copy numbers to memory that vector registers read fastest, once."""
        array = np.asarray(value)
        distinct = array[(*(slice(None if each else 1) for each in array.strides), ...)]
        number = float(distinct.item()) if distinct.size == 1 else None
        key = repr(number) if distinct.size == 1 else repr(distinct.__array_interface__)
        if key not in self._known:
            (held := aligned(distinct.shape))[...] = distinct
            # The original is kept, so that no other array takes its address.
            self._known[key] = Buffer(held.size, held, number=number), array
        strides = np.empty(distinct.shape).strides
        layout = tuple([s * (n > 1) for s, n in zip(strides, distinct.shape, strict=True)])
        return View(self._known[key][0], positions(array.shape, layout))

    def end_pages(self, pages: int) -> None:
        """Run all that has been recorded on paged views for so many pages, before what follows."""
        self.stages += [Stage(pages, self.paged.instructions), Stage(1)]
        self.paged = Stage(0)

    def _append(self, instruction: Instruction) -> None:
        (self.paged if instruction.views[0].is_paged else self.stages[-1]).instructions.append(
            instruction
        )


def positions(shape: Ints, strides: Ints) -> np.ndarray:
    """Give the position of each number of an array with these strides."""
    last = sum([(n - 1) * stride for n, stride in zip(shape, strides, strict=True) if n]) // 8
    return np.ndarray(shape, np.int64, _range(last.bit_length()), 0, strides)


@cache
def _range(bits: int) -> np.ndarray:
    return np.arange(1 << bits)


def aligned(shape: Ints) -> np.ndarray:
    """Give an empty array that starts a cache line."""
    spare = np.empty(int(np.prod(shape)) + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][: len(spare) - 8].reshape(shape)
