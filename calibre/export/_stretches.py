"""A curve as straight stretches, which may jump from one to the next, and as fewer of them."""

import math
from typing import NamedTuple

import numpy as np

from ..backends._api import Floats

_EXACT_SHARE = 1e-11
"""Of ``min(y, 1 - y)``: the rounding of coefficients in a curve that is not thinned."""
_ROUNDING_SHARE = 0.1
"""Of the error that a thinned curve is allowed."""
_COST_OF_A_SLOPE = 1.6
"""The length of a sloping stretch's text, over that of a flat one's."""


class Stretches(NamedTuple):
    """Stretch i holds ``start[i] <= x < start[i + 1]``. The first and the last are flat."""

    start: Floats
    left: Floats
    right: Floats
    """The value that it tends to at its end."""
    slack: Floats
    """The error that rounding its coefficients may add."""

    @property
    def end(self) -> Floats:
        return np.append(self.start[1:], math.inf)

    def merged(self) -> "Stretches":
        """Join flat neighbours that have one value."""
        is_flat = self.left == self.right
        repeats = is_flat[1:] & is_flat[:-1] & (self.left[1:] == self.left[:-1])
        return Stretches(*(column[np.append(True, ~repeats)] for column in self))


def shortest(value: float, slack: float) -> float:
    """Return a number with few decimal digits, within the slack of a value."""
    if not 0 < slack < math.inf:
        return float(value)
    if abs(value) <= slack:
        return 0.0
    decimals = -math.floor(math.log10(slack))
    candidates = (round(float(value), count) for count in (decimals - 1, decimals))
    return next((each for each in candidates if abs(each - value) <= slack), float(value))


@np.errstate(under="ignore")
def are_steps(knots: Floats) -> np.ndarray:
    """Say of each two neighbouring knots whether no float of their type lies between them."""
    return np.nextafter(knots[:-1], knots[1:]) == knots[1:]


def stretches_of(x: Floats, y: Floats) -> Stretches:
    """Return a stretch before the knots, and one from each."""
    left = np.append(y[0], y)
    right = np.concatenate([y[:1], np.where(are_steps(x), y[:-1], y[1:]), y[-1:]])
    # A lone slope is not rounded, so that it ties with the flat stretch before it.
    slopes = left != right
    has_company = np.roll(slopes, 1) | np.roll(slopes, -1)
    room = np.abs([left, right, 1 - left, 1 - right]).min(axis=0)
    return Stretches(np.append(-math.inf, x), left, right, _EXACT_SHARE * room * has_company)


def _flat_range(left: Floats, right: Floats, allowed: Floats) -> tuple[Floats, Floats]:
    """Return the least and the greatest value that can stand for the first 1, 2, ... stretches."""
    floors = np.maximum.accumulate(np.maximum(left, right) - allowed)
    ceilings = np.minimum.accumulate(np.minimum(left, right) + allowed)
    fits = floors <= ceilings
    return floors[fits], ceilings[fits]


def _level(curve: Stretches, first: int, stop: int, floor: float, ceiling: float) -> float:
    """Return a short value for some stretches, which goes at most halfway to their neighbours'."""
    before = (curve.left[first] + curve.right[max(first - 1, 0)]) / 2
    after = (curve.right[stop - 1] + curve.left[min(stop, curve.left.size - 1)]) / 2
    reach = np.concatenate([curve.left[first:stop], curve.right[first:stop], [before, after]])
    least = max(floor, reach.min())
    most = min(ceiling, reach.max())
    value = shortest(least + (most - least) / 2, (most - least) / 2)
    return float(min(max(value, least), most))


def _chord(end: Floats, left: Floats, right: Floats, allowed: Floats) -> tuple[int, bool]:
    """Return how many stretches one chord can stand for, and whether a longer one might.

    ``end`` counts from the first start. Each stretch's two ends narrow the cone of slopes that stay
    close enough (Sklansky and Gonzalez 1980), and a chord fits if its slope is in the cone.
    """
    start = np.append(0.0, end[:-1])
    left, right = left - left[0], right - left[0]
    least = np.maximum.accumulate(np.fmax((left - allowed) / start, (right - allowed) / end))
    most = np.minimum.accumulate(np.fmin((left + allowed) / start, (right + allowed) / end))
    slopes = right / end
    fits = (least <= slopes) & (slopes <= most) & np.isfinite(slopes) & np.isfinite(end)
    return int(np.flatnonzero(fits).max(initial=0)) + 1, bool(least[-1] <= most[-1])


@np.errstate(all="ignore")
def thinned(curve: Stretches, allowed: Floats) -> Stretches:
    """Cover the stretches, from the left, with the longest flat ones or chords that keep close.

    No new stretch passes a neighbour, so a rising curve still rises.
    """
    ends = curve.end
    kept = []
    first = 0
    while first < ends.size:
        size = 16
        may_go_on = True
        while may_go_on:
            size *= 2
            ahead = slice(first, first + size)
            sides = curve.left[ahead], curve.right[ahead]
            floors, ceilings = _flat_range(*sides, allowed[ahead])
            n_flat = floors.size
            widths = ends[ahead] - curve.start[first]
            n_chord, is_open = _chord(widths, *sides, (1 - _ROUNDING_SHARE) * allowed[ahead])
            may_go_on = first + size < ends.size and (n_flat == size or (is_open and first > 0))
        if n_flat * _COST_OF_A_SLOPE >= n_chord:
            value = _level(curve, first, first + n_flat, floors[-1], ceilings[-1])
            kept.append((curve.start[first], value, value, 0.0))
            first += n_flat
        else:
            stop = first + n_chord
            slack = _ROUNDING_SHARE * allowed[first:stop].min()
            kept.append((curve.start[first], curve.left[first], curve.right[stop - 1], slack))
            first = stop
    return Stretches(*np.transpose(kept))
