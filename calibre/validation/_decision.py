"""The net benefit of acting on forecasts."""

from typing import Any

import numpy as np

from .._data.forecasts import opened_forecasts
from .._results.decision import DecisionCurve, curve_of
from .._summary.door import Data, opened_or_summarised
from .._summary.summary import Summary
from .._types import ArrayLike, ScoreKind
from ..backends._api import Floats, is_lazy, on_host


def _check_thresholds(thresholds: Any) -> Floats:
    values = np.atleast_1d(on_host("thresholds", thresholds)).astype(np.float64)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"thresholds must have shape (m,) for m >= 1, found {values.shape}.")
    if (bad := ~((values >= 0) & (values < 1))).any():
        raise ValueError(
            f"thresholds must be at least 0 and below 1, found {values[bad][0]:g}. Each is a "
            "probability; at 1, a false positive would cost without limit."
        )
    return values


def decision_curve(
    y_true: ArrayLike | Summary,
    y_pred: ArrayLike | None = None,
    *,
    thresholds: ArrayLike | float | None = None,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> DecisionCurve:
    """Compute the net benefit of acting wherever the forecast is at or above a threshold.

    Someone who acts at probability t values a false positive at ``t / (1 - t)`` true positives, so
    the net benefit is ``(true positives - false positives * t / (1 - t)) / n``. Calibrated
    forecasts are expected to do no worse than always or never acting, at any threshold.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels and probabilities, or a :class:`Summary` alone.
        They may be Dask arrays.
    thresholds : array-like of shape (m,) or float, optional
        In [0, 1), and kept in their order. By default 0.01 to 0.99, with smaller ones too if under
        2% of the outcomes are events. Each is compared at the precision of the forecasts.
    sample_weight : array-like of shape (n,), optional
        Of either kind. Net benefit depends on the base rate, so down-sampled rows need theirs.
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds.

    Returns
    -------
    DecisionCurve
        With ``thresholds``, ``net_benefit`` and ``treat_all``.

    Raises
    ------
    ValueError
        If a threshold, an outcome or a forecast is out of range, or the lengths differ.

    References
    ----------
    Vickers and Elkin (2006), "Decision curve analysis: a novel method for evaluating prediction
    models".

    Examples
    --------
    At 0.2, acting finds both events, and one false positive costs a quarter of one.

    >>> curve = decision_curve([1, 1, 0, 0, 0], [0.9, 0.4, 0.2, 0.1, 0.1], thresholds=[0.2, 0.5])
    >>> curve.net_benefit.round(2).tolist(), curve.treat_all.round(2).tolist()
    ([0.35, 0.2], [0.25, -0.2])
    """
    values = None if thresholds is None else _check_thresholds(thresholds)
    if is_lazy(y_pred):  # whose totals between the thresholds are exact
        opening = opened_forecasts(y_true, y_pred, sample_weight, input=input, in_parts=True)
    else:
        opening = opened_or_summarised(Data(y_pred, y_true, sample_weight), input)
    with opening as rows:
        return curve_of(rows, values)
