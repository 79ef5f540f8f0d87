"""Validate scores together with their targets, weights, groups and segments.

Every public call checks its rows here, once. Inner code takes the resulting ``Rows`` on trust.
The warnings at the end are for input that is valid, but probably not what the caller meant.
"""

import math
import numbers
from dataclasses import replace
from typing import Any, NamedTuple

from .._sources.memory import RowSource
from .._types import Array
from .._utils.messages import warn
from ..backends._api import (
    Backend,
    as_array,
    each_piece,
    frames,
    half_precision_view,
    significand_bits,
)
from .columns import (
    Range,
    check_column,
    check_indexes,
    check_length,
    check_scores,
    finite_range,
    names_of,
    paired_by_name,
    widened,
)
from .kind import check_probability_range, check_row_sums, clipped_to_unit
from .labels import check_groups, is_column_of
from .other_class import needs_other_class, rows_with_other_class
from .rows import R, Rows, is_whole
from .segments import Segments, check_segments
from .weights import kind_of, undeclared, with_inferred_weight_kind, with_weights

GAPS = " If some of a row's labels are unknown, pass their mark as ignore_index, such as -1 or NaN."
# With the limit on weights, no sum of weight times squared target can overflow or vanish.
_LARGEST_TARGET = 1e50
NAMES = "y_pred", "y_true"


class Data(NamedTuple):
    """The data arguments of a public call, not yet checked."""

    scores: Any
    labels: Any
    weights: Any = None
    groups: Any = None
    segments: Any = None
    names: tuple[str, str] = NAMES
    """What the call's signature names the scores and the labels."""
    has_labels: bool = True

    @property
    def by_name(self) -> dict[str, Any]:
        named = dict(zip(self.names, (self.scores, self.labels), strict=True))
        return named | {"sample_weight": undeclared(self.weights), "groups": self.groups}


def check_ignore_index(ignore_index: Any) -> float:
    """Return the value that marks an unknown label. A saved file has NaN as text."""
    is_nan = isinstance(ignore_index, numbers.Real) and math.isnan(ignore_index)
    if is_nan or ignore_index == "nan":
        return math.nan
    if not isinstance(ignore_index, numbers.Integral) or ignore_index in (0, 1):
        raise ValueError(
            f"ignore_index must be NaN, or an integer other than 0 and 1; found {ignore_index!r}."
        )
    return float(ignore_index)


def _without_gaps(
    source: RowSource, name: str, labels: Array | None, ignore_index: Any, multilabel: bool | None
) -> tuple[Array, Array]:
    """Return multi-label targets with 0 for the unknown ones, and a mask of the known."""
    mark = check_ignore_index(ignore_index)
    if labels is None or labels.ndim != 2:
        raise ValueError(
            f"ignore_index needs several labels a row, found one in {name}. Drop such rows with "
            "calibre.as_rows(scores, labels, ignore_index=...)."
        )
    source.require_arrays("Leaving out unknown labels")
    xp = source.backend.xp
    values = xp.astype(labels, xp.float32, copy=False) if labels.dtype != xp.float64 else labels
    known = ~xp.isnan(values) & (values != mark)
    if not bool(xp.any(known)):
        raise ValueError(f"{name} must have a known label, found only ignore_index.")
    values = xp.where(known, values, xp.zeros_like(values))
    if multilabel:
        return values, known
    is_padding = ~xp.any(known, axis=1)
    is_one_hot = xp.all(known, axis=1) & (xp.sum(values, axis=1) == 1)
    if multilabel is False or bool(xp.all(is_one_hot | is_padding)):
        raise ValueError(
            "ignore_index needs several labels a row, but these are one-hot. Drop the padding with "
            "calibre.as_rows(scores, labels, class_axis=-1, ignore_index=...). If a row may have "
            "any number, say so with multilabel=True or average='micro'."
        )
    return values, known


def refuse_follow_up(name: str, labels: Any, may_be_matrix: bool) -> None:
    """Refuse labels that are scikit-survival's records, or a frame of times and events."""
    fields = getattr(getattr(labels, "dtype", None), "names", None)
    names = fields or frames.column_texts(labels) or ()
    if len(names) == 2 and (fields or {"time", "duration"} & {*names} or not may_be_matrix):
        raise ValueError(
            f"{name} must hold labels, found the columns {names}. For times and events, use "
            "labels, weights = calibre.outcome_at_horizon(time, event, horizon, scores)."
        )


