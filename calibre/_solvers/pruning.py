"""Isotonic regression without sorting all the rows: bucket, bound, refine.

The fit is the slope of the lower convex hull of the cumulative (weight, weighted target) path.
One pass totals the rows by bucket, which is a range of scores. The hull of those totals lies on or
above the true one, so a bucket whose path cannot dip to it holds no breakpoint, and its totals can
replace its rows. The other buckets are *open*. Their rows, the *survivors*, are bucketed more
finely, or else collected and sorted. A *pivot* is a repeated score with a bucket to itself, whose
rows are never needed.

Totals by (fold, bucket) serve all folds at once, and add across threads, GPU blocks and machines.

:func:`prune` does this for rows in memory, and :func:`refine` for rows that come in parts.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from operator import or_
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from .._inputs.rows import Rows
from .._sources.parts import SAMPLE_VALUES, Parts
from .._types import Array
from ..backends._api import (
    HOST,
    Backend,
    Floats,
    Totals,
    build_map,
    host_locate,
    join_columns,
    least_scores,
    tuning,
    with_first,
)
from .points import Points
from .steps import block_means
from .training_sets import TrainingSets, batches, empty_training_set, other_folds

_TOLERANCE = 1e-12
"""A margin for rounding in the bound, as a share of the largest sum. It only keeps more rows."""


def bucket_count(n_rows: int) -> int:
    """Return enough buckets to leave a few percent of noisy rows, since blocks grow as n^(2/3)."""
    return int(tuning.BUCKET_FACTOR * n_rows ** (2 / 3))


class Buckets(NamedTuple):
    """The result of one round of totalling and bounding."""

    totals: Totals
    """Shaped (training sets, buckets)."""
    keep: Any
    """Whether a bucket may hold a breakpoint in any training set."""
    is_open: Any
    """Whether its rows are still needed, as they are if it is kept and is no pivot."""


def _sum_of_other_folds(xp: Any, table: Array, weighted: bool) -> Array:
    """Turn each fold's row of totals into that of its training set."""
    if not weighted:
        return xp.sum(table, axis=0, keepdims=True) - table
    # Subtracting a heavy fold would leave rounding error in place of the light ones.
    folds = xp.unstack(table)
    before = accumulate(folds[:-1], initial=xp.zeros_like(folds[0]))
    after = list(accumulate(folds[:0:-1], initial=xp.zeros_like(folds[0])))
    return xp.stack([a + b for a, b in zip(before, reversed(after), strict=True)])


def _may_hold_a_break(be: Backend, rows: Rows, weight: Array, total: Array, sign: float) -> Array:
    """Flag the buckets that could hold a breakpoint or an end of a block, in any of these sets.

    ``weight`` and ``total`` are (sets, buckets).

    Let P be the path of cumulative (weight, weighted target), H its lower convex hull, and G the
    hull of P at the buckets' edges. G has fewer points, so H <= G. The fit breaks only at a vertex
    of H, where P = H <= G. So a bucket inside which P stays above G holds no breakpoint.

    G has one slope m across a bucket. Let the bucket have weight W and total S, let all targets lie
    in [a, b], and let P end the bucket at a height h >= 0 above G. At a point inside it,

        P - G = h - sum of w * (y - m) over the bucket's later rows.

    Every target has ``y - m <= (b - m) * (y - a) / (b - a)``, since both sides are linear in y and
    it holds at a and at b. The right side is never negative, so its sum over all the bucket's rows
    bounds the sum over any of them:

        P - G >= h - (b - m) * (S - a * W) / (b - a).

    The bucket is ruled out if that is positive, whatever the order of its rows. For 0/1 labels the
    test is ``h > (1 - m) * events``. A vertex of H on an edge is also one of G, so the buckets that
    begin or end a block of G are kept. They also give each block its exact first and last score.
    """
    xp = be.xp
    low, high = sorted(sign * end for end in rows.y_range)
    total = total if sign > 0 else -total
    mass = xp.reshape(be.row_totals(weight), (-1, 1))
    if not float(xp.min(mass)) > 0:
        raise empty_training_set()
    blocks = be.pool(weight, total)
    slope = block_means(be, blocks, weight.shape)
    height = xp.cumulative_sum(total - slope * weight, axis=1)
    top_weight = total if (low, high) == (0, 1) else (total - low * weight) / ((high - low) or 1.0)
    reaches = height - (high - slope) * top_weight <= _TOLERANCE * max(-low, high) * mass
    if rows.binary and rows.weight_range[0] > 1e-15 * rows.weight_range[1] * len(rows):
        # A bucket of equal labels has no breakpoint, unless rounding has hidden a very light row.
        reaches = reaches & (top_weight > 0) & (top_weight != weight)
    else:
        reaches = reaches & (weight > 0)
    ends = xp.concat([blocks.first, blocks.last]) % weight.shape[1]
    is_end = be.bin_sum(ends, be.full(ends.shape[0], 1.0), weight.shape[1]) > 0
    return reduce(or_, (reaches[row, :] for row in range(weight.shape[0])), is_end)


