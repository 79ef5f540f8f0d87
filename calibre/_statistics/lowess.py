"""Cleveland's lowess curve of outcomes on forecasts.

At each forecast it is a straight line, fitted to the nearest two thirds of the rows with tricube
weights, with no robustness steps. The rows are first pooled into narrow cells, so all else is small
and on the host. The line is fitted at some of the cells, the anchors, and interpolated.
"""

import numpy as np

from .._totals.bins import Bins
from .._types import Array
from ..backends._api import Floats, Integers
from .sample import Sample

_SPAN = 2 / 3
_CELLS = 1000
_ANCHORS = 128


def _cell_starts(sample: Sample) -> Array:
    """Return each cell's first row. Half the edges are even in rank, and half in value."""
    be = sample.backend
    xp = be.xp
    points = sample.points
    if len(points) <= _CELLS:
        return points.starts
    shares = be.from_host(np.arange(_CELLS // 2) / (_CELLS // 2))
    running = xp.cumulative_sum(points.pooled(sample.w))
    # Off the whole numbers, so that rounding in a running sum moves no edge.
    by_rank = xp.searchsorted(running[:-1], shares * running[-1] * (1 + 1e-9))
    by_value = xp.searchsorted(points.x, points.x[0] + shares * (points.x[-1] - points.x[0]))
    chosen = np.unique(be.to_host(xp.concat([by_rank, by_value])))
    return xp.take(points.starts, be.from_host(chosen))


class Lowess:
    """The curve of a sample, which is linear in the events of its cells."""

    def __init__(self, sample: Sample) -> None:
        be = sample.backend
        starts = _cell_starts(sample)
        columns = be.xp.stack([sample.w, sample.w * sample.y, sample.w * sample.p])
        weight, events, forecast = be.to_host(be.segment_sum(columns, starts))
        self.cells = Bins(weight, events, forecast, observations=weight)
        self.cell_of_row = be.xp.searchsorted(starts, be.arange(len(sample.rows)), side="right") - 1
        is_pooled = len(sample.points) > _CELLS
        self.x = (
            np.maximum.accumulate(forecast / weight) if is_pooled else be.to_host(sample.points.x)
        )
        """Each cell's forecast."""
        self.anchors = self._chosen_anchors()
        self.smoother = self._smoother(sample.are_counts)
        """The (anchors, cells) matrix that turns the cells' events into the curve."""
        self.curve = self.smoother @ events
        """At the anchors."""

    def cells_at(self, shares: Floats) -> Integers:
        """Return the cells in which these shares of the weight are reached."""
        running = np.cumsum(self.cells.weight)
        return np.searchsorted(running[:-1], shares * running[-1] * (1 + 1e-9))

    def _chosen_anchors(self) -> Floats:
        x = self.x
        if x.size <= _ANCHORS:
            return x
        by_rank = self.cells_at(np.linspace(0, 1, _ANCHORS // 2))
        by_value = np.searchsorted(x[:-1], np.linspace(x[0], x[-1], _ANCHORS // 2))
        return np.unique(x[np.concatenate([by_rank, by_value])])

    def _radii(self, distance: Floats, are_counts: bool) -> Floats:
        """Return how far from each anchor the nearest two thirds of the weight reach."""
        wanted = _SPAN * self.cells.weight.sum()
        wanted = np.floor(wanted + 1e-9) if are_counts else wanted * (1 - 1e-9)
        nearest_first = np.argsort(distance, axis=1, kind="stable")
        reached = np.cumsum(self.cells.weight[nearest_first], axis=1)
        n_within = (reached < wanted).sum(axis=1, keepdims=True)
        return np.take_along_axis(distance, np.take_along_axis(nearest_first, n_within, 1), 1)

    def _smoother(self, are_counts: bool) -> Floats:
        """With u a cell's offset in radii and K the kernel, a line's value at u = 0 weighs it by

        K * (1 - mean(u) * (u - mean(u)) / var(u)).
        """
        weight = self.cells.weight
        offset = self.x - self.anchors[:, None]
        radius = self._radii(np.abs(offset), are_counts)
        with np.errstate(over="ignore"):
            # Where one forecast fills the window, the curve is that forecast's event rate.
            u = np.clip(offset / np.maximum(radius, 5e-324), -1, 1)
        kernel = 1 - np.abs(u * u * u)
        kernel *= kernel * kernel
        kernel /= (kernel @ weight)[:, None]
        mean = ((kernel * u) @ weight)[:, None]
        variance = ((kernel * (u - mean) ** 2) @ weight)[:, None]
        return kernel * (1 - mean * (u - mean) / np.where(variance > 1e-20, variance, np.inf))
