"""Exact, fast, cross-validated probability calibration, wherever the arrays are.

Names load on first use, so that importing the package, or asking its command for help, does not
wait for scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .persistence import _upgrade  # noqa: F401  (lets pickle find the classes of old releases)

if TYPE_CHECKING:
    from .backends import *  # noqa: F403
    from .batches import *  # noqa: F403
    from .calibrators import *  # noqa: F403
    from .censoring import *  # noqa: F403
    from .classifier import *  # noqa: F403
    from .comparison import *  # noqa: F403
    from .decisions import *  # noqa: F403
    from .diagnostics import *  # noqa: F403
    from .evaluation import *  # noqa: F403
    from .exceptions import *  # noqa: F403
    from .export import *  # noqa: F403
    from .metrics import *  # noqa: F403
    from .multiclass import *  # noqa: F403
    from .pages import *  # noqa: F403
    from .persistence import *  # noqa: F403
    from .plots import *  # noqa: F403
    from .segments import *  # noqa: F403
    from .selection import *  # noqa: F403
    from .summaries import *  # noqa: F403
    from .validation import *  # noqa: F403
    from .weights import *  # noqa: F403

__version__ = "0.3.0"

_EXPORTS = {
    "backends": "available_devices to_device",
    "batches": "CalibrationMeter as_rows stream",
    "calibrators": """BaseCalibrator BetaCalibrator CalibratorTags CenteredIsotonicCalibrator Curve
        EnsembleCalibrator IsotonicCalibrator MatrixScaler MultiLabelCalibrator OneVsRestCalibrator
        NearlyIsotonicCalibrator PlattCalibrator PriorShift RelaxedPAVACalibrator SplineCalibrator
        SegmentedCalibrator TemperatureScaler VectorScaler VennAbersCalibrator""",
    "censoring": "HorizonOutcome outcome_at_horizon",
    "classifier": "CalibratedClassifier",
    "comparison": "CalibratorComparison compare_calibrators",
    "decisions": """DecisionPolicy DecisionReport DecisionSelection DecisionTask ModelComparison
        ThresholdChoice choose_threshold compare_models decision_report evaluate_decision_policy
        select_decision_policy""",
    "diagnostics": "detect_plateaus run_plateau_diagnostics",
    "evaluation": """CalibrationReport ReliabilityDiagram bootstrap_ci calibration_report
        calibration_test confidence_bands consistency_bands corp_reliability score_decomposition
        BinnedReport MulticlassReport MultiLabelReport""",
    "exceptions": "CalibrationWarning NotDistributedError",
    "export": "fold_into to_onnx to_sql to_torch",
    "metrics": """brier_score calibration_curve correlation_metrics debiased_calibration_error
        expected_calibration_error log_loss maximum_calibration_error mean_calibration_error
        plugin_calibration_error root_mean_squared_calibration_error smooth_calibration_error
        sweep_calibration_error tie_preservation_score unique_value_counts""",
    "multiclass": """classwise_decomposition classwise_ece classwise_reliability
        miscalibration_profile top_label_ece""",
    "pages": "html_report",
    "persistence": "load save",
    "plots": """plot_calibrator_comparison plot_classwise_reliability plot_ece_bin_sensitivity
        plot_mcb_dsc_plane plot_miscalibration_profile plot_reliability_diagram
        plot_resolution_frontier plot_resolution_loss plot_score_decomposition
        plot_calibration_table plot_decision_curve plot_risk_coverage plot_score_stability""",
    "segments": "categorical_segments numeric_segments",
    "selection": "assign_folds cross_val_calibrate make_folds resolve_auto select_by_cv",
    "summaries": "Summary summarize",
    "validation": """CalibrationTable DecisionCurve ValidationStatistics calibration_table
        decision_curve validation_statistics ScoreStability score_stability""",
    "weights": "frequency_weights sampling_weights",
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOME)

    def __getattr__(name: str) -> Any:
        if name in _EXPORTS:
            return importlib.import_module(f".{name}", __name__)
        if name not in _HOME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f".{_HOME[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOME, *_EXPORTS})