def bound(
    sets: TrainingSets, sign: float, by_fold: Totals, coarser: Buckets | None, parent: Any
) -> Buckets:
    """Rule out buckets, given each fold's totals of the rows that are still in play.

    After the first round, ``parent`` gives each bucket's number among the ``coarser`` ones. A
    parent whose rows were not read again hands its totals to its first child.
    """
    rows, be, xp = sets.rows, sets.rows.backend, sets.rows.backend.xp
    tables = [table for table in by_fold if table is not None]
    del by_fold  # so that these tables are freed once they are replaced
    if sets.fold_numbers is not None:
        tables = [_sum_of_other_folds(xp, table, rows.w is not None) for table in tables]
    if coarser is not None:
        is_first = with_first(xp, parent[1:] != parent[:-1])
        inherits = be.widen(is_first & ~xp.take(coarser.is_open, parent))
        pairs = zip(tables, coarser.totals, strict=False)
        tables = [fine + xp.take(coarse, parent, axis=1) * inherits for fine, coarse in pairs]
    totals = Totals(*tables)

    def flags(batch: range) -> Array:
        part = slice(batch.start, batch.stop)
        return _may_hold_a_break(be, rows, totals.weight[part, :], totals.total[part, :], sign)

    keep = reduce(or_, be.each(flags, batches(be, *totals.weight.shape)))
    if coarser is not None:
        keep = keep & xp.take(coarser.keep, parent)
    return Buckets(totals, keep, keep)


class Pruned(NamedTuple):
    """The sorted survivors. The ``carriers`` among them also carry the other buckets' totals."""

    points: Points
    fold: Array | None
    carriers: Array
    carried: list[Array]

    def totals(self, batch: range, moment_scale: float | None) -> Totals:
        """Total each training set of the batch by point."""
        be, size = self.points.backend, len(self.points)
        in_set = None if self.fold is None else other_folds(be, self.fold, batch)
        tables = zip(self.points.totals(in_set, moment_scale), self.carried, strict=False)
        part = slice(batch.start, batch.stop)
        return Totals(*(a + be.bin_sum(self.carriers, b[part, :], size) for a, b in tables))


def assemble(
    be: Backend, survivors: list[Array], pivots: Floats, buckets: Buckets, locate: Any
) -> Pruned:
    """Join the surviving (x, y, w, fold) to the totals of the buckets that are not open.

    No fit breaks between a kept bucket and the ruled-out ones after it, so their totals go to its
    last point. Each kept pivot is one point, which has no weight but those totals.
    """
    xp = be.xp
    x, y, w, fold = survivors

    def padded(column: Array) -> Array:
        return xp.concat([column, xp.zeros(pivots.size, dtype=column.dtype, device=be.device)])

    if pivots.size:
        w = padded(be.full(x.shape[0], 1.0) if w is None else w)
        x, y = xp.concat([be.widen(x), be.from_host(pivots)]), padded(y)
        fold = None if fold is None else padded(fold)
    points = Points(be, x, y, w)
    kept = xp.nonzero(buckets.keep)[0]
    carriers = xp.searchsorted(locate(points.x), xp.astype(kept, xp.int32), side="right") - 1
    closed = xp.astype(~buckets.is_open, xp.float64)
    carried = [be.segment_sum(sums * closed, kept) for sums in buckets.totals if sums is not None]
    return Pruned(points, be.take(fold, points.order), carriers, carried)


