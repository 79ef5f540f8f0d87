"""Read delimited text as people save it."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._utils.messages import warn
from ..messages import note_once
from .header import BLANK, COMMENT, END_COMMENT, find_header
from .records import cells_of, cut, measure, parse, without_returns
from .table import Batch, Table, text_schema
from .text import Text

_NUMBER = re.compile(r'["\s]*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?["\s%]*')


def _flags(mask: pa.Array) -> np.ndarray:
    return mask.to_numpy(zero_copy_only=False)


class DelimitedTable(Table):
    format, place, has_header_row = "text", "line", True
    delimiter: str
    _warned_of_short_rows = False

    def __init__(self, text: Text, wanted: Sequence[str]) -> None:
        self.text, self.title = text, text.title
        found = find_header(text, wanted)
        self.delimiter, self._header_line, self.header = found.delimiter, found.line, found.text
        if found.has_row_names:
            note_once(f"{self.title} has no name for its first column, so it holds row names.")
        self.schema = text_schema([""] * found.has_row_names + found.names)
        self._width = len(self.schema)
        self._has_comments = self.delimiter == " " or bool(re.match(COMMENT, text.head))
        first = [part for name in wanted[:1] for part in (name, *name.split(","))]
        self._score = next((at for name in first for at in self.matches(name)), 0)

    def _looks_like_a_row(self, line: str) -> bool:
        """Say whether a line, if quotes meant nothing, has every cell and a number for a score."""
        cells = cells_of(line.replace('"', ""), self.delimiter)
        if len(cells) < self._width:
            return False
        # Extra delimiters may stand before the score, or after it.
        either = cells[self._score], cells[self._score - self._width]
        return any(map(_NUMBER.fullmatch, either[: 1 + (len(cells) > self._width)]))

    def _check_quotes(self, records: pa.Array, lines: np.ndarray) -> None:
        """Catch a stray quote, which swallows the rows after it."""
        newline = self.text.newline
        for at in pc.indices_nonzero(pc.match_substring(records, newline)).to_pylist():
            parts = records[at].as_py().split(newline)
            rows = sum(map(self._looks_like_a_row, parts))
            if rows > 1 and 2 * rows > sum(bool(part.strip()) for part in parts):
                raise ValueError(
                    f"{self.where(lines[at])}: a quote joins {rows} whole rows into one. Remove "
                    "the quote, or save the file with quoting. If it is one cell, use Parquet."
                )

    def _comments(self, records: pa.Array) -> np.ndarray:
        """Flag the comments. A row that starts with ``#1`` or ``#N/A`` is not one."""
        comments = _flags(pc.starts_with(pc.utf8_ltrim(records, " \t"), "#")).copy()
        for at in np.flatnonzero(comments):
            record = records[at].as_py()
            cells = cells_of(record, self.delimiter)
            has_score = self._score < len(cells) and _NUMBER.fullmatch(cells[self._score])
            is_row = len(cells) == self._width or has_score
            comments[at] = bool(self._has_comments and re.match(COMMENT, record)) or not is_row
        if comments.any():
            note_once(f"The lines of {self.title} that start with # were taken for comments.")
        return comments

    def _evened(self, records: pa.Array, lines: np.ndarray, blank: np.ndarray) -> pa.Array:
        """Allow empty cells to be added to a row's end, or left off it, as spreadsheets do."""
        mark, widths = self.delimiter, measure(records, self.delimiter)[1]
        needed = max((at for at, name in enumerate(self.names) if name.strip()), default=0) + 1
        texts = records.to_pylist()
        for at in np.flatnonzero(widths != self._width):
            extra = int(widths[at]) - self._width
            text, *beyond = texts[at].rsplit(mark, max(0, extra))
            if mark == " " or "".join(beyond).strip(BLANK):
                raise ValueError(
                    f"{self.where(lines[at])}: the row has {widths[at]} cell(s) and the header "
                    f"{self._width}, parted by {mark!r}. Mend or remove the row."
                )
            if widths[at] < needed and not blank[at] and not self._warned_of_short_rows:
                self._warned_of_short_rows = True
                warn(
                    f"{self.where(lines[at])}: the row is short, so its last cells count as empty."
                )
            texts[at] = text + mark * -extra
        return pa.array(texts, pa.string())

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        mark, width = self.delimiter, self._width
        for records, lines in cut(self.text, mark, width, self._header_line):
            blank = _flags(pc.equal(pc.utf8_ltrim(records, BLANK + mark), ""))
            is_row = lines != self._header_line
            is_row[is_row] = ~self._comments(records.filter(is_row))
            if blank.any() and width > 1:  # with one column, an empty line is an empty cell
                is_row &= ~blank | (_flags(pc.match_substring(records, mark)) & (mark != " "))
            if not is_row.any():
                continue
            records, lines, blank = records.filter(is_row), lines[is_row], blank[is_row]
            if mark == " ":
                records = pc.replace_substring_regex(records, END_COMMENT, r"\1")
            if lines[-1] - lines[0] >= len(lines) or self.text.newline in records[-1].as_py():
                self._check_quotes(records, lines)
            try:
                cells = parse(records, mark, width, columns)
            except pa.ArrowInvalid:
                records = self._evened(records, lines, blank)
                cells = parse(without_returns(records), mark, width, columns)
            yield Batch(cells, lines, records, blank)
