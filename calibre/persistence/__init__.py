"""Save calibrators as versioned JSON, and load them without running anything from the file."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ._file import read_entry, write_entry
from ._format import decode, encode

if TYPE_CHECKING:
    from ..calibrators import BaseCalibrator

__all__ = ["load", "save"]


def save(calibrator: BaseCalibrator, path: str | os.PathLike[str]) -> None:
    """Write a fitted built-in calibrator to a JSON file. Floats round-trip exactly.

    The write is atomic: if it fails, a file that was there stays whole.

    Examples
    --------
    >>> import tempfile
    >>> from calibre import IsotonicCalibrator
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(IsotonicCalibrator().fit([0.0, 1.0], [0, 1]), f"{folder}/model.json")
    ...     load(f"{folder}/model.json").predict(0.25)
    0.25
    """
    entry = encode(calibrator)
    decode(entry)  # never write what cannot be read back
    write_entry(entry, path)


def load(path: str | os.PathLike[str]) -> BaseCalibrator:
    """Read a calibrator that :func:`save` wrote.

    Raises
    ------
    ValueError
        If the file is damaged, over 256 MiB, or in a newer format.
    """
    try:
        return decode(read_entry(path))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot load {os.fspath(path)}: {error}") from None
