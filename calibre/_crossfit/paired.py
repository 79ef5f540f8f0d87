"""Intervals for the difference between two held-out losses."""

import math
from typing import NamedTuple

import numpy as np

from .._types import Array
from .out_of_fold import CrossFit

_LEVEL = 0.95


class Difference(NamedTuple):
    mean: float
    lower: float | None
    upper: float | None


class PairedInterval:
    """Student intervals for weighted means over held-out rows, by group where there are groups."""

    def __init__(self, trial: CrossFit) -> None:
        self.rows = rows = trial.held
        be, units, self.unit = rows.backend, rows.groups, None
        positions = trial.held_positions
        if units is None and positions is not None and np.bincount(positions).max() > 1:
            units = positions  # a row held out twice is still one row
        self.n_units = rows.observations()
        self.shares = be.full(len(rows), 1.0) if rows.w is None else rows.w
        self.shares = self.shares / rows.total_weight
        if units is not None:
            self.unit, self.size = be.from_host(units), int(units.max()) + 1
            self.n_units = be.count_nonzero(be.bin_sum(self.unit, self.shares, self.size))

    def __call__(self, values: Array) -> Difference:
        from scipy.special import stdtrit

        be, n = self.rows.backend, self.n_units
        mean = be.weighted_sum(values, self.shares)
        if n < 2:
            return Difference(mean, None, None)
        if self.unit is None and self.rows.count_unit is not None:
            variance = be.weighted_sum((values - mean) ** 2, self.shares) / (n - 1)
        else:
            pulls = self.shares * (values - mean)
            pulls = pulls if self.unit is None else be.bin_sum(self.unit, pulls, self.size)
            variance = be.weighted_sum(pulls**2, None) * n / (n - 1)
        margin = float(stdtrit(n - 1, (1 + _LEVEL) / 2)) * math.sqrt(variance)
        return Difference(mean, mean - margin, mean + margin)
