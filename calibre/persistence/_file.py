"""The file around a saved calibrator: its version, its size limit and its JSON."""

import json
import os
from typing import Any

from .._utils.files import replacing

_FORMAT, _VERSION = "calibre-xp", 2
_LARGEST_FILE = 256 << 20
_LIMIT = "the limit is 256 MiB"


def write_entry(entry: dict[str, Any], path: str | os.PathLike[str]) -> None:
    document = {"format": _FORMAT, "version": _VERSION, "calibrator": entry}
    content = json.dumps(document, allow_nan=False).encode() + b"\n"
    if len(content) > _LARGEST_FILE:
        raise ValueError(f"The calibrator takes {len(content) >> 20} MiB to save; {_LIMIT}.")
    with replacing(path) as file:
        file.write(content)


def read_entry(path: str | os.PathLike[str]) -> Any:
    with open(path, "rb") as file:
        too_large = os.fstat(file.fileno()).st_size > _LARGEST_FILE
        content = b"" if too_large else file.read(_LARGEST_FILE + 1)
    if too_large or len(content) > _LARGEST_FILE:
        raise ValueError(f"it is too large; {_LIMIT}.")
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
            "Upgrade calibre-xp."
        )
    return document.get("calibrator")
