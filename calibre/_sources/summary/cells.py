"""A summary's cells: ranges of scores with their totals, and how they are cut, filled and merged.

The bits of the scores form a binary tree, and a cell is one of its nodes. Two nodes are disjoint
or nested, so summaries can be added any number of times without more loss. The nodes with the most
weight are split, as in the q-digest (Shrivastava, Buragohain, Agrawal and Suri 2004).

A fixed grid is cut as well. It is about even in log-odds, so that a cell with little weight is
still narrow, and it gives 0 and 1 cells of their own. The cuts depend on the scores and weights,
and never on the labels, so tests on the cells keep their size.

Rows are totalled into cells in one pass, and in another for any cell that came out too coarse.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._inputs.rows import Rows
from ..._types import Array
from ..._utils.cached import cached_property
from ...backends._api import Backend, Floats, Integers, each_piece, floats_of, ranks_of

_FINE_GRID_BUDGET = 1024


@functools.cache
def _grid(steps: int) -> Floats:
    """Return ``steps`` edges per factor of two from 2**-53 to 2**10, and one per 2**8 beyond."""
    fine = np.ldexp(1 + np.arange(steps) / steps, np.arange(-53, 10)[:, None]).ravel()
    sizes = np.concatenate([fine, np.ldexp(1.0, np.arange(-1015, 1024, 8))])
    around_the_ends = [0.0, np.nextafter(0, 1), np.nextafter(1, 2)]
    return np.unique(np.concatenate([-sizes, sizes, 1 - fine[fine < 0.5], around_the_ends]))


def _fill_low_bits(bits: Integers) -> Integers:
    """Set every bit below the highest one."""
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return bits


def _keys(scores: Floats) -> Integers:
    """Return unsigned integers in the order of the scores."""
    return ranks_of(scores).view(np.uint64) ^ np.uint64(1 << 63)


def _node_of(low: Floats, high: Floats) -> Floats:
    """Return the midpoint of the smallest node that holds two scores, which identifies it."""
    upper = _keys(high)
    middle = upper & ~(_fill_low_bits(_keys(low) ^ upper) >> 1)
    return floats_of((middle ^ np.uint64(1 << 63)).view(np.int64))


def _heaviest_nodes(scores: Floats, weight: Floats, budget: int) -> Floats:
    """Return where to split the ``budget`` heaviest nodes over distinct, rising scores.

    Weight is measured on the arcsine scale, as in the t-digest (Dunning and Ertl 2019), so that
    cells are lighter towards both ends.
    """
    keys = _keys(scores)
    below = _fill_low_bits(keys[:-1] ^ keys[1:])  # the bits that vary in two neighbours' node
    first = np.searchsorted(keys, keys[1:] & ~below)
    stop = np.searchsorted(keys, keys[1:] | below, side="right")
    before = np.append(0.0, np.cumsum(weight))
    scale = np.arcsin(np.sqrt(before / before[-1]))
    mass = scale[stop] - scale[first]
    lightest = np.partition(mass, -budget)[-budget] if mass.size > budget else -1.0
    split = np.flatnonzero(mass > lightest)
    return _node_of(scores[split], scores[split + 1])


def _edges_for(
    scores: Floats, weight: Floats, extent: tuple[float, float], budget: int, keep_all: bool = False
) -> Floats:
    """Return where cells begin, for distinct, rising scores with these weights.

    A score that is heavy, or at either end of the ``extent``, gets a cell of its own. With
    ``keep_all``, every one does.
    """
    grid = _grid(8 if budget >= _FINE_GRID_BUDGET else 2)
    edges = [grid[(grid > extent[0]) & (grid <= extent[1])]]
    if not keep_all:
        edges.append(_heaviest_nodes(scores, weight, budget))
        scores = scores[weight * budget > weight.sum()]
    isolated = np.append(scores, extent)
    with np.errstate(over="ignore"):
        merged = np.unique(np.concatenate([*edges, isolated, np.nextafter(isolated, np.inf)]))
    return merged[np.isfinite(merged)]


_MOST_CELLS = 1 << 12
_FEWEST_CELLS = 1 << 8
_MOST_PAIRS = 1 << 17
"""The limit on cells times strata, unless that would leave under ``_FEWEST_CELLS``."""
EXACT_FACTOR = 4
"""Each distinct score keeps its own cell while they number at most this times the cell budget."""
_HEAVY_FACTOR = 12
"""A cell with this many times its share of the weight was not split as it should have been."""

LOWEST = -float(np.finfo(np.float64).max)
"""Stands for a score of minus infinity, the logarithm of a probability of 0."""


def budget_for(n_strata: int) -> int:
    """Return how many cells there may be, for this many pairs of shard and segment."""
    return min(max(_MOST_PAIRS // n_strata, _FEWEST_CELLS), _MOST_CELLS)


class Entries(NamedTuple):
    """The rows that share a cell, a label, a shard and a segment. Each has positive weight."""

    cell: Integers
    label: Integers
    shard: Integers
    segment: Integers
    weight: Floats
    mean: Floats
    """Their mean score."""
    count: Floats  # type: ignore[assignment]
    """The number of rows."""
    size: Floats
    """Their effective sample size: Kish's ``sum(w)**2 / sum(w**2)``."""


