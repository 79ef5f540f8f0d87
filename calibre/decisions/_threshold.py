"""Find a threshold that meets a target rate, with a stated confidence.

This is Learn then Test (Angelopoulos, Bates, Candes, Jordan and Lei 2021) with fixed-sequence
testing. A threshold passes if its Clopper-Pearson lower bound reaches the target. Thresholds are
tested in a fixed order until one fails, so each test may use the sequence's whole level alpha.

Recall falls as the threshold rises, so one sequence from the lowest threshold serves. Precision is
tested from the highest, where few rows may fail by chance. So several sequences share alpha, and
start at counts of rows that do not depend on the labels. One that reaches the start of the next
passes its share on, as in the fallback procedure of Wiens (2003).

Low scores are accepted by negating the scores and swapping the labels. On those mirrored rows, the
recall is one minus the false positive rate of the rows that they leave.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from .._inputs.checks import Data
from .._inputs.columns import check_indexes
from .._inputs.labels import check_groups
from .._inputs.options import check_level, check_option
from .._inputs.rows import Rows
from .._inputs.weights import check_weights_are_clear
from .._solvers.ranks import trend
from .._sources.memory import opened
from .._sources.routing import summary_for
from .._sources.summary.building import one_column, summarised, width_of
from .._sources.summary.cells import LOWEST
from .._sources.summary.summary import N_SHARDS, Summary
from .._statistics.results import FrameParts, Line, Plottable, Result
from .._statistics.variance import scaled_weights
from .._types import ArrayLike, Labels, ScoreKind
from .._utils.messages import once_each
from .._utils.tables import significant
from ..backends._api import Floats, Integers

_FPR = "false_positive_rate"
_FALLING_LEVEL = 0.005
"""The level of the one-sided test of whether the outcome falls as the score rises."""
_PRECISION_STEP, _RECALL_STEP = 1.0, 0.25
"""After k rows, the next candidate threshold takes in about this many times ``sqrt(k)`` more."""
_LEAST_GROWTH = 0.003
"""It also takes in at least this share of k, which keeps the candidates few among many rows."""
_FIRST_START = 3.0
"""The first main sequence starts at this many times the fewest rows that could pass."""
_START_SPACING = 3.0
_EARLY_SHARE = 0.12
"""The share of alpha for a sequence that starts as early as it can, for when events are few."""
_SAFETY_FACTOR = 2.0
"""Multiplies the projected number of rows, which alone would fall short half the time."""
_FEWEST_TO_PROJECT = 10


class Cases:
    """Rows of positive weight on the host, each with scores from ``low`` to ``high``.

    ``size`` is how many equal observations a row is worth. Where ``groups_are_hashed``, each
    ``group`` is a summary's shard, which holds all the groups that hash to it.
    """

    def __init__(self, rows: Rows) -> None:
        from scipy.special import stdtr

        be = rows.backend
        self.low = self.high = be.to_host(be.widen(rows.x))
        self.is_event = be.to_host(rows.y) == 1
        weight = scaled_weights(rows)
        self.weight = np.ones(len(rows)) if weight is None else be.to_host(weight)
        self.are_counts = rows.count_unit is not None
        self.size = self.weight if self.are_counts else np.ones(len(rows))
        self.group = rows.groups
        self.groups_are_hashed = False
        freedom = math.inf if rows.groups is None else rows.groups.max()  # the groups, minus one
        self.score_falls = bool(stdtr(freedom, trend(rows)) < _FALLING_LEVEL)

    @classmethod
    def of_summary(cls, summary: Summary) -> "Cases":
        if summary._segments:
            summary = replace(summary, _cells=summary._cells.without_segments(), _segments=())
        rows = summary._as_rows()
        if rows.groups is None:
            check_weights_are_clear(rows)
        cases = cls(rows)
        cells = summary._cells
        ends = np.stack([cells.low, cells.high])
        ends[ends == LOWEST] = -math.inf
        cases.low, cases.high = ends.take(cells.entries.cell, axis=1)
        cases.size = cases.weight if cases.are_counts else cells.entries.size
        cases.groups_are_hashed = summary._group_hashes is None
        return cases

    def mirrored(self) -> "Cases":
        other = copy.copy(self)
        other.low, other.high, other.is_event = -self.high, -self.low, ~self.is_event
        return other


class Rates:
    """The precision or recall at each of some falling thresholds: ``hits / (hits + misses)``.

    Hits are accepted events. Misses are accepted non-events for precision, and refused events for
    recall. Where a threshold lies inside a summary's cell, its events count as refused and its
    other rows as accepted, so that neither rate is overstated.
    """

    def __init__(self, cases: Cases, thresholds: Floats, measure: str, target: float) -> None:
        self._cases = cases
        self.thresholds = thresholds
        is_event = cases.is_event
        # The position of the first threshold that accepts each case.
        self._first = np.searchsorted(-thresholds, -np.where(is_event, cases.low, cases.high))
        surely_first = np.searchsorted(-thresholds, -cases.low)
        coverage = self._accepted(cases.weight, surely_first) / cases.weight.sum()
        self.coverage = np.minimum(coverage, 1.0)
        can_miss, missed = (
            (~is_event, self._accepted) if measure == "precision" else (is_event, self._refused)
        )
        squares = cases.weight**2 / cases.size
        self._hits = self._accepted(cases.weight * is_event)
        self._misses = missed(cases.weight * can_miss)
        self._hit_squares = self._accepted(squares * is_event)
        self._miss_squares = missed(squares * can_miss)
        self._extra_miss = _weight_of_a_miss(cases, can_miss, missed)
        self._design_effect = np.ones(thresholds.size)
        if cases.group is not None:
            # Residuals about the target show the design effect even where there is no miss.
            if_refused = -target * cases.weight * is_event * (measure == "recall")
            if_accepted = cases.weight * (is_event - target * (is_event | can_miss))
            by_group = self._group_squares(cases.group, if_refused, if_accepted - if_refused)
            by_row = self._hit_squares * (1 - target) ** 2 + self._miss_squares * target**2
            self._design_effect = np.maximum(by_group / np.maximum(by_row, 1e-300), 1.0)
        total = self._hits + self._misses
        self.estimate = np.divide(self._hits, total, out=np.zeros_like(total), where=total > 0)
        kish = total**2 / np.maximum(self._hit_squares + self._miss_squares, 1e-300)
        self.effective_size = np.minimum(kish, total / self._extra_miss) / self._design_effect

    def _accepted(self, values: Floats, first: Integers | None = None) -> Floats:
        """Sum the cases' values over those that each threshold accepts."""
        steps = np.bincount(self._first if first is None else first, values, self.thresholds.size)
        return np.cumsum(steps[: self.thresholds.size], dtype=np.float64)

    def _refused(self, values: Floats) -> Floats:
        steps = np.bincount(self._first, values, self.thresholds.size + 1)
        return np.cumsum(steps[::-1], dtype=np.float64)[-2::-1]

    def _group_squares(self, group: Integers, if_refused: Floats, change: Floats) -> Floats:
        """Return the sum of squared group totals. A case's value changes when it is accepted."""
        order = np.argsort(group.astype(np.int64) * (self.thresholds.size + 1) + self._first)
        initial = np.bincount(group, if_refused)
        step = change[order]
        running = np.cumsum(step) - step
        n_cases = np.bincount(group)
        group_start = np.repeat(np.cumsum(n_cases) - n_cases, n_cases)
        before = initial[group[order]] + running - running[group_start]
        # A group's total goes from s to s + step, so its square grows by step * (2 s + step).
        squares = initial @ initial + self._accepted(step * (2 * before + step), self._first[order])
        if not self._cases.groups_are_hashed:
            return squares
        # Groups fall in shards at random, so the shards' variance estimates the groups' squares.
        total = if_refused.sum() + self._accepted(change)
        return (N_SHARDS * squares - total**2) / (N_SHARDS - 1)

    def lower_bounds(self, alpha: float, part: slice) -> Floats:
        """Return Clopper-Pearson bounds, extended to weights and groups as in the segment table.

        The hits, and the misses with one more, are each modelled as a gamma variable.
        """
        from scipy.special import betaincinv

        effect = self._design_effect
        hits = self._hits[part]
        misses = (self._misses + self._extra_miss * effect)[part]
        miss_squares = (self._miss_squares + self._extra_miss**2 * effect)[part]
        with np.errstate(invalid="ignore", divide="ignore"):
            hit_scale = effect[part] * self._hit_squares[part] / hits
            miss_scale = effect[part] * miss_squares / misses
            share = betaincinv(hits / hit_scale, misses / miss_scale, alpha)
            bounds = share * hit_scale / (share * hit_scale + (1 - share) * miss_scale)
        return np.nan_to_num(bounds)


