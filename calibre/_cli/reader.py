"""One command's view of its file: the columns that it names, and their numbers."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._data.names import exact_number
from .messages import note_once
from .numbers import Numbers
from .tables import open_table
from .tables.table import Batch, holds_lists, listed

Where = Callable[[int], str]
"""From a position among some cells to the file, line and column."""


def complete(values: np.ndarray) -> np.ndarray:
    missing = np.isnan(values)
    return ~(missing if values.ndim == 1 else missing.any(axis=1))


def tell_dropped(kept: int, total: int) -> None:
    if kept < total:
        note_once(f"Dropped {total - kept:,} of {total:,} rows for an empty or unreadable cell.")


def list_length(cells: pa.Array | pa.ChunkedArray) -> int:
    """Return the length of the first list in a matrix column that has any entries."""
    lengths = pc.list_value_length(cells)
    return next((each.as_py() for each in lengths if each.as_py()), 1)


class Reader:
    def __init__(
        self,
        arguments: Namespace,
        stack: ExitStack,
        others: Sequence[str] = (),
        default_scores: Sequence[str] = (),
    ) -> None:
        self.arguments, self.stack = arguments, stack
        named = arguments.score or default_scores
        self.table = table = open_table(arguments.file, [*named, *others], arguments.sheet, stack)
        self.numbers = Numbers(arguments.decimal, table.delimiter)
        if not arguments.score and len(table.schema) == 1:
            self.scores, name = [0], table.name_of(0)
            if table.has_header_row and exact_number(name.rstrip(" %")) is not None:
                raise ValueError(
                    f"{table.title} starts with {name}. If that is a value, add a name above it; "
                    f"if it is the name, pass --score {name}."
                )
        elif named:
            self.scores = list(map(table.find, self.split(named)))
        else:
            raise ValueError(f"Pass --score COL. {table.title} has {listed(table.names)}.")
        self.score_names = list(map(table.name_of, self.scores))
        """One a class. A matrix's are its columns' numbers."""
        if len(set(self.scores)) < len(self.scores):
            raise ValueError(f"--score names a column twice: {listed(self.score_names)}.")
        self.described = listed(self.score_names, 10)
        self.is_matrix = any(holds_lists(table.schema.field(at).type) for at in self.scores)
        if self.is_matrix:
            if len(self.scores) > 1:
                raise ValueError(f"--score takes just one matrix, found {self.described}.")
            first = next(table.batches(self.scores), None)
            width = list_length(first.columns[0]) if first else 1
            self.score_names = list(map(str, range(width)))
            self.described += f", a matrix of {width} columns"

    def split(self, names: Sequence[str]) -> list[str]:
        """Take ``a,b`` for two names, unless a column is so called."""
        matches = self.table.matches
        return [part for name in names for part in ([name] if matches(name) else name.split(","))]

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        batches = self.table.batches(columns)
        if not sys.stderr.isatty():
            yield from batches
            return
        from tqdm import tqdm

        with tqdm(desc="reading", unit=" rows", unit_scale=True, leave=False) as bar:
            for batch in batches:
                yield batch
                bar.update(len(batch.places))

    def check(
        self, bad: np.ndarray, blank: np.ndarray | None, cells: Any, where: Where, expected: str
    ) -> None:
        """Refuse the first bad cell, unless it may be dropped or its whole row is blank."""
        bad = bad if blank is None else bad & ~blank
        if bad.any() and not self.arguments.drop_missing:
            row = int(bad.argmax())
            cell = cells[row].as_py()
            text = "" if cell is None else str(cell).strip()
            problem = f"{text[:60]!r} is not {expected}" if text else "the cell is empty"
            raise ValueError(
                f"{where(row)}: {problem}. Pass --drop-missing to leave out such rows."
            )

    def _matrix(self, name: str, cells: pa.Array, where: Where) -> np.ndarray:
        width = len(self.score_names)
        full = pc.equal(pc.list_value_length(cells), width).fill_null(False)
        rows = np.flatnonzero(full.to_numpy(zero_copy_only=False))
        entries = cells.filter(full).flatten()
        values = self.numbers.read(
            name, entries, lambda at: where(rows[at // width]), self.arguments.percent
        ).reshape(-1, width)
        if len(rows) == len(cells):
            return values
        matrix = np.full((len(cells), width), np.nan)
        matrix[rows] = values
        return matrix

    def _score_column(self, batch: Batch, cells: pa.Array, column: int) -> np.ndarray:
        def where(row: int) -> str:
            return self.table.where(batch.places[row], column)

        name, expected = self.table.name_of(column), "a finite number"
        if self.is_matrix:
            values = self._matrix(name, cells, where)
            expected = f"a list of {values.shape[1]} finite numbers"
        else:
            values = self.numbers.read(name, cells, where, self.arguments.percent)
        finite = np.isfinite(values)
        if finite.all():
            return values
        # In a file of nothing but scores, a blank row is a missing score.
        blank = batch.blank if len(self.scores) < len(self.table.schema) else None
        self.check(~finite.reshape(len(cells), -1).all(axis=1), blank, cells, where, expected)
        return np.where(finite, values, np.nan)

    def score_values(self, batch: Batch) -> np.ndarray:
        """Return the scores in a batch's first columns, with NaN for those that are left out."""
        pairs = zip(batch.columns, self.scores, strict=False)
        columns = [self._score_column(batch, cells, column) for cells, column in pairs]
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
        return values.reshape(-1) if len(self.score_names) == 1 else values
