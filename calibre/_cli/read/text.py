"""Decode a text file, and read delimited text with PyArrow. Cells stay text, so 007 stays 007.

PyArrow sets aside each row that has too few or too many cells. Those rows, comments, and cells
with line breaks are then checked one at a time.
"""

import codecs
import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..messages import NAME_THE_ENCODING, note, warn
from ..output import temporary_file
from .header import BLANK, COMMENT, END_COMMENT, find_header
from .json_lines import JsonLinesTable
from .table import Batch, Table, not_read

BLOCK_BYTES = 1 << 21
"""How much PyArrow parses at once, and so the longest row."""
_TOO_LONG = "a row may be at most 2 MiB long. Is a quote left open?"
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252"
"""Those that need no flag. A few accents cannot tell one 8-bit encoding from another."""
_MOST_BYTES_DETECTED = 32 << 20
"""A bound on memory, since chardet holds two copies of what it examines."""
_UTF_8_ACCENT = rb"\xc3(?<=[A-Za-z].)[\x80-\xbf]"
_JSON = r'((```|#|//).*\n)?\s*(\{\s*["}]|\[\s*[{\[]|\[[-+\d\s.,eE]*\]\s*$)'
_NUMBER = re.compile(r'["\s]*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?["\s%]*')
_STRAY_RETURN = r'\r([,;|\t][^\r\n"]*\r?|\r)\n'
"""Pasting CRLF files side by side leaves such returns, as does converting a file twice."""
_SINGLE_SPACED = {
    END_COMMENT: r"\1",
    r'((?:"[^"]*")+\S*)[ \t]*|[ \t]{2,}|\t': r"\1 ",  # what is quoted stays as it is
    r"(^|[\r\n])[ \t]+| ([\r\n]|$)": r"\1\2",
}


def _refuse_damaged_utf_8(title: str, content: bytes) -> None:
    """Refuse what passes for Windows-1252, but has a UTF-8 accent or is mostly valid UTF-8."""
    text = content.decode(errors="replace")
    n_invalid = text.count("\ufffd")
    n_valid = len(text) - len(text.encode("ascii", "ignore")) - n_invalid
    if n_valid > n_invalid or re.search(_UTF_8_ACCENT, content):
        line = len(re.split(r"\r\n?|\n", text.partition("\ufffd")[0]))
        raise ValueError(
            f"{title} seems to be partly UTF-8, but line {line} is not valid UTF-8. "
            "Save it again, or pass --encoding cp1252 if it is all Windows-1252."
        )


def open_text(title: str, path: Path, wanted: Sequence[str], given: str | None) -> Table:
    """Open JSON Lines or delimited text, in the ``given`` encoding or the one that is detected."""
    if given is None:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES_DETECTED + 1)
        options: Any = {"max_bytes": _MOST_BYTES_DETECTED, "include_encodings": _ENCODINGS.split()}
        given = chardet.detect(content, **options)["encoding"]
        if given is None and (content[:4096].count(0) > 2 or 0 in content[:16]):
            raise not_read(title, "a binary file of an unknown kind, or needs --encoding")
        if given and codecs.lookup(given).name == "cp1252":
            _refuse_damaged_utf_8(title, content)
    encoding = codecs.lookup(given or "ascii").name.replace("ascii", "utf-8")
    if not encoding.startswith("utf-8"):
        note(f"{title} was read as {encoding}. --encoding names another.")
        path = temporary_file(_rewritten(path, {}, encoding))
    head = "".join(_first_lines(title, path))
    if re.match(_JSON, head):
        table: Table = JsonLinesTable(title, path, head, wanted)
    else:
        if re.search(_STRAY_RETURN, head):
            path = temporary_file(_rewritten(path, {r"\r([,;|\t]|\r\n)": r"\1"}))
        table = DelimitedTable(title, path, wanted)
    table.encoding = encoding
    return table


def _first_lines(title: str, path: Path) -> list[str]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines = list(islice(iter(lambda: file.readline(BLOCK_BYTES), ""), 100))
    if any(len(line) == BLOCK_BYTES for line in lines):
        raise ValueError(f"{title}: {_TOO_LONG}")
    return lines


def _rewritten(path: Path, patterns: dict[str, str], encoding: str = "utf-8-sig") -> Iterator[Any]:
    """Yield a file as UTF-8, with regular expressions replaced in each block of whole lines."""
    with open(path, encoding=encoding, newline="") as file:
        while lines := file.readlines(BLOCK_BYTES):
            block = pa.scalar("".join(lines))
            for pattern, replacement in patterns.items():
                block = pc.replace_substring_regex(block, pattern, replacement)
            yield block.as_buffer()


