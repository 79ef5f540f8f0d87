"""The rules for segments: one or more columns of labels, each numbered."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._types import Array
from ..backends._api import Backend, frames
from .columns import check_indexes, check_length
from .labels import number_integers, number_labels, objects


@dataclass(frozen=True, eq=False)
class Segments:
    """One column of labels, or the combinations of several."""

    labels: tuple[Hashable, ...]
    ordered: bool
    """As in :class:`Numbered`."""
    codes: Array
    """Each row's position in ``labels``, as contiguous int32 on the backend. Never write to it."""
    names: tuple[Hashable, ...]
    """Of each column; ``None`` for one that has no name."""

    def __len__(self) -> int:
        return len(self.labels)


def check_segments(
    be: Backend,
    name: str,
    labels: Any,
    other: str,
    length: int,
    paired: Mapping[str, Any] | None = None,
) -> list[Segments]:
    """Number each column of labels, which must be as long as the argument named ``other``.

    Several columns come as a frame, a 2-D array, or a dict or list of columns. ``paired`` holds the
    call's other arguments by name, whose indexes must agree with those of the labels.
    """
    columns = named_columns(labels)
    if not columns:
        raise ValueError(f"{name} must have at least one column of labels, found none.")
    found = []
    for at, (key, column) in enumerate(columns):
        title = name if len(columns) == 1 else f"{name}[{at if key is None else key!r}]"
        check_indexes({**(paired or {}), title: column})
        check_length(title, _length(title, column), other, length)
        distinct, ordered, codes, home = number_labels(title, column)
        with home.scope():
            codes = home.compact(home.xp.astype(codes, home.xp.int32, copy=False))
        found.append(Segments(tuple(distinct), ordered, be.receive(home, codes), (key,)))
    return found


def combined(be: Backend, columns: Sequence[Segments]) -> Segments:
    """Return a segment for each combination that occurs, labelled by a tuple, in sorted order."""
    if len(columns) == 1:
        return columns[0]
    xp = be.xp
    codes = columns[0].codes
    positions = [np.arange(len(columns[0]))]
    for column in columns[1:]:
        pairs = xp.astype(codes, xp.int64) * len(column) + xp.astype(column.codes, xp.int64)
        distinct, codes = number_integers(be, pairs)
        before, own = np.divmod(distinct, len(column))
        positions = [*(earlier[before] for earlier in positions), own]
    parts = (objects(c.labels)[at] for c, at in zip(columns, positions, strict=True))
    names = tuple(name for column in columns for name in column.names)
    ordered = any(column.ordered for column in columns)
    return Segments(tuple(zip(*parts, strict=True)), ordered, codes, names)


def named_columns(labels: Any) -> list[tuple[Hashable, Any]]:
    """Return each column with its name."""
    if isinstance(labels, Mapping):
        return list(labels.items())
    if (columns := frames.named_columns(labels)) is not None:
        return columns
    if isinstance(labels, np.ndarray) and labels.dtype.names:
        return [(key, labels[key]) for key in labels.dtype.names]
    shape = tuple(getattr(labels, "shape", ()))
    if len(shape) == 2:
        return [(None, labels[:, at]) for at in range(shape[1])]
    is_list = isinstance(labels, list | tuple) and len(labels) > 0
    if is_list and all(len(getattr(item, "shape", ())) == 1 for item in labels):
        return [(_name_of(column), column) for column in labels]
    return [(_name_of(labels), labels)]


def _name_of(column: Any) -> Hashable:
    name = None if hasattr(column, "numblocks") else getattr(column, "name", None)  # a graph's key
    return name if isinstance(name, str) and name else None


def _length(name: str, column: Any) -> int:
    if hasattr(column, "shape"):
        if len(column.shape) == 1:
            return int(column.shape[0])
        found = f"shape {tuple(column.shape)}"
    elif isinstance(column, str | bytes):
        found = f"{column!r}. Pass the column itself, such as frame[{column!r}]"
    elif isinstance(column, Sequence) or frames.is_shapeless_column(column):
        return len(column)
    else:
        found = type(column).__name__
    raise ValueError(f"{name} must hold one label a row, in one column or several, found {found}.")
