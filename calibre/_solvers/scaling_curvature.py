"""Guesses at the inverse Hessian of vector and matrix scaling, on which only speed depends.

With ``g[i]`` the derivatives of class i's logit in the coefficients, a row's Hessian is the
covariance of g under its probabilities. That is formed on a sample where the classes are few.
Otherwise they are taken as independent, and each has a block of its own.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.rows import Rows
from ..backends._api import HOST, Floats, Scaling, ScalingSums, log_probabilities
from .quasi_newton import Inverse

MOST_DENSE_CLASSES = 32
"""Measured at 26 classes and a penalty of 0.01: the whole Hessian turns 740 passes into 26."""
_SAMPLE_VALUES, _BLOCK_SAMPLE_VALUES = 1 << 15, 1 << 19
"""Forming the whole Hessian on the first takes about as long as ten passes over a small fit."""
_MOST_BLOCK_CLASSES = 128
"""Each class's block has k**2 entries: 17 MB in all."""
_GUESSES_A_BLOCK = 6
"""Blocks are dear, so they are made only after this many cheap guesses, and as seldom renewed."""
_LEAST_CURVATURE = 1e-12


class _Sample(NamedTuple):
    """Some rows, on the host."""

    x: Floats
    f: Floats
    masked: np.ndarray
    shares: Floats
    """Their weights, which sum to 1."""
    is_all: bool


def _sample(rows: Rows, start: Scaling, n_values: int) -> _Sample | None:
    size = max(2 * rows.n_classes, n_values // rows.n_classes)
    few = rows if rows.source.in_memory and len(rows) <= size else rows.sample(size)
    if few.x is None or not len(few) or not few.total_weight > 0:
        return None
    be = few.backend
    weights = np.ones(len(few)) if few.w is None else be.to_host(few.w)
    columns = log_probabilities(np, start, HOST.widen(be.to_host(few.x)))
    return _Sample(*columns, weights / weights.sum(), few is rows)


def _probabilities(sample: _Sample, at: Scaling) -> Floats:
    from scipy.special import softmax

    z = at.scale * sample.x + at.slopes * sample.f + at.intercepts
    z = z if at.cross is None else z + sample.f @ at.cross.T
    return softmax(np.where(sample.masked, -np.inf, z), axis=1)


def _dense(sample: _Sample, ridge: Floats, at: Scaling, sums: ScalingSums) -> Inverse:
    from scipy.linalg import lu_factor, lu_solve

    x, f, _, shares, is_all = sample
    (n, k), p = x.shape, _probabilities(sample, at)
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
    hessian[np.ix_(place.ravel(), place.ravel())] = -(means.T @ means)
    weighted = likely.transpose(0, 2, 1) * shares
    hessian[place[:, :, None], place[:, None, :]] += weighted @ g
    hessian[0, place] = hessian[place, 0] = (weighted @ centred.T[:, :, None])[:, :, 0]
    hessian[0, 0] = shares @ (p * centred * centred).sum(axis=1)
    extra = ridge + _LEAST_CURVATURE + 1e-10 * np.abs(np.diag(hessian))
    if not is_all:  # a sample can miss a rare class, whose curvature is known from the pass
        known = np.concatenate([[sums.scale_curvature], *sums.curvatures[::2]])
        extra[: known.size] += known * (k / n)
    hessian[np.diag_indices(ridge.size)] += extra
    return partial(lu_solve, lu_factor(hessian, check_finite=False), check_finite=False)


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


def _blocks(sample: _Sample, ridge: Floats, at: Scaling, sums: ScalingSums) -> Inverse:
    """Invert each class's own block: its intercept, and its row of M with v on the diagonal."""
    p, k = _probabilities(sample, at), at.slopes.size
    curves, g = (p * (1 - p)).T * sample.shares, np.column_stack([np.ones(len(p)), sample.f])
    is_own, blocks = np.eye(k, dtype=np.bool_), np.empty((k, k + 1, k + 1))
    for i, curve in enumerate(curves):
        telling = curve >= 1e-4 * curve.max()
        blocks[i] = (g[telling].T * curve[telling]) @ g[telling]
        extra = np.append(ridge[1], np.where(is_own[i], ridge[1], ridge[-1]))
        blocks[i] += np.diag(extra + 1e-10 * np.diag(blocks[i]))
    inverses = np.linalg.inv(blocks)

    def inverse(gradient: Floats) -> Floats:
        by_intercepts, by_slopes, by_cross = np.split(gradient[1:], [k, 2 * k])
        by_row = np.column_stack([by_intercepts, by_cross.reshape(k, k) + np.diag(by_slopes)])
        steps = (inverses @ by_row[:, :, None])[:, :, 0]
        scale = gradient[:1] / (sums.scale_curvature + _LEAST_CURVATURE)
        cross = steps[:, 1:]
        return np.concatenate([scale, steps[:, 0], cross[is_own], (cross * ~is_own).ravel()])

    return inverse


def preconditioner(
    rows: Rows, start: Scaling, ridge: Floats
) -> Callable[[Scaling, ScalingSums], Inverse]:
    """Return what makes the guess, from a point and the sums of a pass there."""
    k = rows.n_classes
    is_dense = k <= MOST_DENSE_CLASSES
    sample = _sample(rows, start, _SAMPLE_VALUES) if is_dense or start.cross is not None else None
    if sample is None:
        return partial(_by_class, ridge)
    if is_dense:
        return partial(_dense, sample, ridge)
    cheap, numbers, dear = _shared_moments(sample, ridge), itertools.count(1), None

    def guess(at: Scaling, sums: ScalingSums) -> Inverse:
        nonlocal dear
        if next(numbers) % _GUESSES_A_BLOCK == 0 and k <= _MOST_BLOCK_CLASSES:
            larger = _sample(rows, start, _BLOCK_SAMPLE_VALUES) or sample
            dear = _blocks(larger, ridge, at, sums)
        return dear or cheap(at, sums)

    return guess
