"""All the headline figures, from one pass of checks and at most one ordering."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, cast

import numpy as np

from .._data.checks import check_forecasts
from .._data.losses import certain_errors, mean_loss
from .._data.options import check_flag, check_option
from .._data.rows import Rows
from .._data.source import opened
from .._solvers.steps import pooled_steps
from .._types import ArrayLike, Labels, ScoreKind, Seed
from .._utils.tables import significant
from ..exceptions import NotDistributedError
from ..metrics import brier_score
from ..metrics._binning import Ordered, check_bins
from ..metrics._class_rows import are_logits, binary_rows
from ..metrics._smooth import smooth_error
from ..metrics._sweep import sweep
from ..metrics._tally import mean_losses, tallied, tally_edges
from ._binned_reports import MulticlassReport, report_of
from ._bootstrap import METHODS, interval
from ._corp import decompose
from ._display import Report, brier_note
from ._multilabel_report import multilabel_report
from ._resampling import check_level, check_resamples
from ._verdict import Evidence, forecast_verdict, noise_of

_VERDICT_BINS = 15


@dataclass(frozen=True)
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

    Examples
    --------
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

    def _lines(self) -> list[tuple[str, str, str]]:
        figures = [
            ("base rate", self.base_rate, f"mean forecast {significant(self.mean_prediction)}"),
            ("log loss", self.log_loss, "lower is better"),
            ("Brier score", self.brier_score, brier_note(self.intervals)),
            ("  = miscalibration", self.miscalibration, "in sample, so part of it is noise"),
            ("  - discrimination", self.discrimination, "higher is better"),
            ("  + uncertainty", self.uncertainty, "the score of the base rate"),
            ("mean error", self.mean_calibration_error, "mean forecast against base rate"),
            ("smooth error", self.smooth_calibration_error, "no bins to choose"),
            ("debiased error", self.debiased_calibration_error, "L2, noise removed"),
            ("plug-in error", self.plugin_calibration_error, f"L2, {self.n_bins} bins, with noise"),
            ("sweep error", self.sweep_calibration_error, f"L2, {self.sweep_n_bins:,} bins"),
        ]
        return [
            ("observations", f"{self.n_observations:,}", ""),
            *((name, significant(value), note) for name, value, note in figures),
            ("distinct forecasts", f"{self.n_unique_predictions:,}", ""),
            ("certain errors", f"{self.n_certain_errors:,}", "a 0 or 1 that was wrong"),
        ]


def _evidence(ordered: Ordered, n_bins: int) -> Evidence:
    rows, bins = ordered.rows, ordered.equal_mass(n_bins)
    variance = None
    if rows.groups is None and rows.count_unit is not None:
        variance = noise_of(bins.mean, bins.count)
    elif rows.groups is None:
        # Weights may depend on the outcome, so the residuals themselves must show the noise.
        be, points, heaviest = rows.backend, ordered.points, rows.weight_range[1]
        squares = (points.w / heaviest * (points.y - points.spread(points.x))) ** 2
        found = be.to_host(be.segment_sum(points.pooled(squares), ordered.starts(n_bins)))
        expected = bins.mean * (1 - bins.mean) * bins.weight * rows.observation_weight
        least = (expected + rows.observation_weight**2) / heaviest**2
        variance = np.maximum(found, least) / (bins.weight / heaviest) ** 2
    return Evidence(bins.weight / bins.weight.sum(), bins.rate, bins.mean, variance)


def _binary_report(
    given: Rows, logits: bool, n_bins: int, intervals: dict[str, Any]
) -> CalibrationReport:
    ordered = Ordered(binary_rows(given, logits))
    rows, be, n_observations = ordered.rows, ordered.backend, ordered.rows.observations()
    totals = (be.xp.reshape(sums, (1, -1)) for sums in (ordered.weight, ordered.events))
    parts = decompose(rows, pooled_steps(be, ordered.points.x, *totals)[0], "brier")
    bins, (swept, sweep_n_bins) = ordered.equal_mass(n_bins), sweep(ordered)
    base_rate, mean = (float(np.average(v, weights=bins.weight)) for v in (bins.rate, bins.mean))
    smooth, bandwidth = smooth_error(rows)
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
        debiased_calibration_error=ordered.debiased(n_bins) if n_observations > 1 else math.nan,
        plugin_calibration_error=bins.gap(2),
        sweep_calibration_error=swept.gap(2),
        sweep_n_bins=sweep_n_bins,
        n_bins=n_bins,
        n_unique_predictions=len(ordered),
        unique_prediction_ratio=len(ordered) / n_observations,
        intervals=intervals,
        log_loss=(mean_losses(given, True)[0] if logits else mean_loss("log_loss", rows, rows.x))
        + 0.0,
        n_certain_errors=0 if logits else certain_errors(rows, rows.x),
        verdict=forecast_verdict(_evidence(ordered, _VERDICT_BINS)),
    )


def calibration_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_bins: int = 15,
    include_brier_interval: bool = False,
    interval_level: float = 0.95,
    interval_n_resamples: int = 1000,
    random_state: Seed = 0,
    interval_method: Literal["bca", "basic", "percentile"] = "bca",
    groups: Labels | None = None,
    sample_weight: ArrayLike | None = None,
    progress: bool = False,
    input: ScoreKind = "probability",
    multilabel: bool | None = None,
) -> Any:
    """Compute the proper scores and the calibration errors together, and give a verdict.

    Miscalibration is measured on the rows themselves, so on a small sample much of it is noise
    that no calibrator can recover. The verdict allows for that, as :func:`calibration_test` does.

    Parameters
    ----------
    y_true, y_pred : array-like
        0/1 labels and one score a row; class numbers and a matrix, which may be a Dask array or a
        stream; or matrices of both, for several labels a row.
    n_bins : int, default=15
        For the binned errors.
    include_brier_interval : bool, default=False
        Add :func:`bootstrap_ci` of the Brier score, unless there are several labels a row.
    interval_level : float, default=0.95
        Its level.
    interval_n_resamples : int, default=1000
        Its number of resamples.
    random_state : int, Generator, RandomState or None, default=0
        Its seed.
    interval_method : {"bca", "basic", "percentile"}, default="bca"
        Its method.
    groups : array-like, optional
        Labels of related rows, which it resamples together.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights, which may be declared.
    progress : bool, default=False
        Show a bar over the resamples.
    input : {"probability", "logit"}, default="probability"
        What ``y_pred`` holds. No matrix of probabilities is built, and ``-inf`` masks a class.
    multilabel : bool, optional
        Whether a matrix of labels has any number of ones a row. By default it does, unless every
        row has exactly one.

    Returns
    -------
    CalibrationReport, MulticlassReport or MultiLabelReport
        For those three forms of input. Print it.

    Raises
    ------
    ValueError
        If the input breaks a rule.

    Examples
    --------
    >>> report = calibration_report([0, 1, 0, 1], [0.0, 0.0, 0.5, 1.0])
    >>> report.brier_score, report.n_certain_errors
    (0.3125, 1)
    >>> calibration_report([0, 2], [[2.0, 0.0, 0.0], [2.0, 0.0, 0.0]], input="logit").accuracy
    0.5
    """
    n_bins, level = check_bins(n_bins), check_level(interval_level, "interval_level")
    n_resamples = check_resamples(interval_n_resamples, "interval_n_resamples")
    method, logits = check_option("interval_method", interval_method, METHODS), are_logits(input)
    wanted = check_flag("include_brier_interval", include_brier_interval)
    several = None if multilabel is None else check_flag("multilabel", multilabel)
    needs_memory = "An interval, or a report on one column (see CalibrationMeter),"
    with opened(y_pred, in_parts=True) as source:
        is_typed = getattr(y_pred, "dtype", None) is not None  # a stream is not, until it is read
        if not source.in_memory and (wanted or (is_typed and getattr(y_pred, "ndim", 0) == 1)):
            raise NotDistributedError(needs_memory)
        rows = check_forecasts(
            source,
            y_true,
            y_pred,
            sample_weight,
            groups,
            matrix=None,
            logits=logits,
            multilabel=several,
            keep_halves=not wanted,
        )
        if not source.in_memory and not rows.n_classes:
            raise NotDistributedError(needs_memory)
        if rows.is_multilabel and wanted:
            raise ValueError("include_brier_interval needs one label a row, found several.")
        intervals = {}
        if wanted:
            metric = (
                partial(brier_score, input="logit") if logits and rows.n_classes else brier_score
            )
            sample = rows if rows.n_classes else binary_rows(rows, logits)
            intervals["brier_score"] = interval(
                metric, sample, level, n_resamples, random_state, method, progress
            )
        if not rows.n_classes:
            return _binary_report(rows, logits, n_bins, intervals)
        edges = tally_edges(n_bins, logits, y_pred)
        if rows.is_multilabel:
            return multilabel_report(rows, logits, edges[:-1])
        found, are_counts = tallied(rows, logits, edges), rows.count_unit is not None
        report = report_of(found, rows.observations(), are_counts, rows.groups is not None)
        return replace(cast(MulticlassReport, report), intervals=intervals)
