"""Whole columns, from the scores' file or another, and the numbers that they stand for."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._data.names import whole_number
from .labels import Labels
from .numbers import as_numpy, as_text
from .reader import Reader, Where, list_length
from .tables import open_table
from .tables.table import Table, holds_lists, listed


class Column(NamedTuple):
    name: str
    cells: pa.ChunkedArray
    where: Where

    def distinct(self) -> tuple[pa.Array, np.ndarray]:
        """Return the distinct values, so that each is read once, and each row's among them."""
        cells = self.cells
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        as_text(cells.chunk(0)[:1], self.name)  # refuses nested values
        if pa.types.is_float16(cells.type):
            cells = cells.cast(pa.float32())
        encoded = pc.dictionary_encode(cells, null_encoding="encode").chunks
        return encoded[-1].dictionary, np.concatenate([as_numpy(c.indices) for c in encoded])

    def labels(self) -> Labels:
        values, index = self.distinct()
        return Labels(self.name, as_text(values, self.name).to_pylist(), index, self.where)

    def unpacked(self) -> list["Column"]:
        """Return a matrix's columns, or else this one."""
        if not holds_lists(self.cells.type):
            return [self]
        width = list_length(self.cells)
        lengths = pc.list_value_length(self.cells).fill_null(0)
        if (row := pc.index(pc.not_equal(lengths, width), True).as_py()) >= 0:
            raise ValueError(f"{self.where(row)}: expected a list of {width} values.")
        return [Column(str(at), pc.list_element(self.cells, at), self.where) for at in range(width)]


class Places:
    """The line or row number of each row read so far."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.runs: list[range | np.ndarray] = []

    def where(self, column: int | None = None) -> Where:
        def find(row: int) -> str:
            for run in self.runs:
                if row < len(run):
                    break
                row -= len(run)
            return self._table.where(run[row], column)

        return find

    def column(self, at: int, chunks: Sequence[pa.Array]) -> Column:
        return Column(self._table.name_of(at), pa.chunked_array(chunks), self.where(at))


def is_another_file(reader: Reader, name: str) -> bool:
    try:
        return not reader.table.matches(name) and Path(name).is_file()
    except OSError:  # too long for a path
        return False


def from_another_file(reader: Reader, flag: str, name: str, length: int) -> Column:
    table = open_table(Path(name), (), None, reader.stack)
    if len(table.schema) != 1:
        raise ValueError(f"{name} must have one column for {flag}, found {listed(table.names)}.")
    places, chunks = Places(table), []
    for batch in table.batches([0]):
        places.runs.append(batch.places)
        chunks.append(batch.columns[0])
    if (found := sum(map(len, chunks))) != length:
        hint = " Its first line is taken for a name." if table.has_header_row else ""
        raise ValueError(
            f"{name} must have a row for each of the {length:,} in {reader.table.title}, found "
            f"{found:,}.{hint}"
        )
    return places.column(0, chunks)


def weights_of(reader: Reader, column: Column) -> np.ndarray:
    """Return weights, and -1 for the unreadable."""
    parts, start = [], 0
    for cells in column.cells.chunks:

        def where(row: int, start: int = start) -> str:
            return column.where(start + row)

        parts.append(reader.numbers.read(column.name, cells, where))
        start += len(cells)
    values = np.concatenate(parts).astype(np.float64, copy=False)
    return np.where(np.isfinite(values), values, -1)


def group_numbers(column: Column) -> np.ndarray:
    """Number groups as the library would the same values in a data frame; an empty cell is -1."""
    _, texts, index, _ = column.labels()
    names = sorted(set(texts) - {""})
    if all(whole_number(text) is not None for text in names):
        names.sort(key=lambda text: whole_number(text) or 0)
    number = {text: at for at, text in enumerate(names)}
    return np.array([number.get(text, -1) for text in texts])[index]


def time_ranks(reader: Reader, column: Column) -> np.ndarray:
    """Number dates or numbers in their order; an unreadable one is -1."""
    name, (distinct, index) = column.name, column.distinct()
    if pa.types.is_temporal(distinct.type) or pa.types.is_integer(distinct.type):
        ranks = pc.rank(distinct, tiebreaker="dense").to_numpy().astype(np.int64) - 1
        return np.where(distinct.is_null().to_numpy(zero_copy_only=False), -1, ranks)[index]
    values = reader.numbers.read(name, distinct, lambda _: f"Column {name!r}")
    if 2 * np.isfinite(values).sum() <= len(distinct):
        from .dates import read_dates

        dates = read_dates(name, as_text(distinct, name).to_pylist(), reader.arguments.date_order)
        values = dates if np.isfinite(dates).any() else values
    return np.where(np.isfinite(values), np.unique(values, return_inverse=True)[1], -1)[index]
