"""Pointwise bands for the reliability curve, from isotonic refits."""

from typing import Any, Literal, TypedDict, cast

import numpy as np

from .._data.checks import check_forecasts, check_predictions
from .._data.options import check_integer
from .._data.source import opened
from .._data.weights import warn_if_undeclared
from .._solvers.steps import step_curve
from .._types import Array, ArrayLike, Labels, Seed
from .._utils.messages import warn
from ..backends._api import HOST, Floats
from ._assumptions import (
    can_draw_outcomes,
    tail_shares,
    warn_if_few_units,
    warn_if_weights_follow_outcomes,
    weights_may_follow_outcomes,
)
from ._least_band import least_band
from ._refits import Refits
from ._resampling import check_level, check_resamples


class BandsResult(TypedDict):
    """The dict that :func:`consistency_bands` and :func:`confidence_bands` return."""

    prediction_values: Array
    lower: Array
    upper: Array


class Bands(dict[str, Any]):
    """A dict that remembers which kind of band it is, for a plot's legend."""

    kind: str
    level: float


def _grid(refits: Refits, max_points: int | None) -> Floats:
    be, size = refits.backend, refits.x.shape[0]
    n_points = size if max_points is None else min(size, check_integer("max_points", max_points, 2))
    chosen = np.linspace(0, size - 1, n_points).round().astype(np.int64)
    return be.to_host(be.take(refits.x, be.from_host(chosen)))


def _refitted(
    refits: Refits, chance: Array | None, grid: Floats, n_resamples: int, progress: bool
) -> list[Floats]:
    """Return each resample's curve on the grid, with outcomes drawn by ``chance`` or real."""

    def curves(batch: range) -> list[Floats]:
        fits = refits.fit(*refits.drawn(batch, chance))
        return [np.asarray(step_curve(steps, 0.0, 1.0).apply(HOST, grid)) for steps in fits]

    return refits.resampler.collect(curves, n_resamples, progress)


def _result(
    kind: Literal["consistency", "confidence"],
    level: float,
    refits: Refits,
    grid: Floats,
    lower: Floats,
    upper: Floats,
) -> BandsResult:
    be = refits.backend
    columns = {"prediction_values": grid + 0.0, "lower": lower, "upper": upper}
    bands = Bands({name: be.export(be.from_host(column)) for name, column in columns.items()})
    bands.kind, bands.level = kind, level
    return cast(BandsResult, bands)


def consistency_bands(
    y_pred: ArrayLike,
    *,
    level: float = 0.9,
    n_resamples: int = 1000,
    random_state: Seed = 0,
    sample_weight: ArrayLike | None = None,
    max_points: int | None = 2000,
    progress: bool = False,
) -> BandsResult:
    """Return where the reliability curve would lie, at each forecast, if they were calibrated.

    These are pointwise quantiles of isotonic refits, with rows resampled and outcomes drawn from
    the forecasts. They surround the diagonal. They assume independent rows, and weights that do
    not depend on the outcome; :func:`confidence_bands` needs neither.

    Parameters
    ----------
    y_pred : array-like of shape (n,)
        Probabilities.
    level : float, default 0.9
        The share of refits between the bounds.
    n_resamples : int, default 1000
        The number of refits.
    random_state : int, Generator, RandomState or None, default 0
        One seed gives the same draws on every device.
    sample_weight : array-like of shape (n,), optional
        :func:`frequency_weights` count observations, as bare whole numbers are taken to. Under
        other weights, rows are drawn evenly and keep them.
    max_points : int or None, default 2000
        The grid is the distinct forecasts, thinned evenly to this many.
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    dict
        ``prediction_values``, ``lower`` and ``upper``, on the device of the forecasts.

    Raises
    ------
    ValueError
        If the forecasts are not probabilities, or an option is out of range.

    Warns
    -----
    CalibrationWarning
        For bare whole-number weights, and for :func:`sampling_weights`, whose dependence on the
        outcomes cannot be allowed for without them.

    References
    ----------
    Dimitriadis, Gneiting and Jordan (2021), "Stable reliability diagrams for probabilistic
    classifiers".

    Examples
    --------
    Among 100 right forecasts of 0.2, the event rate could well be anywhere from 0.1 to 0.3:

    >>> bands = consistency_bands([0.2] * 100 + [0.8] * 100)
    >>> bands["lower"].round(1), bands["upper"].round(1)
    (array([0.1, 0.7]), array([0.3, 0.9]))
    """
    level, n_resamples = check_level(level), check_resamples(n_resamples)
    with opened(y_pred) as source:
        rows = check_predictions(source, y_pred, sample_weight)
        refits = Refits(rows, random_state)
        grid = _grid(refits, max_points)
        warn_if_undeclared(rows)
        if weights_may_follow_outcomes(rows):
            warn(
                "consistency_bands sees no outcomes, so it holds only if the sampling weights do "
                "not depend on them. If they may, as when one label was down-sampled, use "
                "confidence_bands or calibration_test."
            )
        curves = _refitted(refits, refits.p, grid, n_resamples, progress)
        lower, upper = np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return _result("consistency", level, refits, grid, lower, upper)


