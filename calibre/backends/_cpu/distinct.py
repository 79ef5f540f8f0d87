"""Count distinct floats by hashing, in a fraction of the time and memory of a sort."""

from typing import Any

import numpy as np

from .._random import MIX_1
from .._types import Array
from .jit import compiled

_TILE = 1024
_PILE_SHIFT = 54


@compiled
def _hashed(value: float) -> Any:
    """Mix a float's bits, one to one. Both zeros give 0."""
    bits: Any = np.float64(value + 0.0).view(np.uint64)
    return (bits ^ (bits >> np.uint64(29))) * np.uint64(MIX_1)


@compiled
def _count_keys(keys: Array, table: Array) -> int:
    """Count different keys, none of them 0, in an empty table whose size is a power of two."""
    last, count = np.uint64(table.size - 1), 0
    for key in keys:
        slot = (key >> np.uint64(24)) & last
        while table[slot] != 0 and table[slot] != key:
            slot = (slot + np.uint64(1)) & last
        count += table[slot] == 0
        table[slot] = key
    return count


@compiled
def pile_sizes(values: Array) -> Array:
    """Count the values by the first ten bits of their hashes."""
    sizes = np.zeros(1024, np.int64)
    for value in values:
        sizes[_hashed(np.float64(value)) >> np.uint64(_PILE_SHIFT)] += 1
    return sizes


@compiled
def count_distinct(values: Array, sizes: Array, quarter: int) -> int:
    """Count the different values in a quarter of the piles.

    Their hashes are first dealt into those, each of which has a table that fits the cache.
    """
    sizes = sizes[256 * quarter : 256 * (quarter + 1)]
    ends = np.cumsum(sizes)
    places = ends - sizes
    keys, tile = np.empty(ends[-1], np.uint64), np.empty(_TILE, np.uint64)
    for start in range(0, values.size, _TILE):
        found = np.uint64(0)
        for value in values[start : start + _TILE]:
            tile[found] = key = _hashed(np.float64(value))
            found += np.uint64(key >> np.uint64(62) == np.uint64(quarter))
        for key in tile[:found]:
            pile = (key >> np.uint64(_PILE_SHIFT)) & np.uint64(255)
            keys[places[pile]] = key | np.uint64(1 << 63)  # a bit that the quarter already gives
            places[pile] += 1
    count = 0
    for pile in range(256):
        table = np.zeros(4 << int(np.log2(sizes[pile] + 1)), np.uint64)
        count += _count_keys(keys[ends[pile] - sizes[pile] : ends[pile]], table)
    return count
