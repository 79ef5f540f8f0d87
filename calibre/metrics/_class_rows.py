"""One-column views of checked forecasts, from probabilities or logits, with no second matrix."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.options import check_option
from .._data.rows import Rows
from .._types import Array
from ..backends._api import Backend, each_piece, sigmoid


def are_logits(input: Any) -> bool:
    return check_option("input", input, ("probability", "logit")) == "logit"


def _log_masses(rows: Rows) -> Array:
    """Return each row's ``logsumexp`` of its logits."""

    def piece(be: Backend, x: Array) -> Array:
        z = be.widen(x)
        top = be.xp.max(z, axis=1, keepdims=True)
        with np.errstate(under="ignore", over="ignore"):
            return top[:, 0] + be.xp.log(be.xp.sum(be.xp.exp(z - top), axis=1))

    return rows.backend.xp.concat(each_piece(rows.backend, piece, rows.x))


def _as_chances(rows: Rows, log_masses: Array) -> Rows:
    be = rows.backend
    with np.errstate(under="ignore"):
        return replace(rows, x=be.xp.exp(be.widen(rows.x) - log_masses), x_range=(0.0, 1.0))


def class_rows(rows: Rows, logits: bool) -> Iterator[Rows]:
    """Yield each class's probability, with whether it was the label."""
    log_masses = _log_masses(rows) if logits else None
    for column in map(rows.column, range(rows.n_classes)):
        yield column if log_masses is None else _as_chances(column, log_masses)


def binary_rows(rows: Rows, logits: bool) -> Rows:
    """Return probabilities with 0/1 outcomes: for a matrix, those of the top label."""
    be = rows.backend
    if not rows.n_classes:
        if not logits:
            return rows
        return replace(
            rows,
            x=rows.source.map(lambda be, z: sigmoid(be.xp, be.widen(z)), rows.x),
            x_range=(0.0, 1.0),
        )
    top = be.row_summary(rows.x)
    right = be.xp.astype(top.column == rows.y, be.xp.uint8)
    found = replace(rows, x=top.greatest, y=right, y_range=(0.0, 1.0), names=None)
    return _as_chances(found, _log_masses(rows)) if logits else found
