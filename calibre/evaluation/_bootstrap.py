"""Bootstrap confidence intervals for any metric: percentile, basic and BCa."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NotRequired, SupportsFloat, TypeAlias, TypedDict, get_args

import numpy as np

from .._inputs.forecasts import Forecasts
from .._inputs.options import check_level, check_option, check_resamples
from .._inputs.weights import check_weights_are_clear
from .._sources.memory import ON_HOST
from .._sources.routing import ARRAYS_OR_SUMMARY, open_forecasts
from .._sources.summary.pooling import is_large, pooled_if_large
from .._sources.summary.summary import Summary
from .._statistics.resampling import FEWEST_OUTCOMES, MANY_UNITS, Resampler, random_counts
from .._statistics.scores import (
    BRIER,
    LOG_LOSS,
    Score,
    by_name,
    listed_names,
    mean_score,
    row_losses,
)
from .._types import Array, ArrayLike, Labels, ScoreKind, Seed
from .._utils.messages import warn
from ..backends._api import Floats
from ..metrics import brier_score, log_loss

Method: TypeAlias = Literal["bca", "basic", "percentile"]
Metric: TypeAlias = Callable[..., SupportsFloat]
METHODS: tuple[Method, ...] = get_args(Method)
_JACKKNIFE_BLOCKS = 200
_SHARDS = 2048
"""Merging more groups into this many moves a 95% interval by 0.03 standard errors."""


class IntervalResult(TypedDict):
    """The dict that :func:`bootstrap_ci` returns."""

    estimate: float
    lower: float
    upper: float
    level: float
    n_resamples: int
    method: str
    bias: float
    error_bound: NotRequired[float]


class _MetricBootstrap(Resampler):
    """Resample any function of the rows, by calling it on a copy of each resample."""

    def __init__(self, metric: Metric, rows: Forecasts, random_state: Seed) -> None:
        super().__init__(rows.as_probabilities(), random_state)
        self._metric = metric
        self.estimate = self._call(self.observed_counts)

    def _call(self, row_counts: Array) -> float:
        rows, be, xp = self.rows, self.backend, self.backend.xp
        if self.repeats is None:
            index = xp.repeat(be.arange(len(rows)), xp.astype(row_counts, xp.int64))
            w = self.weights
        else:
            index = xp.nonzero(row_counts)[0]
            w = self.weighted(row_counts)
        y = be.take(rows.y if rows.n_classes else be.widen(rows.y), index)
        options = {} if w is None else {"sample_weight": be.export_exact(be.take(w, index))}
        value = self._metric(be.export_exact(y), be.export_exact(be.take(rows.x, index)), **options)
        if getattr(value, "shape", ()) != () or not hasattr(value, "__float__"):
            raise ValueError(f"metric must return one number, found {type(value).__name__}.")
        return float(value)

    def values(self, counts: Array) -> Floats:
        """Return the metric for each row of (resamples, units) counts."""
        return np.array([self._call(self.per_row(row)) for row in self.backend.xp.unstack(counts)])

    def jackknife(self) -> Floats:
        return np.array([self._call(self.per_row(counts)) for counts in _jackknife_counts(self)])


def _in_shards(score: Score, rows: Forecasts) -> tuple[Forecasts, Array]:
    """Merge many grouped rows by shard, label, and whether that label was forecast as unlikely.

    Return the merged rows, whose forecasts keep only that, and their mean losses.
    """
    assert rows.groups is not None
    be = rows.backend
    shards = be.from_host(rows.groups.astype(np.int32) % _SHARDS)
    even_odds = score.loss(np, np.ones(1), np.full(1, 0.5)) - 1e-9
    columns = row_losses(score, rows, rows.x, rows.logits), rows.y, rows.w, rows.weight_range[1]
    sums = be.cell_sums(np.asarray(even_odds), *columns, shards, _SHARDS).sums
    unlikely, groups, y = np.nonzero(sums[..., 0])
    w, loss = sums[unlikely, groups, y].T[:2]
    x = np.where(unlikely == y, 0.25, 0.75)
    merged = Forecasts(ON_HOST, x, y, (0, 1), (0, 1), w, weight_kind="sampling", groups=groups)
    return merged, loss / w


class _ScoreBootstrap(Resampler):
    """Resample a mean of per-row losses, which needs only the counts and no copies of the rows."""

    def __init__(self, score: Score, rows: Forecasts, random_state: Seed) -> None:
        if rows.groups is not None and is_large(rows):
            pooled, losses = _in_shards(score, rows)
        else:
            pooled = pooled_if_large(rows)
            losses = row_losses(score, pooled, pooled.x, pooled.logits)
        super().__init__(pooled, random_state)
        self.estimate = mean_score(score, rows)
        self._shift = 0.0
        """Centres the resamples of pooled rows on the score of the true rows."""
        if pooled is not rows:
            self._shift = self.estimate - float(np.average(losses, weights=pooled.w))
        self._loss = self.units.sums(self.weighted(losses))
        self._mass = self.units.sums(self.weighted(self.backend.full(len(pooled), 1.0)))

    def values(self, counts: Array) -> Floats:
        be = self.backend
        means = be.row_totals(counts * self._loss) / be.row_totals(counts * self._mass)
        return be.to_host(means) + self._shift

    def jackknife(self) -> Floats:
        be, xp = self.backend, self.backend.xp
        if self.repeats is not None:
            return np.hstack([self.values(counts[None, :]) for counts in _jackknife_counts(self)])
        blocks, n_blocks = _jackknife_blocks(self)
        sums = be.bin_sum(xp.astype(blocks, xp.int32), xp.stack([self._loss, self._mass]), n_blocks)
        # The other blocks are added up, as subtracting a heavy one would leave rounding error.
        loss, mass = be.to_host(sums) @ (1 - np.eye(n_blocks))
        return loss / mass

    def pooled_draws(self, n_resamples: int) -> tuple[Floats, float]:
        """Return Poisson resamples of many units, as changes of the score, and the acceleration.

        Units are pooled by the sign and the logarithm of their influence. A pool is drawn as Kish's
        number of equal units, which keeps its mean and variance, and nearly all of its skew.
        """
        be, xp = self.backend, self.backend.xp
        counts = 1.0 if self.repeats is None else self.observed_counts
        loss, mass = self.units.totals(counts * self._loss, counts * self._mass)
        influence = self._loss - loss / mass * self._mass
        largest = float(xp.max(xp.abs(influence)))
        if not 0 < largest < np.inf:
            return np.zeros(n_resamples), 0.0
        influence = influence / largest
        level = xp.astype(-xp.log(be.clamp(xp.abs(influence), 0.01, 1.0)), xp.int32)
        pool = 2 * level + xp.astype(influence > 0, xp.int32)
        terms = counts * influence
        sums = be.to_host(be.bin_sum(pool, xp.stack([terms, terms * influence]), 10))
        total, squares = sums[:, sums[1] > 0]
        cubes, products = self.units.totals(terms * influence * influence, terms * self._mass)
        size = total**2 / squares
        rng = np.random.default_rng([self.seed, 1])
        change = (random_counts(rng, n_resamples, size) - size) @ (squares / total)
        # Of the change in the total weight, only the part that goes with the loss's matters.
        masses = mass + change * (products / squares.sum())
        return change * (largest / masses), cubes / (6 * squares.sum() ** 1.5)


def _jackknife_blocks(resampler: Resampler) -> tuple[Array, int]:
    """Assign the units to random blocks; return each unit's block, and how many there are."""
    rng = np.random.default_rng([resampler.seed, 0])
    n_blocks = min(resampler.size, _JACKKNIFE_BLOCKS)
    blocks = rng.permutation(np.resize(np.arange(n_blocks, dtype=np.uint8), resampler.size))
    return resampler.backend.from_host(blocks), n_blocks


