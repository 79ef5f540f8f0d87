"""Read the columns that a command names, and say what was understood."""

import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._data.checks import check_rows
from .._data.rows import Rows
from .._data.source import ON_HOST
from ..weights import frequency_weights, sampling_weights
from .columns import (
    Column,
    Places,
    from_another_file,
    group_numbers,
    is_another_file,
    time_ranks,
    weights_of,
)
from .labels import (
    TIE,
    UNREADABLE,
    Outcomes,
    correct_predictions,
    flags_of,
    many_classes,
    one_column_a_class,
    one_column_a_label,
    two_classes,
)
from .messages import note_once
from .reader import Reader, Where, complete, tell_dropped
from .scores import RowSums, decide_kind, tell_scores
from .segments import EXPECTED, numbered
from .tables.table import listed

_ROLES = ("label", "predicted", "weight", "group", "time", "by")
"""The flags that name columns beside the scores. Each may name another file instead."""


@dataclass
class Dataset:
    reader: Reader
    kept: np.ndarray
    """Which of the file's rows these are."""
    scores: np.ndarray
    labels: np.ndarray
    """Class numbers; with one score column and ``--ties half``, 0, 0.5 or 1.

    With ``--multi-label``, a 0/1 matrix.
    """
    classes: list[str]
    weights: Any
    """Declared, if ``--weight-kind`` was given."""
    groups: np.ndarray | None
    times: np.ndarray | None
    kind: str
    rows: Rows
    """The scores, labels and weights, as the library checked them on the host."""
    sums: RowSums
    segments: dict[str, np.ndarray] | None
    """Each row's label in each column of ``--by``."""

    def fold_options(self) -> dict[str, Any]:
        arguments = self.reader.arguments
        options = {"sample_weight": self.weights, "groups": self.groups, "cv": arguments.cv}
        if self.times is not None:
            from .forward import ForwardFolds, in_time_order

            options["groups"] = in_time_order(self.times, self.groups)
            options["cv"] = ForwardFolds(arguments.cv)
        return options | {"random_state": arguments.seed, "progress": sys.stderr.isatty()}


@dataclass
class _Cells:
    """What one pass over the file gives."""

    scores: np.ndarray
    columns: dict[str, list[Column]]
    blank: np.ndarray | None
    where: Where


def _named(arguments: Namespace) -> dict[str, list[str]]:
    given = {role: getattr(arguments, role) for role in _ROLES}
    return {r: v if isinstance(v, list) else [v] for r, v in given.items() if v is not None}


def _read_cells(reader: Reader, named: dict[str, list[str]]) -> _Cells:
    table = reader.table
    files = {name for names in named.values() for name in names if is_another_file(reader, name)}
    if files.isdisjoint(named["label"]):
        named = named | {"label": reader.split(named["label"])}
    at = {n: table.find(n) for names in named.values() for n in names if n not in files}
    used = [at[n] for role in ("label", "predicted") for n in named.get(role, ()) if n in at]
    if len({*used, *reader.scores}) < len(used) + len(reader.scores):
        raise ValueError("--score, --label and --predicted must name different columns.")
    if {at.get(name) for name in named.get("by", ())} & {at.get(n, -1) for n in named["label"]}:
        raise ValueError("--by names the --label column, but a segment must be known beforehand.")

    places, scores, blank = Places(table), [], []
    chunks: dict[str, list[Any]] = {name: [] for name in at}
    for batch in reader.batches([*reader.scores, *at.values()]):
        scores.append(reader.score_values(batch))
        places.runs.append(batch.places)
        blank += [] if batch.blank is None else [batch.blank]
        for name, cells in zip(at, batch.columns[len(reader.scores) :], strict=True):
            chunks[name].append(cells)
    if not scores:
        raise ValueError(f"{table.title} has no rows under its header.")
    length = sum(map(len, scores))

    def column(role: str, name: str) -> Column:
        if name in at:
            return places.column(at[name], chunks[name])
        return from_another_file(reader, f"--{role}", name, length)

    columns = {role: [column(role, name) for name in names] for role, names in named.items()}
    blanks = np.concatenate(blank) if blank else None
    return _Cells(np.concatenate(scores), columns, blanks, places.where())


