"""What every format gives: a table of named columns, which is read a batch of rows at a time."""

import errno
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..messages import listed

PADDING = " \t\r\n\xa0\u202f\u200b\"'"
Locator = Callable[[int], str]
"""A function from a row's position to its place in words, such as ``in.csv, line 9``."""
_VALUES_AT_ONCE = 1 << 20
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


@contextmanager
def reading(title: str, fault: str, *others: type[Exception]) -> Iterator[None]:
    """Report a library's error as a fault of the file, unless memory ran out."""
    try:
        yield
    except (*_DAMAGE, MemoryError, *others) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            raise MemoryError(f"{title} does not fit.") from None
        raise ValueError(f"{title} {fault}: {error}") from None


def not_read(title: str, kind: str) -> ValueError:
    formats = "CSV, Parquet, Feather, JSON Lines, .xlsx, .npy or .npz"
    return ValueError(f"{title} is {kind}. Save the rows as {formats}.")


@lru_cache(maxsize=4096)
def simplified(name: str) -> str:
    """Return a column's name without the letter case and spacing that people vary."""
    text = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "").strip().strip('"')
    return re.sub(r"[\s_-]+", " ", text)


@lru_cache(maxsize=4)
def _simplified_names(wanted: tuple[str, ...]) -> set[str]:
    return {simplified(part) for name in wanted for part in (name, *name.split(","))} - {""}


def count_named(cells: Sequence[str], wanted: Sequence[str]) -> int:
    """Count the wanted names in a row that may be the header."""
    return len(_simplified_names(tuple(wanted)).intersection(map(simplified, cells)))


def rows_at_once(width: int) -> int:
    return max(64, _VALUES_AT_ONCE // max(1, width))


def as_numpy(cells: pa.Array) -> np.ndarray:
    """Return the cells, with NaN for a null number."""
    return cells.to_numpy(zero_copy_only=False)


def holds_lists(kind: pa.DataType) -> bool:
    """Say whether a column is a matrix, with a list in each cell."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def list_length(cells: pa.Array) -> int:
    """Return the length of a matrix column's first list that is not empty."""
    return next((length.as_py() for length in pc.list_value_length(cells) if length.as_py()), 1)


class Column(NamedTuple):
    name: str
    cells: pa.Array
    locate: Locator

    def where(self, row: int) -> str:
        return f"{self.locate(row)}, column {self.name!r}"

    def text(self) -> pa.Array:
        """Return the cells as trimmed text, which is empty for a null."""
        try:
            return pc.utf8_trim(self.cells.cast(pa.string()), PADDING).fill_null("")
        except pa.ArrowException:
            self.cells.to_pylist()  # which raises its own error for text in another encoding
            problem = f"holds {self.cells.type}, not plain values"
            raise ValueError(f"Column {self.name!r} {problem}.") from None

    def plain(self) -> pa.Array:
        """Return numbers and times as they are, and any other cells as text."""
        return self.cells if pa.types.is_primitive(self.cells.type) else self.text()

    def distinct(self) -> tuple["Column", np.ndarray]:
        """Return the distinct values, so that each is read once, and each row's among them."""
        cells = self.cells if self.cells.type == pa.string() else self.plain()
        encoded = pc.dictionary_encode(cells, null_encoding="encode")
        index = as_numpy(encoded.indices)
        values = encoded.dictionary
        return Column(self.name, values, lambda at: self.locate((index == at).argmax())), index


def bad_cell(where: str, cell: object, expected: str) -> ValueError:
    text = "" if cell is None else str(cell).strip()
    problem = f"{text[:60]!r} is not {expected}" if text else "the cell is empty"
    remedy = "Pass --drop-missing to leave out such rows."
    if "duration" in expected:  # dropping the rows with no event would bias every figure
        remedy = "Write a number in each row; where there was no event, the time of follow-up."
    return ValueError(f"{where}: {problem}. {remedy}")


class Batch(NamedTuple):
    columns: dict[int, pa.Array]
    """The columns that were asked for, by their position in the table."""
    locate: Locator
    blank: np.ndarray | np.bool_ = np.False_
    """The rows with nothing in any cell, which spreadsheets leave as spacing."""
    lines: list[str] | None = None
    """The text of each row of JSON Lines."""

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values())))


def numbered_from(place: str, first: int) -> Locator:
    return lambda row: f"{place} {first + row}"


class Table:
    """Rows with named columns, which can be read any number of times."""

    title: str
    """What messages call the file."""
    schema: pa.Schema
    format = "csv"
    """The format of the output, where nothing else names one."""
    encoding = "utf-8"
    delimiter: str | None = None
    header_text: str | None = None
    has_header_row = False
    """Whether the names are a row like the others, so that a file may lack them."""
    has_lines = False
    """Whether each batch has ``lines``."""

    @property
    def names(self) -> list[str]:
        return self.schema.names

    @cached_property
    def _simplified_schema(self) -> pa.Schema:
        return pa.schema([(simplified(name), pa.null()) for name in self.names])

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        """Read some columns. A ``range`` asks for a copy of the table, which must lose nothing."""
        raise NotImplementedError

    def name_of(self, number: int) -> str:
        return self.schema.field(number).name.strip()

    def column(self, batch: Batch, number: int) -> Column:
        cells = batch.columns[number]
        cells = cells.cast(pa.float32()) if cells.type == pa.float16() else cells
        return Column(self.name_of(number), cells, batch.locate)

    def locate(self, row: int) -> str:
        """Say where a row of the whole table is. This reads it again, for an error's message."""
        for batch in self.batches([0]):
            if row < batch.n_rows:
                return batch.locate(row)
            row -= batch.n_rows
        return self.title

    def whole_columns(self, numbers: Sequence[int]) -> list[Column]:
        batches = list(self.batches(numbers))
        parts = {at: [batch.columns[at] for batch in batches] or [pa.nulls(0)] for at in numbers}
        return [Column(self.name_of(at), pa.concat_arrays(parts[at]), self.locate) for at in parts]

    def matches(self, name: str) -> list[int]:
        """Return the columns that have this name; or else, that have it but for case or spacing."""
        if exact := self.schema.get_all_field_indices(name):
            return exact
        return self._simplified_schema.get_all_field_indices(simplified(name))

    def split(self, name: str) -> list[str]:
        """Take ``a,b`` for two names, unless a column is so called."""
        return [name] if self.matches(name) else name.split(",")

    def find(self, name: str) -> int:
        """Return the column of a name. It may repeat with the same cells, as after a join."""
        numbers = self.matches(name)
        if not numbers:
            are_values = all(re.fullmatch(r"\s*[-+.,\deE]+\s*", other) for other in self.names)
            hint = " If those are values, add a line of names above them." if are_values else ""
            raise ValueError(
                f"{self.title} has no column {name!r}. It has {listed(self.names, 60)}.{hint}"
            )
        for batch in self.batches(numbers) if len(numbers) > 1 else ():
            if not all(map(batch.columns[numbers[0]].equals, batch.columns.values())):
                raise ValueError(
                    f"{self.title} has several columns like {name!r}, and their values differ: "
                    f"{listed([self.names[at] for at in numbers])}. Rename one."
                )
        return numbers[0]
