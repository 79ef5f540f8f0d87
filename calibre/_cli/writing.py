"""What the commands that write files have in common."""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np

from .reader import Reader
from .tables.destination import descriptor, is_stream
from .tables.table import Batch

if TYPE_CHECKING:
    from .tables.output import Addition


def check_outputs(arguments: Namespace, paths: Sequence[Path | None], keep: Sequence[Path]) -> None:
    """Refuse, before any work, to write where something would be lost.

    ``keep`` are the inputs that the first output may not replace.
    """
    given = [path for path in paths if path is not None]
    if len({descriptor(path) or path.resolve() for path in given}) < len(given):
        raise ValueError(f"{given[0]} is named for two outputs.")
    for path in (path for path in given if not is_stream(path)):
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.exists() and not arguments.force:
            raise ValueError(f"{path} exists. Pass --force to replace it.")
        if path == given[0] and any(path.resolve() == each.resolve() for each in keep):
            raise ValueError(f"{path} is an input, and cannot be replaced by this output.")
        is_folder = "file" in arguments and arguments.file.is_dir()
        if is_folder and arguments.file.resolve() in path.resolve().parents:
            raise ValueError(f"{path} would become a part of {arguments.file}. Write it elsewhere.")


def inputs_of(arguments: Namespace) -> list[Path]:
    """Return the scores' file, and whatever may be a file of labels or weights."""
    names = [
        *arguments.label,
        arguments.predicted,
        arguments.weight,
        arguments.group,
        arguments.time,
        *(arguments.by or ()),
    ]
    return [arguments.file, *(Path(name) for name in names if name and Path(name).suffix)]


def results_stream(*outputs: Path | None) -> TextIO:
    """Return standard output, unless a file is being written there."""
    return sys.stderr if any(path and descriptor(path) == 1 for path in outputs) else sys.stdout


def calibrated_columns(
    reader: Reader, compute: Callable[[Batch], np.ndarray], others: Sequence[int] = ()
) -> "Addition":
    """Return what to add, as computed from the scores and then the ``others`` columns."""
    from .tables.output import Addition

    table, name, scores = reader.table, reader.arguments.column, reader.score_names
    names = [name] if len(scores) == 1 else [f"{name}_{score}" for score in scores]
    for taken in filter(table.matches, names):
        raise ValueError(
            f"{table.title} already has a column {taken!r}. Name another with --column."
        )
    first = table.name_of(reader.scores[0])
    return Addition(
        table,
        names,
        [*reader.scores, *others],
        compute,
        reader.batches,
        lambda: reader.numbers.mark_of(first),
    )