def _coarsening(sets: TrainingSets, n_buckets: int, moment_scale: float | None) -> int:
    """Return by how many bits to coarsen a first round so that its table fits the cache.

    A quarter of the buckets leave about a fifth of the rows. Any coarser, and too many are left.
    """
    counting = sets.rows.binary and sets.rows.w is None and moment_scale is None
    entry_bytes = 8 if counting else 16 if moment_scale is None else 24
    size = n_buckets * len(sets) * entry_bytes
    return next((bits for bits in range(3) if size >> bits <= sets.rows.backend.table_bytes), 0)


def prune(sets: TrainingSets, sign: float, moment_scale: float | None) -> Pruned | None:
    """Reduce rows in memory to a few that give the same fits; ``None`` if sorting is quicker."""
    rows, be, xp = sets.rows, sets.rows.backend, sets.rows.backend.xp
    # One table of totals by (fold, bucket) must serve all the sets.
    is_partition = sets.only is None and (sets.folds is None or sets.fold_numbers is not None)
    can_share_a_table = is_partition and len(sets) <= tuning.MOST_SHARED_FOLDS
    if be.prefers_sorting(len(rows)) or not can_share_a_table:
        return None
    (sample,) = rows.source.sample(max(1 << 10, min(len(rows) >> 6, 1 << 15)), rows.x)
    bucket_map = build_map(be.to_host(be.widen(sample)), bucket_count(len(rows)))
    size, bucket = bucket_map.size, be.locate(bucket_map, rows.x)
    columns = [rows.x, rows.y, rows.w, sets.fold_numbers]

    def total(bucket: Array, size: int) -> Totals:
        x, y, w, fold = columns
        return be.histogram(bucket, (len(sets), size), x, y, w, fold, moment_scale)

    coarse = parent = None
    if bits := _coarsening(sets, size, moment_scale):
        coarse = bound(sets, sign, total(bucket >> bits, ((size - 1) >> bits) + 1), None, None)
        parent = be.arange(size) >> bits
        index = be.survivors(bucket, xp.take(coarse.is_open, parent))
        bucket, *columns = be.each(partial(be.take, index=index), [bucket, *columns])
    buckets = bound(sets, sign, total(bucket, size), coarse, parent)

    pivots = bucket_map.pivot[np.isfinite(bucket_map.pivot)]
    if pivots.size:
        places = be.from_host(host_locate(bucket_map, pivots))
        is_ordinary = be.bin_sum(places, be.full(pivots.size, 1.0), size) == 0
        buckets = buckets._replace(is_open=buckets.keep & is_ordinary)
        pivots = pivots[be.to_host(xp.take(buckets.keep, places))]
    weight = buckets.totals.weight[0, :]
    surviving = xp.sum(weight * xp.astype(buckets.is_open, xp.float64)) / xp.sum(weight)
    if float(surviving) > tuning.MOST_SURVIVING_SHARE:
        return None
    index = be.survivors(bucket, buckets.is_open)
    del bucket
    survivors = be.each(partial(be.take, index=index), columns)
    return assemble(be, survivors, pivots, buckets, partial(be.locate, bucket_map))


# Rows in parts are never all gathered. Each part totals its own rows, and the tables are added.
# While too many rows survive, a sample of the survivors cuts the open buckets finer. After the
# first round, bucket i holds the scores with ``edges[i - 1] <= score < edges[i]``.

_FINER = 8
"""A round cuts each open bucket into about this many."""
_STALLED = 0.9
"""The rounds have stalled if one leaves over this share of the survivors."""

