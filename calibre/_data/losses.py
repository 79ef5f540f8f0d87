"""Proper losses, for selection and evaluation alike."""

from typing import Any

from .._types import Array
from ..backends._api import Backend, each_piece, row_loss
from .options import check_number, check_option
from .rows import Rows

EPS = 2.0**-52

_IMPROPER = ("ece", "mce", "ace", "rmsce", "smece", "mcb", "miscalibration")


def check_eps(eps: Any) -> float:
    return check_number("eps", eps, 0, 0.5)


def check_scoring_name(scoring: Any) -> str:
    if isinstance(scoring, str) and (scoring.lower() in _IMPROPER or "calibration" in scoring):
        raise ValueError(
            f"scoring must be 'log_loss', 'brier' or 'auto', found {scoring!r}. Calibration error "
            "is not a proper score: it can be won by discarding resolution, as a constant forecast "
            "of the base rate does."
        )
    return check_option("scoring", scoring, ("log_loss", "brier", "auto"))


def check_scoring(scoring: Any, rows: Rows) -> str:
    """Return the loss that a ``scoring`` argument means for these targets."""
    name = check_scoring_name(scoring)
    if name == "auto":
        return "log_loss" if rows.unit_targets else "brier"
    if name == "log_loss" and not rows.unit_targets:
        low, high = rows.y_range
        raise ValueError(
            f"scoring='log_loss' needs targets in [0, 1], found y from {low:g} to {high:g}. "
            "Use scoring='brier' or 'auto'."
        )
    return name


def true_class(be: Backend, matrix: Array, y: Array) -> Array:
    """Return each row's entry for its own class, as float64."""
    xp = be.xp
    return be.widen(xp.take_along_axis(matrix, xp.reshape(y, (-1, 1)), axis=1)[:, 0])


def row_losses(be: Backend, kind: str, y: Array, p: Array, eps: float = EPS) -> Array:
    """Return each row's loss. For a matrix, the Brier loss is summed over the classes."""
    xp = be.xp
    if p.ndim == 1:
        return row_loss(xp, kind, be.widen(y), be.widen(p), eps)
    if y.ndim == 2 and y.dtype == xp.uint8:  # each label is a forecast of its own
        return xp.mean(row_loss(xp, kind, be.widen(y), be.widen(p), eps), axis=1)
    if y.ndim == 2 and kind == "brier":
        return xp.sum(row_loss(xp, kind, be.widen(y), be.widen(p), eps), axis=1)
    if y.ndim == 2:  # a class with no share of the label costs nothing, even at probability zero
        y, p = be.widen(y), be.widen(p)
        return xp.sum(y * row_loss(xp, kind, be.widen(y > 0), p * be.widen(y > 0), eps), axis=1)
    if kind == "brier":
        outcome = xp.astype(xp.reshape(y, (-1, 1)) == be.arange(p.shape[1]), xp.float64)
        return xp.sum(row_loss(xp, kind, outcome, be.widen(p), eps), axis=1)
    given = true_class(be, p, y)
    return row_loss(xp, kind, xp.ones_like(given), given, eps)


def mean_loss(kind: str, rows: Rows, p: Array, eps: float = EPS) -> float:
    """Return the weighted mean loss of forecasts ``p`` for the rows' targets."""

    def piece(be: Backend, p: Array, y: Array, w: Array | None) -> float:
        if p.ndim == 2:
            return be.weighted_sum(row_losses(be, kind, y, p, eps), w)
        return be.loss_sum(kind, y, p, w, eps) if p.shape[0] else 0.0

    return rows.source.reduce(sum, piece, p, rows.y, rows.w, whole=p.ndim == 1) / rows.total_weight


def each_loss(kind: str, rows: Rows, p: Array) -> Array:
    """Return each row's loss, without a float64 copy of a matrix."""
    be = rows.backend
    losses = each_piece(be, lambda be, p, y: row_losses(be, kind, y, p), p, rows.y)
    return be.xp.concat(losses)


def certain_errors(rows: Rows, p: Array) -> int:
    """Count the observations whose outcome was given no chance at all."""
    be = rows.backend
    if rows.has_soft_labels:
        return rows.observations(be.xp.any((p == 0) & (rows.y > 0), axis=1))
    if p.ndim == 2:
        return rows.observations(true_class(be, p, rows.y) == 0)
    p = be.widen(p)
    return rows.observations(((p == 0) & (rows.y != 0)) | ((p == 1) & (rows.y != 1)))
