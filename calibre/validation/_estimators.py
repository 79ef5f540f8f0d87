"""The calibration slope and intercept, AUC, Spiegelhalter's z and ICI, each with its interval.

The ICI, E50 and E90 are the mean, median and 90th centile of the gap to a lowess curve.
At each forecast, Cleveland's lowess curve is a straight line fitted to the nearest two thirds of
the rows, with tricube weights and no robustness steps. The rows are first totalled in narrow bins,
so the fit is small and runs on the host. It is made at a few anchors, and interpolated.

Noise only adds to a distance, so a bootstrap would never reach the 0 of calibrated forecasts. The
limits come from Gaussian noise e with the covariance of the curve, whose gap from the diagonal is
d. The lower limit is the distance of the least multiple ``s d`` for which that of ``s d + e`` could
be as large as was seen. The upper limit is a quantile of the distance of ``d + e``.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._inputs.rows import Rows
from .._solvers.logistic import fit_logistic
from .._solvers.newton import Quadratic, minimise
from .._solvers.points import Points
from .._statistics.variance import Units
from .._types import Array
from ..backends._api import AS_GIVEN, Features, Floats, Integers, Knots, bernoulli

_SPAN = 2 / 3
_N_BINS = 1000
_N_ANCHORS = 128
_MOST_CLUSTERS = 512
"""Groups beyond this number are merged into as many clusters, which stay independent."""
_N_DRAWS = 1000
_GRID_SIZE = 100
"""The noise is drawn at this many quantiles of the forecasts."""
_MULTIPLES = np.linspace(0, 1, 9)


class Interval(NamedTuple):
    estimate: float = np.nan
    lower: float = np.nan
    upper: float = np.nan


class Sample:
    """Rows of positive weight, sorted by forecast, with their independent units."""

    def __init__(self, rows: Rows) -> None:
        self.backend = rows.backend
        self.rows = rows
        self.are_counts = rows.count_unit is not None
        self.points = points = Points(rows.backend, rows.x, rows.y, None)
        self.p = points.spread(points.x)
        self.y = points.y
        self.units = Units.of(rows, rows.groups, points.order)
        if rows.groups is not None and self.units.count < 2:
            raise ValueError("groups must name at least two groups, found one.")
        self.w = self.units.w
        self.squared_w = self.w if self.are_counts else self.units.per_observation(self.w**2)
        """The sum of the squared weights of each row's observations."""


def _log_odds(sample: Sample, are_logits: bool) -> tuple[Array, Array]:
    """Return the log-odds, and a factor that is 0 for the forecasts of 0 or 1, which have none."""
    xp = sample.backend.xp
    if are_logits:
        return sample.p, xp.ones_like(sample.p)
    inside = (sample.p > 0) & (sample.p < 1)
    p = xp.where(inside, sample.p, xp.full_like(sample.p, 0.5))
    return xp.log(p) - xp.log1p(-p), sample.backend.widen(inside)


def slope_and_intercept(sample: Sample, are_logits: bool, level: float) -> list[Interval]:
    """Fit b in ``logit P(y = 1) = a + b z``, and a with b fixed at 1, for the log-odds z.

    The intervals use the sandwich variance; for counts, no less than the model's own variance.
    """
    be = sample.backend
    units = sample.units
    z, used = _log_odds(sample, are_logits)
    w = sample.w * used
    labels = be.xp.astype(sample.y, be.xp.uint8)
    n_non_events, n_events = units.totals(w * (1 - sample.y), w * sample.y)
    if not (n_events and n_non_events):
        return [Interval(), Interval()]

    def interval(estimate: float, fitted: Array, is_slope: bool) -> Interval:
        _, residual, variance = bernoulli(be.xp, fitted, sample.y)
        covariate = used
        if is_slope:
            total, moment = units.totals(w * variance, w * variance * z)
            covariate = used * (z - moment / total)
        (information,) = units.totals(w * variance * covariate * covariate)
        if not information > 0:
            return Interval(estimate, -math.inf, math.inf)
        spread = units.spread(residual * covariate, information if sample.are_counts else 0.0)
        margin = spread.margin(level) / information
        return Interval(estimate, estimate - margin, estimate + margin)

    def loss_at_intercept(point: Floats) -> Quadratic:
        theta = float(point[0]), 1.0, 0.0
        sums = be.logistic_sums(Features(AS_GIVEN), theta, (0.0, 1.0), z, labels, w)
        sums = sums / (n_events + n_non_events)
        return Quadratic(sums[0], sums[1:2], sums[4:5, None])

    (a,) = minimise(loss_at_intercept, np.zeros(1)).tolist()
    intercept = interval(a, a + z, is_slope=False)
    by_label = (be.take(z, be.xp.nonzero(used * flags)[0]) for flags in (1 - sample.y, sample.y))
    lows, highs = zip(*map(be.extent, by_label), strict=True)
    if lows[0] >= highs[1] or lows[1] >= highs[0]:  # separated labels have no finite slope
        return [Interval(), intercept]
    rows = replace(sample.rows, x=z, x_range=(min(lows), max(highs)), y=labels, groups=None)
    rows = replace(rows, w=w, weight_unit=1.0, has_weightless=True, pooled=None)
    unbounded = np.full(2, -np.inf)
    a, b = fit_logistic(rows, Features(AS_GIVEN), unbounded, platt=False, robust=False)[0].tolist()
    return [interval(b, a + b * z, is_slope=True), intercept]


