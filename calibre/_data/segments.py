"""Segment labels: the distinct ones in their natural order, and each row's number among them."""

import datetime
import numbers
import re
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._types import Array
from ..backends._api import HOST, Backend, is_device_array, native
from .columns import check_indexes, check_length

_LEAST_TABLE = 1 << 16
"""Integers that span no more than this, or than their rows, are numbered through a table."""
_SAMPLE = 1 << 17
_ISO_PERIOD = re.compile(r"\d{4}(-\d\d(-\d\d([T ][\d:.]+Z?)?)?|-?W\d\d|-?Q[1-4])")
"""Text such as 2024-03, 2024-03-31, 2024-W09 or 2024Q1, whose sorted order is that of time."""


@dataclass(frozen=True, eq=False)
class Segments:
    """One column of labels, or the combinations of several."""

    labels: tuple[Hashable, ...]
    """Those that occur, as Python values: sorted, or in the order of a column's categories.

    Labels that cannot be compared keep their order of appearance.
    """
    ordered: bool
    """Whether that order means something, as for numbers, times and ordered categories."""
    codes: Array
    """Each row's position in ``labels``, as contiguous int32 on the backend. Never write to it."""
    names: tuple[Hashable, ...]
    """Of each column; ``None`` for one that has no name."""

    def __len__(self) -> int:
        return len(self.labels)


class _Numbered(NamedTuple):
    labels: Sequence[Hashable]
    ordered: bool
    codes: Array
    backend: Backend = HOST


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
    call's other arguments by name, whose pandas indexes must agree with those of the labels.
    """
    columns = _split(labels)
    if not columns:
        raise ValueError(f"{name} must have at least one column of labels, found none.")
    found = []
    for at, (key, column) in enumerate(columns):
        title = name if len(columns) == 1 else f"{name}[{at if key is None else key!r}]"
        check_indexes({**(paired or {}), title: column})
        check_length(title, _length(title, column), other, length)
        distinct, ordered, codes, home = _number(title, column)
        with home.scope():
            codes = home.compact(home.xp.astype(codes, home.xp.int32, copy=False))
        found.append(Segments(tuple(distinct), ordered, be.receive(home, codes), (key,)))
    return found


def combined(be: Backend, columns: Sequence[Segments]) -> Segments:
    """Return a segment for each combination that occurs, labelled by a tuple, in sorted order."""
    if len(columns) == 1:
        return columns[0]
    xp, codes = be.xp, columns[0].codes
    positions = [np.arange(len(columns[0]))]
    for column in columns[1:]:
        pairs = xp.astype(codes, xp.int64) * len(column) + xp.astype(column.codes, xp.int64)
        distinct, codes = number_integers(be, pairs)
        before, own = np.divmod(distinct, len(column))
        positions = [*(earlier[before] for earlier in positions), own]
    parts = (_objects(c.labels)[at] for c, at in zip(columns, positions, strict=True))
    names = tuple(name for column in columns for name in column.names)
    ordered = any(column.ordered for column in columns)
    return Segments(tuple(zip(*parts, strict=True)), ordered, codes, names)


def number_integers(be: Backend, values: Array) -> tuple[np.ndarray, Array]:
    """Return the distinct integers, rising and on the host, and each row's int32 position there.

    The rows stay on their device, and are counted and not sorted.
    """
    xp, n_rows = be.xp, values.shape[0]
    if not n_rows:
        return np.empty(0, np.int64), xp.astype(values, xp.int32)
    low, high = map(int, be.extent(values))
    span = high - low + 1
    if span > min(max(n_rows, _LEAST_TABLE), 2**30) or max(-low, high) >= 2**53:
        return _number_sparse(be, values)
    if low:
        values = xp.astype(values, xp.int64, copy=False) - low
    codes = be.compact(xp.astype(values, xp.int32, copy=False))
    nothing = xp.zeros(n_rows, dtype=xp.uint8, device=be.device)
    counts = be.histogram(codes, (1, span), nothing, nothing, None, None, None).weight
    occurs = be.to_host(counts[0, :] > 0)
    if not occurs.all():
        codes = xp.take(be.from_host(np.cumsum(occurs, dtype=np.int32) - 1), codes)
    return np.flatnonzero(occurs) + low, codes


def _number_sparse(be: Backend, values: Array) -> tuple[np.ndarray, Array]:
    """Look the rows up among the values of a sample; only those that it missed are sorted."""
    xp = be.xp

    def positions(distinct: np.ndarray) -> Array:
        return xp.searchsorted(be.from_host(distinct[:-1]), values)

    values = be.compact(values)
    distinct = np.unique(be.to_host(be.compact(values[:: 1 + values.shape[0] // _SAMPLE])))
    codes = positions(distinct)
    missed = xp.nonzero(xp.take(be.from_host(distinct), codes) != values)[0]
    if missed.shape[0]:
        distinct = np.union1d(distinct, be.to_host(xp.unique_values(xp.take(values, missed))))
        codes = positions(distinct)
    return distinct, xp.astype(codes, xp.int32)


def _is_a(value: Any, library: str, *kinds: str) -> bool:
    """Test for a class of a library, without importing it."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, k) for k in kinds))


