"""Split array work into pieces that fit the cache, and spread them over the cores."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from jointrec_bayes.ops import Array

# Each thread holds arrays of its own, and they all share the memory's bandwidth.
_MOST_THREADS = 8
# The numbers in an array that stays in the processor's cache, beside the few that it is made from.
IN_CACHE = 32_768
# With fewer numbers in its largest array, NumPy finishes before a tape has been recorded.
WORTH_A_TAPE = 4_000_000
# Fewer subjects than this take less time than handing them to a thread.
_FEWEST_FOR_A_THREAD = 32


def blocks(count: int, cost_of_each: int, budget: int = 400_000) -> list[slice]:
    """Split `count` items into runs whose arrays stay within the processor's cache."""
    length = max(1, budget // max(1, cost_of_each))
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def over_draws[K](
    work: Callable[..., dict[K, Array]], arrays: list[np.ndarray], cost_of_each: int
) -> dict[K, np.ndarray]:
    """Run `work` on a few draws at a time: in NumPy, or where that pays, on a tape.

    Draws are the first axis of `arrays`, and the last but one of each result. `cost_of_each` is
    the size of the largest array that one draw needs.
    """
    count = len(arrays[0])
    if count * cost_of_each < WORTH_A_TAPE:
        pieces = [work(*(x[some] for x in arrays)) for some in blocks(count, cost_of_each)]
        return {key: np.concatenate([each[key] for each in pieces], axis=-2) for key in pieces[0]}
    # One patient's forecast need not wait for LLVM to load.
    from jointrec_bayes.tape.program import Program
    from jointrec_bayes.tape.recording import Tape, aligned
    from jointrec_bayes.tape.tensor import Tensor

    tape, pages, results = Tape(), len(blocks(count, cost_of_each, IN_CACHE)), {}
    picks = np.minimum(np.arange(pages * -(-count // pages)), count - 1).reshape(pages, -1)
    paged = (np.ascontiguousarray(each[picks], dtype=float) for each in arrays)
    for key, found in work(*(Tensor.page_of(tape, each) for each in paged)).items():
        *leading, _, last = found.shape
        # Without the spare page, rows a power of two apart would all compete for one cache set.
        whole = aligned((*leading, pages + 1, picks.shape[1], last))
        Tensor.page_of(tape, np.moveaxis(whole, -3, 0)).assign(found)
        results[key] = whole.reshape(*leading, -1, last)[..., :count, :]
    tape.end_pages(pages)
    Program(tape)()
    return results


def in_batches[R](
    work: Callable[[int, np.ndarray], R], levels: np.ndarray, most: np.ndarray | int, task: str
) -> Iterator[tuple[np.ndarray, R]]:
    """Give `work(level, subjects)` for batches of one level, of about their `most` subjects."""
    tasks, threads = [], thread_count() if len(levels) > _FEWEST_FOR_A_THREAD else 1
    for level in np.unique(levels).tolist():
        members = np.flatnonzero(levels == level)
        count = -(-len(members) // np.broadcast_to(most, levels.shape)[members].min())
        count = max(
            count, min(-(-count // threads) * threads, len(members) // _FEWEST_FOR_A_THREAD)
        )
        size = -(-len(members) // count)
        size += -size % 8 * (size > 8)  # Whole vector registers.
        tasks += [(level, members[some]) for some in blocks(len(members), 1, size)]
    found = in_threads(lambda each: work(*each), tasks, task)
    return zip((subjects for _, subjects in tasks), found, strict=True)


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T], task: str) -> Iterator[R]:
    """Map in order, with progress once it takes a while. Few results wait to be taken.

    NumPy and the tape release the interpreter's lock, so threads are enough.
    """
    threads, quietly = thread_count(), np.errstate(all="ignore")(work)
    with ThreadPoolExecutor(threads) as pool, _libraries().limit(limits=1):
        running: deque[Future[R]] = deque()
        for item in tqdm(items, task, unit=" batches", delay=3, mininterval=0.5, leave=False):
            running.append(pool.submit(copy_context().run, quietly, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def thread_count() -> int:
    """Count the cores, within any limit on BLAS's threads, such as a pool sets in its workers."""
    return min(cpu_count(), _MOST_THREADS, *(each["num_threads"] for each in _libraries().info()))


_libraries = cache(ThreadpoolController)
