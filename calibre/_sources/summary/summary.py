"""The public ``Summary``: what it records of weights and segments, and how summaries are added."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from ..._inputs.kind import KIND_IN_WORDS
from ..._inputs.labels import number_labels, objects, positions_among, storable
from ..._inputs.rows import Pooling, Rows, WeightKind
from ..._inputs.segments import Combinations, Segments, combinations_in
from ..._inputs.weights import with_inferred_weight_kind, with_weights
from ..._types import Array, ScoreKind
from ..._utils.cached import cached_property
from ..._utils.messages import warn
from ..._utils.public import set_module
from ...backends._api import HOST, Floats, Integers
from ..memory import ON_HOST
from . import certificate
from .cells import LOWEST, MOST_STRATA, Cells, Entries, Strata, added, budget_for, totalled


class Weighting(NamedTuple):
    """The kind and range of the original weights. The defaults describe unweighted rows."""

    kind: WeightKind | None = None
    are_counts: bool = True
    least: float = 1.0
    greatest: float = 1.0

    @classmethod
    def of(cls, rows: Rows) -> "Weighting":
        are_counts = rows.weight_kind != "sampling" and rows.count_unit == rows.weight_unit
        least, greatest = (float(weight * rows.weight_unit) for weight in rows.weight_range)
        return cls(rows.weight_kind, are_counts, least, greatest)

    @classmethod
    def shared_by(cls, parts: Sequence["Weighting"]) -> "Weighting":
        """Return the weighting of a sum. They are counts only if they are in every part."""
        kinds, are_counts, least, greatest = zip(*parts, strict=True)
        if "frequency" in kinds and not all(are_counts):
            raise ValueError(
                "The parts must have one kind of weights to be added, found counts and others. "
                "Declare them all, with frequency_weights or with sampling_weights."
            )
        ranked: list[Any] = ["unclear", "frequency"] if all(are_counts) else ["sampling"]
        kind = next((kind for kind in ranked if kind in kinds), None)
        return cls(kind, all(are_counts), min(least), max(greatest))

    def inferred_from(self, cells: Cells) -> "Weighting":
        """Infer the kind of weights again from all the parts, if each entry is a single row."""
        entries = cells.entries
        if self == Weighting() or not (cells.is_exact and (entries.count == 1).all()):
            return self
        rows = replace(_weighted_rows(cells, Weighting()), pooled=None)
        inferred = with_inferred_weight_kind(with_weights(rows, entries.weight, None))
        return self if inferred.weight_kind == "unclear" else Weighting.of(inferred)

    def n_effective(self, cells: Cells) -> float:
        """Return the effective sample size."""
        weight = cells.entries.weight
        if self.are_counts:
            return float(weight.sum())
        return float(1 / ((weight / weight.sum()) ** 2 / cells.entries.size).sum())


def _weighted_rows(cells: Cells, weighting: Weighting, scores: Floats | None = None) -> Rows:
    """Return a row for each entry, by default at the mean score of its cell.

    The usual code then runs on these rows. Variances divide by each one's effective sample size,
    and resampling and folds draw that many observations. Shards are treated as the groups.
    """
    entries = cells.entries
    kind, are_counts, least, greatest = weighting
    w = entries.weight
    unit = 1.0
    if least == greatest and (greatest == 1 or not are_counts):  # so each row was one observation
        kind = "frequency"
        w = entries.count
        unit = greatest
    elif not are_counts:
        unit = math.ldexp(0.5, math.frexp(greatest)[1])
        w = w / unit
    count_unit = 1.0 if are_counts or least == greatest else None
    x = cells.mean[entries.cell] if scores is None else scores
    ends = np.array([cells.low.min(), cells.high.max()])
    x, ends = (np.where(values == LOWEST, -math.inf, values) for values in (x, ends))
    sizes = w if kind == "frequency" else entries.size
    return Rows(
        ON_HOST,
        x,
        entries.label.astype(np.uint8),
        x_range=(float(ends[0]), float(ends[1])),
        y_range=(0.0, 1.0),
        w=w,
        weight_unit=unit,
        weight_range=(least / unit, greatest / unit),
        weight_kind=kind,
        pooled=Pooling(entries.count, sizes, count_unit, cells.is_exact),
    )


N_SHARDS = 64
"""Each group goes whole to one of this many shards, which are as independent as the groups."""


@set_module("calibre.summaries")
@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The weight and the events at each score, in a few thousand cells. It stands in for the rows.

    Pass it as the only data argument of a one-column calibrator's ``fit``, of
    :func:`compare_calibrators`, or of a report, test, band, table or diagram. Summaries add with
    ``+`` or ``sum``, pickle, and go through :func:`save` and :func:`load`.

    Attributes
    ----------
    input : {"probability", "logit", "log_probability", "clipped"}
        What the scores are.

    See Also
    --------
    summarize : Makes one.

    Examples
    --------
    >>> from calibre import IsotonicCalibrator, summarize
    >>> monday = summarize([0, 0, 1], [0.2, 0.6, 0.6])
    >>> tuesday = summarize([0, 1], [0.2, 0.9])
    >>> monday + tuesday
    Summary(5 observations of probabilities in 3 cells, exact)
    >>> IsotonicCalibrator().fit(monday + tuesday).transform([0.2, 0.6, 0.9])
    array([0. , 0.5, 1. ])
    """

    input: ScoreKind
    _cells: Cells
    _weighting: Weighting
    _n_shards: int = 1
    """1 where the rows have no groups."""
    _segments: Combinations = field(default_factory=tuple)
    _bits: int = 53
    """The precision in which the scores were given."""
    _group_hashes: tuple[float, ...] | None = None
    """The hash of each shard's group, if there are at most 64. Otherwise shards are hash ranges."""
    _is_of_top_label: bool = False

    @property
    def n_observations(self) -> int:
        """Rows of positive weight, or the sum of weights that are counts."""
        entries = self._cells.entries
        return round((entries.weight if self._weighting.are_counts else entries.count).sum())

    @property
    def n_cells(self) -> int:
        """How many cells the scores were pooled into."""
        return len(self._cells)

    @property
    def is_exact(self) -> bool:
        """Whether each distinct score has a cell of its own."""
        return self._cells.is_exact

    @cached_property
    def _error_bound(self) -> float:
        return certificate.error_bound(self._cells)

    @property
    def error_bound(self) -> float:
        """The most Brier score that pooling can have lost, whatever the order within the cells.

        On the true rows, the isotonic fit of this summary is within this of the best rising map.
        The report's miscalibration and discrimination are as near to those of the rows.
        """
        return self._error_bound

    def __add__(self, other: "Summary | Literal[0]") -> "Summary":
        if isinstance(other, Summary):
            return _lazy_sum([*(vars(self).get("_parts") or [self]), other])
        return self if isinstance(other, int) and other == 0 else NotImplemented  # as in sum()

    __radd__ = __add__

    def __getattr__(self, name: str) -> Any:
        """Finish a sum that :func:`_lazy_sum` left in parts, when it is first read."""
        if name in ("_cells", "_segments") and (parts := vars(self).get("_parts")):
            vars(self).update(vars(sum_of(parts)), _parts=None)
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields as plain tuples and arrays, so that a pickle names no private class."""
        state = vars(replace(self))
        cells = state["_cells"]
        state["_cells"] = cells.low, cells.high, tuple(cells.entries)
        state["_weighting"] = tuple(self._weighting)
        state["_segments"] = [vars(replace(column)) for column in self._segments]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_cells"], tuple):  # and not the objects themselves
            low, high, entries = state["_cells"]
            vars(self)["_cells"] = Cells(low, high, Entries(*entries))
            vars(self)["_weighting"] = Weighting(*state["_weighting"])
            vars(self)["_segments"] = tuple(Segments(**column) for column in state["_segments"])

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "found a Summary, which holds no single rows. A fit, a comparison, a report, a test, "
            "a band or a table takes one."
        )

    def __repr__(self) -> str:
        words = [
            f"{self.n_observations:,} observations of {KIND_IN_WORDS[self.input]} in "
            f"{self.n_cells:,} cells",
            "exact" if self.is_exact else f"error bound {self.error_bound:.2g}",
        ]
        if self._weighting != Weighting():
            words.append(f"{self._weighting.kind or 'undeclared'} weights")
        if self._n_shards > 1:
            words.append("groups")
        if self._segments:
            words.append(f"{count_of(self._segments):,} segments")
        return f"Summary({', '.join(words)})"

    @cached_property
    def _may_mislead(self) -> bool:
        return self._may_mislead_at(budget_for(self._n_shards * count_of(self._segments)))

    def _may_mislead_at(self, budget: int) -> bool:
        return certificate.may_matter(self._cells, budget, self._weighting.n_effective(self._cells))

    def _warn_if_coarse(self) -> None:
        if self._may_mislead:
            warn(
                "This result comes from a summary, and pooling could have changed it: the outcomes "
                "may turn on differences between scores that share a cell. Up to "
                f"{self.error_bound:.2g} of the Brier score is hidden. Use the rows themselves, or "
                "summarise more of them at a time, with fewer segments."
            )

    def _as_rows(self, by_segment: bool = False, own_means: bool = False) -> Rows:
        """Return a weighted row for each entry, at the mean score of its cell.

        With ``own_means`` each is at its entry's mean score. That keeps every segment's expected
        events exact, but the order within a cell is then noise.
        """
        cells = self._cells
        if self._segments and not by_segment:
            cells = cells.without_segments()
        entries = cells.entries
        rows = _weighted_rows(cells, self._weighting, entries.mean if own_means else None)
        groups = entries.shard.astype(np.int64) if self._n_shards > 1 else None
        columns = self._segments if by_segment else ()
        segments = tuple(replace(column, codes=column.codes[entries.segment]) for column in columns)
        return replace(rows, groups=groups, segments=segments or None)


def count_of(segments: Combinations) -> int:
    """Return the number of segments; rows that have none are one segment."""
    return int(segments[0].codes.shape[0]) if segments else 1


def _check_strata(n_shards: int, n_segments: int) -> None:
    if n_shards * n_segments > MOST_STRATA:
        raise ValueError(
            f"A summary {'with groups ' * (n_shards > 1)}holds at most {MOST_STRATA // n_shards:,} "
            f"segments, found {n_segments:,}. Use fewer columns of segments, or coarser ones."
        )


def summary_of(
    rows: Rows,
    kind: ScoreKind,
    shards: Array | None = None,
    n_shards: int = 1,
    *,
    bits: int = 53,
    budget: int | None = None,
) -> Summary:
    """Summarise one column in memory, with its segments. ``shards`` are on its backend."""
    be = rows.backend
    codes = None if shards is None else be.xp.astype(shards, be.xp.int32, copy=False)
    segments: Combinations = ()
    if rows.segments:
        segments, segment = combinations_in(be, rows.segments)
        _check_strata(n_shards, count_of(segments))
        codes = segment if codes is None else segment * n_shards + codes
    strata = Strata(codes, n_shards, count_of(segments))
    budget = budget or budget_for(strata.size)
    cells = totalled(replace(rows, groups=None, segments=None), strata, budget)
    return Summary(kind, cells, Weighting.of(rows), n_shards, segments, bits)


def shards_of(hashes: Floats, known: tuple[float, ...] | None) -> Integers:
    """Return the shard of each group's hash: its place among ``known`` ones, or else its range."""
    shards = hashes * N_SHARDS if known is None else np.searchsorted(known, hashes)
    return shards.astype(np.int32)


