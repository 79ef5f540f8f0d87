"""Numbers as people write them. What cannot be read becomes NaN."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PADDING = " \t\r\n\xa0\u202f\u200b\"'"
_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d{{3}})+"
_EXPONENT = r"(?:[eE][+-]?\d+)?"


def _written_with(mark: str) -> str:
    separators = "[ \xa0\u202f'\u2019" + ("," if mark == "." else ".") + "]"
    whole = rf"(?:\d+|{_GROUPED.format(separators)})"
    return rf"^[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}$"


def as_text(column: pa.Array, name: str) -> pa.Array:
    """Return trimmed text, which is empty for a null."""
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    try:
        text = pc.utf8_trim(pc.cast(column, pa.string()), PADDING)
    except pa.ArrowException:
        raise ValueError(f"Column {name!r} holds {column.type}, not plain values.") from None
    return text.fill_null("") if text.null_count else text


def as_numpy(column: pa.Array) -> np.ndarray:
    """Return numbers, with NaN for nulls. DLPack spares the import of pandas that Arrow makes."""
    return column.to_numpy(zero_copy_only=False) if column.null_count else np.from_dlpack(column)


def _flags(mask: pa.Array) -> np.ndarray:
    return mask.to_numpy(zero_copy_only=False)


class Numbers:
    """Reads one file's numbers, and remembers each column's decimal mark once it has shown."""

    def __init__(self, decimal: str | None, delimiter: str | None) -> None:
        self._given = {"point": ".", "comma": ",", None: None}[decimal]
        self._delimiter = delimiter
        self.marks: dict[str, str] = {}

    def mark_of(self, name: str) -> str | None:
        return self._given or self.marks.get(name)

    def _mark(self, name: str, text: pa.Array, where: Callable[[int], str]) -> str:
        if known := self.mark_of(name):
            return known
        point, comma = (_flags(pc.match_substring_regex(text, _written_with(m))) for m in ".,")
        if (point != comma).any():
            self.marks[name] = "." if point.sum() >= comma.sum() else ","
            return self.marks[name]
        doubtful = point & _flags(pc.match_substring_regex(text, "[.,]"))
        if not doubtful.any():
            return "."
        value = text[int(doubtful.argmax())].as_py()
        if others := set(self.marks.values()):
            self.marks[name] = others.pop()
        elif "," not in value and self._delimiter != ";":
            self.marks[name] = "."
        else:
            raise ValueError(
                f"{where(int(doubtful.argmax()))}: {value} could be a decimal or a number of "
                "thousands. Pass --decimal comma or --decimal point."
            )
        return self.marks[name]

    def read(
        self, name: str, column: pa.Array, where: Callable[[int], str], percent: bool = False
    ) -> np.ndarray:
        kind = column.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            values = as_numpy(column)
            return values / 100 if percent else values
        text = as_text(column, name)
        if self.mark_of(name) == "." and not percent:
            with suppress(pa.ArrowInvalid):
                return pc.cast(text, pa.float64()).to_numpy()
        has_sign = pc.ends_with(text, "%")
        text = pc.replace_substring(pc.utf8_rtrim(text, PADDING + "%"), "\u2212", "-")
        mark = self._mark(name, text, where)
        text = pc.if_else(pc.match_substring_regex(text, _written_with(mark)), text, "nan")
        text = pc.replace_substring_regex(text, rf"^\+|[^-+\deEna{mark}]", "")
        text = pc.replace_substring(text, ",", ".")
        hundredths = _flags(has_sign) | percent
        if hundredths.any():
            # Moving the point in the text, unlike dividing, gives the float of the plain decimal.
            movable = hundredths & ~_flags(pc.match_substring_regex(text, "[eEn]"))
            text = pc.if_else(movable, pc.binary_join_element_wise(text, "e-2", ""), text)
            hundredths &= ~movable
        return pc.cast(text, pa.float64()).to_numpy() / np.where(hundredths, 100.0, 1.0)
