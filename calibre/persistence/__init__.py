"""Save calibrators as versioned JSON, and load them without running anything from the file."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._file import PathOrFile, loading, read_document, write_document
from ._format import decode, encode

if TYPE_CHECKING:
    from ..calibrators import BaseCalibrator

__all__ = ["load", "save"]


def save(calibrator: BaseCalibrator, path: PathOrFile) -> None:
    """Write a fitted built-in calibrator as JSON. Floats round-trip exactly.

    Parameters
    ----------
    calibrator : BaseCalibrator
        Fitted, on any device.
    path : str, path-like or open file
        A path is written atomically: if that fails, a file that was there stays whole. An open
        file, text or binary, gets one line of ASCII at its position, and is left open.

    Raises
    ------
    NotFittedError
        If the calibrator is not fitted.
    ValueError
        If it is not built in, or would take over 256 MiB. Nothing is written then.
    TypeError
        If ``path`` is neither a path nor an open file.

    See Also
    --------
    load : Reads it back.

    Examples
    --------
    Keep a calibrator in a checkpoint, beside a network's weights:

    >>> import io
    >>> from calibre import IsotonicCalibrator
    >>> buffer = io.StringIO()
    >>> save(IsotonicCalibrator().fit([0.0, 1.0], [0, 1]), buffer)
    >>> checkpoint = {"calibrator": buffer.getvalue()}
    >>> load(io.StringIO(checkpoint["calibrator"])).predict(0.25)
    0.25
    """
    entry = encode(calibrator)
    decode(entry)  # never write what cannot be read back
    write_document({"calibrator": entry}, path)


def load(path: PathOrFile) -> BaseCalibrator:
    """Read a calibrator that :func:`save` wrote.

    Parameters
    ----------
    path : str, path-like or open file
        An open file, text or binary, is read from its position to its end, and is left open.

    Returns
    -------
    BaseCalibrator
        Fitted, and of the class that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, over 256 MiB, or in a newer format.
    TypeError
        If ``path`` is neither a path nor an open file.

    See Also
    --------
    save : Writes such a file.

    Examples
    --------
    >>> import tempfile
    >>> from calibre import IsotonicCalibrator
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(IsotonicCalibrator().fit([0.0, 1.0], [0, 1]), f"{folder}/model.json")
    ...     load(f"{folder}/model.json").predict(0.25)
    0.25
    """
    with loading(path):
        return decode(read_document(path).get("calibrator"))
