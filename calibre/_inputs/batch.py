"""Turn a network's batch into rows, together with its labels, weights, groups and segments.

Scores may have extra axes, such as (batch, class, height, width), and labels may be one-hot. The
labels of a causal language model are its inputs, and so belong one step earlier.
"""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._types import Array
from ..backends._api import (
    as_library_array,
    backend_for,
    flat_rows,
    is_device_array,
    is_lazy,
    library_of,
    on_host,
    without_label,
)
from .checks import refuse_follow_up
from .columns import Declared, check_indexes, paired_by_name
from .options import check_flag, check_integer

_CORNER = 4
"""The one-hot test first reads this many positions on each axis, which settles most batches."""


def check_class_axis(class_axis: Any, shape: tuple[int, ...]) -> int:
    """Return the axis, counted from the front."""
    if not shape:
        raise ValueError("class_axis needs scores with at least one axis, found a scalar.")
    return check_integer("class_axis", class_axis, -len(shape), len(shape) - 1) % len(shape)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]


def _class_axis_of(scores: Array, labels: Array, class_axis: int | None) -> int | None:
    """Check that labels pair with scores; return the axis of the classes, if they have one."""
    shape = tuple(scores.shape)
    label_shape = tuple(labels.shape)
    if class_axis is None:
        if _squeezed(shape) == _squeezed(label_shape):
            return None
        if len(shape) == 2 and label_shape == shape[:1]:
            return 1  # rows and classes already
        raise ValueError(
            f"scores and labels must have one shape, found {shape} and {label_shape}. If the "
            "scores have an axis of classes, name it with class_axis."
        )
    axis = check_class_axis(class_axis, shape)
    expected = shape[:axis] + shape[axis + 1 :]
    if _squeezed(expected) != _squeezed(label_shape):
        raise ValueError(
            f"labels must have shape {expected}, that of the scores {shape} less class_axis="
            f"{class_axis}; found {label_shape}."
        )
    return axis if shape[axis] > 1 else None


def like_labels(name: str, values: Array, labels: Array) -> Array:
    """Broadcast values to the labels' shape. They have that shape, or that of the leading axes."""
    shape = tuple(labels.shape)
    given = tuple(values.shape)
    xp = library_of(values)
    if _squeezed(given) == _squeezed(shape):
        return xp.reshape(values, shape)
    if not given or given != shape[: len(given)]:
        raise ValueError(
            f"{name} must have the shape of the labels, {shape}, or of their leading axes; found "
            f"{given}."
        )
    return xp.broadcast_to(xp.reshape(values, given + (1,) * (len(shape) - len(given))), shape)


def _sums_to_one(labels: Array, axis: int, ignore_index: int | None) -> bool:
    """Say whether labels sum to 1 along an axis, as one-hot and smoothed class labels do."""
    if labels.ndim < 2 or labels.shape[axis] < 2:
        return False
    xp = library_of(labels)
    corner = [slice(min(_CORNER, length)) for length in labels.shape]
    corner[axis] = slice(None)
    with backend_for(labels).scope():
        for region in (labels[tuple(corner)], labels):
            values = xp.astype(region, xp.float32)
            passes = xp.abs(xp.sum(values, axis=axis) - 1) <= 0.02
            if ignore_index not in (None, 0, 1):
                passes = passes | xp.all(values == ignore_index, axis=axis)
            if not bool(xp.all(passes)):
                return False
    return True


def _class_numbers(labels: Array, class_axis: int, ignore_index: int | None) -> Array:
    """Convert labels that are one-hot along ``class_axis`` to class numbers."""
    axis = check_class_axis(class_axis, tuple(labels.shape))
    if labels.shape[axis] == 1:
        return labels
    xp = library_of(labels)
    with backend_for(labels).scope():
        values = xp.astype(labels, xp.float32)
        is_binary = xp.all((values == 0) | (values == 1), axis=axis)
        is_one_hot = is_binary & (xp.sum(values, axis=axis) == 1)
        numbers = xp.argmax(values, axis=axis)
        if ignore_index not in (None, 0, 1):
            is_ignored = xp.any(values == ignore_index, axis=axis)
            is_one_hot = is_one_hot | is_ignored
            numbers = xp.where(is_ignored, xp.full_like(numbers, ignore_index), numbers)
        if not bool(xp.all(is_one_hot)):
            raise ValueError(
                f"labels with the shape of the scores must be one-hot along class_axis={class_axis}"
                ", found others. For soft labels pass their argmax; if an element may have "
                "several labels, leave out class_axis."
            )
    return numbers


_TESTED_TOKENS = 512
"""The test reads this many tokens, from the start of the data."""
_DEVIATIONS = 4.5
"""At this threshold, McNemar's test refuses a model that only guesses once in 300,000 tries."""


