"""All that the library knows of pandas, Polars, PyArrow, DuckDB and cuDF.

A value is tested only against the libraries already imported, since no other can have made it.

Narwhals would not make this file shorter. Its version 2.31 refuses repeated column names, wraps no
``pyarrow.Array``, reads a column named ``*`` as a pattern, and encodes Polars' categories and dates
two to three times as slowly.
"""

import importlib
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

FRAME_LIBRARIES = ("pandas", "polars")
"""The libraries whose frames ``set_output`` can return."""


def _is_a(value: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))


def is_missing(value: Any) -> bool:
    """Say whether one value is ``None``, NaN, or pandas' ``NA`` or ``NaT``."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def is_span(value: Any) -> bool:
    """Say whether one value is a period or an interval."""
    return _is_a(value, "pandas", "Period", "Interval")


def index_of(value: Any) -> Any:
    """Return the row labels of a column or frame that has them, and otherwise ``None``."""
    return value.index if _is_a(value, "pandas", "Series", "DataFrame") else None


def is_query(value: Any) -> bool:
    """Say whether this is a lazy table, which cannot be read as an array."""
    kinds = ("polars", "LazyFrame"), ("pyarrow.dataset", "Dataset"), ("duckdb", "DuckDBPyRelation")
    return not isinstance(value, np.ndarray) and any(_is_a(value, *kind) for kind in kinds)


def _names(frame: Any) -> tuple[Any, ...] | None:
    if not hasattr(type(frame), "columns") or is_query(frame):
        return None
    return tuple(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def column_names(frame: Any) -> tuple[str, ...] | None:
    """Return a frame's column names, if it is a frame and they are all text."""
    names = _names(frame)
    return names if names is not None and all(isinstance(name, str) for name in names) else None


def column_texts(frame: Any) -> tuple[str, ...] | None:
    """Return a frame's column names as text, whatever they are."""
    names = _names(frame)
    return None if names is None else tuple(map(str, names))


def reordered(frame: Any, order: Any) -> Any:
    """Return a frame with the columns at these positions."""
    if hasattr(frame, "iloc"):
        return frame.iloc[:, order]
    return frame[:, order] if _is_a(frame, "polars", "DataFrame") else frame.select(order)


def named_columns(frame: Any) -> list[tuple[Hashable, Any]] | None:
    """Return each column of a frame with its name, or ``None`` if this is no frame."""
    if _is_a(frame, "pandas", "MultiIndex"):
        return [(name, frame.get_level_values(at)) for at, name in enumerate(frame.names)]
    if _is_a(frame, "pandas", "DataFrame"):  # its names may repeat
        return list(frame.items())
    names = _names(frame) if getattr(frame, "ndim", 2) == 2 else None  # not Dask's Series
    return None if names is None else [(name, frame[name]) for name in names]


def table_names(table: Any) -> list[Hashable] | None:
    """Return the column names of a frame or a lazy table, and otherwise ``None``."""
    if _is_a(table, "polars", "LazyFrame"):
        return list(table.collect_schema().names())
    if _is_a(table, "pyarrow.dataset", "Dataset") or _is_a(table, "pyarrow", "Table"):
        return list(table.schema.names)
    is_frame = _is_a(table, "pandas", "DataFrame") or _is_a(table, "polars", "DataFrame")
    return list(table.columns) if is_frame or _is_a(table, "duckdb", "DuckDBPyRelation") else None


def table_batches(table: Any, names: list[Any]) -> Iterable[Any]:
    """Start reading some columns of a frame or a lazy table, as batches indexed by name."""
    if _is_a(table, "polars", "LazyFrame"):
        return table.select(sys.modules["polars"].selectors.by_name(names)).collect_batches()
    if _is_a(table, "pyarrow.dataset", "Dataset"):
        return table.to_batches(columns=names, batch_readahead=2, fragment_readahead=1)
    if _is_a(table, "duckdb", "DuckDBPyRelation"):
        quoted = ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
        reader = importlib.import_module("pyarrow").RecordBatchReader
        return reader.from_stream(table.project(quoted))
    return [table]


def is_shapeless_column(value: Any) -> bool:
    """Say whether this is a column that has a length but no ``shape``."""
    return _is_a(value, "pyarrow", "Array", "ChunkedArray")


def holds_fractions(column: Any) -> bool:
    """Say whether a column's type is a float or a decimal, and not a list of categories."""
    kind = str(getattr(column, "dtype", getattr(column, "type", "object"))).lower()
    if kind == "object":
        return isinstance(next(iter(column), None), float | np.floating | Decimal)
    return re.match(r"(\w+\.)?(b?float|double|decimal)", kind) is not None


def as_frame(library: str, table: np.ndarray, names: list[str], like: Any) -> Any:
    """Return a matrix as a frame, with the row labels of ``like`` if both have such."""
    frames = importlib.import_module(library)
    if library == "polars":
        return frames.DataFrame(table, schema=names, orient="row")
    return frames.DataFrame(table, index_of(like), names)


