"""Totals of the rows by bin of the forecast, computed in one pass without sorting."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .._inputs.forecasts import Forecasts
from .._inputs.rows import Rows
from .._types import Array
from ..backends._api import HOST, Backend, Floats, add_all

_MIN_EXPONENT = {8: -125, 11: -13, 24: -125}
"""The exponent of the smallest normal bfloat16, float16 and float32, by bits of precision."""
_MAX_DENSE_BINS = 1 << 14
"""Beyond this, only occupied bins are totalled, since a table of all takes too much memory."""
_MAX_UNEVEN_EDGES = 256
"""The compiled kernel guesses a bin as if the edges were even, and searches linearly from there."""
_SAMPLED_ROWS = 1 << 14
TAIL_LEVELS = np.sin(np.linspace(0, np.pi / 2, 13)[1:-1]) ** 2
"""The quantiles at which two samples are compared: closer in the tails, where change shows most."""


class Bins(NamedTuple):
    """Sums over the rows of each bin, on the host."""

    weight: Floats
    events: Floats
    """The sum of weight times outcome."""
    forecast: Floats
    """The sum of weight times forecast."""
    observations: Floats
    squares: Floats | None = None
    """The sum of ``(w / heaviest)**2``, or ``None`` if the weights count observations."""
    heaviest: float = 1.0

    @property
    def rate(self) -> Floats:
        return np.minimum(self.events / self.weight, 1.0)

    @property
    def mean(self) -> Floats:
        return np.minimum(self.forecast / self.weight, 1.0)

    @property
    def size(self) -> Floats:
        """Each bin's effective sample size: Kish's ``sum(w)**2 / sum(w**2)``."""
        if self.squares is None:
            return self.observations
        return (self.weight / self.heaviest) ** 2 / np.maximum(self.squares, 1e-300)

    def error(self, norm: float) -> float:
        """Return the mass-weighted Lp mean of the gaps between event rate and mean forecast."""
        gaps = np.abs(self.rate - self.mean)
        largest = float(gaps.max())
        if largest == 0 or norm == math.inf:
            return largest
        mean_power = float(np.average((gaps / largest) ** norm, weights=self.weight))
        return largest * mean_power ** (1 / norm)

    def occupied(self) -> "Bins":
        has_weight = self.weight > 0
        squares = None if self.squares is None else self.squares[has_weight]
        weight, events, forecast, observations = (column[has_weight] for column in self[:4])
        return Bins(weight, events, forecast, observations, squares, self.heaviest)


def at_precision(edges: Floats, bits: int) -> Floats:
    """Round edges as the forecasts were rounded, so that a float32 0.7 reaches an edge of 0.7."""
    if bits not in _MIN_EXPONENT:
        return edges
    step = np.ldexp(1.0, np.maximum(np.frexp(edges)[1], _MIN_EXPONENT[bits]) - bits)
    return np.round(edges / step) * step


def bin_edges(n_bins: int, bits: int) -> Floats:
    """Return the inner edges of bins of equal width."""
    return at_precision(np.arange(1, n_bins) / n_bins, bits)


def _sparse_sums(edges: Floats, be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
    """Return a (5, occupied bins) array: each bin's index, and then its four sums."""
    xp = be.xp
    x = be.widen(x)
    numbers, index = xp.unique_inverse(be.digitize(edges, x))
    weight = be.full(x.shape[0], 1.0) if w is None else w
    columns = [weight, weight * be.widen(y), weight * x, be.widen(weight > 0)]
    sums = [be.bin_sum(index, column, numbers.shape[0]) for column in columns]
    return be.to_host(xp.stack([be.widen(numbers), *sums]))


def _add_sparse(pieces: list[Floats]) -> Floats:
    table = np.concatenate(pieces, axis=1)
    numbers, index = np.unique(table[0], return_inverse=True)
    return np.vstack([numbers, HOST.bin_sum(index, table[1:], numbers.size)])


def _as_bins(rows: Rows, sums: Floats) -> Bins:
    weight, events, forecast, n_rows = sums
    unit = rows.count_unit
    return Bins(weight, events, forecast, n_rows if unit is None else weight * unit)


def between_edges(rows: Rows, edges: Floats, are_even: bool = False) -> Bins:
    """Total the rows in every bin, empty or not, given the inner edges."""

    def part(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
        kernels = type(be) if are_even or edges.size <= _MAX_UNEVEN_EDGES else Backend
        return kernels.binned_sums(be, edges, x, y, w)

    return _as_bins(rows, rows.source.reduce(add_all, part, rows.x, rows.y, rows.w, whole=True))


def equal_width(rows: Forecasts, n_bins: int) -> Bins:
    """Total the rows in bins of equal width, and return the occupied bins."""
    edges = bin_edges(n_bins, rows.bits)
    if edges.size < _MAX_DENSE_BINS:
        return between_edges(rows, edges, are_even=True).occupied()
    table = rows.source.reduce(_add_sparse, partial(_sparse_sums, edges), rows.x, rows.y, rows.w)
    return _as_bins(rows, table[1:]).occupied()


def quantile_edges(scores: Floats, weights: Floats, levels: Floats) -> Floats:
    """Return an edge in the gap nearest to each quantile. Tied scores share a bin."""
    scores, index = np.unique(scores, return_inverse=True)
    cumulative = np.cumsum(np.bincount(index, weights))
    below = np.searchsorted(cumulative[:-2] + cumulative[1:-1], 2 * levels * cumulative[-1])
    # An edge halfway between two scores also separates their float32 copies.
    return np.unique(scores[below] + scores.take(below + 1, mode="clip")) / 2


def in_old_quantile_bins(old: Rows, new: Rows) -> tuple[Bins, Bins]:
    """Total old and new scores between the quantiles of a sample of the old."""
    sample = old.host_sample(_SAMPLED_ROWS)
    assert sample is not None
    edges = quantile_edges(sample[0], sample[2], TAIL_LEVELS)
    return between_edges(old, edges), between_edges(new, edges)