def _split(labels: Any) -> list[tuple[Hashable, Any]]:
    """Return each column with its name."""
    if isinstance(labels, Mapping):
        return list(labels.items())
    if _is_a(labels, "pandas", "MultiIndex"):
        return [(key, labels.get_level_values(at)) for at, key in enumerate(labels.names)]
    if _is_a(labels, "pandas", "DataFrame"):
        return list(labels.items())
    if _is_a(labels, "pyarrow", "Table", "RecordBatch"):
        return list(zip(labels.column_names, labels.columns, strict=True))
    if hasattr(type(labels), "columns"):
        return [(key, labels[key]) for key in labels.columns]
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
    name = getattr(column, "name", None)
    return name if isinstance(name, str) and name else None


def _length(name: str, column: Any) -> int:
    if hasattr(column, "shape"):
        if len(column.shape) == 1:
            return int(column.shape[0])
        found = f"shape {tuple(column.shape)}"
    elif isinstance(column, str | bytes):
        found = f"{column!r}. Pass the column itself, such as frame[{column!r}]"
    elif isinstance(column, Sequence) or _is_a(column, "pyarrow", "Array", "ChunkedArray"):
        return len(column)
    else:
        found = type(column).__name__
    raise ValueError(f"{name} must hold one label a row, in one column or several, found {found}.")


def _number(name: str, column: Any) -> _Numbered:
    if _is_a(column, "polars", "Series"):
        return _number_polars(name, column)
    if _is_a(column, "pyarrow", "Array", "ChunkedArray"):
        return _number_objects(name, column.to_pylist())
    if hasattr(type(column), "to_pandas") and not is_device_array(column):
        column = column.to_pandas()
    if hasattr(type(column), "factorize") and not isinstance(column.dtype, np.dtype):
        return _number_pandas(name, column)
    if is_device_array(column):
        home, array = native(name, column)
        with home.scope():
            if home.xp.isdtype(array.dtype, "integral"):
                distinct, codes = number_integers(home, array)
                return _Numbered(distinct.tolist(), True, codes, home)
            column = home.to_host(array)
    if isinstance(column, Sequence):  # NumPy would make 1 and "1" the same label
        return _number_objects(name, column)
    return _number_array(name, column)


def _missing(name: str, label: Any, position: Any) -> ValueError:
    return ValueError(
        f"{name} must not be missing, found {label} at position {position}. Give those rows a "
        "label of their own, or drop them from every argument."
    )


def _number_array(name: str, column: Any) -> _Numbered:
    if np.ma.is_masked(column):
        raise _missing(name, "a masked entry", np.ma.getmaskarray(column).argmax())
    array = np.asarray(column)
    kind = array.dtype.kind
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if kind in "fmM" and (missing := array != array).any():
        raise _missing(name, array[missing.argmax()], missing.argmax())
    if kind in "iub":
        distinct, codes = number_integers(HOST, array.astype(np.uint8) if kind == "b" else array)
        return _Numbered(distinct.astype(array.dtype).tolist(), kind != "b", codes)
    if kind in "mM":
        distinct, codes = number_integers(HOST, array.view(np.int64))
        return _Numbered(_times(distinct.view(array.dtype)), True, codes)
    if kind == "f":
        distinct, codes = _number_sparse(HOST, array)
        return _Numbered(distinct.tolist(), True, codes)
    return _number_objects(name, array)


