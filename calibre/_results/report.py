"""The report on one score a row, from at most one ordering of the rows."""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from .._data.forecasts import Forecasts
from .._scores.brier import BRIER
from .._scores.log_loss import LOG_LOSS
from .._scores.means import certain_errors
from .._solvers.steps import pooled_steps
from .._statistics.decomposition import decompose
from .._statistics.errors import debiased, gap
from .._statistics.mean_score import mean_score
from .._statistics.smooth import smooth_error
from .._statistics.sweep import sweep
from .._statistics.verdict import evidence_in, forecast_verdict
from .._totals.ordered import OrderedRows
from .._totals.outcomes import tallied
from .._utils.tables import significant
from .base import Line, Report
from .binned_reports import MulticlassReport, report_of
from .multilabel_report import multilabel_report


@dataclass(frozen=True, repr=False)
class CalibrationReport(Report):
    """What :func:`calibration_report` found for one score a row. Print it, or call :meth:`to_dict`.

    Parameters
    ----------
    n_observations : int
        Rows, or the sum of weights that are counts.
    base_rate, mean_prediction, mean_calibration_error : float
        The share of events, the mean forecast, and the size of their difference.
    brier_score, miscalibration, discrimination, uncertainty : float
        As from :func:`score_decomposition`.
    smooth_calibration_error, smooth_calibration_bandwidth : float
        As from :func:`smooth_calibration_error`.
    debiased_calibration_error, plugin_calibration_error, sweep_calibration_error : float
        In L2, over bins of equal mass.
    sweep_n_bins, n_bins : int
        The bins of the last of those, and of the other two.
    n_unique_predictions : int
        Distinct forecasts.
    unique_prediction_ratio : float
        Those over the observations.
    intervals : dict
        ``"brier_score"`` and its interval, if that was asked for.
    log_loss : float
        In nats.
    n_certain_errors : int
        Forecasts of exactly 0 or 1 that were wrong.
    verdict : str
        In words: whether the forecasts are off beyond noise, and in which direction.
    expected_calibration_error : float
        In L1, over ``n_bins`` bins of equal width. NaN in a report that was pickled without it.

    Examples
    --------
    >>> from calibre import calibration_report
    >>> calibration_report([0, 1] * 200, [0.8] * 400).verdict
    'The forecasts are too high on average (0.8000, against a rate of 0.5000).'
    """

    n_observations: int
    base_rate: float
    mean_prediction: float
    mean_calibration_error: float
    brier_score: float
    miscalibration: float
    discrimination: float
    uncertainty: float
    smooth_calibration_error: float
    smooth_calibration_bandwidth: float
    debiased_calibration_error: float
    plugin_calibration_error: float
    sweep_calibration_error: float
    sweep_n_bins: int
    n_bins: int
    n_unique_predictions: int
    unique_prediction_ratio: float
    intervals: dict[str, dict[str, Any]]
    log_loss: float
    n_certain_errors: int
    verdict: str = ""
    expected_calibration_error: float = math.nan

    def _figures(self) -> list[Line]:
        others = """miscalibration discrimination uncertainty mean_calibration_error
            smooth_calibration_error expected_calibration_error debiased_calibration_error
            plugin_calibration_error sweep_calibration_error n_unique_predictions
            n_certain_errors"""
        return [
            self._figure("n_observations"),
            self._figure("base_rate", f"mean forecast {significant(self.mean_prediction)}"),
            *self._scores(),
            *map(self._figure, others.split()),
        ]


def _binary_report(given: Forecasts, n_bins: int, intervals: dict[str, Any]) -> CalibrationReport:
    rows = given.as_probabilities()
    ordered = OrderedRows(rows)
    be = rows.backend
    n_observations = rows.observations()
    totals = (be.xp.reshape(sums, (1, -1)) for sums in (ordered.weight, ordered.events))
    parts = decompose(rows, BRIER, pooled_steps(be, ordered.points.x, *totals)[0])
    bins = ordered.equal_mass(n_bins)
    base_rate = float(np.average(bins.rate, weights=bins.weight))
    mean = float(np.average(bins.mean, weights=bins.weight))
    swept, sweep_n_bins = sweep(ordered)
    smooth, bandwidth = smooth_error(ordered.rows)
    return CalibrationReport(
        n_observations=n_observations,
        base_rate=base_rate,
        mean_prediction=mean,
        mean_calibration_error=abs(mean - base_rate),
        brier_score=parts["mean_score"],
        miscalibration=parts["miscalibration"],
        discrimination=parts["discrimination"],
        uncertainty=parts["uncertainty"],
        smooth_calibration_error=smooth,
        smooth_calibration_bandwidth=bandwidth,
        expected_calibration_error=gap(ordered.between(ordered.even_starts(n_bins, rows.bits)), 1),
        debiased_calibration_error=debiased(ordered, n_bins),
        plugin_calibration_error=gap(bins, 2),
        sweep_calibration_error=gap(swept, 2),
        sweep_n_bins=sweep_n_bins,
        n_bins=n_bins,
        n_unique_predictions=len(ordered),
        unique_prediction_ratio=len(ordered) / n_observations,
        intervals=intervals,
        log_loss=mean_score(LOG_LOSS, given),
        n_certain_errors=0 if given.logits else certain_errors(rows, rows.x),
        verdict=forecast_verdict(evidence_in(ordered)),
    )


def report_on(rows: Forecasts, n_bins: int, intervals: dict[str, Any]) -> Any:
    """Return the kind of report that the rows call for."""
    if rows.is_multilabel:
        return multilabel_report(rows, n_bins)
    if not rows.n_classes:
        return _binary_report(rows, n_bins, intervals)
    report = report_of(tallied(rows, n_bins), rows.observations(), rows.groups is not None)
    return replace(cast(MulticlassReport, report), intervals=intervals)