def few_hashes(hashes: Floats) -> tuple[float, ...] | None:
    """Return the distinct hashes of groups, if each can have a shard."""
    distinct = np.unique(hashes)
    return tuple(distinct.tolist()) if distinct.size <= N_SHARDS else None


def _shared_by(parts: Sequence[Summary]) -> dict[str, Any]:
    """Check that summaries can be added; return the fields of the sum, but for its totals."""
    first = parts[0]
    for part in parts[1:]:
        if part.input != first.input:
            raise ValueError(
                f"Summaries must have the same input to be added, found {first.input!r} and "
                f"{part.input!r}."
            )
        if part._n_shards != first._n_shards:
            raise ValueError("Summaries must all have groups to be added, or none; found both.")
    _in_one_order([part._segments for part in parts])
    lists = [part._group_hashes for part in parts if part._group_hashes]
    return {
        "input": first.input,
        "_weighting": Weighting.shared_by([part._weighting for part in parts]),
        "_n_shards": first._n_shards,
        "_bits": min(part._bits for part in parts),
        "_group_hashes": few_hashes(np.concatenate(lists)) if len(lists) == len(parts) else None,
        "_is_of_top_label": any(part._is_of_top_label for part in parts),
    }


def sum_of(parts: Sequence[Summary]) -> Summary:
    shared = _shared_by(parts)
    segments, numbers = unite_segments([part._segments for part in parts])
    _check_strata(shared["_n_shards"], count_of(segments))
    renumbered = []
    for part, codes in zip(parts, numbers, strict=True):
        entries = part._cells.entries
        entries = entries._replace(segment=codes[entries.segment])
        if part._group_hashes:
            shards = shards_of(np.array(part._group_hashes), shared["_group_hashes"])
            entries = entries._replace(shard=shards[entries.shard])
        renumbered.append(replace(part._cells, entries=entries))
    cells = added(renumbered, budget_for(shared["_n_shards"] * count_of(segments)))
    return Summary(_cells=cells, _segments=segments, **shared)


