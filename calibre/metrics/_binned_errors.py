"""Calibration errors over bins of forecasts."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._data.checks import check_forecasts
from .._data.options import check_flag, check_number, check_option
from .._data.rows import Rows
from .._data.source import opened
from .._types import Array
from ..backends._api import Floats, segment_ends, significand_bits
from ._binning import Bins, Ordered, bin_edges, check_bins, equal_width
from ._sweep import sweep


@contextmanager
def checked_forecasts(
    y_true: Any, y_pred: Any, sample_weight: Any, in_parts: bool = False
) -> Iterator[Rows]:
    with opened(y_pred, in_parts=in_parts) as source:
        yield check_forecasts(source, y_true, y_pred, sample_weight)


def check_norm(norm: Any) -> float:
    return (
        math.inf if isinstance(norm, float) and norm == math.inf else check_number("norm", norm, 1)
    )


def _edges(n_bins: Any, y_pred: Any) -> Floats:
    return bin_edges(check_bins(n_bins), significand_bits(y_pred))


def _is_uniform(strategy: Any) -> bool:
    return check_option("strategy", strategy, ("uniform", "quantile")) == "uniform"


def _binned(rows: Rows, n_bins: Any, strategy: Any, y_pred: Any) -> Bins:
    if _is_uniform(strategy):
        return equal_width(rows, _edges(n_bins, y_pred))
    return Ordered(rows).equal_mass(check_bins(n_bins))


def _export(rows: Rows, values: np.ndarray) -> Any:
    return rows.backend.export(rows.backend.from_host(np.array(values)))


def mean_calibration_error(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Return the absolute difference between the mean forecast and the base rate.

    Examples
    --------
    >>> mean_calibration_error([0, 1], [0.25, 0.5])
    0.125
    """
    with checked_forecasts(y_true, y_pred, sample_weight, in_parts=True) as rows:
        return equal_width(rows, np.empty(0)).gap(1)


def expected_calibration_error(
    y_true: Any, y_pred: Any, *, n_bins: int = 10, sample_weight: Any = None
) -> float:
    """Return the mass-weighted mean gap between event rate and forecast, over equal-width bins.

    The edges are ``k / n_bins``, rounded to the precision of ``y_pred``. Bins are closed on the
    left, and the last on both sides.

    Examples
    --------
    >>> expected_calibration_error([1, 0], [0.15, 0.35])
    0.6
    """
    with checked_forecasts(y_true, y_pred, sample_weight, in_parts=True) as rows:
        return equal_width(rows, _edges(n_bins, y_pred)).gap(1)


def maximum_calibration_error(
    y_true: Any, y_pred: Any, *, n_bins: int = 10, sample_weight: Any = None
) -> float:
    """Return the largest gap over the bins of :func:`expected_calibration_error`.

    Examples
    --------
    >>> maximum_calibration_error([1, 0], [0.15, 0.35])
    0.85
    """
    with checked_forecasts(y_true, y_pred, sample_weight, in_parts=True) as rows:
        return equal_width(rows, _edges(n_bins, y_pred)).gap(math.inf)


def _details(ordered: Ordered, starts: Array) -> dict[str, Any]:
    be, rows, x = ordered.backend, ordered.rows, ordered.points.x
    bins, lasts = ordered.between(starts), segment_ends(be.xp, starts, len(ordered)) - 1
    with np.errstate(over="ignore"):
        weights = bins.weight * rows.weight_unit
    return {
        "root_mean_squared_calibration_error": bins.gap(2),
        "bin_counts": _export(rows, bins.count.astype(np.int64)),
        "bin_weights": _export(rows, weights),
        "bin_score_minimums": be.export(be.take(x, starts)),
        "bin_score_maximums": be.export(be.take(x, lasts)),
        "bin_prediction_means": _export(rows, bins.mean),
        "bin_event_rates": _export(rows, bins.rate),
    }