def _distinct(keys: Integers) -> tuple[Integers, Integers]:
    """Return the distinct keys and each key's place among them, by counting if they are dense."""
    if keys.max() > 16 * keys.size:
        return np.unique(keys, return_inverse=True)
    occurs = np.bincount(keys) > 0
    return np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[keys]


def _merge_entries(entries: Entries, low: Floats, high: Floats) -> Entries:
    """Merge the entries that have the same cell, label, shard and segment."""
    keys = entries.cell, entries.label, entries.shard, entries.segment
    shape = [int(column.max()) + 1 for column in keys]
    distinct, index = _distinct(np.ravel_multi_index(keys, shape))
    cell, label, shard, segment = (c.astype(np.int32) for c in np.unravel_index(distinct, shape))
    weight = np.bincount(index, entries.weight).astype(np.float64)
    share = entries.weight / weight[index]
    with np.errstate(over="ignore", under="ignore"):
        mean: Any = np.clip(np.bincount(index, share * entries.mean), low[cell], high[cell])
        size = 1 / np.bincount(index, share * share / entries.size)
    count = np.bincount(index, entries.count).astype(np.float64)
    return Entries(cell, label, shard, segment, weight, mean, count, np.clip(size, 1, count))


@dataclass(frozen=True, eq=False)
class Cells:
    """Ranges of scores, each with its entries.

    Where parts of the rows were cut differently, a wide cell may overlap narrower ones.
    """

    low: Floats
    """Each cell's least score."""
    high: Floats
    entries: Entries

    def __len__(self) -> int:
        return self.low.size

    @property
    def is_exact(self) -> bool:
        return bool((self.low == self.high).all())

    def total(self, values: Any) -> Floats:
        """Sum a value of each entry by cell."""
        return np.bincount(self.entries.cell, values, len(self)).astype(np.float64)

    @cached_property
    def weight(self) -> Floats:
        return self.total(self.entries.weight)

    @cached_property
    def events(self) -> Floats:
        return self.total(self.entries.weight * self.entries.label)

    @cached_property
    def mean(self) -> Floats:
        """Each cell's mean score, at which all its rows are taken to lie."""
        share = self.entries.weight / self.weight[self.entries.cell]
        with np.errstate(over="ignore", under="ignore"):
            return np.clip(self.total(share * self.entries.mean), self.low, self.high)

    def are_heavy(self, budget: int) -> np.ndarray:
        """Flag the cells that pool different scores, and far more than their share of weight."""
        return (self.low < self.high) & (self.weight * budget > _HEAVY_FACTOR * self.weight.sum())

    def only(self, kept: np.ndarray) -> "Cells":
        """Return the flagged cells."""
        if kept.all():
            return self
        entries = Entries(*(column[kept[self.entries.cell]] for column in self.entries))
        numbers = (np.cumsum(kept) - 1)[entries.cell]
        return Cells(self.low[kept], self.high[kept], entries._replace(cell=numbers))

    def _merge(self, keys: Integers) -> "Cells":
        """Merge the cells that have the same key."""
        distinct, index = _distinct(keys)
        low = np.full(distinct.size, np.inf)
        high = -low
        np.minimum.at(low, index, self.low)
        np.maximum.at(high, index, self.high)
        entries = self.entries._replace(cell=index[self.entries.cell])
        return Cells(low, high, _merge_entries(entries, low, high))

    def without_segments(self) -> "Cells":
        entries = self.entries._replace(segment=np.zeros_like(self.entries.segment))
        return Cells(self.low, self.high, _merge_entries(entries, self.low, self.high))

    def within(self, budget: int) -> "Cells":
        """Pool equal scores, and if they are still too many, neighbouring ones."""
        scores, position = np.unique(self.low, return_inverse=True)
        if scores.size <= EXACT_FACTOR * budget and self.is_exact:
            return self._merge(position)
        weight = np.bincount(position, self.weight).astype(np.float64)
        edges = _edges_for(scores, weight, (scores[0], self.high.max()), budget)
        keys = np.searchsorted(edges, self.low, side="right")
        # A cell that reaches over an edge cannot be split, and joins only those of its own node.
        is_wide = keys != np.searchsorted(edges, self.high, side="right")
        nodes = _node_of(self.low[is_wide], self.high[is_wide])
        keys[is_wide] = edges.size + 1 + np.unique(nodes, return_inverse=True)[1]
        return self._merge(keys)


