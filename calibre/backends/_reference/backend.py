"""The ``Backend`` interface. Its methods, the *primitives*, are the kernels that solvers call.

Each is defined here in the array API standard, and so runs on any library. The CPU and CUDA
backends override them with tuned kernels, which the tests hold to these results.

Primitives take checked, one-dimensional arrays of the backend's own library: float32 or float64
scores, uint8 or float64 targets, float64 weights or ``None``, and int8 or int32 fold numbers.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._buckets import BucketMap, locate
from .._device import Device, each_piece, map_pieces, summed_over_pieces
from .._random import uniform
from .._row_view import RowView
from .._types import Array, Blocks, Floats, Knots, RowLimits, RowSummary, Shape, Totals, add_all
from . import likelihoods, pooling, scaling, taut_string
from .totals import TallyRules, cell_sums, tally_rows

Formula: TypeAlias = likelihoods.Logistic | likelihoods.Softmax | scaling.Scaling
"""A fitted map that a backend may apply in one kernel. Its ``values`` method defines it."""
_TINY = 5e-324


class RowLoss(Protocol):
    """A loss of one forecast. The tuned backends know ``"brier"`` and ``"log_loss"`` by name."""

    name: str
    eps: float

    def loss(self, xp: Any, y: Array, p: Array) -> Array: ...


class Backend(Device):
    """A device with the kernels that the solvers build on. Tuned backends override them."""

    write: Callable[..., None] | None = None
    """A method, if ``write(formula, x, out)`` can put the result of :meth:`mapped` straight into a
    contiguous array of any float type, laid out as the scores are."""

    # Passes over all rows

    logistic_sums = likelihoods.logistic_sums
    softmax_sums = likelihoods.softmax_sums
    correction_sums = likelihoods.correction_sums
    scaling_sums = scaling.scaling_sums
    cell_sums = cell_sums

    def extent(self, array: Array) -> tuple[float, float]:
        """Return the least and greatest value; one of them is NaN if any value is."""
        if isinstance(array, RowView):
            ends = np.array(each_piece(self, Backend.extent, array))
            return float(ends[:, 0].min()), float(ends[:, 1].max())
        return float(self.xp.min(array)), float(self.xp.max(array))

    def row_limits(self, x: Array) -> RowLimits:
        """Return the limits of a matrix without NaN. A backend may reuse its ``extent`` pass."""

        def piece(be: Backend, x: Array) -> RowLimits:
            if not x.shape[0]:
                return RowLimits(math.inf, -math.inf, math.inf)
            x = likelihoods.by_column(x)
            with np.errstate(over="ignore", invalid="ignore"):
                totals = be.xp.sum(x, axis=1, dtype=be.xp.float64)
            least_top = float(be.xp.min(be.xp.max(x, axis=1)))
            return RowLimits(*Backend.extent(be, totals), least_top)

        return RowLimits.widest(each_piece(self, piece, x))

    def narrow(self, labels: Array) -> Array | None:
        """Return the values as uint8 if all are 0 or 1, and otherwise ``None``."""
        xp = self.xp
        if labels.dtype != xp.bool and not bool(xp.all((labels == 0) | (labels == 1))):
            return None
        return xp.astype(labels, xp.uint8, copy=False)

    def _bits(self, values: Array) -> Array:
        """View float64 as int64. The standard has no such view, so this goes through the host."""
        return self.from_host(self.to_host(values).view(np.int64))

    def locate(self, buckets: BucketMap, x: Array) -> Array:
        """Return each score's bucket, as int32."""
        tables = {k: self.from_host(getattr(buckets, k)) for k in ("first", "splits", "pivot")}
        buckets = buckets._replace(**tables)

        def piece(be: Backend, x: Array) -> Array:
            return be.xp.astype(locate(be.xp, buckets, be.widen(x), be._bits), be.xp.int32)

        return self.xp.concat(each_piece(self, piece, x))

    def histogram(
        self,
        bucket: Array,
        shape: Shape,
        x: Array,
        y: Array,
        w: Array | None,
        fold: Array | None,
        moment_scale: float | None,
    ) -> Totals:
        """Total the rows by (fold, bucket). With a ``moment_scale``, also total scaled scores."""
        xp = self.xp
        entry = xp.astype(bucket, xp.int64)
        if fold is not None:
            entry = entry + xp.astype(fold, xp.int64) * shape[1]
        weight = self.full(x.shape[0], 1.0) if w is None else w
        columns = [weight, weight * self.widen(y)]
        if moment_scale is not None:
            columns.append(weight * (self.widen(x) * moment_scale))
        sums = self.bin_sum(entry, xp.stack(columns), shape[0] * shape[1])
        return Totals(*xp.unstack(xp.reshape(sums, (-1, *shape))))

    def label_counts(self, bucket: Array, shape: Shape, y: Array, fold: Array | None) -> Array:
        """Count fewer than 2**32 labels into a uint32 table of (label, folds, buckets)."""
        weight, total, _ = Backend.histogram(self, bucket, shape, y, y, None, fold, None)
        return self.xp.astype(self.xp.stack([weight - total, total]), self.xp.uint32)

    def survivors(self, bucket: Array, keep: Array) -> Array:
        """Return, in order, the positions of the rows whose bucket is kept."""
        return self.xp.nonzero(self.xp.take(keep, bucket))[0]

    def digitize(self, edges: Floats, x: Array) -> Array:
        """Count the rising edges that are at most each float64 value, which is not NaN."""
        return self.xp.searchsorted(self.from_host(edges), x, side="right")

    def evaluate(self, knots: Knots, x: Array, curve: Array | None = None) -> Array:
        """Interpolate each score on its curve, monotonically, with constant ends."""
        xp = self.xp
        x0, x1, y0, y1 = knots.pieces().T
        ends = x0, x1, np.minimum(y0, y1), np.maximum(y0, y1)
        tables = self.from_host(np.array([*ends, np.maximum(x1 - x0, _TINY), y0, y1 - y0]))
        left, right, least, most, width, base, rise = (tables[row, :] for row in range(7))
        grid = knots.x
        if curve is not None:
            # Ranks among all curves' knots turn (curve, score) into one ordered integer.
            grid, rank = np.unique(knots.x, return_inverse=True)
            owner = np.repeat(np.arange(knots.edges.size - 1), np.diff(knots.edges))
            keys, firsts = self.from_host(owner * grid.size + rank), self.from_host(knots.edges)

        def piece(be: Backend, x: Array, curve: Array | None) -> Array:
            x = be.widen(x)
            if curve is None:
                knot = be.digitize(grid[1:], x)
            else:
                curve = xp.astype(curve, xp.int64)
                after = xp.searchsorted(keys, curve * grid.size + be.digitize(grid, x))
                knot = xp.maximum(after - 1, xp.take(firsts, curve))
            start = xp.take(left, knot)
            value = xp.minimum(xp.maximum(x, start), xp.take(right, knot))
            value -= start
            value /= xp.take(width, knot)
            value *= xp.take(rise, knot)
            value += xp.take(base, knot)
            return xp.minimum(xp.maximum(value, xp.take(least, knot)), xp.take(most, knot))

        return map_pieces(self, piece, x, curve)

    @summed_over_pieces
    def loss_sum(self, score: RowLoss, y: Array, p: Array, w: Array | None, /) -> float:
        """Return the weighted sum of the losses; rows without weight count for nothing."""
        return self.weighted_sum(score.loss(self.xp, self.widen(y), self.widen(p)), w)

    def mapped(self, formula: Formula, x: Array) -> Array:
        """Return the float64 probabilities that a formula gives for the scores."""
        return map_pieces(self, formula.values, x)

    @summed_over_pieces
    def binned_sums(self, edges: Floats, x: Array, y: Array, w: Array | None, /) -> Floats:
        """Total the rows between inner edges that are about even on [0, 1], closed on the left.

        Returns (4, bins), on the host: weight, weighted target, weighted score, rows with weight.
        """
        xp, x = self.xp, self.widen(x)
        weight = self.full(x.shape[0], 1.0) if w is None else w
        columns = xp.stack([weight, weight * self.widen(y), weight * x, self.widen(weight > 0)])
        if not edges.size:
            return self.to_host(self.row_totals(columns))[:, None]
        return self.to_host(self.bin_sum(self.digitize(edges, x), columns, edges.size + 1))

    def tally(
        self,
        table: Array,
        rules: TallyRules,
        edges: Array,
        x: Array,
        y: Array,
        w: Array | None,
        keep: bool = False,
    ) -> tuple[Array, Array | None]:
        """Add (outer, classes, inner) scores to a table, as ``totals.py`` defines, and return it.

        Labels and weights are flat. The table may be changed in place. With it comes, if they are
        to be kept, each element's signed confidence.
        """
        rows = self.xp.reshape(self.xp.permute_dims(x, (0, 2, 1)), (-1, x.shape[1]))

        def piece(be: Backend, x: Array, y: Array, w: Array | None) -> tuple[Array, Array | None]:
            part, signed = tally_rows(be, rules, edges, be.widen(be.decoded(x)), be.widen(y), w)
            return part, signed if keep else None

        if not y.shape[0]:
            return table, self.full(0, 0.0) if keep else None
        tables, kept = zip(*each_piece(self, piece, rows, y, w), strict=True)
        return add_all([table, *tables]), self.xp.concat(list(kept)) if keep else None

    def row_summary(self, x: Array) -> RowSummary:
        """Return each row's float64 sum and greatest value, and the column of that."""
        xp = self.xp

        def piece(be: Backend, x: Array) -> RowSummary:
            columns = likelihoods.by_column(x)
            total = xp.sum(columns, axis=1, dtype=xp.float64)
            return RowSummary(total, be.widen(xp.max(columns, axis=1)), xp.argmax(x, axis=1))

        pieces = each_piece(self, piece, x)
        return RowSummary(*(xp.concat(list(c)) for c in zip(*pieces, strict=True)))

    def row_totals(self, values: Array) -> Array:
        """Sum each of a few long rows of floats."""
        return self.xp.sum(values, axis=1)

    def count_nonzero(self, values: Array) -> int:
        return int(self.xp.count_nonzero(values))

    def count_distinct(self, values: Array) -> int:
        """Count the different floats, none of which is NaN."""
        return int(self.run_starts(self.xp.sort(values, stable=False)).shape[0])

    def weighted_sum(self, values: Array, w: Array | None) -> float:
        """Return the sum of ``w * values``, leaving out rows without weight."""
        xp = self.xp
        with np.errstate(invalid="ignore"):
            total = float(xp.sum(values if w is None else w * values))
        if w is not None and math.isnan(total):  # zero times infinity, perhaps
            total = float(xp.sum(w * xp.where(w > 0, values, xp.zeros_like(values))))
        return total

    # Ordered points

    def order(self, values: Array) -> Array:
        """Return a permutation that sorts the values."""
        return self.xp.argsort(values)

    def segment_sum(self, values: Array, starts: Array) -> Array:
        """Sum floats along the last axis, from each of the rising ``starts`` to the next."""
        return pooling.segment_sum(self.xp, values, starts)

    def bin_sum(self, index: Array, values: Array, size: int) -> Array:
        """Add the floats along the last axis of ``values`` into ``size`` bins."""
        xp = self.xp
        if index.shape[0] == 0:
            return xp.zeros((*values.shape[:-1], size), dtype=xp.float64, device=self.device)
        order = self.order(index)
        index = xp.take(index, order)
        starts = self.run_starts(index)
        sums = self.segment_sum(xp.take(values, order, axis=values.ndim - 1), starts)
        slot, is_present = self._look_up(xp.take(index, starts), size)
        spread = xp.take(sums, slot, axis=values.ndim - 1)
        return xp.where(is_present, spread, xp.zeros_like(spread))

    def scatter(self, index: Array, values: Array, size: int) -> Array:
        """Put rows of floats at distinct positions among ``size`` rows of NaN."""
        xp = self.xp
        order = self.order(index)
        slot, is_present = self._look_up(xp.take(index, order), size)
        spread = xp.take(values, xp.take(order, slot), axis=0)
        is_present = xp.reshape(is_present, (size,) + (1,) * (values.ndim - 1))
        return xp.where(is_present, spread, xp.full_like(spread, math.nan))

    def _look_up(self, rising: Array, size: int) -> tuple[Array, Array]:
        """For each integer under ``size``, say where it is in ``rising``, and whether it is."""
        wanted = self.arange(size)
        slot = self.xp.searchsorted(rising[:-1], wanted)
        return slot, self.xp.take(rising, slot) == wanted

    def run_starts(self, values: Array) -> Array:
        """Return where each run of equal values starts."""
        return self.xp.nonzero(pooling.with_first(self.xp, values[1:] != values[:-1]))[0]

    def pool(self, weight: Array, total: Array) -> Blocks:
        """Pool each row of (sets, points) into blocks whose means rise strictly.

        Points without weight are skipped.
        """
        xp = self.xp
        n_points = weight.shape[1]
        weight, total = xp.reshape(weight, (-1,)), xp.reshape(total, (-1,))
        present = xp.nonzero(weight > 0)[0]
        points = Blocks(present, present, xp.take(weight, present), xp.take(total, present))
        return pooling.pool_blocks(xp, points, n_points)

    def taut_string(
        self, weight: Array, total: Array, ends: Array, lam: Array, job_size: int
    ) -> tuple[Array, Array]:
        """Find the flat runs of nearly-isotonic fits to points of positive weight.

        Problems lie end to end; ``ends`` flags the last point of each and ``lam`` gives each point
        its problem's penalty. Returns each run's last point and whether the fit falls after it.
        ``job_size`` is the number of points before they were pooled, and affects only speed.
        """
        return taut_string.taut_string(self.xp, weight, total, ends, lam)

    # Resampling

    def resample(
        self, key: int, batch: range, size: int, chance: Array | None, replace: bool = True
    ) -> tuple[Array, Array | None]:
        """Draw ``size`` units for each set of the batch, or take each once if not ``replace``.

        Returns how often each unit was drawn, and how many of its draws were events of its
        ``chance``, shaped (sets, size). The result depends on the key and the set's number alone.
        """
        # On the host, because few libraries have the unsigned 64-bit products that the draws need.
        draw = np.arange(len(batch) * size)
        counter = (2 * (draw + batch.start * size)).astype(np.uint64)
        unit = (uniform(np, key, counter) * size).astype(np.int64) if replace else draw % size
        entry = draw // size * size + unit

        def counted(entries: np.ndarray) -> Array:
            counts = np.bincount(entries, minlength=draw.size).astype(np.float64)
            return self.from_host(counts.reshape(len(batch), size))

        if chance is None:
            return counted(entry), None
        happened = uniform(np, key, counter + 1) < self.to_host(chance)[unit]
        return counted(entry), counted(entry[happened])


class WritableBackend(Backend):
    """What NumPy and CuPy share beyond the standard: writing in place, and views of bits."""

    writable = True

    def half_from_bits(self, bits: Array, is_bfloat: bool) -> Array:
        """Neither library has bfloat16, so keep the bits: bfloat16 as int16, float16 as uint16."""
        return bits if is_bfloat else bits.view(self.xp.uint16)

    def decoded(self, scores: Array) -> Array:
        xp = self.xp
        if scores.dtype == xp.uint16:
            return scores.view(xp.float16).astype(xp.float32)
        if scores.dtype == xp.int16:
            bits = scores.astype(xp.int32)
            bits <<= 16
            return bits.view(xp.float32)
        return scores

    def scatter(self, index: Array, values: Array, size: int) -> Array:
        out = self.xp.full((size, *values.shape[1:]), math.nan)
        out[index] = values
        return out

    def _narrow_bytes(self, labels: Array) -> Array | None:
        """Narrow one-byte labels by a view. A bool may hold any byte, and all but 0 are true."""
        narrow = labels.view(self.xp.uint8)
        if self.extent(narrow)[1] <= 1:
            return narrow
        return (narrow != 0).view(self.xp.uint8) if labels.dtype == self.xp.bool else None
