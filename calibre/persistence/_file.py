"""Read and write a saved file: its JSON, format version, checksum and size limit."""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeAlias

from .._utils.files import replacing

PathOrFile: TypeAlias = str | os.PathLike[str] | IO[str] | IO[bytes]

_FORMAT, _VERSION = "calibre-xp", 4
_FIRST_WITH_CHECKSUM = 4
_CHECKED = ("version", "calibrator", "summary", "inputs")
_LARGEST_FILE = 256 << 20
_LIMIT = "the limit is 256 MiB"


def _is_path(target: Any, method: str) -> bool:
    if isinstance(target, str | bytes | os.PathLike):
        return True
    if not hasattr(target, method):
        raise TypeError(f"path must be a path or an open file, found {type(target).__name__}.")
    return False


def _write_to(file: Any, text: str) -> None:
    # Wrappers such as tempfile's belong to no class that tells text from bytes, so ask the file.
    try:
        file.write(b"")
    except TypeError:
        file.write(text)
        return
    unwritten = memoryview(text.encode())
    if not isinstance(file, io.RawIOBase):
        file.write(unwritten.tobytes())
        return
    while unwritten:  # an unbuffered file may take only a part
        unwritten = unwritten[file.write(unwritten) :]


def _checksum(document: dict[str, Any]) -> str:
    """Hash the values and not their layout. Formatters such as jq write 1.0 as 1, and -0.0 as 0."""
    text = json.dumps([document.get(key) for key in _CHECKED], sort_keys=True)
    return hashlib.sha256(re.sub(r"\.0\b|-(?=0\.0\b)", "", text).encode()).hexdigest()


def write_document(fields: dict[str, Any], target: PathOrFile) -> None:
    document = {"format": _FORMAT, "version": _VERSION, **fields}
    text = json.dumps(document | {"checksum": _checksum(document)}, allow_nan=False) + "\n"
    if len(text) > _LARGEST_FILE:
        raise ValueError(f"The {next(iter(fields))} takes {len(text) >> 20} MiB to save; {_LIMIT}.")
    if not _is_path(target, "write"):
        return _write_to(target, text)
    with replacing(target) as file:  # type: ignore[arg-type]
        file.write(text.encode())


def _read_from(file: Any) -> str | bytes:
    pieces, size = [], 0
    while size <= _LARGEST_FILE and (piece := file.read(1 << 20)):
        pieces.append(piece)
        size += len(piece)
    if size > _LARGEST_FILE:
        raise ValueError(f"it is too large; {_LIMIT}.")
    if pieces and isinstance(pieces[0], str):
        return "".join(pieces).removeprefix("\ufeff")
    return b"".join(pieces)


def _content(source: Any) -> str | bytes:
    if not _is_path(source, "read"):
        return _read_from(source)
    with open(source, "rb") as file:
        if os.fstat(file.fileno()).st_size > _LARGEST_FILE:
            raise ValueError(f"it is too large; {_LIMIT}.")
        return _read_from(file)


def read_document(source: PathOrFile) -> dict[str, Any]:
    content = _content(source)
    if not content and not _is_path(source, "read"):
        raise ValueError("nothing is left to read. After saving to it, call seek(0).")
    try:
        document = json.loads(content)
    except RecursionError:
        raise ValueError("it is nested too deeply.") from None
    except ValueError as error:
        raise ValueError(f"it is truncated, damaged or not JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError("it is not a saved calibrator.")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError("it has no format version.")
    if version > _VERSION:
        raise ValueError(
            f"its format version, {version}, is newer than this release reads ({_VERSION}). "
            "Install calibre-xp from a checkout of the release that wrote it, or of a later one."
        )
    has_checksum = version >= _FIRST_WITH_CHECKSUM or "checksum" in document
    if has_checksum and document.get("checksum") != _checksum(document):
        raise ValueError(
            "its checksum does not match, so it was damaged or edited after it was saved. Restore "
            "it from a copy, or save it again."
        )
    return document


@contextmanager
def loading(source: Any) -> Iterator[None]:
    """Put the file's name before the reason why it cannot be loaded."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        name = os.fspath(source) if _is_path(source, "read") else getattr(source, "name", None)
        shown = name if isinstance(name, str) else "the open file"
        raise ValueError(f"Cannot load {shown}: {error}") from None
