"""Binned calibration errors: a choice of bins, and an Lp mean of the gaps in them.

A bin's gap is the difference between its event rate and its mean forecast.
"""

import math
from typing import Any, Literal, overload

import numpy as np

from .._inputs.forecasts import Forecasts
from .._inputs.options import check_bins, check_flag, check_norm, is_uniform
from .._sources.routing import ARRAYS_OR_PASSES, PASSES, open_forecasts
from .._statistics.bins import Bins, bin_edges, equal_width
from .._statistics.ordered import OrderedRows, sweep
from .._types import Array, ArrayLike, BinDetails, BinStrategy, ScoreKind
from ..backends._api import segment_ends


def occupied_bins(rows: Forecasts, n_bins: int, uniform: bool) -> Bins:
    """Return the occupied bins, of equal width if ``uniform`` and otherwise of equal mass."""
    return equal_width(rows, n_bins) if uniform else OrderedRows(rows).equal_mass(n_bins)


def _binned_error(
    y_true: Any, y_pred: Any, weights: Any, input: Any, n_bins: Any, norm: Any, strategy: Any
) -> float:
    """Check a metric's arguments, and return the Lp mean of the gaps."""
    n_bins, norm, uniform = check_bins(n_bins), check_norm(norm), is_uniform(strategy)
    routes = PASSES if uniform else ARRAYS_OR_PASSES
    with open_forecasts(y_true, y_pred, weights, input=input, routes=routes) as rows:
        return occupied_bins(rows, n_bins, uniform).error(norm)


def _export(rows: Forecasts, values: np.ndarray) -> Any:
    return rows.backend.export(rows.backend.from_host(np.array(values)))


def mean_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float:
    """Return the absolute difference between the mean forecast and the base rate.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels, and probabilities of a 1 on any device.
    sample_weight, input : optional
        As in :func:`expected_calibration_error`, which also says what raises an error.

    Returns
    -------
    float
        The error, from 0 to 1.

    Examples
    --------
    >>> mean_calibration_error([0, 1], [0.25, 0.5])
    0.125

    Errors of opposite signs cancel, so zero does not show calibration:

    >>> mean_calibration_error([0, 1], [1.0, 0.0])
    0.0
    """
    return _binned_error(y_true, y_pred, sample_weight, input, 1, 1, "uniform")


def expected_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float:
    """Return the mass-weighted mean gap between event rate and forecast, over equal-width bins.

    The edges are ``k / n_bins``, rounded to the precision of ``y_pred``. Bins are closed on the
    left, and the last on both sides.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 labels.
    y_pred : array-like of shape (n,)
        Probabilities of a 1, on any device.
    n_bins : int, default=15
        The number of bins of equal width, up to 2**24.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights; a zero weight is an absent row. They may be declared, as
        :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds.

    Returns
    -------
    float
        The error, from 0 to 1. Sampling noise biases it upwards.

    Raises
    ------
    ValueError
        If a label is not 0 or 1, a forecast is not a probability, the lengths differ, or a weight
        or an option is out of range.
    NotDistributedError
        From the errors that sort the forecasts, as bins of equal mass do, if the rows are a Dask
        array or a stream that is not held in memory. Bins of equal width need no sorting.

    See Also
    --------
    debiased_calibration_error : Takes the sampling noise out.
    smooth_calibration_error : Needs no bins.

    References
    ----------
    Naeini, Cooper and Hauskrecht (2015). Obtaining well calibrated probabilities using Bayesian
    binning. AAAI.

    Examples
    --------
    The result depends on the bins. Apart, these rows are off by 0.85 and 0.35; together, by 0.25.

    >>> expected_calibration_error([1, 0], [0.15, 0.35])
    0.6
    >>> expected_calibration_error([1, 0], [0.15, 0.35], n_bins=2)
    0.25
    """
    return _binned_error(y_true, y_pred, sample_weight, input, n_bins, 1, "uniform")


def maximum_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float:
    """Return the largest gap over the bins of :func:`expected_calibration_error`.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels, and probabilities of a 1 on any device.
    n_bins, sample_weight, input : optional
        As in :func:`expected_calibration_error`, which also says what raises an error.

    Returns
    -------
    float
        The error, from 0 to 1.

    Examples
    --------
    A bin of one row can decide it, however good the rest are:

    >>> maximum_calibration_error([0, 1] * 50 + [1], [0.5] * 100 + [0.15])
    0.85
    """
    return _binned_error(y_true, y_pred, sample_weight, input, n_bins, math.inf, "uniform")


