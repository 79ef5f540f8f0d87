"""Partly pooled corrections to log-odds, one for each segment.

For a row of segment s with shared log-odds z, the corrected log-odds are
``z + a[s] + b[s] * (z - c[s])``, where c is the segment's mean z, weighted by information. With
several columns of segments the corrections add. The offsets a and slopes b minimise the total log
loss plus ``a**2 / (2 * A) + b**2 / (2 * B)``: Gaussian priors centred on no change. Their variances
maximise the marginal likelihood in Laplace's approximation (Breslow and Clayton 1993), so a segment
moves as far as its own rows, and the spread among all segments, warrant.

Each pass totals the gradient and Hessian by segment, and all segments take a Newton step together.
Columns take turns.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._data.rows import Rows
from .._types import Array
from .._utils.messages import warn
from ..backends._api import Backend, Floats, add_all, bernoulli, each_piece

_VARIANCES = np.append(0.0, 2.0 ** np.arange(-17, 7))
_LEAST_GAIN = 1.0
"""In marginal log likelihood, for a prior to have any width."""
_LEARNING_STEPS, _MOST_STEPS = 4, 60
"""The priors are learned in the first few steps, and then held so that the fit can converge."""
_MOST_SEGMENTS_FOR_PRIORS = 1 << 14
_LONGEST_STEP = 2.0
"""In log-odds."""
_LEAST_SLOPE = 0.05


class Correction(NamedTuple):
    """What one column adds: ``offsets[s] + slopes[s] * z``."""

    offsets: Floats
    slopes: Floats
    prior: tuple[float, float]
    """The standard deviations of a and b."""


class _Local(NamedTuple):
    """Each segment's gradient and Hessian in (a, b)."""

    g_a: Floats
    g_b: Floats
    h_aa: Floats
    h_ab: Floats
    h_bb: Floats

    def solve(self, r_a: Floats, r_b: Floats, A: float, B: float) -> tuple[Floats, Floats, Floats]:
        """Return ``(H + inverse(prior))^-1 @ r``, and ``det(I + H @ prior)``."""
        d_a, d_b = 1 + A * self.h_aa, 1 + B * self.h_bb
        det = np.maximum(d_a * d_b - A * B * self.h_ab**2, 1.0)
        return (
            A * (d_b * r_a - B * self.h_ab * r_b) / det,
            B * (d_a * r_b - A * self.h_ab * r_a) / det,
            det,
        )


