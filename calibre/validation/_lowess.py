"""The distance between the forecasts and their lowess curve: its mean, median and 90th centile.

The curve is Cleveland's: at each forecast, a straight line fitted to the nearest two thirds of the
rows with tricube weights, and no robustness steps. The rows are first pooled into narrow cells, so
all else is small and on the host. The line is fitted at some of the cells, and interpolated.

Noise only adds to a distance, so resamples would never reach the 0 of calibrated forecasts. The
limits come from Gaussian noise e with the covariance of the curve, whose gap from the diagonal is
d. The lower limit is the distance of the least multiple ``s d`` for which that of ``s d + e`` could
be as large as was seen. The upper limit is a quantile of the distance of ``d + e``.
"""

from typing import NamedTuple

import numpy as np

from .._types import Array
from ..backends._api import Floats, Integers, Knots
from ._sample import Interval, Sample

_SPAN = 2 / 3
_CELLS, _ANCHORS = 1000, 128
_BLOCKS = 512
"""More groups than this are dealt into as many blocks, which are as independent as they are."""
_DRAWS, _PLACES = 1000, 100
_MULTIPLES = np.linspace(0, 1, 9)


class _Cells(NamedTuple):
    of_row: Array
    """Each row's cell, on the device."""
    x: Floats
    weight: Floats
    events: Floats