@overload
def root_mean_squared_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 10,
    strategy: BinStrategy = "uniform",
    sample_weight: ArrayLike | None = None,
    return_details: Literal[False] = False,
    input: ScoreKind = "probability",
) -> float: ...
@overload
def root_mean_squared_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 10,
    strategy: BinStrategy = "uniform",
    sample_weight: ArrayLike | None = None,
    return_details: Literal[True],
    input: ScoreKind = "probability",
) -> BinDetails: ...
@overload
def root_mean_squared_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 10,
    strategy: BinStrategy = "uniform",
    sample_weight: ArrayLike | None = None,
    return_details: bool,
    input: ScoreKind = "probability",
) -> float | BinDetails: ...
def root_mean_squared_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 10,
    strategy: BinStrategy = "uniform",
    sample_weight: ArrayLike | None = None,
    return_details: bool = False,
    input: ScoreKind = "probability",
) -> float | BinDetails:
    """Return the root of the mass-weighted mean squared gap between event rate and forecast.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels, and probabilities of a 1 on any device.
    n_bins : int, default=10
        The number of bins.
    strategy : {"uniform", "quantile"}, default="uniform"
        Bins of equal width, as in :func:`expected_calibration_error`, or of equal mass, as in
        :func:`plugin_calibration_error`.
    sample_weight : array-like of shape (n,), optional
        As in :func:`expected_calibration_error`, which also says what raises an error.
    return_details : bool, default=False
        Describe the bins too, which sorts the forecasts.
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds.

    Returns
    -------
    float or dict
        The error. With ``return_details``, a dict of the error, under this function's name, and
        for the occupied bins ``bin_counts``, ``bin_weights``, ``bin_score_minimums``,
        ``bin_score_maximums``, ``bin_prediction_means`` and ``bin_event_rates``.

    Examples
    --------
    >>> y, p = [0, 0, 0, 1], [0.75] * 4
    >>> root_mean_squared_calibration_error(y, p)
    0.5
    >>> root_mean_squared_calibration_error(y, p, return_details=True)["bin_event_rates"]
    array([0.25])
    """
    if not check_flag("return_details", return_details):
        return _binned_error(y_true, y_pred, sample_weight, input, n_bins, 2, strategy)
    n_bins, uniform = check_bins(n_bins), is_uniform(strategy)
    with open_forecasts(
        y_true, y_pred, sample_weight, input=input, routes=ARRAYS_OR_PASSES
    ) as rows:
        be = rows.backend
        ordered = OrderedRows(rows)
        edges = bin_edges(n_bins, rows.bits)
        starts = ordered.starts_at(edges) if uniform else ordered.starts(n_bins)
        lasts = segment_ends(be.xp, starts, len(ordered)) - 1
        bins = ordered.between(starts)
        with np.errstate(over="ignore"):
            weights = bins.weight * rows.weight_unit
        return {
            "root_mean_squared_calibration_error": bins.error(2),
            "bin_counts": _export(rows, bins.observations.astype(np.int64)),
            "bin_weights": _export(rows, weights),
            "bin_score_minimums": be.export(be.take(ordered.points.x, starts)),
            "bin_score_maximums": be.export(be.take(ordered.points.x, lasts)),
            "bin_prediction_means": _export(rows, bins.mean),
            "bin_event_rates": _export(rows, bins.rate),
        }


def calibration_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 10,
    strategy: BinStrategy = "uniform",
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> tuple[Array, Array, Array]:
    """Return the event rate, mean forecast and count of observations of each occupied bin.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels, and probabilities of a 1 on any device.
    n_bins, strategy, sample_weight, input : optional
        As in :func:`root_mean_squared_calibration_error`.

    Returns
    -------
    event_rates : array of float64
        The weighted share of 1s in each occupied bin, on the device of ``y_pred``.
    mean_forecasts : array of float64
        The weighted mean forecast of each.
    counts : array of int64
        The observations in each.

    See Also
    --------
    calibre.corp_reliability : A reliability curve with no bins to choose.

    Examples
    --------
    >>> calibration_curve([0, 1, 1], [0.25, 0.25, 1.0])
    (array([0.5, 1. ]), array([0.25, 1.  ]), array([2, 1]))
    """
    with open_forecasts(
        y_true, y_pred, sample_weight, input=input, routes=ARRAYS_OR_PASSES
    ) as rows:
        bins = occupied_bins(rows, check_bins(n_bins), is_uniform(strategy))
        counts = bins.observations.astype(np.int64)
        return _export(rows, bins.rate), _export(rows, bins.mean), _export(rows, counts)