def check_unit_targets(rows: Rows, user: str) -> None:
    if not rows.unit_targets:
        raise ValueError(
            f"y must hold 0/1 labels or targets in [0, 1] for {user}, found values from "
            f"{rows.y_range[0]:g} to {rows.y_range[1]:g}.{advice_on_targets(rows, 'y')}"
        )


def _as_int64(be: Backend, labels: Array) -> Array:
    return be.xp.astype(labels, be.xp.int64, copy=False)


def _check_targets(
    source: RowSource, name: str, array: Array, n_classes: int, has_other_class: bool
) -> tuple[Array, Range]:
    """Return one column of 0/1 labels, class numbers or real targets, and its range."""
    xp = source.backend.xp
    if not n_classes and (labels := source.binary_labels(array)) is not None:
        return labels, (0.0, 1.0)
    if array.dtype == xp.bool:
        array = widened(source, array)
    low, high = finite_range(source, name, array)
    if n_classes:
        whole = xp.isdtype(array.dtype, "integral") or is_whole(source, array)
        if not whole or low < 0 or high >= n_classes + has_other_class:
            unlisted = f" Give an answer that is not listed the label {n_classes}."
            raise ValueError(
                f"{name} must hold integer class labels from 0 to {n_classes - 1}, one for each "
                f"column, found {'values' if whole else 'fractions'} from {low:g} to {high:g}."
                + (unlisted if has_other_class and low != -100 else advice_on_ignored(low, high))
            )
        return source.map(_as_int64, array, dtype=xp.int64, same_values=True), (low, high)
    if max(-low, high) > _LARGEST_TARGET:
        raise ValueError(
            f"{name} must be at most {_LARGEST_TARGET:g} in magnitude, found values from "
            f"{low:g} to {high:g}. Rescale it."
        )
    return widened(source, array), (low, high)


def _check_label_matrix(
    source: RowSource, name: str, given: Any, n_classes: int, bits: int, multilabel: bool | None
) -> tuple[Array, Range]:
    """Return one-hot rows as class numbers, soft labels as they are, and any other 0/1 as uint8.

    ``multilabel`` demands that last form, forbids it or, as ``None``, allows it.
    """
    xp = source.backend.xp
    if given.shape[1] != n_classes:
        raise ValueError(
            f"{name} must hold class numbers, or one-hot or soft labels with one column for each "
            f"of the {n_classes} classes, found shape {tuple(given.shape)}."
        )

    def is_one_hot(be: Backend, piece: Array) -> bool:
        ones = be.xp.astype(piece, be.xp.float64) == 1
        only_ones = be.xp.all(be.xp.astype(piece, be.xp.bool) == ones)
        return bool(only_ones) and bool(be.xp.all(be.xp.count_nonzero(ones, axis=1) == 1))

    def class_numbers(be: Backend, part: Array) -> Array:
        def top(be: Backend, piece: Array) -> Array:
            return _as_int64(be, be.xp.argmax(be.widen(piece), axis=1))

        return be.xp.concat(each_piece(be, top, part))

    if not multilabel and source.reduce(all, is_one_hot, given):
        labels = source.map(class_numbers, given, dtype=xp.int64, ndim=1, sampled=True)
        return labels, (0.0, n_classes - 1.0)
    if multilabel is not False and source.in_memory:
        flags = source.binary_labels(source.backend.compact(xp.reshape(given, (-1,))))
        if flags is not None:
            return xp.reshape(flags, given.shape), (0.0, 1.0)
    if multilabel:
        raise ValueError(
            f"{name} must hold only 0 and 1 for several labels a row, found others.{GAPS}"
        )
    low, high = source.extent(given)
    if multilabel is None and not (low > -0.5 and high < 1.5):
        raise ValueError(
            f"{name} must hold labels in [0, 1], and no NaN or infinity; found values from {low:g} "
            f"to {high:g}.{GAPS}"
        )
    soft = given if given.dtype == xp.float32 else widened(source, given)
    if check_probability_range(name, finite_range(source, name, soft)):
        soft = clipped_to_unit(source, soft)
    if source.in_memory:
        hint = " For several labels a row, see MultiLabelCalibrator."
    else:
        hint = " Several labels a row must be in memory: call .compute() on them first."
    check_row_sums(source, name, soft, bits, hint)
    return soft, (0.0, 1.0)