def _lazy_sum(parts: list[Summary]) -> Summary:
    """Add the last parts while they are of similar size, and the others when the sum is read.

    Where each part brings a new segment, adding all at each ``+`` would take quadratic time.
    """
    while len(parts) > 1:
        earlier, last = (part._cells.entries.cell.size for part in parts[-2:])
        n_strata = sum(part._n_shards * count_of(part._segments) for part in parts)
        if earlier > 2 * last and n_strata <= MOST_STRATA:
            total = object.__new__(Summary)
            vars(total).update(_shared_by(parts), _parts=parts)
            return total
        parts[-2:] = [sum_of(parts[-2:])]
    return parts[0]


def _concatenate_labels(columns: Sequence[Segments]) -> Segments:
    """Concatenate the parts of one column, with one code for equal labels."""
    longest = max(columns, key=len)
    labels = list(longest.labels)
    codes = []
    for column in columns:
        places = positions_among(column.labels, list(map(storable, labels)))
        (new,) = np.nonzero(places == len(labels))
        places[new] += np.arange(new.size)
        labels += [column.labels[at] for at in new]
        codes.append(places[column.codes])
    joined = np.concatenate(codes).astype(np.int32)
    if len(labels) == len(longest):  # whose order may be that of its own categories
        return replace(longest, codes=joined)
    numbered = number_labels("segments", objects(labels))
    joined = np.asarray(numbered.codes, np.int32)[joined]
    return replace(longest, labels=tuple(numbered.labels), ordered=numbered.ordered, codes=joined)


