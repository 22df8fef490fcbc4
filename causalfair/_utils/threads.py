"""Sharing work among threads, within the limits that the user has set for NumPy's own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Output = TypeVar("Output")

_lock = threading.Lock()
_limits: list[tuple[Any, int]] = []  # with the threads allowed before; an entry per `one_thread`
_in_worker = ContextVar("in_worker", default=False)
_cores = cache(cpu_count)


@cache
def _pools() -> Any:
    return ThreadpoolController()


def n_threads() -> int:
    """Count the cores to use, following `OMP_NUM_THREADS` and `threadpool_limits`."""
    with _lock:
        return 1 if _in_worker.get() else _limits[0][1] if _limits else _allowed()


def _allowed() -> int:
    return int(min([_cores(), *(pool["num_threads"] for pool in _pools().info())]))


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS to one thread, as NumPy's and SciPy's threads fight over small products."""
    # The limit belongs to the process, so only the last thread to leave may lift it.
    with _lock:
        if _limits:
            _limits.append(_limits[0])
        else:
            allowed = _allowed()
            _limits.append((_pools().limit(limits=1, user_api="blas"), allowed))
    try:
        yield
    finally:
        with _lock:
            limit, _ = _limits.pop()
            if not _limits:
                limit.restore_original_limits()


def in_parallel(
    function: Callable[[Item], Output],
    items: Sequence[Item],
    *,
    most_threads: int | None = None,
    each: int = 4,
) -> Iterator[Output]:
    """Apply a function to items in threads, `each` to a thread at a time, and yield in order.

    No thread works while the caller has control, so the caller's own code, such as a user's
    model, need not be safe to run beside anything.
    """
    threads = min(len(items), most_threads or len(items))
    threads = min(threads, n_threads()) if threads > 1 else 1
    for start in range(0, len(items), 1 if threads == 1 else threads * each):
        with one_thread():
            if threads == 1:
                outputs = [function(items[start])]
            else:
                outputs = _round(function, items[start : start + threads * each], threads)
        yield from outputs


def _round(function: Callable[[Item], Output], items: Sequence[Item], threads: int) -> list[Output]:
    """Apply a function to one round of items in a pool, cancelling the rest after an error."""

    def work(item: Item) -> Output:
        _in_worker.set(True)
        return function(item)

    pool = ThreadPoolExecutor(threads)
    try:
        # The context carries NumPy's error settings.
        futures = [pool.submit(copy_context().run, work, item) for item in items]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