def _check_follow_up_of(segments: Segments, rows: Rows) -> None:
    """Refuse censoring weights that a segment has passed to others, as a recent cohort does.

    Weights that allow for the segments have the same mean in each. Otherwise a segment keeps its
    early events and loses its non-events, so that its rate looks far too high.
    """
    be, w = rows.backend, rows.w
    assert w is not None
    terms = be.xp.stack([be.xp.ones_like(w), w, w * w])
    count, total, squares = be.to_host(be.bin_sum(segments.codes, terms, len(segments)))
    mean = total.sum() / count.sum()
    variance = max(squares.sum() / count.sum() - mean**2, 0.0)
    deviations = math.sqrt(2 * math.log(100 * len(segments)))  # under 0.1% over all the segments
    excess = (0.98 * mean * count - total) - deviations * (variance * count) ** 0.5
    if excess.max() > 0:
        raise ValueError(
            f"The segment {segments.labels[excess.argmax()]!r} was censored sooner than these "
            "weights allow for. Pass the same segments to outcome_at_horizon, and leave out any "
            "that nobody followed to the horizon."
        )


def with_segments(rows: R, segments: Any, named: dict[str, Any], weights: Any) -> R:
    """Return the rows with their segments. ``named`` has the other arguments, scores first."""
    x_name = next(iter(named))
    columns = check_segments(rows.backend, "segments", segments, x_name, len(rows), named, rows.w)
    if getattr(weights, "average_one", False) and rows.has_weightless:
        for column in columns:
            _check_follow_up_of(column, rows)
    return replace(rows, segments=tuple(columns))


def _zeros(be: Backend, x: Array) -> Array:
    return be.xp.zeros(x.shape[0], dtype=be.xp.uint8, device=be.device)


def check_rows(
    source: RowSource,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    matrix: bool | None = False,
    names: tuple[str, str] = ("X", "y"),
    multilabel: bool | None = False,
    segments: Any = None,
    keep_halves: bool = False,
    are_logs: bool = False,
    is_for_folds: bool = False,
    ignore_index: Any = None,
    has_labels: bool = True,
    reads_groups: bool = True,
) -> Rows:
    """Check scores, targets, weights and groups, and bring them to the scores' device.

    ``matrix`` and ``multilabel`` require that form, forbid it or, as ``None``, allow it. With
    ``keep_halves``, a half-precision matrix is not copied to float32, and comes as ``RowView``.
    With ``are_logs``, top-k log-probabilities get an "other" class. ``is_for_folds`` silences
    warnings about the scores, for a caller that only makes folds. Without ``has_labels``, all
    targets are 0.
    Unless the caller ``reads_groups``, only their length is checked; see ``Rows.with_groups``.
    """
    x_name, y_name = names
    kind = kind_of(sample_weight)
    columns = frames.column_names(X) if matrix is False else names_of(X)
    if matrix is not False:
        y = paired_by_name(x_name, X, y_name, y)
    named = {x_name: X, y_name: y, "sample_weight": undeclared(sample_weight), "groups": groups}
    index = check_indexes(named)
    X, y, aligned_weight, groups = source.align(named)
    if keep_halves and source.in_memory:
        X = half_precision_view(source.backend, x_name, X)
    x, x_range, was_column = check_scores(source, x_name, X, matrix=matrix, are_logs=are_logs)
    length = x.shape[0]
    n_classes = x.shape[1] if x.ndim == 2 else 0
    if not has_labels:
        y = source.map(_zeros, x, dtype=source.backend.xp.uint8, ndim=1, sampled=True)
    if not multilabel:
        refuse_follow_up(y_name, named[y_name], n_classes > 0)
    y = source.column(y_name, y) if n_classes else y
    known = None
    if ignore_index is not None:
        y, known = _without_gaps(source, y_name, y if n_classes else None, ignore_index, multilabel)
        multilabel = True
    has_other_class = False
    if n_classes and not multilabel:
        has_other_class = needs_other_class(source, x_name, named[x_name], x, x_range, are_logs)
    if n_classes and y.ndim == 2 and y.shape[1] > 1:
        check_length(y_name, y.shape[0], x_name, length)
        label_bits = significand_bits(named[y_name])
        targets, y_range = _check_label_matrix(source, y_name, y, n_classes, label_bits, multilabel)
        x = as_array(x) if targets.ndim == 2 else x
    elif multilabel:
        raise ValueError(
            f"{y_name} must have the (n, L) shape of {x_name} for several labels a row."
        )
    elif not has_labels:
        targets, y_range = y, (0.0, 1.0)
    else:
        targets = check_column(source, y_name, y, x_name, length)
        targets, y_range = _check_targets(source, y_name, targets, n_classes, has_other_class)
    codes: Any = None
    unread_groups = None
    if not source.in_memory and groups is not None:
        # The labels stay in their parts, and are hashed there.
        codes = check_column(source, "groups", groups, x_name, length)
    elif not reads_groups and is_column_of(length, groups):
        unread_groups = groups
    else:
        codes = check_groups(groups, x_name, length)
    rows = Rows(
        source,
        x,
        targets,
        x_range,
        y_range,
        groups=codes,
        unread_groups=unread_groups,
        was_column=was_column,
        names=columns,
        index=index,
        known=known,
    )
    if has_other_class and rows.has_classes:
        rows = rows_with_other_class(rows, may_warn=not is_for_folds)
    if aligned_weight is not None:
        weights = check_column(source, "sample_weight", aligned_weight, x_name, length)
        rows = with_weights(rows, weights, kind)
    if segments is not None:
        source.require_arrays("A fit by segment")
        if n_classes:
            raise ValueError(f"segments need one column of scores, found {n_classes}.")
        rows = with_segments(rows, segments, named, sample_weight)
    # Under ten rows, scores may be all 0 and 1 by chance.
    if has_labels and y_name == "y" and length >= 10 and not n_classes:
        warn_if_swapped(rows, names)
    return with_inferred_weight_kind(rows, has_labels and not is_for_folds)


