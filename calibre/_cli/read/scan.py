"""Read the named columns once, into chunks of arrays. Those of a large file spill to disk.

Labels and segments are kept as they are spelt, since their meaning depends on the whole file.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..messages import listed, note
from ..output import temporary_file
from .files import open_table
from .scores import Reader, has_score
from .table import Column, Locator, as_numpy, bad_cell, holds_lists, list_length, simplified

MOST_ROWS_HELD = 2_000_000
CHUNK_ROWS = 1 << 19
"""About the size of a large file's chunks, after the first."""
Chunk = dict[str, Any]
"""NumPy arrays by name, except that groups and times are Arrow arrays."""
_OUTCOMES = "label", "predicted"
_ID_NAME = re.compile(r"|id|.* id|idx|index|row|unnamed: 0")


class Spellings:
    """The distinct texts of a column. A chunk holds each row's position among them."""

    def __init__(self, name: str, key: str) -> None:
        self.name = name
        self.key = key
        self.texts: dict[str, int] = {}
        self.counts: Counter[str] = Counter()
        self.first: dict[str, tuple[Locator, int]] = {}
        """The locator and position of the first row with each text, among those with a score."""

    def add(self, column: Column, chunk: Chunk) -> None:
        distinct, index = column.distinct()
        texts = distinct.text().to_pylist()
        positions = [self.texts.setdefault(text, len(self.texts)) for text in texts]
        chunk[self.key] = np.array(positions, np.min_scalar_type(len(self.texts)))[index]
        for text, count in zip(texts, np.bincount(index).tolist(), strict=True):
            self.counts[text] += count
        if not all(text in self.first for text in texts):
            rows = np.flatnonzero(has_score(chunk["score"]))
            for row in np.sort(rows[np.unique(index[rows], return_index=True)[1]]).tolist():
                self.first.setdefault(texts[index[row]], (column.locate, row))

    def locate(self, text: str) -> str:
        locate, row = self.first.get(text, (lambda _: "In a row without a score", 0))
        return locate(row)

    def check(self, is_bad: Any, expected: str) -> None:
        """Refuse the first cell with a bad text. ``is_bad`` has a flag for each text."""
        for text in self.first:
            if is_bad[self.texts[text]]:
                raise bad_cell(f"{self.locate(text)}, column {self.name!r}", text, expected)


def _unpacked(column: Column) -> list[Column]:
    """Return the columns of a matrix, or else just this one."""
    if not holds_lists(column.cells.type):
        return [column]
    width = list_length(column.cells)
    is_other = as_numpy(pc.list_value_length(column.cells)) != width
    if is_other.any():
        raise ValueError(f"{column.where(is_other.argmax())}: expected a list of {width} values.")
    entries = (pc.list_element(column.cells, at) for at in range(width))
    return [Column(str(at), cells, column.locate) for at, cells in enumerate(entries)]


def _check_same_order(reader: Reader, column: Column) -> None:
    """Refuse a column that the main file has in another order, or ids that differ from its own."""
    (main,) = reader.table.whole_columns(reader.table.matches(column.name)[:1])
    ours, theirs = (pc.replace_substring_regex(c.text(), r"\.0+$", "") for c in (main, column))
    is_id = column.name and _ID_NAME.fullmatch(simplified(column.name))
    if not ours.equals(theirs) and (is_id or ours.sort().equals(theirs.sort())):
        raise ValueError(
            f"{column.where(0)}: this column differs from that of {reader.table.title}, and rows "
            "are paired by position. Sort both files alike, or join them."
        )


def _other_file(reader: Reader, name: str) -> tuple[Path, str] | None:
    """Read a flag's value as ``FILE`` or ``FILE:COL``, unless it is a column of the main file."""
    path, _, columns = (name, "", "") if os.path.isfile(name) else name.rpartition(":")
    is_file = os.path.isfile(path) and not reader.table.matches(name)
    return (Path(path), columns) if is_file else None


def _from_other_file(reader: Reader, path: Path, name: str, most: int, n_rows: int) -> list[Column]:
    """Return the named columns of another file; or else its one column, or ``most`` of them."""
    table = open_table(path, [name] if name else [], reader.arguments.encoding)
    ids = [at for at, other in enumerate(table.names) if _ID_NAME.fullmatch(simplified(other))]
    numbers = [at for at in range(len(table.schema)) if at not in ids] or ids
    if name:
        numbers = list(map(table.find, table.split(name) if most > 1 else [name]))
    elif len(numbers) not in (1, most):
        raise ValueError(
            f"{path} must have just one column{', or one for each score' * (most > 1)}, found "
            f"{listed(table.names)}. Name one, as in {path}:{table.name_of(numbers[-1])}."
        )
    elif len(numbers) < len(table.schema):
        note(f"In {path}, {listed(list(map(table.name_of, ids)))} names the rows.")
    columns = table.whole_columns(numbers)
    if len(columns[0].cells) != n_rows:
        hint = " Its first line is taken for a name." if table.has_header_row else ""
        raise ValueError(
            f"{path} must have a row for each of the {n_rows:,} in {reader.table.title}, found "
            f"{len(columns[0].cells):,}.{hint}"
        )
    for at, field in enumerate(table.schema):
        if at not in numbers and reader.table.matches(field.name) and not field.type.num_fields:
            _check_same_order(reader, *table.whole_columns([at]))
    return columns


