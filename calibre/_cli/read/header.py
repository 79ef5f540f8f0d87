"""Find a text file's header and delimiter.

Each early line is tried as the header with each delimiter, and the best ``_Evidence`` wins.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from .records import BLANK, COMMENT, END_COMMENT, Record, cells_of, records_in
from .table import LINES_SEARCHED, count_named
from .text import Text

_DELIMITERS = ",;\t| "
_ROWS_COMPARED = 10


class Header(NamedTuple):
    delimiter: str
    names: list[str]
    has_row_names: bool
    """Whether each row starts with a cell that the header does not name, as R writes them."""
    text: str
    last_line: int


class _Evidence(NamedTuple):
    """Reasons to take a line for the header. Each counts only where those above it tie."""

    wanted_names: int
    heads_several_columns: bool
    rows_fit: bool
    """Whether at least half of the rows below have a cell for each name."""
    is_not_parted_by_spaces: bool
    is_not_a_comment: bool
    has_three_names: bool
    earliness: int
    width: int


def _has_row_names(width: int, rows: Sequence[Record], delimiter: str) -> bool:
    if not rows or any(len(row.cells) != width + 1 for row in rows):
        return False
    names = [row.cells[0] for row in rows]
    has_trailing_delimiter = not any(row.cells[-1].strip() for row in rows)
    if has_trailing_delimiter or len(set(names)) < len(names):
        return False
    if all(row.lines[0].startswith('"') for row in rows):
        return True
    # Without quotes, the extra cell could be half of 0,5 or of 45 %, so it must count 1, 2, 3.
    if delimiter == "," or width == 1:
        return len(names) > 1 and names == [str(n + 1) for n in range(len(names))]
    # Rows that start with a fraction have an unnamed last column instead.
    return not any(re.fullmatch(r"[-+]?\d*[.,]\d+.*", name) for name in names)


def _as_row(line: str, delimiter: str) -> Record:
    if delimiter == " ":
        line = re.sub(END_COMMENT, r"\1", line)
    return Record(cells_of(line, delimiter), [line])


def _readings(lines: Sequence[str], delimiter: str, newline: str) -> Iterator[Record]:
    """Yield each list of names that a header could hold if it began at the first line."""
    row = _as_row(lines[0], delimiter)
    if '"' in lines[0]:
        with suppress(csv.Error):  # the quote is a stray one, and no name is wrapped in its cell
            row = next(records_in(lines, delimiter, newline, strict=True), row)
    yield row
    if hashes := re.match(r"\s*#+ *", lines[0]):
        names = lines[0][hashes.end() :]
        yield Record(cells_of(names, delimiter), lines[:1])
        yield Record(re.split(r"[,;\s]+", names.strip()), lines[:1])  # however the rows are parted


def _candidates(
    lines: list[str], filled: list[int], delimiter: str, newline: str, wanted: Sequence[str]
) -> Iterator[tuple[_Evidence, Header]]:
    rows = {at: _as_row(lines[at], delimiter) for at in filled if not re.match(COMMENT, lines[at])}
    for at in filled:
        for names, own_lines in _readings(lines[at:], delimiter, newline):
            end = at + len(own_lines)
            below = [row for other, row in rows.items() if other >= end][:_ROWS_COMPARED]
            n_wanted = count_named(names, wanted)
            has_row_names = n_wanted > 0 and _has_row_names(len(names), below, delimiter)
            n_fitting = sum(len(row.cells) == len(names) for row in below)
            rows_fit = has_row_names or 2 * n_fitting >= len(below)
            if delimiter == " " and not (wanted and (rows_fit or n_wanted == len(names))):
                continue  # a title, or one name with spaces in it
            n_named = sum(bool(name.strip()) for name in names)
            if not wanted and not names[0].strip() and n_named == len(names) - 1 > 0:
                n_named += 1  # pandas gives its index no name
            evidence = _Evidence(
                wanted_names=n_wanted,
                heads_several_columns=rows_fit and n_named + has_row_names > 1,
                rows_fit=rows_fit,
                is_not_parted_by_spaces=delimiter != " ",
                is_not_a_comment=at in rows,
                has_three_names=n_named >= 3,
                earliness=-at,
                width=len(names),
            )
            own_text = newline.join(own_lines).rstrip("\r")
            yield evidence, Header(delimiter, names, has_row_names, own_text, end)


def find_header(text: Text, wanted: Sequence[str]) -> Header:
    """Return the early line that has the ``wanted`` names; any above it are a title."""
    every_line = chain.from_iterable(run for run, _ in text.lines())
    lines = [line.as_py() for line in islice(every_line, LINES_SEARCHED)]
    filled = [at for at, line in enumerate(lines) if line.strip(BLANK + _DELIMITERS)]
    if not filled:
        raise ValueError(f"{text.title} is empty, or has no header in its first 100 lines.")
    # One column shows no delimiter. It gets a comma, or a semicolon if it has decimal commas.
    marks = [m for m in _DELIMITERS if m in ",;" or any(m in lines[at] for at in filled)]
    found = (_candidates(lines, filled, mark, text.newline, wanted) for mark in marks)
    _, header = max(chain.from_iterable(found), key=lambda candidate: candidate[0])
    return header
