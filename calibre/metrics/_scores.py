"""Proper scores."""

from typing import Any

from .._data.checks import check_forecasts
from .._data.losses import EPS, check_eps, mean_loss
from .._data.source import opened


def brier_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Return the weighted mean of ``(y_pred - y_true)**2``.

    Parameters
    ----------
    y_true : array-like
        0/1 labels, targets in [0, 1], or class numbers for a matrix.
    y_pred : array-like of shape (n,) or (n, k)
        Probabilities. For a matrix the squared errors are summed over the classes, so two columns
        score twice what the second scores alone.
    sample_weight : array-like, optional

    Examples
    --------
    >>> brier_score([0, 1], [0.25, 0.5])
    0.15625
    """
    with opened(y_pred, in_parts=True) as source:
        rows = check_forecasts(source, y_true, y_pred, sample_weight, matrix=None, soft=True)
        return mean_loss("brier", rows, rows.x)


def log_loss(y_true: Any, y_pred: Any, *, sample_weight: Any = None, eps: float = EPS) -> float:
    """Return the weighted mean of minus the log of the probability given to what happened.

    Parameters
    ----------
    y_true, y_pred, sample_weight
        As in :func:`brier_score`.
    eps : float
        Probabilities are clipped to ``[eps, 1 - eps]``, whatever their dtype. With 0 the result
        is exact, and may be infinite.

    Examples
    --------
    >>> round(log_loss([1, 0], [0.0, 0.5]), 3), log_loss([1, 0], [0.0, 0.5], eps=0)
    (18.368, inf)
    """
    eps = check_eps(eps)
    with opened(y_pred, in_parts=True) as source:
        rows = check_forecasts(source, y_true, y_pred, sample_weight, matrix=None, soft=True)
        return mean_loss("log_loss", rows, rows.x, eps) + 0.0
