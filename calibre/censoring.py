"""Turn censored follow-up into labels and weights at one horizon.

A row censored before the horizon gets weight 0. Any other gets ``1 / G(min(T, horizon)-)``, where
``G`` is the Kaplan-Meier curve of censoring in its stratum. Events precede censorings at one time.
"""

import datetime
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from ._inputs.columns import check_indexes, check_length, check_scores
from ._inputs.follow_up import as_numbers, check_follow_up
from ._inputs.options import check_option
from ._inputs.rows import Rows
from ._inputs.segments import Segments, check_segments, combined
from ._inputs.weights import DeclaredWeights, undeclared
from ._sources.memory import opened
from ._statistics.results import Line, Report
from ._types import Array, ArrayLike, Labels
from .backends._api import Backend
from .exceptions import TooFewRowsError

__all__ = ["HorizonOutcome", "outcome_at_horizon"]

_FEWEST_FOLLOWED, _MOST_CUTS = 2, 256
"""The fewest rows of a stratum that reach the horizon, and the most cuts of a model's scores."""
_LARGEST_WEIGHT = 1.5
"""The limit on ``1 / G - 1``, in square roots of the number of rows."""
_ROUNDING = 2.0**-22
"""A time within this share of the horizon is at it: 2.3 in float32, say, or ``24 * 0.1``."""


@dataclass(frozen=True, eq=False, repr=False)
class HorizonOutcome(Report):
    """The result of :func:`outcome_at_horizon`. It unpacks as ``labels, weights``.

    Attributes
    ----------
    labels : array of shape (n,)
        1 where the event happened by the horizon, and otherwise 0.
    weights : sampling weights of shape (n,)
        Pass them as ``sample_weight`` wherever the labels go. Their array is ``weights.values``.
    n_events, n_censored : int
        The rows with the event by the horizon, and those censored before it.
    effective_sample_size, largest_weight : float
        Kish's ``sum(w)**2 / sum(w**2)``, and the most that one row stands for.

    Examples
    --------
    >>> outcome_at_horizon([1, 2, 3, 9], [1, 0, 1, 0], 5, None, strata=None).n_censored
    1
    """

    labels: Array
    weights: DeclaredWeights
    n_events: int
    n_censored: int
    effective_sample_size: float
    largest_weight: float

    verdict = ""
    _dict_keys = ("n_events", "n_censored", "effective_sample_size", "largest_weight")

    def __iter__(self) -> Iterator[Any]:
        return iter((self.labels, self.weights))

    def _title(self) -> str:
        return f"Outcome of {len(self.weights):,} rows: {self.weights.outcome}"

    def _figures(self) -> list[Line]:
        return [
            ("events", f"{self.n_events:,}", ""),
            ("censored rows", f"{self.n_censored:,}", "before the horizon, so of weight 0"),
            ("effective sample size", f"{self.effective_sample_size:,.0f}", ""),
            ("largest weight", f"{self.largest_weight:,.2f}", ""),
        ]


