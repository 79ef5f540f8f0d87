"""What isotonic refits do on resampled or simulated outcomes: bands, and a test of calibration."""

from typing import Any

import numpy as np

from .._data.checks import check_forecasts, check_predictions
from .._data.options import check_integer
from .._data.rows import Rows
from .._data.source import opened
from .._solvers.steps import Steps, pooled_steps, step_curve
from .._types import Array, Seed
from ..backends._api import HOST
from ._resampling import Resampler, check_level, check_resamples


class Bands(dict[str, Any]):
    """A dict that remembers which kind of band it is, for a plot's legend."""

    kind: str
    level: float


class _Refits:
    """Rows in forecast order, refitted under any counts."""

    def __init__(self, rows: Rows, random_state: Seed) -> None:
        self.backend = be = rows.backend
        rows = rows.weighted_only()
        # A stable order gives tied rows the same draws on every device.
        rows = rows.take(be.xp.argsort(be.widen(rows.x), stable=True))
        self.resampler = Resampler(rows, random_state)
        self.p, self.y = be.widen(rows.x), be.widen(rows.y)
        self._starts = be.run_starts(self.p)
        self.x = be.take(self.p, self._starts)
        repeats = self.resampler.repeats
        counts = be.full(len(rows), 1.0) if repeats is None else be.widen(be.from_host(repeats))
        counts = be.xp.reshape(counts, (1, -1))
        self.observed = self.totals(counts, counts * self.y)

    def totals(self, counts: Array, events: Array) -> tuple[Array, Array]:
        """Total (resamples, rows) tables by distinct forecast."""
        weight, total = map(self.resampler.weighted, (counts, events))
        if self.x.shape[0] == self.p.shape[0]:
            return weight, total
        be = self.backend
        return be.segment_sum(weight, self._starts), be.segment_sum(total, self._starts)

    def fit(self, weight: Array, total: Array) -> list[Steps]:
        return pooled_steps(self.backend, self.x, weight, total)

    def drawn(
        self, batch: range, chance: Array | None, replace: bool = True
    ) -> tuple[Array, Array]:
        """Resample, with outcomes drawn by ``chance``, or without it the real ones."""
        counts, events = self.resampler.draw(batch, chance, replace)
        if chance is None:
            counts = self.resampler.per_row(counts)
            events = counts * self.y
        return self.totals(counts, events)


def _bands(
    kind: str, rows: Rows, level: Any, n_resamples: Any, seed: Seed, max_points: Any, progress: bool
) -> Bands:
    level, n_resamples = check_level(level), check_resamples(n_resamples)
    be, refits = rows.backend, _Refits(rows, seed)
    size = refits.x.shape[0]
    n_points = size if max_points is None else min(size, check_integer("max_points", max_points, 2))
    chosen = np.linspace(0, size - 1, n_points).round().astype(np.int64)
    grid = be.to_host(be.take(refits.x, be.from_host(chosen)))
    chance = refits.p if kind == "consistency" else None
    if kind == "confidence" and rows.groups is None:
        chance = step_curve(refits.fit(*refits.observed)[0], 0.0, 1.0).apply(be, refits.p)

    def curves(batch: range) -> list[Array]:
        fits = refits.fit(*refits.drawn(batch, chance))
        return [step_curve(steps, 0.0, 1.0).apply(HOST, grid) for steps in fits]

    values = refits.resampler.collect(curves, n_resamples, progress)
    lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
    columns = {"prediction_values": grid + 0.0, "lower": lower, "upper": upper}
    bands = Bands({name: be.export(be.from_host(column)) for name, column in columns.items()})
    bands.kind, bands.level = kind, level
    return bands


