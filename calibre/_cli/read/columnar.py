"""Read Parquet, whole or in parts, and Feather."""

import glob
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ..._utils.messages import warn
from ..messages import listed
from .table import Batch, Table, holds_lists, rows_at_once

Parts = dict[Path, dict[str, str | None]]
"""Each file, with the values that folders such as ``day=3`` give to all its rows."""
_VALUES_IN_A_LIST = 256
"""A guess, which keeps batches of matrices small."""


@contextmanager
def _reading(title: object, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{title} is not a readable {kind} file: {error}") from None


def _in_natural_order(path: Path) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def find_parts(place: Path) -> Parts:
    """Return the files in a folder, or that match a pattern, with part 2 before part 10."""
    if (place / "_delta_log").is_dir():
        raise ValueError(f"{place} is a Delta table, whose parts may be stale. Export it first.")
    is_folder = place.is_dir()
    pattern = str(Path(glob.escape(str(place)), "**") if is_folder else place)
    fixed = len(place.parts)
    if not is_folder:
        fixed = next(at for at, part in enumerate(place.parts) if glob.escape(part) != part)
    parts: Parts = {}
    for path in sorted(map(Path, glob.glob(pattern, recursive=True)), key=_in_natural_order):
        below = path.parts[fixed:]
        is_bookkeeping = any(name.startswith("_") and "=" not in name for name in below)
        if path.is_file() and not is_bookkeeping and path.suffix not in (".crc", ".md"):
            pairs = (unquote(name).split("=", 1) for name in below[:-1] if "=" in name)
            parts[path] = {k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in pairs}
    if not parts:
        raise ValueError(f"{place}: no file is there. A folder or glob must hold Parquet parts.")
    return parts


class ParquetTable(Table):
    format = "parquet"

    def __init__(self, title: str, parts: Parts) -> None:
        self.title = title
        self._parts = parts
        self._unit = "ns"
        self._starts = [1]
        """The number of each part's first row."""
        old_times = set()
        for path in parts:
            with self._opened(path) as file:
                self._starts.append(self._starts[-1] + file.metadata.num_rows)
                leaves = map(file.schema.column, range(file.metadata.num_columns))
                old_times |= {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}
        if old_times:
            self._unit = self._unit_that_holds(sorted(old_times))
        schemas = []
        for path, keys in parts.items():
            with self._opened(path) as file:
                schema = file.schema_arrow
            for key in keys:
                schema = schema if key in schema.names else schema.append(pa.field(key, "string"))
            schemas.append(schema)
            if differing := set(schema.names) ^ set(schemas[0].names):
                raise ValueError(
                    f"The parts of {title} must have the same columns, but {path} differs from "
                    f"the first in {listed(sorted(differing), 10)}."
                )
        self.schema = schemas[0]
        if len(parts) > 1:
            try:
                self.schema = pa.unify_schemas(schemas, promote_options="permissive")
            except pa.ArrowException as error:
                raise ValueError(f"The parts of {title} differ in type: {error}") from None

    @contextmanager
    def _opened(self, path: Path, unit: str | None = None) -> Iterator[Any]:
        import pyarrow.parquet as pq  # slow to import, and other formats do without it

        whole = len(self._parts) == 1 and not Path(self.title).is_dir()
        with (
            _reading(self.title if whole else f"{path}, a part of {self.title},", "Parquet"),
            # Buffered, or a whole row group would be read at once.
            pq.ParquetFile(
                path,
                buffer_size=1 << 20,
                pre_buffer=False,
                coerce_int96_timestamp_unit=unit or self._unit,
            ) as file,
        ):
            yield file

    def _unit_that_holds(self, columns: list[str]) -> str:
        """Choose how to read INT96 times. In nanoseconds, years outside 1677 to 2262 wrap round."""
        wraps = has_nanoseconds = False
        for path in self._parts:
            with self._opened(path, "us") as in_micro, self._opened(path, "ns") as in_nano:
                readings = (file.iter_batches(columns=columns) for file in (in_micro, in_nano))
                for coarse, fine in zip(*readings, strict=True):
                    has_nanoseconds |= not coarse.cast(fine.schema, safe=False).equals(fine)
                    try:
                        coarse.cast(fine.schema)
                    except pa.ArrowInvalid:
                        wraps = True
        if wraps and has_nanoseconds:
            warn(
                f"{self.title} has both nanoseconds and years outside 1677 to 2262 in "
                f"{listed(columns)}. No 64-bit time holds both, so they are read to a microsecond."
            )
        return "us" if wraps else "ns"

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        fields = [self.schema.field(at) for at in columns]
        size = rows_at_once(sum(_VALUES_IN_A_LIST if holds_lists(f.type) else 1 for f in fields))
        for (path, keys), first in zip(self._parts.items(), self._starts, strict=False):
            with self._opened(path) as file:
                stored = file.schema_arrow.names
                names = [name for name in dict.fromkeys(f.name for f in fields) if name in stored]
                # Names may repeat, so a reading of every column goes by position.
                whole = set(names) == set(stored) and stored == self.names
                for batch in file.iter_batches(size, columns=None if whole else names):
                    cells = []
                    for at, field in zip(columns, fields, strict=True):
                        if field.name in stored:
                            column = batch.column(at if whole else field.name)
                        else:
                            column = pa.repeat(pa.scalar(keys[field.name], "string"), len(batch))
                        same = column.type == field.type
                        cells.append(column if same else column.cast(field.type))
                    yield Batch(cells, range(first, first + len(batch)))
                    first += len(batch)

    def where(self, place: int, column: int | None = None) -> str:
        if len(self._parts) == 1:
            return super().where(place, column)
        at = bisect_right(self._starts, place) - 1
        within = super().where(place - self._starts[at] + 1, column)
        return f"{list(self._parts)[at]}{within.removeprefix(self.title)}"


class FeatherTable(Table):
    """An Arrow file or stream."""

    format = "feather"

    def __init__(self, title: str, path: Path) -> None:
        self.title = title
        self._path = path
        with self._opened() as (schema, _):
            self.schema = schema

    @contextmanager
    def _opened(self) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        with _reading(self.title, "Feather"), pa.OSFile(str(self._path)) as file:
            if file.read_at(6, 0) == b"ARROW1":
                reader = pa.ipc.open_file(file)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                file.seek(0)
                stream = pa.ipc.open_stream(file)
                yield stream.schema, iter(stream)

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        first = 1
        with self._opened() as (_, batches):
            for batch in filter(len, batches):
                cells = [batch.column(at) for at in columns]
                for column in cells:
                    column.validate(full=True)  # a file's offsets are otherwise taken on trust
                yield Batch(cells, range(first, first + len(batch)))
                first += len(batch)
