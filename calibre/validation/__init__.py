"""Where forecasts are off, in which direction, and whether that matters for a decision."""

from .._utils.public import publish
from ._decision import DecisionCurve, decision_curve
from ._stability import ScoreStability, score_stability
from ._statistics import ValidationStatistics, validation_statistics
from ._table import CalibrationTable, calibration_table

__all__ = [
    "CalibrationTable",
    "DecisionCurve",
    "ScoreStability",
    "ValidationStatistics",
    "calibration_table",
    "decision_curve",
    "score_stability",
    "validation_statistics",
]
publish(__name__)
