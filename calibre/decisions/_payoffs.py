"""Tasks and policies, the payoff of acting on some cases, and its paired bootstrap.

payoff = sum(benefit * event - cost, over the cases acted on) / all cases

A policy puts each row in a tier, and acts on the tiers in order until its budget is spent; without
a budget, on the first tier alone. Within a tier it picks at random, and the payoff is the expected
one. Rows with the same label, weight and tiers, and nearly the same gain, are interchangeable, so
they are merged before resampling.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from .._inputs.batch import n_axes
from .._inputs.forecasts import Forecasts
from .._inputs.options import check_integer, check_number, check_option
from .._inputs.rows import Pooling, Rows
from .._sources.memory import ON_HOST
from .._statistics.resampling import FEWEST_OUTCOMES, Resampler
from .._statistics.variance import Units
from .._types import Array, ArrayLike
from ..backends._api import Backend, Floats, Integers, on_host

_STEPS = 8
"""Gains are merged within so many steps to a doubling, which hides under 0.1% of their squares."""
_ROUNDING = 1 + 1e-14
"""Allows for rounding in a budget: in floats, 0.7 * 90 is just under 63."""
_DEVIATIONS = 6.0
"""A ranking has fine tiers within this many standard deviations of the budget's cut-off."""
_N_EDGES = 257
"""The number of edges of those tiers. It is odd, so that the cut-off itself is an edge."""


@dataclass(frozen=True, kw_only=True)
class DecisionTask:
    """What acting on a case earns and costs, and any limit on how many are acted on.

    Parameters
    ----------
    benefit : float, or array-like of shape (n,)
        Earned for each event that is acted on: one positive number, or an amount for each row.
    cost : float, or array-like of shape (n,)
        Paid for each case that is acted on, event or not.
    capacity : int, optional
        Act on exactly so many cases, even where that loses. Under weights, a row is as many cases
        as it weighs.
    fraction : float, optional
        Or act on this share of them. With no weights or with counts, it is rounded down to whole
        cases.

    Examples
    --------
    >>> DecisionTask(benefit=100, cost=5, fraction=0.1)
    DecisionTask(benefit=100, cost=5, capacity=None, fraction=0.1)
    """

    benefit: float | ArrayLike = 1.0
    cost: float | ArrayLike = 0.0
    capacity: int | None = None
    fraction: float | None = None

    def __post_init__(self) -> None:
        for name in ("benefit", "cost"):
            if name not in self._columns:
                check_number(name, getattr(self, name), 0, exclusive=name == "benefit")
            elif (amounts := on_host(name, self._columns[name])).ndim != 1 or not amounts.size:
                raise ValueError(f"{name} must be a number or a column, found {amounts.shape}.")
            else:
                for extreme in (amounts.min(), amounts.max()):
                    check_number(f"Each {name}", float(extreme), 0)
        if self.capacity is not None:
            check_integer("capacity", self.capacity, 0)
        if self.fraction is not None:
            check_number("fraction", self.fraction, 0, 1)
        if self.capacity is not None and self.fraction is not None:
            raise ValueError("Pass capacity or fraction, found both.")
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # so that a float32 0.7 is a plain 0.7
                object.__setattr__(self, name, type(value.item())(str(value)))

    @property
    def _columns(self) -> dict[str, Any]:
        """The amounts that are given for each row, by name."""
        amounts = {"benefit": self.benefit, "cost": self.cost}
        return {name: value for name, value in amounts.items() if n_axes(value)}

    @property
    def _has_budget(self) -> bool:
        return self.capacity is not None or self.fraction is not None


@dataclass(frozen=True, kw_only=True)
class DecisionPolicy:
    """A rule that picks the cases to act on, without seeing their outcomes.

    Parameters
    ----------
    prediction : str, optional
        The name of the column of predictions to use. ``"all"`` and ``"none"`` take none.
    rule : {"threshold", "rank", "all", "none"}
        ``"threshold"`` acts where the probability is at or above ``cost / benefit``. ``"rank"``
        fills a capacity from the highest score down, and is the only rule for a task with one.
    tie_breaker : str, optional
        A column that orders a ranking's ties. Any that remain are broken at random.

    Examples
    --------
    >>> DecisionPolicy(prediction="calibrated", rule="rank", tie_breaker="raw").rule
    'rank'
    """

    prediction: str | None = None
    rule: Literal["threshold", "rank", "all", "none"] = "threshold"
    tie_breaker: str | None = None

    def __post_init__(self) -> None:
        check_option("rule", self.rule, ("threshold", "rank", "all", "none"))
        if self.rule in ("all", "none"):
            if self.prediction is not None:
                raise ValueError(f"rule={self.rule!r} takes no prediction, found one.")
        elif not (isinstance(self.prediction, str) and self.prediction):
            raise ValueError(
                f"prediction must name a column for rule={self.rule!r}, found {self.prediction!r}."
            )
        is_name = isinstance(self.tie_breaker, str) and self.tie_breaker
        if self.tie_breaker is not None and not (is_name and self.rule == "rank"):
            raise ValueError(
                f"tie_breaker must name a column, and needs rule='rank'; found "
                f"{self.tie_breaker!r} with rule={self.rule!r}."
            )