def _jackknife_counts(resampler: Resampler) -> Iterator[Array]:
    """Yield the units' counts with each random block left out in turn."""
    be, repeats = resampler.backend, resampler.repeats
    if repeats is None:
        blocks, n_blocks = _jackknife_blocks(resampler)
        yield from (be.widen(blocks != number) for number in range(n_blocks))
        return
    rng = np.random.default_rng([resampler.seed, 0])
    remaining = repeats.copy()
    for blocks_left in range(_JACKKNIFE_BLOCKS, 0, -1):
        block = rng.binomial(remaining, 1 / blocks_left)
        remaining -= block
        if 0 < block.sum() < repeats.sum():
            yield be.from_host((repeats - block).astype(np.float64))


def _check_finite(values: Any, where: str) -> Floats:
    if bad := np.count_nonzero(~np.isfinite(values)):
        raise ValueError(f"metric must be finite, found NaN or infinity on {bad} of the {where}.")
    return np.asarray(values)


def _acceleration(jackknife: Floats, draws: Floats) -> float:
    if not jackknife.size or np.ptp(jackknife) <= 1e-12 * np.abs(draws).max():
        return 0.0
    influence = (jackknife.mean() - jackknife) / np.ptp(jackknife)
    return float((influence**3).sum() / (6 * (influence**2).sum() ** 1.5))


