"""What the results share: a printed form and a notebook table, from the same cells."""

import datetime
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Hashable

from .._utils.tables import html_table, significant, text_table


class Tabular(ABC):
    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _lines(self) -> list[list[str]]:
        """Return the headings, and then each row's cells."""

    @abstractmethod
    def _notes(self) -> list[str]:
        """Return the paragraphs that follow the table."""

    def __str__(self) -> str:
        notes = (textwrap.fill(note, 100, break_on_hyphens=False) for note in self._notes())
        return "\n".join([self._title(), *text_table(self._lines()), *notes])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return html_table(self._title(), self._lines(), self._notes())


def figure(value: float, sign: str = "") -> str:
    return significant(None if math.isnan(value) else value, sign)


def label_text(label: Hashable) -> str:
    """Write a label on one line; a combination has commas, and midnight is left out."""
    if isinstance(label, tuple):
        return ", ".join(map(label_text, label))
    text = str(label)
    if isinstance(label, datetime.datetime):
        text = text.removesuffix(" 00:00:00")
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
