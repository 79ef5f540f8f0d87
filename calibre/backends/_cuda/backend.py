"""The primitives tuned for CUDA, through CuPy and the kernels in the ``.cu`` files."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat.cupy as xp
import cupy
import numpy as np

from .. import _tuning
from .._buckets import BucketMap
from .._cpu.backend import Cpu
from .._device import Device
from .._reference.in_place import InPlace
from .._reference.likelihoods import Features
from .._reference.pooling import pool_blocks
from .._reference.scaling import Scaling
from .._reference.tally import TallyRules
from .._types import Array, Blocks, Floats, Knots, RowSummary, Totals
from . import scaling as scaling_passes
from .launcher import BIN_CELLS, FAN, Strided, block_count, cache_bytes, launch, reads

_UPLOAD_BYTES = 1 << 26
"""CuPy stages an upload in pinned memory of the same size, so large ones go in pieces."""
_TABLE_BYTES = 1 << 20
"""An upload this small is copied first, so that nothing need wait for it."""


def _dense(array: Array | None) -> Array:
    return None if array is None else cupy.ascontiguousarray(array)


def _matrix(x: Array) -> tuple[int, tuple[Any, ...]]:
    """Return how many threads a matrix takes, and the arguments by which kernels read it."""
    if any(stride % x.itemsize for stride in x.strides):
        x = _dense(x)
    row_step, column_step = (stride // x.itemsize for stride in x.strides)
    lanes = 32 if x.shape[1] >= _tuning.WIDE_ROW and abs(column_step) <= abs(row_step) else 1
    return lanes * x.shape[0], (Strided(x), *x.shape, row_step, column_step, lanes)


class _StreamHandle:
    """Another library's stream, in the protocol that CuPy reads."""

    def __init__(self, pointer: int) -> None:
        self.pointer = pointer

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


