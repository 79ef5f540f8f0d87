"""The class shares of unlabelled rows, from forecasts that were calibrated under other shares.

With ``r = new / old``, a row's likelihood is proportional to ``p @ r``. So minimise

    old @ r - mean(log(p @ r))

over ``r >= 0``. It is convex, and at its minimum the new shares sum to 1. That is the fixed point
of the EM of Saerens, Latinne and Decaestecker (2002), which takes far more passes to reach it.
``mixture.py`` has the same problem, but needs the rows in memory and a Hessian of all the classes.

Where nothing has shifted, twice the gain in log-likelihood is chi-squared with k - 1 degrees of
freedom, and following it would only add noise. So the estimate moves from the old shares by the
part of the gain that lies beyond that noise, as James and Stein's does. The forecasts were
calibrated on a sample too, so as in any test of two samples, the rows count as ``1 / (1/n + 1/m)``.
"""

import math

import numpy as np

from .._data.rows import Rows
from .._types import Array
from ..backends._api import Backend, Floats, add_all

_LEAST_RATIO = 1e-12
_NOISE_FACTOR = 1.5
"""No calibration is perfect, and its faults look like a shift too."""
_NOISE_DEVIATIONS = 2.0
_USUAL_ROWS = 1000
_USUAL_OF_RAREST = 50


def _sums(rows: Rows, ratio: Floats) -> Floats:
    """Return the weighted sums of ``log(p @ ratio)``, and of its derivative for each class."""

    def piece(be: Backend, x: Array, w: Array | None) -> Floats:
        xp = be.xp
        p = be.widen(x)
        weight = be.full(p.shape[0], 1.0) if w is None else w
        if p.ndim == 1:
            mixed = float(ratio[0]) * (1 - p) + float(ratio[1]) * p
            slopes = xp.stack([xp.sum(weight / mixed * side) for side in (1 - p, p)])
        else:
            mixed = xp.sum(p * be.from_host(ratio), axis=1)
            slopes = xp.sum(p * xp.reshape(weight / mixed, (-1, 1)), axis=0)
        total = xp.sum(weight * xp.log(mixed), keepdims=True)
        return be.to_host(xp.concat([total, slopes]))

    return rows.source.reduce(add_all, piece, rows.x, rows.w)


def _effective_rows(rows: Rows) -> float:
    if rows.count_unit is not None:
        return rows.observations()
    heaviest = rows.weight_range[1]

    def squares(be: Backend, w: Array) -> float:
        return float(be.xp.sum(rows.per_observation((w / heaviest) ** 2)))

    total = rows.source.reduce(sum, squares, rows.w, whole=True)
    return (rows.total_weight / heaviest) ** 2 / total


def estimated_prior(rows: Rows, old: Floats, calibration_size: int | None) -> Floats:
    """Return the shares of all the classes. The rows' scores are probabilities."""
    from scipy.optimize import minimize

    scale = np.sqrt(old)  # in these units no curvature at the start is above 1

    def objective(scaled: Floats) -> tuple[float, Floats]:
        ratio = scaled / scale
        means = _sums(rows, ratio) / rows.total_weight
        return old @ ratio - means[0], (old - means[1:]) / scale

    bounds = [(least, None) for least in _LEAST_RATIO * scale]
    options = {"ftol": 1e-14, "gtol": 1e-9, "maxcor": 30}
    found = minimize(objective, scale, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    likeliest = found.x * scale / (found.x @ scale)
    earlier = calibration_size or max(_USUAL_ROWS, _USUAL_OF_RAREST / old.min())
    n_rows = 1 / (1 / _effective_rows(rows) + 1 / earlier)
    gain = 2 * n_rows * (objective(scale)[0] - found.fun)
    freedom = old.size - 1
    noise = _NOISE_FACTOR * freedom + _NOISE_DEVIATIONS * math.sqrt(2 * freedom)
    trust = 1 - noise / gain if gain > noise else 0.0
    return np.asarray(old + trust * (likeliest - old))