def plugin_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 15,
    norm: float = 2,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float:
    """Return the Lp gap between event rate and forecast over equal-mass bins.

    Bin k ends at the first distinct forecast whose cumulative share of the weight reaches
    ``k / n_bins``, so ties are never split. Sampling noise biases the result upwards.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels, and probabilities of a 1 on any device.
    n_bins : int, default=15
        The number of bins; ties may leave fewer.
    norm : float, default=2
        The p of the Lp mean, at least 1; ``math.inf`` gives the largest gap.
    sample_weight, input : optional
        As in :func:`expected_calibration_error`, which also says what raises an error.

    Returns
    -------
    float
        The error, from 0 to 1.

    Examples
    --------
    >>> round(plugin_calibration_error([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4], n_bins=2, norm=1), 3)
    0.25
    """
    return _binned_error(y_true, y_pred, sample_weight, input, n_bins, norm, "quantile")


def debiased_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 15,
    squared: bool = False,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float:
    """Return the L2 error over equal-mass bins, less sampling noise (Kumar, Liang and Ma 2019).

    Each bin's squared gap loses ``rate * (1 - rate) / (size - 1)``. The number of bins is lowered
    until none holds a single observation. One observation in all raises a ``ValueError``.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels, and probabilities of a 1 on any device.
    n_bins : int, default=15
        The greatest number of bins.
    squared : bool, default=False
        Return the unbiased square, which may be negative, and not the root of its positive part.
    sample_weight, input : optional
        As in :func:`expected_calibration_error`, which also says what raises an error.

    Returns
    -------
    float
        The error, or its square.

    References
    ----------
    Kumar, Liang and Ma (2019). Verified uncertainty calibration. NeurIPS.

    Examples
    --------
    Three events in four, at a forecast of 0.5, are no more than noise:

    >>> y, p = [1, 1, 1, 0], [0.5] * 4
    >>> plugin_calibration_error(y, p), debiased_calibration_error(y, p)
    (0.25, 0.0)
    """
    n_bins = check_bins(n_bins)
    squared = check_flag("squared", squared)
    with open_forecasts(y_true, y_pred, sample_weight, input=input) as rows:
        ordered = OrderedRows(rows, for_debiasing=True)
        return ordered.debiased_square(n_bins) if squared else ordered.debiased_error(n_bins)


@overload
def sweep_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    norm: float = 2,
    return_n_bins: Literal[False] = False,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float: ...
@overload
def sweep_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    norm: float = 2,
    return_n_bins: Literal[True],
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> tuple[float, int]: ...
@overload
def sweep_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    norm: float = 2,
    return_n_bins: bool,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float | tuple[float, int]: ...
def sweep_calibration_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    norm: float = 2,
    return_n_bins: bool = False,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> float | tuple[float, int]:
    """Return the Lp gap, adding equal-mass bins until event rates fall (Roelofs et al. 2022).

    There are never more bins than distinct forecasts, and if rates fall nowhere, each of those
    is a bin.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels, and probabilities of a 1 on any device.
    norm : float, default=2
        As in :func:`plugin_calibration_error`.
    return_n_bins : bool, default=False
        Return the number of bins too.
    sample_weight, input : optional
        As in :func:`expected_calibration_error`, which also says what raises an error.

    Returns
    -------
    float or (float, int)
        The error, or with ``return_n_bins``, ``(error, number of bins)``.

    References
    ----------
    Roelofs, Cain, Shlens and Mozer (2022). Mitigating bias in calibration error estimation.
    AISTATS.

    Examples
    --------
    >>> sweep_calibration_error([1, 1, 0, 0], [0.1, 0.2, 0.3, 0.4], return_n_bins=True)
    (0.25, 1)
    """
    norm = check_norm(norm)
    return_n_bins = check_flag("return_n_bins", return_n_bins)
    with open_forecasts(y_true, y_pred, sample_weight, input=input) as rows:
        bins, n_bins = sweep(OrderedRows(rows))
        return (bins.error(norm), n_bins) if return_n_bins else bins.error(norm)