Search: TypeAlias = tuple[Rates, Floats, int | None]
"""The rates, their lower bounds, and the position of the chosen threshold, if there is one."""


def _weight_of_a_miss(cases: Cases, can_miss: np.ndarray, total: Callable[[Floats], Floats]) -> Any:
    """Return the size-biased mean weight of a miss, among the cases that ``total`` sums.

    Where rows were sampled by their scores, a heavy range may hold no case of the label that can
    miss. The other label shows the weight there, times the labels' ratio at neighbouring scores.
    """
    chosen = can_miss if can_miss.any() else ~can_miss
    weight = cases.weight / cases.size  # of one observation
    typical = weight @ (cases.weight * chosen) / (cases.weight @ chosen)
    if cases.are_counts or chosen.all():
        return typical
    others = np.flatnonzero(~chosen)
    others = others[np.argsort(cases.low[others])]
    neighbours = others[np.searchsorted(cases.low[others[:-1]], cases.low[chosen])]
    logs = np.log(weight)
    ratio = np.exp(np.average(logs[chosen] - logs[neighbours], weights=cases.size[chosen]))
    other_weight = cases.weight * ~chosen
    local = total(weight * other_weight) / np.maximum(total(other_weight), 1e-300)
    return np.maximum(typical, ratio * local)


