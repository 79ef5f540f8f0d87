"""Sums by segment and label. Memory grows as rows plus segments."""

from typing import Any, NamedTuple

import numpy as np

from .._data.labels import number_integers
from .._data.rows import Rows
from .._types import Array
from ..backends._api import EPS, Backend, Floats, add_all, tuning
from .units import Units, scaled_weights

OTHERS, EVENTS = range(2)
"""The first axis of the sums by label."""
_LEAST_PIECE = 2 * tuning.COMPILED_SIZE


class LabelSums(NamedTuple):
    """Sums shaped (2, segments): over the non-events, and over the events.

    A row has weight w and misses by ``q = |y - p|``. Its variance has the factor v, which is w
    where that counts observations, and otherwise w squared.
    """

    w: Floats
    wq: Floats
    wqq: Floats
    v: Floats
    vq: Floats
    vqq: Floats
    n_observations: Floats

    @property
    def expected(self) -> Floats:
        """The sum of w p in each segment."""
        return self.wq[OTHERS] + np.maximum(self.w[EVENTS] - self.wq[EVENTS], 0.0)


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


def label_sums(rows: Rows, codes: Array, size: int) -> tuple[LabelSums, Floats]:
    """Total rows of positive weight into ``size`` segments; return their total log loss too."""
    be = rows.backend
    xp = be.xp
    weights = scaled_weights(rows)
    are_counts = rows.count_unit is not None
    # A piece is long enough for the compiled loop, and outweighs its own table.
    step = max(be.tuning.piece_size, _LEAST_PIECE, 24 * size)

    def piece(start: int) -> Floats:
        part = slice(start, min(start + step, len(rows)))
        cell = codes[part]
        label = xp.astype(rows.y[part], xp.int8)
        w = None if weights is None else weights[part]
        miss, square, log_chance = _terms(be, rows.y[part], rows.x[part])

        def powers(w: Array | None) -> list[Any]:
            """Return the sums of w, w q and w q q."""
            return [*be.histogram(cell, (2, size), square, miss, w, label, 1.0)]

        sums = powers(w)
        if w is not None and not are_counts:
            counts = None if rows.pooled is None else rows.pooled.counts[part]
            squares = w * w if rows.pooled is None else w * w / rows.pooled.sizes[part]
            count = be.histogram(cell, (2, size), miss, rows.y[part], counts, label, None).weight
            sums += [*powers(squares), count]
        logs = be.histogram(cell, (1, size), miss, log_chance, w, None, None).total
        return be.to_host(xp.concat([*sums, logs]))

    table = add_all(be.each(piece, list(range(0, len(rows), step))))
    sums = list(table[:-1].reshape(-1, 2, size))
    return LabelSums(*([*sums, *sums, sums[0]] if are_counts else sums)), -table[-1]


def _terms(be: Backend, y: Array, p: Array) -> tuple[Array, Array, Array]:
    """Return q, its square, and the log of the chance of what happened, clipped as in log_loss."""
    xp = be.xp
    p = be.widen(p)
    if not be.writable:
        y = be.widen(y)
        miss = xp.abs(y - p)
        chance = xp.abs(1 - y - p)
        return miss, miss * miss, xp.log(be.clamp(chance, EPS, 1 - EPS))
    # The same in one block of memory: fresh temporaries would cost twice what the arithmetic does.
    miss, square, chance = xp.empty((3, p.shape[0]), dtype=xp.float64)
    xp.abs(xp.subtract(y, p, out=miss), out=miss)
    xp.abs(xp.subtract(1 - y, p, out=chance), out=chance)
    xp.log(chance.clip(EPS, 1 - EPS, out=chance), out=chance)
    return miss, xp.multiply(miss, miss, out=square), chance


def group_sums(rows: Rows, codes: Array, sums: LabelSums) -> GroupSums:
    """Total the rows by group within segment, and then those totals by segment."""
    assert rows.groups is not None
    be = rows.backend
    xp = be.xp
    size = sums.w.shape[1]
    group = be.from_host(rows.groups.astype(np.int64))
    pairs, cell = number_integers(be, group * size + xp.astype(codes, xp.int64))
    y = be.widen(rows.y)
    p = be.widen(rows.x)
    by_row = Units.of(rows, None)
    units = Units(be, by_row.w, by_row.are_counts, pairs.size, cell)
    segment = pairs % size
    ratio = np.divide(sums.w[EVENTS], sums.expected, out=np.ones(size), where=sums.expected > 0)
    weight, events = be.to_host(units.sums(xp.stack([units.w, units.w * y])))

    def total(values: Array) -> Floats:
        return np.bincount(segment, values, size).astype(np.float64)

    def squares(influence: Array) -> Floats:
        return total(be.to_host(units.squares(influence)))

    return GroupSums(
        about_zero=squares(y - p),
        about_ratio=squares(y - be.take(be.from_host(ratio), codes) * p),
        n_effective=total(weight) ** 2 / np.maximum(total(weight**2), np.finfo(float).tiny),
        n_scarce=np.minimum(total(events > 0), total(events < weight * (1 - 1e-12))),
    )
