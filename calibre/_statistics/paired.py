"""Intervals for the difference between two held-out losses."""

from typing import NamedTuple

import numpy as np

from .._crossfit.out_of_fold import CrossFit
from .._totals.units import Spread, Units
from .._types import Array

_LEVEL = 0.95


class Difference(NamedTuple):
    mean: float
    lower: float | None
    upper: float | None


class PairedInterval:
    """Student intervals for weighted means over held-out rows, by group where there are groups."""

    def __init__(self, trial: CrossFit) -> None:
        self.rows = trial.held
        groups = self.rows.groups
        positions = trial.held_positions
        if groups is None and positions is not None and np.bincount(positions).max() > 1:
            groups = positions  # a row held out twice is still one row
        self._units = Units.of(self.rows, groups)
        self._mass = float(self.rows.backend.xp.sum(self._units.w))

    def __call__(self, values: Array) -> Difference:
        be = self.rows.backend
        units = self._units
        mean = be.weighted_sum(values, units.w) / self._mass
        if units.count < 2:
            return Difference(mean, None, None)
        variance = units.variance(be.weighted_sum(units.squares(values - mean), None))
        margin = Spread(variance, units.count - 1).margin(_LEVEL) / self._mass
        return Difference(mean, mean - margin, mean + margin)
