"""Rows in forecast order, and the sampling variance of a sum over them."""

from typing import NamedTuple

import numpy as np

from .._data.rows import Rows
from .._solvers.points import Points
from .._types import Array
from ._segment_sums import scaled_weights


class Interval(NamedTuple):
    estimate: float = np.nan
    lower: float = np.nan
    upper: float = np.nan


class Spread(NamedTuple):
    variance: float
    freedom: float
    """Degrees of freedom, which are few where a few units make up most of the variance."""

    def margin(self, level: float) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(self.freedom, (1 + level) / 2) * np.sqrt(self.variance))


class Sample:
    """Rows of positive weight, sorted. The independent units are groups, or else observations."""

    def __init__(self, rows: Rows) -> None:
        be = self.backend = rows.backend
        self.rows, self.are_counts = rows, rows.count_unit is not None
        self.points = points = Points(be, rows.x, rows.y, scaled_weights(rows))
        self.p, self.y = points.spread(points.x), points.y
        self.w = be.full(len(rows), 1.0) if points.w is None else points.w
        self.v = self.w if self.are_counts else self.w * self.w
        """What multiplies a row's squared influence, in a variance."""
        self.group: Array | None = None
        self.n_units = rows.observations()
        if rows.groups is not None:
            number = np.cumsum(np.bincount(rows.groups) > 0) - 1
            self.n_units = int(number[-1]) + 1
            if self.n_units < 2:
                raise ValueError("groups must name at least two groups, found one.")
            self.group = be.take(be.from_host(number[rows.groups]), points.order)

    def sums(self, *columns: Array) -> list[float]:
        """Return each column's sum, in one read of the device."""
        xp = self.backend.xp
        return self.backend.to_host(xp.stack([xp.sum(column) for column in columns])).tolist()

    def by_group(self, values: Array) -> Array:
        return self.backend.bin_sum(self.group, values, self.n_units)

    def spread(self, influence: Array, least: float = 0.0) -> Spread:
        """Return the sandwich variance of ``sum of w * influence``, whose terms total zero.

        It is no less than ``least``, nor than it would be without the groups. The degrees of
        freedom are Satterthwaite's, from the variance of the units' squares.
        """
        n, square = self.n_units, influence * influence
        terms = self.v * square
        variance, fourth = self.sums(terms, terms * (square if self.are_counts else terms))
        if self.group is not None:
            least = max(least, variance)
            terms = self.by_group(self.w * influence) ** 2
            variance, fourth = self.sums(terms, terms * terms)
        excess = fourth - variance**2 / n
        freedom = min(n - 1, 2 * variance**2 / excess) if excess > 0 else n - 1
        return Spread(max(variance * n / max(n - 1, 1), least), max(freedom, 1.0))

    def effective_units(self, flags: Array) -> float:
        """Return Kish's effective number of units among the rows flagged by 1."""
        weight, squares = self.w * flags, self.v * flags
        if self.group is not None:
            squares = self.by_group(weight) ** 2
        total, square = self.sums(weight, squares)
        return total**2 / square if square else 0.0
