"""Proper scores. Each defines its per-row loss, and inherits its forms for matrices and logits.

Selection, comparison, decomposition and intervals offer every score in ``SCORES`` by its name.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._inputs.columns import check_column
from .._inputs.forecasts import Forecasts
from .._inputs.options import check_eps, check_option
from .._inputs.rows import Rows
from .._sources.memory import RowSource
from .._types import Array
from ..backends._api import (
    EPS,
    NEVER,
    Backend,
    Softmax,
    bernoulli,
    each_piece,
    shifted_logits,
    sigmoid,
    tuning,
)
from .outcomes import tally_outcomes


def _true_class(be: Backend, matrix: Array, y: Array) -> Array:
    """Return each row's entry for its true class, as float64."""
    return be.widen(be.xp.take_along_axis(matrix, be.xp.reshape(y, (-1, 1)), axis=1)[:, 0])


def _is_multiclass(be: Backend, y: Array, forecasts: Array) -> bool:
    """Say whether the columns are exclusive classes. Several labels a row are a uint8 matrix."""
    return forecasts.ndim == 2 and not (y.ndim == 2 and y.dtype == be.xp.uint8)


class Score:
    """A proper score, as a loss. A new one sets the three names, and defines :meth:`loss`."""

    name: str
    """What ``scoring=`` and ``score=`` call it."""
    field: str
    """Its key in a result."""
    title: str
    """Its printed name."""
    needs_unit_targets = True
    """Whether it is defined only for targets in [0, 1]."""

    def __init__(self, eps: float = EPS) -> None:
        self.eps = eps
        """How far probabilities are kept from 0 and 1, by a score that is unbounded there."""

    def loss(self, xp: Any, y: Array, p: Array) -> Array:
        """Return the loss of each float64 forecast ``p`` of a float64 target ``y``."""
        raise NotImplementedError

    def multiclass_losses(self, be: Backend, y: Array, p: Array) -> Array:
        """Return each row's loss, for class numbers or soft labels and a matrix of probabilities.

        By default it is the sum of the one-vs-rest losses, which is proper too.
        """
        targets = y if y.ndim == 2 else be.xp.reshape(y, (-1, 1)) == be.arange(p.shape[1])
        return be.xp.sum(self.loss(be.xp, be.widen(targets), be.widen(p)), axis=1)

    def losses(self, be: Backend, y: Array, p: Array) -> Array:
        """Return each row's loss. With several labels a row, it is the mean over the labels."""
        if _is_multiclass(be, y, p):
            return self.multiclass_losses(be, y, p)
        losses = self.loss(be.xp, be.widen(y), be.widen(p))
        return losses if p.ndim == 1 else be.xp.mean(losses, axis=1)

    def logit_losses(self, be: Backend, y: Array, logits: Array) -> Array:
        """Return each row's loss, for logits in place of probabilities."""
        if _is_multiclass(be, y, logits):
            return self.losses(be, y, Softmax(logits=True).values(be, logits))
        return self.losses(be, y, sigmoid(be.xp, be.widen(logits)))

    def total(self, be: Backend, y: Array, p: Array, w: Array | None) -> float:
        """Return the weighted sum of the rows' losses; rows without weight count for nothing."""
        if p.ndim == 1:
            return be.loss_sum(self, y, p, w)
        return be.weighted_sum(self.losses(be, y, p), w)


class Brier(Score):
    name = "brier"
    field = "brier_score"
    title = "Brier score"
    needs_unit_targets = False

    def loss(self, xp: Any, y: Array, p: Array) -> Array:
        return (p - y) ** 2


class LogLoss(Score):
    name = "log_loss"
    field = "log_loss"
    title = "log loss"

    def loss(self, xp: Any, y: Array, p: Array) -> Array:
        one = xp.ones_like(p)
        floor = self.eps * one
        # An outcome that did not happen costs nothing, even where its probability is zero.
        hit = xp.where(y > 0, xp.minimum(xp.maximum(p, floor), one - floor), one)
        miss = xp.where(y < 1, xp.minimum(xp.maximum(one - p, floor), one - floor), one)
        with np.errstate(divide="ignore"):
            return -(y * xp.log(hit) + (1 - y) * xp.log(miss))

    def multiclass_losses(self, be: Backend, y: Array, p: Array) -> Array:
        if y.ndim == 1:
            chance = _true_class(be, p, y)
            return self.loss(be.xp, be.xp.ones_like(chance), chance)
        # A class with no share of the label costs nothing, even at probability zero.
        has_share = be.widen(y > 0)
        losses = self.loss(be.xp, has_share, be.widen(p) * has_share)
        return be.xp.sum(be.widen(y) * losses, axis=1)

    def logit_losses(self, be: Backend, y: Array, logits: Array) -> Array:
        """Finite logits have a finite loss, so they are not clipped at the default ``eps``."""
        xp = be.xp
        if self.eps > EPS or (y.ndim == 2 and _is_multiclass(be, y, logits)):
            return super().logit_losses(be, y, logits)
        if y.ndim == logits.ndim:
            losses = bernoulli(xp, be.widen(logits), be.widen(y))[0]
            return losses if y.ndim == 1 else xp.mean(losses, axis=1)
        shifted = shifted_logits(xp, be.widen(logits), True)
        true = _true_class(be, shifted, y)
        with np.errstate(under="ignore"):
            losses = xp.log(xp.sum(xp.exp(shifted), axis=1)) - true
        clipped = self.loss(xp, xp.ones_like(true), xp.zeros_like(true))
        return xp.where(true == NEVER, clipped, losses)