class Keyed(NamedTuple):
    """A column of labels, encoded as one integer key a row. Equal labels have equal keys."""

    keys: np.ndarray
    labels_of: Callable[[np.ndarray], list[Any]]
    """Returns the label of each key, as a Python value."""
    first_missing: int | None = None
    """The position of the first row that has no label."""
    is_listed: bool = False
    """Whether the column is categorical, and the keys follow its list of categories."""
    is_ranked: bool = False
    """Whether those categories are declared as ordered."""


def _from_codes(codes: np.ndarray, distinct: Any) -> Keyed:
    """Read pandas' codes, which are positions in ``distinct``, or -1 for a missing label."""
    first_missing = int(codes.argmin()) if codes.size and codes.min() < 0 else None
    return Keyed(codes, lambda keys: distinct[keys].tolist(), first_missing)


def keyed_objects(labels: np.ndarray) -> Keyed:
    """Encode an array of any hashable objects, in their order of appearance."""
    if pandas := sys.modules.get("pandas"):  # several times as fast as a dict
        return _from_codes(*pandas.factorize(labels))
    distinct = np.fromiter(dict.fromkeys(labels), object)
    key = {label: -1 if is_missing(label) else at for at, label in enumerate(distinct)}
    return _from_codes(np.fromiter(map(key.__getitem__, labels), np.int64), distinct)


def _as_arrow(arrow: Any, column: Any) -> Any:
    """Convert a column that may be text to PyArrow; anything else is returned as it is."""
    if type(column) is np.ndarray and column.dtype.kind == "U" and column.ndim == 1:
        characters = np.ascontiguousarray(column).view(np.uint32)
        if characters.max() > 127:
            return column
        padded = characters.astype(np.uint8).view(f"S{column.itemsize // 4}")
        return arrow.array(padded, arrow.binary(padded.itemsize)).cast(arrow.large_string())
    if isinstance(column, list | tuple | np.ndarray):
        return arrow.array(column, arrow.large_string())
    if _is_a(column, "polars", "Series"):
        return column.to_arrow()
    return arrow.array(column) if _is_a(column, "pandas", "Series", "Index") else column


def text_ranks(column: Any) -> np.ndarray | None:
    """Rank a column of ASCII text with PyArrow, if that is loaded; or else return ``None``.

    This makes no Python object for a row or a label, which is most of the cost of any other way.
    """
    arrow, compute = sys.modules.get("pyarrow"), sys.modules.get("pyarrow.compute")
    if arrow is None or compute is None:
        return None
    with suppress(arrow.ArrowException, TypeError, ValueError, OverflowError):
        column = _as_arrow(arrow, column)
        if is_shapeless_column(column) and "string" in str(column.type) and not column.null_count:
            keyed = column.dictionary_encode()
            keyed = keyed.combine_chunks() if _is_a(keyed, "pyarrow", "ChunkedArray") else keyed
            if compute.all(compute.string_is_ascii(keyed.dictionary), skip_nulls=False).as_py():
                ranks = compute.rank(keyed.dictionary, tiebreaker="dense").to_numpy()
                return np.take(ranks.astype(np.int32) - 1, keyed.indices.to_numpy())
    return None


def _keyed_pandas(column: Any) -> Keyed:
    array = getattr(column, "array", column)
    if not hasattr(array, "categories"):
        return _from_codes(*array.factorize())
    keyed = _from_codes(array.codes, array.categories)
    return keyed._replace(is_listed=True, is_ranked=bool(array.ordered))


def _plain_polars(column: Any) -> Keyed | np.ndarray | Sequence[Any]:
    polars = sys.modules["polars"]
    kind = column.dtype
    if column.null_count():
        return list(column.to_list())
    if kind.is_integer() or kind.is_float() or kind == polars.Boolean:
        return np.asarray(column)
    if kind == polars.String:
        column = column.cast(polars.Enum(column.unique()))
    elif not (kind.is_temporal() or kind in (polars.Categorical, polars.Enum)):
        return list(column.to_list())
    distinct = column.unique()
    label = dict(zip(distinct.to_physical(), distinct.to_list(), strict=True))
    is_declared = kind == polars.Enum
    return Keyed(
        column.to_physical().to_numpy(),
        lambda keys: [label[key] for key in keys.tolist()],
        is_listed=is_declared,
        is_ranked=is_declared,
    )


def plain_labels(column: Any) -> Any:
    """Return a frame library's column as :class:`Keyed`, or as something that NumPy reads."""
    if _is_a(column, "polars", "Series"):
        return _plain_polars(column)
    if is_shapeless_column(column):
        return column.to_pylist()
    if hasattr(type(column), "to_pandas"):
        column = column.to_pandas()
    if hasattr(type(column), "factorize") and not isinstance(column.dtype, np.dtype):
        return _keyed_pandas(column)
    return column
