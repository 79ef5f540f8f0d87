"""Pass over rows in pieces, so that the temporaries of array operations stay small."""

import math
from collections.abc import Callable
from typing import TypeVar

from ._device import Device
from ._types import Array

T = TypeVar("T")
D = TypeVar("D", bound=Device)


def each_piece(backend: D, function: Callable[..., T], *arrays: Array | None) -> list[T]:
    """Collect ``function(backend, *pieces)``. Any array but the first may be absent."""
    first: Array = arrays[0]
    n_rows, step = first.shape[0], max(1, backend.tuning.piece_size // math.prod(first.shape[1:]))

    def visit(start: int) -> T:
        rows = slice(start, min(start + step, n_rows))
        return function(backend, *(None if a is None else a[rows, ...] for a in arrays))

    return backend.each(visit, list(range(0, max(n_rows, 1), step)))


def map_pieces(backend: D, function: Callable[..., Array], *arrays: Array | None) -> Array:
    """Join ``function(backend, *pieces)``: float64 values shaped like the first array."""
    if not backend.writable:
        pieces = each_piece(backend, function, *arrays)
        return pieces[0] if len(pieces) == 1 else backend.xp.concat(pieces)
    first: Array = arrays[0]
    out = backend.xp.empty(first.shape, dtype=backend.xp.float64)

    def fill(be: D, target: Array, *pieces: Array | None) -> None:
        target[...] = function(be, *pieces)

    each_piece(backend, fill, out, *arrays)
    return out
