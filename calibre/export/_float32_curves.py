"""A curve of a converted score, as a curve of the score itself that float32 can search."""

import math

import numpy as np

from ..backends._api import Floats
from ..calibrators._inverse import rounded_up
from ._bounds import values_at
from ._conversions import Conversion
from ._digits import ERROR, LARGEST_FLOAT32

_CHORD_ERROR = 5e-7
"""Times the root of ``min(y, 1 - y)``, so that small probabilities keep some digits too."""
_HIGHEST_STAIR = 5e-6


def _with_treads(conversion: Conversion, curve: tuple[Floats, Floats]) -> Floats:
    """Return the knots, and each converted value on a slope that holds so few that it is stairs."""
    x, y = curve
    if not conversion.steps:
        return x
    treads = conversion.values(conversion.least_passing(x[:-1])) - x[:-1]
    counts = np.diff(x) / treads
    stairs = np.flatnonzero((counts > 1) & (np.abs(np.diff(y)) > _HIGHEST_STAIR * counts))
    return np.concatenate([x, *(np.arange(x[at], x[at + 1], treads[at]) for at in stairs)])


def _refined(
    conversion: Conversion, curve: tuple[Floats, Floats], x: Floats, dtype: type
) -> tuple[Floats, Floats]:
    """Add knots until chords will do, and return all with their values.

    For ``exp`` and the sigmoid ``|g''| <= g'``, so a chord is off by at most ``rise * width / 8``.
    """
    while True:
        y = values_at(curve, conversion.values(x))
        if conversion.is_straight:
            return x, y
        room = np.sqrt(np.maximum(np.minimum(y, 1 - y), 1e-12))
        errors = np.abs(np.diff(y)) * np.diff(x) / 8
        is_loose = errors > _CHORD_ERROR * np.minimum(room[:-1], room[1:])
        middles: Floats = (x[:-1] / 2 + x[1:] / 2)[is_loose].astype(dtype)
        finer = np.union1d(x, middles)
        if finer.size == x.size:
            return x, y
        x = finer


def _widened(x: Floats, firsts: Floats, stops: Floats) -> Floats:
    """Move out the knots around each range of scores that converts to one knot of the curve.

    A training row lies in that range, and must still do so with the error of its log-odds.
    """
    ends = np.array([firsts, stops])
    margins = ERROR * np.maximum(1, np.abs(ends) / 100)
    is_wide = stops - firsts > 2 * margins.sum(axis=0)
    moved = x.copy()
    shifts = np.zeros(x.size)
    for sign, end, margin in zip((-1, 1), ends[:, is_wide], margins[:, is_wide], strict=True):
        shifts[np.searchsorted(x, end)] += sign * margin
    at = np.flatnonzero(shifts[1:]) + 1
    moved[at] += shifts[at]
    moved[at - 1] = np.nextafter(moved[at], -math.inf)
    return moved


@np.errstate(all="ignore")
def of_the_source(conversion: Conversion, curve: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    """Return knots on both sides of each of the curve's, with the library's values there.

    They are float32 numbers, unless the source is log-odds, which are held to more digits.
    """
    knots = _with_treads(conversion, curve)
    firsts = np.clip(conversion.least_reaching(knots), -LARGEST_FLOAT32, LARGEST_FLOAT32)
    stops = np.clip(conversion.least_passing(knots), -LARGEST_FLOAT32, LARGEST_FLOAT32)
    is_pair = conversion.is_of_log_odds
    dtype = np.float64 if is_pair else np.float32
    after = np.union1d(firsts, stops)
    after = after if is_pair else rounded_up(after, np.float32)
    before = np.nextafter(after.astype(dtype), dtype(-math.inf))
    # With a knot at zero, no width overflows.
    x = np.unique(
        np.clip(np.concatenate([before, after, [0.0]]), -LARGEST_FLOAT32, LARGEST_FLOAT32)
    )
    x, y = _refined(conversion, curve, x, dtype)
    x = _widened(x, firsts, stops) if is_pair else x
    changes = np.diff(y) != 0
    is_needed = np.append(True, changes) | np.append(changes, False)
    return x[is_needed], y[is_needed]
