"""The mean of a score, by the quickest road that the forecasts allow."""

import math

from .._data.forecasts import Forecasts
from .._scores.base import Score
from .._scores.brier import BRIER
from .._scores.log_loss import LOG_LOSS
from .._scores.means import mean_loss
from .._totals.outcomes import tallied
from .._types import Array
from ..backends._api import Backend, tuning


def mean_score(score: Score, rows: Forecasts) -> float:
    if rows.known is not None:
        rows = rows.flattened()
    if not rows.logits:
        return mean_loss(score, rows, rows.x) + 0.0
    # Only a compiled tally is quicker than the score's own formula.
    is_large = math.prod(rows.x.shape) >= tuning.COMPILED_SIZE
    if is_large and rows.has_classes and score.name in (LOG_LOSS.name, BRIER.name):
        return tallied(rows, eps=score.eps).mean_losses[score.name] + 0.0
    if not score.is_proper:  # the caller's own takes probabilities
        return mean_score(score, rows.as_probabilities())

    def piece(be: Backend, x: Array, y: Array, w: Array | None) -> float:
        return be.weighted_sum(score.of_logits(be, y, x), w)

    return rows.source.reduce(sum, piece, rows.x, rows.y, rows.w) / rows.total_weight + 0.0