def _times(values: np.ndarray) -> list[Any]:
    """Return dates, times or durations as Python's own, unless those would round them."""
    if np.datetime_data(values.dtype)[0] in ("ns", "ps", "fs", "as"):
        rounded = values.astype(f"{values.dtype.kind}8[us]")
        values = rounded if (rounded == values).all() else values
    plain = values.tolist()
    return list(values) if any(isinstance(label, int) for label in plain) else plain


def _number_pandas(name: str, column: Any) -> _Numbered:
    """Number a column of one of pandas' own types: categories, periods, text and so on."""
    array = getattr(column, "array", column)
    if not hasattr(array, "categories"):
        codes, distinct = array.factorize()
        _refuse_negative(name, array, codes)
        return _sorted(distinct.tolist(), codes)
    _refuse_negative(name, array, array.codes)
    used, codes = number_integers(HOST, array.codes)
    labels = array.categories[used].tolist()
    ordered = array.ordered or (_has_order(labels) and array.categories.is_monotonic_increasing)
    return _Numbered(labels, bool(ordered), codes)


def _refuse_negative(name: str, column: Any, codes: np.ndarray) -> None:
    """Refuse the missing labels, which pandas numbers -1."""
    if codes.size and codes.min() < 0:
        raise _missing(name, column[codes.argmin()], codes.argmin())


def _number_polars(name: str, column: Any) -> _Numbered:
    polars = sys.modules["polars"]
    if column.null_count():
        raise _missing(name, None, column.is_null().arg_max())
    if column.dtype.is_integer() or column.dtype.is_float() or column.dtype == polars.Boolean:
        return _number_array(name, column.to_numpy())
    if column.dtype == polars.String:
        column = column.cast(polars.Enum(column.unique()))
    elif column.dtype == polars.Enum:
        used, codes = number_integers(HOST, column.to_physical().to_numpy())
        return _Numbered(column.dtype.categories.gather(used).to_list(), True, codes)
    elif not (column.dtype.is_temporal() or column.dtype == polars.Categorical):
        return _number_objects(name, column.to_list())
    distinct, codes = number_integers(HOST, column.to_physical().to_numpy())
    example = np.empty(distinct.size, np.int64)
    example[codes] = np.arange(codes.size)
    return _sorted(column.gather(example).to_list(), codes)


def _objects(labels: Sequence[Any]) -> np.ndarray:
    """Return a 1-D array of the labels as they are, even if they are tuples."""
    return np.fromiter(labels, object, len(labels))


def _number_objects(name: str, labels: Any) -> _Numbered:
    pandas = sys.modules.get("pandas")
    try:
        if pandas is not None:
            array = labels.astype(object, copy=False) if hasattr(labels, "astype") else None
            codes, distinct = pandas.factorize(_objects(labels) if array is None else array)
            _refuse_negative(name, labels, codes)
            return _sorted(distinct.tolist(), codes)
        labels = labels.tolist() if isinstance(labels, np.ndarray) else labels
        number = {label: at for at, label in enumerate(dict.fromkeys(labels))}
    except TypeError as error:
        raise ValueError(
            f"{name} must hold one hashable label a row: {error}. Pass several columns as a dict."
        ) from error
    for label in number:
        if label is None or label != label:
            raise _missing(name, label, next(i for i, item in enumerate(labels) if item is label))
    codes = np.fromiter(map(number.__getitem__, labels), np.int32, len(labels))
    return _sorted(list(number), codes)


def _sorted(distinct: list[Any], codes: Any) -> _Numbered:
    """Renumber labels into their sorted order, if they have one."""
    scalars = np.number | np.bool_ | np.str_
    distinct = [
        label.item() if isinstance(label, scalars) and label.dtype.kind != "m" else label
        for label in distinct
    ]
    with suppress(TypeError):
        order = sorted(range(len(distinct)), key=distinct.__getitem__)
        rank = np.argsort(order).astype(np.int32)
        return _Numbered([distinct[at] for at in order], _has_order(distinct), rank[codes])
    return _Numbered(distinct, False, codes)


def _has_order(labels: Sequence[Any]) -> bool:
    """Say whether the labels are numbers, times or intervals."""
    kinds = numbers.Number | datetime.date | datetime.time | datetime.timedelta | np.datetime64

    def has_order(label: Any) -> bool:
        if isinstance(label, str):
            return _ISO_PERIOD.fullmatch(label) is not None
        if isinstance(label, kinds):
            return not isinstance(label, bool)
        return _is_a(label, "pandas", "Period", "Interval")

    return all(map(has_order, labels))