Locate: TypeAlias = Callable[[Backend, Array], Array]
Filter: TypeAlias = tuple[Locate, np.ndarray]
"""A round's map from scores to buckets, and which of its buckets are open."""


def _by_edges(edges: Floats, be: Backend, x: Array) -> Array:
    return be.xp.astype(be.digitize(edges, be.widen(x)), be.xp.int32)


def _narrowed(table: np.ndarray) -> np.ndarray:
    """Return counts in the narrowest type that holds them, usually a byte, to send less."""
    return table.astype(np.min_scalar_type(int(table.max())))


def _tables(
    locate: Locate, shape: tuple[int, int], scale: float | None, be: Backend, *rows: Any
) -> list[np.ndarray]:
    """Return a part's totals by (fold, bucket). With weights, a last table counts the rows."""
    x, y, w, fold = rows
    if not x.shape[0]:
        return []
    bucket, are_labels = locate(be, x), y.dtype == be.xp.uint8
    if w is None and scale is None and are_labels and x.shape[0] < 2**32:
        others, events = be.to_host(be.label_counts(bucket, shape, y, fold))
        return [_narrowed(others + events), _narrowed(events)]
    totals = be.histogram(bucket, shape, x, y, w, fold, scale)
    tables = [be.to_host(table) for table in totals if table is not None]
    if w is not None:
        sizes = be.histogram(bucket, (1, shape[1]), x, y, None, None, None).weight
        return [*tables, _narrowed(be.to_host(sizes))]
    n_counts = 2 if are_labels else 1
    return [*map(_narrowed, tables[:n_counts]), *tables[n_counts:]]