def _fewest_hits(target: float, alpha: float) -> int:
    """Return how many hits without a miss show that the rate is above the target."""
    return math.ceil(math.log(alpha) / math.log(target))


def _candidates(scores: Floats, sizes: Floats, step: float) -> tuple[Floats, Floats]:
    """Return some of the scores, rising, and how many observations lie at or below each."""
    distinct, index = np.unique(scores, return_inverse=True)
    counts = np.cumsum(np.bincount(index, sizes), dtype=np.float64)
    total = float(counts[-1])
    count = 1.0
    wanted = [count]
    while count < total:
        count += max(step * math.sqrt(count), _LEAST_GROWTH * count)
        wanted.append(count)
    at = np.unique(np.searchsorted(counts[:-1], wanted))
    return distinct[at], counts[at]


def _sequences(counts: Floats, target: float, alpha: float) -> tuple[Integers, Floats]:
    """Return the sequences' starts, evenly on a log scale up to half the rows, and their alphas."""
    total = counts[-1]
    first = min(_FIRST_START * _fewest_hits(target, alpha), total)
    last = max(total / 2, min(2 * first, total))
    n_starts = 1 + math.ceil(math.log(last / first) / math.log(_START_SPACING))
    wanted = np.geomspace(first, last, n_starts)
    shares = np.full(n_starts, 1 / n_starts)
    if (early := _fewest_hits(target, _EARLY_SHARE * alpha)) < first:
        wanted = np.append(early, wanted)
        shares = np.append(_EARLY_SHARE, (1 - _EARLY_SHARE) * shares)
    starts, index = np.unique(np.searchsorted(counts[:-1], wanted), return_inverse=True)
    return starts, alpha * np.bincount(index, shares).astype(np.float64)


def _n_passed(bounds: Floats, target: float) -> int:
    """Count the bounds before the first that is under the target."""
    return int(np.argmin(np.append(bounds >= target, False)))


def _search_precision(cases: Cases, target: float, alpha: float) -> Search:
    negated, counts = _candidates(-cases.low, cases.size, _PRECISION_STEP)
    rates = Rates(cases, -negated, "precision", target)
    starts, alphas = _sequences(counts, target, alpha)
    bounds = np.empty(counts.size)
    bounds[: starts[0]] = rates.lower_bounds(alphas[0], slice(starts[0]))  # shown, but not tested
    chosen = None
    available = 0.0
    for (start, end), share in zip(pairwise([*starts.tolist(), bounds.size]), alphas, strict=True):
        available += share
        bounds[start:end] = rates.lower_bounds(available, slice(start, end))
        n_passed = _n_passed(bounds[start:end], target)
        if n_passed:
            chosen = start + n_passed - 1
        if start + n_passed < end:
            available = 0.0
    return rates, bounds, chosen


