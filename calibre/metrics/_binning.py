"""Totals over bins of equal width or equal mass."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._data.options import check_integer
from .._data.rows import Rows
from .._solvers.points import Points
from .._types import Array
from .._utils.cached import cached_property
from ..backends._api import HOST, Backend, Floats, add_all
from ..exceptions import NotDistributedError

_LEAST_EXPONENT = {8: -125, 11: -13, 24: -125}
_MOST_TABLED_BINS = 1 << 12


def check_bins(n_bins: Any) -> int:
    return check_integer("n_bins", n_bins, 1, 2**24)


class Bins(NamedTuple):
    """Sums over the occupied bins, on the host."""

    weight: Floats
    events: Floats
    forecast: Floats
    count: Floats  # type: ignore[assignment]
    """Observations."""
    squares: Floats | None = None
    """Of importance weights, as shares of the heaviest."""

    @property
    def rate(self) -> Floats:
        return np.minimum(self.events / self.weight, 1.0)

    @property
    def mean(self) -> Floats:
        return np.minimum(self.forecast / self.weight, 1.0)

    def gap(self, norm: float) -> float:
        """Return the mass-weighted Lp mean of the gaps between rate and forecast."""
        gaps = np.abs(self.rate - self.mean)
        largest = float(gaps.max())
        if largest == 0 or norm == math.inf:
            return largest
        return largest * float(np.average((gaps / largest) ** norm, weights=self.weight)) ** (
            1 / norm
        )


def bin_edges(n_bins: int, bits: int) -> Floats:
    """Return the inner edges, rounded to a precision, so that a forecast of 0.3 meets 3 / 10."""
    edges = np.arange(1, n_bins) / n_bins
    if bits not in _LEAST_EXPONENT:
        return edges
    step = np.ldexp(1.0, np.maximum(np.frexp(edges)[1], _LEAST_EXPONENT[bits]) - bits)
    return np.round(edges / step) * step


def _piece_sums(edges: Floats, be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
    """Total a piece by the bins that it reaches, where there are too many for a table of all."""
    xp, x = be.xp, be.widen(x)
    names, index = xp.unique_inverse(xp.searchsorted(be.from_host(edges), x, side="right"))
    weight = be.full(x.shape[0], 1.0) if w is None else w
    columns = [weight, weight * be.widen(y), weight * x, be.widen(weight > 0)]
    sums = [be.bin_sum(index, column, names.shape[0]) for column in columns]
    return be.to_host(xp.stack([be.widen(names), *sums]))


def _join_sums(pieces: list[Floats]) -> Floats:
    table = np.concatenate(pieces, axis=1)
    names, index = np.unique(table[0], return_inverse=True)
    return np.vstack([names, HOST.bin_sum(index, table[1:], names.size)])


def equal_width(rows: Rows, edges: Floats) -> Bins:
    columns = rows.x, rows.y, rows.w
    if edges.size < _MOST_TABLED_BINS:
        sums = rows.source.reduce(
            add_all, lambda be, *c: be.binned_sums(edges, *c), *columns, whole=True
        )
    else:
        sums = rows.source.reduce(_join_sums, partial(_piece_sums, edges), *columns)[1:]
    weight, events, forecast, count = sums[:, sums[0] > 0]
    unit = rows.count_unit
    return Bins(weight, events, forecast, count if unit is None else weight * unit)


class Ordered:
    """Forecasts in order, pooled where equal, from which any number of binnings are cut."""

    def __init__(self, rows: Rows) -> None:
        if not rows.source.in_memory:
            raise NotDistributedError("Binning by equal mass, or with details,")
        self.rows = rows = rows.weighted_only()
        self.backend = rows.backend
        self.points = Points(rows.backend, rows.x, rows.y, rows.w)
        weight, events, _ = self.points.totals()
        self.weight, self.events = weight[0, :], events[0, :]
        self.slack = 0.0 if rows.count_unit else 1e-12
        """Running sums of fractions carry rounding, which must not move an edge."""
        self._made: dict[int, Bins] = {}

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def before(self) -> Array:
        """The weight before each distinct forecast, and then all of it."""
        return self.backend.xp.cumulative_sum(self.weight, include_initial=True)

    @cached_property
    def mass(self) -> float:
        return float(self.before[-1])

    @cached_property
    def _columns(self) -> list[Array]:
        points = self.points
        columns = [self.weight, self.events, self.weight * points.x]
        if points.w is not None and self.rows.count_unit is None:
            relative = points.w / self.rows.weight_range[1]
            ones = self.backend.xp.ones_like(relative)
            columns += [points.pooled(ones), points.pooled(relative**2)]
        return columns

    def edge(self, k: Array, n_bins: Array | int) -> Array:
        """Return the first point after k of ``n_bins`` equal shares of the weight."""
        share = k * self.mass / n_bins * (1 - self.slack)
        return self.backend.xp.searchsorted(self.before[:-1], share)

    def starts(self, n_bins: int) -> Array:
        """Return the first point of each occupied bin."""
        be = self.backend
        edges = self.edge(be.widen(be.arange(n_bins)), n_bins)
        edges = be.take(edges, be.run_starts(edges))
        return edges[:-1] if int(edges[-1]) == len(self) else edges

    def between(self, starts: Array) -> Bins:
        be = self.backend
        sums = list(be.to_host(be.xp.stack([be.segment_sum(c, starts) for c in self._columns])))
        if self.rows.count_unit is not None:
            sums.append(sums[0] * self.rows.count_unit)
        return Bins(*sums)

    def equal_mass(self, n_bins: int) -> Bins:
        if n_bins not in self._made:
            self._made[n_bins] = self.between(self.starts(n_bins))
        return self._made[n_bins]

    def without_single_rows(self, n_bins: int) -> Bins:
        """Return the most equal-mass bins, up to ``n_bins``, that each hold two observations."""
        xp, unit = self.backend.xp, self.rows.count_unit
        before = self.before
        if unit is None:
            before = xp.cumulative_sum(self._columns[3], include_initial=True)
        for count in range(min(n_bins, self.rows.observations() // 2), 1, -1):
            edges = xp.concat([xp.take(before, self.starts(count)), before[-1:]])
            if float(xp.min(edges[1:] - edges[:-1])) * (unit or 1.0) >= 2:
                return self.equal_mass(count)
        return self.equal_mass(1)

    def debiased_square(self, n_bins: int) -> float:
        """Return the squared L2 error less what sampling noise adds to it."""
        if self.rows.observations() < 2:
            raise ValueError("The debiased error needs at least two observations, found one.")
        bins = self.without_single_rows(n_bins)
        size = bins.count
        if bins.squares is not None:  # Kish's effective size
            size = (bins.weight / self.rows.weight_range[1]) ** 2 / np.maximum(bins.squares, 1e-300)
        spread = bins.rate * (1 - bins.rate)
        noise = np.divide(spread, size - 1, out=np.zeros_like(spread), where=size > 1)
        return float(np.average((bins.rate - bins.mean) ** 2 - noise, weights=bins.weight))

    def debiased(self, n_bins: int) -> float:
        return math.sqrt(max(0.0, self.debiased_square(n_bins)))
