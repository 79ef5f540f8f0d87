"""A score over all the rows."""

from .._data.rows import Rows
from .._types import Array
from ..backends._api import Backend, each_piece
from .base import Score, true_class


def mean_loss(score: Score, rows: Rows, p: Array) -> float:
    """Return the weighted mean loss of probabilities ``p`` for the rows' targets."""
    if rows.known is not None:
        p = rows.backend.take(rows.backend.xp.reshape(p, (-1,)), rows.known_positions)
        rows = rows.flattened()

    def piece(be: Backend, p: Array, y: Array, w: Array | None) -> float:
        return score.total(be, y, p, w) if p.shape[0] else 0.0

    total = rows.source.reduce(sum, piece, p, rows.y, rows.w, whole=p.ndim == 1)
    return total / rows.total_weight


def each_loss(score: Score, rows: Rows, forecasts: Array, logits: bool = False) -> Array:
    """Return each row's loss, without a float64 copy of a matrix."""
    losses = score.of_logits if logits else score.of_rows
    pieces = each_piece(rows.backend, lambda be, p, y: losses(be, y, p), forecasts, rows.y)
    return rows.backend.xp.concat(pieces)


def certain_errors(rows: Rows, p: Array) -> int:
    """Count the observations whose outcome was given no chance at all."""
    be = rows.backend
    if rows.has_soft_labels:
        return rows.observations(be.xp.any((p == 0) & (rows.y > 0), axis=1))
    if p.ndim == 2:
        return rows.observations(true_class(be, p, rows.y) == 0)
    p = be.widen(p)
    return rows.observations(((p == 0) & (rows.y != 0)) | ((p == 1) & (rows.y != 1)))
