"""A Monte Carlo test of calibration, against simulated outcomes or sign-flipped residuals.

It does not stop early (Besag and Clifford 1991), since that spares nothing on miscalibrated data.
"""

from typing import NotRequired, TypedDict

import numpy as np

from .._inputs.forecasts import binary_rows
from .._inputs.options import check_resamples
from .._inputs.weights import check_weights_are_clear
from .._sources.routing import Routes, open_forecasts
from .._sources.summary.summary import Summary
from .._statistics.resampling import Refits
from .._statistics.scores import BRIER
from .._types import Array, ArrayLike, Labels, ScoreKind, Seed
from ..backends._api import Floats
from ._corp import decompose

_FEWEST_TO_FLIP = 10
"""The units needed with each outcome. With fewer, residuals are too skewed to flip their signs."""


class CalibrationTestResult(TypedDict):
    """The dict that :func:`calibration_test` returns."""

    miscalibration: float
    null_mean: float
    p_value: float
    error_bound: NotRequired[float]


def _miscalibration(refits: Refits, weight: Array, events: Array) -> Floats:
    """Return the Brier miscalibration for each row of totals by distinct forecast."""
    be, x = refits.backend, refits.x
    # The squared outcomes cancel from the difference of the two Brier scores.
    explained = [steps.total @ steps.value for steps in refits.fit(weight, events)]
    forecast = be.to_host(be.row_totals((refits.observed_weight * x - 2 * events) * x))
    return np.maximum((forecast + explained) / refits.steps.weight.sum(), 0.0)


def _draw_outcomes(refits: Refits, n_resamples: int, progress: bool | None) -> tuple[Floats, Array]:
    """Return the miscalibration of drawn outcomes, and whether each is as great as the data's."""

    def simulate(batch: range) -> list[float]:
        counts, events = refits.draw(batch, refits.p, replace=False)
        return list(_miscalibration(refits, *map(refits.by_forecast, (counts, events))))

    null = np.array(refits.collect(simulate, n_resamples, progress))
    (observed,) = _miscalibration(refits, refits.observed_weight, refits.observed_events)
    squares = refits.backend.weighted_sum(refits.x**2, refits.observed_weight[0, :])
    rounding = 1e-13 * (observed + squares / refits.steps.weight.sum())
    return null, null >= observed - rounding


def _flip_signs(refits: Refits, n_resamples: int, progress: bool | None) -> tuple[Floats, Array]:
    """Do likewise with each unit's residuals flipped in sign, but compare Kuiper's statistic.

    The miscalibration would not do as the statistic. It depends on a few rows at each end,
    whose residuals are far from symmetric, while a cumulative sum is close to normal.

    A sample that happens to lack its rare outcomes is both far from the forecasts and short of
    variance. So the flipped residuals are scaled to the Brier score that the forecasts imply,
    much as a score test differs from Wald's. Under unequal weights they are only scaled up,
    since the Brier score understates the variance that a few heavy rows add.
    """
    be, xp, w = refits.backend, refits.backend.xp, refits.rows.w
    residual = refits.y - refits.p
    residual_totals = refits.totals_of(residual)
    coin = be.full(refits.size, 0.5)

    def kuiper(sums: Array) -> Floats:
        path = xp.cumulative_sum(sums, axis=1)
        high, low = be.to_host(xp.stack([xp.max(path, axis=1), xp.min(path, axis=1)]))
        return np.maximum(high, 0.0) - np.minimum(low, 0.0)

    def simulate(batch: range) -> list[tuple[float, float]]:
        tosses, heads = refits.draw(batch, coin, replace=False)
        sums = residual_totals(2 * heads - tosses)
        weight = refits.observed_weight + xp.zeros_like(sums)
        null = _miscalibration(refits, weight, refits.observed_weight * refits.x + sums)
        return list(zip(null, kuiper(sums), strict=True))

    observed = kuiper(refits.by_forecast(xp.reshape(refits.observed_counts * residual, (1, -1))))
    null, ranges = np.array(refits.collect(simulate, n_resamples, progress)).T
    implied = be.weighted_sum(refits.p * (1 - refits.p), w)
    actual = be.weighted_sum(residual**2, w)
    if actual > 0 and (implied > actual or refits.rows.count_unit is not None):
        ranges = ranges * np.sqrt(implied / actual)
    return null, ranges >= observed - 1e-12 * be.weighted_sum(xp.abs(residual), w)


