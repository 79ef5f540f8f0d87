"""Validate and encode segments: one or more columns of labels or of amounts.

A column of amounts, such as ages or prices, is cut into quantile bins with round edges.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from .._sources.memory import RowSource
from .._types import Array
from .._utils.public import set_module
from ..backends._api import HOST, Backend, Floats, frames, on_host
from .columns import Declared, check_indexes, check_length
from .labels import number_integers, number_labels, objects

Bins: TypeAlias = Literal["auto"] | int | tuple[float, ...] | None
"""How a column is binned: as its values suggest, in so many bins, at these edges, or not at all."""

N_BINS = 8
MOST_CATEGORIES = 32
"""A column of fractions with more distinct values than this holds amounts."""
_LEEWAY = 1 / 16
"""How far an edge may move to be a round number, as a share of a bin's rows."""
_POINTS = 1024
"""To find bin edges that all parts share, each part is sketched by this many quantiles."""


def _as_amounts(name: str, column: Any) -> Floats:
    """Return a column of numbers on the host."""
    values = on_host(name, column).astype(np.float64, copy=False)
    if (missing := np.isnan(values)).any():
        raise ValueError(
            f"{name} must not be missing, found NaN at position {missing.argmax()}. Fill the gaps "
            "in, or drop those rows from every argument."
        )
    return values


def are_amounts(values: Floats) -> bool:
    """Say whether numbers are many and not all whole. Whole ones may be codes."""
    if (np.floor(values) == values).all():
        return False
    return any(np.unique(sample).size > MOST_CATEGORIES for sample in (values[:1000], values))


def _amounts_in(name: str, column: Any) -> Floats | None:
    """Return a column's values if it holds amounts, and ``None`` if it holds labels."""
    with suppress(ValueError):  # text or gaps, which the label encoder handles
        if frames.holds_fractions(column) and are_amounts(values := _as_amounts(name, column)):
            return values
    return None


def _roundest(low: float, high: float) -> float:
    """Return the number above ``low`` and up to ``high`` that has the fewest digits."""
    if low < 0 <= high:
        return 0.0
    top = Decimal(repr(high))
    for exponent in range(top.adjusted(), top.adjusted() - 17, -1):
        step = Decimal(1).scaleb(exponent)
        if (rounded := float(math.floor(top / step) * step)) > low:
            return rounded
    return high


