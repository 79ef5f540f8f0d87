"""The pass that fills a summary, in the array API standard: the definition.

A row goes to the cell between two rising ``edges``, closed on the left, and there to its stratum
and its label. Rows without weight go nowhere.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._types import Array, Floats
from .pooling import segment_ends


class CellSums(NamedTuple):
    """On the host."""

    sums: Floats
    """(cells, strata, label, sums): weight and weighted score; with weights, also the number of
    rows and the squared weight."""
    ends: Floats
    """(cells, 2): the least score, and the greatest negated. Both are infinite in an empty cell."""

    @classmethod
    def empty(cls, n_cells: int, n_strata: int, is_weighted: bool) -> "CellSums":
        sums = np.zeros((n_cells, n_strata, 2, 4 if is_weighted else 2))
        return cls(sums, np.full((n_cells, 2), math.inf))

    def add(self, other: "CellSums") -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            np.add(self.sums, other.sums, out=self.sums)
        np.minimum(self.ends, other.ends, out=self.ends)


def add_rows(
    be: Any,
    found: CellSums,
    edges: Floats,
    x: Array,
    y: Array,
    w: Array | None,
    stratum: Array | None,
) -> None:
    """Add float64 scores with uint8 labels."""
    xp = be.xp
    order = be.order(x)
    if w is not None:
        order = be.take(order, xp.nonzero(be.take(w, order) > 0)[0])
    if not order.shape[0]:
        return
    x, y, w, stratum = (be.take(column, order) for column in (x, y, w, stratum))
    cell = xp.astype(xp.searchsorted(be.from_host(edges), x, side="right"), xp.int64)

    first = be.run_starts(cell)
    last = segment_ends(xp, first, x.shape[0]) - 1
    occupied = be.to_host(be.take(cell, first))
    ends = be.to_host(xp.stack([be.take(x, first), -be.take(x, last)], axis=1))
    found.ends[occupied] = np.minimum(found.ends[occupied], ends)

    entry = cell if stratum is None else cell * found.sums.shape[1] + xp.astype(stratum, xp.int64)
    entries, index = xp.unique_inverse(2 * entry + xp.astype(y, xp.int64))
    ones = xp.ones_like(x)
    with np.errstate(all="ignore"):
        terms = [ones, x] if w is None else [w, w * x, ones, w * w]
        sums = be.to_host(be.bin_sum(index, xp.stack(terms), entries.shape[0]))
        found.sums.reshape(-1, len(terms))[be.to_host(entries)] += sums.T
