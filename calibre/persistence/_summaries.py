"""Summaries to and from plain values. A saved summary has these keys:

- ``input`` and ``bits``: the kind of the scores, and the bits of their significands.
- ``weights``: their ``kind``, whether they ``are_counts``, and the ``least`` and ``greatest``.
- ``has_groups``: whether there are 64 shards, or one. ``group_hashes`` has the hash of each shard's
  group; if it is null, a group's shard is 64 times its hash, rounded down.
- ``top_label``: whether the scores are the top probabilities of a matrix.
- ``segments``: for each column its ``name``, ``labels`` (dates as text), whether they are
  ``ordered``, any ``edges``, whether its kind ``is_guessed``, and each combination's ``codes``.
- ``low`` and ``high``: each cell's least and greatest score. Minus infinity is the least float.
- ``entries``: lists of one length, of a ``cell``, ``label``, ``shard`` and ``segment`` (a
  combination), and their rows' ``weight``, ``mean`` score, ``count`` and effective ``size``.
"""

import reprlib
from typing import Any, get_args

import numpy as np

from .._inputs.kind import check_input, check_log_range, is_probability_range
from .._inputs.labels import storable
from .._inputs.options import check_flag, check_integer, check_option
from .._inputs.rows import WeightKind
from .._inputs.saved import (
    read_edges,
    read_fields,
    read_floats,
    read_labels,
    read_name,
    read_positive,
)
from .._inputs.segments import Segments
from .._sources.summary.cells import Cells, Entries
from .._sources.summary.summary import N_SHARDS, Summary, Weighting, count_of
from ..backends._api import Floats, Integers
from ._upgrade import upgraded_summary

_KEYS = "input bits weights has_groups group_hashes top_label segments low high entries"


def encode_summary(summary: Summary) -> dict[str, Any]:
    cells = summary._cells
    return {
        "input": summary.input,
        "bits": summary._bits,
        "weights": summary._weighting._asdict(),
        "has_groups": summary._n_shards > 1,
        "group_hashes": list(summary._group_hashes) if summary._group_hashes else None,
        "top_label": summary._is_of_top_label,
        "segments": [
            {
                "name": column.names[0] if isinstance(column.names[0], str) else None,
                "labels": list(map(storable, column.labels)),
                "ordered": column.ordered,
                "edges": None if column.edges is None else list(column.edges),
                "is_guessed": column.is_guessed,
                "codes": np.asarray(column.codes).tolist(),
            }
            for column in summary._segments
        ],
        "low": cells.low.tolist(),
        "high": cells.high.tolist(),
        "entries": {name: column.tolist() for name, column in cells.entries._asdict().items()},
    }


def _codes(name: str, values: Floats, count: int) -> Integers:
    if ((values < 0) | (values >= count) | (values % 1 != 0)).any():
        raise ValueError(f"{name} must hold whole numbers from 0 to {count - 1}.")
    return values.astype(np.int32)


def _segments(value: Any) -> tuple[Segments, ...]:
    if not isinstance(value, list):
        raise ValueError(f"segments must be a list, found {reprlib.repr(value)}.")
    columns = []
    for item in value:
        stored = read_fields(
            "segments", item, ("name", "labels", "ordered", "edges", "is_guessed", "codes")
        )
        labels = tuple(read_labels("labels", stored["labels"]))
        codes = _codes("codes", read_floats("codes", stored["codes"]), len(labels))
        ordered = check_flag("ordered", stored["ordered"])
        is_guessed = check_flag("is_guessed", stored["is_guessed"])
        edges = read_edges("edges", stored["edges"])
        columns.append(
            Segments(
                labels, ordered, codes, (read_name("name", stored["name"]),), edges, is_guessed
            )
        )
    if len({column.codes.shape for column in columns}) > 1:
        raise ValueError("segments must have as many codes in each column.")
    return tuple(columns)


def _weighting(value: Any) -> Weighting:
    stored = read_fields("weights", value, Weighting._fields)
    if stored["kind"] is not None:
        check_option("kind", stored["kind"], get_args(WeightKind))
    least, greatest = (read_positive(name, stored[name]) for name in ("least", "greatest"))
    return Weighting(
        stored["kind"], check_flag("are_counts", stored["are_counts"]), least, greatest
    )


def _cells(stored: dict[str, Any], n_shards: int, n_segments: int) -> Cells:
    low, high = (read_floats(name, stored[name]) for name in ("low", "high"))
    if low.size != high.size or (low > high).any():
        raise ValueError("low and high must be as long as each other, and low not above high.")
    lists = read_fields("entries", stored["entries"], Entries._fields)
    columns: dict[str, Any] = {name: read_floats(name, lists[name]) for name in Entries._fields}
    if len({column.size for column in columns.values()}) > 1:
        raise ValueError("entries must hold lists of one length.")
    counts = {"cell": low.size, "label": 2, "shard": n_shards, "segment": n_segments}
    columns |= {name: _codes(name, columns[name], count) for name, count in counts.items()}
    entries = Entries(**columns)
    if not low.size or np.unique(entries.cell).size < low.size:
        raise ValueError("it must have at least one cell, and an entry for each.")
    if (entries.weight <= 0).any() or (entries.size < 1).any() or (entries.count < 1).any():
        raise ValueError("each entry must have a positive weight, and at least one row.")
    if (entries.size > entries.count * (1 + 1e-6)).any():
        raise ValueError("no entry can have an effective size above its count of rows.")
    if ((entries.mean < low[entries.cell]) | (entries.mean > high[entries.cell])).any():
        raise ValueError("each entry must have its mean within its cell.")
    return Cells(low, high, entries)


def decode_summary(value: Any) -> Summary:
    stored = read_fields("summary", upgraded_summary(value), _KEYS.split())
    n_shards = N_SHARDS if check_flag("has_groups", stored["has_groups"]) else 1
    segments = _segments(stored["segments"])
    hashes = None
    if stored["group_hashes"] is not None:
        hashes = tuple(read_floats("group_hashes", stored["group_hashes"]).tolist())
        if not 0 < len(hashes) <= n_shards or not all(0 <= h < 1 for h in hashes):
            raise ValueError("group_hashes must hold at most one number in [0, 1) for each shard.")
    kind = check_input(stored["input"])
    cells = _cells(stored, len(hashes) if hashes else n_shards, count_of(segments))
    extent = float(cells.low.min()), float(cells.high.max())
    if kind == "log_probability":
        check_log_range("high", extent)
    elif kind == "probability" and not is_probability_range(extent):
        raise ValueError(f"low and high must hold probabilities, found a range of {extent}.")
    return Summary(
        kind,
        cells,
        _weighting(stored["weights"]),
        n_shards,
        segments,
        check_integer("bits", stored["bits"], 1, 53),
        hashes,
        check_flag("top_label", stored["top_label"]),
    )
