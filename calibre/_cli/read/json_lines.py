"""Read JSON Lines: an object on each line."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..messages import listed
from .columns import as_mask
from .table import Batch, Table, count_named, not_read
from .text import Text

_NUMBERS = pa.list_(pa.float64())


def _is_matrix_row(value: Any, is_wanted: bool) -> bool:
    """Say whether a value is a list of numbers; whole ones, such as ids, only count if wanted."""
    kinds = (float, int) if is_wanted else (float,)
    return isinstance(value, list) and bool(value) and all(type(item) in kinds for item in value)


def _class_keys(rows: list[dict[str, Any]], name: str) -> list[str]:
    """Return the keys of the objects under a name, if those hold a number for each class."""
    objects = [value for row in rows if isinstance(value := row.get(name), dict)]
    are_numbers = all(
        type(item) in (float, int, NoneType) for each in objects for item in each.values()
    )
    return list(dict.fromkeys(chain.from_iterable(objects))) if are_numbers else []


def _cell(value: Any) -> str | None:
    if isinstance(value, str) or value is None:
        return value
    return repr(value) if type(value) in (int, float) else json.dumps(value, ensure_ascii=False)


class JsonLinesTable(Table):
    """Cells are read as text, since a key's type may change, which PyArrow's reader refuses."""

    format = "jsonl"
    place = "line"

    def __init__(self, text: Text, wanted: Sequence[str]) -> None:
        self.text = text
        self.title = text.title
        first, *others = text.head.strip().split(text.newline, 1)
        by_column = not others and first.count('":{"0":') + first.count('": {"0": ') > 0
        if by_column or first[0] == "[" or (first[0] == "{" and first.rstrip()[-1] != "}"):
            raise not_read(self.title, "one JSON document, not an object on each line")
        kinds: dict[str, pa.DataType] = {}
        seen: list[dict[str, Any]] = []
        for rows, _, _ in self._objects():
            for row in rows:
                for key, value in row.items():
                    is_matrix = _is_matrix_row(value, key in wanted)
                    kinds[key] = _NUMBERS if is_matrix else kinds.get(key, pa.string())
            seen += rows
            if len(seen) >= 1000:
                break
        for name in kinds:
            if count_named([name], wanted[:1]) and (keys := _class_keys(seen, name)):
                kinds[name] = pa.struct(dict.fromkeys(keys, pa.float64()))
        self.schema = pa.schema(kinds)

    def _object(self, record: str, line: int) -> dict[str, Any]:
        try:
            found = json.loads(record)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            raise ValueError(f"{self.where(line)}: the line is not JSON ({problem}).") from None
        if not isinstance(found, dict):
            raise ValueError(f"{self.where(line)}: each line must hold a JSON object.")
        return found

    def _objects(self) -> Iterator[tuple[list[dict[str, Any]], np.ndarray, pa.Array]]:
        for lines, first in self.text.lines():
            lines = pc.utf8_trim(lines, " \t\r\x1a")
            filled = as_mask(pc.not_equal(lines, ""))
            if filled.any():
                records = lines.filter(filled)
                places = first + np.flatnonzero(filled)
                yield list(map(self._object, records.to_pylist(), places.tolist())), places, records

    def _column(self, rows: list[dict[str, Any]], field: pa.Field, first: int) -> pa.Array:
        values = [row.get(field.name) for row in rows]
        if pa.types.is_struct(field.type):
            known = {each.name for each in field.type}
            if late := [key for key in _class_keys(rows, field.name) if key not in known]:
                raise ValueError(
                    f"{self.where(first)} or below: {field.name!r} has classes that the first rows "
                    f"lack: {listed(late, 5)}. Give every row a number for each class."
                )
        try:
            return pa.array(map(_cell, values) if field.type == pa.string() else values, field.type)
        except (pa.ArrowException, UnicodeError) as error:
            raise ValueError(
                f"{self.where(first)} or below: {field.name!r} cannot be read ({error})."
            ) from None

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        for rows, places, records in self._objects():
            late = sorted(set().union(*rows) - set(self.names))
            if late and isinstance(columns, range):  # every column was asked for
                raise ValueError(
                    f"{self.title} has keys that its first rows lack: {listed(late, 5)}. Write "
                    "the output as .jsonl, which keeps them."
                )
            cells = [self._column(rows, self.schema.field(at), places[0]) for at in columns]
            yield Batch(cells, places, records)
