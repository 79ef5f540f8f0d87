"""The primitives tuned for the CPU: NumPy and SciPy for small jobs, Numba for large ones."""

import functools
import importlib
import math
import os
import threading
from collections.abc import Callable
from itertools import pairwise
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from .. import _tuning
from .._buckets import BucketMap, build_map, host_locate
from .._pieces import each_piece
from .._reference.backend import Backend, Formula, RowLoss
from .._reference.cells import CellSums
from .._reference.in_place import InPlace
from .._reference.likelihoods import NEVER, Features, Softmax
from .._reference.pooling import pool_blocks
from .._reference.scaling import Scaling
from .._reference.tally import TallyRules
from .._stored import Stored, as_array
from .._threads import run_all, split, uninterrupted
from .._types import Array, Blocks, Floats, Knots, Totals, add_all
from . import scaling_passes

T = TypeVar("T")
_NO_WEIGHTS = np.empty(0)
_NO_CODES = np.empty(0, np.int32)
_NO_FOLDS = np.empty(0, np.int8)


_importing = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a half-imported Numba
    os.register_at_fork(
        before=_importing.acquire,
        after_in_parent=_importing.release,
        after_in_child=_importing.release,
    )


def _imported(module: str) -> ModuleType | None:
    try:
        with _importing:
            return importlib.import_module(module, __package__)
    except (ImportError, OSError):
        return None


@functools.cache
def _load_kernels(module: str) -> ModuleType | None:
    return uninterrupted(functools.partial(_imported, module))


def _kernels(size: int, module: str = ".loops") -> Any:
    return _load_kernels(module) if size >= _tuning.COMPILED_SIZE else None


