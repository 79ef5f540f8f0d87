"""Launch the kernels of ``scaling.cu``. Matrix products are among them, as cuBLAS may be absent."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

from .._reference.scaling import Scaling
from .._types import Array, Floats, add_all
from .launcher import block_count, launch

_COLUMN_THREADS = 1 << 17
"""Estimate: enough to fill a card. Each keeps sums of its own."""
_LEAST_ROWS_A_THREAD = 16
_NORMS_A_ROW = 5

Layout = Callable[[Array], tuple[int, tuple[Any, ...]]]
"""Gives the threads that a matrix takes, and the arguments by which kernels read it."""


class _Piece(NamedTuple):
    rows: slice
    n_threads: int
    matrix: tuple[Any, ...]
    state: tuple[Any, ...]
    """Whether the scores are logits, the map, the rows' norms and any cross terms."""
    features: Array | None


def _prepared(be: Any, layout: Layout, scaling: Scaling, x: Array) -> Iterator[_Piece]:
    """Yield the rows with their norms and cross terms, in pieces that bound those temporaries."""
    n_rows, width = x.shape
    packed = be.from_host(np.concatenate([scaling[1:5], scaling.slopes, scaling.intercepts]))
    weights = None if scaling.cross is None else be.from_host(scaling.cross.T.copy())
    step = max(1, be.tuning.piece_size // (1 if weights is None else width))
    for start in range(0, n_rows, step):
        rows = slice(start, min(start + step, n_rows))
        size, (n_threads, matrix) = rows.stop - start, layout(x[rows])
        state = scaling.logits, packed, be.empty((size, _NORMS_A_ROW))
        features = cross = None
        if weights is not None:
            features, cross = be.empty((size, width)), be.empty((size, width))
        launch("scaling_norms", n_threads, *matrix, *state, features)
        if weights is not None:
            launch("scaling_product", size * width, features, weights, size, width, cross)
        yield _Piece(rows, n_threads, matrix, (*state, cross), features)


def scaled(be: Any, layout: Layout, scaling: Scaling, x: Array) -> Array:
    out = be.empty(x.shape)
    for rows, n_threads, matrix, state, _ in _prepared(be, layout, scaling, x):
        launch("scaling_rows", n_threads, *matrix, *state, None, None, None, out[rows], None)
    return out


def _shares(n_rows: int, n_sums: int) -> int:
    return max(1, min(_COLUMN_THREADS // n_sums, n_rows // _LEAST_ROWS_A_THREAD))


def scaling_sums(
    be: Any, layout: Layout, scaling: Scaling, x: Array, y: Array, w: Array | None
) -> Floats:
    width = x.shape[1]
    totals = [np.zeros(3 + 5 * width + (0 if scaling.cross is None else width**2))]
    for rows, n_threads, matrix, state, features in _prepared(be, layout, scaling, x):
        size, labels = rows.stop - rows.start, cupy.ascontiguousarray(y[rows])
        weights = None if w is None else cupy.ascontiguousarray(w[rows])
        targets = (labels, None, weights) if y.ndim == 1 else (None, labels, weights)
        by_block = be.empty((block_count(n_threads), 3))
        launch("scaling_rows", n_threads, *matrix, *state, *targets, None, by_block)
        shares = _shares(size, width)
        by_class = be.empty((shares, 5 * width))
        launch("scaling_columns", shares * width, *matrix[:-1], *state, *targets, shares, by_class)
        sums = [by_class.sum(axis=0)]
        if features is not None:
            shares = _shares(size, width**2)
            outer = be.empty((shares, width**2))
            launch("scaling_outer", outer.size, state[-1], features, size, width, shares, outer)
            sums.append(outer.sum(axis=0))
        totals.append(np.concatenate([by_block.get().sum(axis=0), *(s.get() for s in sums)]))
    return add_all(totals)
