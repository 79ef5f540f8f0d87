"""The top label of a matrix of probabilities or logits, with no second matrix."""

from dataclasses import replace

import numpy as np

from .._types import Array
from ..backends._api import Backend, each_piece
from .forecasts import Forecasts
from .kind import exponentials
from .rest import without_rest


def softmax_masses(rows: Forecasts) -> tuple[Array, Array]:
    """Return each row's greatest logit, and the sum of ``exp(logit - greatest)``."""

    def piece(be: Backend, x: Array) -> tuple[Array, Array]:
        z = be.widen(x)
        top = be.xp.max(z, axis=1, keepdims=True)
        with np.errstate(under="ignore", over="ignore"):
            return top[:, 0], be.xp.sum(be.xp.exp(z - top), axis=1)

    tops, masses = zip(*each_piece(rows.backend, piece, rows.x), strict=True)
    return rows.backend.xp.concat(list(tops)), rows.backend.xp.concat(list(masses))


def with_chances(rows: Forecasts, chances: Array) -> Forecasts:
    return replace(rows, x=chances, x_range=(0.0, 1.0), logits=False)


def binary_rows(rows: Forecasts) -> Forecasts:
    """Return probabilities with 0/1 outcomes: for a matrix, those of the top label."""
    if not rows.n_classes:
        return rows.as_probabilities()
    be = rows.backend
    # The rest is no one class, and so is never the top label.
    top = be.row_summary(without_rest(be, rows.x) if rows.has_rest else rows.x)
    right = be.xp.astype(top.column == rows.y, be.xp.uint8)
    found = replace(rows, x=top.greatest, y=right, y_range=(0.0, 1.0), names=None, has_rest=False)
    if rows.logits and rows.has_rest:
        return with_chances(found, exponentials(be, top.greatest))
    return with_chances(found, 1 / softmax_masses(rows)[1]) if rows.logits else found
