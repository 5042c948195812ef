"""Spread array work over the cores. NumPy releases the interpreter's lock, so threads do."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

# Each thread holds arrays of its own, and they all share the memory's bandwidth.
_MOST_THREADS = 8


def in_threads[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in order, never far ahead of the reader, so that unread results do not pile up."""
    threads, quietly = min(cpu_count(), _MOST_THREADS), np.errstate(all="ignore")(work)
    with ThreadPoolExecutor(threads) as pool, threadpool_limits(1):
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(quietly, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