class Codes(NamedTuple):
    """An integer from 0 to ``size - 1`` for each row. For tiers, 0 is acted on first."""

    values: Array
    size: int


def _descending_codes(be: Backend, scores: Array) -> Codes:
    """Number the distinct scores from the highest down."""
    distinct, index = be.xp.unique_inverse(-be.widen(scores))
    rank = be.xp.argsort(be.order(distinct))  # the standard does not promise them in order
    return Codes(be.xp.astype(be.take(rank, index), be.xp.int64), distinct.shape[0])


def _weights(rows: Rows) -> Array:
    w = rows.given_weights()
    return rows.backend.full(len(rows), 1.0) if w is None else w


def _budget(task: DecisionTask, rows: Rows, total: Floats) -> Floats:
    """Return the weight to act on, out of a total weight."""
    if task.fraction is None:
        return np.full_like(total, task.capacity)
    are_counts = rows.count_unit == rows.weight_unit
    return np.floor(task.fraction * total * _ROUNDING) if are_counts else task.fraction * total


def ranking_tiers(task: DecisionTask, rows: Rows, columns: Sequence[Array]) -> Codes:
    """Return the tiers of a ranking by one column, with ties ordered by any second one."""
    be = rows.backend
    xp = be.xp
    total = np.array(rows.total_weight * rows.weight_unit)
    if (task.capacity or 0) > total * _ROUNDING:
        raise ValueError(
            f"capacity must be at most the {total:,.10g} cases, found {task.capacity}."
        )
    budget = float(_budget(task, rows, total))
    rank, *tie_breakers = (_descending_codes(be, column) for column in columns)
    for second in tie_breakers:
        rank = _descending_codes(be, -(rank.values * second.size + second.values))
    running = xp.cumulative_sum(be.bin_sum(rank.values, _weights(rows), rank.size))
    unit_weight = float(running[-1]) / Units.of(rows, rows.groups).effective()
    reach = _DEVIATIONS * (math.sqrt(unit_weight * budget) + 3 * unit_weight)
    edges = be.from_host(budget + reach * np.linspace(-1, 1, _N_EDGES))
    cut = be.to_host(xp.searchsorted(running, edges))
    starts = np.union1d(cut, cut + 1).astype(np.int64)
    tier = xp.searchsorted(be.from_host(starts), rank.values, side="right")
    return Codes(xp.astype(tier, xp.int64), starts.size + 1)


def _merged(
    rows: Rows, gains: Array | None, policies: Sequence[Codes]
) -> tuple[Forecasts, list[Integers]]:
    """Return merged rows on the host, with any mean gains as scores, and each policy's tiers."""
    be, w = rows.backend, _weights(rows)
    columns = [Codes(be.xp.astype(rows.y, be.xp.int64), 2), *policies]
    if rows.groups is None and gains is not None:
        step = be.xp.floor(_STEPS * be.xp.log2(be.clamp(be.xp.abs(gains), 1e-300, math.inf)))
        columns.append(_descending_codes(be, step + be.xp.sign(gains) / 4))
    if rows.groups is not None:
        columns.append(Codes(be.from_host(rows.groups), int(rows.groups.max()) + 1))
    elif rows.count_unit is None:
        columns.append(_descending_codes(be, w))
    key = columns[0]
    for column in columns[1:]:
        key = Codes(key.values * column.size + column.values, key.size * column.size)
        if key.size > len(rows):  # renumber the combinations that occur
            key = _descending_codes(be, key.values)
    terms = [be.full(len(rows), 1.0), w, *(column.values for column in columns)]
    sums = np.stack([be.to_host(be.bin_sum(key.values, be.widen(t), key.size)) for t in terms])
    counts, weight, *code_sums = sums[:, sums[0] > 0]
    gain = 0 * sums[0] if gains is None else be.to_host(be.bin_sum(key.values, w * gains, key.size))
    y, *codes = np.rint(np.array(code_sums) / counts).astype(np.int64)
    merged = Forecasts(
        ON_HOST,
        gain[sums[0] > 0] / weight,
        y.astype(np.uint8),
        x_range=(-math.inf, math.inf),
        y_range=(0.0, 1.0),
        w=weight,
        weight_range=(float(np.min(weight / counts)), float(np.max(weight / counts))),
        weight_kind="sampling",
    )
    if rows.groups is not None:
        merged = replace(merged, groups=codes[-1])
    elif rows.count_unit == rows.weight_unit:  # the weights are counts
        merged = replace(merged, pooled=Pooling(counts, weight, 1.0, True))
    elif counts.max() > 1:
        merged = replace(merged, pooled=Pooling(counts, counts, None, True))
    return merged, codes[: len(policies)]


