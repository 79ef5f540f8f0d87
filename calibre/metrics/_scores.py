"""Proper scores."""

from typing import Any, Literal, TypeAlias

from .._data.checks import check_forecasts
from .._data.losses import EPS, check_eps, mean_loss, row_losses
from .._data.options import check_option
from .._data.rows import Rows
from .._data.source import opened
from .._types import Array, ArrayLike, ScoreKind
from ..backends._api import Backend, Softmax, bernoulli, sigmoid
from ._class_rows import are_logits
from ._tally import mean_losses

Average: TypeAlias = Literal["micro", "macro"]


def _from_logits(kind: str, rows: Rows, eps: float) -> float:
    if rows.has_classes:
        return mean_losses(rows, True, eps)[kind == "brier"]

    def piece(be: Backend, x: Array, y: Array, w: Array | None) -> float:
        is_softmax, z = x.ndim == 2 and not rows.is_multilabel, be.widen(x)
        if kind == "brier" or eps > EPS or is_softmax:
            p = Softmax(logits=True).values(be, z) if is_softmax else sigmoid(be.xp, z)
            losses = row_losses(be, kind, y, p, eps)
        else:
            losses = bernoulli(be.xp, z, be.widen(y))[0]
        return be.weighted_sum(losses if losses.ndim == 1 else be.xp.mean(losses, axis=1), w)

    return rows.source.reduce(sum, piece, rows.x, rows.y, rows.w) / rows.total_weight


def _score(
    kind: str, y_true: Any, y_pred: Any, sample_weight: Any, eps: float, input: Any, average: Any
) -> float:
    logits, multilabel = are_logits(input), None
    if average is not None:
        multilabel = bool(check_option("average", average, ("micro", "macro")))
    with opened(y_pred, in_parts=True) as source:
        rows = check_forecasts(
            source,
            y_true,
            y_pred,
            sample_weight,
            matrix=None,
            soft=True,
            logits=logits,
            multilabel=multilabel,
            keep_halves=True,
        )
        return (
            _from_logits(kind, rows, eps) if logits else mean_loss(kind, rows, rows.x, eps)
        ) + 0.0


def brier_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
    average: Average | None = None,
) -> float:
    """Return the weighted mean of ``(y_pred - y_true)**2``.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 labels, targets in [0, 1], or for a matrix class numbers or a matrix of labels.
    y_pred : array-like of shape (n,) or (n, k)
        Probabilities, on any device. For a matrix the squared errors are summed over the classes,
        so two columns score twice what the second scores alone.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights; a zero weight is an absent row. They may be declared, as
        :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.
    input : {"probability", "logit"}, default="probability"
        What ``y_pred`` holds. No matrix of probabilities is built, and ``-inf`` masks a class.
    average : {"micro", "macro"}, optional
        Says that ``y_true`` has any number of 0/1 labels a row, which is otherwise seen from its
        values. The result is then the mean over all rows and labels, under either average.

    Returns
    -------
    float
        The score; lower is better.

    Raises
    ------
    ValueError
        If a target or a forecast is out of range, a row of a matrix does not sum to 1, the lengths
        differ, or a weight is negative.

    References
    ----------
    Brier (1950). Verification of forecasts expressed in terms of probability. Monthly Weather
    Review 78(1).

    Examples
    --------
    >>> brier_score([0, 1], [0.25, 0.5])
    0.15625
    >>> brier_score([0, 1], [[0.75, 0.25], [0.5, 0.5]])
    0.3125
    """
    return _score("brier", y_true, y_pred, sample_weight, EPS, input, average)


def log_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    eps: float = EPS,
    input: ScoreKind = "probability",
    average: Average | None = None,
) -> float:
    """Return the weighted mean of minus the log of the probability given to what happened.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 labels, targets in [0, 1], or for a matrix class numbers or a matrix of labels.
    y_pred : array-like of shape (n,) or (n, k)
        Probabilities, on any device.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights; a zero weight is an absent row. They may be declared, as
        :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.
    eps : float, default=2**-52
        Probabilities are clipped to ``[eps, 1 - eps]``, whatever their dtype. With 0 the result
        is exact, and may be infinite. Finite logits are not clipped at the default.
    input : {"probability", "logit"}, default="probability"
        What ``y_pred`` holds. No matrix of probabilities is built, and ``-inf`` masks a class.
    average : {"micro", "macro"}, optional
        Says that ``y_true`` has any number of 0/1 labels a row, which is otherwise seen from its
        values. The result is then the mean over all rows and labels, under either average.

    Returns
    -------
    float
        The loss, in nats; lower is better.

    Raises
    ------
    ValueError
        If a target or a forecast is out of range, a row of a matrix does not sum to 1, the lengths
        differ, or a weight is negative.

    Examples
    --------
    >>> round(log_loss([1, 0], [0.0, 0.5]), 3), log_loss([1, 0], [0.0, 0.5], eps=0)
    (18.368, inf)
    """
    return _score("log_loss", y_true, y_pred, sample_weight, check_eps(eps), input, average)
