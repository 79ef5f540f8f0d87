"""Validate weights, and infer whether undeclared whole numbers are counts or sampling weights.

A table of counts has one row for each score and label, and many of its scores come with both
labels; or else its labels are shares of whole counts. A sample shows itself in one of three ways:

- Most rows have a score of their own, and are too heavy for that to be chance.
- Tied scores have fewer rows of their rarer label than any table with further columns would.
- The weights go by the label, as after down-sampling.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._types import Array
from .._utils.public import set_module
from ..backends._api import Backend, Floats, Integers, on_host
from .columns import Declared, finite_range, refuse_values, widened
from .rows import LIGHT_COUNT, UNCLEAR_WEIGHTS, R, Rows, WeightKind

_SAMPLE_ROWS = 1 << 12
"""The inference reads about this many rows. They are neighbours in score, to keep ties whole."""
_FEWEST_SAMPLED = 30
_PAIRED_SHARE, _FEWEST_PAIRED = 0.25, 10
"""In a table, at least this share of the rarer label is at scores that have another label too."""


def _window(rows: Rows, keys: Array) -> Array:
    """Return the positions of rows whose keys are near the middle of the rarer label's."""
    be = rows.backend
    if len(rows) <= _SAMPLE_ROWS:
        return be.arange(len(rows))
    sampled_keys, y = map(be.to_host, rows.source.sample(_SAMPLE_ROWS // 4, keys, rows.y))
    order = np.argsort(sampled_keys)
    rare = np.flatnonzero(y[order] == (y.mean() < 0.5))
    middle = rare[rare.size // 2] if rows.binary and rare.size else sampled_keys.size // 2
    reach = 1 + sampled_keys.size * _SAMPLE_ROWS // (2 * len(rows))
    ends = np.clip([middle - reach, middle + reach], 0, sampled_keys.size - 1)
    low, high = sampled_keys[order[ends]].tolist()
    index = be.xp.nonzero((keys >= low) & (keys <= high))[0]
    return index[: min(index.shape[0], 4 * _SAMPLE_ROWS)]


def _window_columns(rows: Rows) -> list[Floats]:
    """Return the keys, labels, weights and any segments of some rows of weight, on the host."""
    be = rows.backend
    keys = rows.x
    if rows.n_classes:  # the top class and its score stand for the row
        top = be.row_summary(rows.x)
        keys = top.greatest + be.widen(top.column)
    index = _window(rows, keys)
    labels = rows.y if rows.y.ndim == 1 else rows.y[:, 0]
    columns = keys, labels, *(column.codes for column in rows.segments or ())
    key, y, *segments = (be.to_host(be.take(column, index)) for column in columns)
    w = np.ones(key.size) if rows.w is None else be.to_host(be.take(rows.w, index))
    return [column[w > 0] for column in (key, y, w * rows.weight_unit, *segments)]


def _differs(*columns: Floats) -> np.ndarray:
    """Say of each row whether it differs from the one before, in any column."""
    return np.append(True, np.any([column[1:] != column[:-1] for column in columns], axis=0))


def _lack_rarer_rows(w: Floats, score: Integers, pair: Integers) -> bool:
    """Say whether a table would have many more rows of each score's rarer labels.

    Beside a count of c, at odds of r, it would have such a row with a chance of ``1 - exp(-c r)``.
    """
    pair_weight, total = (np.bincount(index, w)[index] for index in (pair, score))
    is_commoner = 2 * pair_weight > total
    expected = -np.expm1(-w * (total - pair_weight) / pair_weight)[is_commoner].sum()
    return bool(np.count_nonzero(~is_commoner) + _FEWEST_SAMPLED < 0.7 * expected)


def infer_weight_kind(rows: Rows) -> WeightKind:
    """Infer the kind of whole-number weights, by the rules in this module's docstring."""
    rows = rows.sample(len(rows))  # of lazy rows, the stored sample, which spares a pass
    if rows.x is None or rows.y is None:
        return "unclear"
    key, y, w, *segments = _window_columns(rows)
    if rows.has_soft_labels or not (rows.has_classes or rows.is_multilabel):
        events = y * w
        are_whole = np.abs(events - events.round()) <= 5e-4 * w  # shares may have three decimals
        return "frequency" if rows.unit_targets and are_whole.all() else "unclear"
    labels, sizes = np.unique(y, return_counts=True)
    if (labels.size < 2 and len(rows) <= _SAMPLE_ROWS) or not y.size:
        return "unclear"
    order = np.lexsort((y, key, *segments))
    key, y, w, *segments = (column[order] for column in (key, y, w, *segments))
    is_new_score = _differs(key, *segments)
    is_new_pair = is_new_score | _differs(y)
    score = np.cumsum(is_new_score) - 1
    is_paired = (np.bincount(score, is_new_pair) > 1)[score]
    label = np.searchsorted(labels, y)
    is_rare = (label != np.bincount(label, w).argmax()) | (labels.size == 1)
    are_paired = w[is_rare & is_paired].sum() >= _PAIRED_SHARE * w[is_rare].sum()
    is_no_accident = is_paired.sum() >= _FEWEST_PAIRED or is_paired.mean() >= 0.6
    if are_paired and is_no_accident and is_new_pair.all():
        return "frequency"
    if y.size < _FEWEST_SAMPLED:
        return "unclear"
    is_heavy = w.mean() > LIGHT_COUNT
    go_by_label = np.allclose(w, (np.bincount(label, w) / sizes)[label])
    if go_by_label and (is_heavy or w.min() < w.max()):
        return "sampling"
    have_own_scores = not are_paired and 2 * is_new_pair.sum() > y.size
    are_sampled = have_own_scores or _lack_rarer_rows(w, score, np.cumsum(is_new_pair) - 1)
    return "sampling" if are_sampled and is_heavy else "unclear"


_WEIGHT_BINADES = 1200
"""With the limit on targets, this keeps sums of weighted squares from overflowing or vanishing."""


@set_module("calibre.weights")
@dataclass(frozen=True, eq=False)
class DeclaredWeights(Declared):
    """Weights with their kind."""

    kind: WeightKind
    outcome: str = ""
    """For censoring weights, the event and the horizon in words."""
    average_one: bool = False
    """Whether they are censoring weights alone, whose mean is 1 in any stratum."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(on_host("sample_weight", self.values), dtype, copy=copy)


def undeclared(weights: Any) -> Any:
    return weights.values if isinstance(weights, DeclaredWeights) else weights


def kind_of(weights: Any) -> WeightKind | None:
    return weights.kind if isinstance(weights, DeclaredWeights) else None


def check_weights_are_clear(rows: Rows) -> None:
    """Refuse weights of an unclear kind, for a result that has an interval or a test."""
    if rows.weight_kind == "unclear":
        raise ValueError(UNCLEAR_WEIGHTS)


def with_inferred_weight_kind(rows: R, has_labels: bool = True) -> R:
    """Infer the kind of undeclared weights that could be counts."""
    heaviest = rows.weight_range[1] * rows.weight_unit
    is_settled = rows.weight_kind in ("frequency", "sampling")
    if is_settled or heaviest <= 1 or rows.count_unit != rows.weight_unit:
        return rows
    return replace(rows, weight_kind=infer_weight_kind(rows) if has_labels else "unclear")


def with_weights(rows: Rows, array: Array, kind: WeightKind | None) -> Rows:
    """Return the rows with these weights, after checking them and their declared ``kind``."""
    rows = replace(_with_checked_weights(rows, array), weight_kind=kind)
    if kind == "frequency" and (rows.count_unit is None or rows.count_unit != rows.weight_unit):
        low, high = (weight * rows.weight_unit for weight in rows.weight_range)
        raise ValueError(
            "sample_weight must hold whole numbers that total under 2**53 to be frequency_weights, "
            f"found others, from {low:g} to {high:g}. For weights that are not counts, use "
            "sampling_weights."
        )
    return rows


def _with_checked_weights(rows: Rows, array: Array) -> Rows:
    source, name = rows.source, "sample_weight"
    w = widened(source, array)
    least, high = finite_range(source, name, w)
    if least < 0:
        refuse_values(source, name, "must not be negative", w, lambda xp, a: a < 0)
    if high == 0:
        raise ValueError(f"{name} must have a positive value, found all zeros.")
    if least == high:
        return replace(rows, weight_unit=high)

    def lightest(be: Backend, piece: Array) -> float:
        positive = piece + high * be.widen(piece == 0)  # where() is slow on scattered zeros
        return float(be.xp.min(positive)) if piece.shape[0] else high

    low = least or source.reduce(min, lightest, w)
    small, large = math.frexp(low)[1], math.frexp(high)[1]
    if large - small > _WEIGHT_BINADES:
        raise ValueError(
            f"{name} spans too wide a range to be summed in float64, from {low:g} to {high:g}. "
            "Set the negligible weights to zero."
        )
    unit = 1.0
    if small < -200 or large > 200:
        unit = math.ldexp(0.5, (small + large) // 2)  # a power of two, so dividing is exact
        w = source.map(lambda _, part: part / unit, w)
    extent = (low / unit, high / unit)
    return replace(rows, w=w, weight_unit=unit, weight_range=extent, has_weightless=least == 0)