def _in_one_order(parts: Sequence[Combinations]) -> list[Combinations]:
    """Check that the parts have the same columns; return them in the order of the first's."""
    names = [column.names[0] for column in parts[0]]
    in_order = []
    for part in parts:
        part_names = [column.names[0] for column in part]
        is_one_unnamed = len(part_names) == len(names) == 1 and None in part_names + names
        if None not in names and sorted(map(str, part_names)) == sorted(map(str, names)):
            part = tuple(part[part_names.index(name)] for name in names)
        elif part_names != names and not is_one_unnamed:
            raise ValueError(
                f"The parts must have the same columns of segments, found {names} and {part_names}."
            )
        for first, column in zip(parts[0], part, strict=True):
            if column.edges != first.edges:
                raise ValueError(
                    "The parts must have their segments cut at the same edges, found "
                    f"{first.edges} and {column.edges}. Give each the same, with numeric_segments."
                )
        in_order.append(part)
    return in_order


def unite_segments(parts: Sequence[Combinations]) -> tuple[Combinations, list[Integers]]:
    """Return the combinations of all the parts, and each part's new codes."""
    if not parts[0]:
        return (), [np.zeros(1, np.int32)] * len(parts)
    columns = [_concatenate_labels(column) for column in zip(*_in_one_order(parts), strict=True)]
    merged, codes = combinations_in(HOST, columns)
    return merged, np.split(codes, np.cumsum([part[0].codes.shape[0] for part in parts])[:-1])
