"""Monotone penalised B-splines (Pya and Wood 2015).

With basis functions B and rising coefficients c, the fit ``z = B(x) @ c`` minimises the mean loss
plus ``alpha * sum (c[j + 1] - 2 * c[j] + c[j - 1])**2``. The loss is Bernoulli's at log-odds z, or
squared error. The unknowns are the first coefficient and the rises, which are bounded at zero.

Between two knots the spline is a polynomial in t, the share of the way across. So the gradient and
Hessian need only sums of powers of t over each interval, and no matrix with a row for each score.
"""

from functools import partial

import numpy as np

from .._curve import Curve
from .._inputs.rows import Rows
from .._types import Array
from ..backends._api import HOST, Backend, Floats, add_all, bernoulli, each_piece, inner_sigmoid
from .newton import Quadratic, minimise
from .steps import curve_through

_TABLE_ERROR = 1e-7
"""How far the tabulated curve may be from the spline, as a share of the targets' range."""
_MOST_LOG_ODDS = 25.0


def _even_in_log_odds(x: Array, n_knots: int, degree: int) -> Floats:
    """Return padded knots for rising probabilities.

    The coefficients of a straight line in log-odds then rise about evenly, so the penalty leaves
    calibrated scores alone, however skewed they are.
    """
    from scipy.special import expit, logit

    low, high = float(x[0]), float(x[-1])
    inside = float(x[int(low == 0)]), float(x[-1 - (high == 1)])
    first, last = np.clip(logit(sorted(inside)), -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    steps = np.arange(-degree, n_knots + degree) / (n_knots - 1)
    before, knots, after = np.split(expit(first + steps * (last - first)), [degree, -degree])
    knots = np.unique([low, *np.clip(knots[1:-1], low, high), high])
    return np.concatenate([np.minimum(before, low), knots, np.maximum(after, high)])


def _place_knots(
    be: Backend, x: Array, before: Array, mass: float, n_knots: int, degree: int, placement: str
) -> Floats:
    """Return knots, padded by ``degree`` at each end, for scores with these cumulative weights."""
    low, high, shares = float(x[0]), float(x[-1]), np.linspace(0, 1, n_knots)[1:-1]
    if placement == "log_odds" and low >= 0 and high <= 1:
        return _even_in_log_odds(x, n_knots, degree)
    if placement == "log_odds" and low >= -1 and high <= 0:  # negated, for a falling fit
        return -_even_in_log_odds(-be.xp.flip(x), n_knots, degree)[::-1]
    inner = low + shares * (high - low)
    if placement == "quantile":
        reached = be.from_host(shares * mass * (1 - 1e-12))
        inner = be.to_host(be.take(x, be.xp.searchsorted(before[:-1], reached)))
    # Continue the knots at their end spacing. Repeating the ends would bend a straight line.
    knots, steps = np.unique([low, *inner, high]), np.arange(1, degree + 1)
    below = knots[0] - (knots[1] - knots[0]) * steps[::-1]
    return np.concatenate([below, knots, knots[-1] + (knots[-1] - knots[-2]) * steps])


def _polynomials(padded: Floats, degree: int) -> Floats:
    """Return the B-splines as ``[interval, power of t, basis function]``, by de Boor."""
    knots = padded[degree:-degree]
    n_intervals = knots.size - 1
    start, width = knots[:-1, None, None], np.diff(knots)[:, None, None]
    basis = np.zeros((n_intervals, degree + 1, padded.size - 1))
    basis[np.arange(n_intervals), 0, degree + np.arange(n_intervals)] = 1
    for order in range(1, degree + 1):
        left, span = padded[:-order], padded[order:] - padded[:-order]
        inside = basis.any(axis=1, keepdims=True)
        offset, rate = (
            np.divide(v, span, out=np.zeros(inside.shape), where=inside)
            for v in (start - left, width)
        )
        rising = offset * basis + rate * np.roll(basis, 1, axis=1)
        basis = rising[..., :-1] + (basis - rising)[..., 1:]
    return basis


def _horner(backend: Backend, coefficients: Floats, interval: Array, t: Array) -> Array:
    """Evaluate polynomials given as ``[set, interval, power]``, and return ``[set, score]``."""
    xp = backend.xp
    highest, *others = xp.unstack(backend.from_host(coefficients.transpose(2, 0, 1)[::-1].copy()))
    value = xp.take(highest, interval, axis=1)
    for column in others:
        value = value * t + xp.take(column, interval, axis=1)
    return value


def _sums(
    logit: bool, coefficients: Floats, be: Backend, interval: Array, t: Array, w: Array, y: Array
) -> Floats:
    """Total, by set and interval, the loss and its two derivatives times the powers of t."""
    n_sets, n_intervals, n_powers = coefficients.shape
    z = _horner(be, coefficients, interval, t)
    w, y = map(be.xp.matrix_transpose, (w, y))
    loss, *derivatives = bernoulli(be.xp, z, y) if logit else ((z - y) ** 2, 2 * (z - y), 2.0)
    terms = [loss * w]
    for derivative, count in zip(derivatives, (n_powers, 2 * n_powers - 1), strict=True):
        terms.append(derivative * w)
        for _ in range(count - 1):
            terms.append(terms[-1] * t)
    starts = be.run_starts(interval)
    by_interval = be.to_host(be.segment_sum(be.xp.concat(terms), starts))
    sums = np.zeros((n_intervals, len(terms) * n_sets))
    sums[be.to_host(be.take(interval, starts))] = by_interval.T
    return sums.reshape(n_intervals, len(terms), n_sets).transpose(2, 0, 1)


class Spline:
    """Training sets that share their knots, to be fitted at any number of penalties."""

    def __init__(
        self,
        rows: Rows,
        points: tuple[Array, Array, Array],
        n_knots: int,
        degree: int,
        placement: str,
        logit: bool,
    ) -> None:
        """``points`` are two rising scores or more, and each set's weights and weighted targets."""
        be, (x, weight, total) = rows.backend, points
        if be.prefers_host("spline", x.shape[0]):
            be, (x, weight, total) = HOST, map(be.to_host, points)
        self.backend, xp = be, be.xp
        self.logit, self.degree = logit, degree
        self._shrink = 2.0**-6 if max(map(abs, rows.x_range)) > 1e306 else 1.0  # keeps gaps finite
        self._x, self._has_weight = x, weight > 0
        x, before = x * self._shrink, xp.cumulative_sum(xp.sum(weight, axis=0))
        padded = _place_knots(be, x, before, float(before[-1]), n_knots, degree, placement)
        self._knots = knots = padded[degree:-degree]
        reach = np.finfo(np.float64).max * self._shrink
        self.knots = np.clip(padded, -reach, reach) / self._shrink

        interval = xp.searchsorted(be.from_host(knots[1:-1]), x, side="right")
        start, width = (be.take(be.from_host(v), interval) for v in (knots, np.diff(knots)))
        # Squared error and the penalty scale alike, so targets can be brought to [0, 1].
        targets = total / xp.where(self._has_weight, weight, xp.ones_like(weight))
        least, greatest = (0.0, 1.0) if logit else be.extent(targets[self._has_weight])
        self._offset, self._span = least, (greatest - least) or 1.0
        targets = (targets - self._offset * be.widen(self._has_weight)) / self._span
        shares = weight / xp.sum(weight, axis=1, keepdims=True)
        self._columns = interval, (x - start) / width, shares.T, targets.T
        # A loss under the lightest point's share means separable labels, whose fit has no end.
        is_pure = (be.to_host(xp.sum(targets * (1 - targets), axis=1)) == 0) & logit
        self._separated = is_pure * be.to_host(xp.min(shares + be.widen(~self._has_weight), axis=1))
        # Summing the basis from the right makes the unknowns the first coefficient and the rises.
        self._basis = np.cumsum(_polynomials(padded, degree)[..., ::-1], axis=2)[..., ::-1].copy()
        self._theta = np.zeros((is_pure.size, self._basis.shape[2]))
        self._sums = np.empty(0)

    def _polynomials_at(self, theta: Floats) -> Floats:
        flat = theta @ self._basis.reshape(-1, theta.shape[1]).T
        return flat.reshape(len(theta), -1, self.degree + 1)

    def _sums_at(self, theta: Floats) -> Floats:
        """Return the sums at these unknowns. The last ones are cached, for the next penalty."""
        if not (self._sums.size and np.array_equal(theta, self._theta)):
            piece = partial(_sums, self.logit, self._polynomials_at(theta))
            self._sums = add_all(each_piece(self.backend, piece, *self._columns))
            self._theta = theta
        return self._sums

    def fit(self, alpha: float, rough: bool) -> Floats:
        """Return each set's first coefficient and rises, starting from the last fit."""
        (n_sets, size), powers = self._theta.shape, np.arange(self.degree + 1)
        bends = np.diff(np.eye(size)[1:], axis=0)
        penalty, flat = 2 * alpha * bends.T @ bends, self._basis.reshape(-1, size)
        low_enough = self._separated * (0.05 if rough else 1e-6)
        pairs = 2 + self.degree + powers[:, None] + powers

        def objective(theta: Floats) -> Quadratic:
            sums, bend = self._sums_at(theta), theta @ bends.T
            losses = sums[..., 0].sum(axis=1) + alpha * (bend * bend).sum(axis=1)
            slopes = sums[..., 1 : 2 + self.degree].reshape(n_sets, -1)
            gradient = slopes @ flat + 2 * alpha * bend @ bends
            curves = (sums[..., pairs] @ self._basis).reshape(n_sets, -1, size)
            is_moving = losses >= low_enough
            return Quadratic(losses.sum(), gradient * is_moving[:, None], flat.T @ curves + penalty)

        lower = np.append(-np.inf, np.zeros(size - 1))
        return minimise(objective, self._theta, lower, rough=rough)

    def at_scores(self, theta: Floats) -> list[Curve]:
        """Return each set's fit at the scores of all, as a constant beyond its own."""
        be = self.backend
        z = _horner(be, self._polynomials_at(theta), *self._columns[:2])
        values = self._offset + self._span * be.to_host(inner_sigmoid(be, z) if self.logit else z)
        x, has_weight = be.to_host(self._x), be.to_host(self._has_weight)
        starts, stops = has_weight.argmax(axis=1), x.size - has_weight[:, ::-1].argmax(axis=1)
        return [Curve(x[a:b], y[a:b]) for y, a, b in zip(values, starts, stops, strict=True)]

    def coefficients(self, theta: Floats) -> Floats:
        """Return the B-spline coefficients, on the scale of the link."""
        return self._offset + self._span * np.cumsum(theta)

    def curve(self, theta: Floats) -> Curve:
        """Tabulate one spline as a piecewise-linear curve, which rounding cannot make fall."""
        knots, polynomials = self._knots, self._polynomials_at(theta)

        def value(x: Floats) -> Floats:
            interval = np.searchsorted(knots[1:-1], x, side="right")
            t = (x - knots[interval]) / np.diff(knots)[interval]
            z = _horner(HOST, polynomials, interval, t)[0]
            return np.asarray(inner_sigmoid(HOST, z) if self.logit else z)

        x = np.unique(np.append(np.linspace(knots[:-1], knots[1:], 32, endpoint=False), knots[-1]))
        y = value(x)
        for _ in range(60):
            # Two probes, since a chord can cross the curve at any one.
            probes = x[:-1] + np.diff(x) * np.array([[1 / 3], [2 / 3]])
            chords = y[:-1] + np.diff(y) * ((probes - x[:-1]) / np.diff(x))
            errors = np.abs(value(probes.ravel()).reshape(2, -1) - chords).max(axis=0)
            if errors.max() <= 0.8 * _TABLE_ERROR:
                break
            x = np.union1d(x, (x[:-1] + np.diff(x) / 2)[errors > 0.8 * _TABLE_ERROR])
            y = value(x)
        return curve_through(x / self._shrink, self._offset + self._span * np.maximum.accumulate(y))
