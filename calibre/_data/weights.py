"""The rules for weights."""

import math
from dataclasses import replace

from .._types import Array
from ..backends._api import Backend
from .columns import finite_range, refuse_values, widened
from .rows import Rows

_WEIGHT_BINADES = 1200
"""With the limit on targets, this keeps sums of weighted squares from overflowing or vanishing."""


def with_weights(rows: Rows, array: Array) -> Rows:
    source, name = rows.source, "sample_weight"
    w = widened(source, array)
    least, high = finite_range(source, name, w)
    if least < 0:
        refuse_values(source, name, "must not be negative", w, lambda xp, a: a < 0)
    if high == 0:
        raise ValueError(f"{name} must have a positive value, found all zeros.")
    if least == high:
        return replace(rows, weight_unit=high)

    def lightest(be: Backend, piece: Array) -> float:
        positive = be.xp.where(piece > 0, piece, be.xp.full_like(piece, high))
        return float(be.xp.min(positive)) if piece.shape[0] else high

    low = least or source.reduce(min, lightest, w)
    small, large = math.frexp(low)[1], math.frexp(high)[1]
    if large - small > _WEIGHT_BINADES:
        raise ValueError(
            f"{name} spans too wide a range to be summed in float64, from {low:g} to {high:g}. "
            "Set the negligible weights to zero."
        )
    unit = 1.0
    if small < -200 or large > 200:
        unit = math.ldexp(0.5, (small + large) // 2)  # a power of two, so dividing is exact
        w = source.map(lambda _, part: part / unit, w)
    extent = (low / unit, high / unit)
    return replace(rows, w=w, weight_unit=unit, weight_range=extent, has_weightless=least == 0)