def _joined(chunks: list[Chunk]) -> Chunk:
    """Join chunks into one, and empty their list to free the memory."""
    joined = {}
    for key, first in chunks[0].items():
        join = np.concatenate if isinstance(first, np.ndarray) else pa.concat_arrays
        joined[key] = join([chunk[key] for chunk in chunks])
    chunks.clear()
    return joined


class Scan:
    """Iterating gives the chunks. A row that is left out has NaN for its score."""

    def __init__(self, reader: Reader, named: list[tuple[str, str]], must_hold: bool) -> None:
        """``named`` has the role and the name of each column but the scores."""
        self._reader = reader
        self._spellings: dict[tuple[str, int, int], Spellings] = {}
        self._spilled: list[Path] = []
        self.names: dict[str, str] = {}
        """The name of each role's column, as the file spells it."""
        table = reader.table
        files = {}
        numbers = {}
        for at, (role, name) in enumerate(named):
            if file := _other_file(reader, name):
                files[role, at] = file
            else:
                parts = table.split(name) if role == "label" else [name]
                numbers[role, at] = list(map(table.find, parts))
        outcomes = [n for key, group in numbers.items() if key[0] in _OUTCOMES for n in group]
        if len({*outcomes, *reader.scores}) < len(outcomes) + len(reader.scores):
            raise ValueError("--score, --label and --predicted must name different columns.")
        if any(key[0] == "by" and n == numbers.get(("label", 0)) for key, n in numbers.items()):
            raise ValueError("--by names the --label column, but a segment is known beforehand.")

        room = math.inf if must_hold or files else MOST_ROWS_HELD
        waiting: list[Chunk] = []
        for batch in reader.batches([*reader.scores, *chain(*numbers.values())]):
            if room < 0:
                spill = pa.record_batch(_joined(waiting))
                self._spilled.append(temporary_file([spill.schema.serialize(), spill.serialize()]))
                room = CHUNK_ROWS
            chunk = {"score": reader.score_values(batch)}
            for key, group in numbers.items():
                self._add(chunk, *key, [table.column(batch, number) for number in group])
            waiting.append(chunk)
            room -= batch.n_rows
        if not waiting:
            raise ValueError(f"{table.title} has no rows under its header.")
        self.is_large = bool(self._spilled) or room < 0
        self.last = _joined(waiting)
        """The chunk that stays in memory. It has all the rows, unless the file is large."""
        self.locate = table.locate
        for (role, at), file in files.items():
            most = len(reader.score_names) if role == "label" else 1
            columns = _from_other_file(reader, *file, most, len(self.last["score"]))
            self._add(self.last, role, at, columns)

    def _add(self, chunk: Chunk, role: str, at: int, columns: list[Column]) -> None:
        """Put the columns of one flag's value into a chunk."""
        column = columns[0]
        self.names[role] = column.name
        if role == "time":
            chunk[role] = column.plain()
        elif role in ("weight", "duration"):
            if role == "duration" and pa.types.is_duration(column.cells.type):
                note(f"The durations in {column.name!r}, and so --horizon, are read in days.")
                values = as_numpy(column.cells) / np.timedelta64(1, "D")
            else:
                values = self._reader.numbers.read(column).astype(np.float64, copy=False)
            chunk[role] = values
            self.drop(chunk, column, ~np.isfinite(values) | (values < 0), f"a {role} of 0 or more")
        elif role == "group":
            is_integer = pa.types.is_integer(column.cells.type)
            chunk[role] = column.cells if is_integer else column.text()
            is_empty = column.cells.is_null() if is_integer else pc.equal(chunk[role], "")
            self.drop(chunk, column, as_numpy(is_empty), "a group")
        else:
            for number, part in enumerate(chain(*map(_unpacked, columns))):
                new = Spellings(part.name, f"{role} {at} {number}")
                self._spellings.setdefault((role, at, number), new).add(part, chunk)

    def drop(self, chunk: Chunk, column: Column, bad: np.ndarray, expected: str) -> None:
        """Refuse a bad cell; or with ``--drop-missing``, leave out its row."""
        if bad.any():
            self._reader.check(column, bad & has_score(chunk["score"]), expected)
            chunk["score"] = chunk["score"].copy()
            chunk["score"][bad] = np.nan

    def spellings(self, role: str) -> list[Spellings]:
        return [self._spellings[key] for key in sorted(self._spellings) if key[0] == role]

    def __iter__(self) -> Iterator[Chunk]:
        for path in self._spilled:
            batch = pa.ipc.open_stream(pa.OSFile(str(path))).read_next_batch()
            yield {key: batch[key] if key == "group" else as_numpy(batch[key]) for key in self.last}
        yield self.last
