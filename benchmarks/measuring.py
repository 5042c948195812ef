"""Run a measurement in a fresh process, so that its memory and its imports are its own."""

import resource
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import jointrec_bayes as jr


def isolated[R](measure: Callable[..., R], *arguments: Any) -> R:
    """Call a function in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn"), _quiet) as pool:
        return pool.submit(measure, *arguments).result()


def seconds_of(call: Callable[[], Any]) -> float:
    """Time a call by the clock."""
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def peak_gigabytes() -> float:
    """Give this process's peak memory, as Linux reports it."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _quiet() -> None:
    warnings.simplefilter("ignore", jr.DataWarning)