class CustomLoss(Score):
    """The user's per-row loss ``f(y, p)`` of one column of probabilities. It may be improper."""

    name = "score"

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function = function

    def total(self, be: Backend, y: Array, p: Array, w: Array | None) -> float:
        if w is not None:
            index = be.xp.nonzero(w)[0]
            p, y, w = (be.take(column, index) for column in (p, y, w))
        if not p.shape[0]:
            return 0.0
        copies = (be.export_exact(be.xp.asarray(be.widen(column), copy=True)) for column in (y, p))
        losses = check_column(
            RowSource(be), "score(y, p)", self._function(*copies), "y", p.shape[0]
        )
        return be.weighted_sum(be.widen(losses), w)


LOG_LOSS = LogLoss()
BRIER = Brier()
SCORES: list[Score] = [LOG_LOSS, BRIER]
_IMPROPER = ("ece", "mce", "ace", "rmsce", "smece", "mcb", "miscalibration")


def mean_loss(score: Score, rows: Rows, p: Array) -> float:
    """Return the weighted mean loss of probabilities ``p`` for the rows' targets."""
    if rows.known is not None:
        p = rows.backend.take(rows.backend.xp.reshape(p, (-1,)), rows.known_positions)
        rows = rows.flattened()

    def piece(be: Backend, p: Array, y: Array, w: Array | None) -> float:
        return score.total(be, y, p, w) if p.shape[0] else 0.0

    return rows.source.reduce(sum, piece, p, rows.y, rows.w, whole=p.ndim == 1) / rows.total_weight


def row_losses(score: Score, rows: Rows, forecasts: Array, logits: bool = False) -> Array:
    """Return each row's loss, without a float64 copy of a matrix."""
    losses = score.logit_losses if logits else score.losses
    pieces = each_piece(rows.backend, lambda be, p, y: losses(be, y, p), forecasts, rows.y)
    return rows.backend.xp.concat(pieces)


def certain_errors(rows: Rows, p: Array) -> int:
    """Count the observations whose outcome was given a probability of zero."""
    be = rows.backend
    if rows.has_soft_labels:
        return rows.observations(be.xp.any((p == 0) & (rows.y > 0), axis=1))
    if p.ndim == 2:
        return rows.observations(_true_class(be, p, rows.y) == 0)
    p = be.widen(p)
    return rows.observations(((p == 0) & (rows.y != 0)) | ((p == 1) & (rows.y != 1)))


def by_name() -> dict[str, Score]:
    return {score.name: score for score in SCORES}


def listed_names() -> str:
    return ", ".join(map(repr, by_name()))


def check_scoring_name(scoring: Any) -> str:
    if isinstance(scoring, str) and (scoring.lower() in _IMPROPER or "calibration" in scoring):
        raise ValueError(
            f"scoring must be {listed_names()} or 'auto', found {scoring!r}. Calibration error "
            "is not a proper score: it can be won by discarding resolution, as a constant forecast "
            "of the base rate does."
        )
    return check_option("scoring", scoring, (*by_name(), "auto"))


def check_scoring(scoring: Any, rows: Rows) -> Score:
    """Return the score that a ``scoring`` argument means for these targets."""
    name = check_scoring_name(scoring)
    if name == "auto":
        return LOG_LOSS if rows.unit_targets else BRIER
    score = by_name()[name]
    if score.needs_unit_targets and not rows.unit_targets:
        low, high = rows.y_range
        raise ValueError(
            f"scoring={name!r} needs targets in [0, 1], found y from {low:g} to {high:g}. "
            "Use scoring='brier' or 'auto'."
        )
    return score


def check_score(score: Any, eps: Any) -> Score:
    """Return the score that the ``score`` argument of a decomposition means."""
    eps = check_eps(eps)
    if callable(score):
        return CustomLoss(score)
    known = by_name() | {"log": LOG_LOSS}
    if not isinstance(score, str) or score not in known:
        raise ValueError(
            f"score must be {listed_names()}, 'log' or a per-row loss f(y, p), found {score!r}."
        )
    return type(known[score])(eps)


def mean_score(score: Score, rows: Forecasts) -> float:
    """Return the weighted mean loss. Adding 0.0 turns a negative zero into zero."""
    if rows.known is not None:
        rows = rows.flattened()
    if not rows.logits or isinstance(score, CustomLoss):
        return mean_loss(score, rows, rows.as_probabilities().x) + 0.0
    # The fused pass beats the score's own formula only where it is compiled.
    is_large = math.prod(rows.x.shape) >= tuning.COMPILED_SIZE
    if is_large and rows.has_classes and score.name in (LOG_LOSS.name, BRIER.name):
        return tally_outcomes(rows, eps=score.eps).mean_losses[score.name] + 0.0

    def piece(be: Backend, x: Array, y: Array, w: Array | None) -> float:
        return be.weighted_sum(score.logit_losses(be, y, x), w)

    return rows.source.reduce(sum, piece, rows.x, rows.y, rows.w) / rows.total_weight + 0.0


def label_rows(rows: Forecasts, number: int) -> Forecasts:
    """Return one label's column of a multilabel matrix, in the rows where it is known."""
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
