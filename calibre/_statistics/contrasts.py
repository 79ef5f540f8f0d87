"""Paired differences between the figures of two models on the same rows."""

import math
from dataclasses import replace
from typing import NamedTuple

from .._data.forecasts import Forecasts
from .._data.rows import Rows
from .._totals.units import Units
from .._types import Array
from .estimators import auc_with_influence
from .sample import Sample


class Estimate(NamedTuple):
    """A figure, whose error is about ``sum of w * influence`` over the rows."""

    value: float
    influence: Array


class Contrast(NamedTuple):
    difference: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    p_value: float = math.nan


def mean_of(units: Units, losses: Array) -> Estimate:
    total, mass = units.totals(units.w * losses, units.w)
    return Estimate(total / mass, (losses - total / mass) / mass)


def _auc_of_column(rows: Rows) -> Estimate | None:
    sample = Sample(replace(rows, groups=None))
    if (found := auc_with_influence(sample)) is None:
        return None
    value, influence = found
    return Estimate(value, rows.backend.scatter(sample.points.order, influence, len(rows)))


def auc_of(rows: Forecasts) -> Estimate | None:
    """Return the AUC; for a matrix, the mean over the classes that occur, each against the rest."""
    if not rows.n_classes:
        return _auc_of_column(rows)
    chances = rows.as_probabilities()
    n_found = 0
    value = 0.0
    influence = rows.backend.full(len(rows), 0.0)
    for number in range(rows.n_classes):
        if found := _auc_of_column(chances.column(number)):
            n_found += 1
            value += found.value
            influence = influence + found.influence
    return Estimate(value / n_found, influence / n_found) if n_found else None


def contrast(units: Units, first: Estimate, second: Estimate, level: float) -> Contrast:
    """Return the second less the first, with Student's interval."""
    difference = second.value - first.value
    if units.count < 2:
        return Contrast(difference)
    spread = units.spread(second.influence - first.influence)
    margin = spread.margin(level)
    return Contrast(
        difference, difference - margin, difference + margin, spread.p_value(difference)
    )
