"""How to make each public call that takes rows. What it accepts is found by trying."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import calibre


@dataclass(frozen=True)
class Sample:
    """A few rows. ``shape`` is "column", "matrix" or "multi-label"."""

    shape: str
    scores: Any
    labels: Any
    segments: Any


Call = Callable[..., object]
"""A function of a Sample, which hands its keywords to the public call."""


def _measure(function: Call, *first: object, **fixed: object) -> Call:
    return lambda rows, **options: function(*first, rows.labels, rows.scores, **fixed, **options)


def _of_scores(function: Call, copies: int = 1) -> Call:
    return lambda rows, **options: function(*[rows.scores] * copies, **options)


def _scores_first(function: Call, **fixed: object) -> Call:
    return lambda rows, **options: function(rows.scores, rows.labels, **fixed, **options)


def _fit(calibrator: calibre.BaseCalibrator) -> Call:
    def call(rows: Sample, **options: object) -> object:
        return calibrator.fit(rows.scores, rows.labels, **options).transform(rows.scores)

    return call


def _suitable(rows: Sample) -> calibre.BaseCalibrator:
    """Return a calibrator for the rows' shape, so that a refusal is the call's own."""
    return {
        "column": calibre.PlattCalibrator(),
        "matrix": calibre.TemperatureScaler(),
        "multi-label": calibre.MultiLabelCalibrator(calibre.PlattCalibrator()),
    }[rows.shape]


def _segmented(rows: Sample, **options: object) -> object:
    model = calibre.SegmentedCalibrator(calibre.PlattCalibrator())
    return model.fit_transform(rows.scores, rows.labels, segments=rows.segments, **options)


def _stability(rows: Sample, sample_weight: Any = None, groups: Any = None) -> object:
    options = {"new_weight": sample_weight, "new_groups": groups}
    return calibre.score_stability(rows.scores, rows.scores, **options)


def _cross_validate(rows: Sample, **options: object) -> object:
    return calibre.cross_val_calibrate(_suitable(rows), rows.scores, rows.labels, cv=2, **options)


def _compare(rows: Sample, **options: object) -> object:
    tried = {"one": _suitable(rows)}
    return calibre.compare_calibrators(rows.scores, rows.labels, calibrators=tried, cv=2, **options)


def _factory(rows: Sample) -> Callable[..., calibre.BaseCalibrator]:
    return lambda unused: _suitable(rows)


def _select(rows: Sample, **options: object) -> object:
    grid = {"unused": [1]}
    return calibre.select_by_cv(_factory(rows), grid, rows.scores, rows.labels, cv=2, **options)


def _resolve(rows: Sample, **options: object) -> object:
    return calibre.resolve_auto(
        "auto", "unused", [1, 2], _factory(rows), rows.scores, rows.labels, cv=2, **options
    )


def _table(rows: Sample, **options: object) -> object:
    return calibre.calibration_table(rows.labels, rows.scores, segments=rows.segments, **options)


def _prior_shift(rows: Sample, **options: object) -> object:
    prior = 0.5 if rows.shape == "column" else [0.2, 0.3, 0.5]
    model = calibre.PriorShift(prior, calibration_size=1000)
    return _fit(model)(rows, **options)


def _models(rows: Sample, **options: object) -> object:
    models = dict.fromkeys(["old", "new"], rows.scores)
    return calibre.compare_models(rows.labels, models, calibrator=_suitable(rows), **options)


_DECISION: dict[str, Any] = {
    "task": calibre.DecisionTask(cost=0.5),
    "policies": {"model": calibre.DecisionPolicy(prediction="p")},
    "reference": "model",
}


def _payoffs(rows: Sample, **options: Any) -> object:
    return calibre.decision_report(rows.labels, {"p": rows.scores}, **_DECISION, **options)


def _select_policy(rows: Sample, **options: Any) -> object:
    options |= _DECISION | {"case_ids": range(len(rows.segments))}
    return calibre.select_decision_policy(rows.labels, {"p": rows.scores}, **options)


def _evaluate_policy(rows: Sample, **options: Any) -> object:
    picked = calibre.select_decision_policy([1], {"p": [0.9]}, case_ids=[-1], **_DECISION)
    options["case_ids"] = range(len(rows.segments))
    return calibre.evaluate_decision_policy(picked, rows.labels, {"p": rows.scores}, **options)


def _meter(rows: Sample, **options: object) -> object:
    meter = calibre.CalibrationMeter(class_axis=None if rows.shape == "column" else -1)
    meter.update(rows.labels, rows.scores, **options)
    return meter.compute()


def _page(rows: Sample, **options: object) -> object:
    with TemporaryDirectory() as folder:
        return calibre.html_report(rows.labels, rows.scores, Path(folder, "page.html"), **options)


def _outcome(rows: Sample, **options: Any) -> object:
    time = np.arange(len(rows.segments)) * 0.618 % 1
    return calibre.outcome_at_horizon(time, rows.labels, 0.5, rows.scores, **options)


def _bands(rows: Sample, **options: object) -> object:
    return calibre.consistency_bands(rows.scores, n_resamples=20, **options)


def _plot_calibrators(rows: Sample, **options: object) -> object:
    fitted = {"one": calibre.IsotonicCalibrator().fit([0, 1], [0, 1])}
    return calibre.plot_calibrator_comparison(fitted, rows.scores, **options)


def _plot_resolution(rows: Sample, **options: object) -> object:
    return calibre.plot_resolution_loss({"one": rows.scores}, **options)


def _each(make: Callable[..., Call], *functions: Any, **fixed: object) -> dict[str, Call]:
    return {function.__name__: make(function, **fixed) for function in functions}


def _fits(*calibrators: calibre.BaseCalibrator) -> dict[str, Call]:
    return {type(calibrator).__name__: _fit(calibrator) for calibrator in calibrators}


CALLS: dict[str, Call] = {
    **_fits(
        calibre.BetaCalibrator(),
        calibre.CenteredIsotonicCalibrator(),
        calibre.EnsembleCalibrator(cv=2),
        calibre.IsotonicCalibrator(),
        calibre.MatrixScaler(),
        calibre.MultiLabelCalibrator(calibre.PlattCalibrator()),
        calibre.NearlyIsotonicCalibrator(lam=1.0),
        calibre.OneVsRestCalibrator(calibre.PlattCalibrator()),
        calibre.PlattCalibrator(),
        calibre.RelaxedPAVACalibrator(0.0),
        calibre.SplineCalibrator(n_knots=5, alpha=1.0),
        calibre.TemperatureScaler(),
        calibre.VectorScaler(),
        calibre.VennAbersCalibrator(),
    ),
    **_each(
        _measure,
        calibre.brier_score,
        calibre.calibration_curve,
        calibre.calibration_report,
        calibre.classwise_decomposition,
        calibre.classwise_ece,
        calibre.classwise_reliability,
        calibre.corp_reliability,
        calibre.correlation_metrics,
        calibre.debiased_calibration_error,
        calibre.decision_curve,
        calibre.expected_calibration_error,
        calibre.log_loss,
        calibre.maximum_calibration_error,
        calibre.mean_calibration_error,
        calibre.miscalibration_profile,
        calibre.plot_reliability_diagram,
        calibre.plugin_calibration_error,
        calibre.root_mean_squared_calibration_error,
        calibre.score_decomposition,
        calibre.smooth_calibration_error,
        calibre.summarize,
        calibre.sweep_calibration_error,
        calibre.top_label_ece,
        calibre.validation_statistics,
    ),
    **_each(_measure, calibre.calibration_test, calibre.confidence_bands, n_resamples=20),
    **_each(_of_scores, calibre.detect_plateaus, calibre.unique_value_counts),
    **_each(_of_scores, calibre.run_plateau_diagnostics, calibre.tie_preservation_score, copies=2),
    **_each(_scores_first, calibre.assign_folds, calibre.make_folds),
    "CalibrationMeter": _meter,
    "PriorShift": _prior_shift,
    "SegmentedCalibrator": _segmented,
    "score_stability": _stability,
    "bootstrap_ci": _measure(calibre.bootstrap_ci, calibre.brier_score, n_resamples=20),
    "calibration_table": _table,
    "choose_threshold": _measure(calibre.choose_threshold, precision=0.6),
    "compare_calibrators": _compare,
    "compare_models": _models,
    "decision_report": _payoffs,
    "evaluate_decision_policy": _evaluate_policy,
    "select_decision_policy": _select_policy,
    "consistency_bands": _bands,
    "cross_val_calibrate": _cross_validate,
    "html_report": _page,
    "outcome_at_horizon": _outcome,
    "plot_calibrator_comparison": _plot_calibrators,
    "plot_ece_bin_sensitivity": _measure(calibre.plot_ece_bin_sensitivity, n_bins=[2, 3]),
    "plot_resolution_loss": _plot_resolution,
    "resolve_auto": _resolve,
    "select_by_cv": _select,
}

NO_ROWS = {
    # Results, errors and base classes
    "BaseCalibrator",
    "BinnedReport",
    "CalibrationReport",
    "CalibrationTable",
    "CalibrationWarning",
    "CalibratorComparison",
    "CalibratorTags",
    "Curve",
    "DecisionCurve",
    "DecisionPolicy",
    "DecisionReport",
    "DecisionSelection",
    "DecisionTask",
    "HorizonOutcome",
    "ModelComparison",
    "MultiLabelReport",
    "MulticlassReport",
    "NotDistributedError",
    "ReliabilityDiagram",
    "ScoreStability",
    "Summary",
    "ThresholdChoice",
    "ValidationStatistics",
    # Calls on a result or a fitted calibrator
    "load",
    "plot_calibration_table",
    "plot_classwise_reliability",
    "plot_decision_curve",
    "plot_mcb_dsc_plane",
    "plot_miscalibration_profile",
    "plot_resolution_frontier",
    "plot_risk_coverage",
    "plot_score_decomposition",
    "plot_score_stability",
    "save",
    "fold_into",
    "to_onnx",
    "to_sql",
    "to_torch",
    # Calls that make the inputs of others
    "as_rows",
    "available_devices",
    "categorical_segments",
    "frequency_weights",
    "numeric_segments",
    "sampling_weights",
    "stream",
    "to_device",
    # It takes features, in whatever form its classifier does
    "CalibratedClassifier",
}
"""The public names that have no row in the table."""
