"""What every format has in common."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..messages import listed

LINES_SEARCHED = 100
"""How far down a header may be."""
_VALUES_AT_ONCE = 1 << 20


class Batch(NamedTuple):
    columns: list[pa.Array]
    places: range | np.ndarray
    """Each row's line or row number."""
    records: pa.Array | None = None
    """Each row's text, as it stands in the file."""
    blank: np.ndarray | np.bool_ = np.False_
    """The rows with nothing in any cell, which spreadsheets leave as spacing."""


@lru_cache(maxsize=4096)
def simplified(name: str) -> str:
    """Return a name without the letter case and spacing that people vary."""
    text = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "").strip().strip('"')
    return re.sub(r"[\s_-]+", " ", text)


def count_named(cells: Sequence[str], wanted: Sequence[str]) -> int:
    """Count the wanted names in a row that may be the header."""
    names = {simplified(part) for name in wanted for part in (name, *name.split(","))}
    return len(names.intersection(map(simplified, cells)) - {""})


def not_read(title: str, kind: str) -> ValueError:
    return ValueError(
        f"{title} is {kind}. Save the rows as CSV, Parquet, Feather, JSON Lines, .xlsx, .npy or "
        ".npz."
    )


def rows_at_once(width: int) -> int:
    return max(64, _VALUES_AT_ONCE // max(1, width))


def text_schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


def holds_lists(kind: pa.DataType) -> bool:
    """Say whether a column is a matrix, with a list in each cell."""
    types = pa.types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


class Table:
    """Rows with named columns, which can be read any number of times, a batch at a time."""

    title: str
    """What messages call it."""
    schema: pa.Schema
    format = "csv"
    """The output's format, where nothing else names one."""
    delimiter: str | None = None
    place = "row"
    has_header_row = False
    """Whether the names are a row like the others, so that a file may lack them."""

    @property
    def names(self) -> list[str]:
        return self.schema.names

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        raise NotImplementedError

    def matches(self, name: str) -> list[int]:
        if exact := self.schema.get_all_field_indices(name):
            return exact
        return [at for at, found in enumerate(self.names) if simplified(found) == simplified(name)]

    def _are_copies(self, columns: Sequence[int]) -> bool:
        """Say whether columns have the same cells, as a join leaves them. This reads the file."""
        return all(
            batch.columns[0].equals(other)
            for batch in self.batches(columns)
            for other in batch.columns[1:]
        )

    def find(self, name: str) -> int:
        found = self.matches(name)
        if not found:
            numbers = all(re.fullmatch(r"\s*[-+.,\deE]+\s*", each) for each in self.names)
            hint = " If those are values, add a line of names above them." if numbers else ""
            raise ValueError(
                f"{self.title} has no column {name!r}. It has {listed(self.names)}.{hint}"
            )
        if len(found) > 1 and not self._are_copies(found):
            both = listed([self.names[at] for at in found])
            raise ValueError(
                f"{self.title} has several columns like {name!r}: {both}, and their values "
                "differ. Rename one."
            )
        return found[0]

    def name_of(self, column: int) -> str:
        return self.schema.field(column).name.strip()

    def where(self, place: int, column: int | None = None) -> str:
        cell = "" if column is None else f", column {self.name_of(column)!r}"
        return f"{self.title}, {self.place} {place}{cell}"
