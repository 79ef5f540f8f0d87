"""Proper scores."""

from .._data.checks import check_forecasts
from .._data.losses import EPS, check_eps, mean_loss
from .._data.source import opened
from .._types import ArrayLike


def brier_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the weighted mean of ``(y_pred - y_true)**2``.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 labels, targets in [0, 1], or class numbers for a matrix.
    y_pred : array-like of shape (n,) or (n, k)
        Probabilities, on any device. For a matrix the squared errors are summed over the classes,
        so two columns score twice what the second scores alone.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights; a zero weight is an absent row. They may be declared, as
        :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.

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
    with opened(y_pred, in_parts=True) as source:
        rows = check_forecasts(source, y_true, y_pred, sample_weight, matrix=None, soft=True)
        return mean_loss("brier", rows, rows.x)


def log_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    eps: float = EPS,
) -> float:
    """Return the weighted mean of minus the log of the probability given to what happened.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 labels, targets in [0, 1], or class numbers for a matrix.
    y_pred : array-like of shape (n,) or (n, k)
        Probabilities, on any device.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights; a zero weight is an absent row. They may be declared, as
        :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.
    eps : float, default=2**-52
        Probabilities are clipped to ``[eps, 1 - eps]``, whatever their dtype. With 0 the result
        is exact, and may be infinite.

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
    eps = check_eps(eps)
    with opened(y_pred, in_parts=True) as source:
        rows = check_forecasts(source, y_true, y_pred, sample_weight, matrix=None, soft=True)
        return mean_loss("log_loss", rows, rows.x, eps) + 0.0