def consistency_bands(
    y_pred: Any,
    *,
    level: float = 0.9,
    n_resamples: int = 1000,
    random_state: Seed = 0,
    sample_weight: Any = None,
    max_points: int | None = 2000,
    progress: bool = False,
) -> dict[str, Any]:
    """Return where the reliability curve would lie, at each forecast, if they were calibrated.

    These are pointwise quantiles of isotonic refits, with rows resampled and outcomes drawn from
    the forecasts. They surround the diagonal, and assume independent rows.

    Parameters
    ----------
    y_pred : array-like
        Probabilities.
    level : float
        The share of refits between the bounds.
    n_resamples, random_state
        One seed gives the same draws on every device.
    sample_weight : array-like, optional
        Whole numbers count observations. Under other weights, rows are drawn evenly and keep them.
    max_points : int or None
        The grid is the distinct forecasts, thinned evenly to this many.

    Returns
    -------
    dict
        ``prediction_values``, ``lower`` and ``upper``, on the device of the forecasts.

    Examples
    --------
    >>> bands = consistency_bands([0.2] * 100 + [0.8] * 100)
    >>> bands["lower"].round(1), bands["upper"].round(1)
    (array([0.1, 0.7]), array([0.3, 0.9]))
    """
    with opened(y_pred) as source:
        rows = check_predictions(source, y_pred, sample_weight)
        return _bands("consistency", rows, level, n_resamples, random_state, max_points, progress)


def confidence_bands(
    y_true: Any,
    y_pred: Any,
    *,
    level: float = 0.9,
    n_resamples: int = 1000,
    random_state: Seed = 0,
    groups: Any = None,
    sample_weight: Any = None,
    max_points: int | None = 2000,
    progress: bool = False,
) -> dict[str, Any]:
    """Return how far the reliability curve could be from its estimate, at each forecast.

    As :func:`consistency_bands`, but outcomes are drawn from the isotonic refit, so the bands
    surround it. With ``groups``, whole groups are resampled with their real outcomes.

    Examples
    --------
    >>> bands = confidence_bands([0, 1] * 50, [0.9] * 100)
    >>> bands["lower"].round(1), bands["upper"].round(1)
    (array([0.4]), array([0.6]))
    """
    with opened(y_pred) as source:
        rows = check_forecasts(source, y_true, y_pred, sample_weight, groups)
        return _bands("confidence", rows, level, n_resamples, random_state, max_points, progress)


def calibration_test(
    y_true: Any,
    y_pred: Any,
    *,
    n_resamples: int = 1000,
    random_state: Seed = 0,
    sample_weight: Any = None,
    progress: bool = False,
) -> dict[str, float]:
    """Test whether the Brier miscalibration is more than calibrated forecasts would show.

    Outcomes are drawn from the forecasts, independently for each row.

    Returns
    -------
    dict
        ``miscalibration``; ``null_mean``, its mean over the draws, which is the part to expect
        from noise; and ``p_value``, which is never under ``1 / (1 + n_resamples)``.

    Examples
    --------
    >>> calibration_test([0, 1] * 50, [0.9] * 100, n_resamples=99)["p_value"]
    0.01
    """
    n_resamples = check_resamples(n_resamples)
    with opened(y_pred) as source:
        be = source.backend
        refits = _Refits(check_forecasts(source, y_true, y_pred, sample_weight), random_state)
        x, mass = refits.x, float(be.xp.sum(refits.observed[0]))
        constant = be.weighted_sum(refits.observed[0][0, :] * x**2, None)

        def miscalibration(weight: Array, total: Array) -> list[float]:
            # The squared outcomes cancel from the difference of the two Brier scores.
            explained = [(s.total * s.value).sum() for s in refits.fit(weight, total)]
            products = be.to_host(be.row_totals(total * x))
            return list(np.maximum((constant - 2 * products + explained) / mass, 0.0))

        def simulate(batch: range) -> list[float]:
            return miscalibration(*refits.drawn(batch, refits.p, replace=False))

        (observed,) = miscalibration(*refits.observed)
        null = np.array(refits.resampler.collect(simulate, n_resamples, progress))
    as_large = int(np.count_nonzero(null >= observed - 1e-13 * (observed + constant / mass)))
    return {
        "miscalibration": float(observed),
        "null_mean": float(null.mean()),
        "p_value": (1 + as_large) / (1 + n_resamples),
    }
