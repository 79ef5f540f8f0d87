"""The scores that selection, comparison, decomposition and intervals offer by name."""

from typing import Any

from .._data.options import check_option
from .._data.rows import Rows
from .._data.settings import check_eps
from .base import Score
from .brier import BRIER
from .callers import CallersScore
from .log_loss import LOG_LOSS

SCORES: list[Score] = [
    LOG_LOSS,
    BRIER,
]

_IMPROPER = ("ece", "mce", "ace", "rmsce", "smece", "mcb", "miscalibration")


def by_name() -> dict[str, Score]:
    return {score.name: score for score in SCORES}


def listed_names() -> str:
    return ", ".join(map(repr, by_name()))


def check_scoring_name(scoring: Any) -> str:
    if isinstance(scoring, str) and (scoring.lower() in _IMPROPER or "calibration" in scoring):
        raise ValueError(
            f"scoring must be {listed_names()} or 'auto', found {scoring!r}. Calibration error "
            "is not a proper score: it can be won by discarding resolution, as a constant forecast "
            "of the base rate does."
        )
    return check_option("scoring", scoring, (*by_name(), "auto"))


def check_scoring(scoring: Any, rows: Rows) -> Score:
    """Return the score that a ``scoring`` argument means for these targets."""
    name = check_scoring_name(scoring)
    if name == "auto":
        return LOG_LOSS if rows.unit_targets else BRIER
    score = by_name()[name]
    if score.needs_unit_targets and not rows.unit_targets:
        low, high = rows.y_range
        raise ValueError(
            f"scoring={name!r} needs targets in [0, 1], found y from {low:g} to {high:g}. "
            "Use scoring='brier' or 'auto'."
        )
    return score


def check_score(score: Any, eps: Any) -> Score:
    """Return the score that the ``score`` argument of a decomposition means."""
    eps = check_eps(eps)
    if callable(score):
        return CallersScore(score)
    known = by_name() | {"log": LOG_LOSS}
    if not isinstance(score, str) or score not in known:
        raise ValueError(
            f"score must be {listed_names()}, 'log' or a per-row loss f(y, p), found {score!r}."
        )
    return known[score].with_eps(eps)