def _add_tables(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    def add(tables: tuple[np.ndarray, ...]) -> np.ndarray:
        dtype: Any = float
        if tables[0].dtype.kind == "u":
            dtype = np.min_scalar_type(sum(int(table.max()) for table in tables))
        total = tables[0].astype(dtype)
        for table in tables[1:]:
            total += table
        return total

    return list(map(add, zip(*filter(None, parts), strict=True)))


def _survivors(filters: list[Filter], be: Backend, *columns: Any) -> tuple[Any, ...]:
    """Return a part's surviving (x, y, w, fold). Held survivors come as one column of tuples."""
    is_sorted = len(columns) == 1
    rows = columns[0] if is_sorted else columns
    for locate, is_open in filters:
        if not rows[0].shape[0]:
            break
        index = be.survivors(locate(be, rows[0]), be.from_host(is_open))
        if not is_sorted:  # sorted scores are located among millions of edges much faster
            index = be.take(index, be.order(be.widen(be.take(rows[0], index))))
            is_sorted = True
        rows = tuple(be.take(column, index) for column in rows)
    return rows


class _Refiner:
    """The buckets after the latest round, and the way to read their surviving rows."""

    def __init__(self, sets: TrainingSets, sign: float, scale: float | None) -> None:
        """Run the first round."""
        self.sets, self.sign, self.scale = sets, sign, scale
        rows = sets.rows
        self.source = cast(Parts, rows.source)
        self.most_buckets = max(16, self.source.table_cells // len(sets))
        self.columns: tuple[Any, ...] = rows.x, rows.y, rows.w, sets.fold_numbers
        sample = np.append(self.source.sample(SAMPLE_VALUES, rows.x)[0], rows.x_range)
        bucket_map = build_map(sample, min(self.most_buckets, bucket_count(len(rows))))
        is_pivot = np.zeros(bucket_map.size, np.bool_)
        is_pivot[host_locate(bucket_map, bucket_map.pivot[np.isfinite(bucket_map.pivot)])] = True

        def locate(be: Backend, x: Array) -> Array:
            return be.locate(bucket_map, x)

        self.filters: list[Filter] = []
        is_open, starts = self._round(locate, is_pivot)
        self.edges = least_scores(bucket_map, starts[1:])
        self.filters = [(locate, is_open)]

    def _reduce(self, combine: Any, function: Any) -> Any:
        """Make one pass over the survivors."""
        select = partial(_survivors, self.filters)
        return self.source.reduce(
            combine, lambda be, *parts: function(be, *select(be, *parts)), *self.columns, whole=True
        )

    def _round(self, locate: Locate, is_pivot: Any, parent: Any = None) -> tuple[Any, Any]:
        """Total and bound new buckets, then join neighbours that are both open or both ruled out.

        Returns which of the new buckets are open, and the first of each joined run.
        """
        count = partial(_tables, locate, (len(self.sets), is_pivot.size), self.scale)
        tables = [table.astype(float, copy=False) for table in self._reduce(_add_tables, count)]
        sizes = (tables[0] if self.sets.rows.w is None else tables.pop()).sum(axis=0)
        coarser = None if parent is None else self.buckets
        totals, keep, _ = bound(self.sets, self.sign, Totals(*tables), coarser, parent)
        is_open, is_alone = keep & ~is_pivot, keep & is_pivot
        self.n_open, self.n_survivors = int(is_open.sum()), int(sizes[is_open].sum())
        changes = (keep[1:] != keep[:-1]) | is_alone[1:] | is_alone[:-1]
        starts = np.flatnonzero(np.append(True, changes))
        joined = (HOST.segment_sum(table, starts) for table in totals if table is not None)
        self.buckets: Buckets = Buckets(Totals(*joined), keep[starts], is_open[starts])
        self.is_pivot = is_alone[starts]
        return is_open, starts

    def next_round(self) -> None:
        """Bucket the survivors more finely. Until they can be held, that takes two passes."""
        if len(self.columns) > 1 and self.n_survivors <= self.source.holdable_rows():
            # Keep the survivors in their parts, so that later rounds need not read the input.
            self.columns = (self.source.hold(partial(_survivors, self.filters), *self.columns),)
            self.filters = []
        # A few open buckets may hide many rows, where scores cluster tightly.
        size = min(self.most_buckets, max(_FINER * self.n_open, bucket_count(self.n_survivors)))
        stride = max(1, self.n_survivors // size)

        def draw(be: Backend, x: Array, *_: Any) -> Floats:
            return be.to_host(be.widen(x[::stride])).copy()

        values, repeats = np.unique(self._reduce(np.concatenate, draw), return_counts=True)
        with np.errstate(over="ignore"):
            after_repeats = np.nextafter(values[repeats > 1], np.inf)
            edges = np.unique(np.concatenate([self.edges, values, after_repeats]))
            is_pivot = np.pad(np.nextafter(edges[:-1], np.inf) == edges[1:], 1)
        parent = np.append(0, _by_edges(self.edges, HOST, edges))
        _, starts = self._round(partial(_by_edges, edges), is_pivot | self.is_pivot[parent], parent)
        self.edges = edges[starts[1:] - 1]
        # On the input, the first round's map stays as a quick first filter.
        first = self.filters[:1] if len(self.columns) > 1 else []
        self.filters = [*first, (partial(_by_edges, self.edges), self.buckets.is_open)]

    def gather(self) -> Pruned:
        def to_host(be: Backend, *rows: Any) -> list[Any]:
            return [None if column is None else be.to_host(column) for column in rows]

        survivors = self._reduce(join_columns, to_host)
        pivots = np.append(-np.inf, self.edges)[self.is_pivot]
        return assemble(HOST, survivors, pivots, self.buckets, partial(_by_edges, self.edges, HOST))


def refine(sets: TrainingSets, sign: float, moment_scale: float | None) -> Pruned:
    """Reduce rows in parts to a few in memory that give the same fits, or raise MemoryError."""
    refiner = _Refiner(sets, sign, moment_scale)
    source, before = refiner.source, np.inf
    while (size := refiner.n_survivors) > source.client_rows:
        if size > _STALLED * before:
            raise MemoryError(
                f"An exact fit needs {size:,} of the {len(sets.rows):,} rows in memory at once, "
                f"which is over the bound of {source.client_rows:,}. Smooth targets, with little "
                f"noise, do this. {source.advice}"
            )
        refiner.next_round()
        before = size
    return refiner.gather()
