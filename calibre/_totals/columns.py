"""One-column views of a matrix of probabilities or logits, with no second matrix."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._data.forecasts import Forecasts
from .._data.top_label import softmax_masses, with_chances

_SLAB_VALUES = 1 << 22


def class_rows(rows: Forecasts) -> Iterator[Forecasts]:
    """Yield each class's probability, with whether it was the label."""
    be = rows.backend
    columns = map(rows.column, range(rows.n_classes))
    if not rows.logits:
        yield from columns
        return
    top, mass = softmax_masses(rows)
    for column in columns:
        with np.errstate(under="ignore", over="ignore"):
            chances = be.xp.exp(be.widen(column.x) - top) / mass
        yield with_chances(column, chances)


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
