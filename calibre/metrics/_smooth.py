"""The smooth calibration error, which has no bins to choose."""

from typing import Literal, overload

from .._data.forecasts import opened_forecasts
from .._data.options import check_flag, check_number
from .._statistics.smooth import smooth_error
from .._types import ArrayLike, ScoreKind


@overload
def smooth_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    bandwidth: float | None = None,
    return_bandwidth: Literal[False] = False,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float: ...
@overload
def smooth_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    bandwidth: float | None = None,
    return_bandwidth: Literal[True],
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> tuple[float, float]: ...
@overload
def smooth_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    bandwidth: float | None = None,
    return_bandwidth: bool,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float | tuple[float, float]: ...
def smooth_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    bandwidth: float | None = None,
    return_bandwidth: bool = False,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float | tuple[float, float]:
    """Return the mean absolute residual after smoothing with a reflected Gaussian kernel.

    This is the smooth ECE of Błasiok and Nakkiran (2024), which has no bins to choose.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 labels.
    y_pred : array-like of shape (n,)
        Probabilities of a 1, on any device.
    bandwidth : float, optional
        The kernel's deviation, at least 1e-5. By default it is the one that equals the error,
        rounded up to a multiple of 2**-10.
    return_bandwidth : bool, default=False
        Return the bandwidth too.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights; a zero weight is an absent row. They may be declared, as
        :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds.

    Returns
    -------
    float or (float, float)
        The error, or with ``return_bandwidth``, ``(error, bandwidth)``.

    Raises
    ------
    ValueError
        If a label is not 0 or 1, a forecast is not a probability, the lengths differ, or a weight
        or an option is out of range.

    References
    ----------
    Błasiok and Nakkiran (2024). Smooth ECE: principled reliability diagrams via kernel smoothing.
    ICLR.

    Examples
    --------
    >>> round(smooth_calibration_error([0, 0, 0, 1], [0.75] * 4), 6)
    0.5
    """
    both = check_flag("return_bandwidth", return_bandwidth)
    if bandwidth is not None:
        bandwidth = check_number("bandwidth", bandwidth, 1e-5, 1e5)
    with opened_forecasts(y_true, y_pred, sample_weight, input=input, in_parts=True) as rows:
        result = smooth_error(rows, bandwidth)
        return result if both else result[0]