def _shifted(scores: Array, labels: Array, class_axis: int | None) -> tuple[Array, Array]:
    """Return views that pair each score with the next label, along the labels' last axis."""
    axes = [axis for axis in range(scores.ndim) if axis != class_axis]
    if labels.ndim != len(axes) or not axes or labels.shape[-1] != scores.shape[axes[-1]]:
        raise ValueError(
            "shift_labels needs labels with the axes of the scores, less any classes, and time "
            f"last; found shapes {tuple(labels.shape)} and {tuple(scores.shape)}."
        )
    return scores[(*[slice(None)] * axes[-1], slice(-1), ...)], labels[..., 1:]


def _top_classes(rows: Array) -> np.ndarray:
    """Return each row's argmax, on the host. Half precision is widened a few rows at a time."""
    xp = library_of(rows)
    n_rows = rows.shape[0]
    dtype = xp.float64 if rows.dtype == xp.float64 else xp.float32
    with backend_for(rows).scope():
        pieces = (rows[at : min(at + 64, n_rows), :] for at in range(0, n_rows, 64))
        tops = [xp.argmax(xp.astype(piece, dtype, copy=False), axis=1) for piece in pieces]
        return on_host("scores", xp.concat(tops))


@dataclass
class ShiftTest:
    """McNemar's test of whether the top class matches the neighbouring label more than its own.

    The neighbour is the next label, or the previous one if the labels were shifted already. Only
    positions where the two labels differ count, since text has runs of spaces.
    """

    is_shifted: bool
    n_tokens: int = 0
    n_changes: int = 0
    own_matches: int = 0
    neighbour_matches: int = 0

    def _count(self, scores: Array, labels: Array, axis: int, ignore_index: int | None) -> None:
        scores = library_of(scores).moveaxis(scores, axis, -1)
        if tuple(labels.shape) != scores.shape[:-1] or scores.ndim < 2 or labels.shape[-1] < 2:
            return
        tokens = on_host("labels", labels)
        step = -1 if self.is_shifted else 1
        padding = np.nan if ignore_index is None else ignore_index  # no token equals NaN
        for text in np.ndindex(tokens.shape[:-1]):
            if self.n_tokens >= _TESTED_TOKENS:
                break
            (known,) = np.nonzero(tokens[text] != padding)
            known = known[known < known[:1] + _TESTED_TOKENS - self.n_tokens]
            if known.size < 2:
                continue
            top = _top_classes(scores[(*text, slice(known[0], known[-1] + 1), ...)])
            top = top[known - known[0]][::step]
            given = tokens[text][known][::step]
            changes = given[:-1] != given[1:]
            self.n_changes += int(changes.sum())
            self.own_matches += int((top[:-1] == given[:-1])[changes].sum())
            self.neighbour_matches += int((top[:-1] == given[1:])[changes].sum())
            self.n_tokens += known.size

    def update(
        self, scores: Array, labels: Array, axis: int = -1, ignore_index: int | None = None
    ) -> None:
        """Count a batch, and refuse labels that are one step off, far beyond noise."""
        if self.n_tokens < _TESTED_TOKENS and labels.ndim <= 2:
            self._count(scores, labels, axis, ignore_index)
        own, neighbour = self.own_matches, self.neighbour_matches
        is_text = self.n_changes > self.n_tokens / 3  # and not a segmentation mask
        if is_text and neighbour - own > _DEVIATIONS * math.sqrt(neighbour + own):
            cause = "were shifted already" if self.is_shifted else "are a language model's inputs"
            raise ValueError(
                f"The labels must be what the scores predict, found them one step off: of "
                f"{self.n_changes} top classes, {own} match their label and {neighbour} the one "
                f"beside it. If the labels {cause}, pass shift_labels={not self.is_shifted}."
            )


def n_axes(values: Any) -> int:
    is_nested = isinstance(values, list | tuple) and len(values) > 0
    return 1 + n_axes(values[0]) if is_nested else len(getattr(values, "shape", ()))


