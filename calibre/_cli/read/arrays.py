"""Read NumPy's ``.npy`` and ``.npz`` files. Nothing is ever unpickled."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..._utils.messages import warn
from ..messages import listed
from .source import DAMAGE
from .table import Batch, Table, count_named, rows_at_once


def _as_arrow(array: np.ndarray) -> pa.Array:
    kind = np.float32 if array.dtype.str[1:] == "f2" else array.dtype.newbyteorder("=")
    values = pa.array(np.ascontiguousarray(array, kind).ravel())
    if array.size == len(array):
        return values
    return pa.FixedSizeListArray.from_arrays(values, array.shape[1])


def _problem(array: np.ndarray) -> str | None:
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        return f"has shape {array.shape}, where (n,) or (n, k) is needed"
    return None if array.dtype.kind in "biufUSM" else f"holds {array.dtype}, not plain values"


def _unreadable(error: Exception) -> str:
    if re.search("pickle|Python objects", str(error)):
        return "holds Python objects, which are never unpickled. Save it as numbers or as str"
    return f"is truncated or damaged ({error})"


class ArrayTable(Table):
    """Arrays of one length. A matrix is one column, with a list in each cell."""

    def __init__(
        self, title: str, arrays: dict[str, np.ndarray], left_out: Sequence[str] = ()
    ) -> None:
        self.title = title
        self._arrays = list(arrays.values())
        self._left_out = left_out
        self.schema = pa.schema([(name, _as_arrow(a[:1]).type) for name, a in arrays.items()])

    def batches(self, columns: Sequence[int]) -> Iterator[Batch]:
        if isinstance(columns, range) and self._left_out:  # every column was asked for
            warn(f"Arrays with no value for each row are not copied: {listed(self._left_out)}.")
        arrays = [self._arrays[at] for at in columns]
        length = len(arrays[0])
        size = rows_at_once(sum(array[:1].size for array in arrays))
        for start in range(0, length, size):
            cells = [_as_arrow(array[start : start + size]) for array in arrays]
            yield Batch(cells, range(start + 1, min(start + size, length) + 1))


def read_npy(title: str, path: Path, wanted: Sequence[str]) -> Table:
    """The array is named for its file. Its fields, or its columns by number, can be named too."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (*DAMAGE, ValueError) as error:
        raise ValueError(f"{title} {_unreadable(error)}.") from None
    if array.dtype.names:
        arrays = {name: array[name] for name in array.dtype.names}
    elif array.ndim == 2 and wanted and re.fullmatch(r"\d+(,\d+)*", wanted[0]):
        arrays = {str(at): column for at, column in enumerate(array.T)}
    else:
        arrays = {Path(title).name.partition(".")[0]: array}
    for problem in filter(None, map(_problem, arrays.values())):
        raise ValueError(f"{title} {problem}.")
    return ArrayTable(title, arrays)


def read_npz(title: str, path: Path, wanted: Sequence[str]) -> Table:
    """The columns are the arrays that are as long as the wanted ones."""
    arrays: dict[str, np.ndarray] = {}
    with np.load(path, allow_pickle=False) as archive:
        names = archive.files
        asked = [name for name in names if count_named([name], wanted)]
        for name in names:
            try:
                array = archive[name]
                problem = _problem(array)
            except (*DAMAGE, ValueError) as error:
                problem = _unreadable(error)
            if problem is None:
                arrays[name] = array
            elif name in asked or len(names) == 1:
                raise ValueError(f"{title}: the array {name!r} {problem}.")
    lengths = {len(arrays[name]) for name in asked}
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {len(arrays[name]):,}" for name in asked)
        raise ValueError(f"{title}: the arrays must have the same number of rows, but {found}.")
    kept = {name: a for name, a in arrays.items() if len(a) in lengths or not asked}
    return ArrayTable(title, kept, [name for name in names if name not in kept])
