"""Share the fused passes of ``scaling`` among threads. This module does not import Numba."""

from typing import Any

import numpy as np

from .._reference.scaling import Scaling
from .._threads import run_all
from .._types import Array, Floats, add_all

_PIECE_VALUES = 1 << 17
"""A thread's share: measured at about 1 ms, far above the cost of the call."""
_MOST_PIECES = 64
"""Each piece has sums of its own, which for a matrix are k**2 values."""
_COPY_VALUES = 1 << 20
"""The most that is copied at once, where rows are not contiguous."""


def _frozen(array: Array, dtype: Any = None) -> Array:
    """Return a contiguous read-only view, so that Numba compiles one variant for all inputs."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _arguments(scaling: Scaling) -> tuple[Any, ...]:
    settings = (bool(scaling.logits), *map(float, scaling[1:5]))
    cross = np.empty((0, 0)) if scaling.cross is None else scaling.cross
    return settings, _frozen(np.stack([scaling.slopes, scaling.intercepts])), _frozen(cross)


def _pieces(x: Array) -> list[list[slice]]:
    """Cut the rows by their shape alone, so that no thread count sets the rounding."""
    n_rows, width = x.shape
    size = max(1, _PIECE_VALUES // width, -(-n_rows // _MOST_PIECES))
    step = max(1, _COPY_VALUES // width)
    return [
        [slice(at, min(at + step, start + size)) for at in range(start, start + size, step)]
        for start in range(0, n_rows, size)
    ]


def scaled(kernels: Any, scaling: Scaling, x: Array) -> Array:
    arguments, out = _arguments(scaling), np.empty(x.shape)

    def fill(piece: list[slice]) -> None:
        for rows in piece:
            kernels.scaled(*arguments, _frozen(x[rows]), out[rows])

    run_all(fill, _pieces(x))
    return out


def scaling_sums(kernels: Any, scaling: Scaling, x: Array, y: Array, w: Array | None) -> Floats:
    arguments = _arguments(scaling)
    hard, soft = (y, np.empty((0, 0))) if y.ndim == 1 else (np.empty(0, np.int64), y)
    weights = np.empty(0) if w is None else w

    def total(piece: list[slice]) -> Floats:
        sums = np.zeros(3 + 5 * x.shape[1] + arguments[2].size)
        for rows in piece:
            labels = _frozen(hard[rows]), _frozen(soft[rows], np.float64)
            kernels.scaling_sums(
                *arguments, _frozen(x[rows]), *labels, _frozen(weights[rows]), sums
            )
        return sums

    return add_all(run_all(total, _pieces(x)))
