"""Bound and estimate the Brier score that a summary's pooling loses.

The bound. A rising map f gives an event at score x the loss ``(1 - f(x))**2``, which is least at
the top of its cell, and a non-event the loss ``f(x)**2``, which is least at the bottom. So the
isotonic fit of rows placed there has a loss that no rising map of the true rows can beat. With the
rows at the other ends, the fit to the cells has a loss that it cannot exceed. The bound is the gap.

The estimate. That bound is reached only if the outcomes alternate in step with the cells. If the
true curve rises, it lies between the fit's values a and b on either side of a cell, so its variance
about the cell's rate r is at most ``(b - r) * (r - a)`` (Bhatia and Davis 2000). A heavy cell is
not trusted that far, and gets a = 0 and b = 1.

The bound falls only as one over the number of cells: to bring it under a tenth of the sampling
error of 10**7 rows would take some 10**5 cells. So warnings, and the choice to pool, go by the
lesser of the bound and the estimate.
"""

import math

import numpy as np

from ..._solvers.points import Points
from ..._solvers.steps import Steps, pooled_steps, step_curve
from ...backends._api import HOST, Floats
from .cells import Cells

_SHARE_OF_NOISE = 0.1
"""Pooling is harmless while it costs under this share of the Brier score's standard error."""


def _isotonic(cells: Cells, of_others: Floats, of_events: Floats) -> Steps:
    """Fit the cells with their non-events and their events at these scores."""
    share = np.append(np.maximum(cells.weight - cells.events, 0), cells.events) / cells.weight.sum()
    labels = np.repeat([0.0, 1.0], len(cells))
    points = Points(HOST, np.append(of_others, of_events), labels, share)
    weight, total, _ = points.totals()
    return pooled_steps(HOST, points.x, weight, total)[0]


def _brier(cells: Cells, of_others: Floats, of_events: Floats) -> float:
    """Return the score of these forecasts for each cell's non-events, and for its events."""
    total = (cells.weight - cells.events) @ of_others**2 + cells.events @ (1 - of_events) ** 2
    return float(total / cells.weight.sum())


def error_bound(cells: Cells) -> float:
    if cells.is_exact:
        return 0.0
    best = _isotonic(cells, cells.low, cells.high)
    least = float(best.total @ (1 - best.value))
    fit = step_curve(_isotonic(cells, cells.mean, cells.mean), 0.0, 1.0)
    return max(_brier(cells, fit(cells.high), fit(cells.low)) - least, 0.0)  # type: ignore[arg-type]


def may_matter(cells: Cells, budget: int, n_observations: float) -> bool:
    """Say whether the loss may exceed a tenth of the Brier score's standard error."""
    if cells.is_exact:
        return False
    steps = _isotonic(cells, cells.mean, cells.mean)
    value = np.clip(steps.value, 0.0, 1.0)
    is_heavy = cells.are_heavy(budget)
    before = value[np.maximum(np.searchsorted(steps.low, cells.low) - 1, 0)]
    after = value[np.searchsorted(steps.high[:-1], cells.high, side="right")]
    before = np.where(is_heavy, 0.0, before)
    after = np.where(is_heavy, 1.0, after)
    rate = np.clip(cells.events / cells.weight, before, after)
    variance = (after - rate) * (rate - before) * (cells.low < cells.high)
    hidden = float(np.average(variance, weights=cells.weight))

    # Among rows at rate r, the loss has mean s = r (1 - r) and mean square s (1 - 3 s).
    spread = value * (1 - value)
    loss_variance = steps.weight @ (spread * (1 - 3 * spread)) - (steps.weight @ spread) ** 2
    harmless = _SHARE_OF_NOISE * math.sqrt(max(float(loss_variance), 0.0) / n_observations)
    return hidden > harmless and error_bound(cells) > harmless
