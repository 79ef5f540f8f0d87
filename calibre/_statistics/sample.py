"""Rows in forecast order, and the sampling variance of a sum over them."""

import math
from typing import NamedTuple

import numpy as np

from .._data.rows import Rows
from .._solvers.points import Points
from .._totals.units import Spread, Units
from .._types import Array


class Interval(NamedTuple):
    estimate: float = np.nan
    lower: float = np.nan
    upper: float = np.nan


class Sample:
    """Rows of positive weight, sorted by forecast, with their independent units."""

    def __init__(self, rows: Rows) -> None:
        self.backend = rows.backend
        self.rows = rows
        self.are_counts = rows.count_unit is not None
        self.points = points = Points(rows.backend, rows.x, rows.y, None)
        self.p = points.spread(points.x)
        self.y = points.y
        self.units = Units.of(rows, rows.groups, points.order)
        if rows.groups is not None and self.units.count < 2:
            raise ValueError("groups must name at least two groups, found one.")
        self.w = self.units.w
        self.v = self.w if self.are_counts else self.units.per_observation(self.w * self.w)
        """What multiplies a row's squared influence, in a variance."""

    def sums(self, *columns: Array) -> list[float]:
        """Return each column's sum, in one read of the device."""
        xp = self.backend.xp
        return self.backend.to_host(xp.stack([xp.sum(column) for column in columns])).tolist()

    def spread(self, influence: Array, least: float = 0.0) -> Spread:
        """Return the sandwich variance of ``sum of w * influence``, whose terms total zero.

        It is no less than ``least``, nor than it would be without the groups. The degrees of
        freedom are Satterthwaite's, which are few where a few units make up most of the variance.
        """
        units = self.units
        terms = units.ungrouped().squares(influence)
        own_square = influence * influence if self.are_counts else units.per_observation(terms)
        squares, fourths = self.sums(terms, terms * own_square)
        if units.index is not None:
            least = max(least, squares)
            terms = units.squares(influence)
            squares, fourths = self.sums(terms, terms * terms)
        excess = fourths - squares**2 / units.count
        freedom = min(units.count - 1, 2 * squares**2 / excess if excess > 0 else math.inf)
        return Spread(max(units.variance(squares), least), max(freedom, 1.0))
