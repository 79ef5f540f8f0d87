"""Numbers as people write them. What cannot be read becomes NaN."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import PADDING, Column, as_mask, as_numpy


def _is_written_with(mark: str, text: pa.Array) -> pa.Array:
    """Flag the cells that are numbers if ``mark`` is the decimal mark."""
    separator = "[ \xa0\u202f'\u2019" + ("," if mark == "." else ".") + "]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+)"
    pattern = rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    return pc.match_substring_regex(text, pattern)


class Numbers:
    """Reads one file's numbers, and remembers each column's decimal mark once it has shown."""

    def __init__(self, decimal: str | None, delimiter: str | None) -> None:
        self._given = {"point": ".", "comma": ",", None: None}[decimal]
        self._delimiter = delimiter
        self._marks: dict[str, str] = {}

    def mark_of(self, name: str) -> str | None:
        return self._given or self._marks.get(name)

    def _mark_shown(self, column: Column, text: pa.Array) -> str | None:
        """Return the decimal mark of some cells, or ``None`` if they are all whole numbers."""
        point, comma = (as_mask(_is_written_with(mark, text)) for mark in ".,")
        if (point != comma).any():
            return "." if point.sum() >= comma.sum() else ","
        doubtful = point & as_mask(pc.match_substring_regex(text, "[.,]"))
        if not doubtful.any():
            return None
        if self._marks:
            return next(iter(self._marks.values()))
        row = int(doubtful.argmax())
        if "," not in text[row].as_py() and self._delimiter != ";":
            return "."
        raise ValueError(
            f"{column.where(row)}: {text[row]} could be a decimal or a number of thousands. Pass "
            "--decimal comma or --decimal point."
        )

    def _tidied(self, column: Column, text: pa.Array) -> pa.Array:
        """Rewrite numbers, and minus infinity, as PyArrow reads them. The rest become ``nan``."""
        text = pc.replace_substring(pc.utf8_rtrim(text, PADDING + "%"), "\u2212", "-")
        if mark := self.mark_of(column.name) or self._mark_shown(column, text):
            self._marks[column.name] = mark
        mark = mark or "."
        digits = pc.replace_substring_regex(text, rf"^\+|[^-+\deE{mark}]", "")
        others = pc.if_else(pc.match_substring_regex(text, "(?i)^-inf(inity)?$"), "-inf", "nan")
        return pc.if_else(
            _is_written_with(mark, text), pc.replace_substring(digits, ",", "."), others
        )

    def read(self, column: Column, percent: bool = False) -> np.ndarray:
        cells = column.cells
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            return as_numpy(cells) / 100 if percent else as_numpy(cells)
        text = column.text_of(cells)
        # Beside semicolons or decimal commas, 1.234 may be over a thousand.
        suggests_commas = self._delimiter == ";" or "," in self._marks.values()
        if not percent and (self.mark_of(column.name) or ("," if suggests_commas else ".")) == ".":
            with suppress(pa.ArrowInvalid):
                values = as_numpy(text.cast(pa.float64()))
                if pc.match_substring(text, ".").true_count:
                    self._marks[column.name] = "."
                return values
        hundredths = as_mask(pc.ends_with(text, "%")) | percent
        text = self._tidied(column, text)
        if hundredths.any():
            # Moving the point in the text, unlike dividing, gives the float of the plain decimal.
            movable = hundredths & ~as_mask(pc.match_substring_regex(text, "[eEn]"))
            text = pc.if_else(movable, pc.binary_join_element_wise(text, "e-2", ""), text)
            hundredths &= ~movable
        return as_numpy(text.cast(pa.float64())) / np.where(hundredths, 100.0, 1.0)
