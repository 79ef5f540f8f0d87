"""Scores that stay as the caller holds them: in half precision, or with extra axes."""

import math
from typing import Any

from ._types import Array


class Stored:
    """Reads as rows of float32 or float64, which are made a piece at a time, by slicing.

    ``values`` is shaped (outer, classes, inner), and is what ``Device.half_from_bits`` returns if
    the scores are of half precision. The CUDA kernels read ``values`` in place.

    It is no array, so array functions refuse it. Only calls that reach the scores through the
    backend's passes, ``take``, ``widen`` and ``to_host`` may ask for one.
    """

    def __init__(self, backend: Any, values: Array, is_matrix: bool) -> None:
        self._backend = backend
        self.values = values
        outer, width, inner = values.shape
        self.shape = (outer * inner, width) if is_matrix else (outer * inner,)
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        xp = backend.xp
        self.dtype = xp.float64 if values.dtype == xp.float64 else xp.float32

    def __len__(self) -> int:
        return int(self.shape[0])

    def _as_rows(self, values: Array) -> Array:
        xp = self._backend.xp
        rows = xp.reshape(xp.permute_dims(values, (0, 2, 1)), (-1, *self.shape[1:]))
        return self._backend.decoded(rows)

    def __getitem__(self, key: slice | tuple[slice, Any]) -> Array:
        """Return a range of rows, as ``x[start:stop]`` or ``x[start:stop, ...]``."""
        rows, columns = key if isinstance(key, tuple) else (key, ...)
        start, stop, step = rows.indices(len(self))
        assert (step, columns) == (1, ...)
        inner = self.values.shape[2]
        first = start // inner
        block = self._as_rows(self.values[first : -(-stop // inner), ...])
        return block[start - first * inner : stop - first * inner, ...]

    def take(self, index: Array) -> Array:
        """Return the rows at some positions, of scores that have no inner axis."""
        assert self.values.shape[2] == 1
        return self._as_rows(self._backend.xp.take(self.values, index, axis=0))


def with_three_axes(xp: Any, x: Array) -> Array:
    """Return a column or a matrix as (outer, classes, inner), with no copy."""
    if isinstance(x, Stored):
        return x.values
    return xp.reshape(x, (x.shape[0], math.prod(x.shape[1:]), 1))


def as_array(x: Array) -> Array:
    """Return all the rows of stored scores, and any array as it is."""
    return x[:] if isinstance(x, Stored) else x
