"""The CPU's fused passes for ``_reference/scaling.py``.

Rows go in tiles that stay in cache, laid end to end, so that ``exp`` and ``log`` vectorise however
few the classes. Numba's cache does not notice a change to the functions imported from ``sums``.
"""

import math

import numpy as np

from .._reference.likelihoods import NEVER
from .._types import Array
from .jit import compiled, fused, reordered
from .sums import _exp_tile, _largest, _log, _logit_tile

_TILE = 1024
_PRODUCT_ROWS = 24
"""Rows in a matrix product. BLAS starts no threads of its own for so few, up to 100 classes."""

Settings = tuple[bool, float, float, float, float]
"""The fields of a ``Scaling`` from ``logits`` to ``scale``."""


@reordered
def _total(values: Array) -> float:
    total = 0.0
    for i in range(values.size):
        total += values[i]
    return total


@reordered
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(first.size):
        total += first[i] * second[i]
    return total


@fused
def _normalise(z: Array, p: Array) -> None:
    """Turn each row of z into its log-softmax, and write its softmax. Masked entries stay -inf."""
    for r in range(z.shape[0]):
        top = _largest(z[r])
        for i in range(z.shape[1]):
            z[r, i] -= top
    _exp_tile(z.reshape(-1), p.reshape(-1))
    for r in range(z.shape[0]):
        mass = _total(p[r])
        log_mass, share = math.log(mass), 1.0 / mass
        for i in range(z.shape[1]):
            z[r, i] -= log_mass
            p[r, i] *= share


@fused
def _forward(
    settings: Settings, by_class: Array, cross: Array, scores: Array, work: Array
) -> tuple[Array, Array, Array, Array]:
    """Return a tile's x, f, final log-probabilities and probabilities; masked logs are -inf."""
    logits, smoothing, beta, floor, scale = settings
    n_rows, width = scores.shape
    x, f, z, p = work[0, :n_rows], work[1, :n_rows], work[2, :n_rows], work[3, :n_rows]
    flat_x, flat_f, flat_p = x.reshape(-1), f.reshape(-1), p.reshape(-1)
    _logit_tile(scores.reshape(-1), logits, smoothing, flat_x)
    for r in range(n_rows):
        top = _largest(x[r]) if logits else 0.0
        factor = 1.0 if logits and smoothing > 0.0 else beta
        for i in range(width):
            shifted = x[r, i] - top
            x[r, i] = shifted * factor if shifted > NEVER else -np.inf
    if logits and smoothing > 0.0:
        _normalise(x, p)
        for i in range(flat_x.size):
            smoothed = beta * _log(flat_p[i] + smoothing)
            flat_x[i] = smoothed if flat_x[i] > -np.inf else -np.inf
    _normalise(x, p)
    for i in range(flat_x.size):
        flat_f[i] = max(flat_x[i], floor)
    if cross.size:
        np.dot(f, cross.T, z)
    else:
        z[:] = 0.0
    for r in range(n_rows):
        for i in range(width):
            value = z[r, i] + scale * x[r, i] + by_class[0, i] * f[r, i] + by_class[1, i]
            z[r, i] = value if x[r, i] > -np.inf else -np.inf
    _normalise(z, p)
    return x, f, z, p


@compiled
def _workspace(width: int, cross: Array) -> Array:
    return np.empty((4, max(_PRODUCT_ROWS if cross.size else 1, _TILE // width), width))


@compiled
def scaled(settings: Settings, by_class: Array, cross: Array, scores: Array, out: Array) -> None:
    work = _workspace(scores.shape[1], cross)
    step = work.shape[1]
    for start in range(0, scores.shape[0], step):
        p = _forward(settings, by_class, cross, scores[start : start + step], work)[3].reshape(-1)
        target = out[start : start + step].reshape(-1)
        for i in range(p.size):
            target[i] = p[i]


@reordered
def _row_totals(x: Array, z: Array, p: Array, labels: Array) -> tuple[float, float, float, float]:
    """Return a row's weight, loss, and the loss's two derivatives in the scale."""
    mean = _dot(p, x)
    weight = loss = slope = variance = 0.0
    for i in range(x.size):
        centred = x[i] - mean
        weight += labels[i]
        loss -= labels[i] * z[i]
        slope -= labels[i] * centred
        variance += p[i] * centred * centred
    return weight, loss, slope, weight * variance


@fused
def scaling_sums(
    settings: Settings,
    by_class: Array,
    cross: Array,
    scores: Array,
    y: Array,
    soft: Array,
    w: Array,
    sums: Array,
) -> None:
    """Add to ``sums``. One of ``y`` and ``soft`` is empty, and ``w`` and ``cross`` may be."""
    width = scores.shape[1]
    work, labels = _workspace(width, cross), np.empty(width)
    step, product = work.shape[1], np.empty(cross.shape)
    columns = sums[3 : 3 + 5 * width].reshape(5, width)
    by_intercept, by_slope = columns[0], columns[1]
    curve_0, curve_1, curve_2 = columns[2], columns[3], columns[4]
    by_cross = sums[3 + 5 * width :]
    for start in range(0, scores.shape[0], step):
        xs, fs, zs, ps = _forward(settings, by_class, cross, scores[start : start + step], work)
        for r in range(xs.shape[0]):
            x, f, z, p = xs[r], fs[r], zs[r], ps[r]
            given = w[start + r] if w.size else 1.0
            if soft.size:
                for i in range(width):
                    labels[i] = given * soft[start + r, i]
            else:
                labels[:] = 0.0
                labels[y[start + r]] = given
            for i in range(width):
                is_open = x[i] > -np.inf
                labels[i] = labels[i] if is_open else 0.0
                z[i] = z[i] if is_open else 0.0
                x[i] = x[i] if is_open else 0.0
            weight, loss, slope, curvature = _row_totals(x, z, p, labels)
            sums[0] += loss
            sums[1] += slope
            sums[2] += curvature
            for i in range(width):
                curve = weight * p[i] * (1.0 - p[i])
                curve_0[i] += curve
                curve_1[i] += curve * f[i]
                curve_2[i] += curve * f[i] * f[i]
            for i in range(width):
                p[i] = weight * p[i] - labels[i]  # now the residual
                by_intercept[i] += p[i]
                by_slope[i] += p[i] * f[i]
        if cross.size:
            np.dot(ps.T, fs, product)
            flat = product.reshape(-1)
            for i in range(flat.size):
                by_cross[i] += flat[i]
