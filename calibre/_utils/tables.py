"""Tables as text, as HTML and as pandas frames. Every cell is text, and stays text."""

import html
import importlib
import math
from collections.abc import Sequence
from typing import Any


def significant(value: float | None, sign: str = "") -> str:
    """Write a figure with four decimals, or with three significant digits if it needs more."""
    if value is None:
        return "-"
    if value == 0 or not abs(value) < 0.01:
        return format(value, f"{sign}.4f")
    if abs(value) < 1e-7:
        return format(value, f"{sign}.2e")
    return format(value, f"{sign}.{2 - math.floor(math.log10(abs(value)))}f")


def text_table(lines: Sequence[Sequence[str]]) -> list[str]:
    """Align the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return ["  ".join([r[0].ljust(first), *map(str.rjust, r[1:], widths)]).rstrip() for r in lines]


def html_table(caption: str, lines: Sequence[Sequence[str]], notes: Sequence[str] = ()) -> str:
    """Return a table whose first line and first column are headings, with paragraphs after it."""

    def row(cells: Sequence[str], tag: str) -> str:
        name, *others = map(html.escape, cells)
        rest = "".join(f"<{tag}>{cell}</{tag}>" for cell in others)
        return f'<tr><th style="text-align:left">{name}</th>{rest}</tr>'

    head, body = row(lines[0], "th"), "".join(row(line, "td") for line in lines[1:])
    return (
        f"<table><caption>{html.escape(caption)}</caption><thead>{head}</thead>"
        f"<tbody>{body}</tbody></table>"
    ) + "".join(f"<p>{html.escape(note)}</p>" for note in notes)


def pandas() -> Any:
    try:
        return importlib.import_module("pandas")
    except ImportError as error:
        raise ImportError("to_frame() needs pandas. Install it, or use to_dict().") from error