def auc_with_influence(sample: Sample) -> tuple[float, Array] | None:
    """Return the AUC and each sorted row's influence on it (DeLong), if there are both labels."""
    xp = sample.backend.xp
    points = sample.points
    y = sample.y
    events = points.sum_ties(sample.w * y)
    non_events = points.sum_ties(sample.w * (1 - y))
    n_events, n_non_events = sample.units.totals(events, non_events)
    if not (n_events and n_non_events):
        return None
    # The share of non-events below each forecast, and of events above it. Ties count half.
    beats = (xp.cumulative_sum(non_events) - non_events / 2) / n_non_events
    beaten = 1 - (xp.cumulative_sum(events) - events / 2) / n_events
    estimate = sample.units.totals(events * beats)[0] / n_events
    event_influence = points.spread(beats - estimate) / n_events
    non_event_influence = points.spread(beaten - estimate) / n_non_events
    return estimate, y * event_influence + (1 - y) * non_event_influence


def auc(sample: Sample, level: float) -> Interval:
    """Return the AUC, with DeLong's variance and an interval that is symmetric in log-odds."""
    from scipy.special import expit, logit

    if (result := auc_with_influence(sample)) is None:
        return Interval()
    estimate, influence = result
    y = sample.y
    if not 1e-13 < estimate < 1 - 1e-13:
        # The variance is 0, so use the exact bound for independent pairs that all rank alike.
        n_pairs = min(sample.units.effective(y), sample.units.effective(1 - y))
        bound = ((1 - level) / 2) ** (1 / n_pairs)
        return Interval(1.0, bound, 1.0) if estimate > 0.5 else Interval(0.0, 0.0, 1 - bound)
    margin = sample.units.spread(influence).margin(level) / (estimate * (1 - estimate))
    lower, upper = expit(logit(estimate) + np.array([-margin, margin])).tolist()
    return Interval(estimate, min(lower, estimate), max(upper, estimate))


def spiegelhalter(sample: Sample, level: float) -> Interval:
    """Return ``sum of w (y - p) (1 - 2 p)`` over its standard deviation under calibration.

    Sampling weights may depend on the outcome, so with them the deviation comes from the residuals
    and not from the forecasts. Groups leave the estimate as it is, and widen its interval.
    """
    p = sample.p
    w = sample.w
    term = (sample.y - p) * (1 - 2 * p)
    square = (1 - 2 * p) ** 2 * p * (1 - p) if sample.are_counts else term * term
    total, variance, weight = sample.units.totals(w * term, sample.squared_w * square, w)
    if not variance > 0:
        return Interval()
    margin = sample.units.spread(term - total / weight, variance).margin(level)
    deviation = math.sqrt(variance)
    return Interval(total / deviation, (total - margin) / deviation, (total + margin) / deviation)