def _cumulative_weights(values: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the sorted finite values that have weight, and their cumulative weight."""
    is_kept = np.isfinite(values) if weights is None else np.isfinite(values) & (weights > 0)
    values = values[is_kept]
    if weights is None:
        return np.sort(values), np.arange(1.0, values.size + 1)
    order = np.argsort(values)
    return values[order], np.cumsum(weights[is_kept][order])


def _quantile_edges(values: Floats, weights: Floats | None, n_bins: int) -> tuple[float, ...]:
    """Return the inner edges of bins of about equal weight. Tied values make the bins fewer."""
    rising, mass = _cumulative_weights(values, weights)
    edges = set()
    for number in range(1, n_bins if rising.size else 0):
        shares = (number + np.array([-_LEEWAY, _LEEWAY])) / n_bins
        low, high = rising[np.searchsorted(mass, shares * mass[-1])].tolist()
        if low == high:  # a run of ties, which gets an edge at each end
            first, end = (int(np.searchsorted(rising, low, side)) for side in ("left", "right"))
            gaps = [rising[at - 1 : at + 1].tolist() for at in (first, end) if 0 < at < rising.size]
            edges |= {_roundest(*gap) for gap in gaps}
        else:
            edges.add(_roundest(low, high))
    return tuple(sorted(edges))


def thresholds_of(edges: Sequence[float]) -> Floats:
    """Return where each bin but the first starts: at its edge, or at a float32 copy just below."""
    exact = np.array(edges, np.float64)
    with np.errstate(over="ignore"):
        copies = exact.astype(np.float32).astype(np.float64)
        is_near = exact - copies < 1e-3 * np.diff(exact).min(initial=np.inf)
    return np.where(is_near & (copies < exact), copies, exact)


def bin_labels(edges: Sequence[float]) -> tuple[str, ...]:
    texts = ["-inf", *(repr(float(edge)).removesuffix(".0") for edge in edges), "inf"]
    return tuple(f"{'(' if low == '-inf' else '['}{low}, {high})" for low, high in pairwise(texts))


def check_edges(name: str, edges: Any) -> tuple[float, ...]:
    values = on_host(name, edges).astype(np.float64)
    if values.ndim != 1 or not np.isfinite(values).all() or (np.diff(values) <= 0).any():
        raise ValueError(f"{name} must hold finite edges that rise, found {edges!r}.")
    return tuple(values.tolist())


@dataclass(frozen=True, eq=False)
class Segments:
    """One column of labels, or the combinations of several."""

    labels: tuple[Hashable, ...]
    ordered: bool
    """Whether the labels' order means something, as for numbers, times and bins."""
    codes: Array
    """Each row's position in ``labels``, as contiguous int32 on the backend. Never write to it."""
    names: tuple[Hashable, ...]
    """The name of each column, or ``None`` for one that has none."""
    edges: tuple[float, ...] | None = None
    """The edges between the bins, for one column of amounts."""
    is_guessed: bool = False
    """Whether the column was undeclared, so that its values decided if it holds amounts."""

    @property
    def was_binned_automatically(self) -> bool:
        return self.is_guessed and self.edges is not None

    def __len__(self) -> int:
        return len(self.labels)


Combinations: TypeAlias = tuple[Segments, ...]
"""Columns whose ``codes`` have an entry for each combination of labels, and not for each row."""


@set_module("calibre.segments")
@dataclass(frozen=True, eq=False)
class DeclaredSegments(Declared):
    """One column, and how it is to be binned."""

    bins: Bins
    name: Hashable = None


def _encoded(be: Backend, title: str, column: DeclaredSegments, weights: Array | None) -> Segments:
    """Encode one column: cut it into bins if it holds amounts, or else number its labels."""
    bins = column.bins
    names = (column.name,)
    is_guessed = bins == "auto"
    amounts = None
    if bins is not None:
        amounts = (_amounts_in if is_guessed else _as_amounts)(title, column.values)
    if bins is None or amounts is None:
        labels, ordered, codes, home = number_labels(title, column.values)
        with home.scope():
            codes = home.compact(home.xp.astype(codes, home.xp.int32, copy=False))
        return Segments(tuple(labels), ordered, be.receive(home, codes), names, None, is_guessed)
    if not isinstance(bins, tuple):
        shares = None if weights is None else be.to_host(weights)
        bins = _quantile_edges(amounts, shares, N_BINS if bins == "auto" else bins)
    codes = be.digitize(thresholds_of(bins), be.receive(HOST, amounts))
    return Segments(
        bin_labels(bins), True, be.xp.astype(codes, be.xp.int32), names, bins, is_guessed
    )


def binning_notes(columns: Sequence[Segments], n_observations: int) -> list[str]:
    """Return notes on columns that were binned automatically, and on any that may need bins."""
    notes = []
    if names := [column.names[0] for column in columns if column.was_binned_automatically]:
        shown = f" ({', '.join(map(str, names))})" if None not in names else ""
        notes.append(
            f"Segments with many fractional values were cut into quantile bins{shown}. To say "
            "which columns are amounts and which are labels, use numeric_segments or "
            "categorical_segments."
        )
    most = max(MOST_CATEGORIES, n_observations / 2)
    if any(column.is_guessed and column.ordered and len(column) > most for column in columns):
        notes.append(
            "Most segments have a row or two, which can show nothing. Cut amounts into bins with "
            "numeric_segments, and round times to periods; for codes, use categorical_segments."
        )
    return notes


def check_segments(
    be: Backend,
    name: str,
    labels: Any,
    other: str,
    length: int,
    paired: Mapping[str, Any] | None = None,
    weights: Array | None = None,
) -> list[Segments]:
    """Number each column of labels, which must be as long as the argument named ``other``.

    Several columns come as a frame, a 2-D array, or a dict or list of columns. ``paired`` holds the
    call's other arguments by name, whose indexes must agree with those of the labels. The
    ``weights``, on the backend, bear on the quantiles of a column of amounts.
    """
    columns = declared_columns(labels)
    if not columns:
        raise ValueError(f"{name} must have at least one column of labels, found none.")
    encoded = []
    for at, column in enumerate(columns):
        key = at if column.name is None else column.name
        title = name if len(columns) == 1 else f"{name}[{key!r}]"
        check_indexes({**(paired or {}), title: column.values})
        check_length(title, _length(title, column.values), other, length)
        encoded.append(_encoded(be, title, column, weights))
    return encoded


def combinations_in(be: Backend, columns: Sequence[Segments]) -> tuple[Combinations, Array]:
    """Return the combinations of labels that occur, sorted, and each row's number among them."""
    xp = be.xp
    codes = columns[0].codes
    positions = [np.arange(len(columns[0]))]
    for column in columns[1:]:
        pairs = xp.astype(codes, xp.int64) * len(column) + xp.astype(column.codes, xp.int64)
        distinct, codes = number_integers(be, pairs)
        before, last = np.divmod(distinct, len(column))
        positions = [*(earlier[before] for earlier in positions), last]
    by_column = zip(columns, positions, strict=True)
    return tuple(replace(column, codes=at.astype(np.int32)) for column, at in by_column), codes


def combined(be: Backend, columns: Sequence[Segments]) -> Segments:
    """Return a segment for each combination that occurs, labelled by a tuple, in sorted order."""
    if len(columns) == 1:
        return columns[0]
    combinations, codes = combinations_in(be, columns)
    labels = (objects(column.labels)[column.codes] for column in combinations)
    names = tuple(name for column in columns for name in column.names)
    ordered = any(column.ordered for column in columns)
    return Segments(tuple(zip(*labels, strict=True)), ordered, codes, names)


def declared_columns(labels: Any) -> list[DeclaredSegments]:
    """Return each column with its name, and with any declaration."""
    return [
        replace(column, name=column.name if name is None else name)
        if isinstance(column, DeclaredSegments)
        else DeclaredSegments(column, "auto", name)
        for name, column in _named_columns(labels)
    ]


def _named_columns(labels: Any) -> list[tuple[Hashable, Any]]:
    if isinstance(labels, DeclaredSegments):
        return [(None, labels)]
    if isinstance(labels, Mapping):
        return list(labels.items())
    if (columns := frames.named_columns(labels)) is not None:
        return columns
    if isinstance(labels, np.ndarray) and labels.dtype.names:
        return [(key, labels[key]) for key in labels.dtype.names]
    shape = tuple(getattr(labels, "shape", ()))
    if len(shape) == 2:
        return [(None, labels[:, at]) for at in range(shape[1])]
    is_list = isinstance(labels, list | tuple) and len(labels) > 0
    if is_list and all(map(_is_column, labels)):
        return [(_name_of(column), column) for column in labels]
    return [(_name_of(labels), labels)]


def _is_column(item: Any) -> bool:
    return isinstance(item, DeclaredSegments) or len(getattr(item, "shape", ())) == 1


def _name_of(column: Any) -> Hashable:
    name = None if hasattr(column, "numblocks") else getattr(column, "name", None)  # a graph's key
    return name if isinstance(name, str) and name else None


def _length(name: str, column: Any) -> int:
    if hasattr(column, "shape"):
        if len(column.shape) == 1:
            return int(column.shape[0])
        found = f"shape {tuple(column.shape)}"
    elif isinstance(column, str | bytes):
        found = f"{column!r}. Pass the column itself, such as frame[{column!r}]"
    elif isinstance(column, Sequence) or frames.is_shapeless_column(column):
        return len(column)
    else:
        found = type(column).__name__
    raise ValueError(f"{name} must hold one label a row, in one column or several, found {found}.")


def needs_edges(column: DeclaredSegments) -> bool:
    """Say whether a column is to be cut into bins whose edges were not given."""
    holds_amounts = column.bins == "auto" and _amounts_in("segments", column.values) is not None
    return holds_amounts or isinstance(column.bins, int)


def _sketches(
    columns: Sequence[DeclaredSegments], be: Backend, x: Array, w: Array | None, *values: Any
) -> list[Floats]:
    """Return for each column a (2, m) array: a part's quantiles, and the weight of each."""
    weights = None if w is None else be.to_host(be.widen(w))
    sketches = []
    for column, part in zip(columns, values, strict=True):
        rising = mass = np.empty(0)
        if isinstance(column.bins, int) or (column.bins == "auto" and frames.holds_fractions(part)):
            rising, mass = _cumulative_weights(_as_amounts("segments", part), weights)
        shares = np.arange(1, _POINTS + 1) / _POINTS
        kept = np.unique(np.searchsorted(mass, shares * mass[-1])) if mass.size else slice(0)
        sketches.append(np.stack([rising[kept], np.diff(mass[kept], prepend=0.0)]))
    return sketches


def _join_sketches(parts: list[list[Floats]]) -> list[Floats]:
    return [np.concatenate(column, axis=1) for column in zip(*parts, strict=True)]


def with_shared_edges(
    source: RowSource, columns: Sequence[DeclaredSegments], x: Any, w: Any, values: Sequence[Any]
) -> list[DeclaredSegments]:
    """Make a pass over lazy columns, after which each has its edges or is known to hold labels."""
    sketches = source.reduce(_join_sketches, partial(_sketches, columns), x, w, *values, whole=True)
    settled = []
    for column, (points, weights) in zip(columns, sketches, strict=True):
        bins = column.bins
        if bins == "auto":
            bins = N_BINS if are_amounts(points) else None
        if isinstance(bins, int):
            bins = _quantile_edges(points, weights, bins)
        settled.append(replace(column, bins=bins))
    return settled
