"""Rows in forecast order, with their independent units."""

from typing import NamedTuple

import numpy as np

from .._data.rows import Rows
from .._solvers.points import Points
from .._totals.units import Units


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