def calibration_test(
    y_true: ArrayLike | Summary,
    y_pred: ArrayLike | None = None,
    *,
    n_resamples: int = 1000,
    random_state: Seed = 0,
    groups: Labels | None = None,
    sample_weight: ArrayLike | None = None,
    progress: bool | None = None,
    input: ScoreKind = "probability",
) -> CalibrationTestResult:
    """Test whether forecasts are further from calibrated than noise would leave them.

    The Brier miscalibration is compared with its values under outcomes drawn from the forecasts.
    That is exact for independent rows, however few. Beyond 500, neighbouring forecasts are pooled,
    without regard to their labels, which keeps the test's size.

    Outcomes cannot be drawn so with ``groups`` or sampling weights. The statistic is then
    Kuiper's: the range of the cumulative sum of ``w * (y - p)`` in forecast order. It is compared
    with its values when the signs of those residuals are flipped at random, by group or by row.

    Parameters
    ----------
    y_true : array-like of shape (n,), or Summary
        0/1 labels, or class numbers. A summary is the only data argument.
    y_pred : array-like of shape (n,) or (n, k), optional
        Probabilities. Of a matrix, the top label's confidence is tested.
    n_resamples, random_state : optional
        As in :func:`bootstrap_ci`. Each resample is one set of outcomes or signs.
    groups : array-like of shape (n,), optional
        Labels that related rows share. Without them, such rows are rejected far too often.
    sample_weight : array-like of shape (n,), optional
        :func:`frequency_weights` count observations, and :func:`sampling_weights` may depend on
        the outcome. Undeclared whole numbers are refused unless the rows show which kind they are.
        Other undeclared weights are treated as sampling weights.
    progress, input : optional
        As in :func:`bootstrap_ci`.

    Returns
    -------
    dict
        ``miscalibration``, as in :func:`score_decomposition`; ``null_mean``, its mean over the
        draws, which is the part to expect from noise, and is only rough under flipped signs; and
        ``p_value``, which is never under ``1 / (1 + n_resamples)``. If rows were pooled, also
        their ``error_bound``, as in :class:`Summary`.

    Raises
    ------
    ValueError
        If the labels are not 0/1, the forecasts are not probabilities, there is only one group,
        or an option is out of range.

    Warns
    -----
    CalibrationWarning
        If there are too few groups or events to flip signs.

    References
    ----------
    Dimitriadis, Gneiting and Jordan (2021), "Stable reliability diagrams for probabilistic
    classifiers". Arrieta-Ibarra, Gujral, Tannen, Tygert and Xu (2022), "Metrics of calibration for
    probabilistic predictions".

    Examples
    --------
    >>> calibration_test([0, 1] * 50, [0.9] * 100, n_resamples=99)["p_value"]
    0.01

    Forecasts of 0.2 are right for these rows, if one non-event in four was kept:

    >>> from calibre import sampling_weights
    >>> kept = sampling_weights([4, 1] * 50)
    >>> calibration_test([0, 1] * 50, [0.2] * 100, sample_weight=kept)["p_value"]
    1.0
    """
    n_resamples = check_resamples(n_resamples)
    routes: Routes = ("arrays", "summary", "top_label")
    data = y_true, y_pred, sample_weight, groups
    with open_forecasts(*data, input=input, routes=routes, matrix=None, keep_logits=True) as rows:
        rows = binary_rows(rows)
        refits = Refits(rows, random_state)
        runs = refits.in_runs()
        check_weights_are_clear(rows)
        if refits.can_simulate:
            draws, are_as_extreme = _draw_outcomes(runs, n_resamples, progress)
        else:
            refits.warn_if_few_outcomes("the p-value", _FEWEST_TO_FLIP)
            draws, are_as_extreme = _flip_signs(runs, n_resamples, progress)
        (observed,) = _miscalibration(runs, runs.observed_weight, runs.observed_events)
        result: CalibrationTestResult = {
            "miscalibration": float(observed),
            "null_mean": float(draws.mean()),
            "p_value": (1 + int(np.count_nonzero(are_as_extreme))) / (1 + n_resamples),
        }
        if runs.rows.error_bound is not None:
            result["error_bound"] = runs.rows.error_bound
            parts = decompose(rows, BRIER)
            result["miscalibration"] = parts["miscalibration"]
            # Pooling hides as much noise in the draws as in the rows. Any more there is signal.
            hidden = max(parts["discrimination"] - runs.discrimination, 0.0)
            result["null_mean"] += min(hidden, result["null_mean"] / 3)
    return result