def _fused_sum(kernel: Callable[..., None], shape: Any, x: Array, y: Array, w: Array) -> Floats:
    """Add up a fused pass over pieces whose size, and so whose rounding, no thread count sets."""
    step = max(1, _tuning.FUSED_VALUES // math.prod(x.shape[1:]))

    def piece(start: int) -> Floats:
        rows, sums = slice(start, start + step), np.zeros(shape)
        kernel(_frozen(x[rows]), _frozen(y[rows]), _part(w, rows, _NO_WEIGHTS), sums)
        return sums

    return add_all(run_all(piece, range(0, len(x), step)))


def _frozen(array: Array) -> Array:
    """Return a contiguous read-only view, so that Numba compiles one variant for all inputs."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _part(array: Array | None, rows: slice, absent: Array) -> Array:
    return _frozen(absent if array is None else array[rows])


class Cpu(InPlace):
    """NumPy arrays, on all cores."""

    tuning = _tuning.CPU

    def __init__(self, export: Callable[[Array], Any] | None = None) -> None:
        super().__init__(np, "cpu", export)

    @property
    def name(self) -> str:
        return "cpu"

    def from_host(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(as_array(array))

    def compact(self, array: Array) -> Array:
        if array.ndim == 1 and not (array.flags.c_contiguous and array.flags.aligned):
            return array.copy()
        return array

    def decoded(self, scores: Array) -> Array:
        # NumPy's own cast of float16 takes several times as long as a pass over the result.
        kernels = _kernels(4 * scores.size, ".tally") if scores.dtype == np.uint16 else None
        if kernels is None:
            return super().decoded(scores)
        out = np.empty(scores.shape, np.float32)
        kernels.decode(_frozen(scores).reshape(-1), out.reshape(-1))
        return out

    def clamp(self, array: Array, low: float, high: float) -> Array:
        return array.clip(low, high)

    def each(self, function: Callable[[Any], T], items: list[Any]) -> list[T]:
        return run_all(function, items)

    def extent(self, array: Array) -> tuple[float, float]:
        if isinstance(array, Stored):
            return super().extent(array)
        # Pieces that fit in cache are read from memory once for both ends.
        pieces = np.array_split(array, max(1, min(array.nbytes >> 22, array.shape[0])))
        ends = np.array(run_all(lambda piece: (piece.min(), piece.max()), pieces), np.float64)
        return float(ends[:, 0].min()), float(ends[:, 1].max())

    def narrow(self, labels: Array) -> Array | None:
        if labels.dtype.itemsize == 1:
            return self._narrow_bytes(labels)
        out = np.empty(labels.size, np.bool_)

        def fill(part: slice) -> bool:
            for start in range(part.start, part.stop, 1 << 17):
                rows = slice(start, min(start + (1 << 17), part.stop))
                n_ones = np.count_nonzero(np.equal(labels[rows], 1, out=out[rows]))
                if n_ones != np.count_nonzero(labels[rows] != 0):
                    return False
            return True

        return out.view(np.uint8) if all(run_all(fill, split(labels.size))) else None

    def locate(self, buckets: BucketMap, x: Array) -> Array:
        kernels = _kernels(x.size)
        if kernels is None:
            return host_locate(buckets, self.widen(x)).astype(np.int32)
        out = np.empty(x.size, np.int32)
        run_all(lambda rows: kernels.locate(buckets, _frozen(x[rows]), out[rows]), split(x.size))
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
        kernels = _kernels(x.size)
        if kernels is None:
            return super().histogram(bucket, shape, x, y, w, fold, moment_scale)
        counting = w is None and y.dtype == np.uint8 and moment_scale is None
        sums = np.zeros((2 if moment_scale is None else 3, *shape))

        def total(rows: slice) -> Array:
            if counting:
                folds = None if fold is None else fold[rows]
                return np.ascontiguousarray(
                    self.label_counts(bucket[rows], shape, y[rows], folds).T
                )
            table = np.zeros(sums.shape[::-1])
            columns = (_frozen(column[rows]) for column in (bucket, x, y))
            optional = _part(w, rows, _NO_WEIGHTS), _part(fold, rows, _NO_FOLDS)
            kernels.total_rows(*columns, *optional, moment_scale or 0.0, table)
            return table

        # A thread's table must not outweigh its rows, however many cores there are.
        for table in run_all(total, split(x.size, smallest=max(sums.size, 1 << 16))):
            if counting:
                kernels.add_counts(table, sums[0], sums[1])
            else:
                sums += table.T
        return Totals(*sums)

    def label_counts(
        self, bucket: Array, shape: tuple[int, int], y: Array, fold: Array | None
    ) -> Array:
        kernels = _kernels(2 * bucket.size)  # a thread's share is enough
        if kernels is None:
            return super().label_counts(bucket, shape, y, fold)
        table = np.zeros((*shape[::-1], 2), np.uint32)
        kernels.count_rows(_frozen(bucket), _frozen(y), _part(fold, slice(None), _NO_FOLDS), table)
        return table.T

    def survivors(self, bucket: Array, keep: Array) -> Array:
        kernels = _kernels(bucket.size)
        if kernels is None:
            return super().survivors(bucket, keep)
        flags = _frozen(np.packbits(keep, bitorder="little"))
        step = 1 << 18

        def collect(start: int) -> Array:
            out = np.empty(step, np.int64)
            count = kernels.filter_rows(_frozen(bucket[start : start + step]), flags, start, out)
            return out[:count].copy()

        return np.concatenate(run_all(collect, range(0, bucket.size, step)))

    def evaluate(self, knots: Knots, x: Array, curve: Array | None = None) -> Array:
        kernels = _kernels(x.size)
        if kernels is None:
            return super().evaluate(knots, x, curve)
        n_curves = knots.edges.size - 1
        n_buckets = min(64 * knots.x.size, x.size // 4, 1 << 22) // n_curves
        buckets = build_map(knots.x[:: 1 + (knots.x.size >> 16)], n_buckets, pivots=False)
        jump = kernels.jump_table(buckets, _frozen(knots.x), knots.edges)
        following = np.arange(1, knots.x.size + 1)
        following[knots.edges[1:] - 1] -= 1
        pieces = np.column_stack([knots.x, knots.x[following], knots.y, knots.y[following]])
        out = np.empty(x.size)

        def fill(rows: slice) -> None:
            curves = _part(curve, rows, _NO_FOLDS)
            kernels.evaluate_rows(buckets, jump, pieces, _frozen(x[rows]), curves, out[rows])

        run_all(fill, split(x.size))
        return out

    def loss_sum(self, score: RowLoss, y: Array, p: Array, w: Array | None) -> float:
        if score.name != "log_loss" or y.dtype != np.uint8:
            return super().loss_sum(score, y, p, w)

        def piece(be: Backend, p: Array, y: Array, w: Array | None) -> float:
            given = np.subtract(1 - y, p, dtype=np.float64)
            given *= 1 - 2 * y.view(np.int8)  # the probability given to what happened
            np.clip(given, score.eps, 1 - score.eps, out=given)
            with np.errstate(divide="ignore"):
                return -be.weighted_sum(np.log(given, out=given), w)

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
        kernels = _kernels(x.size, ".sums")
        if kernels is None:
            return super().logistic_sums(features, theta, targets, x, y, w)
        kernel = functools.partial(kernels.logistic_sums, features, theta, targets)
        return _fused_sum(kernel, 10, x, y, w)

    def softmax_sums(
        self, logits: bool, smoothing: float, beta: float, x: Array, y: Array, w: Array | None
    ) -> Floats:
        kernels = _kernels(x.size, ".sums")
        if kernels is None:
            return super().softmax_sums(logits, smoothing, beta, x, y, w)
        if not (logits and smoothing):
            kernel = functools.partial(kernels.softmax_sums, logits, smoothing, beta)
            return _fused_sum(kernel, 8, x, y, w)

        def through_softmax(x: Array, y: Array, w: Array, sums: Floats) -> None:
            x = self.widen(x)
            p = Softmax(logits=True).values(self, x)
            p += smoothing
            p /= 1 + smoothing  # since the kernel clips at 1
            p[x < NEVER] = 0
            kernels.softmax_sums(False, 0.0, beta, _frozen(p), y, w, sums)

        return _fused_sum(through_softmax, 8, x, y, w)

    def scaling_sums(self, scaling: Scaling, x: Array, y: Array, w: Array | None) -> Floats:
        kernels = _kernels(x.size, ".scaling")
        if kernels is None:
            return super().scaling_sums(scaling, x, y, w)
        return scaling_passes.scaling_sums(kernels, scaling, x, y, w)

    def mapped(self, formula: Formula, x: Array) -> Array:
        if isinstance(formula, Scaling) and (kernels := _kernels(x.size, ".scaling")):
            return scaling_passes.scaled(kernels, formula, x)
        return super().mapped(formula, x)

    def binned_sums(self, edges: Floats, x: Array, y: Array, w: Array | None) -> Floats:
        kernels = _kernels(x.size, ".sums")
        if kernels is None:
            return super().binned_sums(edges, x, y, w)
        kernel = functools.partial(kernels.binned_sums, _frozen(edges))
        return _fused_sum(kernel, (edges.size + 1, 4), x, y, w).T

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
        kernels = _kernels(x.size, ".cells")
        if kernels is None:
            return super().cell_sums(edges, x, y, w, unit, stratum, n_strata)
        fences = _frozen(np.concatenate([[-np.inf], edges, [np.inf]]))
        shift = kernels.hint_shift(edges)

        def share(rows: slice) -> CellSums:
            own = CellSums.empty(edges.size + 1, n_strata, w is not None)
            optional = _part(w, rows, _NO_WEIGHTS), 1 / unit, _part(stratum, rows, _NO_CODES)
            columns = _frozen(x[rows]), _frozen(y[rows]), *optional
            kernels.total_cells(fences, shift, *columns, *own)
            return own

        # A thread's table must not outweigh its rows.
        found, *others = run_all(share, split(x.size, max(4 * edges.size * n_strata, 1 << 16)))
        for other in others:
            found.add(other)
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
        kernels = _kernels(x.size, ".tally")
        if kernels is None:
            return super().tally(table, rules, edges, x, y, w, keep)
        _, width, inner = x.shape
        step = max(1, _tuning.FUSED_VALUES // min(width, 32))
        kept = np.full(y.size if keep else 0, np.nan)

        def share(elements: slice) -> Array:
            own = np.zeros(table.size)
            for start in range(elements.start, elements.stop, step):
                part = slice(start, min(start + step, elements.stop))
                block = x[start // inner : -(-part.stop // inner)]  # copied only if it has gaps
                labels, weights = _frozen(self.widen(y[part])), _part(w, part, _NO_WEIGHTS)
                kernels.tally(
                    rules,
                    _frozen(edges),
                    _frozen(block),
                    start % inner,
                    labels,
                    weights,
                    own,
                    kept[part],
                )
            return own

        tables = run_all(share, split(y.size, max(1, (1 << 16) // width)))
        return add_all([table, *tables]), kept if keep else None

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
        kernels = _kernels(z.size, ".corrections")
        if kernels is None:
            return super().correction_sums(offsets, slopes, z, rest, y, w, codes)
        table = _frozen(np.column_stack([offsets, slopes]))

        def share(rows: slice) -> Floats:
            sums, (x, labels) = (
                np.zeros((offsets.size, 5)),
                (_frozen(c[rows]).ravel() for c in (z, y)),
            )
            others, weights = _part(rest, rows, _NO_WEIGHTS), _part(w, rows, _NO_WEIGHTS)
            kernels.correction_sums(
                table, x, others, labels, weights, _part(codes, rows, _NO_CODES), sums
            )
            return sums

        return add_all(run_all(share, split(len(z), max(1, (1 << 16) * len(z) // z.size)))).T

    def count_distinct(self, values: Array) -> int:
        kernels = _kernels(values.size // 8, ".distinct")  # a million sort before it would load
        if kernels is None:
            return super().count_distinct(values)
        values = _frozen(values)
        sizes = add_all(run_all(lambda rows: kernels.pile_sizes(values[rows]), split(values.size)))
        return sum(run_all(functools.partial(kernels.count_distinct, values, sizes), range(4)))

    def order(self, values: Array) -> Array:
        if values.dtype != np.float64 or not _tuning.PACKED_SORT_ROWS <= values.size < 1 << 28:
            return np.argsort(values)
        # NumPy sorts values several times as fast as it orders them, so each position rides in
        # the last bits of its value. That can only misplace values that differ in those bits.
        mask, bits = (1 << values.size.bit_length()) - 1, values.view(np.int64)
        keys = bits >> 63
        keys &= (1 << 63) - 1
        keys ^= bits  # integers in the order of the floats
        keys &= ~mask
        keys |= np.arange(values.size)
        keys.sort()
        close = np.flatnonzero((keys[1:] ^ keys[:-1]).view(np.uint64) <= mask)
        keys &= mask
        if close.size:
            doubtful = np.zeros(values.size, np.bool_)
            doubtful[close] = doubtful[close + 1] = True
            positions = keys[doubtful]
            keys[doubtful] = positions[np.argsort(values[positions], kind="stable")]
        return keys

    def segment_sum(self, values: Array, starts: Array) -> Array:
        are_short = values.shape[-1] < _tuning.LONG_SEGMENT * starts.size
        kernels = _kernels(values.size) if are_short else None
        if kernels is None:
            return np.add.reduceat(values, starts, axis=-1)
        out = np.empty((*values.shape[:-1], starts.size))
        rows = _frozen(values).reshape(-1, values.shape[-1])
        kernels.segment_sum(rows, _frozen(starts), out.reshape(-1, starts.size))
        return out

    def bin_sum(self, index: Array, values: Array, size: int) -> Array:
        if values.ndim > 1:
            return np.stack([self.bin_sum(index, row, size) for row in values])
        return np.bincount(index, values, size).astype(np.float64, copy=False)

    def pool(self, weight: Array, total: Array) -> Blocks:
        kernels = _kernels(weight.size)
        if kernels is None:
            return self._pool_with_scipy(weight, total)
        # Only the top of these stacks is ever touched, so their pages cost next to nothing.
        ends, sums = np.empty((weight.size, 2), np.int64), np.empty((weight.size, 3))
        count = kernels.pool(_frozen(weight), _frozen(total), ends, sums)
        return Blocks(*ends[:count].T.copy(), *sums[:count, :2].T.copy())

    def _pool_with_scipy(self, weight: Array, total: Array) -> Blocks:
        from scipy.optimize import isotonic_regression

        n_sets, n_points = weight.shape
        present = np.flatnonzero(weight > 0)
        weight, total = weight.ravel()[present], total.ravel()[present]
        edges = np.searchsorted(present, n_points * np.arange(n_sets + 1))
        mean = total / weight
        starts = np.concatenate(
            [
                low + isotonic_regression(mean[low:high], weights=weight[low:high]).blocks[:-1]
                for low, high in pairwise(edges)
                if low < high
            ]
        )
        last = present[np.append(starts[1:], present.size) - 1]
        sums = np.add.reduceat(weight, starts), np.add.reduceat(total, starts)
        # SciPy carries running means, whose rounding can part two blocks that are equal.
        return pool_blocks(np, Blocks(present[starts], last, *sums), n_points)

    def taut_string(
        self, weight: Array, total: Array, ends: Array, lam: Array, job_size: int
    ) -> tuple[Array, Array]:
        kernels = _kernels(_tuning.TAUT_STRING_PASSES * job_size)
        if kernels is None:
            return super().taut_string(weight, total, ends, lam, job_size)
        step = np.ones(weight.size, np.int8)
        stops = np.flatnonzero(ends) + 1

        def solve(rows: slice) -> None:
            penalty = float(lam[rows.start])
            kernels.taut_string(_frozen(weight[rows]), _frozen(total[rows]), penalty, step[rows])

        run_all(solve, list(map(slice, [0, *stops[:-1]], stops)))
        last = np.flatnonzero(step)
        return last, step[last] < 0

    def resample(
        self, key: int, batch: range, size: int, chance: Array | None, replace: bool = True
    ) -> tuple[Array, Array | None]:
        kernels = _kernels(len(batch) * size)
        if kernels is None:
            return super().resample(key, batch, size, chance, replace)
        sums = np.empty((1 if chance is None else 2, len(batch), size))
        chances = _part(chance, slice(None), _NO_WEIGHTS)
        kernels.resample(np.uint64(key), batch.start, replace, chances, sums)
        return sums[0], None if chance is None else sums[1]
