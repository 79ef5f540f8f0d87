"""Somewhere to keep a column between passes."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np


class Shelf:
    """An array for each chunk. The first stays in memory, and the rest go to a temporary file."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._first: np.ndarray | None = None
        self._file: IO[bytes] | None = None
        self._offsets: list[int] = []

    def __len__(self) -> int:
        return 0 if self._first is None else 1 + len(self._offsets)

    def append(self, values: np.ndarray) -> None:
        if self._first is None:
            self._first = values
            return
        try:
            if self._file is None:
                self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._offsets.append(self._file.seek(0, 2))
            pickle.dump(values, self._file, protocol=5)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"Cannot keep the columns in a temporary file: {error.strerror}. Set TMPDIR to a "
                "folder with more room."
            ) from None

    def __getitem__(self, chunk: int) -> np.ndarray:
        if chunk == 0 and self._first is not None:
            return self._first
        assert self._file is not None
        self._file.seek(self._offsets[chunk - 1])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))
