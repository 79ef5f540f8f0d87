"""Guesses at the inverse Hessian of vector and matrix scaling, on which only speed depends.

With ``g[i]`` the derivatives of class i's logit in the coefficients, a row's Hessian is the
covariance of g under its probabilities. That is formed on a sample where the coefficients are few.
Otherwise the classes are taken as independent, with the curvatures that the last pass gave.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.rows import Rows
from ..backends._api import HOST, Floats, Scaling, ScalingSums, log_probabilities
from .quasi_newton import Inverse

_MOST_DENSE = 200
"""Coefficients. Measured: beyond this, forming the Hessian costs more than the passes it saves."""
_SAMPLE_VALUES = 1 << 15
"""Under the size at which NumPy work would wait for a compiler."""
_LEAST_CURVATURE = 1e-12


class _Sample(NamedTuple):
    """Some rows, on the host."""

    x: Floats
    f: Floats
    masked: np.ndarray
    shares: Floats
    """Their weights, which sum to 1."""
    is_all: bool


def _sample(rows: Rows, start: Scaling) -> _Sample | None:
    size = max(2 * rows.n_classes, _SAMPLE_VALUES // rows.n_classes)
    few = rows if rows.source.in_memory and len(rows) <= size else rows.sample(size)
    if few.x is None or not len(few) or not few.total_weight > 0:
        return None
    be = few.backend
    weights = np.ones(len(few)) if few.w is None else be.to_host(few.w)
    columns = log_probabilities(np, start, HOST.widen(be.to_host(few.x)))
    return _Sample(*columns, weights / weights.sum(), few is rows)


def _dense(sample: _Sample, ridge: Floats, at: Scaling, sums: ScalingSums) -> Inverse:
    from scipy.special import softmax

    x, f, masked, shares, is_all = sample
    n, k = x.shape
    z = at.scale * x + at.slopes * f + at.intercepts + (0 if at.cross is None else f @ at.cross.T)
    p = softmax(np.where(masked, -np.inf, z), axis=1)
    centred, classes = x - (p * x).sum(axis=1, keepdims=True), np.arange(k)
    # Each class's own coefficients: their places, and what multiplies them, as (k, n, own).
    places, features = [1 + classes, 1 + k + classes], [np.ones((k, n)), f.T]
    if at.cross is not None:
        places += [1 + 2 * k + classes * k + other for other in classes]
        features += [np.outer(classes != other, f[:, other]) for other in classes]
    place, g = np.stack(places, axis=1), np.stack(features, axis=2)
    likely = g * p.T[:, :, None]
    means = likely.transpose(1, 0, 2).reshape(n, -1) * np.sqrt(shares)[:, None]
    hessian = np.zeros((ridge.size, ridge.size))
    hessian[np.ix_(place.ravel(), place.ravel())] = -means.T @ means
    weighted = likely.transpose(0, 2, 1) * shares
    hessian[place[:, :, None], place[:, None, :]] += weighted @ g
    hessian[0, place] = hessian[place, 0] = (weighted @ centred.T[:, :, None])[:, :, 0]
    hessian[0, 0] = shares @ (p * centred * centred).sum(axis=1)
    extra = ridge + _LEAST_CURVATURE + 1e-10 * np.abs(np.diag(hessian))
    if not is_all:  # a sample can miss a rare class, whose curvature is known from the pass
        known = np.concatenate([[sums.scale_curvature], *sums.curvatures[::2]])
        extra[: known.size] += known * (k / n)
    return partial(np.matmul, np.linalg.inv(hessian + np.diag(extra)))


def _by_class(ridge: Floats, at: Scaling, sums: ScalingSums) -> Inverse:
    """Invert each class's 2 x 2 block of intercept and slope."""
    k = at.slopes.size
    first, mixed, second = sums.curvatures + np.array([[ridge[1]], [0], [ridge[1]]])
    determinant = np.maximum(first * second - mixed**2, 1e-10 * first * second)

    def inverse(gradient: Floats) -> Floats:
        by_intercepts, by_slopes, by_cross = np.split(gradient[1:], [k, 2 * k])
        return np.concatenate(
            [
                gradient[:1] / (sums.scale_curvature + _LEAST_CURVATURE),
                (second * by_intercepts - mixed * by_slopes) / determinant,
                (first * by_slopes - mixed * by_intercepts) / determinant,
                by_cross / (ridge[1 + 2 * k :] + np.repeat(second, by_cross.size // k)),
            ]
        )

    return inverse


def _shared_moments(sample: _Sample, ridge: Floats) -> Callable[[Scaling, ScalingSums], Inverse]:
    """Take the block of each class's intercept and row of M for a multiple of one matrix.

    That matrix holds the second moments of (1, f), so one eigendecomposition inverts all blocks.
    """
    k = sample.f.shape[1]
    unit = 1 / np.sqrt(np.repeat([ridge[1], ridge[-1]], [1, k]))  # makes the ridge the identity
    g = np.column_stack([np.ones(len(sample.f)), sample.f]) * unit
    values, vectors = np.linalg.eigh((g.T * sample.shares) @ g)
    vectors, others = vectors * unit[:, None], 1 - np.eye(k)

    def inverse_at(_: Scaling, sums: ScalingSums) -> Inverse:
        damping = 1 + np.outer(sums.curvatures[0], np.maximum(values, 0))

        def inverse(gradient: Floats) -> Floats:
            by_intercepts, by_slopes, by_cross = np.split(gradient[1:], [k, 2 * k])
            block = np.column_stack([by_intercepts, by_cross.reshape(k, k)])
            block = (block @ vectors / damping) @ vectors.T
            return np.concatenate(
                [
                    gradient[:1] / (sums.scale_curvature + _LEAST_CURVATURE),
                    block[:, 0],
                    by_slopes / (sums.curvatures[2] + ridge[1]),
                    (block[:, 1:] * others).ravel(),
                ]
            )

        return inverse

    return inverse_at


def preconditioner(
    rows: Rows, start: Scaling, ridge: Floats
) -> Callable[[Scaling, ScalingSums], Inverse]:
    """Return what makes the guess, from a point and the sums of a pass there."""
    is_dense = ridge.size <= _MOST_DENSE
    sample = _sample(rows, start) if is_dense or start.cross is not None else None
    if sample is None:
        return partial(_by_class, ridge)
    return partial(_dense, sample, ridge) if is_dense else _shared_moments(sample, ridge)