def _learn_prior(local: _Local, r_a: Floats, r_b: Floats) -> tuple[float, float]:
    some = slice(None, None, 1 + r_a.size // _MOST_SEGMENTS_FOR_PRIORS)
    local, r_a, r_b = _Local(*(sums[some] for sums in local)), r_a[some], r_b[some]

    def evidence(A: float, B: float) -> float:
        a, b, det = local.solve(r_a, r_b, A, B)
        return float((r_a * a + r_b * b - np.log(det)).sum()) / 2 - _LEAST_GAIN * (
            bool(A) + bool(B)
        )

    A = max(_VARIANCES, key=lambda A: evidence(A, 0.0))
    B = max(_VARIANCES, key=lambda B: evidence(A, B))
    return float(max(_VARIANCES, key=lambda A: evidence(A, B)) if B else A), float(B)


class _Column:
    def __init__(self, size: int, least_slope: float) -> None:
        self.a, self.b, self.centre = np.zeros((3, size))
        self.prior, self._least_slope = (0.0, 0.0), least_slope
        self._reach, self._last = np.full(size, _LONGEST_STEP), np.zeros((2, size))

    @property
    def offsets(self) -> Floats:
        return self.a - self.b * self.centre

    def step(self, sums: Floats, number: int) -> float:
        """Take a Newton step from the sums in (offset, slope), and return what it should gain."""
        g_0, g_1, h_00, h_01, h_11 = sums
        if number == 0:
            self.centre = np.divide(h_01, h_00, out=np.zeros_like(h_00), where=h_00 > 0)
        c = self.centre
        at = _Local(
            g_0,
            g_1 - c * g_0,
            h_00,
            h_01 - c * h_00,
            np.maximum(h_11 - 2 * c * h_01 + c * c * h_00, 0),
        )
        r_a = at.h_aa * self.a + at.h_ab * self.b - at.g_a
        r_b = at.h_ab * self.a + at.h_bb * self.b - at.g_b
        if number < _LEARNING_STEPS:
            self.prior = _learn_prior(at, r_a, r_b)
        A, B = self.prior
        b = np.maximum(at.solve(r_a, r_b, A, B)[1], self._least_slope)
        a = A * (r_a - at.h_ab * b) / (1 + A * at.h_aa)
        move_a, move_b = a - self.a, b - self.b
        # Far out the quadratic model overshoots, so a segment whose step turns back shortens it.
        spread = np.sqrt(np.divide(at.h_bb, h_00, out=np.ones_like(h_00), where=h_00 > 0))
        move = np.stack([move_a, move_b * spread])
        length = np.abs(move).sum(axis=0)
        self._reach[((move * self._last).sum(axis=0) < 0) & (length > self._reach)] /= 2
        share = self._reach / np.maximum(length, self._reach)
        self.a = self.a + share * move_a if A else a
        self.b = self.b + share * move_b if B else b
        self._last = move
        gain = at.h_aa * move_a**2 + 2 * at.h_ab * move_a * move_b + at.h_bb * move_b**2
        return float((gain + (move_a**2 / A if A else 0)).sum())


def added_by(be: Backend, z: Array, codes: Array, offsets: Floats, slopes: Floats) -> Array:
    """Return what one column of segments adds to the log-odds."""
    return be.take(be.from_host(offsets), codes) + be.take(be.from_host(slopes), codes) * z


def fit_corrections(
    rows: Rows, z: Array, codes: Sequence[Array | None], sizes: Sequence[int], information: float
) -> list[Correction]:
    """Fit each column of segment numbers; ``None`` makes each column of a matrix z a segment.

    ``information`` is the number of independent observations that a weight of 1 is worth.
    """
    be = rows.backend
    columns = [_Column(size, (_LEAST_SLOPE - 1) / len(sizes)) for size in sizes]
    enough = 1e-6 * rows.total_weight * information
    for number in range(_MOST_STEPS):
        gain = 0.0
        for column, own in zip(columns, codes, strict=True):
            others = [
                (c, k)
                for c, k in zip(columns, codes, strict=True)
                if c is not column and k is not None
            ]
            rest = (
                add_all([added_by(be, z, k, c.offsets, c.b) for c, k in others]) if others else None
            )
            sums = be.correction_sums(column.offsets, column.b, z, rest, rows.y, rows.w, own)
            gain += column.step(sums * information, number)
        if gain <= enough:
            break
    else:
        warn("The segments' corrections stopped short of their minimum, and may not be the best.")
    return [
        Correction(c.offsets, c.b, (math.sqrt(c.prior[0]), math.sqrt(c.prior[1]))) for c in columns
    ]


def information_of(rows: Rows, z: Array) -> float:
    """Return how many independent observations a weight of 1 is worth.

    For sampling weights or related rows, that is the model's variance of the summed residuals over
    the variance that they show.
    """
    be, unit = rows.backend, rows.count_unit
    if unit is not None and rows.groups is None:
        return unit
    shares = be.full(len(rows), 1.0) if rows.w is None else rows.w / rows.weight_range[1]

    def by_row(be: Backend, z: Array, y: Array) -> Array:
        _, residual, variance = bernoulli(be.xp, be.widen(z), be.widen(y))
        terms = be.xp.stack([residual, residual**2, variance], axis=1)
        return be.xp.sum(terms, axis=2) if z.ndim == 2 else terms

    residual, square, variance = be.xp.unstack(
        be.xp.concat(each_piece(be, by_row, z, rows.y)), axis=1
    )
    shown = be.weighted_sum(square, rows.per_observation(shares**2))
    if rows.groups is not None and z.ndim == 1:
        totals = be.bin_sum(
            be.from_host(rows.groups), shares * residual, int(rows.groups.max()) + 1
        )
        shown = max(be.weighted_sum(totals**2, None), shown if unit is None else 0.0)
    elif unit is not None:
        return unit
    found = be.weighted_sum(variance, shares) / max(shown, 1e-300) / rows.weight_range[1]
    return min(found, unit or 1 / rows.weight_range[0])
