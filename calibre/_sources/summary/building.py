"""Summarise a call's data: arrays at once, and Dask arrays and streams part by part."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._inputs.checks import Data, check_rows, with_segments
from ..._inputs.columns import check_indexes, check_length
from ..._inputs.forecasts import binary_rows, check_forecasts, check_outcomes
from ..._inputs.kind import check_score_kind
from ..._inputs.labels import distinct_hashes, group_labels
from ..._inputs.rows import Rows
from ..._inputs.segments import DeclaredSegments, declared_columns, needs_edges, with_shared_edges
from ..._inputs.weights import kind_of
from ..._types import ScoreKind
from ...backends._api import Backend, significand_bits
from ..memory import RowSource, opened
from .summary import N_SHARDS, Summary, few_hashes, shards_of, sum_of, summary_of


class _EdgesNeededError(Exception):
    """Aborts a pass: a numeric segment column needs bin edges that all the parts share."""


def one_column(source: RowSource, data: Data, kind: ScoreKind) -> tuple[Rows, ScoreKind]:
    """Return checked rows with their scores as given; for a matrix, those of the top label."""
    scores, labels, weights = data[:3]
    names = data.names
    if width_of(scores) > 1:
        matrix = check_forecasts(
            source, labels, scores, weights, input=kind, matrix=True, keep_halves=True
        )
        return binary_rows(matrix), "probability"
    are_logs = kind == "log_probability"
    rows = check_rows(source, *data[:3], names=names, are_logs=are_logs, has_labels=data.has_labels)
    check_outcomes(rows, soft=False, name=names[1])
    check_score_kind(source, names[0], rows.x, rows.x_range, kind)
    return rows, kind


def width_of(scores: Any) -> int:
    shape = scores.shape if hasattr(scores, "shape") else np.shape(scores[:1])
    return int(shape[1]) if len(shape) == 2 else 1


def _summarize_arrays(source: RowSource, data: Data, kind: ScoreKind) -> Summary:
    check_indexes(data.by_name)
    bits = significand_bits(data.scores)
    if not hasattr(data.scores, "shape"):
        data = data._replace(scores=source.column(data.names[0], data.scores))
    rows, kind = one_column(source, data, kind)
    if data.segments is not None:
        rows = with_segments(rows, data.segments, data.by_name, data.weights)
    shards = group_hashes = None
    if data.groups is not None:
        labels = group_labels(data.groups)
        check_length("groups", labels.size, data.names[0], len(rows))
        hashes, codes = distinct_hashes(0, labels)
        group_hashes = few_hashes(hashes) if hashes.size <= N_SHARDS else None
        shards = source.backend.from_host(shards_of(hashes, group_hashes)[codes])
    summary = summary_of(rows, kind, shards, 1 if shards is None else N_SHARDS, bits=bits)
    return replace(summary, _group_hashes=group_hashes, _is_of_top_label=width_of(data.scores) > 1)


def _summarize_part(template: Data, kind: ScoreKind, be: Backend, *columns: Any) -> Summary | None:
    """Summarise one part. The ``template`` has the call's declarations, without their values."""
    x, y, w, groups, *labels = columns
    if not x.shape[0] or (w is not None and w.shape[0] == x.shape[0] and not be.count_nonzero(w)):
        return None
    if y is None:
        y = be.xp.zeros(x.shape[0], dtype=be.xp.uint8, device=be.device)
    weights = w if template.weights is None else replace(template.weights, values=w)
    pairs = zip(template.segments, labels, strict=True)
    segments = [replace(column, values=values) for column, values in pairs]
    if any(map(needs_edges, segments)):
        raise _EdgesNeededError
    data = Data(x, y, weights, groups, segments or None, template.names)
    try:
        return _summarize_arrays(RowSource(be), data, kind)
    except ValueError as error:
        raise ValueError(f"In one part of the rows: {error}") from error


def _sum_of_any(parts: list[Summary | None]) -> Summary | None:
    present = [part for part in parts if part is not None]
    return sum_of(present) if len(present) > 1 else next(iter(present), None)


def _summarize_parts(source: Any, data: Data, kind: ScoreKind) -> Summary:
    """Check and summarise each part on its own, so that the rows are read just once.

    Only a column of amounts without given edges takes another pass, to find them.
    """
    if data.labels is None and data.has_labels:
        raise ValueError(f"{data.names[1]} must be an array of numbers, found None.")
    segments = [] if data.segments is None else declared_columns(data.segments)
    labels = {f"segments[{at}]": column.values for at, column in enumerate(segments)}
    named = data.by_name | labels
    columns = source.unchecked(named, as_labels={"groups", *labels})
    weights = replace(data.weights, values=None) if kind_of(data.weights) else None
    declared = [replace(column, values=None) for column in segments]

    def one_pass(declared: list[DeclaredSegments]) -> Summary | None:
        part = partial(_summarize_part, Data(None, None, weights, None, declared, data.names), kind)
        return source.reduce(_sum_of_any, part, *columns, whole=True)

    def check_lengths() -> None:
        lengths = {n: c.shape[0] for n, c in zip(named, columns, strict=True) if c is not None}
        if not np.isnan(list(lengths.values())).any():
            for name, length in lengths.items():
                check_length(name, length, data.names[0], lengths[data.names[0]])

    check_lengths()
    try:
        total = one_pass(declared)
        # A sorted numeric column can look categorical, if each part has few distinct values.
        guessed = (column for column in total._segments if column.is_guessed) if total else ()
        if any(needs_edges(DeclaredSegments(column.labels, "auto")) for column in guessed):
            raise _EdgesNeededError
    except _EdgesNeededError:
        total = one_pass(with_shared_edges(source, declared, columns[0], columns[2], columns[4:]))
    check_lengths()  # again, since a stream's length is known only after a pass
    if total is None:
        raise ValueError(f"{data.names[0]} must have a row of positive weight, found none.")
    if weights is None:
        total = replace(total, _weighting=total._weighting.inferred_from(total._cells))
    pairs = zip(total._segments, segments, strict=True)
    marked = tuple(replace(column, is_guessed=given.bins == "auto") for column, given in pairs)
    return replace(total, _bits=significand_bits(data.scores), _segments=marked)


def summarised(data: Data, kind: ScoreKind) -> Summary:
    """Check a call's data and summarise it, wherever its rows are."""
    with opened(data.scores, in_parts=True) as source:
        return (_summarize_arrays if source.in_memory else _summarize_parts)(source, data, kind)
