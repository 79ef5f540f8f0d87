"""An array library and a device: transfers, small array helpers, and passes over rows in pieces."""

import functools
import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

import numpy as np

from . import _tuning
from ._row_view import RowView, as_array
from ._types import Array, Export, add_all

T = TypeVar("T")
D = TypeVar("D", bound="Device")
F = TypeVar("F", bound=Callable[..., Any])


class Device:
    """The array namespace ``xp`` and one of its devices. ``export`` converts public results."""

    tuning = _tuning.PORTABLE
    writable = False
    """Whether arrays can be written in place, which the standard does not promise."""
    result_type: type[np.floating[Any]] = np.float64
    """The float type that :meth:`export` rounds results to."""
    half_from_bits: Callable[..., Array] | None = None
    """Set by a backend that reads half precision without a float32 copy. It takes the scores
    viewed as int16 and whether they are bfloat16, and returns what :meth:`decoded` reads."""
    table_bytes: float = math.inf
    """A table of bucket totals that is larger than this is filled in two rounds."""
    gpu: int | None = None
    """The number of the CUDA device that computes, if one does."""
    caveat: str | None = None
    """A warning for every call, if the work cannot run on the scores' device."""
    hint: str | None = None
    """A warning, given once in a process, on how this device could be faster."""

    def __init__(self, xp: Any, device: Any, export: Export | None = None) -> None:
        self.xp = xp
        self.device = device
        self._export = export

    @property
    def name(self) -> str:
        return str(self.device) if self.gpu is None else f"cuda:{self.gpu}"

    def prefers_sorting(self, n_rows: int) -> bool:
        """Say whether an isotonic fit should sort all its rows."""
        return n_rows < self.tuning.sort_free_rows

    def prefers_host(self, work: str, size: int) -> bool:
        """Say whether a kind of work in ``HOST_SIZES`` is too small to be worth a GPU."""
        return self.gpu is not None and size <= _tuning.HOST_SIZES[work]

    def scope(self) -> AbstractContextManager[object]:
        """Return the context in which all work on this backend must run."""
        return nullcontext()

    def queue(self) -> Hashable:
        """Identify the current stream of work. Work on one stream runs in order."""
        return self.xp.__name__, self.name

    def wait(self) -> None:
        """Wait for all work on the device, on any stream."""

    def from_host(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array, device=self.device, copy=True)

    def to_host(self, array: Array) -> np.ndarray:
        return np.from_dlpack(array, device="cpu")

    def export(self, array: Array) -> Any:
        """Convert a result to the array library that the caller used."""
        return array if self._export is None else self._export(array)

    def export_exact(self, array: Array) -> Any:
        """Convert rows for a user's calibrator or metric: like :meth:`export`, without rounding."""
        return self.export(array)

    def receive(self, source: "Device", array: Array) -> Array:
        """Move an array here from the backend that holds it."""
        if source.xp is self.xp and source.device == self.device:
            return array
        with source.scope():
            array = source.to_host(array)
        return self.from_host(array)

    def compact(self, array: Array) -> Array:
        """Return a column as contiguous memory, if the primitives need that."""
        return array

    def decoded(self, scores: Array) -> Array:
        """Convert the result of ``half_from_bits`` to float32. Other floats are unchanged."""
        return scores

    def widen(self, array: Array) -> Array:
        """Return the values as float64, exactly."""
        return self.xp.astype(as_array(array), self.xp.float64, copy=False)

    def arange(self, *limits: int) -> Array:
        return self.xp.arange(*limits, dtype=self.xp.int64, device=self.device)

    def full(self, size: int, value: float) -> Array:
        return self.xp.full(size, value, dtype=self.xp.float64, device=self.device)

    def take(self, array: Array | None, index: Array) -> Array:
        """Return the rows at some positions, or ``None`` if the array is ``None``."""
        if isinstance(array, RowView):
            return array.take(index)
        return None if array is None else self.xp.take(array, index, axis=0)

    def clamp(self, array: Array, low: float, high: float) -> Array:
        """Clip, keeping NaN, without the host reads that ``xp.clip`` costs on some devices."""
        xp = self.xp
        bounds = xp.astype(self.from_host(np.array([low, high])), array.dtype)
        return xp.minimum(xp.maximum(array, bounds[0]), bounds[1])

    def each(self, function: Callable[[Any], T], items: list[Any]) -> list[T]:
        """Apply a function to independent items, in parallel where the device can."""
        return [function(item) for item in items]


def each_piece(backend: D, function: Callable[..., T], *arrays: Array | None) -> list[T]:
    """Collect ``function(backend, *pieces)`` over slices of the rows, to keep temporaries small.

    Any array but the first may be ``None``.
    """
    first: Array = arrays[0]
    n_rows, step = first.shape[0], max(1, backend.tuning.piece_size // math.prod(first.shape[1:]))

    def visit(start: int) -> T:
        rows = slice(start, min(start + step, n_rows))
        return function(backend, *(None if a is None else a[rows, ...] for a in arrays))

    return backend.each(visit, list(range(0, max(n_rows, 1), step)))


def map_pieces(backend: D, function: Callable[..., Array], *arrays: Array | None) -> Array:
    """Concatenate ``function(backend, *pieces)``: float64 values shaped like the first array."""
    if not backend.writable:
        pieces = each_piece(backend, function, *arrays)
        return pieces[0] if len(pieces) == 1 else backend.xp.concat(pieces)
    first: Array = arrays[0]
    out = backend.xp.empty(first.shape, dtype=backend.xp.float64)

    def fill(be: D, target: Array, *pieces: Array | None) -> None:
        target[...] = function(be, *pieces)

    each_piece(backend, fill, out, *arrays)
    return out


def summed_over_pieces(function: F) -> F:
    """Decorate a sum over rows, which are its last three arguments, to work a piece at a time."""

    @functools.wraps(function)
    def total(backend: Device, *arguments: Any) -> Any:
        def piece(be: Device, *rows: Array) -> Any:
            return function(be, *arguments[:-3], *rows)

        return add_all(each_piece(backend, piece, *arguments[-3:]))

    return cast(F, total)
