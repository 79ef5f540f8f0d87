"""One-column views of a matrix of probabilities or logits, with no second matrix."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._data.forecasts import Forecasts
from .._types import Array
from ..backends._api import Backend, each_piece

_SLAB_VALUES = 1 << 22


def _softmax_masses(rows: Forecasts) -> tuple[Array, Array]:
    """Return each row's greatest logit, and the sum of ``exp(logit - greatest)``."""

    def piece(be: Backend, x: Array) -> tuple[Array, Array]:
        z = be.widen(x)
        top = be.xp.max(z, axis=1, keepdims=True)
        with np.errstate(under="ignore", over="ignore"):
            return top[:, 0], be.xp.sum(be.xp.exp(z - top), axis=1)

    tops, masses = zip(*each_piece(rows.backend, piece, rows.x), strict=True)
    return rows.backend.xp.concat(list(tops)), rows.backend.xp.concat(list(masses))


def _with_chances(rows: Forecasts, chances: Array) -> Forecasts:
    return replace(rows, x=chances, x_range=(0.0, 1.0), logits=False)


def class_rows(rows: Forecasts) -> Iterator[Forecasts]:
    """Yield each class's probability, with whether it was the label."""
    be = rows.backend
    columns = map(rows.column, range(rows.n_classes))
    if not rows.logits:
        yield from columns
        return
    top, mass = _softmax_masses(rows)
    for column in columns:
        with np.errstate(under="ignore", over="ignore"):
            chances = be.xp.exp(be.widen(column.x) - top) / mass
        yield _with_chances(column, chances)


def label_rows(rows: Forecasts, number: int) -> Forecasts:
    """Return one of several labels a row, with its own forecasts."""
    be = rows.backend
    return replace(
        rows, x=be.compact(rows.x[:, number]), y=be.compact(rows.y[:, number]), names=None
    )


def pooled_labels(rows: Forecasts) -> Iterator[Forecasts]:
    """Yield all the labels of some rows at a time, as one column."""
    step = max(1, _SLAB_VALUES // rows.n_classes)
    for start in range(0, len(rows), step):
        part = slice(start, min(start + step, len(rows)))
        w = None if rows.w is None else rows.w[part]
        yield replace(rows, x=rows.x[part, :], y=rows.y[part, :], w=w, groups=None).flattened()


def binary_rows(rows: Forecasts) -> Forecasts:
    """Return probabilities with 0/1 outcomes: for a matrix, those of the top label."""
    if not rows.n_classes:
        return rows.as_probabilities()
    be = rows.backend
    top = be.row_summary(rows.x)
    right = be.xp.astype(top.column == rows.y, be.xp.uint8)
    found = replace(rows, x=top.greatest, y=right, y_range=(0.0, 1.0), names=None)
    return _with_chances(found, 1 / _softmax_masses(rows)[1]) if rows.logits else found
