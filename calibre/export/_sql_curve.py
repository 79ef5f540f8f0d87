"""A curve in SQL: a balanced tree of ``CASE``, whose leaves are flat or a run of slopes.

A run that starts at height y with slope s, and whose slope changes by ``2 c[i]`` at ``k[i]``, is

    a + b * (x - anchor) + sum(c[i] * abs(x - k[i])),   with b = s + sum(c).

That names x once for a knot, where a branch of its own would name it twice.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ..backends._api import EPS, Floats
from ._dialects import Dialect, number, plus
from ._stretches import Stretches, shortest

_FAN = 8
"""Branches of a ``CASE``. From 2 to 16, this was the shortest, and the fastest in DuckDB."""
_DEEPEST = 8
"""Levels of a tree. SQLite's parser, before version 3.46, overflows at about 15."""
_LONGEST_RUN = 8
"""Twice this would save 6% of the text, and take SQLite 1.4 times as long."""
_MOST_SLOPE_RATIO = 100
"""In a run. The rounding of its steepest term must not hide the rise of its gentlest."""
_NARROW = 1e-200
"""A stretch this narrow may have a slope that no double holds."""
TINY = 1e-250


def flushed(x: str) -> str:
    """Round away what is under 1e-296, as PostgreSQL raises an error if a product underflows."""
    return f"({x} + 1e-280 - 1e-280)"


def _flat_leaf(value: float) -> str:
    """Write a flat leaf. A decimal of a few places is shorter, and is cast to the same double."""
    is_short = 1e-3 <= value < 1 and round(value, 6) == value
    return str(value).removeprefix("0") if is_short else number(value)


def _is_one_run(x: Floats, y: Floats, slack: float) -> bool:
    """Say whether the sum's own rounding stays within the slack."""
    widths = np.diff(x)
    if widths.min() < _NARROW:
        return False
    slopes = np.abs(np.diff(y) / widths)
    if slopes.max() > _MOST_SLOPE_RATIO * slopes.min():
        return False
    largest_term = slopes.max() * (x[-1] - x[0]) + np.abs(y).max()
    return bool(8 * EPS * largest_term <= slack)


def _corners(curve: Stretches, first: int, stop: int) -> tuple[Floats, Floats, float]:
    """Return the knots of some sloping stretches, and their slack."""
    y = np.append(curve.left[first:stop], curve.right[stop - 1])
    return curve.start[first : stop + 1], y, float(curve.slack[first:stop].min())


def _leaf_starts(curve: Stretches) -> list[int]:
    slopes = curve.left != curve.right
    goes_on = slopes[1:] & slopes[:-1] & (curve.left[1:] == curve.right[:-1])
    starts = [0]
    for at, may_join in enumerate(goes_on.tolist(), 1):
        has_room = may_join and at - starts[-1] < _LONGEST_RUN
        if not (has_room and _is_one_run(*_corners(curve, starts[-1], at + 1))):
            starts.append(at)
    return starts


def _run(sql: Dialect, score: str, x: Floats, y: Floats, slack: float) -> str:
    """Write the sum through some knots, with as few digits as the slack allows."""

    def minus(knot: float, text: str) -> str:
        difference = f"{score}-{text}" if knot else score
        may_be_tiny = abs(knot) < TINY and x[0] < TINY and x[-1] > -TINY
        return flushed(difference) if may_be_tiny else f"({difference})"

    width = x[-1] - x[0]
    if width < _NARROW:
        share = f"({score}-{sql.exact(x[0])})/{sql.exact(width)}"
        return number(y[0]) + plus(y[1] - y[0], f"({share})")
    # Half the slack is shared among the numbers. The other half draws in the two ends, so that the
    # run never passes a neighbour.
    half = min(slack, np.abs(np.diff(y)).min() / 8) / 2
    y = y.copy()
    y[0] += math.copysign(half, y[1] - y[0])
    y[-1] -= math.copysign(half, y[-1] - y[-2])
    per_number = half / (2 * x.size)

    widths = np.diff(x)
    slopes = np.diff(y) / widths
    bends = np.diff(slopes) / 2
    slope = slopes[0] + bends.sum()
    anchor = shortest(x[0], width) if half else x[0]
    height = y[0] - np.sum(bends * (x[1:-1] - x[0])) + slope * (anchor - x[0])

    text = number(shortest(height, per_number))
    offset = minus(anchor, number(anchor) if half else sql.exact(anchor))
    text += plus(shortest(slope, per_number / width), offset)
    gaps = np.minimum(widths[:-1], widths[1:])
    for knot, bend, gap in zip(x[1:-1], bends, gaps, strict=True):
        if factor := shortest(bend, per_number / width):
            knot = shortest(knot, min(per_number / abs(bend), gap / 8))
            text += plus(factor, f"ABS{minus(knot, number(knot))}")
    return text


@np.errstate(all="ignore")
def curve_text(
    sql: Dialect,
    curve: Stretches,
    column: str,
    edges: Callable[[Floats], Floats],
    converted: Callable[[float, float], str],
) -> str:
    """Write a curve of a function of a column.

    ``edges`` says where in the column each knot is reached, and ``converted`` writes the function
    for a range of the column.
    """
    starts = [*_leaf_starts(curve), curve.start.size]
    lows = np.append(edges(curve.start[starts[:-1]]), math.inf)
    # A leaf that no value of the column converts into is left out.
    leaves = np.flatnonzero(lows[:-1] < lows[1:]).tolist()

    def leaf(at: int) -> str:
        first = starts[at]
        if curve.left[first] == curve.right[first]:
            return _flat_leaf(float(curve.left[first]))
        score = converted(lows[at], lows[at + 1])
        return _run(sql, score, *_corners(curve, first, starts[at + 1]))

    def tree(first: int, stop: int) -> str:
        if stop - first == 1:
            return leaf(leaves[first])
        branch = 1
        while branch * fan < stop - first:
            branch *= fan
        *earlier, last = pairwise([*range(first, stop, branch), stop])
        cases = (
            f"WHEN {column}<{sql.exact(lows[leaves[end]])} THEN {tree(start, end)}"
            for start, end in earlier
        )
        return f"CASE {' '.join(cases)} ELSE {tree(*last)} END"

    fan = max(_FAN, math.ceil(len(leaves) ** (1 / _DEEPEST)))
    return sql.double.format(f"({tree(0, len(leaves))})")
