"""Read the file that a command names into the library's arguments, and say what was understood."""

import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit, xlogy

import calibre

from ..arguments import named_columns, refuse_flags
from ..messages import note, warn
from ..saved import Inputs
from .labels import TIE, UNREADABLE, read_outcomes
from .scan import Chunk, Scan
from .scores import Reader, are_probabilities, has_score, rescaled
from .segments import declarations, segment_values
from .table import Column, as_numpy
from .values import read_dates

PART_ROWS = 1 << 20
"""The library's own parts of a stream, with their temporaries, would take most of a gigabyte."""
_SAMPLED_ROWS = 1 << 16
_FARTHEST_STRAY = 0.25
"""Up to a third of the probabilities may lie so far outside [0, 1]. More of them are logits."""
_TO_PROBABILITY: dict[Any, Any] = {"logit": expit, "log_probability": np.exp}
_FLAGS_OF_LABELS = "label predicted positive negative one_vs_rest classes ties multi_label"


@dataclass
class Dataset:
    """What a command works on: arrays, the columns of a stream, or just a summary."""

    arguments: Namespace
    n_rows: int
    inputs: Inputs
    score_names: list[str] | None
    """``None`` for a matrix, or where a summary does not say."""
    has_groups: bool
    has_segments: bool
    weight_kind: str | None
    n_classes: int = 0
    """The number of score columns, or 0 for one."""
    scores: Any = None
    labels: Any = None
    """Class numbers; 0, 0.5 or 1 with ``--ties half``; or a 0/1 matrix with ``--multi-label``."""
    weights: Any = None
    groups: Any = None
    times: np.ndarray | None = None
    segments: dict[str, Any] | None = None
    forecasts: Any = None
    """A stream's scores as probabilities, for ``--grades``."""
    ignore_index: int | None = None
    """The code of the gaps among several labels a row, if there are any."""
    reader: Reader | None = None
    kept: Any = None
    """Which of the file's rows the arrays hold."""

    @property
    def fits_in_memory(self) -> bool:
        return self.kept is not None

    def on_device(self) -> Any:
        """Return the scores, and move them to ``--device`` if they are an array."""
        device = self.arguments.device
        return calibre.to_device(self.scores, device) if self.fits_in_memory else self.scores

    def take(self, rows: np.ndarray) -> "Dataset":
        """Return some of the arrays' rows, with the declarations of their weights and segments."""

        def taken(column: Any) -> Any:
            if hasattr(column, "values"):  # it is declared
                return replace(column, values=column.values[rows])
            return None if column is None else column[rows]

        columns = {key: taken(vars(self)[key]) for key in ("scores", "labels", "weights", "groups")}
        segments = self.segments and {name: taken(c) for name, c in self.segments.items()}
        return replace(self, segments=segments, **columns)

    def summary(self) -> Any:
        if isinstance(self.scores, calibre.Summary):
            return self.scores
        kind: Any = self.inputs.kind
        summary = calibre.summarize(
            self.labels,
            self.scores,
            sample_weight=self.weights,
            groups=self.groups,
            segments=self.segments,
            # The whole file's range has been checked, and each part would warn of its own.
            input="clipped" if kind == "probability" else kind,
        )
        return replace(summary, input=kind)


def declared(weights: Any, kind: str | None) -> Any:
    return getattr(calibre, f"{kind}_weights")(weights) if kind else weights


def _group_values(cells: pa.Array, as_ranks: bool) -> np.ndarray:
    """Return each group as an integer or as text, whatever the format; or as its rank."""
    if pa.types.is_integer(cells.type) and not as_ranks:
        return as_numpy(cells)
    encoded = pc.dictionary_encode(cells)
    texts = encoded.dictionary.cast(pa.string())
    are_integers = as_numpy(pc.match_substring_regex(texts, r"^(0|-?[1-9]\d{0,98})(\.0+)?$"))
    values = as_numpy(texts)
    values[are_integers] = [int(text.partition(".")[0]) for text in values[are_integers]]
    if are_integers.all():
        with suppress(OverflowError):
            values = values.astype(np.int64)
    if as_ranks:
        values = np.argsort(np.argsort(values if are_integers.all() else as_numpy(texts)))
    return values[as_numpy(encoded.indices)]


def _time_ranks(reader: Reader, scan: Scan) -> np.ndarray:
    """Number the dates or numbers of ``--time`` in their order."""
    column = Column(scan.names["time"], scan.last["time"], scan.locate)
    distinct, positions = column.distinct()
    if pa.types.is_temporal(distinct.cells.type) or pa.types.is_integer(distinct.cells.type):
        values = as_numpy(pc.rank(distinct.cells, tiebreaker="dense")).astype(np.float64)
        values[as_numpy(distinct.cells.is_null())] = np.nan
    else:
        values = reader.numbers.read(distinct)
    if 2 * np.isfinite(values).sum() <= values.size:
        dates = read_dates(column.name, distinct.text().to_pylist(), reader.arguments.date_order)
        values = dates if np.isfinite(dates).any() else values
    scan.drop(scan.last, column, ~np.isfinite(values)[positions], "a date or a number")
    return np.unique(values, return_inverse=True)[1][positions]