def _check_flags(arguments: Namespace, n_scores: int, n_labels: int) -> None:
    if arguments.multi_label and not n_scores == n_labels > 1:
        raise ValueError(
            "--multi-label needs several --score columns and a 0/1 --label column for each, found "
            f"{n_scores} and {n_labels}."
        )
    if arguments.multi_label and (arguments.by or arguments.ties):
        raise ValueError(
            f"{'--by' if arguments.by else '--ties'} does not go with --multi-label. Pass one "
            "label's --score and --label alone."
        )
    one_score = ("positive", "negative", "one_vs_rest", "predicted")
    given = [f"--{name.replace('_', '-')}" for name in one_score if getattr(arguments, name)]
    if (given and n_scores > 1) or (arguments.classes and n_scores == 1):
        flag = given[0] if given else "--positive"
        raise ValueError(f"{flag} goes with one score column, and --classes with several.")
    if arguments.predicted and (len(given) > 1 or arguments.ties):
        other = given[0] if len(given) > 1 else "--ties"
        raise ValueError(f"With --predicted a row is right or wrong, so {other} has no meaning.")
    if n_labels > 1 and (given or arguments.classes):
        raise ValueError(f"{(given or ['--classes'])[0]} goes with one --label column.")
    if arguments.ties == "half" and n_scores > 1:
        raise ValueError("--ties half needs one score column. Pass that alone, or --ties drop.")
    if arguments.weight_kind and not arguments.weight:
        raise ValueError("--weight-kind needs --weight COL.")


def _outcomes(reader: Reader, cells: _Cells) -> Outcomes:
    """Read the labels in the layout that the flags give, and refuse the unreadable."""
    arguments, names = reader.arguments, reader.score_names
    columns = [each for column in cells.columns["label"] for each in column.unpacked()]
    _check_flags(arguments, len(names), len(columns))
    labels = [column.labels() for column in columns]
    if len(columns) > 1:
        for column, flags in zip(columns, map(flags_of, labels), strict=True):
            bad = flags < 0 if arguments.multi_label else flags == UNREADABLE
            reader.check(bad, cells.blank, column.cells, column.where, "0 or 1")
        if arguments.multi_label:
            return one_column_a_label(labels, names)
        found = one_column_a_class(labels, names)
        if (tied := found.codes == TIE).any() and not (arguments.ties or arguments.drop_missing):
            raise ValueError(
                f"{cells.where(int(tied.argmax()))}: the outcome is a tie. Pass --ties drop, or "
                "one score and its outcome with --ties half."
            )
        return found
    if arguments.predicted:
        columns.append(cells.columns["predicted"][0])
        found = correct_predictions(labels[0], columns[1].labels())
    elif len(names) == 1:
        found = two_classes(labels[0], arguments)
    else:
        found = many_classes(labels[0], names, cells.scores, arguments)
    if found.codes.min() < 0:
        bad, column = found.codes == UNREADABLE, columns[0]
        if arguments.predicted and bad.any():
            row = int((bad if cells.blank is None else bad & ~cells.blank).argmax())
            column = columns[1] if labels[0].has_value(row) else column
        reader.check(bad, cells.blank, column.cells, column.where, "one of the labels")
    return found


def _other_columns(reader: Reader, cells: _Cells) -> dict[str, np.ndarray]:
    """Return each row's weight, group and time, which are negative where unreadable."""
    readings: dict[str, tuple[Callable[[Column], np.ndarray], str]] = {
        "weight": (partial(weights_of, reader), "a weight of 0 or more"),
        "group": (group_numbers, "a group"),
        "time": (partial(time_ranks, reader), "a date or a number"),
    }
    found = {}
    for role, (read, expected) in readings.items():
        for column in cells.columns.get(role, ()):
            found[role] = read(column)
            reader.check(found[role] < 0, cells.blank, column.cells, column.where, expected)
    return found


