"""Turn a column's distinct dates into numbers that sort in time. An unreadable one becomes NaN.

Nothing here depends on the clock, or on the machine's time zone.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np
from dateutil import parser

from ..messages import note_once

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


def _in_iso_form(found: re.Match[str], order: str) -> str | None:
    """Rewrite three numbers as a date, and keep the rest of the text after it."""
    part = dict(zip(order, map(int, found.group(1, 3, 4)), strict=True))
    try:
        day = date(_CALENDAR.convertyear(part["y"]), part["m"], part["d"])
    except ValueError:
        return None
    return f"{day} {found.string[: found.start()]} {found.string[found.end() :]}".strip()


def _rewritten(column: str, texts: Sequence[str], order: str | None) -> dict[str, str]:
    """Return the ISO form of dates such as 01/02/24, in the one order that suits them all."""
    triples = {text: found for text in texts if (found := _THREE_NUMBERS.search(text))}
    readings = {
        each: {text: iso for text, found in triples.items() if (iso := _in_iso_form(found, each))}
        for each in ([order] if order else ("dmy", "mdy", "ymd"))
    }
    most = max(map(len, readings.values()))
    early = {k: r for k, r in readings.items() if max(r.values(), default="") < _LATE_YEAR}
    if any(len(reading) == most for reading in early.values()):
        readings = early
    chosen = max(readings, key=lambda each: len(readings[each]))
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
        note_once(f"The dates in {column!r} were read as {chosen}. --date-order names another.")
    return dict.fromkeys(triples, "") | best


def read_dates(column: str, texts: Sequence[str], order: str | None) -> np.ndarray:
    rewritten = _rewritten(column, texts, order)
    seconds = np.full(len(texts), math.nan)
    for at, text in enumerate(texts):
        with suppress(ValueError, ArithmeticError):
            seconds[at] = _seconds(rewritten.get(text, text))
    return seconds
