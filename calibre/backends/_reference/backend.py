"""Each primitive in the array API standard: its definition, and the fallback for any library.

Primitives take checked, one-dimensional arrays of the backend's own library: float32 or float64
scores, uint8 or float64 targets, float64 weights or ``None``, and int8 or int32 fold numbers.
"""

import math
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._buckets import BucketMap, locate
from .._device import Device
from .._pieces import each_piece, map_pieces
from .._random import uniform
from .._stored import Stored
from .._types import Array, Blocks, Floats, Knots, RowLimits, RowSummary, Totals, add_all
from . import likelihoods, pooling
from . import scaling as affine
from . import taut_string as tube
from .cells import CellSums, add_rows
from .likelihoods import Features, Logistic, Softmax
from .scaling import Scaling
from .tally import TallyRules, tally_rows

Formula: TypeAlias = Logistic | Softmax | Scaling
"""A fitted map that some backend applies in one fused pass. Its ``values`` method defines it."""

# Where each binade of float64 starts, and the gap between its floats; subnormals come first.
_BINADE_START = np.concatenate([[0.0], np.ldexp(1.0, np.arange(-1022, 1024))])
_BINADE_STEP = np.ldexp(1.0, np.concatenate([[-1074], np.arange(-1074, 972)]))


class RowLoss(Protocol):
    """A loss of one forecast. The tuned backends know ``"brier"`` and ``"log_loss"`` by name."""

    name: str
    eps: float

    def loss(self, xp: Any, y: Array, p: Array) -> Array: ...