def _guessed_kind(chunks: Iterator[Chunk], step: int) -> str:
    """Say what scores outside [0, 1] are, by the rule of ``compare_calibrators``.

    Negative scores that rise with the outcome are log-probabilities if that reading gains 3 in log
    likelihood over logits. The shares and likelihoods are those of every ``step``-th row.
    """
    low, high = np.inf, -np.inf
    samples = []
    for chunk in chunks:
        weights = chunk.get("weight", np.ones(len(chunk["score"])))
        scores = chunk["score"] if weights.all() else chunk["score"][weights > 0]
        low, high = scores.min(initial=low), scores.max(initial=high)
        if max(-low, high - 1) > _FARTHEST_STRAY and (high > 0 or scores.ndim > 1):
            return "logit"
        samples.append([part[::step].copy() for part in (chunk["score"], chunk["label"], weights)])
    x, y, w = map(np.concatenate, zip(*samples, strict=True))
    if high <= 0 and x.ndim == 1 and w @ ((x - x.mean()) * (y - np.average(y, weights=w))) >= 0:
        chances = np.clip([np.exp(x), expit(x)], 1e-15, 1 - 1e-15)
        as_logs, as_logits = (xlogy(y, chances) + xlogy(1 - y, 1 - chances)) @ w
        if as_logs - as_logits > 3 * w.mean():
            return "log_probability"
    share = np.average(((x < 0) | (x > 1)).reshape(len(x), -1).any(axis=1), weights=w)
    return "clipped" if max(-low, high - 1) <= _FARTHEST_STRAY and share <= 1 / 3 else "logit"


def _check_kind(arguments: Namespace, kind: str, low: float, high: float, may_guess: bool) -> None:
    """Refuse scores that cannot be of their kind, or a guess at it that figures would rest on."""
    extent = f"the scores run from {low:g} to {high:g}"
    may_be_percent = low >= 0 and high <= 100 and not arguments.percent
    remedy = "--input logit if they are logits"
    if kind == "clipped":
        remedy = f"--input clipped to clip them, or {remedy}"
    elif high <= 0:
        remedy = f"--input log_probability if they are logarithms of probabilities, or {remedy}"
    elif may_be_percent:
        remedy = f"--percent if they are percentages, or {remedy}"
    elif low > 0:
        remedy += ". Points are no forecasts yet: run fit and apply first"
    if kind == "log_probability" and not are_probabilities(0, high + 1):
        raise ValueError(f"As logarithms, --score must be at most 0, but {extent}. Pass {remedy}.")
    if kind == "logit" and arguments.input == "probability":
        raise ValueError(f"--input probability needs scores in [0, 1]; {extent}. Pass {remedy}.")
    if kind != "probability" and not (arguments.input or may_guess):
        raise ValueError(f"{arguments.command} needs probabilities, but {extent}. Pass {remedy}.")
    if kind == "logit" and may_be_percent and not arguments.input:
        warn(f"Logits were assumed, since {extent}. Pass {remedy}.")
    if kind == "probability" and arguments.percent and high <= 0.01:
        warn(f"No score is over {100 * high:g}%. If 1 stands for certainty, leave out --percent.")