def _cells(sample: Sample) -> _Cells:
    """Pool equal forecasts, or, if there are too many, those that are close in rank and value."""
    be, xp, points = sample.backend, sample.backend.xp, sample.points
    starts = points.starts
    if len(points) > _CELLS:
        shares = be.from_host(np.arange(_CELLS // 2) / (_CELLS // 2))
        running = xp.cumulative_sum(points.pooled(sample.w))
        # Off the whole numbers, so that rounding in a running sum moves no edge.
        by_rank = xp.searchsorted(running[:-1], shares * running[-1] * (1 + 1e-9))
        by_value = xp.searchsorted(points.x, points.x[0] + shares * (points.x[-1] - points.x[0]))
        chosen = np.unique(be.to_host(xp.concat([by_rank, by_value])))
        starts = xp.take(starts, be.from_host(chosen))
    columns = xp.stack([sample.w, sample.w * sample.y, sample.w * sample.p])
    weight, events, forecasts = be.to_host(be.segment_sum(columns, starts))
    x = np.maximum.accumulate(forecasts / weight) if len(points) > _CELLS else be.to_host(points.x)
    index = xp.searchsorted(starts, be.arange(len(sample.rows)), side="right") - 1
    return _Cells(index, x, weight, events)


def _at_shares(weight: Floats, shares: Floats) -> Integers:
    running = np.cumsum(weight)
    return np.searchsorted(running[:-1], shares * running[-1] * (1 + 1e-9))


def _anchors(cells: _Cells) -> Floats:
    x, shares = cells.x, np.linspace(0, 1, _ANCHORS // 2)
    if x.size <= _ANCHORS:
        return x
    by_value = np.searchsorted(x[:-1], np.linspace(x[0], x[-1], shares.size))
    return np.unique(x[np.concatenate([_at_shares(cells.weight, shares), by_value])])


def _smoother(cells: _Cells, anchors: Floats, are_counts: bool) -> Floats:
    """Return the (anchors, cells) matrix that turns the cells' events into the curve."""
    offset = cells.x - anchors[:, None]
    order = np.argsort(np.abs(offset), axis=1, kind="stable")
    wanted = _SPAN * cells.weight.sum()
    wanted = np.floor(wanted + 1e-9) if are_counts else wanted * (1 - 1e-9)
    n_within = (np.cumsum(cells.weight[order], axis=1) < wanted).sum(axis=1, keepdims=True)
    radius = np.abs(np.take_along_axis(offset, np.take_along_axis(order, n_within, 1), 1))
    with np.errstate(over="ignore"):
        # Where one forecast fills the window, the curve is that forecast's event rate.
        offset = np.clip(offset / np.maximum(radius, 5e-324), -1, 1)
    kernel = 1 - np.abs(offset * offset * offset)
    kernel *= kernel * kernel
    kernel /= (kernel @ cells.weight)[:, None]
    centre = ((kernel * offset) @ cells.weight)[:, None]
    variance = ((kernel * (offset - centre) ** 2) @ cells.weight)[:, None]
    return kernel * (1 - centre * (offset - centre) / np.where(variance > 1e-20, variance, np.inf))


def _covariance(sample: Sample, cells: _Cells, smoother: Floats, residual: Array) -> Floats:
    """Return the sandwich covariance of the curve at the anchors."""
    be, size = sample.backend, cells.x.size
    if sample.group is None:
        squares = be.to_host(be.bin_sum(cells.of_row, sample.v * residual * residual, size))
        return (smoother * squares) @ smoother.T
    n_blocks = min(sample.n_units, _BLOCKS)
    cell = (sample.group % n_blocks) * size + cells.of_row
    table = be.to_host(be.bin_sum(cell, sample.w * residual, n_blocks * size))
    influence = table.reshape(n_blocks, size) @ smoother.T
    return influence.T @ influence * n_blocks / (n_blocks - 1)


def _label_weights(sample: Sample) -> Floats:
    """Return the size-biased mean weight of an observation, among non-events and among events."""
    others = 1 - sample.y
    sums = sample.sums(*(w * label for w in (sample.v, sample.w) for label in (others, sample.y)))
    squares, weight = np.reshape(sums, (2, 2))
    return squares / weight if weight.all() else np.full(2, squares.sum() / weight.sum())


def _distances(gaps: Floats, centiles: Floats) -> Floats:
    """Return the mean and two centiles of the gaps' sizes, at even shares of the rows."""
    sizes = np.sort(np.abs(gaps), axis=-1)
    positions = np.minimum(centiles * _PLACES, _PLACES - 1).astype(int)
    return np.stack([sizes.mean(axis=-1), *(sizes[..., at] for at in positions)])


def _limits(
    sample: Sample,
    cells: _Cells,
    anchors: Floats,
    smoother: Floats,
    seen: Floats,
    centiles: Floats,
    level: float,
) -> tuple[Floats, Floats]:
    """Return, for each distance, the lower limit as a share of it, and the upper one's margin."""
    curve, (of_others, of_events) = smoother @ cells.events, _label_weights(sample)
    places = cells.x[_at_shares(cells.weight, (np.arange(_PLACES) + 0.5) / _PLACES)]
    between = np.stack([np.interp(places, anchors, unit) for unit in np.eye(anchors.size)], axis=1)
    gap, smoother, seen = between @ curve - places, between @ smoother, between @ seen @ between.T
    cell_gap = np.interp(cells.x, anchors, curve) - cells.x

    def implied(multiple: float) -> Floats:
        """Return the cells' variances if that were the gap; few events would show too little."""
        rate = np.clip(cells.x + multiple * cell_gap, 0, 1)
        return cells.weight * rate * (1 - rate) * ((1 - rate) * of_events + rate * of_others)

    def deviation(multiple: float) -> Floats:
        return np.sqrt(np.maximum(np.diag(seen), smoother**2 @ implied(multiple)))

    n_groups = (
        None
        if sample.group is None
        else sample.effective_units(sample.backend.xp.ones_like(sample.y))
    )
    noise = _unit_noise(seen + (smoother * implied(0.5)) @ smoother.T, n_groups)

    def reach(gap: Floats, scale: Floats, centiles: Floats) -> Floats:
        return np.quantile(_distances(gap + noise * scale, centiles), (1 + level) / 2, axis=1)

    _, low, high = centiles
    found = _distances(gap, low)
    rising = np.maximum.accumulate([reach(s * gap, deviation(s), low) for s in _MULTIPLES]).T
    shares = [np.interp(*pair, _MULTIPLES) for pair in zip(found, rising, strict=True)]
    upper = reach(gap, np.maximum(deviation(0.5), deviation(1.0)), high)
    return np.where(found > rising[:, 0], shares, 0.0), upper - _distances(gap, high)


def _unit_noise(covariance: Floats, n_groups: float | None) -> Floats:
    """Draw noise of unit scale with this correlation; from few groups, with Student's tails."""
    from scipy.special import chdtri

    scale = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    # The symmetric root, unlike the vectors, does not turn on rounding.
    root = (vectors * np.sqrt(np.where(values > 1e-9, values, 0.0))) @ vectors.T
    noise = np.random.default_rng(0).standard_normal((_DRAWS, scale.size)) @ root
    if n_groups is None:
        return noise
    freedom = max(n_groups - 1, 1.0)
    return noise * np.sqrt(freedom / chdtri(freedom, (np.arange(_DRAWS) + 0.5) / _DRAWS))[:, None]


def _centile_shares(sample: Sample, level: float) -> Floats:
    """Return 0.5 and 0.9, then their lower limits and their upper ones, shaped (3, 2).

    The limits are Woodruff's, for the luck of which forecasts were drawn. Among tied forecasts,
    that can move a centile by a whole step.
    """
    from scipy.special import ndtri

    shares, n_units = (
        np.array([0.5, 0.9]),
        sample.effective_units(sample.backend.xp.ones_like(sample.y)),
    )
    margin = ndtri((1 + level) / 2) * np.sqrt(shares * (1 - shares) / n_units)
    return np.clip(shares + np.outer([0, -1, 1], margin), 0, 1)


def _centiles(sample: Sample, sizes: Array, shares: Floats) -> Floats:
    """Return the weighted quantiles; for counts, NumPy's of the repeated values."""
    be, xp = sample.backend, sample.backend.xp
    order = be.order(sizes)
    running = xp.cumulative_sum(xp.take(sample.w, order))
    total = float(running[-1])
    ranks = shares * (total - 1 if sample.are_counts else total * (1 - 1e-9))
    sought = np.stack([np.floor(ranks), np.ceil(ranks)] if sample.are_counts else [ranks, ranks])
    at = xp.searchsorted(running[:-1], be.from_host(sought.ravel()), side="right")
    below, above = be.to_host(xp.take(sizes, xp.take(order, at))).reshape(sought.shape)
    return below + (ranks - sought[0]) * (above - below)


def distances(sample: Sample, level: float) -> list[Interval]:
    """Return the ICI, E50 and E90."""
    be, cells = sample.backend, _cells(sample)
    anchors = _anchors(cells)
    smoother = _smoother(cells, anchors, sample.are_counts)
    knots = Knots(anchors, smoother @ cells.events, np.array([0, anchors.size]))
    curve = be.evaluate(knots, sample.p)
    sizes = be.xp.abs(curve - sample.p)
    mean = sample.sums(sample.w * sizes)[0] / cells.weight.sum()
    centiles = _centile_shares(sample, level)
    estimates, low, high = np.insert(_centiles(sample, sizes, centiles), 0, mean, axis=1)
    seen = _covariance(sample, cells, smoother, sample.y - curve)
    shares, margins = _limits(sample, cells, anchors, smoother, seen, centiles, level)
    upper = np.maximum(np.minimum(high + margins, 1.0), estimates)
    return list(map(Interval._make, np.stack([estimates, shares * low, upper], 1).tolist()))
