"""Read delimited text as people save it.

PyArrow reads each run of lines in which every line is a whole row. It gives no line numbers and
cannot mend a row, so a run with comments, ragged rows or line breaks in cells is read row by row.
"""

import csv
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..._utils.messages import warn
from ..messages import note_once
from .header import find_header
from .records import BLANK, COMMENT, END_COMMENT, Record, records_in
from .table import Batch, Table, text_schema
from .text import Text, joined

_NUMBER = re.compile(r'["\s]*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?["\s%]*')


def _single_spaced(lines: pa.Array) -> pa.Array:
    """Make each run of spaces and tabs one delimiter, except inside quotes."""
    lines = pc.utf8_trim(pc.replace_substring(lines, "\t", " "), " ")
    return pc.replace_substring_regex(lines, r'("[^"]*")|( ) +', r"\1\2")


class DelimitedTable(Table):
    format = "text"
    place = "line"
    has_header_row = True
    delimiter: str
    _warned_of_short_rows = False

    def __init__(self, text: Text, wanted: Sequence[str]) -> None:
        self.text = text
        self.title = text.title
        self.header = find_header(text, wanted)
        self.delimiter = self.header.delimiter
        if self.header.has_row_names:
            note_once(f"{self.title} has no name for its first column, so it holds row names.")
        self.schema = text_schema([""] * self.header.has_row_names + self.header.names)
        self._width = len(self.schema)
        self._last_named = max(
            (at for at, name in enumerate(self.names) if name.strip()), default=0
        )
        self._has_comments = self.delimiter == " " or bool(re.match(COMMENT, text.head))
        first = [part for name in wanted[:1] for part in (name, *name.split(","))]
        self._score = next((at for name in first for at in self.matches(name)), 0)

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        first = self.header.last_line + 1
        unfinished = pa.array([], pa.string())
        for lines, number in self.text.lines():
            lines = pa.concat_arrays([unfinished, lines[max(0, first - number) :]])
            n_read = len(lines)
            batch = self._all_at_once(lines, first, columns)
            if batch is None:
                batch, n_read = self._row_by_row(lines.to_pylist(), first, columns)
            if len(batch.places):
                yield batch
            unfinished = lines[n_read:]
            first += n_read
        if len(unfinished):
            raise ValueError(f"{self.where(first)}: a quote is never closed.")

    def _all_at_once(self, lines: pa.Array, first: int, columns: Sequence[int]) -> Batch | None:
        """Return the rows, or ``None`` unless each line that is not empty is a whole one."""
        mark = self.delimiter
        records = pc.utf8_rtrim(lines, "\r")
        places: range | np.ndarray = range(first, first + len(lines))
        filled = pc.not_equal(records, "")
        if filled.false_count and self._width > 1:
            records = records.filter(filled)
            places = first + np.flatnonzero(filled)
        before_comment = ".*" if mark == " " else r"[ \t]*"
        if pc.match_substring_regex(records, f"^({before_comment}#|[{BLANK}{mark}]*$)").true_count:
            return None
        if not len(records) or not list(records_in([records[-1].as_py()], mark)):
            return None  # a quote left open on the last line would not show in the count below
        content = joined(_single_spaced(records) if mark == " " else records, "\n")
        names = list(map(str, range(self._width)))
        chosen = {names[at]: pa.string() for at in columns}
        try:
            table = pyarrow.csv.read_csv(
                content,
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=len(content) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(delimiter=mark, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(include_columns=list(chosen), column_types=chosen),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(records):
            return None
        return Batch([table[names[at]].combine_chunks() for at in columns], places, records)

    def _row_by_row(
        self, lines: list[str], first: int, columns: Sequence[int]
    ) -> tuple[Batch, int]:
        """Return the rows, and the number of lines read, which stops short of an open quote."""
        rows: dict[int, tuple[list[str], str]] = {}
        line = first
        try:
            for record in records_in(lines, self.delimiter, self.text.newline):
                if row := self._row(record, line):
                    rows[line] = row
                line += len(record.lines)
        except csv.Error:
            raise self.text.too_long(line) from None
        texts = [text for _, text in rows.values()]
        batch = Batch(
            [pa.array([cells[at] for cells, _ in rows.values()], pa.string()) for at in columns],
            np.array(list(rows)),
            pa.array(texts, pa.string()),
            np.array(list(map(self._is_blank, texts))),
        )
        return batch, line - first

    def _row(self, record: Record, line: int) -> tuple[list[str], str] | None:
        """Return a record's cells and text, or ``None`` if it is a comment or an empty line."""
        cells = record.cells
        text = self.text.newline.join(record.lines).rstrip("\r")
        has_cells = self._width == 1 or (self.delimiter != " " and self.delimiter in text)
        if (not has_cells and self._is_blank(text)) or self._is_comment(cells, text):
            return None
        if self.delimiter == " " and (commented := re.match(END_COMMENT, text)):
            text = commented[1]
            cells = text.split()
        if len(record.lines) > 1:
            self._check_quotes(record.lines, line)
        return (cells, text) if len(cells) == self._width else self._evened(cells, text, line)

    def _is_blank(self, text: str) -> bool:
        return not text.lstrip(BLANK + self.delimiter)

    def _is_comment(self, cells: list[str], text: str) -> bool:
        """Say whether a record is a comment. A row that starts with ``#1`` or ``#N/A`` is not."""
        if not text.lstrip(" \t").startswith("#"):
            return False
        has_score = self._score < len(cells) and _NUMBER.fullmatch(cells[self._score])
        is_like_a_row = len(cells) == self._width or has_score
        if is_like_a_row and not (self._has_comments and re.match(COMMENT, text)):
            return False
        note_once(f"The lines of {self.title} that start with # were taken for comments.")
        return True

    def _looks_like_a_row(self, line: str) -> bool:
        """Say whether a line, if quotes meant nothing, has every cell and a number for a score."""
        cells = line.replace('"', "").split(self.delimiter.strip(" ") or None)
        if len(cells) < self._width:
            return False
        # Extra delimiters may stand before the score, or after it.
        either = (cells[self._score], cells[self._score - self._width])
        return any(map(_NUMBER.fullmatch, either))

    def _check_quotes(self, lines: Sequence[str], first: int) -> None:
        """Catch a stray quote, which swallows the rows after it."""
        n_rows = sum(map(self._looks_like_a_row, lines))
        if n_rows > 1 and 2 * n_rows > sum(bool(line.strip()) for line in lines):
            raise ValueError(
                f"{self.where(first)}: a quote joins {n_rows} whole rows into one. Remove the "
                "quote, or save the file with quoting. If it is one cell, use Parquet."
            )

    def _evened(self, cells: list[str], text: str, line: int) -> tuple[list[str], str]:
        """Allow empty cells to be added to a row's end, or left off it, as spreadsheets do."""
        mark = self.delimiter
        missing = self._width - len(cells)
        text, *beyond = text.rsplit(mark, max(0, -missing))
        if mark == " " or "".join(beyond).strip(BLANK):
            raise ValueError(
                f"{self.where(line)}: the row has {len(cells)} cell(s) and the header "
                f"{self._width}, parted by {mark!r}. Mend or remove the row."
            )
        if len(cells) <= self._last_named and not (
            self._warned_of_short_rows or self._is_blank(text)
        ):
            self._warned_of_short_rows = True
            warn(f"{self.where(line)}: the row is short, so its last cells count as empty.")
        return cells + [""] * missing, text + mark * missing
