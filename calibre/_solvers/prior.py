"""The class shares of unlabelled rows, from forecasts that were calibrated under other shares.

With ``r = new / old``, a row's likelihood is proportional to ``p @ r``. So minimise

    old @ r - mean(log(p @ r))

over ``r >= 0``. It is convex, and at its minimum the new shares sum to 1. That is the fixed point
of the EM of Saerens, Latinne and Decaestecker (2002), which takes far more passes to reach it.
``mixture.py`` has the same problem, but needs the rows in memory and a Hessian of all the classes.

Where nothing has shifted, twice the gain in log-likelihood is chi-squared with k - 1 degrees of
freedom, and following it would only add noise. So the estimate moves from the old shares by the
part of the gain that lies beyond that noise, as James and Stein's does. The old rows are a sample
too, so as in any test of two samples, n new rows and m old ones count as ``1 / (1/n + 1/m)``.
"""

import math
from functools import cache

import numpy as np

from .._inputs.columns import Range
from .._inputs.rows import Rows
from .._types import Array
from ..backends._api import EPS, Backend, Floats, add_all

_LEAST_RATIO = 1e-12
_UNSEEN_RATIO = 1e-6
_NOISE_FACTOR = 1.5
"""Inflates the expected noise, since imperfect calibration looks like a shift too."""
_NOISE_DEVIATIONS = 2.0
_LOG_ODDS_LIMITS = -200.0, 25.0  # of a prior that can be stored as a probability
_LEAST_SHIFT = -16.0  # beyond it, the rounding of a probability near 1 moves a result by 1e-9


def row_likelihood(ratio: Floats, be: Backend, p: Array) -> Array:
    """Return ``p @ ratio``. One column is the second of two classes."""
    if p.ndim == 1:
        return float(ratio[0]) * (1 - p) + float(ratio[1]) * p
    return be.xp.sum(p * be.from_host(ratio), axis=1)


def _sums(rows: Rows, ratio: Floats) -> Floats:
    """Return the weighted sums of ``log(p @ ratio)``, and of its derivative for each class."""

    def piece(be: Backend, x: Array, w: Array | None) -> Floats:
        xp = be.xp
        p = be.widen(x)
        weight = be.full(p.shape[0], 1.0) if w is None else w
        likelihood = row_likelihood(ratio, be, p)
        if p.ndim == 1:
            slopes = xp.stack([xp.sum(weight / likelihood * side) for side in (1 - p, p)])
        else:
            slopes = xp.sum(p * xp.reshape(weight / likelihood, (-1, 1)), axis=0)
        total = xp.sum(weight * xp.log(likelihood), keepdims=True)
        return be.to_host(xp.concat([total, slopes]))

    return rows.source.reduce(add_all, piece, rows.x, rows.w)


def mean_forecast(rows: Rows) -> Floats:
    """Return each class's mean probability."""
    return np.maximum(_sums(rows, np.ones(rows.n_classes or 2))[1:] / rows.total_weight, 1e-100)


def likeliest_ratio(rows: Rows, old: Floats, n_rows: float) -> tuple[Floats, float]:
    """Return the maximum-likelihood ``r``, and the share of its gain that is beyond noise."""
    from scipy.optimize import minimize

    scale = np.sqrt(old)  # in these units no curvature at the start is above 1

    def objective(scaled: Floats) -> tuple[float, Floats]:
        ratio = scaled / scale
        means = _sums(rows, ratio) / rows.total_weight
        return old @ ratio - means[0], (old - means[1:]) / scale

    bounds = [(least, None) for least in _LEAST_RATIO * scale]
    options = {"ftol": 1e-14, "gtol": 1e-9, "maxcor": 30}
    result = minimize(objective, scale, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    gain = 2 * n_rows * (objective(scale)[0] - result.fun)
    freedom = old.size - 1
    noise = _NOISE_FACTOR * freedom + _NOISE_DEVIATIONS * math.sqrt(2 * freedom)
    return result.x / scale / (result.x @ scale), 1 - noise / max(gain, noise)


def shrunk_prior(old: Floats, ratio: Floats, trust: float) -> Floats:
    """Return the shares that lie the part ``trust`` of the way to ``old * ratio``.

    A share that falls goes by its logarithm, since a little of the old share would swamp a rare
    new one. A ratio estimated at 0 was only too small to see, and becomes ``(1 - trust) / 2``.
    """
    fallen = np.where(ratio > _UNSEEN_RATIO, ratio, (1 - trust) / 2) ** trust
    shares = old * np.where(ratio < 1, fallen, 1 + trust * (ratio - 1))
    return np.asarray(shares / shares.sum())


@np.errstate(divide="ignore", over="ignore")
def shifted(p: Array, divisor: float) -> Array:
    """Divide the odds, in a form that rounding keeps monotone."""
    return 1 / (1 + (1 - p) / p * divisor)


def priors_for_mean(rows: Rows, target: float, bounds: Range) -> tuple[float, float]:
    """Return the mean probability, and the prior that gives the clipped results a target mean.

    The mean's log-odds rise with the shift, nearly in a line and never faster. So their gap to the
    target is doubled until it brackets the root, which Brent's method then finds in a few passes.
    """
    from scipy.optimize import brentq
    from scipy.special import expit, logit

    @cache
    def mean(shift: float, bounds: Range) -> float:
        def total(be: Backend, p: Array, w: Array | None) -> float:
            return be.weighted_sum(be.clamp(shifted(p, math.exp(-shift)), *bounds), w)

        return rows.source.reduce(sum, total, rows.x, rows.w) / rows.total_weight

    def excess(shift: float) -> float:
        return float(logit(np.clip(mean(shift, bounds), 1e-300, 1 - EPS)) - logit(target))

    start = float(np.clip(logit(mean(0.0, (-math.inf, math.inf))), *_LOG_ODDS_LIMITS))
    least, most = max(_LOG_ODDS_LIMITS[0] - start, _LEAST_SHIFT), _LOG_ODDS_LIMITS[1] - start
    near = far = 0.0
    while not excess(near) * excess(far) <= 0:
        if far == (least if excess(far) > 0 else most) or math.isnan(excess(far)):
            raise ValueError(
                f"No shift gives target_mean={target:g}: the nearest mean is "
                f"{mean(far, bounds):.6g}. A shift moves no 0 or 1, and none past y_min or y_max."
            )
        step = 2 * far or -math.copysign(max(2 * abs(excess(far)), 1e-3), excess(far))
        near, far = far, min(max(step, least), most)
    shift = brentq(excess, near, far, xtol=1e-14)
    return float(expit(start)), float(expit(start + shift))
