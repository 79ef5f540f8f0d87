"""Find a text file's header and delimiter."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .records import cells_of
from .table import LINES_SEARCHED, count_named
from .text import Text

BLANK = ' \t\r\xa0"\x1a'
_DELIMITERS = ",;\t| "
_LINES_COMPARED = 10


class Header(NamedTuple):
    delimiter: str
    line: int
    is_comment: bool
    """Whether the names follow a ``#``, as ``numpy.savetxt`` writes them."""
    has_row_names: bool
    """Whether each row starts with a cell that the header does not name, as R writes them."""


def uncommented(line: str) -> str:
    return re.sub(r"^\s*#+ *", "", line)


def _has_row_names(width: int, lines: Sequence[str], delimiter: str) -> bool:
    rows = [cells_of(line, delimiter) for line in lines]
    if not rows or any(len(row) != width + 1 for row in rows):
        return False
    names = [row[0] for row in rows]
    if len(set(names)) < len(names) or not any(row[-1].strip() for row in rows):
        return False
    if all(line.startswith('"') for line in lines):
        return True
    # Otherwise the extra cell could be half of 0,5, or an unnamed last column.
    if delimiter == ",":
        return len(names) > 1 and names == [str(n + 1) for n in range(len(names))]
    return not any(re.fullmatch(r"[-+]?\d*[.,]\d+.*", name) for name in names)


def find_header(text: Text, wanted: Sequence[str]) -> Header:
    """Return the early line that has the ``wanted`` names; any above it are a title."""
    lines: list[str] = []
    for run, _ in text.lines():
        lines += run[: LINES_SEARCHED - len(lines)].to_pylist()
        if len(lines) == LINES_SEARCHED:
            break
    filled = {n: line for n, line in enumerate(lines, 1) if line.strip(BLANK + _DELIMITERS)}
    if not filled:
        raise ValueError(f"{text.title} is empty, or has no header in its first 100 lines.")
    plain = {n: line for n, line in filled.items() if not re.match(r"\s*#(\s|#|$)", line)}

    ranked = []
    for delimiter in _DELIMITERS:
        if delimiter != "," and not any(delimiter in line for line in filled.values()):
            continue
        rows = {n: cells_of(line, delimiter) for n, line in filled.items()}
        readings = [(n, cells, False) for n, cells in rows.items()]
        for n, line in filled.items():
            if uncommented(line) != line:
                readings.append((n, cells_of(uncommented(line), delimiter), True))
        for n, cells, is_comment in readings:
            below = [m for m in plain if m > n][:_LINES_COMPARED]
            found, named = count_named(cells, wanted), sum(bool(cell.strip()) for cell in cells)
            row_names = bool(found) and _has_row_names(
                len(cells), [plain[m] for m in below], delimiter
            )
            fits = row_names or 2 * sum(len(rows[m]) == len(cells) for m in below) >= len(below)
            if delimiter == " " and not fits:  # a title, or names with spaces in them
                continue
            marks = fits and named > 1, fits, delimiter != " ", n in plain, named > 2
            rank = found, *marks, -n, len(cells)
            ranked.append((rank, Header(delimiter, n, is_comment, row_names)))
    header = max(ranked, key=lambda entry: entry[0])[1]

    # A name that is wrapped in its cell starts the header on an earlier line.
    if re.match(r'[^"]*[^"\s,;|]"([,;|\t]|\s*$)', lines[header.line - 1]):
        opened = (n for n in range(header.line - 1, 0, -1) if lines[n - 1].count('"') % 2)
        return header._replace(line=next(opened, header.line))
    return header
