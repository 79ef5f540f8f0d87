"""The command ``summarize``, and saved summaries in place of a file of rows."""

import io
import sys
from argparse import Namespace
from collections.abc import Callable
from operator import eq
from pathlib import Path
from typing import Any

import calibre

from ..arguments import refuse_flags
from ..messages import KIND_IN_WORDS, listed, note
from ..output import check_outputs, descriptor, print_written
from ..read.dataset import Dataset, read_dataset
from ..read.files import File, find_parts, open_file
from ..read.labels import binary_key
from ..read.segments import segment_labels
from ..read.table import simplified
from ..saved import Inputs, as_json, load, save

FLAGS_OF_SUMMARIZE = """score label input percent decimal encoding sheet drop_missing predicted
    positive negative one_vs_rest ties weight weight_kind group by numeric categorical"""
_FLAGS_OF_ROWS = "classes multi_label time date_order out_of_fold duration event horizon cause"


def _same_classes(first: list[str], second: list[str]) -> bool:
    """Under ``--one-vs-rest`` the negative labels are those that a file happened to have."""
    (no, yes), (other_no, other_yes) = (
        [set(map(binary_key, side.split(" or "))) - {""} for side in classes]
        for classes in (first, second)
    )
    return yes == other_yes and bool(no & other_no or not no or not other_no)


def _same_name(first: str, second: str) -> bool:
    return simplified(first) == simplified(second)


def _agreed(documents: dict[str, Any], key: str, what: str, are_same: Callable[..., Any]) -> Any:
    """Return one of the summaries' ``inputs``, which those of ``calibre.save`` lack."""
    given = {title: document.get("inputs", {}).get(key) for title, document in documents.items()}
    known = [(title, v) for title, v in given.items() if v is not None or key == "horizon"]
    for title, value in known[1:]:
        if not are_same(known[0][1], value):
            raise ValueError(
                f"Summaries must agree on {what}, but {known[0][0]} has {known[0][1]!r} and "
                f"{title} has {value!r}. Make them with the same flags."
            )
    return known[0][1] if known else None


def _respell_segments(documents: dict[str, Any]) -> None:
    """Spell each segment one way: 7 is a number in one file, and text in one that has 7a too."""
    columns = [column for saved in documents.values() for column in saved["summary"]["segments"]]
    for name in {column["name"] for column in columns}:
        lists = [column["labels"] for column in columns if column["name"] == name]
        given = [label for labels in lists for label in labels]
        common = segment_labels(list(map(str, given)))
        respelt = [[common[str(label)] for label in labels] for labels in lists]
        differ = len(set(common.values())) < len(set(given)) or len(set(map(type, given))) > 1
        # A summary from Python may hold both "7" and "007" on purpose.
        if differ and all(len(set(labels)) == len(labels) for labels in respelt):
            for labels, new in zip(lists, respelt, strict=True):
                labels[:] = new


def _from_summaries(arguments: Namespace, files: list[File]) -> Dataset:
    refuse_flags(arguments, FLAGS_OF_SUMMARIZE, "a summary. Pass it to summarize")
    refuse_flags(arguments, _FLAGS_OF_ROWS, "a summary. Name the file of rows instead")
    documents = {file.title: load(file.path, file.title)[2] for file in files}
    for title, document in documents.items():
        if "summary" not in document:
            raise ValueError(f"{title} is a model, and not a summary or a file of rows.")
    horizon = _agreed(documents, "horizon", "the horizon and the cause", eq)
    _agreed(documents, "kind", "the kind of scores (--input)", eq)
    scale = _agreed(documents, "scale", "the scale (--percent)", eq)
    classes = _agreed(documents, "classes", "the classes", _same_classes)
    column = _agreed(documents, "column", "the score column", _same_name)
    _respell_segments(documents)
    total: Any = 0
    for title, document in documents.items():
        try:
            total += calibre.load(io.BytesIO(as_json(document)))
        except ValueError as error:
            raise ValueError(f"{title} cannot be added to {files[0].title}: {error}") from None

    first, *_ = saved = [document["summary"] for document in documents.values()]
    n_rows = round(sum(sum(summary["entries"]["count"]) for summary in saved))
    by = [segments["name"] or "segment" for segments in first["segments"]]
    words = f"Summaries: {len(files):,}, of {n_rows:,} rows of {KIND_IN_WORDS[total.input]}"
    words += f", from {column!r}" if column else ""
    words += f", for the chance of {horizon or classes[1]!r}" if classes else ""
    note(f"{words}, by {listed(by)}." if by else f"{words}.")
    arguments.input = None if total.input == "probability" else total.input
    return Dataset(
        arguments,
        n_rows,
        Inputs(classes, scale, total.input, horizon),
        [column] if column else None,
        first["has_groups"],
        bool(by),
        first["weights"]["kind"],
        scores=total,
    )


def read_data(arguments: Namespace) -> Dataset:
    """Read what a command names: one file of rows, or any number of summaries."""
    if arguments.device not in ("auto", "cpu"):
        calibre.to_device([0.0], arguments.device)  # refuses a bad one, even if it is not needed
    if len(arguments.files) == 1 and (arguments.label or arguments.is_censored):
        return read_dataset(arguments)
    paths = [part for path in arguments.files for part in find_parts(path) or [path]]
    if len(set(map(Path.resolve, paths))) < len(paths):
        raise ValueError("A file is named twice, which would count its rows twice.")
    files = list(map(open_file, paths))
    others = [file.title for file in files if not file.is_saved]
    if not others:
        return _from_summaries(arguments, files)
    if len(arguments.files) == 1 and len(others) == len(files):
        raise ValueError(f"Pass --label COL, for what happened: {others[0]} is not a summary.")
    raise ValueError(
        f"Name one file of rows, or summaries alone; {others[0]} is not a summary. For several "
        "parts of one table, name their folder or put the glob in quotes."
    )


def summarize(arguments: Namespace) -> None:
    check_outputs(arguments, arguments.output)
    if descriptor(arguments.output) == 1 and sys.stdout.isatty():
        raise ValueError("A summary is not for reading. Name a file, as in -o summary.json.")
    data = read_data(arguments)
    summary = data.summary()
    column = data.score_names[0] if data.score_names else None
    save(summary, data.inputs._asdict() | {"column": column}, arguments.output)
    loss = "exact" if summary.is_exact else f"error bound {summary.error_bound:.2g}"
    size = f"{data.n_rows:,} rows in {summary.n_cells:,} cells ({loss})"
    print_written(f"Summarised {size}, and saved them", arguments.output)