def _bca_shares(shares: Floats, estimate: float, draws: Floats, acceleration: float) -> Floats:
    """Correct the percentiles for the bias and the skew of the resamples (Efron 1987)."""
    from scipy.special import ndtr, ndtri

    rounding = 1e-12 * np.abs(draws).max()
    below = np.mean(draws < estimate - rounding) / 2 + np.mean(draws <= estimate + rounding) / 2
    bias = ndtri(np.clip(below, 0.5 / draws.size, 1 - 0.5 / draws.size))
    if abs(bias) > 1 + 2 / np.sqrt(draws.size):  # beyond what few resamples would explain
        warn(
            f"The metric is biased: only {min(below, 1 - below):.0%} of the resamples lie on one "
            "side of the estimate, so the BCa interval is unreliable. That is usual for "
            "calibration errors; use a proper score, or calibration_test."
        )
    z = bias + ndtri(shares)
    return ndtr(bias + z / np.maximum(1 - acceleration * z, 1e-9))


def bootstrap_interval(
    metric: Score | Metric,
    rows: Forecasts,
    level: float,
    n_resamples: int,
    random_state: Seed,
    method: str,
    progress: bool | None,
) -> IntervalResult:
    """Return :func:`bootstrap_ci` of checked rows."""
    rows = rows.weighted_only()
    boot: _ScoreBootstrap | _MetricBootstrap
    if isinstance(metric, Score):
        boot = _ScoreBootstrap(metric, rows, random_state)
    else:
        boot = _MetricBootstrap(metric, rows, random_state)
    lower = upper = estimate = boot.estimate
    _check_finite(estimate, "data")

    def resample(batch: range) -> list[float]:
        return list(boot.values(boot.draw(batch)[0]))

    acceleration = None
    if isinstance(boot, _ScoreBootstrap) and boot.n_effective > MANY_UNITS:
        changes, acceleration = boot.pooled_draws(n_resamples)
        draws = np.maximum(estimate + changes, 0.0)  # as no loss is negative
    else:
        threads = isinstance(metric, Score)  # the user's own function may not be safe in threads
        values = boot.collect(resample, n_resamples, progress, width=boot.size, threads=threads)
        draws = _check_finite(values, "resamples")
    if rows.groups is None:  # groups are resampled alike under either kind of weights
        check_weights_are_clear(rows)
    boot.warn_if_few_outcomes("the interval", FEWEST_OUTCOMES[method])
    if np.abs(draws - estimate).max() > 1e-13 * abs(estimate):
        shares = boot.tail_shares(level)
        if method == "bca":
            if acceleration is None:
                jackknife = _check_finite(boot.jackknife(), "jackknife samples")
                acceleration = _acceleration(jackknife, draws)
            shares = _bca_shares(shares, estimate, draws, acceleration)
        lower, upper = np.quantile(draws, shares).tolist()
        if method == "basic":
            lower, upper = 2 * estimate - upper, 2 * estimate - lower
    result: IntervalResult = {
        "estimate": estimate,
        "lower": lower,
        "upper": upper,
        "level": level,
        "n_resamples": n_resamples,
        "method": method,
        "bias": float(np.mean(draws - estimate)),
    }
    if boot.rows.error_bound is not None:
        result["error_bound"] = boot.rows.error_bound
    return result


