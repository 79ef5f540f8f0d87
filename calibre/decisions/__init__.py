"""From probabilities to decisions: thresholds, payoffs, and the choice between models."""

from .._results.models import ModelComparison
from .._results.payoffs import DecisionPolicy, DecisionReport, DecisionSelection, DecisionTask
from .._results.threshold import ThresholdChoice
from ._models import compare_models
from ._policies import decision_report, evaluate_decision_policy, select_decision_policy
from ._threshold import choose_threshold

__all__ = [
    "DecisionPolicy",
    "DecisionReport",
    "DecisionSelection",
    "DecisionTask",
    "ModelComparison",
    "ThresholdChoice",
    "choose_threshold",
    "compare_models",
    "decision_report",
    "evaluate_decision_policy",
    "select_decision_policy",
]
