"""Read the columns that a command names, and say what was understood."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._data.checks import check_rows
from ..._data.groups import check_groups
from ..._data.names import whole_number
from ..._data.rows import Rows
from ..._data.source import ON_HOST
from ..._data.weights import DeclaredWeights
from ..arguments import named_columns
from ..labels import read_outcomes
from ..labels.tally import TIE, UNREADABLE
from ..messages import listed, note_once
from .columns import Column, Where, as_mask, blank_rows, columns_of, locator
from .formats import open_table
from .reader import Reader, complete
from .scores import RowSums, decide_kind, tell_scores
from .segments import numbered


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


def _is_another_file(reader: Reader, name: str) -> bool:
    try:
        return not reader.table.matches(name) and Path(name).is_file()
    except OSError:  # too long for a path
        return False


def _from_another_file(reader: Reader, name: str, length: int) -> Column:
    table = open_table(Path(name), reader.stack, encoding=reader.arguments.encoding)
    if len(table.schema) != 1:
        raise ValueError(f"{name} must have just one column, found {listed(table.names)}.")
    batches = list(table.batches([0]))
    if (found := sum(len(batch.places) for batch in batches)) != length:
        hint = " Its first line is taken for a name." if table.has_header_row else ""
        raise ValueError(
            f"{name} must have a row for each of the {length:,} in {reader.table.title}, found "
            f"{found:,}.{hint}"
        )
    return columns_of(table, [0], batches)[0]


def _read_columns(
    reader: Reader, named: dict[str, list[str]]
) -> tuple[np.ndarray, dict[str, list[Column]], Where]:
    """Return the scores, the columns of each flag, and where each row is, from one pass."""
    table = reader.table
    files = {name for names in named.values() for name in names if _is_another_file(reader, name)}
    if files.isdisjoint(named["label"]):
        named = named | {"label": reader.split(named["label"])}
    at = {n: table.find(n) for names in named.values() for n in names if n not in files}
    used = [at[n] for role in ("label", "predicted") for n in named.get(role, ()) if n in at]
    if len({*used, *reader.scores}) < len(used) + len(reader.scores):
        raise ValueError("--score, --label and --predicted must name different columns.")
    if {at.get(name) for name in named.get("by", ())} & {at.get(n, -1) for n in named["label"]}:
        raise ValueError("--by names the --label column, but a segment must be known beforehand.")

    parts = []
    batches = []
    for batch in reader.batches([*reader.scores, *at.values()]):
        parts.append(reader.score_values(batch))
        batches.append(batch._replace(columns=batch.columns[len(reader.scores) :], records=None))
    if not batches:
        raise ValueError(f"{table.title} has no rows under its header.")
    scores = np.concatenate(parts)
    found = dict(zip(at, columns_of(table, list(at.values()), batches), strict=True))
    for name in sorted(files):
        column = _from_another_file(reader, name, len(scores))
        found[name] = column._replace(blank=blank_rows(batches))
    columns = {role: [found[name] for name in names] for role, names in named.items()}
    return scores, columns, locator(table, batches)


def _weights(reader: Reader, column: Column) -> np.ndarray:
    values = reader.numbers.read(column).astype(np.float64, copy=False)
    return np.where(np.isfinite(values), values, -1)


def _groups(reader: Reader, column: Column) -> np.ndarray:
    """Number groups as the library would the same values in a data frame."""
    texts, positions = column.distinct_texts()
    filled = [text for text in texts if text]
    numbers = list(map(whole_number, filled))
    labels = filled if None in numbers else list(zip(numbers, filled, strict=True))
    codes = np.full(len(texts), -1)
    codes[list(map(bool, texts))] = check_groups(labels, "--group", len(labels))
    return codes[positions]


def _times(reader: Reader, column: Column) -> np.ndarray:
    """Number dates or numbers in their order."""
    distinct, positions = column.distinct()
    if pa.types.is_temporal(distinct.type) or pa.types.is_integer(distinct.type):
        ranks = pc.rank(distinct, tiebreaker="dense").to_numpy().astype(np.int64) - 1
        return np.where(as_mask(distinct.is_null()), -1, ranks)[positions]
    each_once = Column(
        column.name, pa.chunked_array([distinct]), lambda _: f"Column {column.name!r}"
    )
    values = reader.numbers.read(each_once)
    if 2 * np.isfinite(values).sum() <= len(distinct):
        from .dates import read_dates

        texts = column.text_of(distinct).to_pylist()
        dates = read_dates(column.name, texts, reader.arguments.date_order)
        values = dates if np.isfinite(dates).any() else values
    return np.where(np.isfinite(values), np.unique(values, return_inverse=True)[1], -1)[positions]


_READINGS = {
    "weight": (_weights, "a weight of 0 or more"),
    "group": (_groups, "a group"),
    "time": (_times, "a date or a number"),
}
"""For each flag, what turns its column into numbers, negative where a cell is not as expected."""


def _tell_weights(name: str, rows: Rows) -> None:
    if rows.weight_kind == "sampling":
        taken = "sampling weights: each row is one observation"
    elif rows.weight_kind == "frequency":
        taken = f"frequencies: {rows.observations():,} observations"
    elif rows.count_unit == rows.weight_unit:
        taken = "counts, since they are whole numbers; --weight-kind says what they are"
    else:
        taken = "importances: each row is one observation"
    note_once(f"Weights: {listed([name])}, taken for {taken}.")


def read_dataset(arguments: Namespace, stack: ExitStack) -> Dataset:
    if arguments.weight_kind and not arguments.weight:
        raise ValueError("--weight-kind needs --weight COL.")
    named = named_columns(arguments)
    reader = Reader(arguments, stack, [name for names in named.values() for name in names])
    scores, columns, where = _read_columns(reader, named)
    labels, classes, understood = read_outcomes(columns, reader.score_names, scores, arguments)
    lowest = labels.min(axis=1) if arguments.multi_label else labels
    readable = complete(scores) & (lowest != UNREADABLE)

    found = {}
    for role, (read, expected) in _READINGS.items():
        for column in columns.get(role, ()):
            found[role] = read(reader, column)
            column.check(found[role] < 0, expected, arguments.drop_missing)
            readable &= found[role] >= 0
    by = {}
    for column in columns.get("by", ()):
        if column.name in by:
            raise ValueError(f"--by names {column.name!r} twice.")
        _, codes = by[column.name] = numbered(column)
        column.check(codes < 0, "a segment", arguments.drop_missing)
        readable &= codes >= 0

    tied = readable & (lowest == TIE)
    n_ties = np.count_nonzero(tied)
    kept = readable if arguments.ties == "half" else readable & ~tied
    if n_ties and arguments.ties == "half":
        labels = np.where(tied, 0.5, labels)
    if not kept.any():
        fault = f"{'is a tie or ' if n_ties else ''}has an empty or unreadable cell"
        raise ValueError(f"Every row of {reader.table.title} {fault}.")
    if not kept.all():
        scores = scores[kept]
        labels = labels[kept]
        found = {role: values[kept] for role, values in found.items()}

    sums = RowSums()
    if arguments.input not in ("logit", "log_probability") and not arguments.multi_label:
        scores = sums.mended(scores, lambda row: where(int(np.flatnonzero(kept)[row])))
    weights: Any = found.get("weight")
    if arguments.weight_kind:
        weights = DeclaredWeights(weights, arguments.weight_kind)
    options: dict[str, Any] = {"multilabel": arguments.multi_label, "are_logs": reader.are_logs}
    rows = check_rows(ON_HOST, scores, labels, weights, matrix=None, **options)
    kind = decide_kind(arguments, rows)

    tell_scores(reader, kind, rows.x_range)
    note_once(understood)
    if n_ties:
        halves = "count as half a win and half a loss"
        note_once(
            f"Ties: {n_ties:,} row(s) {halves if arguments.ties == 'half' else 'were left out'}."
        )
    if arguments.weight:
        _tell_weights(columns["weight"][0].name, rows)
    if by:
        counts = (f"{n!r} ({np.unique(codes[kept]).size:,})" for n, (_, codes) in by.items())
        note_once(f"Segments: {', '.join(counts)}.")
    if n_dropped := np.count_nonzero(~readable):
        note_once(f"Dropped {n_dropped:,} of {kept.size:,} rows for an empty or unreadable cell.")
    segments = {name: values[codes[kept]] for name, (values, codes) in by.items()} or None
    groups = found.get("group")
    times = found.get("time")
    return Dataset(
        reader, kept, scores, labels, classes, weights, groups, times, kind, rows, sums, segments
    )
