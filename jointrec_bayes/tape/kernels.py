"""Machine code for one operation in a nest of loops, made by LLVM in a few milliseconds.

A kernel reads its instruction, a run of 64-bit words: the kernel's address, the length of each
loop, and then for the result and for each operand a region, an offset, a step and each loop's
stride. The operand starts at `regions[region] + offset + page * step`. All distances are in bytes.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from itertools import count, islice
from typing import Any, NamedTuple

from llvmlite import binding, ir

from jointrec_bayes.tape.operations import OPERATIONS, Lanes

WORD, DOUBLE, POINTER = ir.IntType(64), ir.DoubleType(), ir.PointerType()
_ENGINES: list[Any] = []  # They own the code.
_MAKING = threading.Lock()


class Kernel(NamedTuple):
    """An operation inside `outer` loops that it keeps, loops that it sums, and the inner loop.

    `spacing` says how the result and each operand move in the inner loop: "0" for not at all, "1"
    to the next number, and "n" by a stride. "gather" reads its first operand, and "scatter" adds
    to the result, as many numbers further on as the last operand says.
    """

    operation: str
    spacing: str
    outer: int
    summed: int
    sums_inner: bool


def machine_code(write: Callable[..., Any], arguments: int) -> int:
    """Give the address of a function of words, whose body `write(builder, *words)` writes."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(WORD, [WORD] * arguments), "function")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(write(builder, *function.args))
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    _ENGINES.append(
        engine := binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    )
    engine.finalize_object()
    return engine.get_function_address("function")


def from_python(address: int, arguments: int) -> Callable[..., int]:
    """Make machine code callable. It runs without the interpreter's lock."""
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (arguments + 1))(address)


def load(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type = WORD, skip: int = 0) -> ir.Value:
    """Read memory, `skip` words after an address."""
    address = builder.add(address, WORD(8 * skip)) if skip else address
    return builder.load(builder.inttoptr(address, POINTER), typ=kind, align=8)


def store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    """Write memory."""
    builder.store(value, builder.inttoptr(address, POINTER), align=8)


def call(builder: ir.IRBuilder, address: ir.Value, *words: ir.Value) -> ir.Value:
    """Call other `machine_code`."""
    kind = ir.FunctionType(WORD, [WORD] * len(words))
    return builder.call(builder.inttoptr(address, kind.as_pointer()), words)


def repeat(
    builder: ir.IRBuilder,
    left: ir.Value,
    width: int,
    state: list[ir.Value],
    body: Callable[..., Any],
) -> tuple[ir.Value, list[ir.Value]]:
    """Write `while left >= width: left, state = left - width, body(*state)`."""
    before = builder.block
    test, inside, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    merged = [builder.phi(each.type) for each in (left, *state)]
    builder.cbranch(builder.icmp_signed(">=", merged[0], WORD(width)), inside, after)
    builder.position_at_end(inside)
    changed = [builder.sub(merged[0], WORD(width)), *body(*merged[1:])]
    for each, first, later in zip(merged, (left, *state), changed, strict=True):
        each.add_incoming(first, before)
        each.add_incoming(later, builder.block)
    builder.branch(test)
    builder.position_at_end(after)
    return merged[0], merged[1:]


def kernel_address(kernel: Kernel) -> int:
    """Give the code (instruction, regions, page) -> the next instruction."""
    with _MAKING:  # Threads that record alike would all make the same kernels.
        return _made(kernel)


@cache
def _made(kernel: Kernel) -> int:
    return machine_code(lambda *arguments: _Nest(kernel, *arguments).end, 3)


@cache
def runner_address() -> int:
    """Give the code (instructions, their number, regions, first page, pages) that runs them."""

    def write(builder: ir.IRBuilder, *arguments: ir.Value) -> ir.Value:
        start, length, regions, first, pages = arguments

        def run_page(page: ir.Value) -> list[ir.Value]:
            def run(instruction: ir.Value) -> list[ir.Value]:
                return [call(builder, load(builder, instruction), instruction, regions, page)]

            repeat(builder, length, 1, [start], run)
            return [builder.add(page, WORD(1))]

        return repeat(builder, pages, 1, [first], run_page)[0]

    return machine_code(write, 5)