class Payoffs:
    """The payoffs of policies on the same rows. Any ``gains`` are those of acting on each row."""

    def __init__(
        self, task: DecisionTask, rows: Rows, gains: Array | None, policies: list[Codes], seed: int
    ) -> None:
        from scipy.sparse import csr_array

        self._task = task
        self._rows = rows
        merged, self._tiers = _merged(rows, gains, policies)
        self._resampler = resampler = Resampler(merged, seed)
        unit: Any = np.arange(len(merged)) if merged.groups is None else resampler.units.index
        weight = resampler.weighted(np.ones(len(merged)))
        gain: Any = merged.x if task._columns else task.benefit * (1.0 * merged.y) - task.cost
        self._tables = []
        """What one draw of each unit adds to each tier's weight, and then to its gain."""
        for tier, (_, n_tiers) in zip(self._tiers, policies, strict=True):
            index = np.append(tier, tier + n_tiers), np.tile(unit, 2)
            values = np.append(weight, weight * gain)
            self._tables.append(csr_array((values, index), (2 * n_tiers, resampler.size)))
        counts = resampler.observed_counts if merged.groups is None else np.ones(resampler.size)
        self.values, self.action_rates = self._evaluate(counts[None])[..., 0]

    def _share_acted_on(self, weight: Floats) -> Floats:
        """Return the share of each tier that is acted on, from its weight in each resample."""
        if not self._task._has_budget:
            return np.eye(weight.shape[0], 1)
        budget = _budget(self._task, self._rows, weight.sum(axis=0))
        left = budget - (np.cumsum(weight, axis=0) - weight)
        return np.divide(np.clip(left, 0, weight), weight, out=0 * weight, where=weight > 0)

    def _evaluate(self, counts: Any) -> Floats:
        """Return the payoffs and the action rates, shaped (2, policies, resamples)."""
        by_unit = np.ascontiguousarray(counts.T)
        results = []
        for table in self._tables:
            weight, gain = np.split(table @ by_unit, 2)
            acted_on = self._share_acted_on(weight) * np.stack([gain, weight])
            results.append(acted_on.sum(axis=1) / weight.sum(axis=0))
        return np.stack(results, axis=1)

    def warn_if_few_differ(self, names: Sequence[str], reference: int) -> None:
        """Warn where a difference depends on too few events or non-events to show its variance."""
        resampler = self._resampler
        if resampler.warn_if_few_units("the intervals"):
            return
        rows: Any = resampler.rows
        actions = []
        for tier in self._tiers:
            weight = np.bincount(tier, rows.w).astype(np.float64)
            actions.append(self._share_acted_on(weight[:, None])[tier, 0])
        needed = FEWEST_OUTCOMES["percentile"]
        for name, action in zip(names, actions, strict=True):
            differs = np.abs(action - actions[reference]) > 1e-9
            n_units = min(resampler.effective_units(1.0 * differs * (rows.y == y)) for y in (0, 1))
            if differs.any() and n_units < needed:
                kind = " of each outcome that it and the reference treat differently"
                resampler.warn_too_few(f"the interval of {name!r}", n_units, needed, kind)

    def intervals(self, reference: int, n_resamples: int, level: float) -> list[tuple[float, ...]]:
        """Return the percentile interval of each payoff's difference from the reference's."""
        resampler = self._resampler
        batches = resampler.collect(
            lambda batch: [self._evaluate(resampler.draw(batch)[0])[0]],
            n_resamples,
            progress=None,
            width=max(resampler.size, self._tables[0].shape[0]),
        )
        draws = np.concatenate(batches, axis=1)
        limits = np.quantile(draws - draws[reference], resampler.tail_shares(level), axis=1)
        return list(map(tuple, limits.T.tolist()))