def added(parts: Sequence[Cells], budget: int) -> Cells:
    """Return the cells of all the parts' rows, merged to about ``budget``.

    A wide cell of one part and the narrow cells of another inside it are both kept, so scores may
    drift between parts. One fixed level of the tree would be simpler, but would lose their spikes.
    """
    starts = np.cumsum([0, *map(len, parts)])
    entries = [
        part.entries._replace(cell=part.entries.cell + start)
        for part, start in zip(parts, starts, strict=False)
    ]
    return Cells(
        np.concatenate([part.low for part in parts]),
        np.concatenate([part.high for part in parts]),
        Entries(*map(np.concatenate, zip(*entries, strict=True))),
    ).within(budget)


SAMPLE_ROWS = 1 << 16
"""The cells are planned on a sample of this size."""
_MOST_PASSES = 4
MOST_STRATA = 1 << 17
_SMALL_TABLE = 1 << 21
"""A table of cells by strata, at 32 bytes each, may be this large however few the rows."""


class Strata(NamedTuple):
    """Each row's ``segment * n_shards + shard``, as int32 on the backend."""

    codes: Array | None = None
    n_shards: int = 1
    n_segments: int = 1

    @property
    def size(self) -> int:
        return self.n_shards * self.n_segments


def _cell_per_row(rows: Rows, strata: Strata) -> Cells:
    """Return a cell for each row of positive weight."""
    be = rows.backend
    x = np.maximum(be.to_host(be.widen(rows.x)), LOWEST) + 0.0
    ones = np.ones(x.size)
    codes = np.zeros(x.size, np.int32) if strata.codes is None else be.to_host(strata.codes)
    segment, shard = np.divmod(codes, strata.n_shards)
    weight = (ones if rows.w is None else be.to_host(rows.w)) * rows.weight_unit
    count, size = (ones, ones) if rows.pooled is None else rows.pooled[:2]
    entries = Entries(np.arange(x.size), be.to_host(rows.y), shard, segment, weight, x, count, size)
    return Cells(x, x, entries).only(weight > 0)