class _Nest:
    """Writes a kernel. Its methods pass on the addresses `at` which the result and operands are."""

    def __init__(
        self,
        kernel: Kernel,
        builder: ir.IRBuilder,
        start: ir.Value,
        regions: ir.Value,
        page: ir.Value,
    ) -> None:
        self.kernel, self.builder, self.strides = kernel, builder, []
        loops, at = kernel.outer + kernel.summed + 1, []
        words = (load(builder, start, skip=k) for k in count(1))
        self.lengths = list(islice(words, loops))
        for _ in kernel.spacing:
            region, offset, step = islice(words, 3)
            base = load(builder, builder.add(regions, builder.shl(region, WORD(3))))
            at.append(builder.add(builder.add(base, offset), builder.mul(page, step)))
            self.strides.append(list(islice(words, loops)))
        self.outer(0, at)
        self.end = builder.add(start, WORD(8 * (1 + loops + len(at) * (3 + loops))))

    def outer(self, loop: int, at: list[ir.Value]) -> None:
        kernel, builder = self.kernel, self.builder
        if loop < kernel.outer:
            self.along(
                loop, self.lengths[loop], 1, at, None, lambda at, _: self.outer(loop + 1, at)
            )
        elif kernel.sums_inner:
            store(builder, at[0], self.summed(loop, at, self.zeros(1), self.inner_sum).value)
        else:
            left = self.lengths[-1]
            for width in self.widths():
                left, at, _ = self.along(
                    -1, left, width, at, None, lambda at, _, w=width: self.write(at, w)
                )

    def write(self, at: list[ir.Value], width: int) -> None:
        kernel, builder = self.kernel, self.builder
        if kernel.operation == "scatter":
            at = [self.indexed(at[0], at[-1]), at[1]]
            value = self.read(at[0], 0, width) + self.read(at[1], 1, width)
        elif kernel.summed:
            value = self.summed(
                kernel.outer, at, self.zeros(width), lambda at, total: total + self.value(at, width)
            )
        else:
            value = self.value(at, width)
        store(builder, at[0], value.value)

    def summed(
        self, loop: int, at: list[ir.Value], total: Lanes, add: Callable[..., Lanes]
    ) -> Lanes:
        if loop == len(self.lengths) - 1:
            return add(at, total)
        return self.along(
            loop,
            self.lengths[loop],
            1,
            at,
            total,
            lambda at, total: self.summed(loop + 1, at, total, add),
        )[2]

    def inner_sum(self, at: list[ir.Value], total: Lanes) -> Lanes:
        left, partial = self.lengths[-1], self.zeros(self.widths()[0])
        for width in self.widths():
            while (lanes := partial.value.type.count) > width:
                halves = (
                    self.pick(partial.value, range(k, k + lanes // 2)) for k in (0, lanes // 2)
                )
                partial = next(halves) + next(halves)
            left, at, partial = self.along(
                -1, left, width, at, partial, lambda at, so_far, w=width: so_far + self.value(at, w)
            )
        return total + partial

    def along(
        self,
        loop: int,
        left: ir.Value,
        width: int,
        at: list[ir.Value],
        total: Any,
        body: Callable[..., Any],
    ) -> tuple[ir.Value, list[ir.Value], Any]:
        """Step through a loop `width` numbers at a time, with `total = body(at, total)` if any."""
        builder, fixed = self.builder, {"0": WORD(0), "1": WORD(8 * width)} if loop < 0 else {}
        steps = [
            fixed.get(k, each[loop])
            for k, each in zip(self.kernel.spacing, self.strides, strict=True)
        ]

        def advance(*state: ir.Value) -> list[ir.Value]:
            found = body(list(state[: len(at)]), total and Lanes(builder, state[-1]))
            return [*map(builder.add, state, steps), *([found.value] if total else [])]

        left, state = repeat(
            builder, left, width, [*at, *([total.value] if total else [])], advance
        )
        return left, state[: len(at)], total and Lanes(builder, state[-1])

    def widths(self) -> list[int]:
        """A sum needs several registers, so that each addition does not wait for the one before."""
        operation, spacing, _, summed, sums_inner = self.kernel
        if "n" in spacing or (operation in ("gather", "scatter") and spacing[-1] != "0"):
            return [1]
        return [32, 8, 1] if summed or sums_inner else [8, 1]

    def value(self, at: list[ir.Value], width: int) -> Lanes:
        if self.kernel.operation == "gather":
            return self.read(self.indexed(at[1], at[2]), 1, width)
        operands = (self.read(at[k], k, width) for k in range(1, len(at)))
        return OPERATIONS[self.kernel.operation](*operands)

    def read(self, address: ir.Value, operand: int, width: int) -> Lanes:
        if self.kernel.spacing[operand] == "0":
            return self.pick(load(self.builder, address, ir.VectorType(DOUBLE, 1)), [0] * width)
        return Lanes(self.builder, load(self.builder, address, ir.VectorType(DOUBLE, width)))

    def indexed(self, address: ir.Value, index: ir.Value) -> ir.Value:
        numbers = self.builder.fptosi(load(self.builder, index, DOUBLE), WORD)
        return self.builder.add(address, self.builder.shl(numbers, WORD(3)))

    def pick(self, vector: ir.Value, lanes: Any) -> Lanes:
        mask = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return Lanes(self.builder, self.builder.shuffle_vector(vector, vector, mask))

    def zeros(self, width: int) -> Lanes:
        return Lanes(self.builder, ir.VectorType(DOUBLE, width)(None))
