"""Split array work into pieces that fit the cache, and spread them over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_info, threadpool_limits
from tqdm import tqdm

# Each thread holds arrays of its own, and they all share the memory's bandwidth.
_MOST_THREADS = 8


def blocks(count: int, cost_of_each: int, budget: int = 400_000) -> list[slice]:
    """Split `count` items into runs whose arrays stay within the processor's cache."""
    length = max(1, budget // max(1, cost_of_each))
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def batches(levels: np.ndarray, size: int, task: str) -> Iterator[tuple[int, np.ndarray]]:
    """Group subjects by level, a few at a time, and show progress once the work takes a while."""
    with tqdm(
        total=len(levels), desc=task, unit=" subjects", delay=3, mininterval=0.5, leave=False
    ) as progress:
        for level in np.unique(levels).tolist():
            members = np.flatnonzero(levels == level)
            for some in blocks(len(members), 1, size):
                yield level, members[some]
                progress.update(len(members[some]))


def in_threads[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in order. Items are taken only as threads fall free, so their progress bar is true.

    NumPy releases the interpreter's lock, so threads are enough.
    """
    # A limit on BLAS's threads, such as a pool sets in its workers, is meant for these too.
    limits = [library["num_threads"] for library in threadpool_info()]
    threads, quietly = min(cpu_count(), _MOST_THREADS, *limits), np.errstate(all="ignore")(work)
    with ThreadPoolExecutor(threads) as pool, threadpool_limits(1):
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(quietly, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