class Cuda(InPlace):
    """CuPy arrays on one GPU. ``stream`` is a raw handle, or ``None`` for CuPy's current one."""

    tuning = _tuning.CUDA

    def __init__(
        self,
        device_id: int | None,
        export: Callable[[Array], Any] | None = None,
        stream: int | None = None,
    ) -> None:
        super().__init__(xp, cupy.cuda.Device(device_id), export)
        self._stream = stream
        self._uploaded: tuple[BucketMap, list[Array]] | None = None
        self.table_bytes = cache_bytes(self.device.id) // 2 or math.inf

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        previous = cupy.cuda.get_current_stream()
        if self._stream in (None, previous.ptr):
            yield
            return
        stream = cupy.cuda.Stream.null
        if self._stream:
            stream = cupy.cuda.Stream.from_external(_StreamHandle(self._stream))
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
        try:
            with cupy.cuda.Device(self.device.id), self._on_stream():
                yield
        except MemoryError as error:
            # A sort that finds no workspace raises the plain error, from C++.
            pooled = isinstance(error, cupy.cuda.memory.OutOfMemoryError)
            if not pooled and str(error) != "std::bad_alloc":
                raise
            raise MemoryError(
                f"{self.name} is out of memory ({error}). The inputs are unchanged: free some "
                "device memory (torch.cuda.empty_cache() releases what torch has cached), or "
                "move them with to_device(array, 'cpu')."
            ) from error

    @property
    def name(self) -> str:
        return f"cuda:{self.device.id}"

    def queue(self) -> Hashable:
        return self.name, cupy.cuda.get_current_stream().ptr

    def wait(self) -> None:
        self.device.synchronize()

    def empty(self, shape: int | tuple[int, ...], dtype: Any = np.float64) -> Array:
        return cupy.empty(shape, dtype)

    def _zeros(self, shape: int | tuple[int, ...], dtype: Any = np.float64) -> Array:
        out = self.empty(shape, dtype)
        out.fill(0)
        return out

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
        return array.get()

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
        # A copy, and a wait, since the source's pool reuses its memory as soon as it is let go.
        copy = array.copy()
        ours.synchronize()
        return copy

    def compact(self, array: Array) -> Array:
        return _dense(array) if array.ndim == 1 else array

    def widen(self, array: Array) -> Array:
        if array.dtype != np.float32:
            return super().widen(array)
        out = self.empty(array.shape)
        launch("widen", array.size, _dense(array), array.size, out)
        return out

    def clamp(self, array: Array, low: float, high: float) -> Array:
        # Selecting keeps float32 subnormals, which a maximum or a comparison would flush to zero.
        below = (
            cupy.signbit(array) & ~cupy.isnan(array)
            if low == 0 and array.dtype == np.float32
            else array < low
        )
        return cupy.where(below, low, cupy.where(array > high, high, array))

    def extent(self, array: Array) -> tuple[float, float]:
        if array.flags.f_contiguous:
            array = array.T
        if not reads("extent", array.dtype):
            array = self.widen(array)
        partials = self.empty((block_count(array.size), 2))
        launch("extent", array.size, _dense(array), array.size, partials)
        low, negated = partials.get().min(axis=0)
        return float(low), -float(negated)

    def narrow(self, labels: Array) -> Array | None:
        if labels.itemsize == 1:
            return self._narrow_bytes(labels)
        if not reads("narrow", labels.dtype):
            labels = self.widen(labels)
        out, others = self.empty(labels.size, np.uint8), self._zeros(1, np.uint32)
        launch("narrow", labels.size, _dense(labels), labels.size, out, others)
        return None if others.get()[0] else out

    def locate(self, buckets: BucketMap, x: Array) -> Array:
        if self._uploaded is None or self._uploaded[0] is not buckets:
            packed = np.stack([buckets.first, buckets.splits, buckets.pivot.view(np.int64)])
            first, splits, pivot = self.from_host(packed)
            self._uploaded = buckets, [first, splits, pivot.view(np.float64)]
        tables = self._uploaded[1]
        key = buckets.turn, buckets.low, buckets.high, buckets.shift
        out = self.empty(x.size, np.int32)
        launch("locate", x.size, _dense(x), x.size, *key, *tables, out)
        return out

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
        n_rows, y, fold = bucket.size, _dense(y), _dense(fold)
        if w is None and y.dtype == np.uint8 and moment_scale is None and n_rows < 2**32:
            counts = self.label_counts(bucket, shape, y, fold)
            return Totals(self.widen(counts[0] + counts[1]), self.widen(counts[1]))
        scores = None if moment_scale is None else _dense(x)
        table = self._zeros((*shape, 2 if scores is None else 3))
        scale = moment_scale or 0.0
        launch(
            "total_rows", n_rows, bucket, scores, y, _dense(w), fold, n_rows, shape[1], scale, table
        )
        weight, total, *moment = cupy.moveaxis(table, -1, 0)
        return Totals(weight + total if y.dtype == np.uint8 else weight, total, *moment)

    def label_counts(
        self, bucket: Array, shape: tuple[int, int], y: Array, fold: Array | None
    ) -> Array:
        counts, sizes = (
            self._zeros((2, *shape), np.uint32),
            (bucket.size, shape[1], math.prod(shape)),
        )
        launch("count_rows", bucket.size, bucket, _dense(y), _dense(fold), *sizes, counts)
        return counts

    def _flagged(self, bucket: Array | None, keep: Array) -> Array:
        n_rows = keep.size if bucket is None else bucket.size
        n_words = -(-n_rows // 32)
        words, counts = self.empty(n_words, np.uint32), self.empty(n_words, np.int64)
        launch("flag_rows", n_rows, bucket, _dense(keep), n_rows, words, counts)
        ends = cupy.cumsum(counts)
        out = self.empty(int(ends[-1]) if n_words else 0, np.int64)
        if out.size:
            launch("list_rows", n_words, words, ends, n_words, out)
        return out

    def survivors(self, bucket: Array, keep: Array) -> Array:
        return self._flagged(bucket, keep)

    def run_starts(self, values: Array) -> Array:
        flags = cupy.ones(values.size, np.bool_)
        cupy.not_equal(values[1:], values[:-1], out=flags[1:])
        return self._flagged(None, flags)

    def evaluate(self, knots: Knots, x: Array, curve: Array | None = None) -> Array:
        out = self.empty(x.size)
        tables = map(self.from_host, knots)
        launch("evaluate", x.size, _dense(x), _dense(curve), x.size, *tables, out)
        return out

    def loss_sum(self, kind: str, y: Array, p: Array, w: Array | None, eps: float) -> float:
        columns = map(_dense, (p, y, w))
        return float(self._summed("loss_sum", p.size, 1, *columns, p.size, kind == "brier", eps)[0])

    def _summed(self, kernel: str, n_threads: int, n_sums: int, *arguments: Any) -> Floats:
        """Run a kernel that writes sums for each block, and add those on the host."""
        partials = self.empty((block_count(n_threads), n_sums))
        launch(kernel, n_threads, *arguments, partials)
        return partials.get().sum(axis=0)

    def logistic_sums(
        self,
        features: Features,
        theta: tuple[float, float, float],
        targets: tuple[float, float],
        x: Array,
        y: Array,
        w: Array | None,
    ) -> Floats:
        form = *features[:4], *features.centre, *features.scale
        columns = map(_dense, (x, y, w))
        return self._summed("logistic_sums", x.size, 10, *columns, x.size, *form, *theta, *targets)

    def softmax_sums(
        self, logits: bool, smoothing: float, beta: float, x: Array, y: Array, w: Array | None
    ) -> Floats:
        n_threads, matrix = _matrix(x)
        rest = _dense(y), _dense(w), logits, smoothing, beta
        return self._summed("softmax_sums", n_threads, 8, *matrix, *rest)

    def scaling_sums(self, scaling: Scaling, x: Array, y: Array, w: Array | None) -> Floats:
        return scaling_passes.scaling_sums(self, _matrix, scaling, x, y, w)

    def scaled(self, scaling: Scaling, x: Array) -> Array:
        return scaling_passes.scaled(self, _matrix, scaling, x)

    def binned_sums(self, edges: Floats, x: Array, y: Array, w: Array | None) -> Floats:
        if edges.size >= BIN_CELLS:
            return super().binned_sums(edges, x, y, w)
        sums, columns = self._zeros((4, edges.size + 1)), map(_dense, (x, y, w))
        bounds = self.from_host(np.append(edges, np.inf))
        launch("binned_sums", x.size, *columns, x.size, bounds, edges.size + 1, sums)
        return sums.get()

    def tally(
        self, table: Array, rules: TallyRules, edges: Array, x: Array, y: Array, w: Array | None
    ) -> Array:
        y = y.view(np.uint8) if y.dtype == np.bool_ else y
        y = _dense(y if reads("tally", y.dtype, 1) else self.widen(y))
        _, width, inner = x.shape
        steps = [stride // x.itemsize for stride in x.strides]
        lanes = 32 if width >= _tuning.WIDE_ROW and abs(steps[1]) == 1 else 1
        scores = Strided(x), y.size, inner, width, *steps, lanes
        launch(
            "tally",
            lanes * y.size,
            *scores,
            y,
            _dense(w),
            *rules,
            edges,
            edges.size,
            table.size,
            table,
        )
        return table

    def row_summary(self, x: Array) -> RowSummary:
        n_threads, matrix = _matrix(x)
        out = RowSummary(self.empty(len(x)), self.empty(len(x)), self.empty(len(x), np.int64))
        launch("row_summary", n_threads, *matrix, *out)
        return out

    def row_totals(self, values: Array) -> Array:
        # CuPy's own sum gives each row to one block of threads, however long it is.
        if not values.size:
            return self._zeros(len(values))
        return self.segment_sum(values, self._zeros(1, np.int64))[:, 0]

    def count_nonzero(self, values: Array) -> int:
        # CuPy's own count, like its all and any, takes seconds to compile.
        values = values if reads("count_nonzero", values.dtype) else values != 0
        return int(self._summed("count_nonzero", values.size, 1, _dense(values), values.size)[0])

    def segment_sum(self, values: Array, starts: Array) -> Array:
        size, values = values.shape[-1], _dense(values)
        n_sets = values.size // size
        pyramid = self.empty(1 + values.size // (FAN - 1))
        level, width, used = values, size, 0
        while width >= FAN:
            above = pyramid[used : used + n_sets * (width // FAN)]
            launch("sum_groups", above.size, level, n_sets, width, above)
            level, width, used = above, width // FAN, used + above.size
        out = self.empty((*values.shape[:-1], starts.size))
        starts = _dense(starts)
        launch("sum_segments", out.size, values, pyramid, n_sets, size, starts, starts.size, out)
        return out

    def bin_sum(self, index: Array, values: Array, size: int) -> Array:
        if math.prod(values.shape[:-1]) * size >= 2**32:
            return super().bin_sum(index, values, size)
        out = self._zeros((*values.shape[:-1], size))
        if values.size:
            sizes = math.prod(values.shape[:-1]), index.size, size
            launch("sum_bins", values.size, _dense(index), _dense(values), *sizes, out)
        return out

    def pool(self, weight: Array, total: Array) -> Blocks:
        (n_sets, size), points = weight.shape, (_dense(weight), _dense(total))
        sums = self.empty(weight.size), self.empty(weight.size)
        position = np.int32 if weight.size < 2**31 else np.int64
        link, last = self.empty(weight.size, position), self.empty(weight.size, position)
        live, stalled = self.empty(weight.size, np.bool_), self._zeros(1, np.uint32)
        state = *sums, link, last, live, stalled
        span = 1
        while span == 1 or span < size:
            n_groups = n_sets * -(-size // (FAN * span))
            launch("pool", n_groups, *points, n_sets, size, span, _tuning.POOLING_PATIENCE, *state)
            span *= FAN
        first = self._flagged(None, live)
        blocks = Blocks(first, last[first].astype(np.int64), *(column[first] for column in sums))
        return pool_blocks(xp, blocks, size) if stalled.get()[0] else blocks

    def taut_string(
        self, weight: Array, total: Array, ends: Array, lam: Array, job_size: int
    ) -> tuple[Array, Array]:
        if weight.size > _tuning.HOST_STRING_POINTS:
            return super().taut_string(weight, total, ends, lam, job_size)
        weight, total, ends, lam = map(self.to_host, (weight, total, ends, lam))
        last, falls = Cpu().taut_string(weight, total, ends, lam, job_size)
        return self.from_host(last), self.from_host(falls)

    def resample(
        self, key: int, batch: range, size: int, chance: Array | None, replace: bool = True
    ) -> tuple[Array, Array | None]:
        counts = self._zeros((len(batch), size))
        events = None if chance is None else self._zeros(counts.shape)
        draws = key, batch.start, len(batch), size, replace
        launch("resample", counts.size, *draws, _dense(chance), counts, events)
        return counts, events
