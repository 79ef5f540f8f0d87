"""Plots. They need the extra ``plots``; Matplotlib is imported by the first one drawn."""

from .._utils.public import publish
from ._comparison import (
    plot_calibrator_comparison,
    plot_mcb_dsc_plane,
    plot_resolution_frontier,
    plot_resolution_loss,
    plot_score_decomposition,
)
from ._reliability import (
    plot_classwise_reliability,
    plot_ece_bin_sensitivity,
    plot_miscalibration_profile,
    plot_reliability_diagram,
)
from ._validation import (
    plot_calibration_table,
    plot_decision_curve,
    plot_risk_coverage,
    plot_score_stability,
)

__all__ = [
    "plot_calibration_table",
    "plot_calibrator_comparison",
    "plot_classwise_reliability",
    "plot_decision_curve",
    "plot_ece_bin_sensitivity",
    "plot_mcb_dsc_plane",
    "plot_miscalibration_profile",
    "plot_reliability_diagram",
    "plot_resolution_frontier",
    "plot_resolution_loss",
    "plot_risk_coverage",
    "plot_score_decomposition",
    "plot_score_stability",
]
publish(__name__)
