"""Where forecasts are off, in which direction, and whether that matters for a decision."""

from .._results.decision import DecisionCurve
from .._results.table import CalibrationTable
from .._results.validation import ValidationStatistics
from ._decision import decision_curve
from ._statistics import validation_statistics
from ._table import calibration_table

__all__ = [
    "CalibrationTable",
    "DecisionCurve",
    "ValidationStatistics",
    "calibration_table",
    "decision_curve",
    "validation_statistics",
]