def _segments(reader: Reader, cells: _Cells) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each column's segments, and the rows' positions there, negative for an empty cell."""
    found = {}
    for column in cells.columns.get("by", ()):
        if column.name in found:
            raise ValueError(f"--by names {column.name!r} twice.")
        _, codes = found[column.name] = numbered(column)
        reader.check(codes < 0, cells.blank, column.cells, column.where, EXPECTED)
    return found


def _declared(arguments: Namespace, name: str, weights: np.ndarray) -> tuple[Any, str]:
    """Return the weights with their kind, and how they were taken."""
    whole = weights == np.floor(weights)
    if arguments.weight_kind == "sampling":
        return sampling_weights(weights), "sampling weights: each row is one observation"
    if arguments.weight_kind == "frequency":
        if not whole.all():
            raise ValueError(
                f"--weight-kind frequency needs whole numbers, but {name!r} holds "
                f"{weights[whole.argmin()]:g}. For other weights, pass --weight-kind sampling."
            )
        return frequency_weights(weights), f"frequencies: {weights.sum():,.0f} observations"
    if whole.all():
        return weights, "counts, since they are whole numbers; --weight-kind says what they are"
    return weights, "importances: each row is one observation"


def read_dataset(arguments: Namespace, stack: ExitStack) -> Dataset:
    named = _named(arguments)
    reader = Reader(arguments, stack, [name for names in named.values() for name in names])
    cells = _read_cells(reader, named)
    outcomes = _outcomes(reader, cells)
    found = {"score": cells.scores, "label": outcomes.codes, **_other_columns(reader, cells)}

    by = _segments(reader, cells)

    lowest = outcomes.codes.min(axis=1) if arguments.multi_label else outcomes.codes
    readable = complete(cells.scores) & (lowest != UNREADABLE)
    for _, codes in by.values():
        readable &= codes >= 0
    for role in found.keys() - {"score", "label"}:
        readable &= found[role] >= 0
    tied = readable & (lowest == TIE)
    kept, n_ties = readable, np.count_nonzero(tied)
    if n_ties and arguments.ties == "half":
        found["label"] = np.where(tied, 0.5, outcomes.codes)
    elif n_ties:
        kept = readable & ~tied
    if not kept.any():
        fault = f"{'is a tie or ' if n_ties else ''}has an empty or unreadable cell"
        raise ValueError(f"Every row of {reader.table.title} {fault}.")
    if not kept.all():
        found = {role: values[kept] for role, values in found.items()}

    scores, sums = found["score"], RowSums()
    if arguments.input != "logit" and not arguments.multi_label:
        scores = sums.mended(scores, lambda row: cells.where(int(np.flatnonzero(kept)[row])))
    weights, taken = None, ""
    if "weight" in found:
        weights, taken = _declared(arguments, cells.columns["weight"][0].name, found["weight"])
    rows = check_rows(
        ON_HOST, scores, found["label"], weights, matrix=None, multilabel=arguments.multi_label
    )
    kind = decide_kind(arguments, rows)

    tell_scores(reader, kind, rows.x_range)
    note_once(outcomes.understood)
    if n_ties:
        fate = (
            "count as half a win and half a loss" if arguments.ties == "half" else "were left out"
        )
        note_once(f"Ties: {n_ties:,} row(s) {fate}.")
    if taken:
        note_once(f"Weights: {listed([cells.columns['weight'][0].name])}, taken for {taken}.")
    segments = {name: labels[codes[kept]] for name, (labels, codes) in by.items()}
    if by:
        counts = (f"{n!r} ({np.unique(codes[kept]).size:,})" for n, (_, codes) in by.items())
        note_once(f"Segments: {', '.join(counts)}.")
    tell_dropped(int(readable.sum()), readable.size)
    groups, times = found.get("group"), found.get("time")
    return Dataset(
        reader,
        kept,
        scores,
        found["label"],
        outcomes.classes,
        weights,
        groups,
        times,
        kind,
        rows,
        sums,
        segments or None,
    )
