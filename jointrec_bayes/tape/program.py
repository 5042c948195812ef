"""Turn a finished tape into words that kernels read, and run them."""

from collections import defaultdict
from concurrent.futures import Executor
from functools import cache
from itertools import pairwise

import numpy as np
from llvmlite import ir

from jointrec_bayes.tape.kernels import (
    WORD,
    call,
    from_python,
    kernel_address,
    load,
    machine_code,
    repeat,
    runner_address,
    store,
)
from jointrec_bayes.tape.recording import Buffer, Instruction, Stage, Tape, aligned

# The regions of memory. The program's arguments follow them.
_ABSOLUTE, _SHARED, _SCRATCH, _ARGUMENTS = range(4)


class Program:
    """A tape's instructions that lead to an array or an argument, with memory found for them.

    `table` holds the bytes of shared memory and of scratch, the number of stages, and then each
    stage's first instruction, number of instructions and number of pages.
    """

    def __init__(self, tape: Tape) -> None:
        self.stages, self._bytes = _needed(tape.stages), {_SHARED: 0, _SCRATCH: 0}
        self._places: dict[Buffer, tuple[int, int]] = {}
        self._code = [self._encoded(stage.instructions) for stage in self.stages]
        pairs = zip(self._code, self.stages, strict=True)
        rows = [(code.ctypes.data, len(stage.instructions), stage.pages) for code, stage in pairs]
        self.table = np.array([(*self._bytes.values(), len(rows)), *rows], dtype=np.int64)

    def __call__(
        self, *arguments: np.ndarray, pool: Executor | None = None, threads: int = 1
    ) -> None:
        """Run on contiguous arrays of doubles, sharing the pages among `threads` of a `pool`."""
        shared, run = aligned((self._bytes[_SHARED] // 8,)), from_python(runner_address(), 5)

        def run_pages(code: int, length: int, first: int, stop: int) -> None:
            scratch = aligned((self._bytes[_SCRATCH] // 8,))
            regions = np.array([0, *(each.ctypes.data for each in (shared, scratch, *arguments))])
            run(code, length, regions.ctypes.data, first, stop - first)

        for code, length, pages in self.table[1:].tolist():
            count = min(threads, pages) or 1
            own, *others = pairwise([pages * k // count for k in range(count + 1)])
            running = [pool.submit(run_pages, code, length, *each) for each in others if pool]
            run_pages(code, length, *own)
            for each in running:
                each.result()

    def _encoded(self, instructions: list[Instruction]) -> np.ndarray:
        """Place each buffer. Scratch that was read last is used first, as it is in the cache."""
        last = {view.buffer: k for k, (_, views) in enumerate(instructions) for view in views}
        free, words = defaultdict[int, list[int]](list), list[int]()
        for k, (loops, views) in enumerate(instructions):
            words += (kernel_address(loops.kernel), *loops.lengths)
            for view, strides in zip(views, loops.strides, strict=True):
                if (buffer := view.buffer) not in self._places:
                    self._places[buffer] = self._place(buffer, free[_room(buffer)])
                region, start = self._places[buffer]
                words += (region, start + view.offset, view.step or 0, *strides)
            for buffer in dict.fromkeys(view.buffer for view in views):
                if buffer.scratch and last[buffer] == k:
                    free[_room(buffer)].append(self._places[buffer][1])
        return np.array(words, dtype=np.int64)

    def _place(self, buffer: Buffer, free: list[int]) -> tuple[int, int]:
        if buffer.array is not None:
            return _ABSOLUTE, buffer.array.ctypes.data
        if buffer.argument is not None:
            return _ARGUMENTS + buffer.argument, 0
        region = _SCRATCH if buffer.scratch else _SHARED
        if buffer.scratch and free:
            return region, free.pop()
        start = self._bytes[region]
        self._bytes[region] += _room(buffer)
        return region, start


def _room(buffer: Buffer) -> int:
    """Give the bytes to set aside. Scratch has few sizes, so that a growing array reuses it."""
    lines = -(-buffer.size // 8)
    return 64 * ((1 << (lines - 1).bit_length()) + 1 if buffer.scratch else lines)


def _needed(stages: list[Stage]) -> list[Stage]:
    read, kept = set[Buffer](), list[Stage]()
    for stage in reversed(stages):
        instructions = []
        for instruction in reversed(stage.instructions):
            result = instruction.views[0].buffer
            if result in read or result.array is not None or result.argument is not None:
                instructions.append(instruction)
                read.update([view.buffer for view in instruction.views])
        kept.insert(0, Stage(stage.pages, instructions[::-1]))
    return kept


@cache
def program_address(arguments: int) -> int:
    """Give the code (a program's table, *addresses of its arguments) that runs it without Python.

    It gives 0, or -1 if there is not enough memory.
    """

    def write(builder: ir.IRBuilder, table: ir.Value, *addresses: ir.Value) -> ir.Value:
        one_word = ir.FunctionType(WORD, [WORD])
        allocate, release = (ir.Function(builder.module, one_word, k) for k in ("malloc", "free"))
        regions = builder.ptrtoint(builder.alloca(WORD, _ARGUMENTS + arguments), WORD)
        shared, scratch, stages = (load(builder, table, skip=k) for k in range(3))
        memory = builder.call(allocate, [builder.add(builder.add(shared, scratch), WORD(64))])
        with builder.if_then(builder.icmp_unsigned("==", memory, WORD(0))):
            builder.ret(WORD(-1))
        start = builder.and_(builder.add(memory, WORD(63)), WORD(-64))
        for k, address in enumerate([WORD(0), start, builder.add(start, shared), *addresses]):
            store(builder, builder.add(regions, WORD(8 * k)), address)

        def run_stage(before: ir.Value) -> list[ir.Value]:
            code, length, pages = (load(builder, before, skip=k) for k in range(3, 6))
            call(builder, WORD(runner_address()), code, length, regions, WORD(0), pages)
            return [builder.add(before, WORD(24))]

        repeat(builder, stages, 1, [table], run_stage)
        builder.call(release, [memory])
        return WORD(0)

    return machine_code(write, 1 + arguments)
