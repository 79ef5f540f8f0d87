"""Read numbers and dates as people write them. What cannot be read becomes NaN.

Nothing here depends on the clock, or on the machine's time zone or locale.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from ..messages import note
from .table import PADDING, Column, as_numpy


def _is_number_with(mark: str, text: pa.Array) -> pa.Array:
    """Flag the cells that are numbers if ``mark`` is the decimal mark."""
    separator = "[ \xa0\u202f'\u2019" + ("," if mark == "." else ".") + "]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+)"
    pattern = rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    return pc.match_substring_regex(text, pattern)


class Numbers:
    """Reads one file's numbers, and remembers each column's decimal mark once it is known."""

    def __init__(self, decimal: str | None, delimiter: str | None) -> None:
        self._given = {"point": ".", "comma": ",", None: None}[decimal]
        self._delimiter = delimiter
        self._marks: dict[str, str] = {}

    def mark_of(self, name: str) -> str | None:
        return self._given or self._marks.get(name)

    def _mark_shown(self, column: Column, text: pa.Array) -> str | None:
        """Return the decimal mark of some cells, or ``None`` if they are all whole numbers."""
        point, comma = (as_numpy(_is_number_with(mark, text)) for mark in ".,")
        if (point != comma).any():
            return "." if point.sum() >= comma.sum() else ","
        ambiguous = point & as_numpy(pc.match_substring_regex(text, "[.,]"))
        if not ambiguous.any():
            return None
        if self._marks:
            return next(iter(self._marks.values()))
        row = int(ambiguous.argmax())
        if "," not in text[row].as_py() and self._delimiter != ";":
            return "."
        raise ValueError(
            f"{column.where(row)}: {text[row]} could be a decimal or a number of thousands. Pass "
            "--decimal comma or --decimal point."
        )

    def _tidied(self, column: Column, text: pa.Array) -> pa.Array:
        """Rewrite numbers, and minus infinity, as PyArrow reads them. Others become ``nan``."""
        text = pc.replace_substring(pc.utf8_rtrim(text, PADDING + "%"), "\u2212", "-")
        if mark := self.mark_of(column.name) or self._mark_shown(column, text):
            self._marks[column.name] = mark
        mark = mark or "."
        digits = pc.replace_substring_regex(text, rf"^\+|[^-+\deE{mark}]", "")
        others = pc.if_else(pc.match_substring_regex(text, "(?i)^-inf(inity)?$"), "-inf", "nan")
        return pc.if_else(
            _is_number_with(mark, text), pc.replace_substring(digits, ",", "."), others
        )

    def read(self, column: Column, percent: bool = False) -> np.ndarray:
        cells = column.cells
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            values = as_numpy(cells if cells.type == pa.float32() else cells.cast("f8", safe=False))
            return _from_percent(values) if percent else values
        text = column.text()
        # Beside semicolons or decimal commas, 1.234 may be over a thousand.
        suggests_commas = self._delimiter == ";" or "," in self._marks.values()
        if not percent and (self.mark_of(column.name) or ("," if suggests_commas else ".")) == ".":
            with suppress(pa.ArrowInvalid):
                values = as_numpy(text.cast(pa.float64()))
                if column.name not in self._marks and pc.match_substring(text, ".").true_count:
                    self._marks[column.name] = "."
                return values
        hundredths = as_numpy(pc.ends_with(text, "%")) | percent
        text = self._tidied(column, text)
        if hundredths.any():
            # Moving the point in the text, unlike dividing, gives the float of the plain decimal.
            movable = hundredths & ~as_numpy(pc.match_substring_regex(text, "[eEn]"))
            text = pc.if_else(movable, pc.binary_join_element_wise(text, "e-2", ""), text)
            hundredths &= ~movable
        return as_numpy(text.cast(pa.float64())) / np.where(hundredths, 100.0, 1.0)


@np.errstate(over="ignore")
def _from_percent(values: np.ndarray) -> np.ndarray:
    """Divide by 100, and give 0.7 the float of 0.007, where division alone falls just below it."""
    shares = values / 100
    limits = np.finfo(values.dtype)
    decimals = shares.astype(np.float64).round(limits.precision).astype(values.dtype)
    return np.where(np.isclose(decimals, shares, rtol=2 * limits.eps, atol=0), decimals, shares)


_THREE_NUMBERS = re.compile(
    r"(?<![\d:./-])(\d{1,2})([./ -]) ?(\d{1,2})\2 ?(\d{4}|\d{1,2})(?![\d:])"
)
_LATE_YEAR = "2028"
"""A reading that reaches this has most likely taken the days 28 to 31 for years."""


class _Calendar(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Take two digits for 1969 to 2068, as POSIX does. dateutil's own rule moves each year."""
        if year >= 100 or century_specified:
            return year
        return year + (1900 if year >= 69 else 2000)


_CALENDAR = _Calendar()


def _parsed(text: str, default_year: int) -> datetime:
    default = datetime(default_year, 1, 1)
    return parser.parse(text, _CALENDAR, default=default, tzinfos=lambda _, offset: offset)


def _seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _parsed(text, 2000)
        if moment != _parsed(text, 2004):  # the text has no year
            return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _in_iso_form(numbers: re.Match[str], order: str) -> str | None:
    """Rewrite three numbers as a date, and keep the rest of the text after it."""
    part = dict(zip(order, map(int, numbers.group(1, 3, 4)), strict=True))
    try:
        day = date(_CALENDAR.convertyear(part["y"]), part["m"], part["d"])
    except ValueError:
        return None
    text = numbers.string
    return f"{day} {text[: numbers.start()]} {text[numbers.end() :]}".strip()


def _rewritten(column: str, texts: Sequence[str], order: str | None) -> dict[str, str]:
    """Return the ISO form of dates such as 01/02/24, in the one order that suits them all."""
    triples = list(filter(None, map(_THREE_NUMBERS.search, texts)))
    readings = {
        name: {match.string: iso for match in triples if (iso := _in_iso_form(match, name))}
        for name in ([order] if order else ("dmy", "mdy", "ymd"))
    }
    most = max(map(len, readings.values()))
    early = {k: r for k, r in readings.items() if max(r.values(), default="") < _LATE_YEAR}
    if any(len(reading) == most for reading in early.values()):
        readings = early
    chosen = max(readings, key=lambda name: len(readings[name]))
    best = readings[chosen]
    for other in readings.values():
        for text in other:
            if text not in best:
                problem = "is not in the order of the others"
            elif len(other) == most and other[text] != best[text]:
                problem = "can be read in two ways"
            else:
                continue
            raise ValueError(
                f"Column {column!r}: the date {text} {problem}, so the day and month order is "
                "ambiguous. Pass --date-order dmy, mdy or ymd."
            )
    if best and not order:
        note(f"The dates in {column!r} were read as {chosen}. --date-order names another.")
    return {match.string: "" for match in triples} | best


def read_dates(column: str, texts: Sequence[str], order: str | None) -> np.ndarray:
    rewritten = _rewritten(column, texts, order)
    seconds = np.full(len(texts), math.nan)
    for at, text in enumerate(texts):
        with suppress(ValueError, ArithmeticError):
            seconds[at] = _seconds(rewritten.get(text, text))
    return seconds
