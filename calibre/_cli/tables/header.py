"""Find a text file's header and delimiter."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .records import cells_of, cut
from .table import LINES_SEARCHED, count_named
from .text import Text

BLANK = ' \t\r\xa0"\x1a'
COMMENT = r"\s*#+(\s|$)"
END_COMMENT = r'^([^"#]*[^"#\s])\s+#[^"]*$'
"""One that follows a row's cells, which only text parted by spaces may have."""
_DELIMITERS = ",;\t| "
_LINES_COMPARED = 10


class Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]
    has_row_names: bool
    """Whether each row starts with a cell that the header does not name, as R writes them."""
    text: str = ""


def _has_row_names(width: int, lines: Sequence[str], delimiter: str) -> bool:
    rows = [cells_of(line, delimiter) for line in lines]
    if not rows or any(len(row) != width + 1 for row in rows):
        return False
    names = [row[0] for row in rows]
    if len(set(names)) < len(names) or not any(row[-1].strip() for row in rows):
        return False
    if all(line.startswith('"') for line in lines):
        return True
    # Otherwise the extra cell could be half of 0,5 or of 45 %, or an unnamed last column.
    if delimiter == "," or width == 1:
        return len(names) > 1 and names == [str(n + 1) for n in range(len(names))]
    return not any(re.fullmatch(r"[-+]?\d*[.,]\d+.*", name) for name in names)


def _spellings(line: str, delimiter: str) -> Iterator[list[str]]:
    """Yield the names that a line may hold. After a ``#``, people part them as they like."""
    yield cells_of(line, delimiter)
    if hashes := re.match(r"\s*#+ *", line):
        yield cells_of(line[hashes.end() :], delimiter)
        yield re.split(r"[,;\s]+", line[hashes.end() :].strip())


def _candidates(
    lines: dict[int, str], delimiter: str, wanted: Sequence[str]
) -> Iterator[tuple[tuple[int, ...], Header]]:
    """Yield each line as the header, with its rank: first by wanted names, then by the rows."""
    plain = {n: line for n, line in lines.items() if not re.match(COMMENT, line)}
    if delimiter == " ":
        plain = {n: re.sub(END_COMMENT, r"\1", line) for n, line in plain.items()}
    widths = {n: len(cells_of(line, delimiter)) for n, line in plain.items()}
    for n, line in (lines | plain).items():
        below = [m for m in plain if m > n][:_LINES_COMPARED]
        for names in _spellings(line, delimiter):
            found, named = count_named(names, wanted), sum(bool(name.strip()) for name in names)
            row_names = found > 0 and _has_row_names(
                len(names), [plain[m] for m in below], delimiter
            )
            fits = row_names or 2 * sum(widths[m] == len(names) for m in below) >= len(below)
            if delimiter == " " and not (wanted and (fits or found == len(names))):
                continue  # a title, or a name with spaces in it
            is_table = fits and named + row_names > 1
            rank = found, is_table, fits, delimiter != " ", n in plain, named > 2, -n, len(names)
            yield rank, Header(delimiter, n, names, row_names)


def find_header(text: Text, wanted: Sequence[str]) -> Header:
    """Return the early line that has the ``wanted`` names; any above it are a title."""
    lines: list[str] = []
    for run, _ in text.lines():
        lines += [line.rstrip("\r") for line in run[: LINES_SEARCHED - len(lines)].to_pylist()]
        if len(lines) == LINES_SEARCHED:
            break
    filled = {n: line for n, line in enumerate(lines, 1) if line.strip(BLANK + _DELIMITERS)}
    if not filled:
        raise ValueError(f"{text.title} is empty, or has no header in its first 100 lines.")
    # One column shows no delimiter, and is parted by commas unless those are its decimal marks.
    marks = [m for m in _DELIMITERS if m in ",;" or any(m in line for line in filled.values())]
    ranked = (each for mark in marks for each in _candidates(filled, mark, wanted))
    header = max(ranked, key=lambda each: each[0])[1]

    # A name that is wrapped in its cell may start the header on an earlier line.
    start = header.line
    if re.match(r'[^"]*[^"\s,;|]"([,;|\t]|\s*$)', lines[start - 1]):
        start = next((n for n in range(start - 1, 0, -1) if lines[n - 1].count('"') % 2), start)
    record = next(cut(text, header.delimiter, len(header.names), start))[0][0].as_py()
    names = cells_of(record, header.delimiter) if text.newline in record else header.names
    return header._replace(line=start, names=names, text=record)
