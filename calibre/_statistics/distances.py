"""The gap between the forecasts and their lowess curve: its mean, median and 90th centile.

Noise only adds to a distance, so resamples would never reach the 0 of calibrated forecasts. The
limits come from Gaussian noise e with the covariance of the curve, whose gap from the diagonal is
d. The lower limit is the distance of the least multiple ``s d`` for which that of ``s d + e`` could
be as large as was seen. The upper limit is a quantile of the distance of ``d + e``.
"""

import numpy as np

from .._types import Array
from ..backends._api import Floats, Knots
from .lowess import Lowess
from .sample import Interval, Sample

_BLOCKS = 512
"""More groups than this are dealt into as many blocks, which are as independent as they are."""
_DRAWS = 1000
_PLACES = 100
"""The noise is drawn at this many forecasts, at even shares of the rows."""
_MULTIPLES = np.linspace(0, 1, 9)


def _covariance(sample: Sample, fit: Lowess, residual: Array) -> Floats:
    """Return the sandwich covariance of the curve at the anchors."""
    be = sample.backend
    units = sample.units
    n_cells = fit.x.size
    if units.index is None:
        squares = be.to_host(be.bin_sum(fit.cell_of_row, units.squares(residual), n_cells))
        return (fit.smoother * squares) @ fit.smoother.T
    n_blocks = min(units.count, _BLOCKS)
    cell = (units.index % n_blocks) * n_cells + fit.cell_of_row
    table = be.to_host(be.bin_sum(cell, sample.w * residual, n_blocks * n_cells))
    influence = table.reshape(n_blocks, n_cells) @ fit.smoother.T
    return influence.T @ influence * n_blocks / (n_blocks - 1)


def _label_weights(sample: Sample) -> Floats:
    """Return the size-biased mean weight of an observation, among non-events and among events."""
    others = 1 - sample.y
    sums = sample.units.totals(
        *(w * label for w in (sample.v, sample.w) for label in (others, sample.y))
    )
    squares, weight = np.reshape(sums, (2, 2))
    return squares / weight if weight.all() else np.full(2, squares.sum() / weight.sum())


def _distances(gaps: Floats, centiles: Floats) -> Floats:
    """Return the mean and two centiles of the gaps' sizes, at even shares of the rows."""
    sizes = np.sort(np.abs(gaps), axis=-1)
    positions = np.minimum(centiles * _PLACES, _PLACES - 1).astype(int)
    return np.stack([sizes.mean(axis=-1), *(sizes[..., at] for at in positions)])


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


class _Noise:
    """Draws of the curve's error at the places, for any multiple of the gap that was seen."""

    def __init__(self, sample: Sample, fit: Lowess, covariance: Floats) -> None:
        self._fit = fit
        self._label_weights = _label_weights(sample)
        places = fit.x[fit.cells_at((np.arange(_PLACES) + 0.5) / _PLACES)]
        each_anchor = np.eye(fit.anchors.size)
        to_places = np.stack([np.interp(places, fit.anchors, one) for one in each_anchor], axis=1)
        self.gap = to_places @ fit.curve - places
        self._smoother = to_places @ fit.smoother
        self._seen = to_places @ covariance @ to_places.T
        implied = (self._smoother * self._implied_variance(0.5)) @ self._smoother.T
        n_groups = None if sample.units.index is None else sample.units.effective()
        self._draws = _unit_noise(self._seen + implied, n_groups)

    def _implied_variance(self, multiple: float) -> Floats:
        """Return the cells' variances if that were the gap; few events would show too little."""
        fit = self._fit
        of_others, of_events = self._label_weights
        cell_gap = np.interp(fit.x, fit.anchors, fit.curve) - fit.x
        rate = np.clip(fit.x + multiple * cell_gap, 0, 1)
        return fit.cells.weight * rate * (1 - rate) * ((1 - rate) * of_events + rate * of_others)

    def deviation(self, multiple: float) -> Floats:
        implied = self._smoother**2 @ self._implied_variance(multiple)
        return np.sqrt(np.maximum(np.diag(self._seen), implied))

    def reach(self, multiple: float, deviation: Floats, centiles: Floats, level: float) -> Floats:
        """Return how large each distance could come out, were that the true gap."""
        found = _distances(multiple * self.gap + self._draws * deviation, centiles)
        return np.quantile(found, (1 + level) / 2, axis=1)


def _lower_shares(noise: _Noise, centiles: Floats, level: float) -> Floats:
    """Return each distance's lower limit, as a share of it."""
    found = _distances(noise.gap, centiles)
    reaches = [noise.reach(s, noise.deviation(s), centiles, level) for s in _MULTIPLES]
    rising = np.maximum.accumulate(reaches).T
    shares = [np.interp(seen, reach, _MULTIPLES) for seen, reach in zip(found, rising, strict=True)]
    return np.where(found > rising[:, 0], shares, 0.0)


def _upper_margins(noise: _Noise, centiles: Floats, level: float) -> Floats:
    deviation = np.maximum(noise.deviation(0.5), noise.deviation(1.0))
    return noise.reach(1.0, deviation, centiles, level) - _distances(noise.gap, centiles)


def _centile_shares(sample: Sample, level: float) -> Floats:
    """Return 0.5 and 0.9, then their lower limits and their upper ones, shaped (3, 2).

    The limits are Woodruff's, for the luck of which forecasts were drawn. Among tied forecasts,
    that can move a centile by a whole step.
    """
    from scipy.special import ndtri

    shares = np.array([0.5, 0.9])
    n_units = sample.units.effective()
    margin = ndtri((1 + level) / 2) * np.sqrt(shares * (1 - shares) / n_units)
    return np.clip(shares + np.outer([0, -1, 1], margin), 0, 1)


def _centiles(sample: Sample, sizes: Array, shares: Floats) -> Floats:
    """Return the weighted quantiles; for counts, NumPy's of the repeated values."""
    be = sample.backend
    xp = be.xp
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
    be = sample.backend
    fit = Lowess(sample)
    curve = be.evaluate(Knots(fit.anchors, fit.curve, np.array([0, fit.anchors.size])), sample.p)
    sizes = be.xp.abs(curve - sample.p)
    mean = sample.units.totals(sample.w * sizes)[0] / fit.cells.weight.sum()
    centiles = _centile_shares(sample, level)
    estimates, low, high = np.insert(_centiles(sample, sizes, centiles), 0, mean, axis=1)
    _, low_centiles, high_centiles = centiles
    noise = _Noise(sample, fit, _covariance(sample, fit, sample.y - curve))
    lower = low * _lower_shares(noise, low_centiles, level)
    upper = np.minimum(high + _upper_margins(noise, high_centiles, level), 1.0)
    limits = np.stack([estimates, lower, np.maximum(upper, estimates)], axis=1)
    return list(map(Interval._make, limits.tolist()))
