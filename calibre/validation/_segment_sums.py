"""Sums by segment and label. Memory grows as rows plus segments."""

from typing import Any, NamedTuple

import numpy as np

from .._data.losses import EPS
from .._data.rows import Rows
from .._data.segments import number_integers
from .._types import Array
from ..backends._api import Backend, Floats, add_all, tuning

_LEAST_PIECE = 2 * tuning.COMPILED_SIZE


class LabelSums(NamedTuple):
    """Sums shaped (2, segments): over the non-events, and over the events.

    A row has weight w and misses by ``q = |y - p|``. Its variance has the factor v, which is w
    where that counts observations, and otherwise w squared.
    """

    count: Floats  # type: ignore[assignment]
    """Observations."""
    w: Floats
    wq: Floats
    wqq: Floats
    loss: Floats
    v: Floats
    vq: Floats
    vqq: Floats

    @property
    def expected(self) -> Floats:
        """The sum of w p in each segment."""
        return self.wq[0] + np.maximum(self.w[1] - self.wq[1], 0.0)


class GroupSums(NamedTuple):
    """How the residuals of each segment vary between its groups."""

    about_zero: Floats
    """The sum of squares of each group's ``sum of w (y - p)``."""
    about_ratio: Floats
    """The same of ``w (y - ratio p)``, at the segment's ratio of observed to expected."""
    n_effective: Floats
    """Kish's effective number of groups, by weight."""
    n_scarce: Floats
    """The groups with an event, or those with a non-event, whichever are fewer."""


def scaled_weights(rows: Rows) -> Array | None:
    """Return counts as counts, and other weights as shares of the heaviest."""
    unit = rows.count_unit
    if rows.w is None:
        return None if unit in (1.0, None) else rows.backend.full(len(rows), unit)
    return rows.w * unit if unit is not None else rows.w / rows.weight_range[1]


def label_sums(rows: Rows, codes: Array, size: int) -> LabelSums:
    """Total rows of positive weight into ``size`` segments, in one pass."""
    be, xp, weights = rows.backend, rows.backend.xp, scaled_weights(rows)
    are_counts = rows.count_unit is not None
    # A piece is long enough for the compiled loop, and outweighs its own table.
    step = max(be.tuning.piece_size, _LEAST_PIECE, 24 * size)

    def piece(start: int) -> Floats:
        part = slice(start, min(start + step, len(rows)))
        cell, label = codes[part], xp.astype(rows.y[part], xp.int8)
        w = None if weights is None else weights[part]
        miss, log_chance = _misses(be, rows.y[part], rows.x[part])

        def total(first: Array, second: Array, w: Array | None) -> list[Array]:
            """Return the sums of w, of w times ``first`` and of w times ``second``."""
            totals: Any = be.histogram(cell, (2, size), second, first, w, label, 1.0)
            return list(totals)

        square = miss * miss
        sums = total(miss, square, w)
        log_sum = total(log_chance, log_chance, w)[1]
        if w is None or are_counts:
            return be.to_host(xp.stack([sums[0], *sums, -log_sum, *sums]))
        count = total(miss, miss, None)[0]
        return be.to_host(xp.stack([count, *sums, -log_sum, *total(miss, square, w * w)]))

    return LabelSums(*add_all(be.each(piece, list(range(0, len(rows), step)))))


def _misses(be: Backend, y: Array, p: Array) -> tuple[Array, Array]:
    """Return ``|y - p|``, and the log of the chance given to what happened, as in the log loss."""
    xp, y, p = be.xp, be.widen(y), be.widen(p)
    return xp.abs(y - p), xp.log(be.clamp(xp.abs(1 - y - p), EPS, 1 - EPS))


def group_sums(rows: Rows, codes: Array, sums: LabelSums) -> GroupSums:
    """Total the rows by group within segment, and then those totals by segment."""
    assert rows.groups is not None
    be, xp, size = rows.backend, rows.backend.xp, sums.w.shape[1]
    group = be.from_host(rows.groups.astype(np.int64))
    pairs, cell = number_integers(be, group * size + xp.astype(codes, xp.int64))
    y, p = be.widen(rows.y), be.widen(rows.x)
    totals = be.histogram(cell, (1, pairs.size), p, y, scaled_weights(rows), None, 1.0)
    weight, events, expected = be.to_host(xp.stack(list(totals)))[:, 0]
    segment = pairs % size
    ratio = np.divide(sums.w[1], sums.expected, out=np.ones(size), where=sums.expected > 0)

    def total(values: Array) -> Floats:
        return np.bincount(segment, values, size).astype(np.float64)

    return GroupSums(
        total((events - expected) ** 2),
        total((events - ratio[segment] * expected) ** 2),
        total(weight) ** 2 / np.maximum(total(weight**2), np.finfo(float).tiny),
        np.minimum(total(events > 0), total(events < weight * (1 - 1e-12))),
    )
