"""All that the library knows of pandas, Polars, PyArrow, DuckDB and cuDF.

None of them is imported to read a value: one that is not loaded cannot have made it.
"""

import importlib
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

FRAME_LIBRARIES = ("pandas", "polars")
"""Those in which results can be returned."""


def _is_a(value: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))


def is_missing(value: Any) -> bool:
    """Say whether one value is ``None``, NaN, or a library's own mark for a gap."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def is_span(value: Any) -> bool:
    """Say whether one value is a period or an interval."""
    return _is_a(value, "pandas", "Period", "Interval")


def index_of(value: Any) -> Any:
    """Return the row labels of a column or frame that has them, and otherwise ``None``."""
    return value.index if _is_a(value, "pandas", "Series", "DataFrame") else None


def is_query(value: Any) -> bool:
    """Say whether this is a table that is yet to be computed, and cannot be read as an array."""
    if isinstance(value, np.ndarray):
        return False
    kinds = ("polars", "LazyFrame"), ("pyarrow.dataset", "Dataset"), ("duckdb", "DuckDBPyRelation")
    return any(_is_a(value, *kind) for kind in kinds)


def _own_names(frame: Any) -> tuple[Any, ...] | None:
    if not hasattr(type(frame), "columns") or is_query(frame):
        return None
    return tuple(
        frame.column_names if _is_a(frame, "pyarrow", "Table", "RecordBatch") else frame.columns
    )


def column_names(frame: Any) -> tuple[str, ...] | None:
    """Return a frame's column names, if it is a frame and they are all text."""
    names = _own_names(frame)
    return names if names is not None and all(isinstance(name, str) for name in names) else None


def column_texts(frame: Any) -> tuple[str, ...] | None:
    """Return a frame's column names as text, whatever they are."""
    names = _own_names(frame)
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
    if _is_a(frame, "pandas", "DataFrame"):  # whose names may repeat
        return list(frame.items())
    if _is_a(frame, "pyarrow", "Table", "RecordBatch"):
        return list(zip(frame.column_names, frame.columns, strict=True))
    if hasattr(type(frame), "columns") and getattr(frame, "ndim", 2) == 2:  # not Dask's Series
        return [(name, frame[name]) for name in frame.columns]
    return None


def table_names(table: Any) -> list[Hashable] | None:
    """Return the column names of a frame, or of a query that is yet to run; else ``None``."""
    if _is_a(table, "polars", "LazyFrame"):
        return list(table.collect_schema().names())
    if _is_a(table, "pyarrow.dataset", "Dataset") or _is_a(table, "pyarrow", "Table"):
        return list(table.schema.names)
    is_frame = _is_a(table, "pandas", "DataFrame") or _is_a(table, "polars", "DataFrame")
    return list(table.columns) if is_frame or _is_a(table, "duckdb", "DuckDBPyRelation") else None


def table_batches(table: Any, names: list[Any]) -> Iterable[Any]:
    """Read some columns of such a table afresh, as batches that are indexed by name."""
    if _is_a(table, "polars", "LazyFrame"):
        polars = sys.modules["polars"]
        return table.select(polars.selectors.by_name(names)).collect_batches()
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
    """A column of labels as one integer a row, which is equal where the labels are."""

    keys: np.ndarray
    labels_of: Callable[[np.ndarray], list[Any]]
    """Returns the label of each key, as a Python value."""
    first_missing: int | None = None
    """The position of the first row that has no label."""
    n_keys: int | None = None
    """Their number, if the keys are known to count from zero with no gap."""
    is_listed: bool = False
    """Whether the keys follow a list of categories that the column's owner gave."""
    is_ranked: bool = False
    """Whether the owner also declared that the order of that list means something."""


def _from_codes(codes: np.ndarray, distinct: Any) -> Keyed:
    """Read pandas' codes, which are positions in ``distinct``, or -1 for a missing label."""
    first_missing = int(codes.argmin()) if codes.size and codes.min() < 0 else None
    return Keyed(codes, lambda keys: distinct[keys].tolist(), first_missing, len(distinct))


def keyed_objects(labels: np.ndarray) -> Keyed:
    """Give keys to an array of any hashable objects, in their order of appearance."""
    if pandas := sys.modules.get("pandas"):  # several times as fast as a dict
        return _from_codes(*pandas.factorize(labels))
    distinct = np.fromiter(dict.fromkeys(labels), object)
    key = {label: -1 if is_missing(label) else at for at, label in enumerate(distinct)}
    return _from_codes(np.fromiter(map(key.__getitem__, labels), np.int64), distinct)


def _keyed_pandas(column: Any) -> Keyed:
    array = getattr(column, "array", column)
    if not hasattr(array, "categories"):
        return _from_codes(*array.factorize())
    keyed = _from_codes(array.codes, array.categories)
    return keyed._replace(n_keys=None, is_listed=True, is_ranked=bool(array.ordered))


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