def _check_metric(metric: Any) -> Score | Metric:
    """Return the built-in score that a metric is or names, or else the user's function."""
    if metric is brier_score or metric is log_loss:
        return BRIER if metric is brier_score else LOG_LOSS
    if isinstance(metric, str) and metric in by_name():
        return by_name()[metric]
    if not callable(metric):
        raise ValueError(
            f"metric must be a function f(y_true, y_pred) or one of {listed_names()}, found "
            f"{metric!r}."
        )
    return metric


def bootstrap_ci(
    metric: Metric | str,
    y_true: ArrayLike | Summary,
    y_pred: ArrayLike | None = None,
    *,
    level: float = 0.95,
    n_resamples: int = 1000,
    random_state: Seed = 0,
    method: Method = "bca",
    groups: Labels | None = None,
    sample_weight: ArrayLike | None = None,
    progress: bool | None = None,
    input: ScoreKind = "probability",
) -> IntervalResult:
    """Return a bootstrap confidence interval for a metric.

    It is reliable for proper scores. Calibration errors are biased upwards, and more so on a
    resample, so their intervals are only a rough guide; ``bias`` shows by how much. With few
    groups or rows, or a few heavy ones, it is widened as Student's interval would be.

    Parameters
    ----------
    metric : callable or {"log_loss", "brier"}
        ``metric(y_true, y_pred)``, which also gets ``sample_weight=`` if there are weights.
    y_true : array-like of shape (n,), or Summary
        0/1 labels, or class numbers. A summary is the only data argument.
    y_pred : array-like of shape (n,) or (n, k), optional
        Probabilities.
    level : float, default 0.95
        The chance that the interval should have of covering the metric's true value.
    n_resamples : int, default 1000
        The number of resamples.
    random_state : int, Generator, RandomState or None, default 0
        One seed gives the same draws on every device.
    method : {"bca", "basic", "percentile"}, default "bca"
        BCa takes its acceleration from a jackknife over at most 200 random blocks, or from the
        losses of a proper score. The other two do not allow for skew, and need more events.
    groups : array-like of shape (n,), optional
        Resample whole groups. Without this, related rows give far too narrow an interval.
    sample_weight : array-like of shape (n,), optional
        :func:`frequency_weights` count observations. Under :func:`sampling_weights`, rows are drawn
        evenly and keep their weights. Undeclared whole numbers are refused unless the rows show
        which kind they are.
    progress : bool, optional
        Show a bar. By default a terminal gets one after two seconds.
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds. A function of your own is given probabilities.

    Returns
    -------
    dict
        ``estimate``, ``lower``, ``upper``, ``level``, ``n_resamples``, ``method`` and ``bias``,
        which is the resamples' mean less the estimate. If rows were pooled, also their
        ``error_bound``, as in :class:`Summary`.

    Raises
    ------
    ValueError
        If the metric does not return one finite number, the forecasts are not probabilities,
        there is only one group, or an option is out of range.

    Warns
    -----
    CalibrationWarning
        If there are too few groups, rows, events or missed forecasts; or if resampling biases the
        metric too much for BCa.

    References
    ----------
    Efron (1987), "Better bootstrap confidence intervals". Hesterberg (2015), "What teachers should
    know about the bootstrap".

    Examples
    --------
    >>> from calibre import brier_score
    >>> result = bootstrap_ci(brier_score, [0, 0, 0, 1] * 50, [0.25] * 200)
    >>> [round(result[name], 2) for name in ("lower", "estimate", "upper")]
    [0.16, 0.19, 0.22]
    """
    checked = _check_metric(metric)
    level = check_level(level)
    n_resamples = check_resamples(n_resamples)
    check_option("method", method, METHODS)
    data = y_true, y_pred, sample_weight, groups
    with open_forecasts(
        *data, input=input, routes=ARRAYS_OR_SUMMARY, matrix=None, keep_logits=True
    ) as rows:
        return bootstrap_interval(checked, rows, level, n_resamples, random_state, method, progress)
