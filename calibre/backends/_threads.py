"""Plain threads for work that releases the GIL.

Threads are started for each call, so nothing is shared between callers or survives a fork.
"""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
    """Use one core, because something else is keeping the others busy."""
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
    """Keep BLAS to one thread: on small matrices its others gain little, and fight for busy cores.

    The limit may be the whole process's, so hold it briefly, and never around a caller's code.
    Each holder puts back only what it lowered, so in whatever order threads leave, none restores
    another's 1. The last to leave may run unlimited, which costs only time.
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


def uninterrupted(work: Callable[[], T]) -> T:
    """Run work that Ctrl-C would leave broken, such as an import, in a thread that it cannot reach.

    An interrupt takes effect once the work is done.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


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


def split(size: int, smallest: int = 1 << 16) -> list[slice]:
    """Cut a range into one part a thread; each is small enough to be counted in 32 bits."""
    n_parts = max(min(thread_count(), size // smallest), 1 + (size >> 31))
    return [slice(size * i // n_parts, size * (i + 1) // n_parts) for i in range(n_parts)]