class _KeptRows:
    """Iterating gives the scan's chunks with their labels, less the rows that are left out."""

    def __init__(self, reader: Reader, scan: Scan, names: list[str]) -> None:
        self._arguments = reader.arguments
        self._scan = scan
        self.outcomes = read_outcomes(scan, names, reader)
        if "time" in scan.last:
            scan.last["time"] = _time_ranks(reader, scan)
        columns = scan.spellings("by")
        self.declarations = declarations(reader, [column.name for column in columns])
        self.segments = {c: segment_values(reader, c, self.declarations[c.name]) for c in columns}
        self.counts: Counter[str] = Counter()
        """The rows of the last pass: ``all``, ``kept``, ``tied`` and ``unreadable``."""
        self.horizon: str | None = None

    def _at_horizon(self, chunk: Chunk) -> Chunk:
        """Turn the events into labels and weights. The chunk must hold all the rows."""
        arguments = self._arguments
        by = self.declared_segments([v[chunk[c.key]] for c, (v, _) in self.segments.items()])
        columns = chunk["duration"], chunk["label"], arguments.horizon, chunk["score"]
        given = declared(chunk.get("weight"), arguments.weight_kind)
        found = calibre.outcome_at_horizon(
            *columns, cause=arguments.cause or 1, segments=by, sample_weight=given
        )
        note(str(found))
        self.horizon = found.weights.outcome
        return chunk | {"label": np.asarray(found.labels, np.int8), "weight": found.weights.values}

    def declared_segments(self, columns: list[Any]) -> dict[str, Any] | None:
        pairs = zip(self.declarations.items(), columns, strict=True)
        return {name: declare(v) if declare else v for (name, declare), v in pairs} or None

    def __iter__(self) -> Iterator[Chunk]:
        self.counts.clear()
        splits_ties = self._arguments.ties == "half"
        for chunk in self._scan:
            labels = self.outcomes.codes(chunk)
            codes = labels if labels.ndim == 1 else labels.max(axis=1)  # one known label will do
            readable = (codes != UNREADABLE) & has_score(chunk["score"])
            for column, (_, is_bad) in self.segments.items():
                readable &= ~is_bad[chunk[column.key]]
            tied = readable & (codes == TIE)
            kept = readable if splits_ties else readable & ~tied
            flags = {"kept": kept, "tied": tied, "unreadable": ~readable}
            self.counts.update({key: int(np.count_nonzero(rows)) for key, rows in flags.items()})
            self.counts["all"] += kept.size
            if splits_ties and tied.any():
                labels = np.where(tied, 0.5, labels)
            chunk = chunk | {"label": labels}
            if not kept.all():
                chunk = {k: v.filter(kept) if k == "group" else v[kept] for k, v in chunk.items()}
            if kept.any():
                chunk = self._at_horizon(chunk) if self._arguments.duration else chunk
                yield chunk | {"kept": kept}

    def columns(self, chunk: Chunk, ranks_groups: bool) -> list[Any]:
        """Return the scores, labels, and any weights, groups and segments, in that order."""
        columns = [chunk[key] for key in ("score", "label", "weight") if key in chunk]
        if "group" in chunk:
            columns.append(_group_values(chunk["group"], as_ranks=ranks_groups))
        return columns + [values[chunk[c.key]] for c, (values, _) in self.segments.items()]


def _survey(rows: _KeptRows, arguments: Namespace) -> tuple[float, float, str]:
    """Check the kept rows in one pass. Return the scores' range, and words for the weights."""
    low, high = np.inf, -np.inf
    total = 0.0
    fraction = None
    for chunk in rows:
        low, high = chunk["score"].min(initial=low), chunk["score"].max(initial=high)
        weights = chunk.get("weight", np.ones(1))
        total += weights.sum()
        fraction = fraction or next(iter(weights[weights != np.floor(weights)]), None)
    if not rows.counts["kept"]:
        raise ValueError(f"Every row of {arguments.file} is a tie or has an empty or bad cell.")
    if not total:
        raise ValueError("--weight must be above 0 in some row, found none.")
    if fraction and arguments.weight_kind == "frequency" and not rows.horizon:
        raise ValueError(f"Frequencies are whole, found {fraction:g}. Pass --weight-kind sampling.")
    taken = {
        "sampling": "sampling weights: each row is one observation.",
        "frequency": f"frequencies: {total:,.0f} observations.",
        None: "importances: each row is one observation. --weight-kind says otherwise."
        if fraction
        else "counts, unless the rows show them to be a sample. --weight-kind says which.",
    }
    return float(low), float(high), taken["sampling" if rows.horizon else arguments.weight_kind]


def _open(arguments: Namespace) -> tuple[Reader, Scan]:
    """Check that the flags suit the command, and scan the file."""
    if arguments.weight_kind and not arguments.weight:
        raise ValueError("--weight-kind needs --weight COL.")
    if arguments.duration and arguments.event and arguments.horizon is not None:
        refuse_flags(arguments, _FLAGS_OF_LABELS, "--duration, --event and --horizon")
    elif arguments.is_censored:
        raise ValueError("Censored outcomes need all of --duration COL --event COL --horizon T.")
    elif not arguments.label and arguments.command != "stability":
        raise ValueError(f"Pass --label COL, for what happened in {arguments.file}.")
    command = arguments.command
    if arguments.ties == "half" and command not in ("report", "compare", "fit"):
        raise ValueError(f"{command} needs outcomes of 0 or 1. Pass --ties drop.")
    named = named_columns(arguments)
    reader = Reader(arguments, arguments.score or (), [name for _, name in named], arguments.input)
    names = reader.score_names
    if command == "summarize" and len(names) > 1:
        raise ValueError(
            f"A summary is of one score column, found {len(names)}. Pass one class's score with "
            "--positive LABEL --one-vs-rest, or a confidence with --predicted COL."
        )
    if command == "stability" and len(names) > 1:
        raise ValueError(f"stability takes one score column, found {reader.described}.")
    if command == "compare-models" and (reader.is_matrix or len(names) < 2):
        raise ValueError(f"Pass --score with two columns or more, found {reader.described}.")
    if arguments.duration and len(names) > 1 and command != "compare-models":
        raise ValueError(f"--duration needs one score column, that of --cause; found {len(names)}.")
    needs_rows = arguments.time or arguments.out_of_fold or arguments.ties == "half"
    needs_rows = needs_rows or (command == "fit" and arguments.html)
    needs_rows = needs_rows or arguments.duration  # censoring is estimated on all the rows at once
    return reader, Scan(reader, named, needs_rows or len(names) > 1 or command == "bench")


