"""Saved models and summaries, with ``inputs``: what the command understood of its file.

The key ``inputs`` and the checksum are those of the format in docs/guide/deployment.md.
"""

import hashlib
import io
import json
import re
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import calibre

from .messages import note
from .output import regular_file, writing


class Inputs(NamedTuple):
    """Each field is ``None`` in a file that ``calibre.save`` wrote."""

    classes: list[str] | None = None
    """What 0 and 1 stand for, or the label of each score column."""
    scale: str | None = None
    """``"percent"`` if the file's scores were divided by 100, and otherwise ``"unit"``."""
    kind: str | None = None
    horizon: str | None = None
    """For censored outcomes, what was forecast, such as ``"event 1 by time 5"``."""


def as_json(document: dict[str, Any]) -> bytes:
    """Return a saved file's content, with the checksum brought up to date."""
    checked = [document.get(key) for key in ("version", "calibrator", "summary", "inputs")]
    text = re.sub(r"\.0\b|-(?=0\.0\b)", "", json.dumps(checked, sort_keys=True))
    checksum = hashlib.sha256(text.encode()).hexdigest()
    return f"{json.dumps(document | {'checksum': checksum})}\n".encode()


def save(result: Any, inputs: dict[str, Any], path: Path) -> None:
    calibre.save(result, buffer := io.BytesIO())
    with writing(path) as file:
        file.write(as_json(json.loads(buffer.getvalue()) | {"inputs": inputs}))


def load(path: Path, title: str) -> tuple[Any, Inputs, dict[str, Any]]:
    """Return a model or a summary, its inputs, and the whole file as plain values."""
    try:
        result = calibre.load(path)
    except ValueError as error:
        raise ValueError(str(error).replace(str(path), title, 1)) from None
    document = json.loads(path.read_bytes())
    given = document.get("inputs", {})
    if not isinstance(given, dict):
        raise ValueError(f"Cannot load {title}: its inputs must be an object.")
    classes, scale, kind, horizon = map(given.get, Inputs._fields)
    count = max(2, getattr(result, "n_features_in_", 1))
    are_names = isinstance(classes, list) and list(map(type, classes)) == [str] * count
    if classes is not None and not are_names:
        raise ValueError(f"Cannot load {title}: its inputs must list {count} classes.")
    are_texts = all(isinstance(text, str | None) for text in (kind, horizon, given.get("column")))
    if scale not in (None, "unit", "percent") or not are_texts:
        raise ValueError(f"Cannot load {title}: its inputs have an unknown scale, kind or column.")
    return result, Inputs(classes, scale, kind, horizon), document


def load_model(path: Path) -> tuple[Any, Inputs]:
    model, inputs, document = load(regular_file(path), str(path))
    if "summary" in document:
        raise ValueError(f"{path} is a summary, not a model. Run fit {path} -o MODEL first.")
    if inputs.horizon:
        note(f"{path} gives the chance of {inputs.horizon!r}.")
    return model, inputs


def segment_columns(arguments: Namespace, model: Any) -> list[str]:
    """Return the names of a model's columns of segments: those of ``--by``, or else the fit's."""
    fitted = getattr(model, "segment_names_", [])
    names = arguments.by or fitted
    if arguments.by and not fitted:
        raise ValueError(f"{arguments.model} was fitted without segments. Leave out --by.")
    if None in names or not len(names) == len({name.casefold() for name in names}) == len(fitted):
        raise ValueError(
            f"{arguments.model} has {len(fitted)} column(s) of segments, so pass --by COL for "
            f"each, in the order of the fit; found {len(arguments.by or ())}."
        )
    return list(names)
