"""Resampling of rows or groups, and the warnings for data that are too few to resample.

A resample is a count of how often each unit was drawn. One seed gives the same counts everywhere.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .._inputs.forecasts import Forecasts
from .._inputs.options import fixed_seed
from .._inputs.rows import Pooling
from .._solvers.steps import Steps, pooled_steps
from .._sources.memory import ON_HOST
from .._sources.summary.pooling import pooled_if_large
from .._types import Array, Seed
from .._utils.cached import cached_property
from .._utils.messages import tracked, warn
from ..backends._api import HOST, Floats, Integers, stream_key, tuning
from .scores import LOG_LOSS, row_losses
from .variance import Units

T = TypeVar("T")

FEWEST_UNITS = 10
FEWEST_OUTCOMES = {"bca": 5, "percentile": 10, "basic": 20}
"""The units, and those with each outcome, that a 95% interval needs to cover 90% of the time.
Both come from ``python -m bench coverage``."""
_AMPLE_UNITS = 100
"""From here on, Student's correction would widen a 95% interval by under 2%."""
_AMPLE_EQUAL_ROWS = 50
"""From here on, the uncorrected interval of equally weighted rows covers well enough."""
MANY_UNITS = 500
"""Beyond this many, similar units are pooled, and a resample draws one count for each pool."""
_MANY_COUNTS, _NORMAL_VARIANCE = 64, 4.0
"""Among so many counts, one with this variance is drawn by its moments, five times as fast."""
_MAX_VALUES = 1 << 23
"""Bounds the memory that the resamples of all threads take together."""
_RUNS_A_BLOCK = 12
_FEWEST_RUNS, _MOST_RUNS = 256, 2048
_BLOCK_CUTS = np.sin(np.linspace(0, np.pi / 2, 10, endpoint=False)) ** 2
"""The shares of a block's weight at which its runs start. Refits change most near its ends."""
_SHARDS = 256
"""More groups are merged into this many, which moves a 90% band by 0.07 standard errors."""


