"""Plain threads for work that releases the GIL.

Threads are started for each call, so nothing is shared between callers or survives a fork.
Numba's own pool is not used, since it is not safe both after a fork and from several threads.
"""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_inside_worker = contextvars.ContextVar("inside_worker", default=False)


@functools.cache
def _machine() -> tuple[int, list[Any]]:
    import joblib
    import threadpoolctl

    runtimes = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
    return joblib.cpu_count(), runtimes


def thread_count() -> int:
    """Return the cores that affinity, quotas, the usual variables and threadpoolctl allow."""
    if _inside_worker.get():
        return 1
    cores, runtimes = _machine()
    limits = [cores, *(runtime.num_threads for runtime in runtimes)]
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(name, "").split(",")[0].strip()
        if value.isdecimal():
            limits.append(int(value))
    return max(1, min(limits))


@contextmanager
def single_threaded() -> Iterator[None]:
    """Use one core inside this context, as in a task of a scheduler that fills the others."""
    token = _inside_worker.set(True)
    try:
        yield
    finally:
        _inside_worker.reset(token)


@functools.cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401 - it has a BLAS of its own, which is found only once loaded
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def small_algebra() -> Iterator[None]:
    """Limit BLAS to one thread: on small matrices more gain little, and compete for busy cores.

    The limit may be the whole process's, so hold it briefly, and never around a caller's code.
    Unlike ``threadpool_limits``, each thread restores only the limits that it lowered. Otherwise a
    thread that entered second could restore the first one's limit of 1 for good.
    """
    counts = [(library, library.get_num_threads() or 1) for library in _blas_libraries()]
    lowered = [(library, count) for library, count in counts if count > 1]
    try:
        for library, _ in lowered:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in lowered:
            library.set_num_threads(count)


def run_all(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Return ``[function(item) for item in items]``, computed on all allowed cores."""
    n_threads = min(len(items), thread_count()) if len(items) > 1 else 1
    if n_threads == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    waiting = iter(range(len(items)))
    lock = threading.Lock()

    def work() -> None:
        _inside_worker.set(True)
        try:
            while not errors:
                with lock:
                    at = next(waiting, None)
                if at is None:
                    return
                results[at] = function(items[at])
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            errors.append(error)

    helpers = [
        threading.Thread(target=contextvars.copy_context().run, args=(work,))
        for _ in range(n_threads - 1)
    ]
    for helper in helpers:
        helper.start()
    contextvars.copy_context().run(work)
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return results


def split(size: int, smallest: int = 1 << 16, table_size: int = 0) -> list[slice]:
    """Cut a range into a slice for each thread, of at least ``smallest`` items if there are enough.

    If each thread fills a table of its own, a slice also has at least ``table_size`` items.
    """
    most_parts = size // max(smallest, table_size)
    n_parts = min(thread_count(), most_parts) if most_parts > 1 else 1
    return [slice(size * i // n_parts, size * (i + 1) // n_parts) for i in range(n_parts)]
