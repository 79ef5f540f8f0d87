"""The CPU's fused pass for the sums behind corrections by segment."""

import numpy as np

from .._types import Array
from .jit import compiled
from .sums import _exp_tile

_TILE = 512


@compiled
def correction_sums(
    table: Array, z: Array, rest: Array, y: Array, w: Array, codes: Array, sums: Array
) -> None:
    """Add flat rows to ``sums[segment]``. Without ``codes``, each row has every segment."""
    segment, eta = np.empty(_TILE, np.uint64), np.empty(_TILE)
    weight, falling, odds = np.ones(_TILE), np.empty(_TILE), np.empty(_TILE)
    width, row, column = 1 if codes.size else table.shape[0], 0, 0
    for start in range(0, z.size, _TILE):
        size = min(_TILE, z.size - start)
        for i in range(size):
            at = np.uint64(start + i)
            segment[i] = codes[at] if codes.size else column
            if w.size:
                weight[i] = w[row]
            column += 1
            if column == width:
                row, column = row + 1, 0
            value = z[at] + table[segment[i], 0] + table[segment[i], 1] * z[at]
            eta[i] = value + rest[at] if rest.size else value
            falling[i] = -abs(eta[i])
        _exp_tile(falling[:size], odds)
        for i in range(size):
            odds[i] /= 1.0 + odds[i]
        for i in range(size):
            at, tail, own = np.uint64(start + i), odds[i], segment[i]
            side = 1.0 if eta[i] > 0 else 0.0
            slope = weight[i] * (side - y[at] + (1 - 2 * side) * tail)
            curve, value = weight[i] * (tail - tail * tail), np.float64(z[at])
            sums[own, 0] += slope
            sums[own, 1] += slope * value
            sums[own, 2] += curve
            sums[own, 3] += curve * value
            sums[own, 4] += curve * value * value
