"""Measures for an (n, k) matrix of class probabilities, with labels from 0 to k - 1."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ._data.checks import check_forecasts
from ._data.losses import EPS, check_eps
from ._data.options import check_option
from ._data.rows import Rows
from ._data.source import opened
from ._solvers.isotonic import isotonic_steps
from ._solvers.training_sets import TrainingSets
from .evaluation._corp import ReliabilityDiagram, Score, check_score, decompose, diagram_of
from .metrics._binning import Ordered, check_bins
from .metrics._sweep import sweep

__all__ = [
    "classwise_decomposition",
    "classwise_ece",
    "classwise_reliability",
    "miscalibration_profile",
    "top_label_ece",
]

T = TypeVar("T")

_EVEN_SPREAD = 0.25


def _each_class(
    function: Callable[[Rows], T], y_true: Any, y_pred: Any, sample_weight: Any
) -> list[T]:
    with opened(y_pred) as source:
        rows = check_forecasts(source, y_true, y_pred, sample_weight, matrix=True)
        return [function(rows.column(number)) for number in range(rows.n_classes)]


def _binned_error(n_bins: Any, estimator: Any) -> Callable[[Rows], float]:
    n_bins = check_bins(n_bins)
    if check_option("estimator", estimator, ("debiased", "sweep")) == "sweep":
        return lambda rows: sweep(Ordered(rows))[0].gap(2)
    return lambda rows: Ordered(rows).debiased(n_bins)


def classwise_decomposition(
    y_true: Any, y_pred: Any, *, score: Score = "brier", sample_weight: Any = None, eps: float = EPS
) -> list[dict[str, float]]:
    """Return :func:`~calibre.score_decomposition` for each class against the rest.

    Examples
    --------
    >>> parts = classwise_decomposition([0, 1], [[0.5, 0.25, 0.25], [0.5, 0.5, 0.0]])
    >>> [part["miscalibration"] for part in parts]
    [0.0, 0.15625, 0.03125]
    """
    score, eps = check_score(score), check_eps(eps)

    def split(rows: Rows) -> dict[str, float]:
        return decompose(rows, isotonic_steps(TrainingSets(rows))[0], score, eps)

    return _each_class(split, y_true, y_pred, sample_weight)


def classwise_reliability(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None
) -> list[ReliabilityDiagram]:
    """Return :func:`~calibre.corp_reliability` for each class against the rest.

    Examples
    --------
    >>> classwise_reliability([0, 1], [[0.6, 0.4], [0.3, 0.7]])[1].event_probabilities
    array([0., 1.])
    """
    return _each_class(diagram_of, y_true, y_pred, sample_weight)


def classwise_ece(
    y_true: Any,
    y_pred: Any,
    *,
    n_bins: int = 15,
    estimator: str = "debiased",
    sample_weight: Any = None,
) -> float:
    """Return the mean over the classes of the ``"debiased"`` or ``"sweep"`` L2 error.

    Examples
    --------
    >>> classwise_ece([0, 0], [[0.75, 0.25], [0.75, 0.25]])
    0.25
    """
    errors = _each_class(_binned_error(n_bins, estimator), y_true, y_pred, sample_weight)
    return float(np.mean(errors))


def top_label_ece(
    y_true: Any,
    y_pred: Any,
    *,
    n_bins: int = 15,
    estimator: str = "debiased",
    sample_weight: Any = None,
) -> float:
    """Return the ``"debiased"`` or ``"sweep"`` L2 error of each row's largest probability.

    Examples
    --------
    >>> top_label_ece([0, 1], [[0.75, 0.25], [0.25, 0.75]])
    0.25
    """
    error = _binned_error(n_bins, estimator)
    with opened(y_pred) as source:
        be = source.backend
        xp, rows = be.xp, check_forecasts(source, y_true, y_pred, sample_weight, matrix=True)
        top = be.row_summary(rows.x)
        right = xp.astype(top.column == rows.y, xp.uint8)
        return error(replace(rows, x=top.greatest, y=right, y_range=(0.0, 1.0)))


def miscalibration_profile(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None
) -> dict[str, Any]:
    """Say whether miscalibration is shared evenly among the classes.

    Returns
    -------
    dict
        ``classwise_miscalibration`` (Brier) and ``worst_classes`` (all, worst first), on the
        device of the forecasts; ``relative_miscalibration_spread``, the deviation over the mean;
        and ``interpretation``, that in words.

    Examples
    --------
    >>> miscalibration_profile([0, 1], [[0.5, 0.25, 0.25], [0.5, 0.5, 0.0]])["worst_classes"]
    array([1, 2, 0])
    """
    parts = classwise_decomposition(y_true, y_pred, sample_weight=sample_weight)
    each = np.array([part["miscalibration"] for part in parts])
    spread = float(each.std() / each.mean()) if each.any() else 0.0
    worst = np.argsort(-each, kind="stable")
    if not each.any():
        words = "No class shows any miscalibration."
    elif spread < _EVEN_SPREAD:
        words = "Miscalibration is about even across the classes."
    else:
        words = f"Miscalibration is uneven, and greatest in class {worst[0]}."
    if each.any():
        words += " That does not say which calibrator does best; compare_calibrators measures it."
    with opened(y_pred) as source:
        be = source.backend
        return {
            "classwise_miscalibration": be.export(be.from_host(each)),
            "relative_miscalibration_spread": spread,
            "worst_classes": be.export(be.from_host(worst)),
            "interpretation": words,
        }
