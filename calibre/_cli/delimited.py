"""Read CSV and TSV files as people save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._utils.messages import warn
from .records import LONGEST_LINE, Text
from .table import Batch, Table, simplified

_DELIMITERS = ",;\t|"
_BLANK = ' \t\r\xa0"\x1a'
_LINES_SEARCHED, _LINES_COMPARED = 100, 10


def joined(records: pa.Array, ending: str) -> pa.Buffer:
    """Return the records as one text, with an ending after each."""
    lines = pc.binary_join_element_wise(records, "", ending)
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _cells(record: str, delimiter: str) -> list[str]:
    return next(csv.reader(io.StringIO(record.replace("\r", " ")), delimiter=delimiter), [])


class DelimitedTable(Table):
    place = "line"
    delimiter: str
    _warned = False

    def __init__(self, path: Path, zipped: bool, wanted: Sequence[str]) -> None:
        """The header is the early line that has the ``wanted`` names; any above it are a title."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
        self.path, self.text = path, Text(path, zipped)
        self.delimiter, self._header_line = self._find_header(wanted)
        blocks = self.text.records(self.delimiter, self._header_line)
        self.header = next(records[0].as_py() for records, _ in blocks if len(records))
        self.names = _cells(self.header, self.delimiter)

    def _find_header(self, wanted: Sequence[str]) -> tuple[str, int]:
        lines = self.text.head.split(self.text.ending[-1], _LINES_SEARCHED)[:_LINES_SEARCHED]
        for number, line in enumerate(lines, 1):
            if len(line) > LONGEST_LINE:
                raise self.text.too_long(number)
        filled = [(n, line) for n, line in enumerate(lines, 1) if line.strip(_BLANK + _DELIMITERS)]
        if not filled:
            raise ValueError(f"{self.path} is empty, or has no header in its first 100 lines.")
        names = {simplified(part) for name in wanted for part in (name, *name.split(","))}
        ranked = []
        for delimiter in _DELIMITERS:
            rows = [_cells(line, delimiter) for _, line in filled]
            for at, cells in enumerate(rows):
                below = rows[at + 1 : at + 1 + _LINES_COMPARED]
                fits = 2 * sum(len(row) == len(cells) for row in below) >= len(below)
                named = [cell for cell in map(simplified, cells) if cell]
                found = len(names.intersection(named))
                rank = found, fits and len(named) > 1, fits, len(named) > 2, -at, len(cells)
                ranked.append((rank, delimiter, filled[at][0]))
        _, delimiter, number = max(ranked, key=lambda entry: entry[0])
        # A name that is wrapped in its cell starts the header on an earlier line.
        if re.match(r'[^"]*[^"\s,;|]"([,;|\t]|\s*$)', lines[number - 1]):
            opened = (n for n in range(number - 1, 0, -1) if lines[n - 1].count('"') % 2)
            number = next(opened, number)
        return delimiter, number

    def _check_quotes(self, records: pa.Array, lines: np.ndarray) -> None:
        """Catch a bare quote that swallows the rows after it, each of which is whole by itself."""
        newline = self.text.ending[-1]
        for at in pc.indices_nonzero(pc.match_substring(records, newline)).to_pylist():
            parts = records[at].as_py().split(newline)
            if all(part.count(self.delimiter) == len(self.names) - 1 for part in parts):
                doubt = f"{self.where(lines[at])}: a quote joins {len(parts)} whole rows into one."
                if self.delimiter == "\t":  # such files are often written with no quoting at all
                    raise ValueError(f"{doubt} Remove the quote, or save the file with quoting.")
                warn(doubt)
                return

    def _parse(self, records: pa.Array, columns: Sequence[int]) -> list[pa.Array]:
        names = [str(at) for at in range(len(self.names))]
        chosen = [names[at] for at in dict.fromkeys(columns)]
        content = joined(records, "\n")
        table = pyarrow.csv.read_csv(
            content,
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=chosen, column_types=dict.fromkeys(chosen, pa.string())
            ),
        )
        if len(table) != len(records):
            raise pa.ArrowInvalid("a row holds a stray carriage return")
        return [table[names[at]].combine_chunks() for at in columns]

    def _parse_ragged(self, records: pa.Array, lines: np.ndarray, columns: Sequence[int]) -> Batch:
        """Allow empty cells to be added to a row's end, or left off it, as spreadsheets do."""
        width, texts, rows = len(self.names), records.to_pylist(), []
        needed = max(at for at, name in enumerate(self.names) if name.strip()) + 1
        for at, text in enumerate(texts):
            cells = _cells(text, self.delimiter)
            if "".join(cells[width:]).strip():
                raise ValueError(
                    f"{self.where(lines[at])}: the row has {len(cells)} cell(s) and the header "
                    f"{width}, parted by {self.delimiter!r}. Mend or remove the row."
                )
            if len(cells) < needed and not self._warned:
                self._warned = True
                warn(
                    f"{self.where(lines[at])}: the row is short, so its last cells count as empty."
                )
            missing = width - len(cells)
            texts[at] = text.rsplit(self.delimiter, max(0, -missing))[0] + self.delimiter * missing
            rows.append(cells + [""] * missing)
        arrays = [pa.array([cells[at] for cells in rows], pa.string()) for at in columns]
        return Batch(arrays, lines, pa.array(texts, pa.string()))

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        for records, lines in self.text.records(self.delimiter, self._header_line):
            filled = pc.not_equal(pc.utf8_ltrim(records, _BLANK + self.delimiter), "")
            wanted = filled.to_numpy(zero_copy_only=False) & (lines != self._header_line)
            if not wanted.any():
                continue
            records, lines = records.filter(wanted), lines[wanted]
            if lines[-1] - lines[0] >= len(lines) or "\n" in records[-1].as_py():
                self._check_quotes(records, lines)
            try:
                batch = Batch(self._parse(records, columns), lines, records)
            except pa.ArrowInvalid:
                batch = self._parse_ragged(records, lines, columns)
            yield batch