@dataclass
class BatchLayout:
    """The options of ``as_rows``, with two checks that gather evidence over a run of batches.

    One finds labels that are one step off. The other finds labels that would be read as binary,
    but look one-hot. ``dataclasses.replace`` starts both afresh.
    """

    class_axis: int | None
    ignore_index: int | None
    shift_labels: bool

    def __post_init__(self) -> None:
        for name, value in (("class_axis", self.class_axis), ("ignore_index", self.ignore_index)):
            if isinstance(value, bool) or not isinstance(value, numbers.Integral | None):
                raise ValueError(f"{name} must be an integer or None, found {value!r}.")
        self.shift_labels = check_flag("shift_labels", self.shift_labels)
        self.shift_test = ShiftTest(self.shift_labels)
        self.one_hot_axes: list[int] | None = None
        """The axes along which every batch's labels sum to 1; ``None`` before the first batch."""

    def limit_one_hot_axes(self, axes: Iterable[int] | None) -> None:
        """Intersect ``one_hot_axes`` with the axes along which another batch sums to 1."""
        if axes is not None:
            earlier = (1, -1) if self.one_hot_axes is None else self.one_hot_axes
            self.one_hot_axes = [axis for axis in axes if axis in earlier]

    def check_not_one_hot(self) -> None:
        """Call this after the last batch, since one batch of events may be one-hot by chance."""
        if self.one_hot_axes:
            raise ValueError(
                "The labels have the scores' shape and sum to 1 along an axis, so they may be "
                f"one-hot. If so, pass class_axis={max(self.one_hot_axes)}. If each element is an "
                "event of its own, flatten both the scores and the labels."
            )

    def paired(
        self, scores: Any, labels: Any, names: tuple[str, str] = ("scores", "labels")
    ) -> tuple[Array, Array, int | None]:
        """Return the scores, a label for each of their elements, and the axis of any classes."""
        refuse_follow_up(names[1], labels, may_be_matrix=True)
        labels = as_library_array(names[1], paired_by_name(names[0], scores, names[1], labels))
        scores = as_library_array(names[0], scores)
        if self.class_axis is not None and tuple(labels.shape) == tuple(scores.shape):
            labels = _class_numbers(labels, self.class_axis, self.ignore_index)
        axis = _class_axis_of(scores, labels, self.class_axis)
        if self.shift_labels:
            scores, labels = _shifted(scores, labels, axis)
        may_be_one_hot = self.class_axis is None and self.one_hot_axes != []
        if may_be_one_hot and not is_lazy(labels) and math.prod(labels.shape):
            axes = (axis for axis in (1, -1) if _sums_to_one(labels, axis, self.ignore_index))
            self.limit_one_hot_axes(axes)
        return scores, labels, axis

    def column(self, name: str, given: Any, labels: Array) -> Any:
        """Return weights, groups or segments with an entry for each row, given paired labels."""
        if given is None:
            return None
        if isinstance(given, Mapping):
            return {key: self.column(name, values, labels) for key, values in given.items()}
        if isinstance(given, Declared):
            return replace(given, values=self.column(name, given.values, labels))
        values = as_library_array(name, given) if is_device_array(given) else np.asarray(given)
        if self.shift_labels and values.ndim == labels.ndim:
            values = values[..., 1:]
        values = flat_rows(like_labels(name, values, labels), None)
        if self.ignore_index is None:
            return values
        values = library_of(labels).asarray(values) if is_lazy(labels) else values
        return without_label(values, flat_rows(labels, None), self.ignore_index, is_lazy(labels))[0]

    def rows(self, scores: Any, labels: Any, others: Iterable[tuple[str, Any]]) -> tuple[Any, ...]:
        """Flatten the scores, the labels and other named columns, and drop the ignored rows."""
        scores, labels, axis = self.paired(scores, labels)
        rows = flat_rows(scores, axis), flat_rows(labels, None)
        if self.ignore_index is not None:
            rows = without_label(*rows, self.ignore_index, is_lazy(labels))
        return *rows, *(self.column(name, given, labels) for name, given in others)


def flattened(
    data: Any, class_axis: int | None, ignore_index: Any, shift: bool, multilabel: Any = False
) -> Any:
    """Return a call's ``Data`` with an entry for each row, and none for an ignored label."""
    layout = BatchLayout(class_axis, ignore_index, shift)
    if hasattr(data.scores, "__is_cached__"):
        raise ValueError(
            "scores must be an array, found a stream's column, which already holds rows. "
            "Give class_axis and ignore_index to stream() instead."
        )
    check_indexes(data.by_name)
    others = ("sample_weight", data.weights), ("groups", data.groups), ("segments", data.segments)
    if not multilabel or class_axis is None or shift:
        rows = layout.rows(data.scores, data.labels, others)
        layout.check_not_one_hot()
        if not any(map(is_lazy, rows[:2])):
            layout.shift_test.update(*rows[:2])
        return type(data)(*rows, *data[5:])
    scores = as_library_array("scores", data.scores)
    labels = as_library_array("labels", data.labels)
    _class_axis_of(scores, labels, None)  # which checks that the shapes agree
    axis = check_class_axis(class_axis, tuple(labels.shape))
    first_label = library_of(labels).moveaxis(labels, axis, 0)[0, ...]
    columns = (layout.column(name, given, first_label) for name, given in others)
    return type(data)(flat_rows(scores, axis), flat_rows(labels, axis), *columns, *data[5:])