def root_mean_squared_calibration_error(
    y_true: Any,
    y_pred: Any,
    *,
    n_bins: int = 10,
    strategy: str = "uniform",
    sample_weight: Any = None,
    return_details: bool = False,
) -> Any:
    """Return the root of the mass-weighted mean squared gap between event rate and forecast.

    Parameters
    ----------
    strategy : {"uniform", "quantile"}
        Bins of equal width, or of equal mass as in :func:`plugin_calibration_error`.
    return_details : bool
        Return a dict of the error, under this function's name, and for the occupied bins
        ``bin_counts``, ``bin_weights``, ``bin_score_minimums``, ``bin_score_maximums``,
        ``bin_prediction_means`` and ``bin_event_rates``.

    Examples
    --------
    >>> root_mean_squared_calibration_error([0, 0, 0, 1], [0.75] * 4, strategy="quantile")
    0.5
    """
    with checked_forecasts(y_true, y_pred, sample_weight, in_parts=True) as rows:
        if not check_flag("return_details", return_details):
            return _binned(rows, n_bins, strategy, y_pred).gap(2)
        be, ordered = rows.backend, Ordered(rows)
        if not _is_uniform(strategy):
            return _details(ordered, ordered.starts(check_bins(n_bins)))
        edges = be.from_host(_edges(n_bins, y_pred))
        index = be.xp.searchsorted(edges, ordered.points.x, side="right")
        return _details(ordered, be.run_starts(index))


def calibration_curve(
    y_true: Any,
    y_pred: Any,
    *,
    n_bins: int = 10,
    strategy: str = "uniform",
    sample_weight: Any = None,
) -> tuple[Any, Any, Any]:
    """Return the event rate, mean forecast and count of observations of each occupied bin.

    The bins are those of :func:`root_mean_squared_calibration_error`.

    Examples
    --------
    >>> calibration_curve([0, 1, 1], [0.25, 0.25, 1.0])
    (array([0.5, 1. ]), array([0.25, 1.  ]), array([2, 1]))
    """
    with checked_forecasts(y_true, y_pred, sample_weight, in_parts=True) as rows:
        bins = _binned(rows, n_bins, strategy, y_pred)
        counts = bins.count.astype(np.int64)
        return _export(rows, bins.rate), _export(rows, bins.mean), _export(rows, counts)


def plugin_calibration_error(
    y_true: Any, y_pred: Any, *, n_bins: int = 15, norm: float = 2, sample_weight: Any = None
) -> float:
    """Return the Lp gap between event rate and forecast over equal-mass bins.

    Bin k ends at the first distinct forecast whose cumulative share of the weight reaches
    ``k / n_bins``, so ties are never split. Sampling noise biases the result upwards.

    Examples
    --------
    >>> round(plugin_calibration_error([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4], n_bins=2, norm=1), 3)
    0.25
    """
    n_bins, norm = check_bins(n_bins), check_norm(norm)
    with checked_forecasts(y_true, y_pred, sample_weight) as rows:
        return Ordered(rows).equal_mass(n_bins).gap(norm)


def debiased_calibration_error(
    y_true: Any, y_pred: Any, *, n_bins: int = 15, squared: bool = False, sample_weight: Any = None
) -> float:
    """Return the L2 error over equal-mass bins, less sampling noise (Kumar, Liang and Ma 2019).

    Each bin's squared gap loses ``rate * (1 - rate) / (size - 1)``. The number of bins is lowered
    until none holds a single observation.

    Parameters
    ----------
    squared : bool
        Return the unbiased square, which may be negative, and not the root of its positive part.

    Examples
    --------
    >>> debiased_calibration_error([0, 1, 0, 1], [0.5] * 4, squared=True)
    -0.08333333333333333
    """
    n_bins, squared = check_bins(n_bins), check_flag("squared", squared)
    with checked_forecasts(y_true, y_pred, sample_weight) as rows:
        ordered = Ordered(rows)
        return ordered.debiased_square(n_bins) if squared else ordered.debiased(n_bins)


def sweep_calibration_error(
    y_true: Any,
    y_pred: Any,
    *,
    norm: float = 2,
    return_n_bins: bool = False,
    sample_weight: Any = None,
) -> Any:
    """Return the Lp gap, adding equal-mass bins until event rates fall (Roelofs et al. 2022).

    There are never more bins than distinct forecasts, and if rates fall nowhere, each of those
    is a bin. With ``return_n_bins``, the result is ``(error, number of bins)``.

    Examples
    --------
    >>> sweep_calibration_error([1, 1, 0, 0], [0.1, 0.2, 0.3, 0.4], return_n_bins=True)
    (0.25, 1)
    """
    norm, both = check_norm(norm), check_flag("return_n_bins", return_n_bins)
    with checked_forecasts(y_true, y_pred, sample_weight) as rows:
        bins, n_bins = sweep(Ordered(rows))
        return (bins.gap(norm), n_bins) if both else bins.gap(norm)
