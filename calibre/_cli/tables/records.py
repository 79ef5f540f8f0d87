"""Lines to records, and records to cells. PyArrow is the only parser of quotes and delimiters.

It returns neither a row's text nor its line number, so both come from asking it how many lines
each record takes.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .text import LONGEST_LINE, Text, joined


def _read(
    records: pa.Array, delimiter: str, width: int, columns: Sequence[int], on_misfit: Any = None
) -> pa.Table:
    if delimiter == " ":  # a run of spaces and tabs is one delimiter
        records = pc.utf8_trim(pc.replace_substring(records, "\t", " "), " ")
        records = pc.replace_substring_regex(records, r'("[^"]*")|( ) +', r"\1\2")
    content, chosen = joined(records, "\n"), [str(at) for at in dict.fromkeys(columns)]
    return pyarrow.csv.read_csv(
        content,
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(width))),
            block_size=len(content) + 1,
            use_threads=False,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_misfit,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=chosen, column_types=dict.fromkeys(chosen, pa.string())
        ),
    )


def without_returns(records: pa.Array) -> pa.Array:
    """Blank out carriage returns, which PyArrow would take for the end of a row."""
    return pc.replace_substring(records, "\r", " ")


def parse(records: pa.Array, delimiter: str, width: int, columns: Sequence[int]) -> list[pa.Array]:
    """Return columns of cells. Raise ``ArrowInvalid`` unless each record has ``width`` of them."""
    table = _read(records, delimiter, width, columns)
    if len(table) != len(records):
        raise pa.ArrowInvalid("the records and the rows do not pair off")
    return [table[str(at)].combine_chunks() for at in columns]


def measure(lines: pa.Array, delimiter: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of lines, and of cells, in each record.

    PyArrow describes only the rows that do not fit. So it is told to expect one cell, and each line
    is given one more than it has. A last record whose quote is left open may be missed.
    """
    sizes = []

    def note(row: Any) -> str:
        sizes.append((row.text.count("\n") + 1, row.actual_columns - 1))
        return "skip"

    padded = pc.binary_join_element_wise(without_returns(lines), "x", delimiter)
    if delimiter == " ":  # or an empty line would still have one cell
        padded = pc.replace_substring_regex(padded, r"^[ \t]+x$", "x x")
    _read(padded, delimiter, 1, [0], note)
    heights, widths = np.array(sizes, np.int64).reshape(-1, 2).T
    return heights, widths


def cells_of(record: str, delimiter: str) -> list[str]:
    """Return one record's cells, or the whole of it if a quote is left open."""
    if '"' not in record:
        return record.split(None if delimiter == " " else delimiter) or [""]
    records = without_returns(pa.array([record]))
    for width in measure(records, delimiter)[1][:1].tolist():
        with suppress(pa.ArrowInvalid):
            return [cell[0].as_py() for cell in parse(records, delimiter, width, range(width))]
    return [record]


def _heights(lines: pa.Array, delimiter: str, width: int) -> np.ndarray:
    """Return the number of lines in each record, but for a last one whose quote is still open."""
    ones = np.ones(len(lines), np.int64)
    if not pc.match_substring(lines, '"').true_count:
        return ones
    # An open quote swallows this extra row; otherwise it is the last record by itself.
    lines = pa.concat_arrays([without_returns(lines), pa.array([delimiter.join("x" * width)])])
    with suppress(pa.ArrowInvalid):
        parse(lines, delimiter, width, [0])
        return ones
    heights = measure(lines, delimiter)[0]
    return heights[heights.cumsum() < len(lines)]


def cut(
    text: Text, delimiter: str, width: int, first_line: int
) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Yield records from ``first_line`` on, without their endings, and the line of each.

    ``width`` is the usual number of cells, on which only speed depends.
    """
    held, line = pa.array([], pa.string()), first_line
    for lines, number in text.lines():
        lines = pa.concat_arrays([held, lines[max(0, first_line - number) :]])
        offsets = np.concatenate([[0], np.cumsum(_heights(lines, delimiter, width))])
        records, held = lines[: offsets[-1]], lines[offsets[-1] :]
        if len(records) >= len(offsets):
            records = pc.binary_join(pa.ListArray.from_arrays(offsets, records), text.newline)
        if len(records):
            yield pc.utf8_rtrim(records, "\r"), line + offsets[:-1]
        line += int(offsets[-1])
        if (pc.sum(pc.utf8_length(held)).as_py() or 0) + len(held) > LONGEST_LINE:
            raise text.too_long(line)
    if len(held):
        raise ValueError(f"{text.title}, line {line}: a quote is never closed.")