def _search_recall(cases: Cases, target: float, alpha: float) -> Search:
    rising, _ = _candidates(cases.low[cases.is_event], cases.size[cases.is_event], _RECALL_STEP)
    rates = Rates(cases, rising[::-1], "recall", target)
    bounds = rates.lower_bounds(alpha, slice(None))
    n_passed = _n_passed(bounds[::-1], target)
    return rates, bounds, bounds.size - n_passed if n_passed else None


def _rows_needed(rates: Rates, n_observations: int, target: float, alpha: float) -> int | None:
    """Project how many rows would give a threshold, unless the target looks out of reach.

    The binomial tail of n rows is about ``exp(-n KL(rate, target))``, which must fall to alpha.
    """
    from scipy.special import rel_entr

    rate = rates.estimate
    size = rates.effective_size
    promising = (rate > target) & (size >= min(_FEWEST_TO_PROJECT, size.max()))
    if not promising.any():
        return None
    divergence = rel_entr(rate, target) + rel_entr(1 - rate, 1 - target)
    factor = -_SAFETY_FACTOR * math.log(alpha) / (size * divergence)[promising].max()
    needed = n_observations * max(factor, 1.5)  # these rows fell short, whatever the projection
    return int(float(f"{needed:.2g}")) if needed < math.inf else None


def _chosen_on_curve(
    cases: Cases, measure: str, target: float, alpha: float
) -> tuple[Rates, dict[str, Floats], int | None]:
    """Return the rates that were tested, the figures by falling threshold, and the chosen one."""
    tested = cases.mirrored() if measure == _FPR else cases
    if measure != "precision" and not tested.is_event.any():
        raise ValueError(f"y_true must have an event and a non-event for {measure}; one is absent.")
    search = _search_precision if measure == "precision" else _search_recall
    rates, bounds, chosen = search(tested, target, alpha)
    thresholds = rates.thresholds
    figures = np.stack([rates.coverage, rates.estimate, bounds])
    if measure == _FPR:  # accept from the next score up, which is exact in the scores' own type
        scores = np.append(np.sort(cases.low), math.inf)
        thresholds = scores[np.searchsorted(scores[:-1], -thresholds[::-1], side="right")]
        figures = 1 - figures[:, ::-1]
        chosen = None if chosen is None else bounds.size - 1 - chosen
    names = "threshold", "coverage", "achieved", "bound"
    return rates, dict(zip(names, [thresholds, *figures], strict=True)), chosen