class Backend(Device):
    """A device with the kernels that the solvers build on. Tuned backends override them."""

    has_fused_maps = False
    """Whether it has :meth:`write`."""

    # Passes over all rows

    def extent(self, array: Array) -> tuple[float, float]:
        """Return the least and greatest value; one of them is NaN if any value is."""
        if isinstance(array, Stored):
            ends = np.array(each_piece(self, Backend.extent, array))
            return float(ends[:, 0].min()), float(ends[:, 1].max())
        return float(self.xp.min(array)), float(self.xp.max(array))

    def row_limits(self, x: Array) -> RowLimits:
        """Return the limits of a matrix with no NaN, which has not changed since ``extent``."""

        def piece(be: Backend, x: Array) -> RowLimits:
            if not x.shape[0]:
                return RowLimits(math.inf, -math.inf, math.inf)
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
        """Return the bit patterns of non-negative floats, for which the standard has no view."""
        xp = self.xp
        start, step = self.from_host(_BINADE_START), self.from_host(_BINADE_STEP)
        binade = xp.searchsorted(start, values, side="right") - 1
        mantissa = (values - xp.take(start, binade)) / xp.take(step, binade)
        return (binade << 52) + xp.astype(mantissa, xp.int64)

    def locate(self, buckets: BucketMap, x: Array) -> Array:
        """Return each score's bucket, as int32."""
        tables = {k: self.from_host(getattr(buckets, k)) for k in ("first", "splits", "pivot")}
        found = locate(self.xp, buckets._replace(**tables), self.widen(x), self._bits)
        return self.xp.astype(found, self.xp.int32)

    def histogram(
        self,
        bucket: Array,
        shape: tuple[int, int],
        x: Array,
        y: Array,
        w: Array | None,
        fold: Array | None,
        moment_scale: float | None,
    ) -> Totals:
        """Total the rows into a table of the given (folds, buckets) shape."""
        xp = self.xp
        cell = xp.astype(bucket, xp.int64)
        if fold is not None:
            cell = cell + xp.astype(fold, xp.int64) * shape[1]
        weight = self.full(x.shape[0], 1.0) if w is None else w
        columns = [weight, weight * self.widen(y)]
        if moment_scale is not None:
            columns.append(weight * (self.widen(x) * moment_scale))
        sums = self.bin_sum(cell, xp.stack(columns), shape[0] * shape[1])
        return Totals(*xp.unstack(xp.reshape(sums, (-1, *shape))))

    def label_counts(
        self, bucket: Array, shape: tuple[int, int], y: Array, fold: Array | None
    ) -> Array:
        """Count fewer than 2**32 labels into a uint32 table of (label, folds, buckets)."""
        weight, total, _ = Backend.histogram(self, bucket, shape, y, y, None, fold, None)
        return self.xp.astype(self.xp.stack([weight - total, total]), self.xp.uint32)

    def survivors(self, bucket: Array, keep: Array) -> Array:
        """Return, in order, the positions of the rows whose bucket is kept."""
        return self.xp.nonzero(self.xp.take(keep, bucket))[0]

    def evaluate(self, knots: Knots, x: Array, curve: Array | None = None) -> Array:
        """Interpolate each score on its curve, monotonically, with constant ends."""
        xp = self.xp
        x = self.widen(x)
        knot_x, knot_y = self.from_host(knots.x), self.from_host(knots.y)
        if curve is None:
            after = xp.searchsorted(knot_x, x, side="right")
            first, last = xp.zeros_like(after), xp.full_like(after, knots.x.size - 1)
        else:
            # Ranks among all curves' knots turn (curve, score) into one ordered integer.
            grid, rank = np.unique(knots.x, return_inverse=True)
            owner = np.repeat(np.arange(knots.edges.size - 1), np.diff(knots.edges))
            curve = xp.astype(curve, xp.int64)
            key = curve * grid.size + xp.searchsorted(self.from_host(grid), x, side="right")
            after = xp.searchsorted(self.from_host(owner * grid.size + rank), key)
            edges = self.from_host(knots.edges)
            first, last = xp.take(edges, curve), xp.take(edges, curve + 1) - 1
        left, right = xp.maximum(after - 1, first), xp.minimum(after, last)
        x0, x1 = xp.take(knot_x, left), xp.take(knot_x, right)
        y0, y1 = xp.take(knot_y, left), xp.take(knot_y, right)
        inside = left < right
        share = (xp.where(inside, x, x0) - x0) / xp.where(inside, x1 - x0, xp.ones_like(x))
        value = y0 + share * (y1 - y0)
        return xp.minimum(xp.maximum(value, xp.minimum(y0, y1)), xp.maximum(y0, y1))

    def loss_sum(self, score: RowLoss, y: Array, p: Array, w: Array | None) -> float:
        """Return the weighted sum of the losses; rows without weight count for nothing."""

        def piece(be: Backend, p: Array, y: Array, w: Array | None) -> float:
            return be.weighted_sum(score.loss(be.xp, be.widen(y), be.widen(p)), w)

        return sum(each_piece(self, piece, p, y, w))

    def logistic_sums(
        self,
        features: Features,
        theta: tuple[float, float, float],
        targets: tuple[float, float],
        x: Array,
        y: Array,
        w: Array | None,
    ) -> Floats:
        """Return :func:`likelihoods.logistic_sums`, on the host."""

        def piece(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
            columns = be.widen(x), be.widen(y), w
            return be.to_host(likelihoods.logistic_sums(be.xp, features, theta, targets, *columns))

        return add_all(each_piece(self, piece, x, y, w))

    def softmax_sums(
        self, logits: bool, smoothing: float, beta: float, x: Array, y: Array, w: Array | None
    ) -> Floats:
        """Return :func:`likelihoods.softmax_sums` of a matrix, on the host."""

        def piece(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
            sums = likelihoods.softmax_sums(be.xp, logits, smoothing, beta, be.widen(x), y, w)
            return be.to_host(sums)

        return add_all(each_piece(self, piece, x, y, w))

    def scaling_sums(self, scaling: Scaling, x: Array, y: Array, w: Array | None) -> Floats:
        """Return the ``ScalingSums`` of a matrix and its hard or soft labels, on the host."""

        def piece(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
            return affine.scaling_sums(be, scaling, x, y, w)

        return add_all(each_piece(self, piece, x, y, w))

    def mapped(self, formula: Formula, x: Array) -> Array:
        """Return the float64 probabilities that a formula gives for the scores."""
        return map_pieces(self, formula.values, x)

    def write(self, formula: Formula, x: Array, out: Array) -> None:
        """Put those in a contiguous array of any float type, laid out as the scores are stored."""
        raise NotImplementedError

    def binned_sums(self, edges: Floats, x: Array, y: Array, w: Array | None) -> Floats:
        """Total the rows between inner edges that are about even on [0, 1], closed on the left.

        Returns (4, bins), on the host: weight, weighted target, weighted score, rows with weight.
        """

        def piece(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
            x = be.widen(x)
            weight = be.full(x.shape[0], 1.0) if w is None else w
            columns = be.xp.stack([weight, weight * be.widen(y), weight * x, be.widen(weight > 0)])
            if not edges.size:
                return be.to_host(be.row_totals(columns))[:, None]
            index = be.xp.searchsorted(be.from_host(edges), x, side="right")
            return be.to_host(be.bin_sum(index, columns, edges.size + 1))

        return add_all(each_piece(self, piece, x, y, w))

    def cell_sums(
        self,
        edges: Floats,
        x: Array,
        y: Array,
        w: Array | None,
        unit: float,
        stratum: Array | None,
        n_strata: int,
    ) -> CellSums:
        """Total rows as ``cells.py`` defines, with weights over ``unit`` and int32 strata."""
        found = CellSums.empty(edges.size + 1, n_strata, w is not None)
        step = self.tuning.piece_size
        for start in range(0, x.shape[0], step):
            rows = slice(start, min(start + step, x.shape[0]))
            shares = None if w is None else w[rows] / unit
            strata = None if stratum is None else stratum[rows]
            add_rows(self, found, edges, self.widen(x[rows]), y[rows], shares, strata)
        return found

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
        """Add (outer, classes, inner) scores to a table, as ``tally.py`` defines, and return it.

        Labels and weights are flat. The table may be changed in place. With it comes, if they are
        to be kept, each element's signed confidence.
        """
        rows = self.xp.reshape(self.xp.permute_dims(x, (0, 2, 1)), (-1, x.shape[1]))

        def piece(be: Backend, x: Array, y: Array, w: Array | None) -> tuple[Array, Array | None]:
            own, signed = tally_rows(be, rules, edges, be.widen(be.decoded(x)), be.widen(y), w)
            return own, signed if keep else None

        if not y.shape[0]:
            return table, self.full(0, 0.0) if keep else None
        tables, kept = zip(*each_piece(self, piece, rows, y, w), strict=True)
        return add_all([table, *tables]), self.xp.concat(list(kept)) if keep else None

    def correction_sums(
        self,
        offsets: Floats,
        slopes: Floats,
        z: Array,
        rest: Array | None,
        y: Array,
        w: Array | None,
        codes: Array | None,
    ) -> Floats:
        """Total by segment the log loss's derivatives at ``z + offset + slope * z + rest``.

        Returns (5, segments), on the host: the first derivative times 1 and z, and the second times
        1, z and z**2. Without ``codes``, z is a matrix and each of its columns a segment.
        """
        tables = self.from_host(offsets), self.from_host(slopes)

        def piece(be: Backend, z: Array, rest: Any, y: Array, w: Any, codes: Any) -> Floats:
            xp, z = be.xp, be.widen(z)
            offset, slope = tables if codes is None else (be.take(t, codes) for t in tables)
            eta = z + offset + slope * z
            _, first, second = likelihoods.bernoulli(
                xp, eta if rest is None else eta + rest, be.widen(y)
            )
            if w is not None:
                w = xp.reshape(w, (-1, 1)) if codes is None else w
                first, second = first * w, second * w
            terms = xp.stack([first, first * z, second, second * z, second * z * z])
            sums = (
                xp.sum(terms, axis=1) if codes is None else be.bin_sum(codes, terms, offsets.size)
            )
            return be.to_host(sums)

        return add_all(each_piece(self, piece, z, rest, y, w, codes))

    def row_summary(self, x: Array) -> RowSummary:
        """Return each row's float64 sum and greatest value, and the column of that."""
        xp = self.xp
        if isinstance(x, Stored):
            pieces = each_piece(self, Backend.row_summary, x)
            return RowSummary(*(xp.concat(list(c)) for c in zip(*pieces, strict=True)))
        total = xp.sum(x, axis=1, dtype=xp.float64)
        return RowSummary(total, self.widen(xp.max(x, axis=1)), xp.argmax(x, axis=1))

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
        if w is not None:
            values = w * xp.where(w > 0, values, xp.zeros_like(values))
        return float(xp.sum(values))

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
        slot, found = self._find_each(xp.take(index, starts), size)
        spread = xp.take(sums, slot, axis=values.ndim - 1)
        return xp.where(found, spread, xp.zeros_like(spread))

    def scatter(self, index: Array, values: Array, size: int) -> Array:
        """Put rows of floats at distinct positions among ``size`` rows of NaN."""
        xp = self.xp
        order = self.order(index)
        slot, found = self._find_each(xp.take(index, order), size)
        spread = xp.take(values, xp.take(order, slot), axis=0)
        found = xp.reshape(found, (size,) + (1,) * (values.ndim - 1))
        return xp.where(found, spread, xp.full_like(spread, math.nan))

    def _find_each(self, rising: Array, size: int) -> tuple[Array, Array]:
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
        ``job_size`` is the number of points that these stand for, and bears on speed alone.
        """
        return tube.taut_string(self.xp, weight, total, ends, lam)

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
        cell = draw // size * size + unit

        def counted(cells: np.ndarray) -> Array:
            counts = np.bincount(cells, minlength=draw.size).astype(np.float64)
            return self.from_host(counts.reshape(len(batch), size))

        if chance is None:
            return counted(cell), None
        happened = uniform(np, key, counter + 1) < self.to_host(chance)[unit]
        return counted(cell), counted(cell[happened])