def confidence_bands(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    level: float = 0.9,
    n_resamples: int = 1000,
    random_state: Seed = 0,
    groups: Labels | None = None,
    sample_weight: ArrayLike | None = None,
    max_points: int | None = 2000,
    progress: bool = False,
) -> BandsResult:
    """Return where the true reliability curve could lie, at each forecast.

    These are pointwise quantiles of isotonic refits, with rows resampled and outcomes drawn from
    the estimated curve, so they surround it. With ``groups`` or sampling weights, the resamples
    keep their real outcomes. The band is then widened, where need be, to what a few more events
    or non-events at that forecast would make of the curve, and to exact binomial bounds on its
    two ends. That matters at the ends, and where either outcome is rare. The true curve is assumed
    not to fall.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 labels.
    y_pred : array-like of shape (n,)
        Probabilities.
    level : float, default 0.9
        The chance that the band should have of covering the true curve, at any one forecast.
    n_resamples : int, default 1000
        The number of refits.
    random_state : int, Generator, RandomState or None, default 0
        One seed gives the same draws on every device.
    groups : array-like of shape (n,), optional
        Labels that related rows share. Whole groups are resampled.
    sample_weight : array-like of shape (n,), optional
        :func:`frequency_weights` count observations, and :func:`sampling_weights` may depend on
        the outcome. Bare whole numbers are taken for counts, and other bare weights for unrelated
        to the outcome.
    max_points : int or None, default 2000
        The grid is the distinct forecasts, thinned evenly to this many.
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    dict
        ``prediction_values``, ``lower`` and ``upper``, on the device of the forecasts.

    Raises
    ------
    ValueError
        If the labels are not 0/1, the forecasts are not probabilities, there is only one group,
        or an option is out of range.

    Warns
    -----
    CalibrationWarning
        If there are too few groups, or too few rows' worth of sampling weights, or bare weights
        are whole numbers or evidently depend on the outcome.

    References
    ----------
    Dimitriadis, Gneiting and Jordan (2021), "Stable reliability diagrams for probabilistic
    classifiers". Vovk, Petej and Fedorova (2015), "Large-scale probabilistic predictors with and
    without guarantees of validity".

    Examples
    --------
    >>> bands = confidence_bands([0, 1] * 50, [0.9] * 100)
    >>> bands["lower"].round(1), bands["upper"].round(1)
    (array([0.4]), array([0.6]))

    No event in 100 rows does not show that the chance is 0:

    >>> confidence_bands([0] * 100, [0.01] * 100)["upper"].round(3)
    array([0.036])
    """
    level, n_resamples = check_level(level), check_resamples(n_resamples)
    with opened(y_pred) as source:
        rows = check_forecasts(source, y_true, y_pred, sample_weight, groups)
        refits = Refits(rows, random_state)
        grid = _grid(refits, max_points)
        warn_if_undeclared(rows)
        (steps,) = refits.fit(*refits.observed)
        fitted = step_curve(steps, 0.0, 1.0).apply(rows.backend, refits.p)
        if can_draw_outcomes(rows):
            warn_if_weights_follow_outcomes(refits.rows)
            curves = _refitted(refits, fitted, grid, n_resamples, progress)
        else:
            warn_if_few_units(refits.resampler, "the band")
            curves = _refitted(refits, None, grid, n_resamples, progress)
        lower, upper = np.quantile(curves, tail_shares(level, refits.resampler), axis=0)
        low, high = least_band(refits, steps, fitted, grid, level)
        lower, upper = np.minimum(lower, low), np.maximum(upper, high)
        return _result("confidence", level, refits, grid, lower, upper)