def _strata(
    be: Backend, scores: list[Array], given: Segments | None, followed: Array, n_rows: int
) -> tuple[Array, int]:
    """Return each row's stratum, of the scores and the ``given`` labels, and the number of strata.

    Scores are cut at quantiles of the rows ``followed`` to the horizon, so each stratum has some.
    The cuts are closer in the tails, where scores spread. Each further model cuts those so far.
    """
    xp = be.xp
    n_blocks = max(1, followed.shape[0] // _FEWEST_FOLLOWED)
    stratum, edges = xp.zeros(n_rows, dtype=xp.int64, device=be.device), np.empty(0)
    for depth, key in enumerate(scores, 1):
        if edges.size:  # alternate the direction, so that neighbouring keys are alike
            rank = xp.searchsorted(xp.sort(key, stable=False), key)
            key = be.widen(2 * n_rows * stratum + xp.where(stratum % 2 == 0, rank, -rank))
        most = min(2 * n_blocks ** (1 - 0.5 / len(scores)), _MOST_CUTS ** len(scores))
        angles = np.linspace(0, np.pi / 2, round(most ** (depth / len(scores))), endpoint=False)
        blocks = np.minimum(np.rint(np.sin(angles) ** 2 * n_blocks), n_blocks - 1).astype(np.int64)
        ranked = xp.sort(be.take(key, followed), stable=False)
        edges = np.unique(be.to_host(be.take(ranked, be.from_host(blocks * _FEWEST_FOLLOWED))))[1:]
        stratum = be.digitize(edges, key)
    if given:  # part the labels, and keep within each the cuts that its own followed rows bear
        size = edges.size + 1
        key = be.widen(given.codes) * size + be.widen(stratum)
        ranked = xp.sort(be.take(key, followed), stable=False)
        cuts = np.sort(be.to_host(xp.unique_values(ranked[::_FEWEST_FOLLOWED])))
        edges = np.union1d(cuts[1:][np.diff(cuts // size) == 0], size * np.arange(1, len(given)))
        stratum = be.digitize(edges, key)
    return stratum, edges.size + 1


def _check_tied_scores(be: Backend, scores: Array, lost: Array, followed: Array) -> None:
    """Refuse a score that over ``sqrt(n)`` of the ``lost`` rows share, and no ``followed`` one.

    Such a grade joins the stratum of its neighbour, whose outcomes would then stand for its own.
    """
    most = math.isqrt(scores.shape[0])
    ranked = be.xp.sort(be.take(scores, lost), stable=False)
    if ranked.shape[0] <= most:
        return
    common = be.xp.unique_values(ranked[most:][ranked[most:] == ranked[:-most]])
    if common.shape[0]:
        seen = be.to_host(be.xp.unique_values(be.take(scores, followed)))
        if (unseen := np.setdiff1d(be.to_host(common), seen)).size:
            raise TooFewRowsError(f"no row with the score {unseen[0]:g} was followed that long")


def _weights(rows: Rows, scores: list[Array], given: Segments | None, horizon: float) -> Array:
    """Return ``1 / G`` for each row, or 0 if it was censored early.

    ``rows.x`` is the time, and ``rows.y`` the event. A row is *followed* if it reached the horizon,
    and otherwise *early*. An early row is *lost* if it was censored.
    """
    be, xp, w = rows.backend, rows.backend.xp, rows.w
    is_early = rows.x < horizon * (1 - _ROUNDING)
    late = xp.nonzero(~is_early)[0]
    followed = late if w is None else late[be.take(w, late) > 0]
    if not followed.shape[0]:
        raise TooFewRowsError("no row was followed that long")
    stratum, n_strata = _strata(be, scores, given, followed, len(rows))
    weight = be.full(followed.shape[0], 1.0) if w is None else be.take(w, followed)
    at_horizon = be.bin_sum(be.take(stratum, followed), weight, n_strata)
    is_empty = be.widen(at_horizon == 0)

    early = xp.nonzero(is_early)[0]
    is_censored = be.take(rows.y, early) == 0
    for column in scores:
        _check_tied_scores(be, column, be.take(early, xp.nonzero(is_censored)[0]), followed)

    # One sort orders the early rows, by an integer with the bits of (stratum, time, is_lost, row).
    # Times get what the others leave: 33 bits to the horizon, for a million rows.
    row_bits, stratum_shift = len(rows).bit_length(), 63 - n_strata.bit_length()
    ticks = be.take(rows.x, early) / horizon * (2.0 ** min(stratum_shift - row_bits - 1, 50) - 1)
    keys = xp.astype(ticks, xp.int64) * 2 + xp.astype(is_censored, xp.int64)
    keys = (be.take(stratum, early) << stratum_shift) | (keys << row_bits) | early
    keys = xp.sort(keys, stable=False)
    own, early = keys >> stratum_shift, keys & (2**row_bits - 1)
    is_lost = be.widen((keys & 2**row_bits) > 0)
    bounds = xp.searchsorted(own, be.arange(n_strata + 1))

    # A censored row passes its weight to those still at risk: 1 / G grows by 1 + w / at_risk.
    lost, passed = is_lost, be.widen(be.arange(early.shape[0] + 1))
    if w is not None:
        weight = be.take(w, early)
        lost, passed = is_lost * weight, xp.cumulative_sum(weight, include_initial=True)
    at_risk = be.take(be.take(passed, bounds[1:]) + at_horizon + is_empty, own) - passed[1:]
    logs = xp.cumulative_sum(xp.log(1 + lost / at_risk), include_initial=True)
    starts = be.take(logs, bounds)
    last = xp.exp(starts[1:] - starts[:-1])  # the weight of each stratum's followed rows

    largest, is_unseen = be.to_host(xp.stack([last, is_empty]))
    if given and (unseen := np.flatnonzero(is_unseen * largest > 1 + 1e-9)).size:
        label = given.labels[int(given.codes[stratum == int(unseen[0])][0])]
        raise TooFewRowsError(f"no row of {label!r} was followed that long; merge it or drop it")
    if not largest.max() <= (limit := 1 + _LARGEST_WEIGHT * math.sqrt(len(rows))):
        raise TooFewRowsError(
            f"so few rows were followed that long that one would stand for {largest.max():.1f}, "
            f"and intervals on {len(rows):,} rows hold only up to {limit:.1f}"
        )
    values = xp.exp(logs[1:] - be.take(starts, own)) * (1 - is_lost)
    values = xp.concat([values, be.take(last, be.take(stratum, late))])
    return be.scatter(xp.concat([early, late]), values, len(rows))


def _latest_horizon(weights_at: Callable[[float], Array], high: float) -> float:
    """Find by bisection, to four digits, a horizon below ``high`` that works; or return 0."""
    low, least = 0.0, high / 2**20
    while max(low, least) < (middle := float(f"{(low + high) / 2:.4g}")) < high:
        try:
            weights_at(middle)
            low = middle
        except TooFewRowsError:
            high = middle
    return low


def outcome_at_horizon(
    time: ArrayLike | Sequence[datetime.timedelta],
    event: ArrayLike,
    horizon: float | datetime.timedelta | np.timedelta64,
    scores: ArrayLike | Mapping[Any, ArrayLike] | None,
    *,
    cause: int = 1,
    strata: Literal["auto"] | Labels | None = "auto",
    segments: Labels | Mapping[Any, Labels] | None = None,
    sample_weight: ArrayLike | None = None,
) -> HorizonOutcome:
    """Return labels and weights for "did it happen by the horizon?", where some rows left early.

    A row censored before the horizon passes its weight to those that were followed for longer.
    That is right if, within a stratum, those that left had the outlook of those that stayed.

    Parameters
    ----------
    time : array-like of shape (n,)
        From the forecast to the event, or to the end of follow-up. Finite numbers or durations.
    event : array-like of shape (n,)
        0 or false for a censored row, and otherwise the event's number.
    horizon : number or duration
        The time that the scores forecast for, in the unit of ``time``.
    scores : array-like, dict of columns or None
        The forecasts; or a column for each model, for :func:`compare_models`. Only their order
        matters. They may be ``None`` unless ``strata`` is ``"auto"``.
    cause : int
        The event that the scores forecast. Others compete with it, and so count as non-events.
    strata : "auto", None or array-like of labels
        Where to estimate censoring: within ranges of the scores, over all rows, or by label.
    segments : array-like, frame or dict of columns, optional
        Those of a later table or fit by segment. Each gets strata of its own.
    sample_weight : array-like of shape (n,), optional
        Weights for the curves of censoring. The result's weights include them.

    Returns
    -------
    HorizonOutcome
        It unpacks as ``labels, weights``, which are on the scores' device.

    Raises
    ------
    ValueError
        If a time is negative, or if too few rows were followed to the horizon for an honest
        interval. The message then gives the latest horizon that works.

    Examples
    --------
    >>> labels, weights = outcome_at_horizon([1, 2, 3, 9], [1, 0, 1, 0], 5, [0.8, 0.5, 0.6, 0.1])
    >>> labels.tolist(), weights.values.tolist()
    ([1, 0, 1, 0], [1.0, 0.0, 1.5, 1.5])
    """
    models = {"scores": scores}
    if isinstance(scores, Mapping) and scores:
        models = {f"scores[{name!r}]": column for name, column in scores.items()}
    named = {"time": time, "event": event, **models, "sample_weight": undeclared(sample_weight)}
    check_indexes(named)
    time, horizon, unit = as_numbers(time, horizon)
    with opened(time if scores is None else next(iter(models.values()))) as source:
        be, xp = source.backend, source.backend.xp
        rows = check_follow_up(source, time, event, cause, sample_weight)
        columns, given = [], []
        if isinstance(strata, str):
            check_option("strata", strata, ["auto"])
            for name, value in models.items():
                x = be.widen(check_scores(source, name, value, matrix=None, are_logs=True)[0])
                check_length(name, x.shape[0], "time", len(rows))
                columns += [be.compact(c) for c in (xp.unstack(x, axis=1) if x.ndim == 2 else [x])]
        elif strata is not None:
            given += check_segments(be, "strata", strata, "time", len(rows), named)
        if segments is not None:
            given += check_segments(be, "segments", segments, "time", len(rows), named)
        weights_at = partial(_weights, rows, columns, combined(be, given) if given else None)
        try:
            weights = weights_at(horizon)
        except TooFewRowsError as error:
            latest = _latest_horizon(weights_at, min(horizon, 1.001 * rows.x_range[1]))
            raise ValueError(
                f"The horizon {horizon:g}{unit} is too late: {error}. "
                + (f"The latest that works is {latest:g}{unit}." if latest else "None works.")
            ) from None
        labels = (rows.y == cause) & (rows.x <= horizon * (1 + _ROUNDING))
        counts = be.count_nonzero(labels), be.count_nonzero(weights == 0)
        if (w := rows.given_weights()) is not None:
            weights = weights * w
        sums = xp.stack([xp.sum(weights), xp.sum(weights * weights), xp.max(weights)])
        total, square, largest = be.to_host(sums).tolist()
        outcome = f"event {cause} by time {horizon:.12g}{unit}"
        declared = DeclaredWeights(source.export(weights), "sampling", outcome, w is None)
        labels = source.export(xp.astype(labels, xp.uint8))
        return HorizonOutcome(labels, declared, *counts, total**2 / square, largest)
