"""Choose between NumPy and a Numba kernel, which first has to be imported and perhaps compiled.

A primitive runs in NumPy until the time spent there would have paid for the next step. So a short
script never waits for the compiler, and a long one loses at most what the step costs. The first
step imports Numba, after which any kernel in its disk cache is used. The second compiles.
"""

import functools
import importlib
import math
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

from .. import _tuning
from .._row_view import RowView

F = TypeVar("F", bound=Callable[..., Any])

may_compile = ContextVar("may_compile", default=True)
_numpy_seconds: defaultdict[Hashable, float] = defaultdict(float)
"""By group of kernels and precision. A large job counts as infinitely long."""
_uncompiled: set[Hashable] = set()
"""The primitives, each with its dtypes, that the disk cache was found to lack."""

_importing = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a half-imported Numba
    os.register_at_fork(
        before=_importing.acquire,
        after_in_parent=_importing.release,
        after_in_child=_importing.release,
    )


class NotCompiledError(Exception):
    """A kernel would have to be compiled, and ``may_compile`` forbids it."""


@functools.cache
def _load(module: str) -> Any:
    """Import a module of Numba kernels, or return ``None`` if Numba is missing or broken."""
    # An import that Ctrl-C interrupts stays broken, and Ctrl-C reaches only the main thread.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_import, module).result()


def _import(module: str) -> Any:
    try:
        with _importing:
            return importlib.import_module(f".{module}", __package__)
    except (ImportError, OSError):
        return None


def has_kernels() -> bool:
    return f"{__package__}.jit" in sys.modules


def _is_import_paid() -> bool:
    if has_kernels():
        return True
    cost = _tuning.IMPORT_SECONDS / (3 if "numba" in sys.modules else 1)
    return sum(_numpy_seconds.copy().values()) >= cost


def _largest_array(*arguments: Any, **_: Any) -> int:
    return max(value.size for value in arguments if isinstance(value, np.ndarray | RowView))


def with_kernel(
    module: str, fallback: F, group: str = "", size: Callable[..., int] = _largest_array
) -> F:
    """Return a primitive that calls ``fallback``, or its namesake in ``module`` once that pays.

    The kernels of a ``group`` work together, and so are paid for together. ``size`` takes the
    primitive's arguments and counts the elements that the kernel would speed up.
    """
    name = fallback.__name__
    group = group or name

    @functools.wraps(fallback)
    def primitive(*arguments: Any, **options: Any) -> Any:
        n_elements = size(*arguments, **options)
        if n_elements < _tuning.KERNEL_SIZE:
            return fallback(*arguments, **options)
        arrays = [value for value in arguments if isinstance(value, np.ndarray | RowView)]
        dtypes = [np.dtype(array.dtype).char for array in arrays]
        account, signature = (group, "f" in dtypes), (name, *dtypes)
        has_matrix = any(array.ndim > 1 for array in arrays)
        if n_elements >= _tuning.LARGE_JOB * (_tuning.LARGE_MATRIX_FACTOR if has_matrix else 1):
            _numpy_seconds[account] = math.inf
        is_paid = _numpy_seconds[account] >= _tuning.COMPILE_SECONDS[group]
        is_worth_trying = is_paid or (signature not in _uncompiled and _is_import_paid())
        if is_worth_trying and (kernels := _load(module)):
            token = may_compile.set(is_paid)
            try:
                return getattr(kernels, name)(*arguments, **options)
            except NotCompiledError:
                _uncompiled.add(signature)
            finally:
                may_compile.reset(token)
        start, n_modules = time.thread_time(), len(sys.modules)
        result = fallback(*arguments, **options)
        if len(sys.modules) == n_modules:  # the time to import SciPy is not spent again
            _numpy_seconds[account] += time.thread_time() - start
        return result

    return cast(F, primitive)