@dataclass(frozen=True, eq=False, repr=False)
class ThresholdChoice(Result, Plottable):
    """The result of :func:`choose_threshold`. Accept the rows with ``score >= threshold``.

    ``to_frame()`` has ``coverage``, ``achieved`` and ``bound`` for every candidate threshold. The
    guarantee is for the chosen one alone, and not for another that is picked by its bound.
    ``plot()`` draws them with :func:`~calibre.plot_risk_coverage`.

    Attributes
    ----------
    threshold : float
        On the scale of the scores; for a matrix, on the top label's probability. Infinite where
        no threshold can be guaranteed.
    coverage : float
        The share of these rows, by weight, that it accepts.
    achieved, bound : float
        The rate on these rows, and its confidence bound. NaN without a threshold. A summary's cell
        that the threshold cuts counts against it, so these and ``coverage`` may be slightly low.
    measure : {"precision", "recall", "false_positive_rate"}
        The rate that has the target.
    target, confidence : float
        As they were given.
    is_exact : bool
        Whether the tests are exact. With groups, or weights that are not counts, they are
        asymptotic.
    n_observations : int
        Rows, or the sum of weights that are counts.
    rows_needed : int or None
        Without a threshold, about how many observations would give one, if the rates seen hold.
        ``None`` too where the target looks out of reach.
    score_falls : bool
        Whether the outcome falls as the score rises, so the wrong rows are accepted first.
    accept : {"above", "below"}
        With ``"below"``, accept the rows with ``score <= threshold`` instead.

    Examples
    --------
    >>> from calibre import choose_threshold
    >>> choice = choose_threshold([1] * 20, [0.9] * 20, precision=0.95)
    >>> choice.threshold, choice.coverage, choice.rows_needed
    (inf, 0.0, 90)
    """

    threshold: float
    coverage: float
    achieved: float
    bound: float
    measure: str
    target: float
    confidence: float
    is_exact: bool
    n_observations: int
    rows_needed: int | None
    _curve: dict[str, Floats]
    _is_of_top_label: bool
    _has_groups: bool
    score_falls: bool = False
    accept: str = "above"

    _has_note_column = True
    _plot_function = "plot_risk_coverage"

    def _frame_parts(self) -> FrameParts:
        columns = dict(self._curve)
        return ["threshold"], columns.pop("threshold"), columns

    @property
    def _rate(self) -> str:
        return self.measure.replace("_", " ") + " (label 0 wanted)" * (self.accept == "below")

    def _title(self) -> str:
        return (
            f"Threshold for {100 * self.target:g}% {self._rate}"
            f"{' of the top label' * self._is_of_top_label} at {100 * self.confidence:g}% "
            f"confidence, from {self.n_observations:,} observations"
        )

    def _lines(self) -> list[Line]:
        scores = "top probabilities, in float64," if self._is_of_top_label else "scores"
        bound = "upper bound" if self.measure == _FPR else "lower bound"
        return [
            ("", "value", "note"),
            # In full, since rounding it could take in or leave out a run of tied scores.
            ("threshold", repr(self.threshold), f"accept {scores} at or {self.accept} it"),
            ("coverage", significant(self.coverage), "the share accepted"),
            (self._rate, significant(self.achieved), "on these rows"),
            (bound, significant(self.bound), "exact" if self.is_exact else "asymptotic"),
        ]

    def _closing_paragraphs(self) -> list[str]:
        if self.score_falls:
            return [
                "The outcome falls as the score rises, so a threshold accepts the wrong rows "
                "first. Pass minus the scores, with input='logit', or check which label is 1."
            ]
        side, least = ("most", 1 - self.target) if self.measure == _FPR else ("least", self.target)
        if not math.isnan(self.bound):
            return [
                f"With {100 * self.confidence:g}% confidence, the {self._rate} on new rows like "
                f"these is at {side} {100 * self.target:g}%."
            ]
        if self.rows_needed is not None:
            return [
                f"Nothing can be promised. If the {self._rate} seen here holds, about "
                f"{self.rows_needed:,} rows like these would be needed"
                f"{', in groups no larger than these' * self._has_groups}."
            ]
        return [
            "Nothing can be promised, and these rows give no sign that more would help. It takes "
            f"at least {_fewest_hits(least, 1 - self.confidence):,} "
            f"{'refused' if self.measure == _FPR else 'accepted'} rows without an error."
        ]


def _checked_cases(data: Data, kind: ScoreKind) -> tuple[Cases, int, bool]:
    """Return the cases, their number of observations, and whether they are a matrix's top label.

    They come from a summary, except for grouped rows in memory, whose groups a summary would merge.
    """
    summary = summary_for(data, kind, ("top_label", "summary"))  # takes any lazy scores
    if summary is None and data.groups is not None:
        with opened(data.scores) as source:
            check_indexes(data.by_name)
            rows, _ = one_column(source, data, kind)
            rows = replace(rows, groups=check_groups(data.groups, "y_pred", len(rows)))
            return Cases(rows.weighted_only()), rows.observations(), width_of(data.scores) > 1
    summary = summary or summarised(data, kind)
    return Cases.of_summary(summary), summary.n_observations, summary._is_of_top_label


