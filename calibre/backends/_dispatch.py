"""Choose the backend that an array calls for, and view the array as one of its own."""

import contextvars
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._messages import once_each, warn
from ._adapters import adapter_for
from ._cpu import Cpu
from ._portable import Backend
from ._types import Array

_untuned = contextvars.ContextVar("untuned", default=False)


@contextmanager
def untuned() -> Iterator[None]:
    """Send NumPy arrays down the portable path, for tests and benchmarks."""
    token = _untuned.set(True)
    try:
        yield
    finally:
        _untuned.reset(token)


class NotDistributedError(NotImplementedError, ValueError):
    """Raised in place of gathering the rows of a Dask array. Its argument names the work."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has no distributed form, and will not gather a Dask array's rows. "
            "If they fit in memory, call .compute() on them first."
        )


def is_dask(value: Any) -> bool:
    return "dask" in sys.modules and hasattr(value, "__dask_graph__") and hasattr(value, "ndim")


def is_device_array(value: Any) -> bool:
    """Say whether this is an array of some library other than NumPy."""
    return is_dask(value) or adapter_for(value) is not None


def backend_for(value: Any) -> Backend:
    """Return the backend for an array, or the CPU's for a list, a column or a scalar."""
    if is_dask(value):
        raise NotDistributedError("This function, or this mix of Dask and in-memory arguments,")
    if (adapter := adapter_for(value)) is not None:
        return adapter.backend(value)
    return Backend(np, "cpu") if _untuned.get() else Cpu()


def unwrap(value: Any) -> tuple[Backend, Array]:
    """Return a device array's backend, and the array in that backend's library."""
    backend, adapter = backend_for(value), adapter_for(value)
    assert adapter is not None
    return backend, adapter.unwrap(value, backend)


@contextmanager
def entered(value: Any, *, distributed: bool = False) -> Iterator[Backend]:
    """Run a public call on the backend and device of its scores, which may be Dask's if allowed."""
    if distributed and is_dask(value):
        from ._dask import Distributed

        backend: Backend = Distributed()
    else:
        backend = backend_for(value)
    with backend.scope(), once_each():
        if backend.caveat:
            warn(backend.caveat)
        yield backend


def lazily(function: Callable[[Any], Any], scores: Any, matrix: bool = False) -> Any:
    """Apply a public function of scores to each chunk of a Dask array, computing nothing now."""
    from ._graphs import map_scores

    return map_scores(function, scores, matrix)
