"""Columns that a flag takes from another file: ``labels.csv``, or ``labels.csv:won``."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ..messages import listed, note_once
from .columns import Column, columns_of
from .formats import open_table
from .reader import Reader
from .table import Table, simplified

_ROW_NAME = re.compile(r"|id|.* id|idx|index|row|unnamed: 0")


def _is_file(name: str) -> bool:
    try:
        return Path(name).is_file()
    except OSError:  # too long for a path
        return False


def file_and_columns(reader: Reader, name: str) -> tuple[Path, str] | None:
    """Return the file that a flag names, with any text after its colon; ``None`` for a column."""
    if reader.table.matches(name):
        return None
    path, _, columns = (name, "", "") if _is_file(name) else name.rpartition(":")
    return (Path(path), columns) if _is_file(path) else None


def _whole_columns(table: Table, numbers: Sequence[int]) -> list[Column]:
    batches = list(table.batches(numbers))
    return columns_of(table, numbers, batches) if batches else []


def _check_same_order(reader: Reader, column: Column) -> None:
    """Refuse a column that the main file has in another order, or ids that differ from its own."""
    for own in _whole_columns(reader.table, reader.table.matches(column.name)[:1]):
        texts = (each.text_of(each.cells.combine_chunks()) for each in (own, column))
        ours, theirs = (pc.replace_substring_regex(text, r"\.0+$", "") for text in texts)
        is_id = column.name and _ROW_NAME.fullmatch(simplified(column.name))
        if not ours.equals(theirs) and (is_id or ours.sort().equals(theirs.sort())):
            raise ValueError(
                f"{column.where(0)}: this column differs from that of {reader.table.title}, and "
                "rows are paired by position. Sort both files alike, or join them."
            )


def _unnamed(reader: Reader, table: Table, ids: list[int], may_be_several: bool) -> list[int]:
    """Return the columns that a file's name alone stands for."""
    numbers = [at for at in range(len(table.schema)) if at not in ids] or ids
    if len(numbers) > 1 and not (may_be_several and len(numbers) == len(reader.score_names)):
        raise ValueError(
            f"{table.title} must have just one column{', or one for each score' * may_be_several}, "
            f"found {listed(table.names)}. Name one, as in "
            f"{table.title}:{table.name_of(numbers[-1])}."
        )
    if len(numbers) < len(table.schema):
        note_once(f"In {table.title}, {listed(list(map(table.name_of, ids)))} names the rows.")
    return numbers


def from_another_file(reader: Reader, name: str, length: int, may_be_several: bool) -> list[Column]:
    found = file_and_columns(reader, name)
    assert found is not None
    path, wanted = found
    table = open_table(path, reader.stack, [wanted] if wanted else [], reader.arguments.encoding)
    ids = [at for at, each in enumerate(table.names) if _ROW_NAME.fullmatch(simplified(each))]
    if not wanted:
        numbers = _unnamed(reader, table, ids, may_be_several)
    elif may_be_several and not table.matches(wanted):
        numbers = list(map(table.find, wanted.split(",")))
    else:
        numbers = [table.find(wanted)]
    shared = [
        at
        for at, each in enumerate(table.schema)
        if at not in numbers
        and reader.table.matches(each.name)
        and not pa.types.is_nested(each.type)
    ]
    columns = _whole_columns(table, [*numbers, *shared])
    if (n_rows := len(columns[0].cells) if columns else 0) != length:
        hint = " Its first line is taken for a name." if table.has_header_row else ""
        raise ValueError(
            f"{path} must have a row for each of the {length:,} in {reader.table.title}, found "
            f"{n_rows:,}.{hint}"
        )
    for column in columns[len(numbers) :]:
        _check_same_order(reader, column)
    return columns[: len(numbers)]
