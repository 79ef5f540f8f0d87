"""Plateaus: stretches over which a calibrator gives different scores the same value."""

from typing import Any

from ._data.columns import check_columns
from ._data.options import check_integer
from ._data.source import opened
from ._solvers.plateaus import gathered, plateau_report, plateaus

__all__ = ["detect_plateaus", "run_plateau_diagnostics"]


def detect_plateaus(
    calibrated_predictions: Any, *, min_width: int = 2
) -> list[tuple[int, int, float]]:
    """List the runs of at least ``min_width`` equal values, in the order given.

    Returns
    -------
    list of (first position, last position, value)

    Examples
    --------
    >>> detect_plateaus([0.1, 0.4, 0.4, 0.4, 0.9])
    [(1, 3, 0.4)]
    """
    min_width = check_integer("min_width", min_width, 1)
    with opened(calibrated_predictions) as source:
        be = source.backend
        (values,) = check_columns(source, {"calibrated_predictions": calibrated_predictions})
        first, last = plateaus(be, values, min_width)
        return gathered(be, first, last, be.take(values, first))


def run_plateau_diagnostics(input_scores: Any, calibrated_predictions: Any) -> dict[str, Any]:
    """Describe each plateau along the scores, and warn of those that rest on few rows.

    Returns
    -------
    dict
        ``n_plateaus``, ``warnings`` and ``plateaus``. Each plateau has ``plateau_id``,
        ``input_score_range``, ``calibrated_value``, ``n_observations`` and ``support``, which is
        ``"very_sparse"`` under 5 rows, ``"sparse"`` under 10, and otherwise ``"adequate"``.

    Examples
    --------
    >>> run_plateau_diagnostics([0.3, 0.1, 0.2], [0.5, 0.0, 0.5])["warnings"]
    ['Plateau 0, at scores 0.2 to 0.3, rests on only 2 observations.']
    """
    named = {"input_scores": input_scores, "calibrated_predictions": calibrated_predictions}
    with opened(input_scores) as source:
        be = source.backend
        return plateau_report(be, *check_columns(source, named))
