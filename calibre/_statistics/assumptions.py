"""What resampling assumes of the data, and the warnings for where that fails."""

import math
from typing import Any

import numpy as np

from .._data.rows import Pooling, Rows
from .._scores.log_loss import LOG_LOSS
from .._scores.means import each_loss
from .._solvers.ranks import mid_ranks
from .._types import Array
from .._utils.messages import warn
from ..backends._api import HOST, Floats
from .resampling import Resampler

FEWEST_UNITS = 10
"""Groups or rows; from ``python -m bench coverage``."""
_AMPLE_UNITS = 100
"""From here on, allowing for the number of units would widen a 95% interval by under 2%."""
_AMPLE_EQUAL_ROWS = 50
"""From here on, the textbook interval covers well enough to be left as it is."""
_CHECKED_ROWS = 20_000
_STRATUM_ROWS = 10
_EVIDENT_Z = 4.0


def weights_may_follow_outcomes(rows: Rows) -> bool:
    """Return whether the rows have declared sampling weights that are not all equal."""
    return rows.weight_kind == "sampling" and rows.weight_range[0] < rows.weight_range[1]


def can_draw_outcomes(rows: Rows) -> bool:
    """Return whether each outcome may be drawn on its own, whatever its row's weight."""
    return rows.groups is None and not weights_may_follow_outcomes(rows)


def _dependence(p: Floats, y: Floats, w: Floats) -> float:
    """Return a z-score for the weights' ranks going with the outcomes, at like forecasts.

    It is Mantel's (1963) statistic, over strata of neighbouring forecasts that keep ties whole.
    """
    forecast_ranks: Any = mid_ranks(HOST, p, None)
    weight_ranks: Any = mid_ranks(HOST, w, None)
    stratum = np.unique(forecast_ranks // _STRATUM_ROWS, return_inverse=True)[1]
    size = np.bincount(stratum)
    rank, outcome = (v - (np.bincount(stratum, v) / size)[stratum] for v in (weight_ranks, y))
    spreads = np.bincount(stratum, rank**2) * np.bincount(stratum, outcome**2)
    variance = (spreads / np.maximum(size - 1, 1)).sum()
    return float(rank @ outcome / np.sqrt(variance)) if variance > 0 else 0.0


def _pooled_dependence(p: Floats, y: Floats, w: Floats, pooled: Pooling) -> float:
    """Return the same for the rows of a summary, from the weights themselves, by cell."""
    cell = np.unique(p, return_inverse=True)[1]
    terms = pooled.counts, pooled.counts * y, w, w * y, w * w / pooled.sizes
    count, n_events, weight, of_events, squares = (np.bincount(cell, term) for term in terms)
    spread = np.maximum(squares - weight**2 / count, 1e-12 * squares) / np.maximum(count - 1, 1)
    variance = (spread * n_events * (1 - n_events / count)).sum()
    excess = (of_events - n_events * weight / count).sum()
    return float(excess / np.sqrt(variance)) if variance > 0 else 0.0


def warn_if_weights_follow_outcomes(rows: Rows) -> None:
    """Warn before drawing outcomes under bare fractional weights that go with the real ones."""
    if rows.w is None or rows.weight_kind is not None or rows.count_unit is not None:
        return
    be = rows.backend
    some = rows.sample(_CHECKED_ROWS)
    assert some.w is not None
    p, y, w = (be.to_host(be.widen(column)) for column in (some.x, some.y, some.w))
    z = _dependence(p, y, w) if rows.pooled is None else _pooled_dependence(p, y, w, rows.pooled)
    if abs(z) > _EVIDENT_Z:
        warn(
            "sample_weight was taken to be unrelated to the outcomes, but at like forecasts events "
            f"are {'heavier' if z > 0 else 'lighter'} than non-events (z = {z:.1f}), so this "
            "result is unreliable. Pass calibre.sampling_weights(w), which allows for that."
        )


def effective_units(resampler: Resampler, flags: Array | None = None) -> float:
    """Return how many equal units the rows, or those flagged with 1, are worth."""
    units = resampler.units
    # Rounded, so that a count on a threshold falls on the same side of it on every device.
    return round(units.effective() if flags is None else units.effective(flags), 6)


def tail_shares(level: float, resampler: Resampler) -> Floats:
    """Return the shares of the resamples that lie below each end of an interval.

    With few groups or rows, these are Hesterberg's (2015) expanded percentiles:
    a normal quantile is replaced by ``sqrt(n / (n - 1))`` times Student's.
    """
    tail = (1 - level) / 2
    unequal = resampler.rows.groups is not None or resampler.carried is not None
    n = max(effective_units(resampler), 2.0)
    if n < (_AMPLE_UNITS if unequal else _AMPLE_EQUAL_ROWS):
        from scipy.special import ndtr, stdtrit

        tail = max(ndtr(math.sqrt(n / (n - 1)) * stdtrit(n - 1, tail)), 1e-12)
    return np.array([tail, 1 - tail])


def warn_too_few(resampler: Resampler, result: str, found: float, needed: int, kind: str) -> None:
    rows = resampler.rows
    units = "rows" if rows.groups is None else "groups"
    unequal = "" if float(found).is_integer() else ", allowing for their unequal weight"
    warn(
        f"The data are too few for {result} to be reliable: it needs {needed} {units}{kind}, found "
        f"{math.floor(found * 10) / 10:g}{unequal}. Take it as a rough guide, or use more {units}."
    )


def warn_if_few_units(resampler: Resampler, result: str) -> bool:
    """Warn where there are too few groups or rows to resample, and return whether it did."""
    found = effective_units(resampler)
    if found < FEWEST_UNITS:
        warn_too_few(resampler, result, found, FEWEST_UNITS, "")
    return found < FEWEST_UNITS


def warn_if_few_outcomes(resampler: Resampler, result: str, needed: int) -> None:
    """Warn where the real outcomes cannot show their own variance.

    Most of it comes from the rarer label, and from outcomes given a chance of a half or less. The
    harm is done by skew, so ``needed`` of each shrinks, to a half, where the units are few in all.
    """
    if warn_if_few_units(resampler, result):
        return
    rows = resampler.rows
    be = resampler.backend
    needed = math.ceil(needed * np.clip(effective_units(resampler) / _AMPLE_UNITS, 0.5, 1.0))
    kinds = {}
    if not rows.n_classes:
        kinds = {" with an event": rows.y == 1, " with a non-event": rows.y == 0}
    unlikely = each_loss(LOG_LOSS, rows, rows.x, rows.logits) > math.log(2) - 1e-9
    kinds[" with an outcome that was forecast as unlikely"] = unlikely
    for kind, flags in kinds.items():
        if (found := effective_units(resampler, be.widen(flags))) < needed:
            warn_too_few(resampler, result, found, needed, kind)
            return