def choose_threshold(
    y_true: ArrayLike | Summary,
    y_pred: ArrayLike | None = None,
    *,
    precision: float | None = None,
    recall: float | None = None,
    false_positive_rate: float | None = None,
    accept: Literal["above", "below"] = "above",
    confidence: float = 0.9,
    sample_weight: ArrayLike | None = None,
    groups: Labels | None = None,
    input: ScoreKind = "probability",
) -> ThresholdChoice:
    """Choose a threshold that meets a target rate on new rows, with stated confidence.

    A threshold that is read off a curve misses its target about half the time. The scores need not
    be calibrated, but these rows must be held out from their fit, and new rows must be like them.

    Parameters
    ----------
    y_true, y_pred : array-like
        0/1 labels and one score a row, or class numbers and a matrix, of which the top label is
        accepted or not. They may be Dask arrays or a stream. Or a :class:`Summary` alone.
    precision : float, optional
        The least share of the accepted rows that are events, or whose top label is right. The
        threshold accepts as many rows as it can.
    recall : float, optional
        Or the least share of those rows that is accepted. The threshold accepts as few as it can.
    false_positive_rate : float, optional
        Or the greatest share of the other rows that is accepted. It accepts as many as it can.
    accept : {"above", "below"}, default="above"
        ``"below"`` accepts the low scores of one column, and then label 0 is the one that is
        wanted: ``precision=0.98`` approves loans of which at most 2% default.
    confidence : float, default=0.9
        The chance, over samples, that no threshold is returned which misses the target.
    sample_weight : array-like of shape (n,), optional
        Frequency or sampling weights. Down-sampled rows need them, since the base rate matters.
    groups : array-like of shape (n,), optional
        Labels of related rows.
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds. For any real score that rises with the chance, pass ``"logit"``.

    Returns
    -------
    ThresholdChoice
        With ``threshold``, ``coverage``, ``achieved`` and ``bound``.

    Raises
    ------
    ValueError
        If there is not just one target, or the input breaks a rule.

    Notes
    -----
    The guarantee is exact for independent rows, also with frequency weights; for precision, given
    that the true precision does not fall as the threshold rises. With groups or other weights it is
    asymptotic.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei (2021), "Learn then Test".

    Examples
    --------
    >>> labels = [1] * 199 + [0] * 1 + [1] * 150 + [0] * 50
    >>> choice = choose_threshold(labels, [0.9] * 200 + [0.7] * 200, precision=0.95)
    >>> choice.threshold, choice.coverage, choice.achieved
    (0.9, 0.5, 0.995)
    """
    targets = {"precision": precision, "recall": recall, _FPR: false_positive_rate}
    given = [name for name, value in targets.items() if value is not None]
    if len(given) != 1:
        raise ValueError(f"Pass one target, of {', '.join(targets)}; found {given or 'none'}.")
    (measure,) = given
    target = check_level(targets[measure], measure)
    sign = 1 if check_option("accept", accept, ("above", "below")) == "above" else -1
    confidence = check_level(confidence, "confidence")
    with once_each():
        data = Data(y_pred, y_true, sample_weight, groups)
        cases, n_observations, is_of_top_label = _checked_cases(data, input)
    if is_of_top_label and accept == "below":
        raise ValueError("accept='below' needs one column of scores, found a matrix's top label.")
    least = 1 - target if measure == _FPR else target
    oriented = cases if accept == "above" else cases.mirrored()
    rates, curve, chosen = _chosen_on_curve(oriented, measure, least, 1 - confidence)
    curve["threshold"] = sign * curve["threshold"] + 0.0  # never -0.0
    needed = _rows_needed(rates, n_observations, least, 1 - confidence) if chosen is None else None
    if chosen is None or (measure == _FPR and math.isinf(curve["threshold"][chosen])):
        # A log-probability may be -inf, and then only NaN refuses every row.
        none = math.nan if oriented.high.max() == math.inf else sign * math.inf
        figures = {"threshold": none, "coverage": 0.0, "achieved": math.nan, "bound": math.nan}
    else:
        figures = {name: float(column[chosen]) for name, column in curve.items()}
    return ThresholdChoice(
        **figures,
        measure=measure,
        target=target,
        confidence=confidence,
        is_exact=cases.are_counts and cases.group is None,
        n_observations=n_observations,
        rows_needed=needed,
        _curve=curve,
        _is_of_top_label=is_of_top_label,
        _has_groups=cases.group is not None,
        score_falls=cases.score_falls,
        accept=accept,
    )
