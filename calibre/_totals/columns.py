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
    columns = map(rows.column, range(rows.n_classes - rows.has_rest))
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
    x, y = (be.compact(matrix[:, number]) for matrix in (rows.x, rows.y))
    label = replace(rows, x=x, y=y, names=None, known=None)
    if rows.known is None:
        return label
    label = label.take(be.xp.nonzero(rows.known[:, number])[0])
    if not label.total_weight > 0:
        raise ValueError(
            f"Label {number} is known in no row of positive weight. Leave its column out."
        )
    return label


def pooled_labels(rows: Forecasts) -> Iterator[Forecasts]:
    """Yield all the labels of some rows at a time, as one column."""
    step = max(1, _SLAB_VALUES // rows.n_classes)
    for start in range(0, len(rows), step):
        part = slice(start, min(start + step, len(rows)))
        w = None if rows.w is None else rows.w[part]
        known = None if rows.known is None else rows.known[part, :]
        some = replace(rows, x=rows.x[part, :], y=rows.y[part, :], w=w, groups=None, known=known)
        if len(flat := some.flattened()):
            yield flat
