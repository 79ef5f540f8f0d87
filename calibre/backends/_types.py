"""The values that primitives take and return."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""An array of the backend's own library, whose methods go beyond the public ``Array`` protocol."""

Export: TypeAlias = Callable[[Array], Any]
Shape: TypeAlias = tuple[int, int]
Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]


class Totals(NamedTuple):
    """Sums over rows, shaped (training sets, buckets). Floats hold whole counts exactly."""

    weight: Array
    total: Array
    """Sum of weight times target."""
    moment: Array | None = None
    """Sum of weight times scaled score, where a centered fit asks for it."""


class Blocks(NamedTuple):
    """Pooled runs of points. Positions index the flattened input and have positive weight.

    Blocks carry sums, never running means. For unweighted labels the sums are integers, so every
    backend finds the same blocks.
    """

    first: Array
    last: Array
    weight: Array
    total: Array


class RowSummary(NamedTuple):
    """One value for each row of a matrix."""

    total: Array
    greatest: Array
    column: Array
    """The first column that holds the greatest value."""


class RowLimits(NamedTuple):
    """For the input checks: the range of a matrix's row sums, and the least row maximum."""

    least_total: float
    greatest_total: float
    least_top: float

    @classmethod
    def widest(cls, parts: list["RowLimits"]) -> "RowLimits":
        least, greatest, tops = zip(*parts, strict=True)
        return cls(min(least), max(greatest), min(tops))


class Knots(NamedTuple):
    """Piecewise-linear curves on the host, end to end; curve c is ``edges[c]:edges[c + 1]``.

    No gap between neighbouring knots of one curve overflows.
    """

    x: Floats
    y: Floats
    edges: Integers

    def pieces(self) -> Floats:
        """Return x0, x1, y0 and y1 of the line from each knot. A curve's last one is flat."""
        following = np.arange(1, self.x.size + 1)
        following[self.edges[1:] - 1] -= 1
        return np.array([self.x, self.x[following], self.y, self.y[following]]).T.copy()


def add_all(parts: list[Any]) -> Any:
    return sum(parts[1:], parts[0])


def join_columns(parts: list[list[Any]]) -> list[Any]:
    """Concatenate lists of host columns, column by column. A column may be ``None``."""
    return [None if c[0] is None else np.concatenate(c) for c in zip(*parts, strict=True)]
