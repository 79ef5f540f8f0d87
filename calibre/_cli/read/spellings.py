"""A column of labels or segments, as its distinct texts and each row's position among them."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from .columns import Column
from .shelf import Shelf


class Spellings:
    """Gathered a chunk at a time, so that what each text means is settled over the whole file."""

    def __init__(self, name: str, positions: Shelf, again: Callable[[], Iterator[Column]]) -> None:
        """``again`` reads the column's chunks afresh, which only finding a fault's line needs."""
        self.name = name
        self.positions = positions
        self._again = again
        self._numbers: dict[str, int] = {}
        self.counts: Counter[str] = Counter()
        """The number of rows with each text."""
        self._in_blank_rows: Counter[str] = Counter()

    @property
    def texts(self) -> list[str]:
        """In the order in which they first occur."""
        return list(self._numbers)

    def add(self, column: Column) -> None:
        texts, index = column.distinct_texts()
        numbers = [self._numbers.setdefault(text, len(self._numbers)) for text in texts]
        self.positions.append(np.array(numbers, np.min_scalar_type(len(self._numbers)))[index])
        for text, count in zip(texts, np.bincount(index).tolist(), strict=True):
            self.counts[text] += count
        self._in_blank_rows.update(texts[at] for at in index[np.flatnonzero(column.blank)])

    def _chunks(self) -> Iterator[tuple[Column, np.ndarray]]:
        for column, positions in zip(self._again(), self.positions, strict=False):
            if len(column.cells) != len(positions):
                break
            yield column, positions
        raise ValueError(f"Column {self.name!r} changed while it was being read.")

    def where(self, row: int) -> str:
        """Say where a row of the first chunk is."""
        column, _ = next(self._chunks())
        return column.where(row)

    def first(self, flags: np.ndarray) -> str:
        """Say where one of the flagged texts first occurs, and which it is."""
        column, positions = next(each for each in self._chunks() if flags[each[1]].any())
        row = int(flags[positions].argmax())
        return f"{column.where(row)}: {self.texts[positions[row]][:60]!r}"

    def check(self, bad: np.ndarray, expected: str, may_drop: bool) -> None:
        """Do as :meth:`Column.check` does, given a flag for each text."""
        flagged = (text for text, is_bad in zip(self._numbers, bad, strict=True) if is_bad)
        if not may_drop and any(self.counts[text] > self._in_blank_rows[text] for text in flagged):
            for column, positions in self._chunks():
                column.check(bad[positions], expected, may_drop)