def _plan(rows: Rows, budget: int) -> tuple[Floats, bool]:
    """Return the edges, and whether the scores seem so few that each should have a cell."""
    be = rows.backend
    x, w = rows.source.sample(SAMPLE_ROWS, rows.x, rows.w)
    x = be.to_host(be.widen(x))
    if w is None:
        scores, counts = np.unique(x, return_counts=True)
        weight = counts.astype(np.float64)
    else:
        w = be.to_host(w)
        scores, index = np.unique(x[w > 0], return_inverse=True)
        weight = np.bincount(index, w[w > 0]).astype(np.float64)
    are_few = scores.size <= min(EXACT_FACTOR * budget, SAMPLE_ROWS // 4)
    if not are_few:  # a few scores a cell are enough to place the edges; keep heavy ones too
        is_kept = weight * budget > weight.sum()
        is_kept[:: min(4, math.ceil(scores.size / (EXACT_FACTOR * budget)))] = True
        kept = np.flatnonzero(is_kept)
        scores = scores[kept]
        weight = np.add.reduceat(weight, kept)
    low, high = np.maximum(rows.x_range, LOWEST).tolist()
    return _edges_for(scores, weight, (low, high), budget, are_few), are_few


def _one_pass(rows: Rows, strata: Strata, edges: Floats) -> Cells:
    unit = math.ldexp(0.5, math.frexp(rows.weight_range[1])[1])  # so that squares cannot overflow
    sums, ends = rows.backend.cell_sums(
        edges, rows.x, rows.y, rows.w, unit, strata.codes, strata.size
    )
    place, stratum, label = np.nonzero(sums[..., 0])
    weight, moment, *weighted = sums[place, stratum, label].T
    occupied, cell = np.unique(place, return_inverse=True)
    low, high = np.maximum(ends[occupied] * [1, -1], LOWEST).T + 0.0
    with np.errstate(all="ignore"):
        mean = np.clip(np.nan_to_num(moment / weight), low[cell], high[cell])
        count = weighted[0] if weighted else weight
        size = np.fmin(np.fmax(weight * weight / weighted[1], 1), count) if weighted else weight
    segment, shard = np.divmod(stratum, strata.n_shards)
    weight = weight * unit * rows.weight_unit
    return Cells(low, high, Entries(cell, label, shard, segment, weight, mean, count, size))


def _positions_in(rows: Rows, cells: Cells) -> Array:
    """Return where the rows of some cells are. The cells must be disjoint and sorted."""
    be = rows.backend
    xp = be.xp
    with np.errstate(over="ignore"):
        ends = np.column_stack([cells.low, np.nextafter(cells.high, np.inf)]).ravel()
    fences = be.from_host(ends)

    def is_inside(be: Backend, x: Array) -> Array:
        return xp.searchsorted(fences, be.widen(x), side="right") % 2 == 1

    return xp.nonzero(xp.concat(each_piece(be, is_inside, rows.x)))[0]


def totalled(rows: Rows, strata: Strata, budget: int, passes: int = _MOST_PASSES) -> Cells:
    """Total one column with 0/1 labels. The rows must be in memory.

    A cell that comes out heavy, or that hides a rare score among few, has its rows totalled again.
    A chunk or a stream's part is in memory while it is summarised, so that is always possible.
    """
    if len(rows) <= EXACT_FACTOR * budget or rows.pooled is not None:
        return _cell_per_row(rows, strata).within(budget)
    edges, are_few = _plan(rows, budget)
    if edges.size * strata.size > max(4 * len(rows), _SMALL_TABLE):
        return _cell_per_row(rows, strata).within(budget)
    cells = _one_pass(rows, strata, edges)
    too_coarse = cells.low < cells.high if are_few else cells.are_heavy(budget)
    if passes == 1 or not too_coarse.any():
        return cells
    index = _positions_in(rows, cells.only(too_coarse))
    their_strata = strata._replace(codes=rows.backend.take(strata.codes, index))
    finer = totalled(rows.take(index), their_strata, budget, passes - 1)
    return added([cells.only(~too_coarse), finer], budget)
