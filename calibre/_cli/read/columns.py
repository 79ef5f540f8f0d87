"""A column's cells, which know where in their file they are."""

from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .table import Batch, Table, holds_lists

PADDING = " \t\r\n\xa0\u202f\u200b\"'"
Where = Callable[[int], str]
"""From a position among some cells to the file, line and column."""


def as_numpy(cells: pa.Array) -> np.ndarray:
    """Return numbers, with NaN for nulls. DLPack spares the import of pandas that Arrow makes."""
    return cells.to_numpy(zero_copy_only=False) if cells.null_count else np.from_dlpack(cells)


def as_mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def list_length(cells: pa.Array | pa.ChunkedArray) -> int:
    """Return the length of the first list in a matrix column that has any entries."""
    lengths = pc.list_value_length(cells)
    return next((each.as_py() for each in lengths if each.as_py()), 1)


class Column(NamedTuple):
    name: str
    cells: pa.ChunkedArray
    where: Where
    blank: np.ndarray | np.bool_ = np.False_
    """The rows with nothing in any column, which are left out without complaint."""

    def text_of(self, cells: pa.Array) -> pa.Array:
        """Return some of the cells as trimmed text, which is empty for a null."""
        if pa.types.is_float16(cells.type):
            cells = cells.cast(pa.float32())
        try:
            text = pc.utf8_trim(cells.cast(pa.string()), PADDING)
        except pa.ArrowException:
            raise ValueError(
                f"Column {self.name!r} holds {cells.type}, not plain values."
            ) from None
        return text.fill_null("") if text.null_count else text

    def distinct(self) -> tuple[pa.Array, np.ndarray]:
        """Return the distinct values, so that each is read once, and each row's among them."""
        cells = self.cells
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        self.text_of(cells.chunk(0)[:1])  # refuses nested values
        if pa.types.is_float16(cells.type):
            cells = cells.cast(pa.float32())
        encoded = pc.dictionary_encode(cells, null_encoding="encode").chunks
        return encoded[-1].dictionary, np.concatenate([as_numpy(c.indices) for c in encoded])

    def distinct_texts(self) -> tuple[list[str], np.ndarray]:
        values, positions = self.distinct()
        return self.text_of(values).to_pylist(), positions

    def unpacked(self) -> list["Column"]:
        """Return a matrix's columns, or else this one."""
        if not holds_lists(self.cells.type):
            return [self]
        width = list_length(self.cells)
        lengths = pc.list_value_length(self.cells).fill_null(0)
        if (row := pc.index(pc.not_equal(lengths, width), True).as_py()) >= 0:
            raise ValueError(f"{self.where(row)}: expected a list of {width} values.")
        return [
            self._replace(name=str(at), cells=pc.list_element(self.cells, at))
            for at in range(width)
        ]

    def check(self, bad: np.ndarray, expected: str, may_drop: bool) -> None:
        """Refuse the first bad cell, unless it may be dropped or its whole row is blank."""
        bad = bad & ~self.blank
        if bad.any() and not may_drop:
            row = int(bad.argmax())
            cell = self.cells[row].as_py()
            text = "" if cell is None else str(cell).strip()
            problem = f"{text[:60]!r} is not {expected}" if text else "the cell is empty"
            raise ValueError(
                f"{self.where(row)}: {problem}. Pass --drop-missing to leave out such rows."
            )


def locator(table: Table, batches: Sequence[Batch], column: int | None = None) -> Where:
    runs = [batch.places for batch in batches]
    return lambda row: table.where(next(islice(chain.from_iterable(runs), row, None)), column)


def blank_rows(batches: Sequence[Batch]) -> np.ndarray:
    return np.concatenate([np.broadcast_to(each.blank, len(each.places)) for each in batches])


def columns_of(table: Table, numbers: Sequence[int], batches: Sequence[Batch]) -> list[Column]:
    """Join up batches, whose columns are those of the table with these ``numbers``."""
    blank = blank_rows(batches)
    return [
        Column(
            table.name_of(number),
            pa.chunked_array([batch.columns[at] for batch in batches]),
            locator(table, batches, number),
            blank,
        )
        for at, number in enumerate(numbers)
    ]