class DelimitedTable(Table):
    """Rows are numbered as PyArrow numbers them: the header's line, and then one for each row."""

    format = "text"
    has_header_row = True
    delimiter: str

    def __init__(self, title: str, path: Path, wanted: Sequence[str]) -> None:
        csv.field_size_limit(2 * BLOCK_BYTES)
        lines = _first_lines(title, path)
        header = find_header(title, lines, wanted)
        is_spaced = header.delimiter == " "
        self.title = title
        self.delimiter = header.delimiter
        self.header_text = header.text
        self.schema = pa.schema([(name, pa.string()) for name in header.names])
        self._path = temporary_file(_rewritten(path, _SINGLE_SPACED)) if is_spaced else path
        self._header_line = header.line
        self._width = len(header.names)
        *cells, last = lines[-1].rstrip("\r\n").split(self.delimiter)
        has_extra_cell = len(cells) == self._width > 1 and not last and '"' not in lines[-1]
        self._n_parsed = self._width + (has_extra_cell and not is_spaced)
        """Where rows end in a delimiter, PyArrow parses one more column than the header names."""
        self._has_comments = is_spaced or re.match(COMMENT, lines[0])
        self._shortest = max((at + 1 for at, n in enumerate(header.names) if n.strip()), default=0)
        """A row with fewer cells draws a warning."""
        score_names = self.split(wanted[0]) if wanted else []
        self._score = next((at for name in score_names for at in self.matches(name)), 0)

    def _where(self, numbers: Sequence[int], row: int = 0) -> str:
        """Find a row's line by reading the file again, which only a message needs."""
        line = number = self._header_line
        with open(self._path, encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.reader(islice(file, line - 1, None), delimiter=self.delimiter)
            for cells in reader:
                number += bool(cells) or self._width == 1
                if number > numbers[row]:
                    break
                line = self._header_line + reader.line_num
        return f"{self.title}, line {line}"

    def _parsed(self, size: int, ragged: deque[Any]) -> Iterator[pa.RecordBatch]:
        """Parse the file's first ``size`` bytes, and add rows of another width to ``ragged``."""
        types = dict.fromkeys(map(str, range(self._n_parsed)), pa.string())
        read = pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES)
        read.column_names = list(types)
        # The header is parsed too, or PyArrow might read a whole ragged file to find a first row.
        read.skip_rows = self._header_line - 1
        parse = pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True)
        parse.ignore_empty_lines = self._width > 1
        parse.invalid_row_handler = lambda row: ragged.append(row) or "skip"  # type: ignore[func-returns-value]
        convert = pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types)
        content = pa.OSFile(str(self._path)).get_stream(0, size)
        try:
            yield from pyarrow.csv.open_csv(content, read, parse, convert)
        except pa.ArrowInvalid as error:
            if "CSV parse error: Row #" in str(error):  # the handler could not decode a ragged row
                raise ValueError(f"{self.title} is not valid UTF-8. {NAME_THE_ENCODING}") from None
            if "Empty CSV" not in str(error):
                raise ValueError(f"{self.title}: {_TOO_LONG} ({error})") from None
        yield pa.RecordBatch.from_pylist([], pa.schema(types))  # for ragged rows at the end

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        with open(self._path, "rb") as file:
            start = file.seek(max(0, self._path.stat().st_size - BLOCK_BYTES))
            tail = file.read().rstrip(b"\r\n")  # empty lines at the end are no rows
        ragged: deque[Any] = deque()
        end = self._header_line
        last_cell = b""
        for parsed in self._parsed(start + len(tail), ragged):
            cells = parsed.columns
            numbers: Any = range(end, end + len(parsed))
            blank = np.zeros(len(parsed), bool)
            end += len(parsed)
            texts = {}
            while ragged and ragged[0].number <= end:
                row = ragged.popleft()
                texts[row.number] = row.text
                end += 1
            if texts or not self._are_plain(cells):
                cells, numbers, blank = self._row_by_row(cells, range(numbers.start, end), texts)
            rows = slice(int(self._header_line in numbers[:1]), None)  # all but the header
            if numbers[rows]:
                last_cell = cells[-1].view(pa.binary())[-1].as_py()
                chosen = {at: cells[at][rows] for at in columns}
                yield Batch(chosen, partial(self._where, numbers[rows]), blank[rows])
        # PyArrow accepts a quote that is open at the end, as in a file that was cut short.
        opening = f'{self.delimiter}"' if self._width > 1 else '\n"'
        if last_cell.strip() and tail.endswith(opening.encode() + last_cell.replace(b'"', b'""')):
            raise ValueError(f"{self._where([end - 1])}: a quote is never closed.")

    def _are_plain(self, columns: list[pa.Array]) -> bool:
        """Say whether no row can be blank or a comment, or has a line break or an extra cell."""
        for at, cells in enumerate(columns):
            content = bytes(cells.buffers()[2] or b"")
            if b"\n" in content or b"\r" in content or (content and at >= self._width):
                return False
        sampled = columns[0], columns[self._score], columns[self._width - 1]
        joined = pc.binary_join_element_wise(*sampled, self.delimiter)
        unusual = rf"^[ \t]*#|^[{BLANK}{self.delimiter}]*$"
        return not pc.match_substring_regex(joined, unusual).true_count

    def _row_by_row(
        self, columns: list[pa.Array], numbers: range, ragged: dict[int, str]
    ) -> tuple[list[pa.Array], list[int], np.ndarray]:
        """Put the ragged rows in their places. Return the columns, the numbers and blank rows."""
        regular = zip(*(cells.to_pylist() for cells in columns), strict=True)
        *others, sentinel = csv.reader([*ragged.values(), ""], delimiter=self.delimiter)
        if sentinel:
            raise ValueError(f"{self._where([max(ragged)])}: a quote is never closed.")
        irregular = iter(others)
        kept = {}
        blank = []
        for number in numbers:
            cells: Any = next(irregular) if number in ragged else next(regular)
            text = self.delimiter.join(cells)
            is_blank = not text.lstrip(BLANK + self.delimiter)
            if number == self._header_line or (is_blank and len(cells) <= 1 < self._width):
                continue
            if "#" in text and self._is_comment(cells, text):
                note(f"The lines of {self.title} that start with # were taken for comments.")
                continue
            if "\n" in text or "\r" in text:
                self._check_quotes(text.splitlines(), number)
            fits = len(cells) == self._width
            kept[number] = cells if fits else self._to_width(list(cells), number, is_blank)
            blank.append(is_blank)
        columns = [pa.array(cells, pa.string()) for cells in zip(*kept.values(), strict=True)]
        return columns, list(kept), np.array(blank, bool)

    @cached_property
    def _quoted_hashes(self) -> set[bytes]:
        """The first cells of rows that start with ``"#``. PyArrow does not say what was quoted."""
        with open(self._path, "rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            return set(re.findall(rb'"(?<=[\r\n]")([ \t]*#[^"]*)', content))

    def _is_comment(self, cells: Sequence[str], text: str) -> bool:
        """Say whether a row is a comment. One that starts with ``#1`` or ``#N/A`` may not be."""
        if self._has_comments and re.match(COMMENT, text):
            return cells[0].partition('"')[0].encode() not in self._quoted_hashes
        has_score = self._score < len(cells) and _NUMBER.fullmatch(cells[self._score])
        return text.lstrip(" \t").startswith("#") and not (len(cells) == self._width or has_score)

    def _check_quotes(self, lines: list[str], number: int) -> None:
        """Refuse a stray quote, which shows as a cell whose lines are mostly whole rows."""
        n_rows = 0
        for line in lines:
            cells = line.replace('"', "").split(self.delimiter.strip(" ") or None)
            if len(cells) >= self._width:  # extra delimiters may be before the score, or after it
                either = cells[self._score], cells[self._score - self._width]
                n_rows += any(map(_NUMBER.fullmatch, either))
        if n_rows > 1 and 2 * n_rows > sum(bool(line.strip()) for line in lines):
            raise ValueError(
                f"{self._where([number])}: a quote joins {n_rows} whole rows into one. Remove the "
                "quote, or save the file with quoting. If it is one cell, use Parquet."
            )

    def _to_width(self, cells: list[str], number: int, is_blank: bool) -> list[str]:
        """Allow empty cells to be added to a row's end, or left off it, as spreadsheets do."""
        if self.delimiter == " " or "".join(cells[self._width :]).strip(BLANK):
            raise ValueError(
                f"{self._where([number])}: the row has {len(cells)} cell(s) and the header "
                f"{self._width}, parted by {self.delimiter!r}. Mend or remove the row."
            )
        if len(cells) < self._shortest and not is_blank:
            self._shortest = 0  # to warn once
            warn(f"{self._where([number])}: the row is short, so its last cells count as empty.")
        return cells[: self._width] + [""] * (self._width - len(cells))