class Resampler:
    """Draw the groups, or else the observations, of rows that all have positive weight."""

    def __init__(self, rows: Forecasts, random_state: Seed) -> None:
        self.rows = rows
        self.backend = rows.backend
        self.seed = fixed_seed(random_state)
        self._key = stream_key(self.seed)
        self.units = units = Units.of(rows, rows.groups)
        self.size = len(rows) if rows.groups is None else units.count
        self.repeats: Integers | None = None
        """The observations in each row, under frequency weights or in a summary."""
        self.weights = rows.w
        """The weight that a drawn observation keeps in the resample."""
        if rows.groups is not None:
            if self.size < 2:
                raise ValueError("groups must name at least two groups to resample, found one.")
        elif units.are_counts and units.count != len(rows):
            self.repeats = self.backend.to_host(units.w).astype(np.int64)
            self.weights = None
        elif not units.are_counts and units.sizes is not None and rows.w is not None:
            self.repeats = np.maximum(np.round(units.sizes), 1).astype(np.int64)
            self.weights = rows.w / self.repeats

    @cached_property
    def observed_counts(self) -> Array:
        """How often each row occurs in the data themselves."""
        be = self.backend
        if self.repeats is None:
            return be.full(len(self.rows), 1.0)
        return be.widen(be.from_host(self.repeats))

    def per_row(self, values: Array) -> Array:
        """Repeat each unit's value, along the last axis, for each of its rows."""
        if self.units.index is None:
            return values
        return self.backend.xp.take(values, self.units.index, axis=values.ndim - 1)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def draw(
        self, batch: range, chance: Array | None = None, replace: bool = True
    ) -> tuple[Array, Any]:
        """Return the (resamples, units) counts of draws, and of events simulated by ``chance``."""
        be = self.backend
        repeats = self.repeats
        if repeats is None:
            return be.resample(self._key, batch, self.size, chance, replace)
        # A row may stand for billions of observations, which only a multinomial draws in one step.
        counts, events = np.empty((2, len(batch), self.size))
        chances = None if chance is None else be.to_host(chance)
        total = repeats.sum()
        for at, number in enumerate(batch):
            rng = np.random.default_rng([self.seed, 1 + number])
            drawn = rng.multinomial(total, repeats / total) if replace else repeats
            counts[at] = drawn
            events[at] = 0 if chances is None else rng.binomial(drawn, chances)
        return be.from_host(counts), None if chance is None else be.from_host(events)

    def batch_length(self, width: int) -> int:
        return max(1, self.backend.tuning.batch_size // width)

    def collect(
        self,
        function: Callable[[range], Sequence[T]],
        n_resamples: int,
        progress: bool | None,
        *,
        width: int | None = None,
        threads: bool = True,
    ) -> list[T]:
        """Join ``function(batch)`` over batches of resamples, each of ``width`` values."""
        be = self.backend
        width = width or len(self.rows)
        step = self.batch_length(width)
        batches = [range(at, min(at + step, n_resamples)) for at in range(0, n_resamples, step)]
        at_once = max(1, _MAX_VALUES // (step * width)) if threads else 1
        results: list[T] = []
        for at in tracked(range(0, len(batches), at_once), progress, "resamples"):
            for values in be.each(function, batches[at : at + at_once]):
                results.extend(values)
        return results

    def effective_units(self, flags: Array | float) -> float:
        """Return the effective number of units in the rows that are flagged with 1."""
        # Rounded, so that a count on a threshold falls on the same side of it on every device.
        return round(self.units.effective(flags), 6)

    @cached_property
    def n_effective(self) -> float:
        return self.effective_units(1.0)

    def tail_shares(self, level: float) -> Floats:
        """Return the shares of the resamples that lie below each end of an interval.

        With few groups or rows, these are Hesterberg's (2015) expanded percentiles:
        a normal quantile is replaced by ``sqrt(n / (n - 1))`` times Student's.
        """
        tail = (1 - level) / 2
        unequal = self.rows.groups is not None or self.weights is not None
        n = max(self.n_effective, 2.0)
        if n < (_AMPLE_UNITS if unequal else _AMPLE_EQUAL_ROWS):
            from scipy.special import ndtr, stdtrit

            tail = max(ndtr(math.sqrt(n / (n - 1)) * stdtrit(n - 1, tail)), 1e-12)
        return np.array([tail, 1 - tail])

    def warn_too_few(self, result: str, count: float, needed: int, kind: str) -> None:
        units = "rows" if self.rows.groups is None else "groups"
        unequal = "" if float(count).is_integer() else ", allowing for their unequal weight"
        shown = math.floor(count * 10) / 10
        warn(
            f"The data are too few for {result} to be reliable: it needs {needed} {units}{kind}, "
            f"found {shown:g}{unequal}. Take it as a rough guide, or use more {units}."
        )

    def warn_if_few_units(self, result: str) -> bool:
        """Warn if there are too few groups or rows to resample, and return whether there are."""
        count = self.n_effective
        if count < FEWEST_UNITS:
            self.warn_too_few(result, count, FEWEST_UNITS, "")
        return count < FEWEST_UNITS

    def warn_if_few_outcomes(self, result: str, needed: int) -> None:
        """Warn if too few units have the outcomes from which a score gets most of its variance.

        Those are the rarer label, and outcomes forecast at 0.5 or less. Their scarcity does
        harm through skew, so ``needed`` shrinks, to a half, where there are few units of any kind.
        """
        if self.warn_if_few_units(result):
            return
        rows = self.rows
        needed = math.ceil(needed * np.clip(self.n_effective / _AMPLE_UNITS, 0.5, 1.0))
        kinds = {}
        if not rows.n_classes:
            kinds = {" with an event": rows.y == 1, " with a non-event": rows.y == 0}
        unlikely = row_losses(LOG_LOSS, rows, rows.x, rows.logits) > math.log(2) - 1e-9
        kinds[" with an outcome that was forecast as unlikely"] = unlikely
        for kind, flags in kinds.items():
            count = self.effective_units(rows.backend.widen(flags))
            if count < needed:
                self.warn_too_few(result, count, needed, kind)
                return


def random_counts(
    rng: np.random.Generator, n_sets: int, size: Floats, chance: Floats | None = None
) -> Floats:
    """Return (sets, units) binomial counts, or with no ``chance``, Poisson ones of mean ``size``.

    Where the variance is large, they are rounded normals with Cornish and Fisher's term for skew.
    """
    mean = size if chance is None else size * chance
    p = np.zeros(size.size) if chance is None else chance
    variance = mean * (1 - p)
    is_exact = (variance < _NORMAL_VARIANCE) | (size.size < _MANY_COUNTS)
    counts = np.empty((size.size, n_sets))
    shape = np.count_nonzero(is_exact), n_sets
    if chance is None:
        counts[is_exact] = rng.poisson(size[is_exact, None], shape)
    else:
        counts[is_exact] = rng.binomial(size[is_exact, None].astype(int), p[is_exact, None], shape)
    mean, variance, p, size = (column[~is_exact, None] for column in (mean, variance, p, size))
    skew = (1 - 2 * p) / 6
    scale = np.sqrt(variance - 2 * skew**2 - 1 / 12)  # the skew and the rounding add the rest
    z = rng.standard_normal((mean.size, n_sets))
    drawn = np.rint((skew * z + scale) * z + (mean - skew))
    counts[~is_exact] = drawn.clip(0, np.inf if chance is None else size)
    return np.ascontiguousarray(counts.T)


class Refits(Resampler):
    """Make isotonic fits to resamples of the rows, which it sorts, and summarises if many."""

    def __init__(self, rows: Forecasts, random_state: Seed) -> None:
        self.has_unequal_weights = rows.count_unit is None and len(set(rows.weight_range)) > 1
        """Whether weights differ and are not counts, so that they may depend on the outcomes."""
        self.can_simulate = rows.groups is None and not self.has_unequal_weights
        """Whether each row's outcome may be drawn independently, whatever its weight."""
        least = tuning.POOLED_UNGROUPED_ROWS if rows.groups is None else None
        rows = pooled_if_large(rows, least).weighted_only()
        be = rows.backend
        # A stable order gives tied rows the same draws on every device.
        super().__init__(rows.take(be.xp.argsort(be.widen(rows.x), stable=True)), random_state)
        self.p = be.widen(self.rows.x)
        self.y = be.widen(self.rows.y)
        self._starts = be.run_starts(self.p)
        self.x = be.take(self.p, self._starts)
        """The distinct forecasts."""
        counts = be.xp.reshape(self.observed_counts, (1, -1))
        self.observed_weight = self.by_forecast(counts)
        self.observed_events = self.by_forecast(counts * self.y)
        (self.steps,) = self.fit(self.observed_weight, self.observed_events)

    def by_forecast(self, values: Array) -> Array:
        """Weight a (resamples, rows) table, and total it by distinct forecast."""
        values = self.weighted(values)
        if self.x.shape[0] == self.p.shape[0]:
            return values
        return self.backend.segment_sum(values, self._starts)

    def totals_of(self, values: Array) -> Callable[[Array], Array]:
        """Return a function from (resamples, units) counts to the values' totals by forecast."""
        return lambda counts: self.by_forecast(self.per_row(counts) * values)

    def fit(self, weight: Array, events: Array) -> list[Steps]:
        """Return the isotonic fit to each row of (resamples, distinct forecasts) totals."""
        return pooled_steps(self.backend, self.x, weight, events)

    @property
    def discrimination(self) -> float:
        """The Brier score that the data's own fit gains on their base rate."""
        weight, value = self.steps.weight, self.steps.value
        return float(np.average((value - np.average(value, weights=weight)) ** 2, weights=weight))

    def _run_starts(self, n: float, follow_fit: bool) -> Integers:
        """Return the first distinct forecast of each run, for ``n`` effective rows.

        Runs are even in the log-odds of their rank, which suits a flat curve and the two ends.
        They also divide the blocks: those of the data's fit, or those that calibration implies,
        of which m rows that span d on the arcsine scale have about ``(m * d**2)**(1/3)``.
        """
        x, weight = map(self.backend.to_host, (self.x, self.observed_weight[0, :]))
        if x.size <= _FEWEST_RUNS:
            return np.arange(x.size)
        share = weight / weight.sum()
        before = np.cumsum(share) - share
        middle = np.minimum(before + share / 2, 1) * n
        position = np.log((middle + 0.5) / (n - middle + 0.5))
        cuts = np.array([0, 1, x.size - 1])
        if follow_fit:
            first = np.searchsorted(x, self.steps.low)
            shares = before[first] + np.outer(_BLOCK_CUTS, np.diff(before[first], append=1.0))
            inner = np.searchsorted(before[:-1], shares.ravel())
            cuts = np.concatenate([cuts, first, inner])
        else:
            span = np.gradient(np.arcsin(np.sqrt(x)))
            position += np.cumsum(np.cbrt(n * share * span**2))
        length = position[-1] - position[0]
        n_runs = np.clip(_RUNS_A_BLOCK * length, _FEWEST_RUNS, _MOST_RUNS)
        return np.union1d(HOST.run_starts((position - position[0]) * (n_runs / length) // 1), cuts)

    def in_runs(self, follow_fit: bool = False) -> "Refits":
        """Pool many rows into runs of neighbouring forecasts, and return their refits.

        A fit to n rows has only about ``n**(1/3)`` blocks, so a resample need only draw the totals
        of a few runs to a block. Unless they ``follow_fit``, the runs do not depend on the labels,
        so a test on them keeps its size.
        """
        be, rows, units = self.backend, self.rows, self.units
        n = round(units.ungrouped().effective())
        if n <= MANY_UNITS:
            return self
        starts = be.to_host(self._starts)[self._run_starts(n, follow_fit)]
        lengths = np.diff(starts, append=len(rows))
        p, y, w = map(be.to_host, (self.p, self.y, units.w))
        mean = np.add.reduceat(w * p, starts) / np.add.reduceat(w, starts)
        mean = mean.clip(p[starts], p[starts + lengths - 1])
        run = np.repeat(np.arange(starts.size), lengths)
        groups = None
        if units.index is None:  # a row for each run, or for each of its labels if those are kept
            entry = 2 * run + (0 if self.can_simulate else y.astype(int))
            sums = HOST.bin_sum(entry, np.stack([w, w * y, be.to_host(units.squares(1.0))]), 0)
            (entry,) = np.nonzero(sums[0])
            w, events, squares = sums[:, entry]
            run = entry // 2
            y = events / w
            size = w if units.are_counts else np.maximum(w**2 / (squares + 1e-300), 1.0)
        else:
            groups = be.to_host(units.index) % _SHARDS
            size = w
        w = w if units.are_counts else w * rows.weight_range[1]
        merged = replace(rows, source=ON_HOST, x=mean[run], y=y, w=w, groups=groups, segments=None)
        pooled = Pooling(size, size, 1.0 if units.are_counts else None, False)
        runs = _RunRefits(replace(merged, pooled=pooled, weight_kind=None), self.seed)
        if starts.size < self.x.shape[0]:
            lost = max(self.discrimination - runs.discrimination, 0.0)
            runs.rows = replace(runs.rows, error_bound=(rows.error_bound or 0.0) + lost)
        return runs


class _RunRefits(Refits):
    """Refits to rows on the host that lie at the mean forecasts of their runs."""

    def batch_length(self, width: int) -> int:
        """Each batch has a generator of its own, so this must not depend on the device."""
        return max(16, (1 << 17) // max(self.size, len(self.x)))

    def draw(self, batch: range, chance: Any = None, replace: bool = True) -> tuple[Any, Any]:
        """Draw pooled observations by the Poisson bootstrap, in which counts are independent."""
        if self.repeats is None:
            return super().draw(batch, chance, replace)
        rng = np.random.default_rng([self.seed, 1 + batch.start])
        size, n_sets = self.repeats.astype(float), len(batch)
        if not replace:
            return np.tile(size, (n_sets, 1)), random_counts(rng, n_sets, size, chance)
        if chance is None:
            return random_counts(rng, n_sets, size), None
        events = random_counts(rng, n_sets, size * chance)
        return events + random_counts(rng, n_sets, size * (1 - chance)), events

    def totals_of(self, values: Array) -> Callable[[Array], Array]:
        if self.units.index is None:
            return super().totals_of(values)
        n_runs = self.x.shape[0]
        entry = self.units.index * n_runs + np.searchsorted(self.x, self.p)
        table: Floats = HOST.bin_sum(entry, self.weighted(values), self.size * n_runs)
        return lambda counts: counts @ table.reshape(self.size, n_runs)