def warn_if_swapped(rows: Rows, names: tuple[str, str]) -> None:
    """Warn if the scores look like labels and the targets like scores."""
    if rows.has_classes or rows.x_range != (0, 1) or rows.source.binary_labels(rows.x) is None:
        return
    if rows.unit_targets or not _has_two_values(rows):
        first = "Labels come first here." if names[0] == "y_pred" else "Scores come first here."
        warn(
            f"{names[0]} holds only 0 and 1, and {names[1]} holds other values, so the two "
            f"arguments may be swapped. {first}"
        )


_IGNORED_LABELS = (-100, 255)
"""The labels that torch and segmentation masks give to elements that do not count."""


def _count_between(rows: Rows, low: float, high: float) -> int:
    def between(be: Backend, y: Array) -> int:
        return be.count_nonzero((y > low) & (y < high))

    return rows.source.reduce(sum, between, rows.y)


def _has_two_values(rows: Rows) -> bool:
    low, high = rows.y_range
    return low < high and not _count_between(rows, low, high)


def advice_on_ignored(low: float, high: float) -> str:
    """Return a remedy for labels whose range shows a mark for rows to skip, or else nothing."""
    marks = [mark for mark in (*_IGNORED_LABELS, -1) if mark == (low if mark < 0 else high)]
    if not marks:
        return ""
    return (
        f" If {marks[0]} marks rows that do not count, drop them with "
        f"calibre.as_rows(scores, labels, ignore_index={marks[0]})."
    )


def advice_on_targets(rows: Rows, name: str) -> str:
    """Return the remedy for one column of targets that are not 0/1 labels."""
    low, high = rows.y_range
    is_coding = _has_two_values(rows)
    if (low, high) in ((-100, 0), (-100, 1), (0, 255), (-1, 1)) and not is_coding:
        return advice_on_ignored(low, high)
    if is_coding or rows.unit_targets:
        return f" Convert a coding such as -1/1 or 1/2 with {name} == positive_label."
    return (
        " For counts or amounts, use IsotonicCalibrator, SplineCalibrator(link='identity') or "
        "compare_calibrators. For events out of trials, give each score a row of events and a row "
        f"of others, with frequency_weights. For one of several classes, pass {name} == its label."
    )


def warn_of_label_coding(rows: Rows) -> None:
    """Warn of targets that are labels in a coding other than 0/1."""
    low, high = rows.y_range
    marked: dict[Range, Range] = {(-100, 1): (-100, 0), (0, 255): (1, 255)}
    if (gap := marked.get(rows.y_range)) and not rows.n_classes and not _count_between(rows, *gap):
        warn(
            f"y runs from {low:g} to {high:g}, which were taken for real values."
            f"{advice_on_ignored(low, high)}"
        )
    if not rows.n_classes and rows.y_range in ((1, 2), (-1, 1)) and _has_two_values(rows):
        warn(
            f"y holds only {low:g} and {high:g}, which were taken for real values, so the results "
            f"are not probabilities. If they are labels, pass y == {high:g}."
        )
