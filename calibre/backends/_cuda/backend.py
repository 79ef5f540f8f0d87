"""The CUDA backend: the primitives through CuPy and the kernels in the ``.cu`` files."""

import math
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import array_api_compat.cupy as xp
import cupy
import numpy as np

from .. import _tuning
from .._buckets import BucketMap, floats_of, ranks_of
from .._cpu.backend import Cpu
from .._device import Device
from .._reference.backend import Formula, RowLoss, WritableBackend
from .._reference.likelihoods import Logistic, Softmax
from .._reference.pooling import pool_blocks
from .._reference.totals import CellSums
from .._row_view import RowView, as_array
from .._torch import clear_memory_errors
from .._types import Array, Blocks, Export, Floats, Knots, RowLimits, RowSummary, Shape, Totals
from . import likelihoods, precision
from .launcher import (
    COUNTED_BINS,
    FAN,
    Matrix,
    by_block,
    dense,
    gpu_properties,
    launch,
    reads,
    variant_for,
)
from .precision import Lane, lane_for

_UPLOAD_BYTES = 1 << 26
"""CuPy stages an upload in pinned memory of the same size, so large ones go in pieces."""
_TABLE_BYTES = 1 << 20
"""An upload this small is copied on the host first, so that it need not block."""


class Cuda(WritableBackend):
    """CuPy arrays on one GPU. ``stream`` is a raw handle, or ``None`` for CuPy's current one."""

    tuning = _tuning.CUDA

    logistic_sums = likelihoods.logistic_sums
    softmax_sums = likelihoods.softmax_sums
    scaling_sums = likelihoods.scaling_sums

    def __init__(self, gpu: int | None, export: Export | None = None, stream: int | None = None):
        super().__init__(xp, cupy.cuda.Device(gpu), export)
        self.gpu = self.device.id
        self._stream = stream
        self._uploaded: tuple[BucketMap, list[Array]] | None = None
        self._surveyed: tuple[weakref.ref[Any], RowLimits] | None = None
        self.table_bytes = gpu_properties(self.device.id).get("l2CacheSize", 0) // 2 or math.inf

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        previous = cupy.cuda.get_current_stream()
        if self._stream in (None, previous.ptr):
            yield
            return
        stream = cupy.cuda.Stream.null
        if self._stream:
            handle = SimpleNamespace(__cuda_stream__=lambda: (0, self._stream))
            stream = cupy.cuda.Stream.from_external(handle)
        # CuPy arrays among the arguments were made on the previous stream, and return to it.
        stream.wait_event(previous.record())
        try:
            with stream:
                yield
        finally:
            previous.wait_event(stream.record())
            previous.use()  # leaving a `with` forgets a stream that was set by use()

    @contextmanager
    def scope(self) -> Iterator[None]:
        # CuPy ignores `device=` when it makes an array, and uses the current device.
        with clear_memory_errors(self.name), cupy.cuda.Device(self.gpu), self._on_stream():
            yield

    def queue(self) -> Hashable:
        return self.name, cupy.cuda.get_current_stream().ptr

    def wait(self) -> None:
        self.device.synchronize()

    def from_host(self, array: np.ndarray) -> Array:
        if array.nbytes <= _TABLE_BYTES:
            return cupy.asarray(np.array(array, order="C"))
        # Blocking, because pinned input is read in place and its owner may change it.
        if array.nbytes <= _UPLOAD_BYTES:
            return cupy.asarray(np.asarray(array, order="C"), blocking=True)
        out = cupy.empty(array.shape, array.dtype)
        step = max(1, _UPLOAD_BYTES * len(array) // array.nbytes)
        for at in range(0, len(array), step):
            piece = np.ascontiguousarray(array[at : at + step])
            out[at : at + step] = cupy.asarray(piece, blocking=True)
        return out

    def to_host(self, array: Array) -> np.ndarray:
        return as_array(array).get()

    def receive(self, source: Device, array: Array) -> Array:
        if not isinstance(source, Cuda):
            return super().receive(source, array)
        with source.scope():
            theirs = cupy.cuda.get_current_stream()
        ours = cupy.cuda.get_current_stream()
        if source.device == self.device and theirs.ptr == ours.ptr:
            return array
        with source.scope():
            array = cupy.asarray(array, order="C")
            theirs.synchronize()
        # A copy, and a wait, since the source's pool reuses the memory as soon as it is freed.
        copy = array.copy()
        ours.synchronize()
        return copy

    def compact(self, array: Array) -> Array:
        return dense(array) if array.ndim == 1 and not isinstance(array, RowView) else array

    def widen(self, array: Array) -> Array:
        if array.dtype != np.float32:
            return super().widen(array)
        array = as_array(array)
        out = cupy.empty(array.shape)
        launch("widen", array.size, dense(array), array.size, out)
        return out

    def clamp(self, array: Array, low: float, high: float) -> Array:
        # Selecting keeps float32 subnormals, which a maximum or a comparison would flush to zero.
        goes_by_sign = low == 0 and array.dtype == np.float32
        below = cupy.signbit(array) & ~cupy.isnan(array) if goes_by_sign else array < low
        return cupy.where(below, low, cupy.where(array > high, high, array))

    def extent(self, array: Array) -> tuple[float, float]:
        if isinstance(array, RowView) or (array.ndim == 2 and array.dtype.char in "fd"):
            return self._survey(array)[0]
        if not reads("extent", array.dtype):
            array = self.widen(array)
        low, negated = by_block("extent", array.size, 2, dense(array), array.size).min(axis=0)
        return float(low), -float(negated)

    def _survey(self, x: Array) -> tuple[tuple[float, float], RowLimits]:
        """Return a matrix's extent, with the limits that the next input check will ask for."""
        matrix = Matrix.from_scores(x)
        ends = by_block("survey", matrix.work, 6, *matrix, R=lane_for(matrix))
        ends = ends.min(axis=0, initial=math.inf)
        scores, totals, tops = (ends.reshape(3, 2) * [1, -1]).tolist()
        limits = RowLimits(least_total=totals[0], greatest_total=totals[1], least_top=tops[0])
        self._surveyed = weakref.ref(x), limits
        return (scores[0], scores[1]), limits

    def row_limits(self, x: Array) -> RowLimits:
        if self._surveyed is not None and self._surveyed[0]() is x:
            return self._surveyed[1]
        return self._survey(x)[1]

    def narrow(self, labels: Array) -> Array | None:
        if labels.itemsize == 1:
            return self._narrow_bytes(labels)
        if not reads("narrow", labels.dtype):
            labels = self.widen(labels)
        out, others = cupy.empty(labels.size, np.uint8), cupy.zeros(1, np.uint32)
        launch("narrow", labels.size, dense(labels), labels.size, out, others)
        return None if others.get()[0] else out

    def locate(self, buckets: BucketMap, x: Array) -> Array:
        if self._uploaded is None or self._uploaded[0] is not buckets:
            packed = np.stack([buckets.first, buckets.splits, buckets.pivot.view(np.int64)])
            first, splits, pivot = self.from_host(packed)
            self._uploaded = buckets, [first, splits, pivot.view(np.float64)]
        tables = self._uploaded[1]
        key = buckets.turn, buckets.low, buckets.high, buckets.shift
        out = cupy.empty(x.size, np.int32)
        launch("locate", x.size, dense(x), x.size, *key, *tables, out)
        return out

    def histogram(
        self, bucket: Array, shape: Shape, x: Array, y: Array, w: Any, fold: Any, moment_scale: Any
    ) -> Totals:
        n_rows, y, fold = bucket.size, dense(y), dense(fold)
        if w is None and y.dtype == np.uint8 and moment_scale is None and n_rows < 2**32:
            counts = self.label_counts(bucket, shape, y, fold)
            return Totals(self.widen(counts[0] + counts[1]), self.widen(counts[1]))
        scores = None if moment_scale is None else dense(x)
        table = cupy.zeros((*shape, 2 if scores is None else 3))
        rows = bucket, scores, y, dense(w), fold, n_rows
        launch("total_rows", n_rows, *rows, shape[1], moment_scale or 0.0, table)
        weight, total, *moment = cupy.moveaxis(table, -1, 0)
        return Totals(weight + total if y.dtype == np.uint8 else weight, total, *moment)

    def label_counts(self, bucket: Array, shape: Shape, y: Array, fold: Array | None) -> Array:
        counts = cupy.zeros((2, *shape), np.uint32)
        sizes = bucket.size, shape[1], math.prod(shape)
        launch("count_rows", bucket.size, bucket, dense(y), dense(fold), *sizes, counts)
        return counts

    def survivors(self, bucket: Array | None, keep: Array) -> Array:
        """Also serves as a fast ``flatnonzero(keep)``, where ``bucket`` is ``None``."""
        n_rows = keep.size if bucket is None else bucket.size
        n_words = -(-n_rows // 32)
        words, counts = cupy.empty(n_words, np.uint32), cupy.empty(n_words, np.int64)
        launch("flag_rows", n_rows, bucket, dense(keep), n_rows, words, counts)
        ends = cupy.cumsum(counts)
        out = cupy.empty(int(ends[-1]) if n_words else 0, np.int64)
        if out.size:
            launch("list_rows", n_words, words, ends, n_words, out)
        return out

    def run_starts(self, values: Array) -> Array:
        flags = cupy.ones(values.size, np.bool_)
        cupy.not_equal(values[1:], values[:-1], out=flags[1:])
        return self.survivors(None, flags)

    def evaluate(self, knots: Knots, x: Array, curve: Array | None = None) -> Array:
        out = cupy.empty(x.size)
        tables = map(self.from_host, knots)
        launch("evaluate", x.size, dense(x), dense(curve), x.size, *tables, out)
        return out

    def loss_sum(self, score: RowLoss, y: Array, p: Array, w: Array | None) -> float:
        if score.name not in ("brier", "log_loss"):
            return super().loss_sum(score, y, p, w)
        arguments = *map(dense, (p, y, w)), p.size, score.name == "brier", score.eps
        return float(by_block("loss_sum", p.size, 1, *arguments).sum())

    def mapped(self, formula: Formula, x: Array) -> Array:
        out = cupy.empty(x.shape)
        self.write(formula, x, out)
        return out

    def write(self, formula: Formula, x: Array, out: Array) -> None:
        matrix = Matrix.from_scores(x)
        if isinstance(formula, Logistic):
            form, low, high, smoothing = formula.features[:4]
            numbers = formula.through_sigmoid, *map(float, (low, high, smoothing, *formula.theta))
            launch("logistic_map", matrix.work, *matrix, *numbers, out, FORM=form)
        elif isinstance(formula, Softmax):
            likelihoods.write_softmax(formula, matrix, out)
        else:
            likelihoods.write_scaling(self, formula, matrix, out)

    def cell_sums(
        self, edges: Floats, x: Array, y: Array, w: Any, unit: float, stratum: Any, n_strata: int
    ) -> CellSums:
        empty = CellSums.empty(edges.size + 1, n_strata, w is not None)
        sums = cupy.zeros(empty.sums.shape)
        ends = self.from_host(ranks_of(empty.ends))
        rows = dense(x), dense(y), dense(w), 1 / unit, dense(stratum), x.size
        cells = self.from_host(ranks_of(edges)), edges.size, n_strata
        launch("total_cells", x.size, *rows, *cells, sums, ends)
        return CellSums(sums.get(), floats_of(ends.get()))

    def binned_sums(self, edges: Floats, x: Array, y: Array, w: Array | None) -> Floats:
        n_bins = edges.size + 1
        bins = self.from_host(np.append(edges, np.inf)), n_bins
        if w is not None or y.dtype != np.uint8 or n_bins > COUNTED_BINS:
            sums = cupy.zeros((n_bins, 4))
            launch("binned_sums", x.size, dense(x), dense(y), dense(w), x.size, *bins, sums)
            return sums.get().T
        table = cupy.zeros(3 * n_bins)
        parts = table[:n_bins], table[n_bins:]
        launch("binned_counts", x.size, dense(x), dense(y), x.size, *bins, *parts)
        scores, counts = np.split(table.get(), [n_bins])
        others, events = counts.reshape(n_bins, 2).T
        return np.stack([others + events, events, scores, others + events])

    def tally(
        self, table: Array, rules: Any, edges: Array, x: Array, y: Array, w: Any, keep: bool = False
    ) -> tuple[Array, Array | None]:
        matrix, kept = Matrix.from_scores(x), cupy.empty(y.size) if keep else None
        y = y.view(np.uint8) if y.dtype == np.bool_ else y
        y = dense(y if reads("tally", y.dtype, 1) else self.widen(y))
        ignores = abs(rules.ignored) < 2**63  # which NaN is not
        rows = *matrix, y, dense(w), ignores, int(rules.ignored) if ignores else 0
        limits = rules.slack, rules.most_loss, rules.zero_loss
        arguments = *rows, *limits, edges, edges.size, rules.has_cells, kept

        def add_to(totals: Array, lane: Lane) -> Array:
            launch("tally", matrix.work, *arguments, totals, R=lane, KIND=variant_for(rules.logits))
            return totals

        lane = precision.lane_for_sums(matrix)
        if w is None or lane == "double":
            return add_to(table, lane), kept
        # Only weights can be out of float32's range, and to find that out takes a wait.
        sums = precision.summed(lane, lambda lane: add_to(cupy.zeros_like(table), lane).get())
        return table + self.from_host(sums), kept

    def row_summary(self, x: Array) -> RowSummary:
        matrix = Matrix.from_scores(x)
        out = RowSummary(cupy.empty(len(x)), cupy.empty(len(x)), cupy.empty(len(x), np.int64))
        launch("row_summary", matrix.work, *matrix, *out, R=lane_for(matrix))
        return out

    def row_totals(self, values: Array) -> Array:
        # CuPy's own sum gives each row to one block of threads, however long it is.
        if not values.size:
            return cupy.zeros(len(values))
        return self.segment_sum(values, cupy.zeros(1, np.int64))[:, 0]

    def count_nonzero(self, values: Array) -> int:
        # CuPy's own count, like its all and any, takes seconds to compile.
        values = values if reads("count_nonzero", values.dtype) else values != 0
        return int(by_block("count_nonzero", values.size, 1, dense(values), values.size).sum())

    def segment_sum(self, values: Array, starts: Array) -> Array:
        size, values = values.shape[-1], dense(values)
        n_sets = values.size // size
        pyramid = cupy.empty(1 + values.size // (FAN - 1))
        level, width, used = values, size, 0
        while width >= FAN:
            above = pyramid[used : used + n_sets * (width // FAN)]
            launch("sum_groups", above.size, level, n_sets, width, above)
            level, width, used = above, width // FAN, used + above.size
        out = cupy.empty((*values.shape[:-1], starts.size))
        starts = dense(starts)
        launch("sum_segments", out.size, values, pyramid, n_sets, size, starts, starts.size, out)
        return out

    def bin_sum(self, index: Array, values: Array, size: int) -> Array:
        if math.prod(values.shape[:-1]) * size >= 2**32:
            return super().bin_sum(index, values, size)
        out = cupy.zeros((*values.shape[:-1], size))
        if values.size:
            sizes = math.prod(values.shape[:-1]), index.size, size
            launch("sum_bins", values.size, dense(index), dense(values), *sizes, out)
        return out

    def pool(self, weight: Array, total: Array) -> Blocks:
        (n_sets, size), points = weight.shape, (dense(weight), dense(total))
        sums = cupy.empty(weight.size), cupy.empty(weight.size)
        position = np.int32 if weight.size < 2**31 else np.int64
        link, last = cupy.empty(weight.size, position), cupy.empty(weight.size, position)
        live, stalled = cupy.empty(weight.size, np.bool_), cupy.zeros(1, np.uint32)
        state = _tuning.POOLING_PATIENCE, *sums, link, last, live, stalled
        span, fan = 1, _tuning.POOLING_FAN
        while span == 1 or span < size:
            n_groups = n_sets * -(-size // (fan * span))
            launch("pool", n_groups, *points, n_sets, size, span, fan, *state)
            span *= fan
        first = self.survivors(None, live)
        blocks = Blocks(first, last[first].astype(np.int64), *(column[first] for column in sums))
        return pool_blocks(xp, blocks, size) if stalled.get()[0] else blocks

    def taut_string(
        self, weight: Array, total: Array, ends: Array, lam: Array, job_size: int
    ) -> tuple[Array, Array]:
        if not self.prefers_host("string", weight.size):
            return super().taut_string(weight, total, ends, lam, job_size)
        weight, total, ends, lam = map(self.to_host, (weight, total, ends, lam))
        last, falls = Cpu().taut_string(weight, total, ends, lam, job_size)
        return self.from_host(last), self.from_host(falls)

    def resample(
        self, key: int, batch: range, size: int, chance: Array | None, replace: bool = True
    ) -> tuple[Array, Array | None]:
        counts = cupy.zeros((len(batch), size))
        events = None if chance is None else cupy.zeros(counts.shape)
        draws = key, batch.start, len(batch), size, replace
        launch("resample", counts.size, *draws, dense(chance), counts, events)
        return counts, events
