"""Running long work: reporting progress, and using the cores."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")

Progress = Callable[[float, str], None]
"""Told the share done, from 0 to 1, and what is happening. It may raise `Cancelled`, and be called from any thread."""

MAX_THREADS = 4  # each may hold a scan in memory


def quiet(done: float, message: str) -> None:
    """The progress callback that shows nothing."""


def part(progress: Progress, start: float, end: float) -> Progress:
    """Progress for a step that takes the whole job from `start` to `end`."""
    return lambda done, message: progress(start + (end - start) * done, message)


class _OneBlasThread:
    """The limit belongs to the whole process, so it holds from the first job that enters until the last has left."""

    def __init__(self) -> None:
        self._lock, self._jobs, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        import scipy.linalg  # noqa: F401  (compiled loops use SciPy's BLAS, which must be loaded to be limited)

        with self._lock:
            if not self._jobs:
                self._limit.enter_context(threadpool_limits(1, "blas"))
            self._jobs += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._jobs -= 1
            if not self._jobs:
                self._limit.close()


_one_blas_thread = _OneBlasThread()


def in_parallel(job: Callable[[T], R], items: Iterable[T], progress: Progress = quiet, message: str = "") -> list[R]:
    """Run `job` on each item in threads with the caller's context variables, and return the results in order.

    BLAS keeps to one thread meanwhile, which is faster here and makes the sums the same on any number of cores.
    """
    todo, context = list(items), copy_context()
    results: list[R] = []
    progress(0, message)
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS))
    with _one_blas_thread:
        try:
            for result in pool.map(lambda item: context.copy().run(job, item), todo):
                results.append(result)
                progress(len(results) / len(todo), message)
        finally:
            pool.shutdown(cancel_futures=True)
    return results
