"""The lazy columns of a stream of batches, and the row source that reads them."""

import math
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._inputs.labels import group_labels
from .._types import Array
from .._utils.messages import warn
from ..backends._api import (
    Backend,
    copied,
    from_every_rank,
    is_device_array,
    joined,
    native,
    on_host,
    rank_and_world_size,
    uniform,
)
from ..exceptions import NotDistributedError
from .memory import opened
from .parts import (
    SAMPLE_VALUES,
    Column,
    Function,
    Parts,
    Survey,
    ingested,
    join_surveys,
    on_parts,
    survey,
)
from .reader import Part, Reader


@dataclass(eq=False)
class StreamColumn:
    """One value, or one row of values, for each row of a stream. It is computed at each pass."""

    __row_source__ = "calibre._sources.stream"

    reader: Reader
    function: Function
    """Without ``parents`` it takes a part, and otherwise a backend and the parents' values."""
    parents: Sequence["StreamColumn | None"] = ()
    row_shape: tuple[int, ...] | None = ()
    """``None`` if it is that of the stream's scores, which only reading can tell."""
    known_dtype: Any = None
    by_position: bool = False
    """Whether its values depend on where a row comes in the stream."""
    as_given: bool = False
    """Whether its values are exported unconverted, as text or a chosen dtype must be."""
    n_rows: int | None = None
    """Its own length, if it comes from an array and not from the stream."""
    survey: Survey | None = None
    """Kept once a call has seen all its values, which spares the next call a pass."""

    def __post_init__(self) -> None:
        self.by_position |= any(parent and parent.by_position for parent in self.parents)

    def __is_cached__(self) -> bool:
        return self.reader.is_cached()

    @property
    def dtype(self) -> Any:
        is_scores = not self.parents and self.row_shape is None
        return self.reader.dtype if is_scores else self.known_dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        row_shape = self.reader.row_shape if self.row_shape is None else self.row_shape
        if row_shape is None:
            raise AttributeError(
                "The shape of these scores is unknown, since the stream has not been read yet. Fit "
                "on them, or iterate over them, first."
            )
        in_all = self.reader.n_rows_in_all if self.reader.distributed else self.reader.n_rows
        n_rows = in_all if self.n_rows is None else self.n_rows
        return math.nan if n_rows is None else n_rows, *row_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def values(self, backend: Backend, part: Part, known: dict["StreamColumn", Any]) -> Any:
        """Return the values in one part. ``known`` caches those of shared parents."""
        if self not in known:
            given = [parent and parent.values(backend, part, known) for parent in self.parents]
            known[self] = self.function(backend, *given) if given else self.function(part)
        return known[self]

    def __iter__(self) -> Iterator[Array]:
        """Yield the rows part by part, in the library and on the device of the scores."""
        for part in self.reader.parts(in_order=True):
            with opened(part.columns[0], one_pass=True) as source:
                values = self.values(source.backend, part, {})
                if not self.as_given:
                    values = source.export(source.column("A part", values))
            yield values if self.parents else copied(values)

    def compute(self) -> Array:
        """Return all the rows as one array."""
        return joined(list(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.reader.distributed or not self.reader.is_cached():
            raise NotDistributedError("This function")
        values = self.compute()
        return np.asarray(on_host("A column", values) if is_device_array(values) else values, dtype)

    def __repr__(self) -> str:
        count = self.reader.n_rows
        return "StreamColumn(not read yet)" if count is None else f"StreamColumn({count:,} rows)"


T = TypeVar("T")

_MANY_RUNS = 10
_LEAST_SAMPLE_ROWS = 256


def _sampled(level: int, start: int, stop: int) -> np.ndarray:
    """Return the sampled positions in a range: one in each block of ``2**level`` rows.

    A seeded coin picks a half of the block, then a half of that, and so on, so each level's sample
    is part of the one below. A fixed stride would fall in step with images, and see only one edge.
    """
    at = np.arange(start >> level, (stop >> level) + 1, dtype=np.uint64)
    for depth in range(level, 0, -1):
        at = 2 * at + (uniform(np, depth, at) < 0.5)
    positions = at.astype(np.int64)
    return positions[(start <= positions) & (positions < stop)]


def _rows_in(array: Array, part: Part) -> Array:
    stop = min(part.start + part.columns[0].shape[0], array.shape[0])
    return array[min(part.start, stop) : stop, ...]


def _column(reader: Reader, name: str, value: Any, numeric: bool = True) -> StreamColumn:
    """Return an argument, from the stream or in memory, as checked values for each part."""
    if not isinstance(value, StreamColumn):
        if reader.distributed:
            raise ValueError(f"{name} must be a column of the stream, when distributed=True.")
        array = native(name, value)[1] if numeric else group_labels(value)
        if array.ndim == 0:
            raise ValueError(f"{name} must have one value a row, found a scalar.")
        value = StreamColumn(reader, partial(_rows_in, array), by_position=True)
        value.known_dtype, value.n_rows = array.dtype, array.shape[0]
    if value.reader is not reader:
        raise ValueError(f"{name} must come from the same call of stream() as the scores.")
    if not numeric:
        return value
    check = partial(ingested, name)
    return StreamColumn(reader, check, [value], value.row_shape, value.dtype, n_rows=value.n_rows)


class Source(Parts):
    """Each pass goes through the parts in turn, in this process."""

    def __init__(self) -> None:
        self._n_runs = 0
        self._reader: Reader

    def _read_from(self, named: dict[str, Any]) -> None:
        self._reader = next(iter(named.values())).reader
        self.gathers_labels = not self._reader.distributed

    def _on_every_rank(self, work: Callable[[], T]) -> list[T]:
        """Make a pass, here or on each rank of a distributed job."""
        reader = self._reader
        if not reader.distributed:
            return [work()]
        pairs = from_every_rank(lambda: (work(), reader.n_rows or 0), lambda: reader.gpu)
        reader.n_rows_in_all = sum(n_rows for _, n_rows in pairs)
        return [result for result, _ in pairs]

    def _visit(self, arrays: list[Any]) -> Generator[tuple[Backend, list[Any], int], None, None]:
        """Yield each part's backend, in scope, with the columns' values and its first position."""
        if isinstance(arrays[0], list):  # from hold()
            for backend, values in arrays[0]:
                with backend.scope():
                    yield backend, [values], 0
            return
        reader: Reader = arrays[0].reader
        self._n_runs += reader.runs_again
        if self._n_runs == _MANY_RUNS and reader.runs_again:
            warn(
                "This fit makes many passes, and runs the source of batches again for each. Raise "
                f"cache_bytes to {reader.n_bytes:,} to run it once, or fit on fewer batches."
            )
        for part in reader.parts(in_order=any(a and a.by_position for a in arrays)):
            with opened(part.columns[0]) as source:
                known: dict[StreamColumn, Any] = {}
                values = [a and a.values(source.backend, part, known) for a in arrays]
                yield source.backend, values, part.start

    def _survey(self, arrays: list[StreamColumn]) -> list[Any]:
        """Survey columns of unknown length. The sample is halved whenever it grows too large."""
        surveys: list[Any] = []  # of each part; joining them as they come would take quadratic time
        level = 0
        for backend, parts, start in self._visit(arrays):
            n_rows, *row_shape = parts[0].shape
            most_rows = 2 * max(SAMPLE_VALUES // math.prod(row_shape), _LEAST_SAMPLE_ROWS)
            before = level
            while (start + n_rows) >> level > most_rows:
                level += 1
            if level > before:
                kept = np.searchsorted(_sampled(before, 0, start), _sampled(level, 0, start))
                thinned = [old._replace(sample=old.sample[kept]) for old in join_surveys(surveys)]
                surveys = [thinned] if thinned else []
            surveys.append(survey(_sampled(level, start, start + n_rows) - start, backend, *parts))
        return join_surveys(surveys)

    def align(self, named: dict[str, Any]) -> list[Any]:
        self._read_from(named)
        columns = dict(zip(named, super().unchecked(named, ["groups"]), strict=True))
        numeric = {name: c.array for name, c in columns.items() if c and name != "groups"}
        surveys: list[Any] = [getattr(named[name], "survey", None) for name in numeric]
        if None in surveys:
            surveys = join_surveys(self._on_every_rank(partial(self._survey, [*numeric.values()])))
        for (name, array), result in zip(numeric.items(), surveys, strict=True):
            if isinstance(named[name], StreamColumn):
                named[name].survey = result
            array.row_shape, array.known_dtype = result.sample.shape[1:], result.sample.dtype
            columns[name] = Column(array, *result)
        return list(columns.values())

    def unchecked(self, named: dict[str, Any], as_labels: Collection[str]) -> list[Any]:
        self._read_from(named)
        self._reader.is_cached()  # which finds the scores' shape
        return super().unchecked(named, as_labels)

    def beside(self, first: Any, name: str, value: Any, numeric: bool = True) -> Column:
        return Column(_column(first.array.reader, name, value, numeric), numeric=numeric)

    def like(self, scores: StreamColumn, values: Any) -> StreamColumn:
        """Return an array as one more column of the stream."""
        column = _column(scores.reader, "The result", values)
        column.row_shape = tuple(values.shape[1:])
        return column

    def part_numbers(self, column: Any) -> Column:
        rank, n_ranks = rank_and_world_size() if self._reader.distributed else (0, 1)
        numbers = StreamColumn(
            self._reader, lambda part: np.array([part.number * n_ranks + rank]), by_position=True
        )
        return Column(numbers, numeric=False)

    def hold(self, function: Function, *columns: Column | None) -> Column:
        visit, arrays = on_parts(function, columns)
        held = [(backend, visit(backend, *parts)) for backend, parts, _ in self._visit(arrays)]
        return Column(held, numeric=False)

    def transform(self, function: Function, scores: Any, matrix: bool, *labels: Any) -> Any:
        parents = [scores, *(_column(scores.reader, "segments", given, False) for given in labels)]
        row_shape = None if matrix else ()
        return StreamColumn(
            scores.reader, lambda _, *parts: function(*parts), parents, row_shape, as_given=True
        )

    def lazy_map(self, function: Function, arrays: list[Any], dtype: Any, row_shape: Any) -> Any:
        return StreamColumn(arrays[0].reader, function, arrays, row_shape, np.dtype(dtype))

    def run_pass(self, combine: Function, function: Function, arrays: list[Any]) -> Any:
        def reduce_locally() -> Any:
            so_far: list[Any] = []
            with closing(self._visit(arrays)) as visits:  # leaves the device's scope after an error
                for backend, parts, _ in visits:
                    so_far = [combine([*so_far, function(backend, *parts)])]
            return so_far[0]

        results = self._on_every_rank(reduce_locally)
        return combine(results) if len(results) > 1 else results[0]