def _bin_starts(sample: Sample) -> Array:
    """Return each bin's first row. Half the edges are evenly spaced in rank, and half in value."""
    be = sample.backend
    xp = be.xp
    points = sample.points
    if len(points) <= _N_BINS:
        return points.starts
    shares = be.from_host(np.arange(_N_BINS // 2) / (_N_BINS // 2))
    running = xp.cumulative_sum(points.sum_ties(sample.w))
    # The factor avoids whole numbers, where rounding in the running sum could move an edge.
    by_rank = xp.searchsorted(running[:-1], shares * running[-1] * (1 + 1e-9))
    by_value = xp.searchsorted(points.x, points.x[0] + shares * (points.x[-1] - points.x[0]))
    chosen = np.unique(be.to_host(xp.concat([by_rank, by_value])))
    return xp.take(points.starts, be.from_host(chosen))


class Lowess:
    """The lowess fit to bins at forecasts ``x``. At the anchors it is ``smoother @ events``."""

    def __init__(self, sample: Sample) -> None:
        be = sample.backend
        starts = _bin_starts(sample)
        columns = be.xp.stack([sample.w, sample.w * sample.y, sample.w * sample.p])
        self.weight, events, forecasts = be.to_host(be.segment_sum(columns, starts))
        self.bin_of_row = be.xp.searchsorted(starts, be.arange(len(sample.rows)), side="right") - 1
        if len(sample.points) > _N_BINS:
            self.x = np.maximum.accumulate(forecasts / self.weight)
        else:
            self.x = be.to_host(sample.points.x)
        self.anchors = x = self.x
        if x.size > _N_ANCHORS:
            by_rank = self.quantile_bins(np.linspace(0, 1, _N_ANCHORS // 2))
            by_value = np.searchsorted(x[:-1], np.linspace(x[0], x[-1], _N_ANCHORS // 2))
            self.anchors = np.unique(x[np.append(by_rank, by_value)])
        self.smoother = self._smoother(sample.are_counts)
        self.curve = self.smoother @ events

    def quantile_bins(self, shares: Floats) -> Integers:
        """Return the bins in which these shares of the weight are reached."""
        running = np.cumsum(self.weight)
        return np.searchsorted(running[:-1], shares * running[-1] * (1 + 1e-9))

    def _radii(self, distance: Floats, are_counts: bool) -> Floats:
        """Return how far from each anchor the nearest two thirds of the weight reach."""
        wanted = _SPAN * self.weight.sum()
        wanted = np.floor(wanted + 1e-9) if are_counts else wanted * (1 - 1e-9)
        nearest_first = np.argsort(distance, axis=1, kind="stable")
        reached = np.cumsum(self.weight[nearest_first], axis=1)
        n_within = (reached < wanted).sum(axis=1, keepdims=True)
        return np.take_along_axis(distance, np.take_along_axis(nearest_first, n_within, 1), 1)

    def _smoother(self, are_counts: bool) -> Floats:
        """Return ``K (1 - mean(u) (u - mean(u)) / var(u))`` for each anchor and bin.

        Here u is the bin's offset from the anchor in radii, and K is the tricube kernel.
        """
        offset = self.x - self.anchors[:, None]
        radius = self._radii(np.abs(offset), are_counts)
        with np.errstate(over="ignore"):
            # Where one forecast fills the window, the curve is that forecast's event rate.
            u = np.clip(offset / np.maximum(radius, 5e-324), -1, 1)
        kernel = 1 - np.abs(u * u * u)
        kernel *= kernel * kernel
        kernel /= (kernel @ self.weight)[:, None]
        mean = ((kernel * u) @ self.weight)[:, None]
        variance = ((kernel * (u - mean) ** 2) @ self.weight)[:, None]
        return kernel * (1 - mean * (u - mean) / np.where(variance > 1e-20, variance, np.inf))


def _sandwich_covariance(sample: Sample, fit: Lowess, smoother: Floats, residual: Array) -> Floats:
    """Return the covariance of ``smoother @ events``, as the residuals estimate it."""
    be = sample.backend
    units = sample.units
    n_bins = fit.x.size
    if units.index is None:
        squares = be.to_host(be.bin_sum(fit.bin_of_row, units.squares(residual), n_bins))
        return (smoother * squares) @ smoother.T
    n_clusters = min(units.count, _MOST_CLUSTERS)
    index = (units.index % n_clusters) * n_bins + fit.bin_of_row
    table = be.to_host(be.bin_sum(index, sample.w * residual, n_clusters * n_bins))
    influence = table.reshape(n_clusters, n_bins) @ smoother.T
    return influence.T @ influence * n_clusters / (n_clusters - 1)


def _standard_noise(covariance: Floats, sample: Sample) -> Floats:
    """Draw noise of unit scale with this correlation; with groups, it has Student's tails."""
    from scipy.special import chdtri

    scale = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    # The symmetric square root, unlike the eigenvectors, is stable under rounding.
    root = (vectors * np.sqrt(np.where(values > 1e-9, values, 0.0))) @ vectors.T
    noise = np.random.default_rng(0).standard_normal((_N_DRAWS, scale.size)) @ root
    if sample.units.index is None:
        return noise
    freedom = max(sample.units.effective() - 1, 1.0)
    chi_squares = chdtri(freedom, (np.arange(_N_DRAWS) + 0.5) / _N_DRAWS)
    return noise * np.sqrt(freedom / chi_squares)[:, None]


def _distances(gaps: Floats, centiles: Floats) -> Floats:
    """Return the mean and two centiles of the absolute gaps along the grid."""
    sizes = np.sort(np.abs(gaps), axis=-1)
    positions = np.minimum(centiles * _GRID_SIZE, _GRID_SIZE - 1).astype(int)
    return np.stack([sizes.mean(axis=-1), *(sizes[..., at] for at in positions)])


def _simulated_limits(
    sample: Sample, fit: Lowess, residual: Array, level: float, centiles: Floats
) -> tuple[Floats, Floats]:
    """Return each distance's lower limit as a share of it, and its upper limit's margin above it.

    The curve's gap is drawn on a grid, where the true gap is some multiple of the one seen.
    ``centiles`` has two rows: those to use for the lower limits, and for the upper.
    """
    grid = fit.x[fit.quantile_bins((np.arange(_GRID_SIZE) + 0.5) / _GRID_SIZE)]
    basis = np.eye(fit.anchors.size)
    to_grid = np.stack([np.interp(grid, fit.anchors, vector) for vector in basis], axis=1)
    gap = to_grid @ fit.curve - grid
    smoother = to_grid @ fit.smoother
    sandwich = _sandwich_covariance(sample, fit, smoother, residual)
    # The size-biased mean weight of an observation, among non-events and among events.
    labels = 1 - sample.y, sample.y
    squares = np.array(sample.units.totals(*(sample.squared_w * y for y in labels)))
    weight = np.array(sample.units.totals(*(sample.w * y for y in labels)))
    non_event, event = squares / weight if weight.all() else [squares.sum() / weight.sum()] * 2

    def binomial_variance(multiple: float) -> Floats:
        """Return each bin's variance under that gap. With few events, residuals show too little."""
        bin_gap = np.interp(fit.x, fit.anchors, fit.curve) - fit.x
        rate = np.clip(fit.x + multiple * bin_gap, 0, 1)
        return fit.weight * rate * (1 - rate) * ((1 - rate) * event + rate * non_event)

    def deviation(multiple: float) -> Floats:
        return np.sqrt(np.maximum(np.diag(sandwich), smoother**2 @ binomial_variance(multiple)))

    def upper_quantile(multiple: float, scale: Floats, at: Floats) -> Floats:
        return np.quantile(_distances(multiple * gap + noise * scale, at), (1 + level) / 2, axis=1)

    noise = _standard_noise(sandwich + (smoother * binomial_variance(0.5)) @ smoother.T, sample)
    low, high = centiles
    seen = _distances(gap, low)
    rising = np.maximum.accumulate([upper_quantile(s, deviation(s), low) for s in _MULTIPLES]).T
    shares = [np.interp(seen[at], rising[at], _MULTIPLES) for at in range(seen.size)]
    upper = upper_quantile(1.0, np.maximum(deviation(0.5), deviation(1.0)), high)
    return np.where(seen > rising[:, 0], shares, 0.0), upper - _distances(gap, high)


def _weighted_quantiles(sample: Sample, values: Array, shares: Floats) -> Floats:
    """Return quantiles of the rows' values; for counts, NumPy's of the repeated values."""
    be = sample.backend
    xp = be.xp
    order = be.order(values)
    running = xp.cumulative_sum(xp.take(sample.w, order))
    total = float(running[-1])
    ranks = shares * (total - 1 if sample.are_counts else total * (1 - 1e-9))
    sought = np.stack([np.floor(ranks), np.ceil(ranks)] if sample.are_counts else [ranks, ranks])
    at = xp.searchsorted(running[:-1], be.from_host(sought.ravel()), side="right")
    below, above = be.to_host(xp.take(values, xp.take(order, at))).reshape(sought.shape)
    return below + (ranks - sought[0]) * (above - below)


def lowess_distances(sample: Sample, level: float) -> list[Interval]:
    """Return the ICI, E50 and E90, with their intervals."""
    from scipy.special import ndtri

    be = sample.backend
    fit = Lowess(sample)
    curve = be.evaluate(Knots(fit.anchors, fit.curve, np.array([0, fit.anchors.size])), sample.p)
    gaps = be.xp.abs(curve - sample.p)
    ici = sample.units.totals(sample.w * gaps)[0] / fit.weight.sum()
    # Woodruff's limits allow for which forecasts were drawn. With ties, that can be a whole step.
    shares = np.array([0.5, 0.9])
    margin = ndtri((1 + level) / 2) * np.sqrt(shares * (1 - shares) / sample.units.effective())
    centiles = np.clip([shares, shares - margin, shares + margin], 0, 1)
    estimates, low, high = np.insert(_weighted_quantiles(sample, gaps, centiles), 0, ici, axis=1)
    lower_shares, margins = _simulated_limits(sample, fit, sample.y - curve, level, centiles[1:])
    upper = np.minimum(high + margins, 1.0)
    limits = np.stack([estimates, low * lower_shares, np.maximum(upper, estimates)], axis=1)
    return list(map(Interval._make, limits.tolist()))