def read_dataset(arguments: Namespace) -> Dataset:
    """Read one file of rows. Several score columns are classes, except for ``compare-models``."""
    reader, scan = _open(arguments)
    command = arguments.command
    names = reader.score_names
    are_models = command == "compare-models"
    rows = _KeptRows(reader, scan, names[:1] if are_models else names)
    low, high, weights_are = _survey(rows, arguments)
    counts = rows.counts.copy()
    n_classes = len(names) if len(names) > 1 and not are_models else 0

    kind: Any = arguments.input or (None if command == "stability" else "probability")
    if kind == "probability" and not are_probabilities(low, high):
        kind = _guessed_kind(iter(rows), 1 + counts["kept"] // _SAMPLED_ROWS)
    may_guess = command in ("compare", "fit") or (command == "threshold" and not n_classes)
    _check_kind(arguments, kind, low, high, may_guess or kind is None)

    reader.describe(kind, f", from {low:.4g} to {high:.4g}")
    note(rows.outcomes.note)
    if counts["tied"]:
        fate = "count half to each side" if arguments.ties == "half" else "were left out"
        note(f"Ties: {counts['tied']:,} row(s) {fate}.")
    if arguments.weight:
        note(f"Weights: {scan.names['weight']!r}, taken for {weights_are}")
    if rows.segments:
        sizes = (f"{c.name!r} ({len(set(v[~bad])):,})" for c, (v, bad) in rows.segments.items())
        note(f"Segments: {', '.join(sizes)}.")
    if counts["unreadable"]:
        share = f"{counts['unreadable']:,} of {counts['all']:,}"
        note(f"Dropped {share} rows for an empty or unreadable cell.")

    scale = "percent" if arguments.percent else "unit"
    data = Dataset(
        arguments,
        counts["kept"],
        Inputs(rows.outcomes.classes, scale, kind, rows.horizon),
        None if reader.is_matrix else names,
        bool(arguments.group),
        bool(arguments.by),
        "sampling" if rows.horizon else arguments.weight_kind,
        n_classes,
        reader=reader,
    )
    _fill(data, rows, scan)
    return data


def _fill(data: Dataset, rows: _KeptRows, scan: Scan) -> None:
    """Give the dataset its columns: arrays, or a stream if the file is large."""
    arguments = data.arguments
    has_weights = bool(arguments.weight or arguments.duration)
    columns: Any
    if scan.is_large or arguments.command == "summarize":
        warnings.filterwarnings("ignore", "This fit makes many passes")  # which here cost little
        count = 2 + has_weights + data.has_groups + len(rows.segments)
        convert = _TO_PROBABILITY.get(data.inputs.kind) if arguments.grades else None

        def parts() -> Iterator[list[Any]]:
            for chunk in rows:
                forecasts = [convert(chunk["score"], dtype=np.float64)] if convert else []
                yield rows.columns(chunk, ranks_groups=False) + forecasts

        numbers = range(count + bool(convert))
        columns = list(calibre.stream(parts, columns=numbers, cache_bytes=0, part_size=PART_ROWS))
        data.forecasts = columns.pop() if convert else columns[0]
    else:
        (chunk,) = rows
        data.kept = chunk["kept"]
        data.times = chunk.get("time")
        are_classes = data.n_classes and not arguments.multi_label
        if are_classes and data.inputs.kind in ("probability", "clipped"):
            places = np.flatnonzero(data.kept)
            chunk["score"] = rescaled(chunk["score"], lambda at: scan.locate(places[at]))
        if n_gaps := np.count_nonzero(chunk["label"] == UNREADABLE):
            note(f"Left out {n_gaps:,} empty or unreadable label(s), and kept their rows' others.")
            data.ignore_index = UNREADABLE
        columns = rows.columns(chunk, ranks_groups=True)
    data.scores, data.labels, *others = columns
    data.weights = declared(others.pop(0), data.weight_kind) if has_weights else None
    data.groups = others.pop(0) if arguments.group else None
    data.segments = rows.declared_segments(others)
